"""A step does not ask for its own outcome, and whoever asks later gets the right one."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from twins import give_grads, make_params, ours, params_of, run

from liboptim import _native as native


def overflow(opt):
    give_grads(opt)
    params_of(opt)[1].grad[-1] = torch.inf
    opt.step()


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_a_steady_step_is_the_last_call_on_the_library(monkeypatch, accumulation_steps):
    opt = ours("AdamW", make_params(), max_grad_norm=1, accumulation_steps=accumulation_steps)
    run(opt)
    calls = []

    def recorded(function):
        return lambda *arguments: (calls.append(function.__name__), function(*arguments))[1]

    for name, function in list(vars(native).items()):
        if name.startswith("optim_") and not isinstance(function, type):
            monkeypatch.setattr(native, name, recorded(function))
    for _ in range(2):
        run(opt, steps=1)
        opt.zero_grad()
        assert opt.last_step is not None
        assert calls[-1] == "optim_step_weighted"


def test_a_result_that_is_read_late_is_its_own_steps():
    opt = ours("SGD", [("a", torch.zeros(4)), ("b", torch.zeros(1))], skip_nonfinite=True)
    results = []
    for value in (1.0, torch.nan, 3.0):
        params_of(opt)[0].grad = torch.full((4,), value)
        opt.step()
        results.append(opt.last_step)
    del opt
    gc.collect()
    assert [(each.status, each.nonfinite_param) for each in results] == [
        ("applied", None),
        ("skipped", "a"),
        ("applied", None),
    ]
    assert (results[0].grad_norm, results[2].grad_norm) == (2, 6)


@pytest.mark.parametrize("clone", [copy.copy, lambda result: pickle.loads(pickle.dumps(result))])
def test_an_unread_result_can_be_copied(clone):
    opt = ours("SGD", make_params(), max_grad_norm=1)
    run(opt, steps=2)
    assert clone(opt.last_step) == opt.last_step


READERS = {
    "state": lambda opt: opt.state[params_of(opt)[0]]["step"],
    "state_dict": lambda opt: opt.state_dict()["state"][0]["step"],
    "deepcopy": lambda opt: next(iter(copy.deepcopy(opt).state.values()))["step"],
    "read_state": lambda opt: opt.read_state(params_of(opt)[0])["step"],
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_counts_leave_out_a_step_that_was_just_skipped(read):
    opt = ours("Adam", make_params(), skip_nonfinite=True)
    run(opt, steps=2)
    overflow(opt)
    assert read(opt).item() == 2


def test_counts_that_outlive_their_optimizer_leave_it_out_too():
    opt = ours("Adam", make_params(), skip_nonfinite=True)
    run(opt, steps=2)
    step = opt.state[params_of(opt)[0]]["step"]
    overflow(opt)
    del opt
    gc.collect()
    assert step.item() == 2


def test_counts_are_kept_alive_until_the_outcome_is_known():
    opt = ours("Adam", make_params(), skip_nonfinite=True)
    run(opt, steps=2)
    state = opt.state
    step = weakref.ref(state[params_of(opt)[0]]["step"])
    overflow(opt)
    state.clear()
    assert step() is not None
    assert opt.last_step.status == "skipped"
    assert step() is None
