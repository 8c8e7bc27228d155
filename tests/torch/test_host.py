"""What liboptim takes from the process around it: PyTorch's threads, and the working folder."""

import json
import os
import sys

import pytest
import torch

from commands import run
from liboptim.torch import AdamW

CPUS = sorted(os.sched_getaffinity(0))
UNSET = dict.fromkeys(["LIBOPTIM_NUM_THREADS", "OMP_NUM_THREADS", "OMP_PROC_BIND", "OMP_PLACES"])

# `started(call)` gives the threads that a call leaves behind, once PyTorch has all of its own.
PRELUDE = """
import json, os, torch, liboptim
from liboptim.torch import AdamW, clip_grad_norm_

param = torch.nn.Parameter(torch.ones(1 << 20))
param.grad = torch.ones(1 << 20)
opt = AdamW([param], state_bits=8)

def started(call):
    param.sum()
    before = set(os.listdir("/proc/self/task"))
    call()
    return sorted(map(int, set(os.listdir("/proc/self/task")) - before))
"""


def printed_by(code, first="", **variables):
    return json.loads(run(sys.executable, "-c", first + PRELUDE + code, **UNSET | variables))


def test_every_call_takes_pytorchs_count_until_liboptim_has_its_own():
    workers = printed_by("""
def workers(count, call):
    torch.set_num_threads(count)
    return len(started(call))

print([
    workers(1, opt.step),
    workers(3, opt.step),
    workers(4, lambda: clip_grad_norm_(param, 1)),
    workers(5, lambda: liboptim.encode(param.grad, "q8")),
    workers(6, lambda: opt.read_state(param)),
    workers(7, lambda: (liboptim.set_num_threads(2), opt.step())),
    workers(8, opt.step),
])""")
    assert workers == [0, 2, 3, 4, 5, 1, 0]


def test_liboptims_variable_comes_before_pytorchs_count():
    code = "print([torch.get_num_threads(), len(started(opt.step))])"
    assert printed_by(code, OMP_NUM_THREADS=1, LIBOPTIM_NUM_THREADS=3) == [1, 2]


@pytest.mark.parametrize("given", [CPUS, CPUS[-1:]], ids=["all", "taskset"])
def test_workers_have_the_cpus_of_the_process_when_openmp_binds_the_main_thread(given):
    code = """
import time
(worker,) = started(opt.step)
while open(f"/proc/self/task/{worker}/stat").read().split()[2] != "S":  # It has begun to run.
    time.sleep(0.01)
print([len(os.sched_getaffinity(0)), sorted(os.sched_getaffinity(worker))])"""
    first = f"import os; os.sched_setaffinity(0, {given})"
    bound = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "LIBOPTIM_NUM_THREADS": 2}
    assert printed_by(code, first, **bound) == [1, given]


def test_the_default_count_is_that_of_the_process_when_openmp_binds_the_main_thread():
    code = "import torch, liboptim; print(liboptim.info()['num_threads'])"
    assert int(run(sys.executable, "-c", code, **UNSET | {"OMP_PROC_BIND": "true"})) == len(CPUS)


def test_a_relative_offload_dir_outlasts_chdir(tmp_path, monkeypatch):
    (tmp_path / "state").mkdir()
    monkeypatch.chdir(tmp_path)
    param = torch.nn.Parameter(torch.ones(100))
    param.grad = torch.ones(100)
    opt = AdamW([param], betas=(0.5, 0.9), offload="disk", offload_dir="state", min_offload_bytes=0)
    opt.step()
    monkeypatch.chdir("state")
    assert opt.state_dict()["state"][0]["exp_avg"].tolist() == [0.5] * 100
