"""Turns a benchmark's results into its part of docs/performance.md and a chart.

    ./dev bench report RESULTS.json

The part lies between the lines `<!-- NAME -->` and `<!-- /NAME -->`, and the chart is
docs/NAME.svg, where NAME is the results' `section`.
"""

import argparse
import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
COST_UNITS = ("s", "ms", "µs", "MiB")


@dataclasses.dataclass
class Row:
    """One measurement. All figures are in `unit`; of a time or a size, less is better."""

    group: str  # Rows of one group share a table, and a panel of the chart.
    name: str
    unit: str
    andon: float
    peer: float | None = None
    peer_name: str = ""
    ceiling: float | None = None
    goal: float | None = None  # A run says when it falls short of this. It is not published.
    details: dict[str, Any] = dataclasses.field(default_factory=dict)  # Kept in the JSON only.

    def speed_beside(self, figure: float) -> float:
        return figure / self.andon if self.unit in COST_UNITS else self.andon / figure

    @property
    def meets_goal(self) -> bool:
        return self.goal is None or self.speed_beside(self.goal) >= 1

    def __str__(self) -> str:
        text = f"{self.name:<58} {_figure(self.andon):>6} {self.unit:<7}"
        if self.peer is not None:
            text += f" {self.speed_beside(self.peer):5.2f}x {self.peer_name} ({_figure(self.peer)})"
        return text if self.meets_goal else f"{text}  SHORT of {_figure(self.goal)}"


@dataclasses.dataclass
class Results:
    section: str
    machine: str  # A sentence: the hardware, and the versions of the peers.
    command: str
    rows: list[Row] = dataclasses.field(default_factory=list)

    def save(self, path: Path) -> None:
        text = json.dumps(dataclasses.asdict(self), indent=1, ensure_ascii=False)
        path.write_text(text + "\n", encoding="utf-8")

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text(encoding="utf-8"))
        return Results(**{**fields, "rows": [Row(**row) for row in fields["rows"]]})

    def groups(self) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.group, []).append(row)
        return groups


def _figure(value: float | None) -> str:
    """Three significant digits, with no exponent."""
    if value is None:
        return ""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


def _distinct(words: Iterable[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word]


def table(title: str, rows: Sequence[Row]) -> str:
    """Markdown. A unit or a peer that all rows share moves to the heading; empty columns go."""
    units = _distinct(row.unit for row in rows)
    peers = _distinct(row.peer_name for row in rows)

    def cell(row: Row, value: float | None, label: str = "") -> str:
        if value is None:
            return ""
        return " ".join(_distinct([_figure(value), row.unit if len(units) > 1 else "", label]))

    ratio = "the peer's over Andon's" if units == ["MiB"] else "Andon's speed"
    columns = {
        title + (f", {units[0]}" if len(units) == 1 else ""): [row.name for row in rows],
        "Andon": [cell(row, row.andon) for row in rows],
        peers[0] if len(peers) == 1 else "peer": [
            cell(row, row.peer, f"({row.peer_name})" if len(peers) > 1 else "") for row in rows
        ],
        ratio: [f"{row.speed_beside(row.peer):.2f}x" if row.peer else "" for row in rows],
        "ceiling": [cell(row, row.ceiling) for row in rows],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rule = ["---", *["---:"] * (len(columns) - 1)]
    lines = [list(columns), rule, *zip(*columns.values(), strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results: Results, path: Path) -> bool:
    """Draws each group that has one unit and a ceiling. False when there is none."""
    panels = {
        title: rows
        for title, rows in results.groups().items()
        if len({row.unit for row in rows}) == 1 and any(row.ceiling for row in rows)
    }
    if not panels:
        return False
    from matplotlib import rc_context  # Slow to load, and a run that only measures can do without.
    from matplotlib.figure import Figure

    heights = [len(rows) + 1.0 for rows in panels.values()]
    # Text stays text, and the same results give the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "andon", "font.size": 9}):
        figure = Figure(figsize=(9, 0.27 * sum(heights) + 0.75 * len(panels)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
            _draw_panel(axes, title, rows)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
    return True


def _draw_panel(axes: Any, title: str, rows: Sequence[Row]) -> None:
    places = range(len(rows))
    peers = _distinct(row.peer_name for row in rows)
    ours = [row.andon for row in rows]
    theirs = [row.peer or math.nan for row in rows]
    ceilings = [row.ceiling or math.nan for row in rows]
    axes.barh([y - 0.2 for y in places], ours, 0.4, color="#d9480f", label="Andon")
    if peers:
        axes.barh([y + 0.2 for y in places], theirs, 0.4, color="#adb5bd", label=" / ".join(peers))
    axes.plot(ceilings, places, "|", color="#212529", markersize=14, label="ceiling")
    axes.set_yticks(places, [row.name for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(f"{title}, {rows[0].unit}", loc="left", fontweight="bold", pad=18)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0)


def publish(results: Results, page: Path = PAGE) -> None:
    opening, closing = f"<!-- {results.section} -->", f"<!-- /{results.section} -->"
    before, opened, rest = page.read_text(encoding="utf-8").partition(opening)
    _, closed, after = rest.partition(closing)
    if not opened or not closed:
        raise SystemExit(f"{page} has no part between {opening} and {closing}")
    parts = [f"{results.machine} Measured by `{results.command}`."]
    picture = page.with_name(f"{results.section}.svg")
    if chart(results, picture):
        parts.append(f"![Andon, its peer and the ceiling]({picture.name})")
    parts += [table(title, rows) for title, rows in results.groups().items()]
    body = "\n\n".join(parts)
    page.write_text(f"{before}{opening}\n{body}\n{closing}{after}", encoding="utf-8")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, help="save the results, for `./dev bench report`")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md's part")


def write_outputs(results: Results, arguments: argparse.Namespace) -> None:
    """Those that the options of `add_output_options` ask for."""
    if arguments.json:
        results.save(arguments.json)
    if arguments.publish:
        publish(results)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rewrites a part of docs/performance.md.")
    parser.add_argument("results", type=Path, help="the JSON that a benchmark wrote")
    parser.add_argument("--page", type=Path, default=PAGE)
    arguments = parser.parse_args()
    publish(Results.load(arguments.results), arguments.page)


if __name__ == "__main__":
    main()
