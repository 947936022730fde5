"""Published vision and speech models, under `torch.compile` and from ONNX."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch_support import assert_matches, compiled

import andon
import andon.onnx

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = ["microsoft/resnet-50", "facebook/dinov2-small", "openai/whisper-tiny"]


class FirstResult(torch.nn.Module):
    def __init__(self, model, names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


def small_config(name):
    if "dinov2" in name:
        return transformers.Dinov2Config(
            hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=42, patch_size=14
        )
    if "whisper" in name:
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
        both = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
        return transformers.WhisperConfig(**both, d_model=16, max_source_positions=20)
    return transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])


def model_and_inputs(name, folder):
    """With no folder, a small model of the same architecture with random weights."""
    torch.compiler.reset()
    torch.manual_seed(0)
    kind = transformers.AutoModel
    if "resnet" in name:
        kind = transformers.AutoModelForImageClassification
    model = kind.from_pretrained(folder) if folder else kind.from_config(small_config(name))
    if "whisper" not in name:
        side = 224 if folder else 28
        return FirstResult(model, ["pixel_values"]).eval(), (torch.randn(1, 3, side, side),)
    features = torch.randn(1, 80, 2 * model.config.max_source_positions) / 2
    names = ["input_features", "decoder_input_ids"]
    tokens = torch.tensor([[50258, 50259, 50359, 50363]])
    return FirstResult(model, names, use_cache=False).eval(), (features, tokens)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("name", "is_real", "device"),
    [
        (NAMES[1], False, "cpu"),
        (NAMES[2], False, "vulkan"),
        *(full(name, True, "cpu") for name in NAMES),
        full(NAMES[0], True, "vulkan"),
    ],
)
@torch.no_grad()
def test_a_compiled_model_matches_with_no_fallback(pretrained, name, is_real, device):
    model, inputs = model_and_inputs(name, is_real and pretrained(name))
    assert_matches(compiled(model, device=device, freeze=True)(*inputs), model(*inputs))


@pytest.mark.parametrize(
    ("name", "is_real"), [(NAMES[0], False), *(full(name, True) for name in NAMES)]
)
@torch.no_grad()
def test_an_exported_model_matches(pretrained, tmp_path, name, is_real):
    model, inputs = model_and_inputs(name, is_real and pretrained(name))
    # The optimiser gives one name to the biases of two convolutions that share an input.
    optimize = "resnet" not in name
    torch.onnx.export(model, inputs, tmp_path / "model.onnx", verbose=False, optimize=optimize)
    graph = andon.onnx.load(tmp_path / "model.onnx")
    arrays = {port.name: x.numpy() for port, x in zip(graph.inputs, inputs, strict=True)}
    for device in ["cpu"] if is_real else ["cpu", "vulkan"]:
        (result,) = andon.compile(graph, device=device)(arrays).values()
        assert_matches(torch.from_numpy(np.asarray(result)), model(*inputs))


@pytest.mark.parametrize(
    "name",
    [
        "squeezenet",
        *map(full, ["bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"]),
        *map(full, ["shufflenet", "vgg19", "zfnet512"]),
    ],
)
def test_the_onnx_packages_light_models_give_their_stored_results(name):
    graph = andon.onnx.load(LIGHT / f"light_{name}.onnx")
    ((port,), stored) = graph.inputs, onnx.load_tensor(LIGHT / f"light_{name}_output_0.pb")
    # ONNX's runner makes the input this way.
    count = int(np.prod(port.shape))
    x = (np.arange(count).reshape(port.shape) / count).astype(np.float32)
    (result,) = andon.compile(graph, device="cpu")({port.name: x}).values()
    np.testing.assert_allclose(result, onnx.numpy_helper.to_array(stored), rtol=2e-3, atol=1e-7)
