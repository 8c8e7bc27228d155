"""A steady step does not bind the state again, and yet must miss nothing that was done to it."""

import pytest
import torch
from twins import assert_close, make_params, ours, pair, params_of, run

SQUARES = [(9, 9)] * 3


def give_other_memory(first, second):
    first["exp_avg"].data = first["exp_avg"] * 2


def transpose_in_place(first, second):
    first["exp_avg"].t_()


def swap_moments(first, second):
    first["exp_avg"], second["exp_avg"] = second["exp_avg"], first["exp_avg"]


def give_another_count(first, second):
    second["step"].data = second["step"] + 30


def start_afresh(first, second):
    second.clear()


def rebuild_keys(first, second):
    """As unpickling does: equal strings, at other addresses."""
    for key in list(first):
        first["".join(list(key))] = first.pop(key)
    first[0] = "another's"


@pytest.mark.parametrize(
    "change",
    [
        give_other_memory,
        transpose_in_place,
        swap_moments,
        give_another_count,
        start_afresh,
        rebuild_keys,
    ],
)
def test_a_change_between_steady_steps_counts(change):
    both = pair("AdamW", make_params(shapes=SQUARES), lr=0.1)
    run(*both)
    for opt in both:
        change(*(opt.state[param] for param in params_of(opt)[1:]))
    run(*both)
    assert_close(*both)


@pytest.mark.parametrize(
    "view", [lambda t: t.view(81), lambda t: t[:8], lambda t: t.view(torch.int32)]
)
def test_the_same_memory_in_a_wrong_form_is_refused(view):
    opt = ours("AdamW", make_params(shapes=SQUARES))
    run(opt)
    entry = opt.state[params_of(opt)[1]]
    entry["exp_avg"] = view(entry["exp_avg"])
    with pytest.raises((TypeError, ValueError), match="the state of '1'"):
        opt.step()


def test_tensors_that_were_replaced_can_be_put_back():
    opt, oracle = pair("AdamW", make_params(shapes=SQUARES), {"min_quantized_size": 0}, lr=0.1)
    run(opt, oracle)
    before = {param: dict(entry) for param, entry in opt.state.items()}
    opt.set_options(state_bits=8)
    opt.step()  # It converts the moments, and binds new tensors.
    opt.set_options(state_bits=32)
    with torch.no_grad():
        for param, twin in zip(params_of(opt), params_of(oracle), strict=True):
            opt.state[param].update(before[param])
            opt.state[param]["step"] -= 1
            param.copy_(twin)
    run(opt, oracle)
    assert_close(opt, oracle)


def test_a_slot_that_was_written_can_be_dropped_again():
    opt = ours("AdamW", make_params(shapes=SQUARES))
    run(opt)
    param = params_of(opt)[0]
    opt.write_state(param, "max_exp_avg_sq", torch.ones_like(param))
    del opt.state[param]["max_exp_avg_sq"]
    assert "max_exp_avg_sq" not in opt.read_state(param)


def test_state_outlives_a_change_of_names():
    both = pair("AdamW", make_params(shapes=SQUARES), lr=0.1)
    run(*both)
    both[0].param_groups[0]["param_names"] = ["a", "b", "c"]
    run(*both)
    assert_close(*both)
