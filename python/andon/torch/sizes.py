"""PyTorch's symbolic integers as Andon's named sizes."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch.utils._sympy import functions
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from andon._core import Size
from andon.sizes import Dim, greatest, least


class UnsupportedError(Exception):
    """Andon can't compute a node, for the reason given, so PyTorch will."""


_OPERATORS: dict[type, Callable[[Any, Any], Dim]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Min: least,
    sympy.Max: greatest,
    functions.Min: least,
    functions.Max: greatest,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
}


def example(number: int | torch.SymInt) -> int:
    """The value that was traced, or a plausible one. Unlike `int`, this adds no guard."""
    if isinstance(number, int):
        return number
    shape_env, expression = number.node.shape_env, number.node.expr
    # Newer versions of PyTorch have renamed the table, and warn of the old name.
    renamed = hasattr(shape_env, "backed_var_to_val")
    known = shape_env.backed_var_to_val if renamed else shape_env.var_to_val
    return int(expression.xreplace({s: known.get(s, 64) for s in expression.free_symbols}))


class Binding(NamedTuple):
    """How to find a number when the program runs: `evaluate` takes the values of `nodes`."""

    nodes: list[fx.Node]
    evaluate: Callable[..., int]


class Sizes:
    """The symbols of one FX graph, and the nodes that give their values."""

    def __init__(self, graph: fx.Graph) -> None:
        self._sources: dict[sympy.Expr, tuple[fx.Node, int | None]] = {}
        self._named: dict[str, sympy.Expr] = {}
        self._converted: dict[sympy.Expr, Dim] = {}
        self._in_shapes: set[sympy.Expr] = set()
        for node in graph.nodes:
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt):
                self._note(value, node, None)
            elif isinstance(value, torch.Tensor) and not value.is_nested:
                for axis, size in enumerate(value.shape):
                    self._note(size, node, axis)
                    if isinstance(size, torch.SymInt):
                        self._in_shapes |= size.node.expr.free_symbols

    def is_size(self, number: torch.SymInt) -> bool:
        """Whether the number comes from tensors' shapes alone, and is of the order of a size."""
        return number.node.expr.free_symbols <= self._in_shapes and abs(example(number)) < 2**31

    def convert(self, number: int | torch.SymInt) -> Dim:
        if isinstance(number, int):
            return number
        expression = number.node.expr
        if expression not in self._converted:
            if not expression.free_symbols <= self._sources.keys():
                raise UnsupportedError(f"nothing gives the size {expression}")
            self._converted[expression] = self._translate(expression, number.node.shape_env)
        return self._converted[expression]

    def shape(self, sizes: Iterable[int | torch.SymInt]) -> tuple[Dim, ...]:
        return tuple(map(self.convert, sizes))

    def bind_name(self, name: str) -> Binding:
        """The binding of a named size that `convert` has used."""
        return self._bind(self._named[name])

    def bind(self, number: torch.SymInt) -> Binding | None:
        expression = number.node.expr
        return self._bind(expression) if expression.free_symbols <= self._sources.keys() else None

    def _note(self, number: int | torch.SymInt, node: fx.Node, axis: int | None) -> None:
        if not isinstance(number, torch.SymInt) or not number.node.expr.is_Symbol:
            return
        # A symbol is an argument's, or else comes from data, through an op that PyTorch runs.
        if node.op == "placeholder" or number.node.shape_env.is_unbacked_symint(number.node.expr):
            self._sources.setdefault(number.node.expr, (node, axis))

    def _bind(self, expression: sympy.Expr) -> Binding:
        symbols = sorted(expression.free_symbols, key=str)
        axes = [self._sources[symbol][1] for symbol in symbols]
        is_symbol = expression.is_Symbol

        @functools.lru_cache(typed=True)  # Interpreting takes as long as a small op does.
        def interpret(*numbers: Any) -> int:
            known = dict(zip(symbols, numbers, strict=True))
            return int(sympy_interp(PythonReferenceAnalysis, known, expression))

        def evaluate(*values: Any) -> int:
            pairs = zip(axes, values, strict=True)
            numbers = [value if axis is None else value.shape[axis] for axis, value in pairs]
            return int(numbers[0]) if is_symbol else interpret(*numbers)

        return Binding([self._sources[symbol][0] for symbol in symbols], evaluate)

    def _translate(self, expression: sympy.Expr, shape_env: Any) -> Dim:
        if expression.is_Integer:
            return int(expression)
        combine, parts = _OPERATORS.get(type(expression)), expression.args
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            combine, parts = operator.mul, [expression.base] * int(expression.exp)
        if combine is not None and all(part.is_integer for part in parts):
            return functools.reduce(combine, (self._translate(part, shape_env) for part in parts))
        # What is left is a symbol, or an expression that Python evaluates. A named size is never
        # negative, so a number that may be is the difference of two.
        if shape_env.bound_sympy(expression).lower >= 0:
            return self._name(str(expression), expression)
        above = self._name(f"{expression}+", functions.Max(expression, 0, evaluate=False))
        return above - self._name(f"{expression}-", functions.Max(-expression, 0, evaluate=False))

    def _name(self, name: str, expression: sympy.Expr) -> Size:
        self._named[name] = expression
        return Size.named(name)
