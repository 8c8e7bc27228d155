import os
import subprocess
import sys

import liboptim

TRAIN = """
import hashlib, itertools
import ml_dtypes, numpy as np, liboptim

digest = hashlib.sha256()
rules = {"adamw": {}, "sgd": {"momentum": 0.9}, "rmsprop": {"centered": True}}
dtypes = (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)
for rule, dtype, state, master in itertools.product(rules, dtypes, (32, 16, 8, 4), (32, 24, 16)):
    random = np.random.default_rng(1)
    weight = random.normal(size=4201).astype(dtype)
    opt = liboptim.Optimizer(
        rule, [weight], max_grad_norm=10.0, state_bits=state, master_bits=master, **rules[rule]
    )
    for _ in range(3):
        digest.update(repr(opt.step([random.normal(size=4201).astype(dtype)]).grad_norm).encode())
    digest.update(weight.tobytes())
print(liboptim.info()["kernels"], digest.hexdigest())
"""


def test_every_kernel_set_gives_the_same_bits():
    digests = set()
    for name in liboptim.info()["available_kernels"]:
        output = subprocess.check_output(
            [sys.executable, "-c", TRAIN], env={**os.environ, "LIBOPTIM_KERNELS": name}, text=True
        )
        used, digest = output.split()
        assert used == name
        digests.add(digest)
    assert len(digests) == 1
