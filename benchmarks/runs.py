"""The record of a training run, and how runs at different widths compare."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.results import markdown_head, markdown_line


@dataclass(frozen=True)
class Variant:
    title: str
    state_bits: int
    target: float | None = None  # The largest mean gap, in per cent.
    wide_embeddings: bool = False


BASELINE = "32"
VARIANTS = {
    BASELINE: Variant("f32", 32),
    "16": Variant("16 bits", 16, target=0.5),
    "8": Variant("8 bits", 8, target=0.5),
    "4": Variant("4 bits", 4, target=1.0),
    "4-wide": Variant("4 bits, f32 for embeddings", 4, wide_embeddings=True),
}


@dataclass(frozen=True)
class Run:
    recipe: dict[str, float]
    steps: list[int]  # At which `losses` were taken.
    losses: list[float]  # Held out.
    state_bytes: float  # For each parameter.
    seconds: float


Runs = dict[str, dict[int, Run]]  # By variant, then seed.


def store(folder: Path, variant: str, seed: int, run: Run) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{variant}.{seed}.json").write_text(json.dumps(asdict(run)))


def load(folder: Path, recipe: dict[str, float]) -> Runs:
    """The stored runs of a task, without any that followed another recipe."""
    runs: Runs = {}
    for variant in VARIANTS:
        for path in sorted(folder.glob(f"{variant}.*.json")):
            run = Run(**json.loads(path.read_text()))
            if run.recipe == recipe:
                runs.setdefault(variant, {})[int(path.stem.partition(".")[2])] = run
    return runs


def gaps(runs: Runs, variant: str, evaluation: int = -1) -> list[float]:
    """For each seed, the per cent by which the loss exceeds that seed's with f32 state."""
    baseline = runs.get(BASELINE, {})
    return [
        100 * (run.losses[evaluation] / baseline[seed].losses[evaluation] - 1)
        for seed, run in runs[variant].items()
        if seed in baseline
    ]


def _gap_cells(runs: Runs, name: str) -> list[str]:
    paired = gaps(runs, name)
    if name == BASELINE or not paired:
        return [""] * 4
    mean, target = statistics.mean(paired), VARIANTS[name].target
    cells = [f"{mean:+.2f}%", f"{min(paired):+.2f}% to {max(paired):+.2f}%"]
    if target is None:
        return [*cells, "", ""]
    return [*cells, f"≤ {target:g}%", "met" if mean <= target else "MISSED"]


def table(runs: Runs) -> str:
    columns = ("State", "Bytes a parameter", "Seeds", "Loss before", "Loss after")
    lines = [markdown_head((*columns, "Mean gap", "Range of gaps", "Target", ""))]
    for name, seeds in runs.items():
        finals = [run.losses[-1] for run in seeds.values()]
        cells = (
            VARIANTS[name].title,
            f"{statistics.mean(run.state_bytes for run in seeds.values()):.2f}",
            str(len(seeds)),
            f"{statistics.mean(run.losses[0] for run in seeds.values()):.4f}",
            f"{statistics.mean(finals):.4f} ± {(max(finals) - min(finals)) / 2:.4f}",
        )
        lines.append(markdown_line((*cells, *_gap_cells(runs, name))))
    return "\n".join(lines)
