"""The option `weights` of the PyTorch backend."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch_support import assert_matches, compiled

import andon


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 64)
        self.positions = nn.Parameter(torch.randn(7, 64))  # No product reads it.
        self.linear = nn.Linear(64, 96)
        self.columns = nn.Parameter(torch.randn(96, 40))  # Summed over its first axis.
        self.odd = nn.Linear(40, 64)  # Its rows are not whole blocks.

    def forward(self, tokens):
        x = self.linear(self.embedding(tokens) + self.positions).relu()
        return self.odd(x @ self.columns) @ self.embedding.weight.T


def rounded(model, format):
    model = copy.deepcopy(model)
    for matrix in model.embedding.weight, model.linear.weight, model.columns.T:
        values = andon.quantize(matrix.detach(), format).astype(andon.f32)
        matrix.copy_(torch.from_numpy(np.array(values)))
    return model


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
@torch.no_grad()
def test_only_the_matrices_of_products_and_embeddings_are_rounded(format, device):
    model, tokens = Model(), torch.randint(50, (3, 7))
    fast = compiled(model, freeze=True, weights=format, device=device)
    assert_matches(fast(tokens), rounded(model, format)(tokens))
    assert (fast(tokens) - model(tokens)).abs().max() > 0.1
    model.linear.weight.mul_(2)
    assert_matches(fast(tokens), rounded(model, format)(tokens))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"weights": "q8_0"}, "needs 'freeze'"), ({"weights": "q3", "freeze": True}, "not 'q3'")],
)
@torch.no_grad()
def test_a_misused_option_is_refused(options, words):
    with pytest.raises(Exception, match=words):
        compiled(nn.Linear(32, 4), **options)(torch.ones(1, 32))


@torch.no_grad()
def test_a_weight_that_cannot_be_rounded_is_named():
    model = Model()
    model.linear.weight[5, 9] = torch.nan
    with pytest.raises(andon.InputError, match=r"'linear\.weight'.*\[5, 9\] is nan"):
        compiled(model, freeze=True, weights="q8_0")(torch.zeros(1, 7, dtype=torch.long))


@torch.no_grad()
def test_a_nan_is_still_traced_to_its_origin():
    x = torch.ones(2, 32)
    x[1, 3] = torch.nan
    with pytest.raises(andon.GuardError) as caught:
        compiled(nn.Linear(32, 4), freeze=True, weights="q4_0", precision="i8")(x)
    assert tuple(caught.value.report.origin.index) == (1, 3)
