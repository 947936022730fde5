"""@andon.jit."""

import collections

import numpy as np
import pytest
import torch

import andon

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_a_function_is_traced_once_for_each_signature():
    traces = []

    @andon.jit(device="cpu")
    def scale(x, factor=2, *, shift=0.0):
        traces.append(x.shape)
        return x * factor + shift

    np.testing.assert_array_equal(scale(X), X * 2)
    np.testing.assert_array_equal(scale(X + 1, 2), X * 2 + 2)
    assert traces == [(2, 3)]
    np.testing.assert_array_equal(scale(shift=1, x=X.T), X.T * 2 + 1)
    assert torch.equal(scale(torch.ones(2, 3), factor=X), torch.from_numpy(X))
    assert len(traces) == 3
    assert scale.__name__ == "scale"


def test_numbers_that_compare_equal_are_told_apart():
    divide = andon.jit(lambda x, by: x / by, device="reference", guard="off")
    assert divide(X[1], 0.0)[0] == np.inf
    assert divide(X[1], -0.0)[0] == -np.inf


def test_declared_shapes_give_one_graph_for_every_size():
    traces = []

    @andon.jit(shapes={"x": ("rows", 3)}, device="cpu")
    def mean_row(x):
        traces.append(x.shape)
        return andon.sum(x, 0) / x.shape[0]

    for rows in (1, 2):
        np.testing.assert_array_equal(mean_row(X[:rows]), X[:rows].mean(0))
    assert traces == [(andon.Size("rows"), 3)]
    assert mean_row.plan(X).skeletons == ["reduce"]
    with pytest.raises(ValueError, match="'x'"):
        mean_row(X.T)


def test_results_keep_their_form_and_functions_nest():
    pair = collections.namedtuple("pair", "low high")
    bounds = andon.jit(lambda x: pair(andon.min(x), andon.max(x)), device="reference")
    outer = andon.jit(lambda x: {"span": bounds(x).high - bounds(x).low}, device="reference")
    assert bounds(X + 1) == pair(1, 6)
    assert outer(X + 1) == {"span": 5}
    assert [port.name for port in outer.graph(X).outputs] == ["span"]


def test_a_guard_names_the_line_of_the_function():
    @andon.jit
    def entropy(p):
        return -andon.sum(p * andon.log(p))

    with pytest.raises(andon.GuardError) as caught:
        entropy(X)
    assert caught.value.text == "return -andon.sum(p * andon.log(p))"
    assert caught.value.report.origin.source.op == "log"


def test_wrong_arguments_and_results_are_named():
    identity = andon.jit(lambda values: values, device="reference")
    with pytest.raises(TypeError, match=r"'values'.*float64"):
        identity(np.zeros(3))
    with pytest.raises(TypeError, match=r"'values'.*list"):
        identity([X])
    with pytest.raises(TypeError, match="must return a Value"):
        identity(3)
    with pytest.raises(ValueError, match="'y'"):
        andon.jit(lambda x: x, shapes={"y": ()})
