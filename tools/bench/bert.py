"""BERT's layers, with separate Q, K and V weights, as checkpoints hold them."""

from typing import Any

import torch.nn.functional as F

import andon


def weight_shapes(layers: int, width: int) -> list[tuple[int, ...]]:
    """In the order in which the functions below take them."""
    square, norm = [(width, width), (width,)], [(width,), (width,)]
    expand = [(4 * width, width), (4 * width,), (width, 4 * width), (width,)]
    layer: list[tuple[int, ...]] = [*square * 4, *norm, *expand, *norm]
    return layer * layers


def in_andon(layers: int, heads: int, x: andon.Value, *weights: andon.Value) -> andon.Value:
    given = iter(weights)
    depth = x.shape[2] // heads
    assert isinstance(depth, int)

    def linear(x: andon.Value) -> andon.Value:
        return x @ next(given).mT + next(given)

    def by_head(x: andon.Value) -> andon.Value:
        return andon.transpose(x.reshape(*x.shape[:2], heads, depth), [0, 2, 1, 3])

    for _ in range(layers):
        q, k, v = (by_head(linear(x)) for _ in range(3))
        mixed = andon.softmax(q @ k.mT * depth**-0.5) @ v
        mixed = andon.transpose(mixed, [0, 2, 1, 3]).reshape(x.shape)
        x = andon.layer_norm(linear(mixed) + x, next(given), next(given))
        x = andon.layer_norm(linear(andon.gelu(linear(x))) + x, next(given), next(given))
    return x


def in_pytorch(layers: int, heads: int, x: Any, *weights: Any) -> Any:
    given = iter(weights)

    def linear(x: Any) -> Any:
        return F.linear(x, next(given), next(given))

    def normalize(x: Any) -> Any:
        return F.layer_norm(x, x.shape[2:], next(given), next(given))

    for _ in range(layers):
        q, k, v = (linear(x).unflatten(2, (heads, -1)).transpose(1, 2) for _ in range(3))
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = normalize(linear(mixed) + x)
        x = normalize(linear(F.gelu(linear(x))) + x)
    return x
