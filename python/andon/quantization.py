"""Quantised tensors, which can be bound to any float weight; see docs/quantisation.md."""

from collections.abc import Sequence
from typing import Any

from andon import _core
from andon._core import Tensor


def quantize(values: Any, format: str) -> Tensor:
    """Rounds finite floats to "q8_0" or "q4_0", by blocks of 32 along the last axis."""
    return _core.quantize(values, format)


def from_codes(
    codes: Any, scales: Any, zero_points: Any = None, bits: int = 8, group: int = 0
) -> Tensor:
    """The quantised tensor `scales * (codes - zero_points)`.

    Each `group` of consecutive elements along the last axis shares a scale and a zero point, and a
    `group` of 0 is that whole axis. `scales` and `zero_points` broadcast to the shape of `codes`
    with one entry for each group along the last axis. `codes` and `zero_points` are both i8 or both
    u8, with values that fit `bits`, which is 4 or 8.
    """
    return _core.from_codes(codes, scales, zero_points, bits, group)


def from_blocks(blocks: Any, format: str, shape: Sequence[int]) -> Tensor:
    """Views blocks that lie row after row, as in a GGUF file. They must not change afterwards.

    `blocks` are bytes or a u8 tensor, and `shape` counts elements.
    """
    if isinstance(blocks, bytes | bytearray | memoryview):
        import numpy as np

        blocks = np.frombuffer(blocks, np.uint8)
    return _core.from_blocks(blocks, format, shape)
