"""Tensor files as NumPy and the safetensors package write and read them."""

import numpy as np
import pytest
import safetensors.numpy

import andon

ARRAYS = [np.array(1), np.zeros((0, 3)), np.arange(24).reshape(2, 3, 4) % 5]
TYPES = ["f4", "f2", "i4", "i8", "i1", "u1", "?"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("order", "CF")
def test_npy_files_go_both_ways(tmp_path, version, endian, order):
    for array in ARRAYS:
        for dtype in TYPES:
            with open(tmp_path / "theirs.npy", "wb") as file:
                np.lib.format.write_array(file, array.astype(endian + dtype, order), version)
            andon.save_npy(tmp_path / "ours.npy", andon.load_npy(tmp_path / "theirs.npy"))
            ours = np.load(tmp_path / "ours.npy")
            np.testing.assert_array_equal(ours, array.astype(dtype), strict=True)


def test_safetensors_files_go_both_ways(tmp_path):
    arrays = {f"größe/{dtype}{a.shape}": a.astype(dtype) for a in ARRAYS for dtype in TYPES}
    extra = {"unused": np.ones(3, np.uint16)}
    safetensors.numpy.save_file(arrays | extra, tmp_path / "theirs", {"format": "np"})
    andon.save_safetensors(tmp_path / "ours", andon.load_safetensors(tmp_path / "theirs"))
    ours = safetensors.numpy.load_file(tmp_path / "ours")
    assert ours.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(ours[name], array, strict=True)
