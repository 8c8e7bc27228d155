"""Trains with each width of state, and compares the held-out loss with that of f32 state."""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

import liboptim
from benchmarks import RESULTS, runs
from benchmarks.runs import VARIANTS, Run, Variant
from benchmarks.tasks import CONTEXT, TASKS, Task
from liboptim.torch import AdamW

EVALUATION_BATCH = 8


def language_loss(model: nn.Module, sequences: Tensor) -> Tensor:
    logits = model(sequences[:, :-1], use_cache=False).logits
    return nn.functional.cross_entropy(logits.flatten(0, 1), sequences[:, 1:].flatten())


def held_out_loss(model: nn.Module, sequences: Tensor) -> float:
    with torch.no_grad():
        batches = torch.split(sequences, EVALUATION_BATCH)
        return sum(language_loss(model, b).item() * len(b) for b in batches) / len(sequences)


def make_optimizer(model: nn.Module, variant: Variant, lr: float, seed: int) -> AdamW:
    params: Any = model.parameters()
    if variant.wide_embeddings:
        wide = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
        narrow = [param for param in params if all(param is not other for other in wide)]
        params = [{"params": narrow}, {"params": wide, "state_bits": 32}]
    return AdamW(params, lr=lr, max_grad_norm=1.0, state_bits=variant.state_bits, seed=seed)


def shortened(task: Task) -> Task:
    return replace(task, recipe=replace(task.recipe, steps=2, held_out=1, evaluations=1))


def train(
    task: Task,
    variant: Variant,
    seed: int,
    replicate: Callable[[nn.Module], nn.Module] | None = None,
) -> Run:
    """The seed fixes the initial weights and the batches: variants differ only in their state.

    With `replicate`, each rank trains what it returns, on its part of every batch.
    """
    recipe = task.recipe
    training, held_out = (tokens.unfold(0, CONTEXT + 1, CONTEXT) for tokens in task.tokens())
    held_out = held_out[:: len(held_out) // recipe.held_out][: recipe.held_out]

    start = time.perf_counter()
    torch.manual_seed(seed)
    model = task.model()
    epochs = recipe.steps * recipe.batch // len(training) + 1
    order = torch.cat([torch.randperm(len(training)) for _ in range(epochs)])
    optimizer = make_optimizer(model, variant, recipe.lr, seed)
    schedule = LambdaLR(
        optimizer, lambda done: min(10 * (done + 1), (recipe.steps - done) / 0.9) / recipe.steps
    )

    trained = model if replicate is None else replicate(model)
    rank, ranks = (0, 1) if replicate is None else (dist.get_rank(), dist.get_world_size())

    losses = {0: held_out_loss(model, held_out)}
    for step, batch in enumerate(torch.split(order, recipe.batch)[: recipe.steps], start=1):
        optimizer.zero_grad()
        torch.autograd.backward(language_loss(trained, training[batch[rank::ranks]]))
        optimizer.step()
        schedule.step()
        if step * recipe.evaluations % recipe.steps < recipe.evaluations:
            losses[step] = held_out_loss(model, held_out)

    state_bytes = optimizer.stats()["state_bytes"] / sum(p.numel() for p in model.parameters())
    seconds = time.perf_counter() - start
    return Run(asdict(recipe), list(losses), list(losses.values()), state_bytes, seconds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--rerun", action="store_true", help="train again even where a result is stored")
    add("--small", action="store_true", help="a few steps, which only check the harness")
    add("--results", type=Path, help="the folder of the stored runs (default: build/bench)")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    results = args.results or (RESULTS / "small" if args.small else RESULTS)
    torch.set_num_threads(1)
    liboptim.set_num_threads(1)

    for name in args.tasks:
        task, folder = TASKS[name], results / name
        if args.small:
            task = shortened(task)
        stored = runs.load(folder, asdict(task.recipe))
        for seed, variant in itertools.product(args.seeds, args.variants):
            if args.rerun or seed not in stored.get(variant, {}):
                run = train(task, VARIANTS[variant], seed)
                runs.store(folder, variant, seed, run)
                outcome = f"loss {run.losses[-1]:.4f} in {run.seconds:.0f} s"
                print(f"{name}, {VARIANTS[variant].title}, seed {seed}: {outcome}", flush=True)
        print(f"\n{task.title}\n\n{runs.table(runs.load(folder, asdict(task.recipe)))}\n")


if __name__ == "__main__":
    main()
