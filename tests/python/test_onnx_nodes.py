"""ONNX's own node tests: each passes, or is refused by name."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test.loader
import pytest
from onnx_conformance import EXPECT_WRAPPING, PAGE, run_node_tests

import andon.onnx


# A software Vulkan device takes minutes to compile them all.
@pytest.mark.parametrize(
    ("device", "every"),
    [("cpu", 1), ("vulkan", 17), pytest.param("vulkan", 1, marks=pytest.mark.full)],
)
def test_node_tests_pass_or_are_refused(device, every):
    outcomes = run_node_tests(device, every)
    assert {name: why for name, why in outcomes.failed.items() if name not in EXPECT_WRAPPING} == {}
    assert len(outcomes.passed) * every >= (1180 if every == 1 else 900)


@pytest.mark.parametrize("name", sorted(EXPECT_WRAPPING))
def test_the_node_tests_that_expect_wrapping_differ_only_where_we_saturate(name):
    [test] = [t for t in onnx.backend.test.loader.load_model_tests(kind="node") if t.name == name]
    *inputs, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(file))
        for file in sorted(Path(test.model_dir, "test_data_set_0").iterdir())
    )
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = (x.astype(float) for x in inputs)
    codes = np.rint(((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale) / y_scale) + y_zero
    [ours] = andon.onnx.Backend.run_model(onnx.load(Path(test.model_dir, "model.onnx")), inputs)
    np.testing.assert_array_equal(ours, np.where(abs(codes) < 128, expected, codes.clip(-128, 127)))


def test_the_documented_ops_are_those_that_are_supported():
    documented = re.findall(r"^\| ([\w.]+) \| \d", PAGE.read_text(), re.MULTILINE)
    assert documented == andon.onnx.supported_ops()
