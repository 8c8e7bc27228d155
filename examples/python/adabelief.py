"""AdaBelief (Zhuang et al., 2020), which liboptim does not ship, from formula to trained model.

Needs optimc on PATH, and scikit-learn for its digits.
"""

import tempfile

import numpy as np
from sklearn.datasets import load_digits

import liboptim
from liboptim.compiler import Value, number, rule, sqrt, state


@rule
def adabelief(
    param: Value,
    grad: Value,
    step: Value,
    m: Value = state(),
    s: Value = state(non_negative=True),
    lr: Value = number(1e-3, "Learning rate.", min=0),
    beta1: Value = number(0.9, "Decay of the mean.", min=0, below=1),
    beta2: Value = number(0.999, "Decay of the variance.", min=0, below=1),
    eps: Value = number(1e-16, "Added to the variance and the denominator.", min=0),
) -> tuple[Value, dict[str, Value]]:
    m = beta1 * m + (1 - beta1) * grad
    s = beta2 * s + (1 - beta2) * (grad - m) ** 2 + eps
    m_hat, s_hat = m / (1 - beta1**step), s / (1 - beta2**step)
    return param - lr * m_hat / (sqrt(s_hat) + eps), {"m": m, "s": s}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        liboptim.load_pack(adabelief.compile(folder, "--formats", "f32,state8", "--gpus", "none"))

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    weights = np.zeros((64, 10), np.float32)
    opt = liboptim.Optimizer(
        "adabelief", [weights], lr=0.02, max_grad_norm=1.0, state_bits=8, min_quantized_size=0
    )
    train, held_out = slice(0, 1400), slice(1400, None)
    for _ in range(300):
        odds = np.exp(images[train] @ weights)
        errors = (
            odds / odds.sum(axis=1, keepdims=True) - np.eye(10, dtype=np.float32)[labels[train]]
        )
        opt.step([images[train].T @ errors / len(errors)])
    guesses = (images[held_out] @ weights).argmax(axis=1)
    print(f"held-out accuracy: {np.mean(guesses == labels[held_out]):.1%}")


if __name__ == "__main__":
    main()
