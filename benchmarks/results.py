"""A measured figure beside its target, as JSON and as Markdown."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    measure: str
    value: float
    unit: str = "x"  # "x" is a speed ratio: the peer's time over ours.
    at_least: float | None = None
    at_most: float | None = None
    seconds: float | None = None
    peer: str = ""
    peer_seconds: float | None = None

    @property
    def verdict(self) -> str:
        """Whether the value, as printed, meets its target."""
        shown = round(self.value, 2)
        if self.at_least is not None:
            return "met" if shown >= self.at_least else "MISSED"
        if self.at_most is not None:
            return "met" if shown <= self.at_most else "MISSED"
        return ""


def speedup(
    measure: str, seconds: float, peer: str, peer_seconds: float, target: float | None
) -> Result:
    return Result(measure, peer_seconds / seconds, "x", target, None, seconds, peer, peer_seconds)


Rows = dict[str, list[Result]]


def load(path: Path) -> Rows:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {row: [Result(**result) for result in results] for row, results in stored.items()}


def store(path: Path, row: str, results: list[Result]) -> None:
    """Replaces one row of the file, so that rows can be measured at different times."""
    rows = load(path) | {row: results}
    path.write_text(json.dumps(rows, default=asdict, indent=1))


def markdown_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown_head(columns: Sequence[str]) -> str:
    return f"{markdown_line(columns)}\n|{'---|' * len(columns)}"


COLUMNS = ("Row", "Measure", "liboptim", "Against", "Its time", "Result", "Target", "")


def describe(row: str, result: Result) -> str:
    """A line of a table of COLUMNS."""

    def milliseconds(seconds: float | None) -> str:
        return "" if seconds is None else f"{seconds * 1e3:,.2f} ms"

    bounds = {"≥": result.at_least, "≤": result.at_most}
    cells = (
        row,
        result.measure,
        milliseconds(result.seconds),
        result.peer,
        milliseconds(result.peer_seconds),
        f"{result.value:.2f} {result.unit}",
        "".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None),
        result.verdict,
    )
    return markdown_line(cells)
