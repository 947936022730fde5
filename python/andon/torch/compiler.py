"""The backend that `torch.compile` calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import default_partition

from andon.errors import InputError, InputTypeError
from andon.options import parse_options
from andon.torch import notices
from andon.torch.builder import Traced
from andon.torch.decompositions import decompositions
from andon.torch.partition import find_fallbacks, partition
from andon.torch.program import assemble
from andon.torch.sources import readable

Program = Callable[[list[Any]], Any]


def _flag(options: Mapping[str, Any], name: str, default: bool) -> bool:
    value = options.get(name, default)
    if not isinstance(value, bool):
        raise InputTypeError(f"option {name!r} must be True or False, not {value!r}")
    return value


def _argument_name(node: fx.Node) -> str:
    source = getattr(node, "_dynamo_source", None)
    return (readable(source.name) if source is not None else "") or node.name


def _is_parameter(node: fx.Node) -> bool:
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


class _Compilation:
    """Compiles one Dynamo graph, which AOT Autograd splits into forward and backward graphs."""

    def __init__(self, module: fx.GraphModule, options: Mapping[str, Any]) -> None:
        # The tensors are on the host, so a GPU is used only when it is asked for.
        self._options = parse_options({"device": "cpu", **options}, ("freeze", "fallback"))
        self._freeze = _flag(options, "freeze", False)
        self._fallback = _flag(options, "fallback", True)
        arguments = module.graph.find_nodes(op="placeholder")
        self.names = list(map(_argument_name, arguments))
        self._is_parameter = list(map(_is_parameter, arguments))
        self._user_outputs = 0
        self._backward_fallbacks: list[str] = []

    def inference(self, module: fx.GraphModule, _inputs: Any) -> Program:
        return self._compile(self._describe(module, freeze=self._freeze))

    def split(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        forward, backward = default_partition(joint, inputs, **options)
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
        return self._compile(self._describe(module, user_outputs=self._user_outputs))

    def backward(self, module: fx.GraphModule, _inputs: Any) -> Program:
        return torch.compiler.disable(self._compile(self._describe(module, backward=True)))

    def _describe(self, module: fx.GraphModule, **facts: Any) -> Traced:
        output = module.graph.output_node()
        results = list(zip(output.args[0], output.meta.get("desc") or [], strict=False))
        mutated = [getattr(description, "mutated_input", None) for _, description in results]
        names, parameters = {}, set()
        for node in module.graph.find_nodes(op="placeholder"):
            description = node.meta.get("desc")
            if isinstance(description, descriptors.PlainAOTInput):
                names[node] = self.names[description.idx]
                if self._is_parameter[description.idx] and description not in mutated:
                    parameters.add(node)
            elif isinstance(description, descriptors.TangentAOTInput):
                names[node] = "incoming gradient"
        for node, description in results:
            argument = getattr(description, "grad_of", None)
            if node is not None and isinstance(argument, descriptors.PlainAOTInput):
                names.setdefault(node, f"gradient of {self.names[argument.idx]}")
        return Traced(module, names=names, parameters=parameters, **facts)

    def _compile(self, traced: Traced) -> Program:
        parts = partition(traced)
        if not traced.backward:
            self._report(sorted({*parts.fallbacks, *self._backward_fallbacks}))
        run, fallbacks = assemble(traced, parts, self._options).forward, parts.fallbacks

        def program(arguments: list[Any]) -> Any:
            if (record := notices.explanation.get()) is not None:
                record.fallbacks = sorted({*record.fallbacks, *fallbacks})
            return run(*arguments)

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
    compilation = _Compilation(module, options or {})
    for name, argument in zip(compilation.names, example_inputs, strict=True):
        if isinstance(argument, torch.Tensor) and argument.device.type != "cpu":
            raise InputError(
                f"argument {name!r} is on {argument.device}; Andon takes tensors on the CPU, and "
                "its option 'device' says where it computes"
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
        decompositions=decompositions(),
    )
    return torch.compiler.disable(compiled)


# torch.compiler.reset() calls this.
backend.reset = notices.warned.clear  # type: ignore[attr-defined]
