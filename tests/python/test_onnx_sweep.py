"""A seeded sample of the sweep, which tries each op at each opset with fixed and dynamic axes."""

import pytest
from onnx_sweep.compare import compare, draw, opsets
from onnx_sweep.sample import schema_of

import andon
import andon.onnx

# Andon's opsets go further than older releases of onnx do.
OPS = [op for op in andon.onnx.supported_ops() if opsets(op)]


def expect_agreement(samples, device):
    peers = []
    for sample in samples:
        try:
            peers.append(compare(sample, device))
        except (AssertionError, andon.Error) as error:
            pytest.fail(f"{sample}\n{error}")
    return peers


@pytest.mark.parametrize("op", OPS)
def test_each_op_agrees_with_a_peer_at_each_opset(op):
    samples = [draw(op, opset, seed) for opset in opsets(op) for seed in range(2)]
    # Which way a tie goes depends on a scale's rounding to f32, and the reference works in double.
    assert any(expect_agreement(samples, "cpu" if op == "DynamicQuantizeLinear" else "reference"))


def test_compiled_ops_agree_with_a_peer():
    samples = [draw(op, opsets(op)[-1], 0) for op in OPS[::3]]
    assert any(expect_agreement(samples, "cpu"))


@pytest.mark.parametrize("op", OPS)
def test_the_sweep_varies_every_attribute(op):
    refused = {"sparse_value", "value_string", "value_strings"}
    for opset in {schema_of(op, opset).since_version for opset in opsets(op)}:
        missing = set(schema_of(op, opset).attributes) - refused
        for seed in range(100):
            if missing:
                missing -= set(draw(op, max(opset, opsets(op)[0]), seed).attributes)
        assert not missing
