"""What a load keeps, and what a checkpoint is safe to be given to."""

import copy
import io
from collections import UserList

import numpy as np
import pytest
import torch
from torch import nn
from twins import RULES, assert_same, copies, give_grads, make_params, ours, params_of, run, theirs

import liboptim

GIVEN = {"max_grad_norm": 1.0, "skip_nonfinite": True, "accumulation_steps": 2, "seed": 9}
GIVEN_IN_GROUPS = {"max_group_norm": 2.0, "max_grad_value": 3.0, "state_bits": 16}


def stored(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    return file.getvalue()


def by_state_dict(saver, loader, _):
    loader.load_state_dict(torch.load(io.BytesIO(stored(saver.state_dict())), weights_only=True))


def by_file(saver, loader, folder):
    saver.save(folder / "state")
    loader.load(folder / "state")


both_ways = pytest.mark.parametrize("load", [by_state_dict, by_file])


def trained(**options):
    opt = ours("AdamW", make_params(), **options)
    run(opt)
    return opt


@both_ways
@pytest.mark.parametrize("copied", [False, True])
def test_given_options_stay_and_hyperparameters_come_from_the_checkpoint(load, copied, tmp_path):
    saver = trained(lr=0.5, betas=(0.5, 0.75), maximize=True, growth_interval=7, master_bits=24)
    loader = ours("AdamW", copies(params_of(saver)), lr=0.1, **GIVEN, **GIVEN_IN_GROUPS)
    loader = copy.deepcopy(loader) if copied else loader
    load(saver, loader, tmp_path)
    assert loader.options() == saver.options() | GIVEN
    assert loader.options(0) == saver.options(0) | GIVEN_IN_GROUPS

    give_grads(loader)
    params_of(loader)[0].grad[0, 0] = torch.nan
    for status in ("accumulated", "skipped"):
        loader.step()
        assert loader.last_step.status == status
    torch.testing.assert_close(params_of(loader), params_of(saver), rtol=0, atol=0)


@both_ways
@pytest.mark.parametrize("copied", [False, True])
def test_what_a_checkpoint_brought_gives_way_to_the_next(load, copied, tmp_path):
    plain, loader = trained(), ours("AdamW", make_params())
    load(trained(**GIVEN, **GIVEN_IN_GROUPS, power_budget=5.0), loader, tmp_path)
    assert loader.options().items() >= GIVEN.items()
    loader.set_options(seed=9, max_grad_value=3.0)  # As they are, but now by the program's choice.
    loader = copy.deepcopy(loader) if copied else loader
    load(plain, loader, tmp_path)
    assert loader.options() == plain.options() | {"seed": 9}
    assert loader.options(0) == plain.options(0) | {"max_grad_value": 3.0}


@both_ways
@pytest.mark.parametrize("extra", [{}, {"power_budget": 5.0, "watts_per_byte": 1e-8}])
def test_a_loader_built_like_the_saver_goes_on_alike(load, extra, tmp_path):
    options = {"lr": 0.5, "betas": (0.5, 0.75), "amsgrad": True}
    saver = trained(**options, **extra)
    saver.param_groups[0]["lr"] = 0.25
    loader = ours("AdamW", copies(params_of(saver)), **options)
    load(saver, loader, tmp_path)
    assert loader.options() == saver.options()
    run(saver, loader)
    assert_same(saver, loader)


@both_ways
def test_an_option_given_as_none_stays_off(load, tmp_path):
    loader = ours("AdamW", make_params(), max_grad_norm=None, max_group_norm=None)
    load(trained(max_grad_norm=1.0, max_group_norm=1.0), loader, tmp_path)
    assert loader.options()["max_grad_norm"] is loader.options(0)["max_group_norm"] is None


@both_ways
def test_a_key_deleted_from_a_group_is_no_longer_given(load, tmp_path):
    loader = trained(max_group_norm=5.0)
    del loader.param_groups[0]["max_group_norm"]
    load(trained(max_group_norm=1.0), loader, tmp_path)
    assert loader.param_groups[0]["max_group_norm"] == 1


@both_ways
def test_a_dynamic_scale_starts_afresh_only_if_the_checkpoint_had_none(load, tmp_path):
    loader = ours("AdamW", make_params(), loss_scale="dynamic", init_scale=8)
    load(trained(), loader, tmp_path)
    assert loader.loss_scale == 8
    load(trained(loss_scale="dynamic", init_scale=64), loader, tmp_path)
    assert loader.loss_scale == 64


@both_ways
@pytest.mark.parametrize("scale", ["dynamic", 128.0])
def test_a_scale_that_a_checkpoint_brought_must_be_asked_for(load, scale, tmp_path):
    loader = ours("AdamW", make_params())
    loss = sum(param.sum() for param in params_of(loader))
    loader.scale(loss).backward(retain_graph=True)  # By the scale from before.
    load(trained(loss_scale=scale), loader, tmp_path)
    before = copy.deepcopy(loader)
    with pytest.raises(RuntimeError, match=r"scale\(loss\)"):
        loader.step()
    assert_same(loader, before)
    loader.zero_grad()
    loader.scale(loss).backward()
    loader.step()
    assert loader.last_step.grad_norm == pytest.approx((67 * 65 + 131 + 1) ** 0.5)


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rule", RULES)
def test_pytorch_raises_over_packed_state(rule, bits, fused):
    fuses = {"fused": True} if fused and rule in ("SGD", "Adam", "AdamW", "Adagrad") else {}
    opt = ours(rule, make_params(shapes=[(67, 65)]), state_bits=bits, **RULES[rule], **fuses)
    run(opt)
    saved = opt.state_dict()
    other = theirs(rule, copies(params_of(opt)), **RULES[rule])
    run(other, steps=1)
    known = other.state[params_of(other)[0]].keys()
    assert all(getattr(saved["state"][0].get(key), "dtype", 0) != torch.uint8 for key in known)

    saved["param_groups"][0].update(fuses)
    other.load_state_dict(saved)
    before = copies(params_of(other))
    with pytest.raises((KeyError, AttributeError, TypeError)):
        run(other, steps=1)
    torch.testing.assert_close(params_of(other), before, rtol=0, atol=0)


@pytest.mark.parametrize("rule", ["SGD", "AdamW"])
def test_entries_of_a_state_dict_can_be_put_straight_into_the_state(rule):
    opt = ours(rule, make_params(), state_bits=8, **RULES[rule])
    run(opt)
    other = ours(rule, copies(params_of(opt)), state_bits=8, **RULES[rule])
    other.state.update(
        zip(params_of(other), copy.deepcopy(opt.state_dict())["state"].values(), strict=True)
    )
    run(opt, other)
    assert_same(opt, other)


@pytest.mark.parametrize("prefix", ["", "_orig_mod."])
def test_named_parameters_in_another_order_are_refused(prefix):
    named = list(zip("ab", make_params(shapes=[(5,), (5,)]), strict=True))
    opt = ours("Adam", named)
    run(opt)
    with pytest.raises(liboptim.CheckpointError, match="'a' where this optimizer has 'b'"):
        ours("Adam", [(prefix + name, p) for name, p in named[::-1]]).load_state_dict(
            opt.state_dict()
        )


class Number(float):
    """As a YAML library's, which remembers how it was written."""


@pytest.mark.parametrize("betas", [UserList([0.5, Number(0.75)]), np.array([0.5, 0.75])])
def test_options_from_a_config_library_load_safely(betas):
    opt = trained(lr=np.float64(0.25), betas=betas, eps=Number(0.125), state_bits=np.int64(8))
    torch.optim.lr_scheduler.StepLR(opt, 5)
    resumed = ours("AdamW", copies(params_of(opt)))
    by_state_dict(opt, resumed, None)
    assert resumed.options(0) == opt.options(0)
    assert resumed.param_groups[0]["initial_lr"] == 0.25


def test_equal_runs_save_equal_bytes(tmp_path):
    saved = []
    for _ in range(2):
        torch.manual_seed(0)
        opt = trained(state_bits=8, loss_scale="dynamic", accumulation_steps=3)
        opt.save(tmp_path / "state")
        saved.append(((tmp_path / "state").read_bytes(), stored(opt.state_dict())))
    assert saved[0] == saved[1]


def test_another_librarys_seed_in_a_group_is_left_to_it():
    opt = ours("SGD", [{"params": make_params(), "seed": "theirs"}], seed=3)
    run(opt)
    opt.load_state_dict(opt.state_dict())
    assert (opt.options()["seed"], opt.param_groups[0]["seed"]) == (3, "theirs")


def test_a_limit_of_infinity_resumes_as_none():
    opt = trained(max_group_norm=float("inf"), max_grad_norm=float("inf"))
    resumed = ours("AdamW", [nn.Parameter(p.detach().clone()) for p in params_of(opt)])
    by_state_dict(opt, resumed, None)
    assert resumed.options(0)["max_group_norm"] is resumed.options()["max_grad_norm"] is None


@both_ways
def test_a_dampening_that_no_step_takes_still_loads(load, tmp_path):
    with pytest.raises(ValueError, match="dampening"):
        ours("SGD", make_params(), dampening=1.5)
    saver, loader = (ours("SGD", make_params(), momentum=0.5) for _ in range(2))
    run(saver)
    saver.param_groups[0]["dampening"] = 1.5
    load(saver, loader, tmp_path)
    with pytest.raises(ValueError, match="dampening"):
        run(loader)
    loader.set_options(dampening=0.5)
    run(loader, steps=1)
    assert loader.stats()["steps"] == 5


def test_a_moment_that_was_packed_under_another_sign_is_refused():
    saved = trained(state_bits=8).state_dict()
    group = saved["param_groups"][0]
    group["liboptim"] = group["liboptim"].replace('"exp_avg_sq": true', '"exp_avg_sq": false')
    with pytest.raises(liboptim.CheckpointError, match="'exp_avg_sq' was packed while it was not"):
        ours("AdamW", make_params()).load_state_dict(saved)
