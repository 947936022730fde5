"""What the CPU benchmark times Andon beside. Each gives a call that writes into `out`."""

import ctypes
import functools
import subprocess
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[np.float32]
Call = Callable[[], object]

BUILD = Path(__file__).resolve().parents[2] / "build"


@functools.cache
def native() -> ctypes.CDLL:
    """tools/bench/cpu_native.cpp."""
    command = ["cmake", "--build", str(BUILD), "--target", "andon_cpu_bench"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    library = ctypes.CDLL(str(BUILD / "lib" / "libandon_cpu_bench.so"))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    signatures: list[tuple[str, Any, list[Any]]] = [
        ("multiply_adds", ctypes.c_double, [count]),
        ("read_floats", ctypes.c_float, [pointer, count]),
        ("copy_by_library", None, [pointer, pointer, count]),
        ("copy_by_vectors", None, [pointer, pointer, count]),
        ("onednn_matmul", pointer, [*[count] * 4, ctypes.c_bool, *[pointer] * 3]),
        ("onednn_run", None, [pointer]),
        ("onednn_free", None, [pointer]),
        ("onednn_version", ctypes.POINTER(ctypes.c_int), []),
        ("tiny_call_seconds", ctypes.c_double, []),
    ]
    for name, result, arguments in signatures:
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def onednn_matmul(a: Array, b: Array, out: Array, b_by_rows: bool) -> Call:
    m, n = out.shape[-2:]
    addresses = [array.ctypes.data for array in (a, b, out)]
    handle = native().onednn_matmul(out.size // (m * n), m, n, a.shape[-1], b_by_rows, *addresses)
    if not handle:
        raise RuntimeError(f"oneDNN refused a matmul of {a.shape} by {b.shape}")
    call = functools.partial(native().onednn_run, handle)
    weakref.finalize(call, native().onednn_free, handle)
    return call


def copies(source: Array, out: Array) -> list[Call]:
    """Which of the two is faster depends on the size and on the processor."""
    arguments = (out.ctypes.data, source.ctypes.data, source.size)
    ways = (native().copy_by_library, native().copy_by_vectors)
    return [functools.partial(copy, *arguments) for copy in ways]


def read(source: Array) -> Call:
    return functools.partial(native().read_floats, source.ctypes.data, source.size)


class OnnxGraph:
    """Builds a model node by node: `graph.node("Add", a, b)` gives the result's name."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, op: str, *operands: str, **attributes: Any) -> str:
        """An op of ONNX Runtime's own is written "ms.Name"."""
        name = f"n{len(self._nodes)}"
        domain = "com.microsoft" if op.startswith("ms.") else ""
        kind = op.removeprefix("ms.")
        self._nodes.append(
            onnx.helper.make_node(kind, operands, [name], domain=domain, **attributes)
        )
        return name

    def session(self, inputs: dict[str, Array], result: str, out: Array) -> Call:
        helper = onnx.helper

        def port(name: str, array: Array) -> Any:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)

        ports = [port(name, array) for name, array in inputs.items()]
        graph = helper.make_graph(self._nodes, "peer", ports, [port(result, out)], self._constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        binding.bind_output(result, "cpu", 0, np.float32, out.shape, out.ctypes.data)
        return functools.partial(session.run_with_iobinding, binding)


def onnx_runtime(
    build: Callable[..., str], inputs: Sequence[Array], weights: Sequence[Array], out: Array
) -> Call:
    """`build` takes an OnnxGraph, the inputs' names, and then the weights themselves."""
    graph = OnnxGraph()
    named = {f"x{i}": array for i, array in enumerate(inputs)}
    return graph.session(named, build(graph, *named, *weights), out)
