"""@andon.jit."""

import collections
import math
import warnings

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
    with pytest.raises(TypeError, match=r"'values.1'.*set"):
        identity([X, {1}])
    with pytest.raises(TypeError, match="must return a Value"):
        identity(3)
    with pytest.raises(ValueError, match="'y'"):
        andon.jit(lambda x: x, shapes={"y": ()})


def test_tensors_come_and_go_in_lists_and_dicts():
    layer = collections.namedtuple("layer", "w scale")

    @andon.jit(shapes={"xs": ("rows", 3)}, device="cpu")
    def forward(params, xs):
        ys = [x @ params["layer"].w * params["layer"].scale for x in xs]
        return {"ys": ys, "more": {1: params[1] + params["1"], "1": params[1]}}

    params = {"layer": layer(X.T, 2), 1: X, "1": X + 1}
    for rows in 1, 2:
        result = forward(params, [X[:rows], -X[:rows]])
        np.testing.assert_array_equal(result["ys"], [X[:rows] @ X.T * 2, -X[:rows] @ X.T * 2])
        np.testing.assert_array_equal([*result["more"].values()], [2 * X + 1, X])
    reordered = forward({"1": X, 1: -X, "layer": params["layer"]}, (X,))
    np.testing.assert_array_equal(reordered["more"]["1"], -X)
    graph = forward.graph(params, [X])
    assert [port.name for port in graph.inputs] == [
        "params.layer.w",
        "params.1",
        "params.1'",
        "xs.0",
    ]
    assert graph.outputs[0].name == "ys.0"
    with pytest.raises(ValueError, match=r"'xs\.2'"):
        andon.jit(lambda xs: xs, shapes={"xs.2": ()})([X])


def counting_traces(function, **options):
    traces = []

    def traced(x, a, b=0.5):
        traces.append(None)
        return function(x, a, b)

    return andon.jit(traced, **{"device": "reference", **options}), traces


def test_a_float_that_keeps_changing_stops_compiling(device):
    step, traces = counting_traces(lambda x, a, b: x * (1 - a) ** 2 + a / b, device=device)
    for i in range(1, 40):
        if i == 4:
            compiled = andon.statistics().kernels_compiled
        np.testing.assert_allclose(step(X, 1 / i), X * (1 - 1 / i) ** 2 + 2 / i, rtol=1e-6)
    assert len(traces) == 3
    assert andon.statistics().kernels_compiled == compiled
    np.testing.assert_allclose(step(X, 0.125, 0.25), X * 0.875**2 + 0.5)


USES_OF_A_FLOAT = {
    "in double precision": (lambda x, a, _: x + ((a + 1e9) - 1e9), True),
    "in a branch": (lambda x, a, _: x * a if a > 0.4 else x - a, True),
    "as a truth": (lambda x, a, _: x * a if a and isinstance(a, float) else x, True),
    "in a selection": (lambda x, a, b: andon.where(x > a, a, x.clip(-a, b)), True),
    "in a nested call": (lambda x, a, _: andon.jit(lambda y, c: y * c)(x, a), True),
    "by the math module": (lambda x, a, _: x * math.exp(-abs(a)), False),
    "by NumPy": (lambda x, a, _: x * float(np.tanh(a)), False),
    "as an attribute": (lambda x, a, _: andon.rms_norm(x, eps=abs(a)), False),
    "as a norm's weight": (lambda x, a, _: andon.layer_norm(x, a), False),
    "as text": (lambda x, a, _: x * len(f"{a}"), False),
    "as a key": (lambda x, a, _: x * {0.3: 5}.get(a, 1), False),
    "by its methods": (lambda x, a, _: x * (1 + a.is_integer()), False),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", USES_OF_A_FLOAT)
def test_a_varying_float_gives_what_a_constant_does(name, dtype):
    function, may_vary = USES_OF_A_FLOAT[name]
    varying, traces = counting_traces(function, guard="off")
    x = (X / 8).astype(dtype)
    for a in [0.1, 0.2, 0.35, 0.3, 0.7, 0.0, -0.0, 1.0, 1e5, 1e-9, 1e-40, math.inf, math.nan, 0.25]:
        constant, _ = counting_traces(function, guard="off")
        np.testing.assert_array_equal(varying(x, a), constant(x, a), strict=True)
    before = len(traces)
    varying(x, 0.123)
    assert (len(traces) == before) == may_vary


def test_a_varying_float_raises_what_a_constant_does():
    scale, _ = counting_traces(lambda x, a, _: x * (1 / a))
    whole, _ = counting_traces(lambda x, a, _: x.astype(np.int32) * a)
    for a in 1.0, 2.0, 4.0, 8.0:
        np.testing.assert_array_equal(scale(X, a) * whole(X, a), X * X)
    with pytest.raises(ZeroDivisionError):
        scale(X, 0.0)
    with pytest.raises(ValueError, match="not a value of the tensor's type"):
        whole(X, 0.5)


def test_a_gradient_that_is_cut_warns_once():
    double = andon.jit(lambda params: params["w"] * 2, device="reference")
    params = {"w": torch.ones(2, requires_grad=True)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch.no_grad():
            double(params)
        assert caught == []
        double(params)
        double(params)
    assert [(each.category, each.filename) for each in caught] == [
        (andon.GradientWarning, __file__)
    ]
    assert "'params.w'" in str(caught[0].message)
