"""Building graphs in Python."""

import inspect
import pickle

import numpy as np
import pytest

import andon

X = np.linspace(-2, 3, 24, dtype=np.float32).reshape(2, 3, 4)


def evaluate(function, *arrays):
    return andon.jit(function, device="reference")(*arrays)


def test_softmax_in_four_passes_is_one_kernel(device):
    g = andon.Graph()
    x = g.input("x", andon.f32, ["rows", 1024])
    e = andon.exp_sub(x, andon.max(x, -1, keepdims=True))
    g.output("y", andon.normalize(e, andon.sum(e, -1, keepdims=True)))
    softmax = andon.compile(g, device=device)

    data = np.random.default_rng(0).standard_normal((5, 1024), np.float32)
    expected = np.exp(data) / np.exp(data).sum(-1, keepdims=True)
    np.testing.assert_allclose(softmax(x=data)["y"], expected, rtol=1e-5)
    assert softmax.plan(x=data).skeletons == ["reduce"]
    assert softmax.device.startswith(device)


def test_every_op_of_the_table_is_a_function():
    assert {name for name in andon.op_table() if not hasattr(andon, name)} == {"arange"}


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (x + 1) * (2 - x) / (3 + abs(-x)),
        lambda x: x // 0.7 + x % 0.7 + 2**x + x**2 + 5 // (x + 9) + 5 % (x + 9),
        lambda x: x @ x.mT,
        lambda x: ((x > 0) & (x <= 2)) | ~(x >= -1) ^ (x == 3) | (x != x) | (1 < x),  # noqa: SIM300
        lambda x: ~x.astype(np.int32) & 6 | 8 ^ x.astype("int32"),
        lambda x: X[0] - x * np.float32(2),
        lambda x: x.reshape(4, -1) + x.reshape((4, 6)),
        lambda x: x[1, ::-1, 1:3],
        lambda x: x[..., None, -1],
        lambda x: x[np.int64(1), (x[0, 0] > -1.7).astype(np.int64), np.int32(-1)],
        lambda x: x[:, (x[0, 0] > -1.7).astype(np.int64)],
        lambda x: sum(row for row in x),
    ],
)
def test_operators_and_indexing_agree_with_numpy(expression):
    expected = expression(X)
    result = evaluate(expression, X)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("zero", [0, np.int64(0)])
def test_an_integer_apart_from_a_value_of_indices_moves_their_axis_to_the_front(zero):
    picks = np.array([0, 1])
    result = evaluate(lambda x, i: x[zero, :, i], X, picks)
    np.testing.assert_array_equal(result, X[zero, :, picks], strict=True)


def test_functions_pass_their_attributes_on():
    def function(x):
        first = andon.argmax(x, 1, keepdims=True)
        return (
            andon.gemm(x, x.mT, 1.0, alpha=2, beta=3),
            andon.take_along_axis(x, first, 1),
            andon.concat([andon.narrow(x, 2, 1, 2), andon.slice(x, 2, step=3)], -1),
            andon.cumsum(andon.transpose(x, [2, 0, 1]), 0),
            andon.attention(x, x, x, causal=True)[:, 0],
            andon.layer_norm(x, eps=0),
        )

    expected = (
        2 * X @ X.mT + 3,
        X.max(1, keepdims=True),
        X[..., [1, 2, 0, 3]],
        X.transpose(2, 0, 1).cumsum(0),
        X[:, 0],
        (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True),
    )
    for result, wanted in zip(evaluate(function, X), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


def test_sizes_do_arithmetic_and_become_ints_when_constant():
    n = andon.Size("n")
    assert (n + 1) * 2 - n == andon.Size("n + 2")
    assert type(n + 3 - n) is int
    assert (7 // n + n % 4 + n.max(10)).evaluate({"n": 6}) == 13
    assert {n + 1: "found"}[1 + n] == "found"
    assert andon.Size.named("a + b").names == ["a + b"]

    g = andon.Graph()
    x = g.input("x", "float32", [n, 2])
    assert andon.concat([x, x]).shape == (2 * n, 2)
    g.output("y", n * x)
    assert andon.compile(g, device="reference")(x=np.ones((3, 2), "f"))["y"].sum() == 18


def test_a_saved_graph_and_its_weights_run_again(tmp_path):
    g = andon.Graph()
    g.output("y", g.input("x", andon.f32, X.shape) * g.weight("w", X[0, 0]))
    g.save(tmp_path / "g.andon")
    andon.save_safetensors(tmp_path / "w.safetensors", g.weight_values)
    andon.save_npy(tmp_path / "x.npy", X)

    loaded = andon.Graph.load(tmp_path / "g.andon")
    assert loaded.to_text() == andon.Graph.parse(g.to_text()).to_text() == g.to_text()
    assert loaded.weights == [andon.Port("w", andon.f32, (4,))]
    weights = andon.load_safetensors(tmp_path / "w.safetensors")
    y = andon.compile(loaded, weights, device="cpu")(x=andon.load_npy(tmp_path / "x.npy"))["y"]
    np.testing.assert_array_equal(y, X * X[0, 0])
    assert not weights["w"].numpy().flags.writeable


def test_a_graph_is_planned_and_dumped_for_a_device_that_is_not_here(tmp_path):
    g = andon.Graph.parse("input a: f16[64, 64]\ny = relu(matmul(a, a))\noutput y")
    plan = g.plan(target="vulkan-coopmat")
    assert plan.skeletons == ["matmul"]
    assert "matmul" in str(plan)
    g.dump(tmp_path / "dump", target="vulkan-coopmat")
    assert list((tmp_path / "dump").rglob("*.comp"))


def test_a_bad_graph_is_refused_at_the_line_that_builds_it():
    x = andon.Graph().input("x", andon.f32, [2, 3])
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(andon.InputError, match=rf"test_graph.py:{line}: matmul: .*f32\[2, 3\]"):
        x @ x
    with pytest.raises(TypeError, match="operand"):
        x + "one"
    with pytest.raises(TypeError, match="truth"):
        bool(x > 0)
    with pytest.raises(TypeError, match="float64"):
        x.astype(np.float64)
    with pytest.raises(IndexError):
        x[2]
    with pytest.raises(ValueError, match="graph"):
        x + andon.Graph().scalar(1)
    with pytest.raises(ValueError, match="64 bits"):
        x.reshape(2**70)


def test_a_guard_error_holds_the_report_and_the_python_line(device):
    g = andon.Graph()
    x = g.input("x", andon.f32, [2, 3])
    line = inspect.currentframe().f_lineno + 1
    logarithm = andon.log(x).named("logarithm")
    g.output("y", logarithm * 2)
    run = andon.compile(g, device=device)
    data = np.ones((2, 3), np.float32)
    data[1, 2] = -1

    with pytest.raises(andon.GuardError) as caught:
        run(x=data)
    error = pickle.loads(pickle.dumps(caught.value))
    report = error.report
    assert (report.kind, report.output, report.operands) == ("NaN", "y", (-1,))
    assert report.origin.source == andon.Source("log", "logarithm", __file__, line)
    assert report.origin.index == (1, 2)
    assert [step.primitive for step in report.chain] == ["log", "mul"]
    assert (error.filename, error.lineno) == (__file__, line)
    assert 'andon.log(x).named("logarithm")' in str(error)
    assert run(x=abs(data))["y"].sum() == 0

    logging = andon.compile(g, device=device, action="log")
    assert np.isnan(logging(x=data)["y"][1, 2])
    assert [each.origin.source.name for each in logging.reports] == ["logarithm"]
