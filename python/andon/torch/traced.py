"""A graph that AOT Autograd traced, and what is known about it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from torch import fx

from andon.torch.sizes import Sizes
from andon.torch.sources import source_of
from andon.torch.storage import is_on_device

#: The name of an argument that the user's code never named, such as an operand on Python's stack.
UNNAMED = "value from before the graph break"


@dataclass(frozen=True)
class Result:
    """An output that the user sees: a returned tensor, an updated argument, or a gradient."""

    position: int
    node: fx.Node
    #: False at a graph break, where a later graph may still use it and drop its bad elements.
    final: bool = True
    #: The argument whose new value this is.
    updates: fx.Node | None = None
    #: The user sees only views of it, which are results themselves.
    is_base: bool = False


@dataclass
class Traced:
    module: fx.GraphModule
    backward: bool = False
    #: The other outputs are only saved for the backward pass.
    results: Sequence[Result] = ()
    #: What errors call the arguments and the gradients.
    names: Mapping[fx.Node, str] = field(default_factory=dict)
    #: The arguments that are a module's parameters or buffers, and that the graph only reads.
    parameters: Container[fx.Node] = ()
    #: Whether those become weights.
    freeze: bool = False
    #: The block format that frozen matrices are rounded to.
    weight_format: str | None = None

    def __post_init__(self) -> None:
        self.sizes = Sizes(self.module.graph)
        self.arguments = list(self.module.graph.find_nodes(op="placeholder"))
        #: Whether any tensor is on Andon's PyTorch device. Then all is computed there.
        self.on_device = any(is_on_device(x.meta.get("val")) for x in self.module.graph.nodes)

    @property
    def checked_results(self) -> list[Result]:
        return [result for result in self.results if not result.is_base]

    def name(self, node: fx.Node) -> str:
        if node in self.names:
            return self.names[node]
        source = source_of(node)
        if not source.op:
            return "constant" if node.op == "get_attr" else "saved value"
        return f"result of {source.op}" + (f" in {source.name}" if source.name else "")
