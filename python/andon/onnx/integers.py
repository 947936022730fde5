"""Real functions of i64 tensors, truncated as ONNX has them. An f32 alone has too few digits."""

import decimal
import math

import numpy as np

import andon
from andon import Value

# The least integer whose logarithm reaches 1, 2, and so on, as far as an i64 goes.
_POWERS_OF_E = [math.ceil(decimal.Context(prec=28).exp(power)) for power in range(1, 44)]
# Below this, an f32 root is so near that its square differs from the radicand by less than 2^63.
_LARGEST_EXACT_ROOT = 2**40


def truncated_sum(x: Value, real: Value) -> Value:
    """x + real, rounded toward 0."""
    whole = andon.floor(real)
    total = x + whole.astype(x.dtype)
    return total + ((total < 0) & (real != whole)).astype(x.dtype)


def truncated_log(x: Value) -> Value:
    return andon.sum(x[..., None] >= x.graph.constant(np.array(_POWERS_OF_E, np.int64)), -1)


def truncated_sqrt(x: Value, rounded: Value) -> Value:
    """`rounded` is the radicand as an f32, so `x` need only be right modulo 2^64."""
    estimate = andon.sqrt(rounded).astype(andon.i64)
    # A step of Newton's method lands on the root or just above it.
    root = estimate + (x - estimate * estimate) // andon.maximum(2 * estimate, 1)
    root = root - (x - root * root < 0).astype(andon.i64)
    return andon.where(estimate < _LARGEST_EXACT_ROOT, root, estimate)
