"""The record of a training run, and how runs compare."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.results import markdown_head, markdown_line

BASELINE = "32"


@dataclass(frozen=True)
class Variant:
    title: str
    state_bits: int
    baseline: str | None = None  # The variant that its gaps are to.
    target: float | None = None  # The largest mean gap, in per cent.
    muon_lr: float | None = None  # If the hidden matrices go to Muon.
    accumulator_bits: int = 32


MUON_LR = 0.02
WIDTHS = {
    BASELINE: Variant("f32", 32),
    **{str(bits): Variant(f"{bits} bits", bits, BASELINE, target=0.5) for bits in (16, 8, 4)},
}
RULES = {
    "adamw": Variant("AdamW", 32),
    "muon": Variant("Muon", 32, "adamw", muon_lr=MUON_LR),
    "muon-8": Variant("Muon at 8 bits", 8, "muon", target=0.5, muon_lr=MUON_LR),
}
SUMS = {
    "sums-32": Variant("f32 sums", 32),
    **{
        f"sums-{bits}": Variant(f"{bits}-bit sums", 32, "sums-32", 0.3, accumulator_bits=bits)
        for bits in (16, 8)
    },
}
VARIANTS = WIDTHS | RULES | SUMS


@dataclass(frozen=True)
class Run:
    recipe: dict[str, float]
    steps: list[int]  # At which `losses` were taken.
    losses: list[float]  # Held out.
    state_bytes: float  # For each parameter.
    seconds: float
    times: Sequence[
        float
    ] = ()  # The seconds of training, without evaluations, up to each of `steps`.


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
    """For each seed, the per cent by which the loss exceeds that seed's in its baseline."""
    baseline = runs.get(VARIANTS[variant].baseline or "", {})
    return [
        100 * (run.losses[evaluation] / baseline[seed].losses[evaluation] - 1)
        for seed, run in runs[variant].items()
        if seed in baseline
    ]


def _gap_cells(runs: Runs, name: str) -> list[str]:
    paired = gaps(runs, name)
    if not paired:
        return [""] * 5
    mean, target = statistics.mean(paired), VARIANTS[name].target
    error = f"{statistics.stdev(paired) / len(paired) ** 0.5:.2f}" if len(paired) > 1 else ""
    cells = [f"{mean:+.2f}%", error, f"{min(paired):+.2f}% to {max(paired):+.2f}%"]
    if target is None:
        return [*cells, "", ""]
    return [*cells, f"≤ {target:g}%", "met" if mean <= target else "MISSED"]


def table(runs: Runs) -> str:
    columns = ("Run", "Bytes a parameter", "Seeds", "Loss before", "Loss after")
    lines = [markdown_head((*columns, "Mean gap", "Standard error", "Range of gaps", "Target", ""))]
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
