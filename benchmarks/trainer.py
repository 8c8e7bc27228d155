"""Times whole runs of Transformers' Trainer on distilgpt2, and finds their peak memory.

Each run is a process of its own: it loads the model, trains with accumulation and clipping, and
saves one checkpoint. liboptim's AdamW has 8-bit state on disk, and PyTorch's is the fused one.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import results
from benchmarks.corpus import texts
from benchmarks.tasks import PRETRAINED
from liboptim.torch import AdamW
from liboptim.transformers import Trainer

CONTENDERS = [(dtype, who) for dtype in ("float32", "bfloat16") for who in ("PyTorch", "liboptim")]
COLUMNS = {  # Each figure's heading and form.
    "seconds": ("Whole run", "{:.1f} s"),
    "step_ms": ("Clipping and updating, a step", "{:,.0f} ms"),
    "resident_mb": ("Peak resident", "{:,.0f} MB"),
    "anonymous_mb": ("Peak anonymous", "{:,.0f} MB"),
    "checkpoint_mb": ("Optimizer's checkpoint", "{:,.0f} MB"),
    "loss": ("Mean loss", "{:.3f}"),
}
CONTEXT = 8  # Tokens. Without bf16 instructions, PyTorch takes a third of a second for each.
MICRO_BATCHES = 2
POLL_SECONDS = 0.01
MB = 1_000_000

Figures = dict[str, float]


class StepClock(transformers.TrainerCallback):
    """Times all that lies between the last gradient and the end of the optimizer's step."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.seconds: list[float] = []
        self._last_gradient = 0.0
        for param in model.parameters():
            param.register_post_accumulate_grad_hook(self._note)  # type: ignore[no-untyped-call]

    def _note(self, _: torch.Tensor) -> None:
        self._last_gradient = time.perf_counter()

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self._last_gradient)


def train(name: str, dtype: str, who: str, steps: int, folder: Path) -> Figures:
    """Takes its text from the folder, and writes there."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    text = (folder / "text.txt").read_text(encoding="utf-8")
    tokens = transformers.AutoTokenizer.from_pretrained(name).encode(text, verbose=False)
    rows = torch.tensor(tokens).unfold(0, CONTEXT, CONTEXT)
    args = transformers.TrainingArguments(
        output_dir=str(folder),
        use_cpu=True,
        max_steps=steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=MICRO_BATCHES,
        max_grad_norm=1.0,
        optim="adamw_torch_fused",
        save_steps=steps,
    )
    clock = StepClock(model)
    given: dict[str, Any] = {
        "train_dataset": [{"input_ids": row, "labels": row} for row in rows],
        "callbacks": [clock],
    }
    if who == "liboptim":
        options = {"state_bits": 8, "offload": "disk", "offload_dir": folder}
        outcome = Trainer(model, args, optimizer_cls_and_kwargs=(AdamW, options), **given).train()
    else:
        outcome = transformers.Trainer(model, args, **given).train()
    return {
        "step_ms": statistics.median(clock.seconds) * 1e3,
        "checkpoint_mb": (folder / f"checkpoint-{steps}/optimizer.pt").stat().st_size / MB,
        "loss": outcome.training_loss,
    }


def watch(command: list[str], log: Path) -> Figures:
    """Runs a command to its end.

    The resident peak is the kernel's own mark, and counts the pages of mapped files: libraries, the
    model, and offloaded state while it is saved. The anonymous peak leaves those out, since the
    system can take them back, and is the highest of samples. Neither counts unmapped page cache.
    """
    peaks = {"VmHWM": 0, "RssAnon": 0}
    start = time.perf_counter()
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as run:
        while run.poll() is None:
            for line in Path(f"/proc/{run.pid}/status").read_text().splitlines():
                key, _, value = line.partition(":")
                if key in peaks:
                    peaks[key] = max(peaks[key], 1024 * int(value.split()[0]))
            time.sleep(POLL_SECONDS)
    if run.returncode != 0:
        sys.exit(f"{log.read_text()}\nThat run ended with status {run.returncode}.")
    return {
        "seconds": time.perf_counter() - start,
        "resident_mb": peaks["VmHWM"] / MB,
        "anonymous_mb": peaks["RssAnon"] / MB,
    }


def measure(contender: tuple[str, str], args: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder = Path(name)
        (folder / "text.txt").write_text(texts()[0][:10_000], encoding="utf-8")
        options = ["--model", args.model, "--steps", str(args.steps), "--folder", name]
        command = [sys.executable, "-m", "benchmarks.trainer", *options, "--one", *contender]
        watched = watch(command, folder / "log.txt")
        reported: Figures = json.loads((folder / "figures.json").read_text())
        return watched | reported


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench trainer", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=2, help="runs behind each median (default: 2)")
    add("--steps", type=int, default=4, help=f"of {MICRO_BATCHES} x {CONTEXT} tokens (default: 4)")
    add("--model", default=PRETRAINED, help="a name or a folder")
    add("--folder", type=Path, default="/var/tmp", help="on a disk (default: /var/tmp)")
    add("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds < 1 or args.steps < 1:
        parser.error("--rounds and --steps must be at least 1")
    if args.one:
        figures = train(args.model, args.one[0], args.one[1], args.steps, args.folder)
        (args.folder / "figures.json").write_text(json.dumps(figures))
        return

    transformers.AutoModelForCausalLM.from_pretrained(
        args.model
    )  # No run is to pay for a download.
    transformers.AutoTokenizer.from_pretrained(args.model)
    runs = defaultdict(list)
    for contender in CONTENDERS * args.rounds:
        runs[contender].append(measure(contender, args))
    print(results.markdown_head(["Weights", "AdamW", *(title for title, _ in COLUMNS.values())]))
    for contender, rounds in runs.items():
        medians = {key: statistics.median(each[key] for each in rounds) for key in COLUMNS}
        cells = (form.format(medians[key]) for key, (_, form) in COLUMNS.items())
        print(results.markdown_line([*contender, *cells]))


if __name__ == "__main__":
    main()
