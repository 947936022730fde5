"""Andon behind ONNX's own interface for runtimes."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
import onnx.backend.base

import andon
from andon.errors import InputError
from andon.onnx.errors import UnsupportedError
from andon.onnx.importer import Importer, true_inputs
from andon.onnx.known import Array, to_array, to_tensor, widened
from andon.onnx.model_file import ModelFile
from andon.onnx.schemas import LAST_OPSET

_MOST_SPECIALISED = 32


class Prepared(onnx.backend.base.BackendRep):
    """A model ready to run. It recompiles only for inputs that its graph can't take."""

    def __init__(self, file: ModelFile, options: Mapping[str, Any]) -> None:
        self._file = file
        self._options = options
        self._inputs = [info.name for info in true_inputs(file.proto.graph)]
        self._outputs = [info.name for info in file.proto.graph.output]
        self._results = onnx.backend.base.namedtupledict("Outputs", self._outputs)
        self._deciding: frozenset[str] = frozenset()  # The inputs whose values shape the graph.
        self._specialised = functools.lru_cache(_MOST_SPECIALISED)(self._specialise)
        self._output_types: Mapping[str, np.dtype[Any]] = {}
        self._general: andon.Executable | None = None
        try:
            self._general = self._compile({}, {})
        except UnsupportedError as error:
            self._learn_from(error, first=True)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by position or by name, and gives them in the model's order."""
        arrays = self._by_name(inputs)
        defaults = frozenset(arrays).difference(self._inputs)
        if self._general is not None and not defaults:
            # In ONNX a dynamic axis may broadcast, and the names of axes are only hints.
            with contextlib.suppress(InputError):
                return self._call(self._general, arrays)
        while True:
            fixed = self._deciding | defaults
            form = tuple(
                (name, array.shape, array.dtype, array.tobytes() if name in fixed else None)
                for name, array in arrays.items()
            )
            try:
                return self._call(self._specialised(form), arrays)
            except UnsupportedError as error:
                self._learn_from(error, first=False)

    def _learn_from(self, error: UnsupportedError, first: bool) -> None:
        if error.curable is None or (not first and error.curable <= self._deciding):
            raise error
        self._deciding |= error.curable

    def _specialise(self, form: tuple[Any, ...]) -> andon.Executable:
        shapes = {name: shape for name, shape, _, data in form if data is None}
        values = {
            name: np.frombuffer(data, dtype).reshape(shape)
            for name, shape, dtype, data in form
            if data is not None
        }
        return self._compile(shapes, values)

    def _compile(self, shapes: Mapping[str, Any], values: Mapping[str, Any]) -> andon.Executable:
        importer = Importer(self._file, shapes, values)
        graph = importer.run()
        self._output_types = importer.output_types
        return andon.compile(graph, **self._options)

    def _call(self, executable: andon.Executable, arrays: Mapping[str, Array]) -> tuple[Any, ...]:
        results = executable(
            {port.name: to_tensor(widened(arrays[port.name])) for port in executable.inputs}
        )
        types = self._output_types
        return self._results(
            *(to_array(results[name]).astype(types[name], copy=False) for name in self._outputs)
        )

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        if isinstance(inputs, np.ndarray | np.generic):
            inputs = [inputs]
        if not isinstance(inputs, Mapping) and len(inputs) == len(self._inputs):
            inputs = dict(zip(self._inputs, inputs, strict=True))
        if not isinstance(inputs, Mapping) or not set(self._inputs) <= set(inputs):
            raise InputError(f"{self._file.name} takes the inputs {', '.join(self._inputs)}")
        return {name: np.asarray(array) for name, array in inputs.items()}


class Backend(onnx.backend.base.Backend):
    """A `device` is "CPU", "VULKAN" or "VULKAN:N". Other keywords are `andon.compile`'s options.

    Guards are off unless `guard` is given, since ONNX's ops pass NaN and Inf on.
    """

    options: ClassVar[Mapping[str, Any]] = {"guard": "off"}

    @classmethod
    def using(cls, **options: Any) -> type["Backend"]:
        """A backend with these options. Its `device` stands in for "CPU", which ONNX's runner
        asks for."""
        return type(cls.__name__, (cls,), {"options": {**cls.options, **options}})

    @classmethod
    def supports_device(cls, device: str) -> bool:
        wanted = cls._device(device)
        return any(
            wanted in (d.id, d.id.partition(":")[0]) and not d.unusable for d in andon.devices()
        )

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            Importer(ModelFile(model), {}, {}).run()
        except UnsupportedError as error:
            return error.curable is not None
        return True

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Prepared:
        """`model` is a `ModelProto` or a path."""
        # ONNX's runner passes a test's tolerances along.
        given = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return Prepared(ModelFile(model), {**cls.options, **given, "device": cls._device(device)})

    @classmethod
    def run_node(
        cls,
        node: Any,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        code = onnx.helper.np_dtype_to_tensor_dtype
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(n, code(a.dtype), a.shape)
                for n, a in arrays.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in filter(None, node.output)],
        )
        opset = onnx.helper.make_opsetid(
            "", kwargs.pop("opset_version", min(LAST_OPSET, onnx.defs.onnx_opset_version()))
        )
        return cls.run_model(
            onnx.helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs
        )

    @classmethod
    def _device(cls, device: str) -> str:
        return cls.options.get("device", "cpu") if device == "CPU" else device.lower()
