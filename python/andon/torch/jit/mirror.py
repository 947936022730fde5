"""A graph that computes each of its values in PyTorch too, as it is built."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from andon._core import DType, Size, Tensor
from andon.dtypes import as_dtype, is_float
from andon.executable import Executable, compile
from andon.graph import Dimension, Graph, Value
from andon.torch.jit.equivalents import equivalent

_TORCH_TYPES = {
    as_dtype(dtype): dtype
    for dtype in (
        *(torch.float32, torch.float16, torch.bfloat16, torch.bool),
        *(torch.int32, torch.int64, torch.int8, torch.uint8),
    )
}


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> Executable:
    # Whoever compiles the surrounding graph guards its results. This value may be a mask.
    return compile(Graph.parse(text), device="cpu", guard="off")


@torch.library.custom_op("andon::run_graph", mutates_args=())
def _run_graph(
    text: str, inputs: list[torch.Tensor], shape: list[int], dtype: torch.dtype
) -> torch.Tensor:
    """Has Andon compute what PyTorch has no exact equivalent of. It has no gradient."""
    result = torch.empty(shape, dtype=dtype)
    _compiled(text).run([each.detach().cpu() for each in inputs], [result])
    return result.to(inputs[0].device)


@_run_graph.register_fake
def _(text: str, inputs: list[torch.Tensor], shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return inputs[0].new_empty(shape, dtype=dtype)


class MirroredGraph(Graph):
    """Andon checks each op and gives its type and shape, so errors are those of any other trace."""

    def __init__(self, device: torch.device, sizes: dict[str, int]) -> None:
        super().__init__()
        self.sizes = sizes
        self._device = device
        # By the identity of a value's handle, which the entry keeps alive.
        self._tensors: dict[int, tuple[Value, torch.Tensor]] = {}

    def mirror(self, value: Value, tensor: torch.Tensor) -> Value:
        tensor = tensor.to(_TORCH_TYPES[value.dtype])
        shape = self._concrete(value.shape)
        if list(tensor.shape) != shape:
            tensor = tensor.reshape(shape)
        self._tensors[id(value._handle)] = value, tensor
        return value

    def tensor_of(self, value: Value) -> torch.Tensor:
        return self._tensors[id(value._handle)][1]

    def constant(self, value: Any) -> Value:
        data = torch.tensor(Tensor(value).numpy(), device=self._device)
        return self.mirror(super().constant(value), data)

    def weight(self, name: str, value: Any, shape: Sequence[Dimension] | None = None) -> Value:
        return self.constant(value)

    def scalar(self, number: Size | float, dtype: Any = DType.f32) -> Value:
        value = super().scalar(number, dtype)
        wide = torch.float32 if is_float(value.dtype) else torch.int64
        return self.mirror(value, torch.tensor(self._concrete(number), dtype=wide).to(self._device))

    def _named(self, value: Value, name: str) -> Value:
        return self.mirror(super()._named(value, name), self.tensor_of(value))

    def _split(self, x: Value, parts: Any, axis: int) -> list[Value]:
        values = super()._split(x, parts, axis)
        tensors = torch.tensor_split(self.tensor_of(x), self._concrete(parts), axis)
        return [self.mirror(*pair) for pair in zip(values, tensors, strict=True)]

    def _add(self, op: str, operands: Sequence[Any], given: dict[str, Any]) -> Value:
        operands = [self.constant(x) if _is_array(x) else x for x in operands]
        value = super()._add(op, operands, given)
        known = [self.tensor_of(x) if isinstance(x, Value) else self._concrete(x) for x in operands]
        attributes = {
            name: setting if name in ("dtype", "equation", "mode") else self._concrete(setting)
            for name, setting in given.items()
        }
        dtype = _TORCH_TYPES[value.dtype]
        result = equivalent(op, known, attributes, dtype, self._device)
        if result is None:
            tensors = [x for x in known if isinstance(x, torch.Tensor)]
            tensors = tensors if dtype.is_floating_point else [x.detach() for x in tensors]
            text = _one_op(op, known, attributes)
            result = _run_graph(text, tensors, self._concrete(value.shape), dtype)
        return self.mirror(value, result)

    def _concrete(self, setting: Any) -> Any:
        """With numbers in the place of sizes, and Python's own in the place of NumPy's."""
        if isinstance(setting, str | Size):
            return Size(setting).evaluate(self.sizes)
        if isinstance(setting, Sequence):
            return [self._concrete(each) for each in setting]
        return setting.tolist() if hasattr(setting, "tolist") else setting


def _is_array(operand: Any) -> bool:
    return hasattr(operand, "__dlpack__") and not isinstance(operand, Value | float | int)


def _one_op(op: str, operands: list[Any], attributes: dict[str, Any]) -> str:
    graph = Graph()
    values = [
        graph.input(f"x{i}", x.dtype, [int(size) for size in x.shape])
        if isinstance(x, torch.Tensor)
        else x
        for i, x in enumerate(operands)
    ]
    graph.output("y", graph.apply(op, *values, **attributes))
    return graph.to_text()
