"""Fine-tunes distilgpt2 on a text file with Transformers' Trainer, in little memory.

The weights are bf16 and the state 8-bit and on disk, with accumulation and clipping. Kill it and
run it again: it goes on from its last checkpoint, and ends on the same bits as an unbroken run.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

from liboptim.torch import AdamW, param_groups
from liboptim.transformers import Trainer

MB = 1_000_000


def last_whole_checkpoint(output: Path) -> str | None:
    """`resume_from_checkpoint=True` would also take one that a kill cut short."""
    whole = [file.parent for file in output.glob("checkpoint-*/trainer_state.json")]  # Saved last.
    return str(max(whole, key=lambda folder: int(folder.name.split("-")[1]))) if whole else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--output", type=Path, default="finetuned", help="for all that is written")
    parser.add_argument("--steps", type=int, default=12, help="of two sequences each")
    parser.add_argument("--context", type=int, default=16, help="the tokens in a sequence")
    parser.add_argument("--save-steps", type=int, default=4, help="between checkpoints")
    args = parser.parse_args()
    if args.steps < 1 or args.save_steps < 1 or args.context < 2:
        parser.error("--steps and --save-steps must be at least 1, and --context at least 2")
    try:
        text = args.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text}: {error}")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model).encode(text, verbose=False))
    if len(tokens) < args.context:
        parser.error(f"{args.text} has {len(tokens)} tokens, and needs {args.context}")
    rows = tokens.unfold(0, args.context, args.context)

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    optimizer = AdamW(
        param_groups(model), lr=5e-5, state_bits=8, offload="disk", offload_dir=args.output
    )
    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=str(args.output),
            max_steps=args.steps,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            max_grad_norm=1.0,
            logging_steps=1,
            save_steps=args.save_steps,
            save_total_limit=2,
            dataloader_pin_memory=False,
        ),
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        optimizers=(optimizer, None),
    )
    if checkpoint := last_whole_checkpoint(args.output):
        print(f"Resuming from {checkpoint}")
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()

    stats = optimizer.offload_stats()
    held, away = stats["resident_bytes"] + stats["streaming_bytes"], stats["disk_bytes"]
    print(f"The optimizer's state: {held / MB:.0f} MB in memory, {away / MB:.0f} MB on disk")
    print(f"The model is in {args.output}")


if __name__ == "__main__":
    main()
