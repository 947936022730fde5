"""ONNX's ops in terms of Andon's. Importing each module fills the table."""

from andon.onnx.node import DEFINITIONS, define
from andon.onnx.ops import (
    activations,
    attention,
    elementwise,
    fused_attention,
    fused_layers,
    indexing,
    layers,
    quantization,
    quantized_products,
    reductions,
    resampling,
    scatters,
    shapes,
    windows,
)

# For these, the function by which ONNX defines the op is as good as any that we would write.
# Beside each op are the attributes that its function is known to honour.
_EXPANDED = {
    "BlackmanWindow": ["output_datatype", "periodic"],
    "CenterCropPad": ["axes"],
    "HammingWindow": ["alpha", "beta", "output_datatype", "periodic"],
    "HannWindow": ["output_datatype", "periodic"],
    "HardSigmoid": ["alpha", "beta"],
    "HardSwish": [],
    "NegativeLogLikelihoodLoss": ["ignore_index", "reduction"],
    "RotaryEmbedding": ["interleaved", "num_heads", "rotary_embedding_dim"],
    "SoftmaxCrossEntropyLoss": ["ignore_index", "reduction"],
    "Softsign": [],
    "Swish": ["alpha"],
    "ThresholdedRelu": ["alpha"],
}
define(*_EXPANDED)(lambda node: node.expand(*_EXPANDED[node.op]))
