"""The ops on lists of tensors, which optimisers use. Each is one graph, however long the list."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from andon.torch.eager.graphs import Graphs
from andon.torch.eager.host import run_on_host
from andon.torch.eager.private import as_composite
from andon.torch.eager.tracing import Freedom, Parameter, parameters_of
from andon.torch.eager.writes import Writer, as_new_value

aten = torch.ops.aten

Tensors = Sequence[torch.Tensor]

_ON_ONE_TENSOR: dict[str, Callable[..., torch.Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in """abs add clamp_max clamp_min div exp lerp log max mul neg pow reciprocal rsqrt
        sigmoid sign sqrt sub""".split()  # noqa: SIM905
    },
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


def _by_size(tensors: Tensors) -> list[int]:
    """Results of one shape share a kernel if they are neighbours in the graph."""
    return sorted(range(len(tensors)), key=lambda i: tuple(tensors[i].shape))


def _for_each(name: str, in_place: bool) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        lists = [each for each in args if isinstance(each, list)]
        torch._check(len(set(map(len, lists))) == 1)
        results = {}
        for i in _by_size(lists[0]):
            operands = [each[i] if isinstance(each, list) else each for each in args]
            made = _ON_ONE_TENSOR[name](*operands, **kwargs)
            results[i] = as_new_value(args[0][i], made) if in_place else made
        return [results[i] for i in range(len(results))]

    return function


def _foreach_kernel(op: Any, name: str) -> Callable[..., Any]:
    """PyTorch's own loop over the tensors takes any call that makes no graph."""
    parameters, in_place = parameters_of(op), op._schema.is_mutable
    function = _for_each(name, in_place)
    # A model's shapes don't change, and tracing is much quicker without symbols.
    graphs = Graphs(function, parameters, Freedom.NUMBERS)
    writer = Writer(function, parameters, Freedom.NUMBERS)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if not any(x.is_cpu for each in args if isinstance(each, list) for x in _tensors(each)):
            if not in_place and (results := graphs.run(args, kwargs)) is not NotImplemented:
                return results
            if in_place and _are_apart(args[0]) and writer.write(args[0], args, kwargs):
                return None
        return as_composite(op, args, kwargs)

    return kernel


def _tensors(values: list[Any]) -> list[Any]:
    return values if values and isinstance(values[0], torch.Tensor) else []


def _are_apart(targets: Tensors) -> bool:
    """A tensor that is listed twice is written twice, one write after the other."""
    return len(set(map(torch.Tensor.data_ptr, targets))) == len(targets)


def _adam(
    decoupled: bool,
    columns: Sequence[Tensors],
    gradients: Tensors,
    steps: Tensors,
    numbers: torch.Tensor,
    decays: bool,
    maximize: bool,
) -> Iterator[Tensors]:
    rate, decay, eps, beta1, beta2, rest1, rest2, log1, log2 = numbers.unbind()
    for i in _by_size(gradients):
        x, mean, square, *peak = (column[i].float() for column in columns)
        gradient = -gradients[i].float() if maximize else gradients[i].float()
        if decays and decoupled:
            x = x - x * (rate * decay)
        elif decays:
            gradient = gradient + x * decay
        mean = mean * beta1 + gradient * rest1
        square = square * beta2 + gradient * gradient * rest2
        peak = [torch.maximum(each, square) for each in peak]
        bias1, bias2 = -torch.expm1(steps[i] * log1), -torch.expm1(steps[i] * log2)
        x = x - mean * (rate / bias1) / ((peak[0] if peak else square).sqrt() * bias2.rsqrt() + eps)
        yield x, mean, square, *peak


def _sgd(
    columns: Sequence[Tensors],
    gradients: Tensors,
    numbers: torch.Tensor,
    decays: bool,
    maximize: bool,
    nesterov: bool,
    is_first: bool,
) -> Iterator[Tensors]:
    rate, decay, momentum, undamped = numbers.unbind()
    for i in _by_size(gradients):
        x, *speed = (column[i].float() for column in columns)
        gradient = -gradients[i].float() if maximize else gradients[i].float()
        gradient = gradient + x * decay if decays else gradient
        if speed:
            speed = [gradient if is_first else speed[0] * momentum + gradient * undamped]
            gradient = gradient + speed[0] * momentum if nesterov else speed[0]
        yield x - gradient * rate, *speed


def _fused(rule: Callable[..., Iterator[Tensors]]) -> Callable[..., bool]:
    """`rule` takes the written lists and the gradients first, and yields each one's new values."""

    def function(columns: Sequence[Tensors], gradients: Tensors, *rest: Any) -> Any:
        rows = {}
        for i, row in zip(_by_size(gradients), rule(columns, gradients, *rest), strict=True):
            rows[i] = [as_new_value(column[i], x) for column, x in zip(columns, row, strict=True)]
        return [rows[i][j] for j in range(len(columns)) for i in range(len(rows))]

    writer = Writer(function, [Parameter(f"operand {i}") for i in range(8)], Freedom.NOTHING)

    def run(columns: Sequence[Tensors], *rest: Any) -> bool:
        columns = [column for column in columns if column]
        return writer.write([x for column in columns for x in column], (columns, *rest), {})

    return run


def _numbers(*numbers: Any) -> torch.Tensor:
    """One small upload serves all of a step's settings, whatever a scheduler makes of them."""
    return torch.tensor(list(map(float, numbers)), dtype=torch.float32, device="cpu")


def _adam_kernel(op: Any, decoupled: bool) -> Callable[..., Any]:
    run = _fused(functools.partial(_adam, decoupled))

    def kernel(*args: Any, **given: Any) -> None:
        values, gradients, means, squares, peaks, steps = args
        decay, betas = given["weight_decay"], (given["beta1"], given["beta2"])
        logs = [math.log(max(beta, 1e-30)) for beta in betas]
        numbers = _numbers(given["lr"], decay, given["eps"], *betas, *(1 - b for b in betas), *logs)
        columns = values, means, squares, peaks if given["amsgrad"] else []
        rest = gradients, steps, numbers, decay != 0, given["maximize"]
        if _is_scaled(given) or not run(columns, *rest):
            run_on_host(op, args, given)

    return kernel


def _sgd_kernel(op: Any) -> Callable[..., Any]:
    run = _fused(_sgd)

    def kernel(*args: Any, **given: Any) -> None:
        values, gradients, speeds = args
        decay = given["weight_decay"]
        numbers = _numbers(given["lr"], decay, given["momentum"], 1 - given["dampening"])
        settings = decay != 0, given["maximize"], given["nesterov"], given["is_first_step"]
        if _is_scaled(given) or not run((values, speeds), gradients, numbers, *settings):
            run_on_host(op, args, given)

    return kernel


def _is_scaled(given: dict[str, Any]) -> bool:
    return given.get("grad_scale") is not None or given.get("found_inf") is not None


def kernels() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for name in _ON_ONE_TENSOR:
        for suffix in ("", "_"):
            packet = getattr(aten, f"_foreach_{name}{suffix}", None)
            for overload in packet.overloads() if packet else ():
                # In these, a tensor holds one number for each of the list's tensors.
                if "out" not in overload and not (name.startswith("addc") and overload == "Tensor"):
                    op = getattr(packet, overload)
                    yield op, _foreach_kernel(op, name)
    for overload in ("default", "tensor_lr"):
        for packet in (aten._fused_adam_, aten._fused_adamw_):
            op = getattr(packet, overload)
            yield op, _adam_kernel(op, decoupled=packet is aten._fused_adamw_)
        op = getattr(aten._fused_sgd_, overload)
        yield op, _sgd_kernel(op)
