"""Real models beside ONNX Runtime: one import, several sizes, guards on."""

import functools
import pydoc_data.topics
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

import andon
import andon.onnx


def expect_like_peer(path, device, calls, attentions):
    executable = andon.compile(andon.onnx.load(path), device=device, guard="on")
    session = onnxruntime.InferenceSession(path)
    for inputs in calls:
        for ours, theirs in zip(
            executable(inputs).values(), session.run(None, inputs), strict=True
        ):
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs).max() <= 1e-4 * max(1, np.abs(theirs).max())
        assert executable.plan(inputs).skeletons.count("attention") == attentions


def tokens(batch, length):
    """Each row is shorter than the one before, and padded."""
    ids = np.random.default_rng(length).integers(100, 20_000, (batch, length))
    lengths = np.maximum(length - 3 * np.arange(batch), 1)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask}


@pytest.mark.parametrize(
    "sizes", [[(2, 9)], pytest.param([(1, 1), (1, 128), (3, 17), (8, 40)], marks=pytest.mark.full)]
)
def test_the_published_minilm_matches(pretrained, device, sizes):
    path = Path(pretrained("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")) / "onnx" / "model.onnx"
    calls = [{**tokens(*size), "token_type_ids": np.zeros(size, np.int64)} for size in sizes]
    expect_like_peer(path, device, calls, attentions=6)


class QuantisedMiniLm:
    def __init__(self, pretrained, device):
        file = "onnx/model_quantized.onnx"
        folder = Path(pretrained("Xenova/all-MiniLM-L6-v2", "tokenizer.json", file))
        self.path, self.graph = folder / file, andon.onnx.load(folder / file)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.executable = andon.compile(self.graph, device=device, guard="on")

    def ours(self, inputs):
        return np.asarray(self.executable(inputs)["last_hidden_state"])

    def peer(self, optimised=True):
        options = onnxruntime.SessionOptions()
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.path, options)
        return lambda inputs: session.run(None, inputs)[0]

    def cosines(self, first, second, length, count):
        """Of the two runtimes' embeddings, for `count` texts of `length` tokens."""
        self.tokenizer.enable_truncation(length)
        self.tokenizer.no_padding()
        for text in list(pydoc_data.topics.topics.values())[:count]:
            ids = np.array([self.tokenizer.encode(text).ids])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            a, b = (run(inputs)[0].mean(0) for run in (first, second))
            yield a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_the_published_quantised_minilm_matches(pretrained, device):
    model = QuantisedMiniLm(pretrained, device)
    weights = model.graph.weight_values.values()
    matrices = [w for w in weights if min(w.shape[:2]) > 1 < len(w.shape)]
    assert all(w.quantization or w.dtype == andon.u8 for w in matrices)
    assert np.median(list(model.cosines(model.ours, model.peer(), 12, 15))) >= 0.999
    inputs = {**tokens(2, 9), "token_type_ids": np.zeros((2, 9), np.int64)}
    assert model.executable.plan(inputs).skeletons.count("attention") == 6


@pytest.mark.full
def test_on_long_texts_it_is_as_near_to_onnx_runtime_as_that_is_to_itself(pretrained, device):
    # A last digit can tip an activation over to the next code, and so change later codes too.
    model = QuantisedMiniLm(pretrained, device)
    ours, own = (
        1 - np.mean(list(model.cosines(run, model.peer(), 128, 30)))
        for run in (model.ours, model.peer(optimised=False))
    )
    assert ours < max(1.5 * own, 0.001)


@pytest.fixture(scope="module")
def exported(pretrained, tmp_path_factory):
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, model, names, options):
            super().__init__()
            self.model, self.names, self.options = model, names, options

        def forward(self, *inputs):
            return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options).logits

    @functools.cache
    def export(name):
        folder = pretrained(name, "config.json", "model.safetensors")
        batch, length = torch.export.Dim("batch"), torch.export.Dim("length", max=1024)
        if "gpt2" in name:
            model = transformers.AutoModelForCausalLM.from_pretrained(folder)
            example, axes, options = tokens(2, 7), {0: batch, 1: length}, {"use_cache": False}
        else:
            model = transformers.AutoModelForImageClassification.from_pretrained(folder)
            example, axes, options = pixels(2), {0: batch}, {}
        path = tmp_path_factory.mktemp("export") / "model.onnx"
        torch.onnx.export(
            Logits(model, list(example), options).eval(),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            dynamic_shapes=[(axes,) * len(example)],
            verbose=False,
        )
        return path

    return export


def pixels(batch):
    return {"pixel_values": np.random.default_rng(batch).random((batch, 3, 224, 224), np.float32)}


@pytest.mark.full
def test_an_exported_distilgpt2_matches(exported, device):
    calls = [tokens(1, 1), tokens(1, 33), tokens(3, 10)]
    expect_like_peer(exported("distilbert/distilgpt2"), device, calls, attentions=6)


@pytest.mark.full
def test_an_exported_vit_matches(exported, device):
    calls = [pixels(1), pixels(2)] if device == "cpu" else [pixels(1)]
    expect_like_peer(exported("google/vit-base-patch16-224"), device, calls, attentions=12)
