"""The two training runs that measure what narrow state costs in loss."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

from benchmarks import corpus

PRETRAINED = "distilbert/distilgpt2"
VOCABULARY = 2048
CONTEXT = 64
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


@dataclass(frozen=True)
class Recipe:
    """The same for every width. The rate warms up for a tenth of the steps, then falls to zero."""

    lr: float
    steps: int
    batch: int  # Sequences of CONTEXT tokens, as is `held_out`.
    held_out: int
    evaluations: int  # After the one before training.


@dataclass(frozen=True)
class Task:
    title: str
    model: Callable[[], nn.Module]
    tokens: Callable[[], list[Tensor]]  # To train on, and held out.
    recipe: Recipe


@functools.cache
def _words() -> list[Tensor]:
    # Words rather than bytes: rare ones give the embedding the sparse gradients that are hardest
    # on narrow state.
    split = [re.findall(r"\w+|[^\w ]", text.lower()) for text in corpus.texts()]
    common = Counter(split[0]).most_common(VOCABULARY - 1)
    number = {word: index for index, (word, _) in enumerate(common, start=1)}
    return [torch.tensor([number.get(word, 0) for word in words]) for words in split]


def _small_transformer() -> nn.Module:
    config = {
        **NO_DROPOUT,
        "vocab_size": VOCABULARY,
        "n_positions": CONTEXT,
        "n_embd": 128,
        "n_layer": 2,
        "n_head": 4,
        "activation_function": "gelu",
        "tie_word_embeddings": False,  # Tying would make the embedding's gradient dense.
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return GPT2LMHeadModel(GPT2Config.from_dict(config))


@functools.cache
def _subwords() -> list[Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    return [torch.tensor(tokenizer.encode(text, verbose=False)) for text in corpus.texts()]


def _distilgpt2() -> nn.Module:
    model: nn.Module = AutoModelForCausalLM.from_pretrained(PRETRAINED, **NO_DROPOUT)
    return model


TASKS = {
    "scratch": Task(
        "A small transformer, from scratch",
        _small_transformer,
        _words,
        Recipe(lr=2e-3, steps=500, batch=8, held_out=128, evaluations=5),
    ),
    "finetune": Task(
        "distilgpt2, fine-tuned",
        _distilgpt2,
        _subwords,
        Recipe(lr=1e-4, steps=40, batch=1, held_out=24, evaluations=2),
    ),
}
