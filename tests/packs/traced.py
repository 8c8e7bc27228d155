"""Rules in Python. Most are shipped ones over again, which have been checked against PyTorch."""

import runpy

from liboptim.compiler import carry, flag, maximum, number, require, rule, sqrt, state, where
from tools.shell import ROOT

adabelief = runpy.run_path(ROOT / "examples/python/adabelief.py")["adabelief"]


@rule
def traced_adam(
    param,
    grad,
    step,
    exp_avg=state(),
    exp_avg_sq=state(non_negative=True),
    max_exp_avg_sq=state(non_negative=True),
    lr=1e-3,
    beta1=0.9,
    beta2=0.999,
    eps=1e-8,
    weight_decay=0.0,
    amsgrad=False,
    decoupled_weight_decay=False,
):
    grad = grad + where(decoupled_weight_decay, 0, weight_decay) * param
    param = param * where(decoupled_weight_decay, 1 - lr * weight_decay, 1)
    m = beta1 * exp_avg + (1 - beta1) * grad
    v = beta2 * exp_avg_sq + (1 - beta2) * grad * grad
    v_max = maximum(max_exp_avg_sq, v)
    m_hat, v_hat = m / (1 - beta1**step), where(amsgrad, v_max, v) / (1 - beta2**step)
    new = {"exp_avg": m, "exp_avg_sq": v, "max_exp_avg_sq": v_max}
    return param - lr * m_hat / (sqrt(v_hat) + eps), new


@rule
def traced_sgd(
    param, grad, first_update, momentum_buffer=state(), lr=1e-3, momentum=0.0, nesterov=False
):
    require(~nesterov | (momentum > 0), 'nesterov needs a "momentum" \\ */ é')
    velocity = where(first_update, grad, momentum * momentum_buffer + grad)
    direction = where(momentum != 0, where(nesterov, grad + momentum * velocity, velocity), grad)
    return param - lr * direction, {"momentum_buffer": velocity}


@rule
def traced_adagrad(
    param,
    grad,
    sum=state(non_negative=True, initial="initial_accumulator_value"),
    lr=1e-2,
    initial_accumulator_value=0.0,
):
    sum = sum + grad**2
    return param - lr * grad / (sqrt(sum) + 1e-10), {"sum": sum}


@rule
def traced_nadam(
    param,
    grad,
    step,
    exp_avg=state(),
    exp_avg_sq=state(non_negative=True),
    mu_product=carry(1),
    lr=2e-3,
    beta1=0.9,
):
    mu, next_mu = (beta1 * (1 - 0.5 * 0.96 ** (t * 4e-3)) for t in (step, step + 1))
    mu_product = mu_product * mu
    m = beta1 * exp_avg + (1 - beta1) * grad
    v = 0.999 * exp_avg_sq + (1 - 0.999) * grad * grad
    ahead = next_mu * m / (1 - mu_product * next_mu) + (1 - mu) * grad / (1 - mu_product)
    new = {"exp_avg": m, "exp_avg_sq": v, "mu_product": mu_product}
    return param - lr * ahead / (sqrt(v / (1 - 0.999**step)) + 1e-8), new


@rule
def oddities(
    param,
    grad,
    state_resolution,
    trail=state(initial=2),
    *,
    rate=number(0.5, 'A "rate" \\n %s é.', above=0, max=1),
    trailing=flag(True, "Whether to trail."),
):
    """No lr, a flag that is on, and a slot that never changes."""
    return param - rate * where(trailing, trail, grad) + state_resolution, {"trail": trail}


ALL = (traced_adam, traced_sgd, traced_adagrad, traced_nadam, oddities)
