"""The backend that `torch.compile` calls."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified

from andon.errors import InputError, InputTypeError
from andon.options import parse_options
from andon.torch import notices, storage
from andon.torch.decompositions import decompositions
from andon.torch.fallbacks import describe_redrawn_values
from andon.torch.guards.frames import users_frames
from andon.torch.guards.memory import bad_values
from andon.torch.guards.monitor import Monitor
from andon.torch.partition import find_fallbacks, partition
from andon.torch.quantization import weight_format
from andon.torch.randomness import share_one_seed
from andon.torch.recomputation import split_passes
from andon.torch.sources import readable
from andon.torch.traced import UNNAMED, Result, Traced

Program = Callable[[list[Any]], Any]

_DEVICES = ("cpu", storage.NAME)
_OWN_OPTIONS = ("freeze", "weights", "fallback")


def _flag(options: Mapping[str, Any], name: str, default: bool) -> bool:
    value = options.get(name, default)
    if not isinstance(value, bool):
        raise InputTypeError(f"option {name!r} must be True or False, not {value!r}")
    return value


def _argument_name(node: fx.Node) -> str:
    source = getattr(node, "_dynamo_source", None)
    name = "" if source is None else readable(source.name)
    name = re.sub(r"^args\.(?=\d+$)", "argument ", name)
    return name if name and not name.startswith("___stack") else UNNAMED


def _is_parameter(node: fx.Node) -> bool:
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def _is_a_piece(module: fx.GraphModule) -> bool:
    """Whether the splitter for DistributedDataParallel cut this from a larger graph."""
    reason = getattr(module, "compile_subgraph_reason", None)
    return reason is not None and reason.reason.startswith("DDPOptimizer")


def _ends_at_a_break(module: fx.GraphModule) -> bool:
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason is None or not reason.graph_break:
        return False
    if not _is_a_piece(module):
        return True
    # Every piece is said to end at a break, even the last.
    whole = InstructionTranslator.current_tx().output
    results, wanted = (
        {node.name for node in graph.output_node().all_input_nodes}
        for graph in (module.graph, whole.graph)
    )
    return whole.compile_subgraph_reason.graph_break or not results <= wanted


def _comes_from_a_graph(argument: Any) -> bool:
    """Whether the argument's gradient goes on into the backward pass of a compiled graph."""
    pending, seen = [getattr(argument, "grad_fn", None)], {None}
    while pending:
        if (function := pending.pop()) not in seen:
            if function.name() == "CompiledFunctionBackward":
                return True
            seen.add(function)
            pending += (each for each, _ in function.next_functions)
    return False


def _uses_the_device(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    traced = [node.meta.get("example_value") for node in module.graph.nodes]
    return any(map(storage.is_on_device, [*inputs, *traced]))


def _for_the_device(options: Mapping[str, Any]) -> dict[str, Any]:
    """Kernels read the device's parameters where they lie, so there is nothing to freeze."""
    if options.get("device", "auto") not in ("auto", "vulkan", storage.vulkan):
        raise InputError(
            f"the tensors are on {storage.vulkan}, and the option 'device' is {options['device']!r}"
        )
    if options.get("weights") is not None:
        raise InputError(
            "option 'weights' rounds parameters that are on the CPU; leave the model there, and "
            "choose the GPU with the option 'device'"
        )
    return {**options, "device": storage.vulkan, "freeze": False}


class _Compilation:
    """Compiles one Dynamo graph, which AOT Autograd splits into forward and backward graphs."""

    def __init__(
        self, module: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self.on_device = _uses_the_device(module, inputs)
        if self.on_device:
            options = _for_the_device(options)
        # For tensors on the host, a GPU is used only when it is asked for.
        self._options = parse_options({"device": "cpu", **options}, _OWN_OPTIONS)
        if self._options.action not in ("stop", "log"):
            raise InputError(f"unknown action {self._options.action!r}; expected stop or log")
        self._freeze = _flag(options, "freeze", False)
        self._weight_format = weight_format(options)
        self._fallback = _flag(options, "fallback", True)
        arguments = module.graph.find_nodes(op="placeholder")
        self.names = list(map(_argument_name, arguments))
        self._is_parameter = list(map(_is_parameter, arguments))
        self._ends_at_a_break = _ends_at_a_break(module)
        # Whether each argument crosses a graph break, as its gradient then will.
        follows_a_break = bool(users_frames())
        self._is_intermediate = [
            (getattr(node, "_dynamo_source", None) is None and _is_a_piece(module))
            or (follows_a_break and _comes_from_a_graph(argument))
            for node, argument in zip(arguments, inputs, strict=True)
        ]
        self._user_outputs: int | None = None
        self._backward_fallbacks: list[str] = []
        self._forward: Monitor | None = None

    def inference(self, module: fx.GraphModule, _inputs: Any) -> Program:
        share_one_seed(module)
        return self._compile(self._describe(module, freeze=self._freeze))

    def split(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        share_one_seed(joint)
        forward, backward = split_passes(joint, inputs, **options)
        describe_redrawn_values(backward)
        self._user_outputs = options["num_fwd_outputs"]
        # The backward pass is compiled when it first runs, but one warning should cover both.
        self._backward_fallbacks = find_fallbacks(Traced(backward, backward=True))
        return forward, backward

    def forward(self, module: fx.GraphModule, _inputs: Any) -> Program:
        if self._freeze:
            notices.warn_once(
                "Andon's option 'freeze' has no effect while gradients are recorded; "
                "call the model under torch.no_grad() or torch.inference_mode()"
            )
        return self._compile(self._describe(module))

    def backward(self, module: fx.GraphModule, _inputs: Any) -> Program:
        return torch.compiler.disable(self._compile(self._describe(module, backward=True)))

    def _describe(
        self, module: fx.GraphModule, backward: bool = False, freeze: bool = False
    ) -> Traced:
        names, parameters, arguments = {}, set(), {}
        for node in module.graph.find_nodes(op="placeholder"):
            description = node.meta.get("desc")
            arguments[description] = node
            if isinstance(description, descriptors.PlainAOTInput):
                names[node] = self.names[description.idx]
                if self._is_parameter[description.idx]:
                    parameters.add(node)
            elif isinstance(description, descriptors.TangentAOTInput):
                names[node] = "incoming gradient"

        output, results = module.graph.output_node(), []
        nodes = output.args[0][: None if backward else self._user_outputs]
        descriptions = itertools.chain(output.meta.get("desc") or [], itertools.repeat(None))
        for position, (node, description) in enumerate(zip(nodes, descriptions, strict=False)):
            if not isinstance(node, fx.Node):
                continue
            final = backward or not self._ends_at_a_break
            mutated = getattr(description, "mutated_input", None)
            updates = None if mutated is None else arguments.get(mutated)
            if updates is not None:
                parameters.discard(updates)
                names.setdefault(node, f"new value of {names.get(updates, 'an argument')}")
            argument = getattr(description, "grad_of", None)
            if isinstance(argument, descriptors.PlainAOTInput):
                names.setdefault(node, f"gradient of {self.names[argument.idx]}")
                final = not self._is_intermediate[argument.idx]
            # The base of returned views is an output too, but only so that PyTorch can take them.
            is_base = isinstance(description, descriptors.IntermediateBaseAOTOutput)
            results.append(Result(position, node, final, updates, is_base))
        return Traced(module, backward, results, names, parameters, freeze, self._weight_format)

    def _compile(self, traced: Traced) -> Program:
        parts = partition(traced)
        if not traced.backward:
            self._report(sorted({*parts.fallbacks, *self._backward_fallbacks}))
        monitor = Monitor(traced, parts, self._options, self._forward if traced.backward else None)
        if not traced.backward and self._user_outputs is not None:
            monitor.has_backward = True
            self._forward = monitor
        run, fallbacks = monitor.run, parts.fallbacks

        def program(arguments: list[Any]) -> Any:
            if (record := notices.explanation.get()) is not None:
                record.fallbacks = sorted({*record.fallbacks, *fallbacks})
            return run(arguments)

        program._boxed_call = True  # type: ignore[attr-defined]
        return program

    def _report(self, fallbacks: list[str]) -> None:
        if not fallbacks:
            return
        listed = ", ".join(fallbacks)
        if not self._fallback:
            raise notices.FallbackError(
                f"Andon can't run these ops, and the option 'fallback' is False: {listed}"
            )
        notices.warn_once(f"Andon leaves these ops to PyTorch: {listed}", notices.FallbackWarning)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="andon")` calls. Every `mode` compiles alike."""
    if any(isinstance(each, list | tuple | dict) for each in example_inputs):
        flat = functools.partial(backend, options=options)
        return flatten_graph_inputs(module, example_inputs, flat)
    compilation = _Compilation(module, example_inputs, options or {})
    for name, argument in zip(compilation.names, example_inputs, strict=True):
        if isinstance(argument, torch.Tensor) and argument.device.type not in _DEVICES:
            raise InputError(
                f"argument {name!r} is on {argument.device}; Andon takes tensors on the CPU, and "
                "its option 'device' says where it computes; or on andon.torch.device()"
            )
    # Dynamo's own wrapper of this call would import most of Inductor. It also keeps this count,
    # from which the splitter for DistributedDataParallel learns that AOT Autograd ran.
    counters["aot_autograd"]["total"] += 1
    compiled = aot_module_simplified(
        module,
        example_inputs,
        fw_compiler=compilation.forward,
        bw_compiler=torch.compiler.disable(compilation.backward),
        inference_compiler=compilation.inference,
        partition_fn=compilation.split,
        decompositions=decompositions(compilation.on_device),
    )
    return torch.compiler.disable(compiled)


def _reset() -> None:
    notices.warned.clear()
    notices.logged.clear()
    bad_values.calls.clear()


# torch.compiler.reset() calls this.
backend.reset = _reset  # type: ignore[attr-defined]
