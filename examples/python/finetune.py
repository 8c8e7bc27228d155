"""Fine-tunes distilgpt2 on a text file twice: with liboptim's AdamW, and with PyTorch's.

With --budget, liboptim keeps that much of its 655 MB of state in memory, and the rest on disk.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import liboptim.torch

MODEL = "distilbert/distilgpt2"
CONTEXT = 64
LR = 5e-5
MB = 1_000_000

Step = Callable[[], object]


def liboptim_adamw(model: nn.Module, budget_mb: int | None) -> liboptim.torch.AdamW:
    optimizer = liboptim.torch.AdamW(model.parameters(), lr=LR, max_grad_norm=1.0)
    if budget_mb is not None:
        optimizer.set_options(offload="disk", memory_budget=budget_mb * MB)
    optimizer.plan_memory()  # Refuses a budget that is too small, before any training.
    return optimizer


def pytorch_step(model: nn.Module) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=LR, fused=True)

    def step() -> None:
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()

    return step


def train(model: nn.Module, step: Step, batches: Tensor) -> Iterator[tuple[float, float]]:
    """Yields each batch's loss, and the seconds that clipping and updating took."""
    for batch in batches:
        logits = model(batch[:, :-1]).logits
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        model.zero_grad()
        torch.autograd.backward(loss)
        start = time.perf_counter()
        step()
        yield loss.item(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=2, help=f"sequences of {CONTEXT} tokens")
    parser.add_argument("--budget", type=int, metavar="MB", help="for liboptim's state")
    parser.add_argument("--plot", type=Path, default="finetune.svg", help="where the curves go")
    args = parser.parse_args()
    if args.steps < 1 or args.batch < 1:
        parser.error("--steps and --batch must be at least 1")
    try:
        text = args.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text}: {error}")

    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False))
    if len(tokens) <= CONTEXT:
        parser.error(f"{args.text} has {len(tokens)} tokens, and needs more than {CONTEXT}")
    sequences = tokens.unfold(0, CONTEXT + 1, 1)
    torch.manual_seed(0)
    batches = sequences[torch.randint(len(sequences), (args.steps, args.batch))]

    # They load without dropout, so the runs are alike.
    ours, theirs = (AutoModelForCausalLM.from_pretrained(MODEL) for _ in range(2))
    try:
        optimizer = liboptim_adamw(ours, args.budget)
    except ValueError as error:
        parser.error(str(error))

    print("step  liboptim: loss    step   PyTorch: loss    step")
    history = []
    runs = train(ours, optimizer.step, batches), train(theirs, pytorch_step(theirs), batches)
    for number, pair in enumerate(zip(*runs, strict=True), start=1):
        print(f"{number:4}", *(f"{loss:15.4f} {seconds * 1e3:4.0f} ms" for loss, seconds in pair))
        history.append(pair)
    stats = optimizer.offload_stats()
    held, away = stats["resident_bytes"] + stats["streaming_bytes"], stats["disk_bytes"]
    print(f"liboptim's state: {held / MB:.0f} MB in memory, {away / MB:.0f} MB on disk")

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="training loss")
    for column, (name, style) in enumerate({"liboptim": "-", "PyTorch": "--"}.items()):
        losses, seconds = zip(*(pair[column] for pair in history), strict=True)
        label = f"{name}: a median of {statistics.median(seconds) * 1e3:.0f} ms a step"
        axes.plot(range(1, args.steps + 1), losses, style, label=label)
        print(label)
    axes.legend()
    figure.savefig(args.plot)
    print(f"The loss curves are in {args.plot}")


if __name__ == "__main__":
    main()
