"""What the backend tells its user: warnings, guard reports, and the record of what ran."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from andon.errors import Error
from andon.graph import Graph
from andon.records import GuardReport, Plan


class FallbackWarning(UserWarning):
    """Some ops of the model run in PyTorch."""


class FallbackError(Error, NotImplementedError):
    """Some ops of the model would run in PyTorch, and the option `fallback` is false."""


# Dynamo compiles a model again for new shapes, and clears Python's own record of warnings.
warned: set[str] = set()


def warn_once(message: str, category: type[Warning] = UserWarning) -> None:
    if message not in warned:
        warnings.warn(message, category, stacklevel=2)
        warned.add(message)


logged: list[GuardReport] = []


def reports() -> list[GuardReport]:
    """What guards have logged since `torch.compiler.reset()`, oldest first.

    That is every report under the action "log", and under either action those of graph breaks.
    """
    return list(logged)


@dataclass
class Explanation:
    """The Andon graphs that ran, each with its plan, and the ops that PyTorch ran instead."""

    graphs: list[Graph] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)

    @property
    def skeletons(self) -> list[str]:
        """The skeleton of each kernel, in the order in which they ran."""
        return [skeleton for plan in self.plans for skeleton in plan.skeletons]

    def __str__(self) -> str:
        parts = [f"graph {i + 1} of {len(self.plans)}: {plan}" for i, plan in enumerate(self.plans)]
        return "\n".join([*parts, f"fallbacks: {', '.join(self.fallbacks) or 'none'}"])


explanation: contextvars.ContextVar[Explanation | None] = contextvars.ContextVar(
    "andon.torch.explanation", default=None
)


@contextlib.contextmanager
def explaining() -> Iterator[Explanation]:
    """Records what compiled models run in this block and thread, backward passes included."""
    record = Explanation()
    token = explanation.set(record)
    try:
        yield record
    finally:
        explanation.reset(token)
