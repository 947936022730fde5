"""Prints the polynomials of ir/kernel/approximations.cpp, each with its worst weighted error."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def minimax(basis: Array, target: Array) -> Array:
    """Lawson's iteration: least squares, reweighted toward the worst points."""
    scale = np.abs(basis).max(axis=0)
    scaled = basis / scale
    weights = np.ones_like(target)
    for _ in range(60):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(scaled * root[:, None], target * root, rcond=None)[0]
        weights = weights * (np.abs(scaled @ solution - target) + 1e-30)
        weights /= weights.max()
    return np.asarray(solution / scale, dtype=np.float64)


def fit(name: str, x: Array, y: Array, weight: Array, terms: int) -> None:
    """Rounds one coefficient at a time to f32, so that the later ones make up for it."""
    powers = np.vander(x, terms, increasing=True).astype(np.float64)
    coefficients = []
    for k in range(terms):
        coefficients.append(np.float32(minimax(powers[:, k:] * weight[:, None], y * weight)[0]))
        y = y - float(coefficients[-1]) * powers[:, k]
    error = np.abs(y * weight).max() * 2**24
    print(f"{name} ({error:.2f} * 2^-24):", ", ".join(f"{c!s}F" for c in coefficients))


def grid(low: float, high: float) -> Array:
    nodes = np.cos(np.pi * (np.arange(600) + 0.5) / 600)
    return np.asarray((low + high) / 2 + (high - low) / 2 * nodes, dtype=np.float64)


def main() -> None:
    r = grid(-0.3467, 0.3467)
    fit("exp", r, np.expm1(r) / r, np.abs(r) / np.exp(r), 5)
    r = grid(-0.501, 0.501)
    fit("exp2", r, np.expm1(r * math.log(2)) / r, np.abs(r) / np.exp2(r), 6)
    f = grid(0.5**0.5 - 1, 2**0.5 - 1)
    fit("log", f, (np.log1p(f) - f) / f**2, f**2 / np.abs(np.log1p(f)), 8)
    r = grid(0, 1)
    fit("sin", r**2, (np.sin(r) - r) / r**3, r**3 / np.sin(r), 4)
    fit("cos", r**2, (np.cos(r) - 1) / r**2, r**2 / np.cos(r), 4)

    z = grid(0, 9.1)
    # Rounding costs the most near zero, so the fit gets less room there.
    weight = z**2 / np.cosh(z) ** 2 / np.exp(z) / np.tanh(z) * (1 + 4 * np.exp(-3 * z**2))
    fit("tanh", z, (np.expm1(z) - z) / z**2, weight, 9)
    z = grid(0, 3.95)
    erf, erfc = np.vectorize(math.erf)(z), np.vectorize(math.erfc)(z)
    fit("erf", z, -8 * np.expm1(np.log(erfc) / 8) / z - 1, z * erfc ** (7 / 8) / erf, 8)


if __name__ == "__main__":
    main()
