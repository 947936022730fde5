"""Inputs that a call updates, and sizes that come with a call."""

import numpy as np
import pytest

import andon

ROWS = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def appender():
    """Writes the square roots of `rows` to a cache, and sums all that it holds."""
    graph = andon.Graph()
    cache, rows = graph.input("cache", andon.f32, [8, 3]), graph.input("rows", andon.f32, ["n", 3])
    past = andon.Size.named("past")
    longer = andon.update_slice(cache, andon.sqrt(rows), axis=0, start=past)
    graph.update(cache, longer)
    graph.output("total", andon.sum(longer[: past + rows.shape[0]], axis=0))
    return graph


def test_a_call_writes_only_its_rows_in_the_callers_array(device):
    model = andon.compile(appender(), device=device)
    assert [port.name for port in model.updates] == ["cache"]
    cache = np.full((8, 3), np.nan, np.float32)
    model.run([cache, ROWS**2], sizes={"past": 0})
    total = model(cache=cache, rows=ROWS[:1] ** 2, sizes={"past": 2})["total"]
    np.testing.assert_allclose(cache[:3], ROWS[[0, 1, 0]], rtol=1e-6)
    np.testing.assert_allclose(total, cache[:3].sum(0), rtol=1e-6)
    assert np.isnan(cache[3:]).all()


def test_no_kernel_is_built_after_prepare(device):
    model = andon.compile(appender(), device=device)
    model.prepare(n=1, past=(0, 7))
    cache, before = andon.Tensor.empty(andon.f32, [8, 3], model.device), andon.statistics()
    for past in range(8):
        [total] = model.run([cache, ROWS[:1] ** 2], sizes={"past": past})
    assert andon.statistics().kernels_compiled == before.kernels_compiled
    np.testing.assert_allclose(np.asarray(total), 8 * ROWS[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "sizes", "error", "words"),
    [
        (-ROWS, {"past": 1}, andon.GuardError, "sqrt"),
        (ROWS, {"past": 7}, andon.InputError, "not all within axis 0"),
        (ROWS, {}, andon.InputError, "past"),
        (ROWS, {"past": 1.5}, TypeError, "size 'past' must be an integer"),
    ],
)
def test_a_call_that_fails_changes_nothing(device, rows, sizes, error, words):
    cache = np.ones((8, 3), np.float32)
    with pytest.raises(error, match=words):
        andon.compile(appender(), device=device).run([cache, rows], sizes=sizes)
    assert (cache == 1).all()


def test_a_read_only_array_is_refused_for_an_update_but_may_be_profiled():
    model, cache = andon.compile(appender(), device="cpu"), np.ones((8, 3), np.float32)
    cache.flags.writeable = False
    with pytest.raises(andon.InputError, match="updated input 'cache' is read-only"):
        model.run([cache, ROWS], sizes={"past": 0})
    inputs = {"cache": cache, "rows": ROWS}
    model.profile(inputs, sizes={"past": 3}, min_seconds=0, kernels=False)
    assert (cache == 1).all()


def test_each_profiled_call_starts_from_the_callers_state(device):
    graph = andon.Graph()
    x = graph.input("x", andon.f32, [4])
    graph.update(x, x * 1e30)  # A second call on its result would overflow.
    given = {"x": np.ones(4, np.float32)}
    andon.compile(graph, device=device).profile(given, min_seconds=0, ceiling=False)
    assert (given["x"] == 1).all()


def test_a_start_may_be_a_tensor_and_a_graph_needs_no_output(device, tmp_path):
    graph = andon.Graph()
    cache, rows = graph.input("cache", andon.f32, [8, 3]), graph.input("rows", andon.f32, [2, 3])
    graph.update(cache, andon.update_slice(cache, rows, 0, graph.input("at", andon.i64, [])))
    graph.save(tmp_path / "append.andon")
    model = andon.compile(andon.Graph.load(tmp_path / "append.andon"), device=device)
    stored = np.zeros((8, 3), np.float32)
    assert model.run([stored, ROWS, np.array(5)]) == []
    with pytest.raises(IndexError):
        model.run([stored, 2 * ROWS, np.array(7)])
    np.testing.assert_array_equal(stored, np.pad(ROWS, [(5, 1), (0, 0)]))
