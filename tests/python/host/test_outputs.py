"""A result reaches the output that the caller gave, or the call is an error."""

import numpy as np
import pytest

import andon


@pytest.fixture
def double(device):
    graph = andon.Graph()
    graph.output("y", graph.input("x", andon.f32, [2, 3]) * 2)
    return andon.compile(graph, device=device)


X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Producer:
    def __init__(self):
        self.memory = np.zeros_like(X)


class Shares(Producer):
    def __dlpack__(self, **options):
        return self.memory.__dlpack__(**options)


class SharesOnce(Producer):
    def __init__(self):
        super().__init__()
        self.capsule = self.memory.__dlpack__()

    def __dlpack__(self):
        return self.capsule


class SharesAnArray(Producer):
    def __array__(self):
        return self.memory


class FlagsItsCopy(Producer):
    def __dlpack__(self, **options):
        return self.memory.__dlpack__(max_version=(1, 0), copy=True)


class CopiesSilently(Producer):
    def __dlpack__(self, **options):
        return self.memory.copy().__dlpack__(**options)


class CopiesWithoutVersions(Producer):
    def __dlpack__(self):
        return self.memory.copy().__dlpack__()


class CopiesAnArray(Producer):
    def __array__(self):
        return self.memory.copy()


@pytest.mark.parametrize("kind", [Shares, SharesOnce, SharesAnArray])
def test_a_producer_that_shares_its_memory_gets_the_result(double, kind):
    output = kind()
    double.run([X], [output])
    np.testing.assert_array_equal(output.memory, 2 * X)


@pytest.mark.parametrize(
    "kind", [FlagsItsCopy, CopiesSilently, CopiesWithoutVersions, CopiesAnArray]
)
def test_a_copy_serves_as_an_input_but_not_as_an_output(double, kind):
    producer = kind()
    producer.memory += X
    np.testing.assert_array_equal(double.run([producer])[0], 2 * X)
    with pytest.raises(andon.InputError, match=r"output 'y'.*copy"):
        double({"x": X}, {"y": producer})


def test_a_numpy_scalar_is_no_output():
    graph = andon.Graph()
    graph.output("y", andon.sum(graph.input("x", andon.f32, [2, 3])))
    with pytest.raises(andon.InputError, match="output 'y'"):
        andon.compile(graph, device="cpu").run([X], [np.float32(0)])


def test_read_only_memory_is_no_output_through_any_view(double):
    producer = Shares()
    producer.memory.flags.writeable = False
    tensor = andon.Tensor(producer)
    for output in (producer, producer.memory, tensor, tensor[::-1], tensor.mT.mT.reshape(2, 3)):
        with pytest.raises(andon.InputError, match="output 'y' is read-only"):
            double.run([X], [output])
    assert not producer.memory.any()
