"""Views of a Tensor, against NumPy's."""

import random

import numpy as np
import pytest

import andon


def random_key(rng, shape):
    def bound(size):
        return rng.choice([None, None, rng.randint(-size - 1, size + 1)])

    key = [
        rng.randrange(-size, size)
        if size > 0 and rng.random() < 0.2
        else slice(bound(size), bound(size), rng.choice([None, None, 2, -1, -3]))
        for size in shape
    ]
    start = rng.randint(0, len(key))
    key[start : rng.randint(start, len(key))] = [...]
    if rng.random() < 0.3:
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


def random_shape(rng, count):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([d for d in range(1, max(count, 1) + 1) if count % d == 0]))
        count //= shape[-1]
    shape.insert(rng.randint(0, len(shape)), rng.choice([count, -1]))
    return shape


def random_views(rng, tensor, array):
    for _ in range(3):
        step = rng.choice(["index", "transpose", "reshape"])
        if step == "index":
            key = random_key(rng, array.shape)
            tensor, array = tensor[key], array[key]
        elif step == "transpose" and array.ndim > 0:
            axes = rng.sample(range(-array.ndim, 0), array.ndim)
            tensor, array = tensor.transpose(axes), array.transpose(axes)
        else:
            shape = random_shape(rng, array.size)
            reshaped = array.reshape(shape)
            if array.size == 0 or np.shares_memory(reshaped, array):
                tensor, array = tensor.reshape(*shape), reshaped
            else:
                with pytest.raises(andon.InputError, match="contiguous"):
                    tensor.reshape(shape)
    return tensor, array


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_chains_of_views_read_and_write_the_elements_that_numpys_do(device, dtype):
    rng = random.Random(1)
    for _ in range(150):
        array = np.arange(120, dtype=dtype).reshape(4, 5, 6)
        tensor = andon.Tensor(array.copy()).to(device)
        view, expected = random_views(rng, tensor, array)
        assert (view.shape, view.device) == (expected.shape, tensor.device)
        np.testing.assert_array_equal(view.numpy(), expected)
        np.testing.assert_array_equal(view.contiguous().numpy(), expected)
        expected[...] = -1 - expected
        view.copy_from(andon.Tensor(expected.copy()).to(rng.choice(["cpu", device])))
        np.testing.assert_array_equal(tensor.numpy(), array)


def test_views_are_a_calls_inputs_and_outputs(device):
    array = np.arange(48, dtype=np.float32).reshape(6, 8)
    tensor = andon.Tensor(array.copy()).to(device)
    graph = andon.Graph()
    graph.output("y", graph.input("x", andon.f32, [4, 6]) + 0.5)
    andon.compile(graph, device=device).run([tensor[:, 1::2].mT], [tensor.transpose()[::2]])
    array[:, ::2] = array[:, 1::2] + 0.5
    np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    ("view", "error", "words"),
    [
        (lambda t: t[2], andon.IndexRangeError, "outside axis 0"),
        (lambda t: t[0, -(10**30)], andon.IndexRangeError, "outside axis 1"),
        (lambda t: t[0, 0, 0], andon.IndexRangeError, "too many"),
        (lambda t: t[..., ...], andon.IndexRangeError, "only one"),
        (lambda t: t[True], andon.InputTypeError, "not bool"),
        (lambda t: t[np.array([0, 1])], andon.InputTypeError, "ndarray"),
        (lambda t: t[::0], ValueError, "zero"),
        (lambda t: t.transpose(0, 0), andon.InputError, "each axis"),
        (lambda t: t[0].mT, andon.InputError, "two axes"),
        (lambda t: t.reshape(4, -1), andon.InputError, "can't hold"),
        (lambda t: t.reshape(-1, -1), andon.InputError, "can't hold"),
        (lambda t: t.reshape(1.5), andon.InputTypeError, "integers"),
    ],
)
def test_a_bad_view_names_its_fault(view, error, words):
    with pytest.raises(error, match=words):
        view(andon.Tensor.full(andon.f32, [2, 3], 0))
