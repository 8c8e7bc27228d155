"""The same numbers as torch.optim."""

import inspect
from itertools import product

import pytest
import torch
from torch import nn
from twins import RULES, assert_close, copies, give_grads, make_params, ours, pair, run, theirs

import liboptim
import liboptim.torch


def grid(rule, **axes):
    axes |= {"weight_decay": (0, 0.1), "maximize": (False, True)}
    return [(rule, dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


CONFIGURATIONS = [
    *grid("SGD", lr=[0.1], momentum=(0, 0.9), dampening=(0, 0.3)),
    *grid("SGD", lr=[0.1], momentum=[0.9], nesterov=[True]),
    *grid("Adam", betas=[(0.8, 0.6)], amsgrad=(False, True), decoupled_weight_decay=(False, True)),
    *grid("AdamW", lr=[0.01], eps=[1e-3], amsgrad=(False, True)),
    *grid("RMSprop", alpha=[0.9], eps=[1e-3], momentum=(0, 0.5), centered=(False, True)),
    *grid("Adagrad", lr_decay=[0.1], initial_accumulator_value=(0, 0.3)),
    *grid("Adadelta", lr=[0.5], rho=[0.8]),
    *grid("Adamax", betas=[(0.8, 0.6)]),
    *grid("NAdam", momentum_decay=[0.5], decoupled_weight_decay=(False, True)),
    *grid("RAdam", lr=[0.1], decoupled_weight_decay=(False, True)),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
@pytest.mark.parametrize(("rule", "options"), CONFIGURATIONS, ids=str)
def test_weights_and_state_match(rule, options, dtype):
    opt, oracle = pair(rule, make_params(dtype), **options)
    if rule != "SGD":  # Else decay can cancel a gradient down to eps, where rounding decides.
        for each in (opt, oracle):
            each.param_groups[0]["eps"] = 1e-3
    torch.set_default_dtype(dtype.to_real())  # torch keeps NAdam's product in it.
    try:
        run(opt, oracle, steps=8 if rule == "RAdam" else 5)  # RAdam adapts from step 6.
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(opt, oracle)
    exported = opt.export_state_dict()["state"]
    for number, expected in oracle.state_dict()["state"].items():
        scalars = {key: expected[key].float() for key in {"step", "mu_product"} & expected.keys()}
        actual = {key: exported[number][key] for key in expected}
        torch.testing.assert_close(actual, expected | scalars, check_device=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rule", RULES)
def test_16_bit_weights_follow_a_float32_master(rule, dtype):
    params = make_params(dtype)
    masters = copies(params, torch.float32)
    opt = ours(rule, params, **RULES[rule])
    run(opt, theirs(rule, masters, **RULES[rule]))
    for param, master in zip(params, masters, strict=True):
        torch.testing.assert_close(opt.read_master(param), master, rtol=2e-6, atol=2e-6)
        torch.testing.assert_close(param, master.to(dtype))


@pytest.mark.parametrize("rule", RULES)
def test_constructors_take_torchs_arguments_in_torchs_order(rule):
    def arguments(module):
        listed = inspect.signature(getattr(module, rule)).parameters.values()
        return [(each.name, each.kind, each.default) for each in listed]

    expected = arguments(torch.optim)
    assert arguments(liboptim.torch)[: len(expected)] == expected


@pytest.mark.parametrize("rule", RULES)
def test_constructors_refuse_the_numbers_that_torchs_do(rule):
    def accepts(make, **options):
        try:
            make(rule, make_params(shapes=[()]), **options)
        except ValueError:
            return False
        return True

    defaults = theirs(rule, make_params()).defaults
    keys = [key for key, default in defaults.items() if type(default) in (int, float)]
    for number in (-1.0, -1e-9, 0.0, 0.5, 1.0, 1.5, 1e30, torch.nan):
        cases = [{key: number} for key in keys]
        if "betas" in defaults:
            cases += [{"betas": (number, 0.5)}, {"betas": (0.5, number)}]
        for options in cases:
            # Older versions let more through, such as a NaN.
            if torch.__version__ >= "2.16" or not accepts(theirs, **options):
                assert accepts(ours, **options) == accepts(theirs, **options), options


@pytest.mark.parametrize("rule", RULES)
def test_a_schedule_may_end_just_under_zero(rule):
    opt, oracle = pair(rule, make_params(torch.float64), **RULES[rule])
    for each in (opt, oracle):
        each.param_groups[0].update(lr=-3e-17, weight_decay=-3e-17)
    run(opt, oracle)
    assert_close(opt, oracle)


@pytest.mark.parametrize("rule", RULES)
def test_a_gradient_whose_square_overflows_steps_as_in_torch(rule):
    opt, oracle = pair(rule, [nn.Parameter(torch.ones(2))])
    for gradient in (1e30, 1.0):
        for each in (opt, oracle):
            each.param_groups[0]["params"][0].grad = torch.tensor([gradient, 1.0])
            each.step()
    assert_close(opt, oracle)


@pytest.mark.parametrize("rule", RULES)
def test_parameters_that_come_and_go_keep_their_own_counts(rule):
    opt, oracle = pair(rule, **RULES[rule])
    for step in range(6):
        give_grads(opt, oracle)
        for each in (opt, oracle):
            each.param_groups[0]["params"][step % 3].grad = None
            each.step()
    assert_close(opt, oracle)


def test_lion_steps_by_the_sign_of_its_blend_and_resumes():
    param = nn.Parameter(torch.ones(3))
    opt = ours("Lion", [param], lr=0.25, betas=(0.5, 0.75), weight_decay=2)
    param.grad = torch.tensor([4.0, 4.0, 0.0])
    opt.step()
    resumed = ours("Lion", [param])
    resumed.load_state_dict(opt.state_dict())
    param.grad = torch.tensor([-0.5, -2.0, 0.0])
    resumed.step()
    assert param.tolist() == [-0.125, 0.375, 0.25]
    assert resumed.state[param]["exp_avg"].tolist() == [0.625, 0.25, 0]


def test_momentum_that_is_turned_on_later_starts_from_the_gradient():
    opt, oracle = pair("SGD", lr=0.1, dampening=0.5)
    for momentum in (0, 0.9, 0, 0.5):
        for each in (opt, oracle):
            each.param_groups[0]["momentum"] = momentum
        run(opt, oracle, steps=2)
    assert_close(opt, oracle)


@pytest.mark.parametrize("rule", RULES)
def test_fused_clipping_matches_clipping_first(rule):
    opt, oracle = pair(rule, extra={"max_grad_norm": 20, "max_grad_value": 0.5}, **RULES[rule])
    for _ in range(3):
        give_grads(opt, oracle)
        before = [param.grad.clone() for param in opt.param_groups[0]["params"]]
        norm = nn.utils.clip_grad_norm_(oracle.param_groups[0]["params"], 20)
        nn.utils.clip_grad_value_(oracle.param_groups[0]["params"], 0.5)
        opt.step()
        oracle.step()
        assert opt.last_step.grad_norm == pytest.approx(norm.item(), rel=1e-6)
        assert all(map(torch.equal, before, (p.grad for p in opt.param_groups[0]["params"])))
    assert_close(opt, oracle)


def test_stand_alone_clipping_matches_torchs():
    opt, oracle = pair("SGD")
    give_grads(opt, oracle)
    params, expected = opt.param_groups[0]["params"], oracle.param_groups[0]["params"]
    params[2].grad = expected[2].grad = None
    norm = liboptim.torch.clip_grad_norm_(iter(params), 2.0)
    torch.testing.assert_close(norm.float(), nn.utils.clip_grad_norm_(expected, 2.0))
    torch.testing.assert_close([p.grad for p in params], [p.grad for p in expected])

    params[0].grad[0, 0] = torch.inf
    with pytest.raises(RuntimeError, match="non-finite"):
        liboptim.torch.clip_grad_norm_(params[0], 2.0, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="norm_type"):
        liboptim.torch.clip_grad_norm_(params[1], 2.0, norm_type=1)


def test_counts_and_moments_ignore_the_default_dtype():
    param = nn.Parameter(torch.zeros(3))
    param.grad = torch.full_like(param, 2)
    torch.set_default_dtype(torch.bfloat16)
    try:
        opt = ours("Adam", [param], lr=1e-3)
        for _ in range(600):
            opt.step()
    finally:
        torch.set_default_dtype(torch.float32)
    assert param[0].item() == pytest.approx(-0.6, rel=1e-4)
    assert opt.state[param]["step"] == 600
