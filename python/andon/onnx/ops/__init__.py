"""ONNX's ops in terms of Andon's. Importing each module fills the table."""

from andon.onnx.node import DEFINITIONS, define
from andon.onnx.ops import elementwise, indexing, layers, reductions, shapes, windows

# For these, the function by which ONNX defines the op is as good as any that we would write.
define(
    "AffineGrid", "BlackmanWindow", "Celu", "CenterCropPad", "Elu", "GroupNormalization",
    "HammingWindow", "HannWindow", "HardSigmoid", "HardSwish", "LeakyRelu",
    "MeanVarianceNormalization", "Mish", "NegativeLogLikelihoodLoss", "PRelu", "RotaryEmbedding",
    "Selu", "Shrink", "SoftmaxCrossEntropyLoss", "Softsign", "Swish", "ThresholdedRelu",
)(lambda node: node.expand())  # fmt: skip
