"""Calling compiled graphs, and tensors in and out."""

import ctypes
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import andon


def build(text, device="cpu", **options):
    return andon.compile(andon.Graph.parse(text), device=device, **options)


@pytest.fixture(scope="module")
def increment():
    return build("input x: f32[m, n]\ny = add(x, 1)\noutput y")


def test_results_are_of_the_inputs_library(increment):
    data = np.zeros((1, 2), np.float32)
    for given in (data, torch.from_numpy(data), andon.Tensor(data)):
        result = increment(x=given)["y"]
        assert type(result) is type(given)
        assert np.from_dlpack(result).tolist() == [[1, 1]]
    assert type(increment(x=torch.nn.Parameter(torch.ones(1, 1)))["y"]) is torch.Tensor


def test_strided_and_read_only_tensors_pass_with_no_copy(increment):
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    frozen = base.view()
    frozen.flags.writeable = False
    for view in (base.T, base[::-1, 1::2], np.broadcast_to(base[0], (3, 6)), frozen):
        tensor = andon.Tensor(view)
        assert tensor.strides == tuple(stride // 4 for stride in view.strides)
        assert tensor.read_only == (not view.flags.writeable)
        base += 1
        np.testing.assert_array_equal(increment(x=tensor)["y"], view + 1)

    part = torch.arange(24.0).reshape(4, 6).T[1:]
    assert andon.Tensor(part).torch().data_ptr() == part.data_ptr()
    assert andon.Tensor(part).numpy().ctypes.data == part.data_ptr()
    assert torch.equal(increment(x=part)["y"], part + 1)


def test_what_pytorch_cannot_view_is_copied_for_it():
    backwards = andon.Tensor(np.arange(3, dtype=np.float32)[::-1])
    assert torch.from_dlpack(backwards).tolist() == [2, 1, 0]
    with pytest.raises(BufferError):
        backwards.__dlpack__(copy=False)
    constant = np.frombuffer(bytes(8), np.float32)
    andon.Tensor(constant).torch().add_(1)
    assert constant.sum() == 0


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int32", "int64", "bool"])
def test_every_type_goes_both_ways(name):
    given = torch.tensor([0, 1, 1], dtype=getattr(torch, name))
    tensor = andon.Tensor(given)
    assert tensor.dtype == andon.as_dtype(given.dtype)
    assert torch.equal(torch.from_dlpack(tensor), given)
    assert np.asarray(tensor).tolist() == [0, 1, 1]


class Offset:
    """A producer from before DLPack 1.0, whose tensor starts 8 bytes into its memory."""

    def __init__(self):
        self.memory = np.arange(6, dtype=np.float32)

    def __dlpack__(self):
        capsule = self.memory[:3].__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor + 40).value = 8  # DLTensor::byte_offset.
        return capsule


def test_a_dlpack_byte_offset_is_honoured(device):
    total = build("input x: f32[3]\ny = sum(x)\noutput y", device)
    assert np.asarray(total(x=Offset())["y"]) == 9


def test_a_result_is_never_overwritten_nor_is_it_the_input(device):
    run = build("input x: f32[4]\ny = add(x, 1)\noutput y\noutput x as same", device)
    data = np.zeros(4, np.float32)
    first = run(x=data)
    data += 5
    assert run(x=data)["y"].tolist() == [6] * 4
    del run
    assert (first["y"].tolist(), first["same"].tolist()) == ([1] * 4, [0] * 4)


def test_memory_lives_as_long_as_a_view_of_it_and_no_longer(increment):
    data = np.ones((2, 2), np.float32)
    alive = weakref.ref(data)
    increment(x=data)
    view = andon.Tensor(data).torch()
    andon.Tensor(data).__dlpack__(max_version=(1, 0))  # A capsule that nobody takes over.
    del data
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


def test_results_go_into_the_callers_buffers(increment):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    wide = np.zeros((3, 4), np.float32)
    y = wide.T[::2]
    assert increment({"x": x}, {"y": y})["y"] is y
    np.testing.assert_array_equal(y, x + 1)
    assert not wide[:, 1::2].any()
    increment.run([x], [x])
    np.testing.assert_array_equal(x, y)
    with pytest.raises(ValueError, match="'y' is read-only"):
        increment.run([x], [np.broadcast_to(x, (2, 3))])


def test_tensors_stay_on_a_device_between_calls():
    double = build("input x: f32[3]\ny = mul(x, 2)\noutput y", "vulkan")
    y = double(x=andon.Tensor(np.ones(3, np.float32)).to("vulkan"))["y"]
    assert y.device == double.device
    assert double(x=y)["y"].numpy().tolist() == [4, 4, 4]
    assert np.from_dlpack(y, device="cpu").tolist() == [2, 2, 2]
    with pytest.raises(BufferError, match="host"):
        y.__dlpack__()


@pytest.mark.parametrize(
    ("argument", "error", "words"),
    [
        (lambda: np.zeros((2, 2)), TypeError, "float64"),
        (lambda: np.zeros((2, 2), np.int32), TypeError, "must be f32, and is i32"),
        (lambda: np.zeros((2, 2), ">f4"), TypeError, "byte order"),
        (lambda: np.zeros((2, 2), object), TypeError, "DLPack"),
        (lambda: [[1.0]], TypeError, "list"),
        (lambda: None, TypeError, "NoneType"),
        (lambda: np.zeros(4, np.float32), ValueError, r"\[4\]"),
        (lambda: torch.zeros(2, 2, device="meta"), TypeError, "meta"),
        (lambda: torch.zeros(2, 2).to_sparse(), TypeError, "DLPack"),
        (lambda: torch.ones(2, 2, dtype=torch.complex64).conj().imag, TypeError, "negated"),
    ],
)
def test_a_wrong_argument_is_named(increment, argument, error, words):
    with pytest.raises(error, match=rf"'x'.*{words}") as caught:
        increment(x=argument())
    assert isinstance(caught.value, andon.Error)


def test_missing_and_unknown_names_are_errors(increment):
    x = np.zeros((1, 1), np.float32)
    with pytest.raises(ValueError, match="'x' is missing"):
        increment()
    with pytest.raises(ValueError, match="no input 'z'"):
        increment(x=x, z=x)
    with pytest.raises(ValueError, match="no output 'z'"):
        increment({"x": x}, {"z": x})
    with pytest.raises(ValueError, match="got 2"):
        increment.run([x, x])
    with pytest.raises(TypeError, match="by name"):
        increment(x)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"gaurd": "on"}, ValueError, "'gaurd'"),
        ({"guard": "loud"}, ValueError, "loud"),
        ({"threads": "2"}, TypeError, "'threads'"),
        ({"threads": 2**40}, ValueError, "'threads'"),
        ({"tiling": (1, 2, 3)}, ValueError, "'tiling'"),
        ({"guard": "strict", "sample_rate": 0}, ValueError, "sample_rate"),
        ({"device": "vulkan:99"}, andon.DeviceError, "99"),
    ],
)
def test_a_wrong_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        build("input x: f32[1]\noutput x", **options)


def test_an_index_out_of_range_is_an_index_error(device):
    rows = build("input x: f32[5]\ninput i: i64[1]\ny = take(x, i)\noutput y", device)
    x = np.arange(5, dtype=np.float32)
    assert rows(x=x, i=np.array([-1]))["y"] == 4
    for index in (5, -6, 2**32 + 1):
        with pytest.raises(IndexError, match=str(index)):
            rows(x=x, i=np.array([index]))


@pytest.mark.parametrize("stage", ["compiling", "running"])
def test_the_gil_is_released(stage, request):
    """With switching by time turned off, another thread runs only if this one lets it."""
    text = "input x: f32[384, 384]\ny = tanh(matmul(x, add(x, {})))\noutput y"
    graph, x = andon.Graph.parse(text.format(len(stage))), np.ones((384, 384), np.float32)
    run = andon.compile(andon.Graph.parse(text.format(0)), device="cpu")
    work = {"compiling": lambda: andon.compile(graph, device="cpu"), "running": lambda: run(x=x)}
    run(x=x)

    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1000)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    go.set()
    for _ in range(1000):
        if not ran:
            work[stage]()
    assert ran
    other.join()


def test_many_threads_call_one_executable(increment):
    def call(t):
        return {increment(x=np.full((t + 1, 9), t, "f"))["y"].mean() for _ in range(50)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [{t + 1} for t in range(8)]


def test_profiles_statistics_and_devices(increment):
    stages = set()
    inputs = {"x": np.ones((8, 8), np.float32)}
    profile = increment.profile(
        inputs, min_seconds=0, ceiling=False, progress=lambda stage, _: stages.add(stage)
    )
    assert profile["seconds"] > 0
    assert stages
    assert "map" in str(profile)

    before = andon.statistics().kernels_compiled
    build("input x: f32[8, 8]\ny = sub(x, 8.125)\noutput y")(inputs)
    assert andon.statistics().kernels_compiled == before + 1
    assert andon.cache_info().entries > 0
    assert {"cpu", "vulkan:0", "reference"} <= {device.id for device in andon.devices()}
