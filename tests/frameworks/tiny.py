"""A tiny language model, its data, and ways to compare what became of it."""

import itertools
import math

import pytest
import torch
import transformers
from torch.distributed.tensor import DTensor

VOCABULARY = 61
LR = 1e-2
LIMIT = 0.25  # Under every norm that these runs see.


def gpt2(dtype=torch.float32, dropout=0.0, width=18):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=8,
        n_embd=width,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout),
    )
    return transformers.GPT2LMHeadModel(config).to(dtype)


def samples(count=22):
    """In batches of 2 and windows of 3, an epoch ends with a short window."""
    tokens = torch.randint(VOCABULARY, (count, 7), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "labels": row} for row in tokens]


def batches():
    return torch.utils.data.DataLoader(samples(), batch_size=2)


def arguments(folder, **changes):
    """Six updates, which reach into a second epoch.

    The large epsilon lets clipping show in the weights, and keeps Adam from magnifying the rounding
    noise that is all there is in the gradient of the keys' bias.
    """
    settings = {
        "use_cpu": True,
        "max_steps": 6,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 3,
        "learning_rate": LR,
        "adam_beta2": 0.95,
        "adam_epsilon": 1e-3,
        "weight_decay": 0.1,
        "max_grad_norm": LIMIT,
        "optim": "adamw_torch",
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    return settings | changes | {"output_dir": str(folder)}


def overflow_in(model, backward_pass):
    """Makes one gradient infinite in that pass, counting from 0."""
    passes = itertools.count()
    weight = model.transformer.ln_f.weight
    weight.register_hook(lambda grad: grad + math.inf if next(passes) == backward_pass else grad)
    return model


def whole_weights(model):
    weights = model.state_dict().items()
    return {name: w.full_tensor() if isinstance(w, DTensor) else w for name, w in weights}


def assert_close(model, reference):
    torch.testing.assert_close(whole_weights(model), whole_weights(reference), rtol=1e-5, atol=1e-6)


def assert_same_bits(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def assert_same_run(model, optimizer, other_model, other_optimizer):
    """For bf16 weights with 8-bit state on disk."""
    assert_same_bits(model.state_dict(), other_model.state_dict())
    state = optimizer.state_dict()["state"]
    assert_same_bits(state, other_optimizer.state_dict()["state"])
    assert state[0]["exp_avg.blocks"].dtype == torch.uint8
    assert state[0]["residual"].any()
    assert optimizer.offload_stats()["resident_bytes"] < optimizer.offload_stats()["disk_bytes"] / 4


def trained(trainer, **how):
    trainer.train(**how)
    return trainer


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def assert_alike(trainer, reference):
    assert_close(trainer.model, reference.model)
    assert logged(trainer, "learning_rate") == logged(reference, "learning_rate")
    for key in ("loss", "grad_norm"):
        assert logged(trainer, key) == pytest.approx(logged(reference, key), rel=1e-5)
