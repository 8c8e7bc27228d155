"""Trains a two-layer NumPy network to read scikit-learn's handwritten digits."""

import argparse

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import liboptim

Floats = NDArray[np.float32]
Weights = dict[str, Floats]

PIXELS, HIDDEN, CLASSES = 64, 128, 10
BATCH, LR = 32, 0.01


def initial_weights(rng: np.random.Generator) -> Weights:
    return {
        "w1": rng.standard_normal((PIXELS, HIDDEN), np.float32) * (2 / PIXELS) ** 0.5,
        "b1": np.zeros(HIDDEN, np.float32),
        "w2": rng.standard_normal((HIDDEN, CLASSES), np.float32) * HIDDEN**-0.5,
        "b2": np.zeros(CLASSES, np.float32),
    }


def forward(weights: Weights, images: Floats) -> tuple[Floats, Floats]:
    """The hidden layer, and the log-probability of each class."""
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    logits = hidden @ weights["w2"] + weights["b2"]
    return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def backward(weights: Weights, images: Floats, labels: NDArray[np.int64]) -> tuple[float, Weights]:
    """The mean cross-entropy, and its gradients."""
    hidden, log_probs = forward(weights, images)
    targets = np.eye(CLASSES, dtype=np.float32)[labels]
    d_logits = (np.exp(log_probs) - targets) / len(images)
    d_hidden = (d_logits @ weights["w2"].T) * (hidden > 0)
    return -float(np.vdot(targets, log_probs)) / len(images), {
        "w1": images.T @ d_hidden,
        "b1": d_hidden.sum(axis=0),
        "w2": hidden.T @ d_logits,
        "b2": d_logits.sum(axis=0),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args().epochs

    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, random_state=0
    )
    rng = np.random.default_rng(0)
    weights = initial_weights(rng)
    optimizer = liboptim.Optimizer("adamw", weights, lr=LR, max_grad_norm=1.0)

    print("epoch    loss  test accuracy")
    for epoch in range(1, epochs + 1):
        optimizer.set_options(lr=LR * (1 - (epoch - 1) / epochs))
        losses = []
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            loss, grads = backward(weights, images[batch], labels[batch])
            optimizer.step(grads)  # Clips, and updates the arrays of `weights` in place.
            losses.append(loss)
        accuracy = np.mean(forward(weights, test_images)[1].argmax(axis=1) == test_labels)
        print(f"{epoch:5}  {np.mean(losses):.4f}  {accuracy:13.1%}")

    microseconds = optimizer.stats()["mean_seconds"] * 1e6
    print(f"A step took {microseconds:.1f} µs, on the {liboptim.info()['kernels']} kernels.")


if __name__ == "__main__":
    main()
