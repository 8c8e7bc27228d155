"""Trains a small byte-level transformer in JAX, with bf16 weights and sharded 8-bit state."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import liboptim.jax

BYTES, CONTEXT, WIDTH, HEADS, LAYERS = 256, 64, 128, 4, 2
BATCH, PEAK_LR = 16, 5e-3


def initial_weights(rng: np.random.Generator) -> dict[str, Any]:
    def normal(*shape: int) -> Any:
        return rng.normal(0, 0.03, shape).astype(jnp.bfloat16)

    blocks = {
        "qkv": normal(LAYERS, WIDTH, 3 * WIDTH),
        "mix": normal(LAYERS, WIDTH, WIDTH),
        "up": normal(LAYERS, WIDTH, 4 * WIDTH),
        "down": normal(LAYERS, 4 * WIDTH, WIDTH),
    }
    return {"bytes": normal(BYTES, WIDTH), "places": normal(CONTEXT, WIDTH), "blocks": blocks}


def block(x: Array, weights: dict[str, Array]) -> tuple[Array, None]:
    qkv = (jax.nn.standardize(x) @ weights["qkv"]).reshape(*x.shape[:2], 3 * HEADS, -1)
    query, key, value = jnp.split(qkv, 3, axis=2)
    attended = jax.nn.dot_product_attention(query, key, value, is_causal=True)
    x += attended.reshape(x.shape) @ weights["mix"]
    return x + jax.nn.gelu(jax.nn.standardize(x) @ weights["up"]) @ weights["down"], None


def loss_of(weights: dict[str, Any], text: Array) -> Array:
    """The mean cross-entropy of each byte, given those before it."""
    x = (weights["bytes"][text[:, :-1]] + weights["places"]).astype(jnp.float32)
    x, _ = jax.lax.scan(block, x, weights["blocks"])
    logits = jax.nn.standardize(x) @ weights["bytes"].T
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, text[:, 1:]))


def parse_arguments() -> tuple[argparse.Namespace, bytes, liboptim.jax.TpuProfile]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="any file (default: Python's manual)")
    add("--steps", type=int, default=300)
    add("--version", default="v5e", help="of the TPU; without one, CPU devices stand in")
    add("--cores", type=int, default=2)
    add("--strategy", choices=["parameters", "gradients_and_state", "all"], default="all")
    args = parser.parse_args()
    try:
        text = args.text.read_bytes() if args.text else "".join(topics.values()).encode()
        profile = liboptim.jax.TpuProfile(args.version, args.cores)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if len(text) < 20 * CONTEXT or args.steps < 1:
        parser.error(f"it takes at least {20 * CONTEXT} bytes of text, and one step")
    return args, text, profile


def main() -> None:
    args, text, profile = parse_arguments()
    jax.config.update("jax_num_cpu_devices", profile.devices)
    rng = np.random.default_rng(0)
    training, held_out = np.split(np.frombuffer(text, np.uint8), [len(text) * 9 // 10])
    batch = max(BATCH // profile.devices, 1) * profile.devices

    def sample(source: Any) -> Any:
        starts = rng.integers(len(source) - CONTEXT, size=(batch, 1))
        return source[starts + np.arange(CONTEXT + 1)].astype(np.int32)

    rate = optax.warmup_cosine_decay_schedule(0, PEAK_LR, args.steps // 10, args.steps)
    decays = {"bytes": False, "places": False, "blocks": True}
    optimizer = liboptim.jax.adamw(rate, beta2=0.95, mask=decays, max_grad_norm=1.0, state_bits=8)
    weights = initial_weights(rng)
    plan = profile.shardings(args.strategy, weights, jax.eval_shape(optimizer.init, weights))
    weights = jax.device_put(weights, plan.params)
    state = jax.jit(optimizer.init, out_shardings=plan.state)(weights)

    def train(weights: Any, state: Any, text: Array) -> tuple[Any, Any, Array]:
        loss, grads = jax.value_and_grad(loss_of)(weights, text)
        grads = jax.lax.with_sharding_constraint(grads, plan.grads)
        updates, state = optimizer.update(grads, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    step = jax.jit(
        train,
        in_shardings=(plan.params, plan.state, plan.batch),
        out_shardings=(plan.params, plan.state, None),
        donate_argnums=(0, 1),
    )
    print(f"On {profile.devices} {jax.default_backend()} devices\nstep    loss  gradient norm")
    for number in range(1, args.steps + 1):
        weights, state, loss = step(weights, state, sample(training))
        if number in (1, args.steps) or number % 50 == 0:
            print(f"{number:4}  {loss:.4f}  {state.grad_norm:13.3f}", flush=True)
    print(f"Held-out loss: {jax.jit(loss_of)(weights, sample(held_out)):.4f}")


if __name__ == "__main__":
    main()
