"""ONNX's own node tests: each passes, or is refused by name."""

import re

import pytest
from onnx_conformance import PAGE, run_node_tests

import andon.onnx


# A software Vulkan device takes minutes to compile them all.
@pytest.mark.parametrize(
    ("device", "every"),
    [("cpu", 1), ("vulkan", 17), pytest.param("vulkan", 1, marks=pytest.mark.full)],
)
def test_node_tests_pass_or_are_refused(device, every):
    outcomes = run_node_tests(device, every)
    assert outcomes.failed == {}
    assert len(outcomes.passed) * every >= (1180 if every == 1 else 900)


def test_the_documented_ops_are_those_that_are_supported():
    documented = re.findall(r"^\| ([\w.]+) \| \d", PAGE.read_text(), re.MULTILINE)
    assert documented == andon.onnx.supported_ops()
