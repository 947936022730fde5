"""Puts a diagnosis into the user's words."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from andon.records import FaultStep, GuardReport, Source
from andon.torch.guards.checks import RESULT_GUARD
from andon.torch.sources import GRADIENT_OF

# A message lists this many ops from each end of a longer chain.
_CHAIN_ENDS = 3
_LEAVES = ("input", "weight", "constant")
_TURN = "the infinity became NaN in "

# Andon finds a cause in the primitives that an op is made of. These tables have what it means for
# the op that the user called, by that op's name and Andon's cause.
_POLES = ("0/0", "division by zero", "rsqrt of zero", "zero to a negative power")
_OUTSIDE = ("sqrt of a negative number", "log of a negative number")
_MEANINGS = [
    ("cross_entropy nll_loss", ["0/0"], "every label is ignored, or has a weight of 0"),
    ("mean nanmean", ["0/0"], "the mean of no elements"),
    ("var std var_mean std_mean", _POLES, "too few elements for the correction"),
    ("layer_norm group_norm batch_norm instance_norm", _POLES, "the variance and eps are both 0"),
    ("batch_norm instance_norm", _OUTSIDE, "the running variance is negative"),
    ("rms_norm normalize cosine_similarity", _POLES, "the norm and eps are both 0"),
    ("asin acos atanh arcsin arccos arctanh", _OUTSIDE, "{} of a number outside [-1, 1]"),
    ("atanh arctanh", ["log of zero"], "{} of 1 or -1"),
    ("acosh arccosh", _OUTSIDE, "{} of a number below 1"),
    ("log1p", _OUTSIDE, "log1p of a number below -1"),
    ("log1p", ["log of zero"], "log1p of -1"),
    ("log2 log10", _OUTSIDE, "{} of a negative number"),
    ("log2 log10", ["log of zero"], "{} of zero"),
    ("logit", _OUTSIDE, "logit of a number outside [0, 1]"),
    ("logit", ["log of zero", "division by zero"], "logit of 0 or 1"),
]
_GRADIENT_MEANINGS = [
    ("cross_entropy nll_loss", _POLES, "every label is ignored, or has a weight of 0"),
    ("log log2 log10 sqrt rsqrt reciprocal pow", _POLES, "{} has no finite gradient at 0"),
    ("norm vector_norm dist hypot atan2", _POLES, "{} has no finite gradient at 0"),
    ("std", _POLES, "std has no finite gradient where all elements are equal"),
    ("log1p", _POLES, "log1p has no finite gradient at -1"),
    ("asin acos atanh arcsin arccos arctanh", _POLES, "{} has no finite gradient at 1 and -1"),
    ("acosh arccosh", _POLES, "{} has no finite gradient at 1"),
]


def _meaning(op: str, cause: str) -> str | None:
    name = op.removeprefix(GRADIENT_OF)
    for names, causes, meaning in _MEANINGS if name == op else _GRADIENT_MEANINGS:
        if name in names.split() and cause in causes:
            return meaning.format(name)
    return None


def kind_of(value: float) -> str:
    return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"


def describe(source: Source) -> str:
    name = f" '{source.name}'" if source.name else ""
    place = f" ({source.file}:{source.line})" if source.file else ""
    return f"{source.op}{name}{place}"


@dataclass
class Trail:
    """A fault's way from its origin to a guard. A diagnosis builds it from the guard backward."""

    #: The bad value that the guard found.
    found: float
    steps: list[FaultStep] = field(default_factory=list)
    operands: tuple[float, ...] = ()
    #: What the origin computed, such as "1 / 0".
    operation: str = ""
    cause: str = ""
    #: How an infinity became NaN on the way, such as "0 * Inf".
    turn: str = ""
    is_parameter: bool = False
    #: False if the way leads through code between two graphs, which Andon doesn't see.
    is_certain: bool = True

    @property
    def latest_value(self) -> float:
        """The bad value as far back as it has been followed."""
        return self.steps[0].value if self.steps else self.found

    def prepend(self, steps: Iterable[FaultStep]) -> None:
        self.steps[:0] = [step for step in steps if step.source.op not in ("", RESULT_GUARD)]

    def end_at(self, origin: FaultStep, cause: str = "") -> None:
        self.steps.insert(0, origin)
        self.cause = cause

    def note_turn(self, report: GuardReport) -> None:
        if found := re.search(f"{_TURN}.*, as (.*)", report.cause):
            self.turn = found[1]

    def end_with(self, report: GuardReport) -> None:
        """Takes the origin from the report of one of Andon's graphs."""
        self.prepend(report.chain[1:])
        cause = report.cause.partition(_TURN)[0].removesuffix("; ")
        meaning = _meaning(report.origin.source.op, cause)
        self.end_at(report.origin, meaning or cause)
        self.operands = report.operands
        found = re.search(r"^  made by .* at \[[\d, ]*\]: (.*)", report.message, re.MULTILINE)
        # The operands of a primitive deep within an op would mean nothing to the user.
        is_plain = meaning is None and report.origin.primitive != "cast"
        if found and (is_plain or report.origin.primitive == report.origin.source.op):
            self.operation = found[1]

    def chain(self) -> list[FaultStep]:
        """The origin, and then the last step within each of the user's ops."""
        by_op = itertools.groupby(self.steps, key=lambda step: step.source)
        last_steps = [list(steps)[-1] for _, steps in by_op]
        return [self.steps[0], *last_steps[1:]]

    def full_cause(self) -> str:
        turn = next((step for step in self.steps if math.isnan(step.value)), self.steps[0])
        if turn is self.steps[0]:
            return self.cause
        how = f", as {self.turn}" if self.turn else ""
        return f"{self.cause}; " * bool(self.cause) + _TURN + describe(turn.source) + how


def _origin_line(trail: Trail) -> str:
    origin = trail.steps[0]
    doubt = "" if trail.is_certain else "probably "
    if origin.primitive in _LEAVES:
        what = (
            f"parameter '{origin.source.name}'" if trail.is_parameter else describe(origin.source)
        )
        return f"{doubt}carried in by {what} at {list(origin.index)}: {kind_of(origin.value)}"
    operation = trail.operation or kind_of(origin.value)
    return f"{doubt}made by {describe(origin.source)} at {list(origin.index)}: {operation}"


def write_report(
    headline: str, output: str, index: tuple[int, ...], trail: Trail, reproducer: str
) -> GuardReport:
    chain, cause = trail.chain(), trail.full_cause()
    through = [f"through {describe(step.source)} at {list(step.index)}" for step in chain[1:]]
    through = list(dict.fromkeys(through))
    if len(through) > 2 * _CHAIN_ENDS + 1:
        through[_CHAIN_ENDS:-_CHAIN_ENDS] = [f"through {len(through) - 2 * _CHAIN_ENDS} more ops"]
    lines = [headline, _origin_line(trail), *([f"cause: {cause}"] if cause else []), *through]
    if reproducer:
        lines.append(f"replay it with: andon run {reproducer}")
    return GuardReport(
        kind=kind_of(chain[0].value),
        origin=chain[0],
        operands=trail.operands,
        cause=cause,
        chain=tuple(chain),
        output=output,
        index=index,
        reproducer=reproducer,
        message="\n  ".join(lines),
        expected=0.0,
        tolerance=0.0,
    )
