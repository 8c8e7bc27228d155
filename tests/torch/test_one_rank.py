"""The distributed features on one rank, which is all that NCCL allows on one GPU."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from twins import DEVICE

from liboptim.torch import AdamW
from liboptim.torch.distributed import CompressionState, ZeroRedundancyOptimizer, compression_hook

OPTIONS = {"lr": 0.01, "max_grad_norm": 0.1, "state_bits": 8}


@pytest.fixture(scope="module", autouse=True)
def one_rank():
    with pytest.MonkeyPatch.context() as patch:
        for backend in ("GLOO", "NCCL"):
            patch.setenv(f"{backend}_SOCKET_IFNAME", "lo")
        backend = "nccl" if DEVICE == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        yield
        dist.destroy_process_group()


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(67, 129), nn.Tanh(), nn.Linear(129, 65))


def train(model, opt, steps=3):
    for step in range(steps):
        opt.zero_grad()
        model(torch.arange(8 * 67.0).add(step).sin().view(8, 67)).square().mean().backward()
        opt.step()


def weights_of(model):
    return [getattr(p, "full_tensor", p.detach)() for p in model.parameters()]


def assert_trains_as_alone(wrapped, opt, alone, **options):
    train(alone, AdamW(alone.parameters(), **OPTIONS | options))
    train(wrapped, opt)
    assert opt.last_step.grad_norm > OPTIONS["max_grad_norm"]
    torch.testing.assert_close(weights_of(wrapped), weights_of(alone))


def test_ddp_with_its_gradients_as_views_of_a_bucket(model):
    ddp = DistributedDataParallel(copy.deepcopy(model), gradient_as_bucket_view=True)
    assert_trains_as_alone(ddp, AdamW(ddp.parameters(), **OPTIONS), model)
    assert any(param.grad.data_ptr() % 16 for param in ddp.parameters())


def test_zero(model):
    ddp = DistributedDataParallel(copy.deepcopy(model))
    wide = {"state_bits": 32}  # It numbers the parameters otherwise, and so draws other noise.
    zero = ZeroRedundancyOptimizer(ddp.parameters(), AdamW, **OPTIONS | wide)
    assert_trains_as_alone(ddp, zero, model, **wide)


def test_compressed_gradients_are_within_one_code_of_the_real_ones(model):
    ddp, compression = DistributedDataParallel(copy.deepcopy(model)), CompressionState(bits=8)
    ddp.register_comm_hook(compression, compression_hook)
    for each in (ddp, model):
        train(each, torch.optim.SGD(each.parameters(), lr=0), steps=1)
    sent, real = ([param.grad for param in each.parameters()] for each in (ddp, model))
    torch.testing.assert_close(
        sent, real, rtol=0, atol=max(g.abs().max().item() for g in real) / 127
    )
    assert not torch.equal(sent[0], real[0])


def test_fsdp_shares_its_norm_and_resumes_from_a_distributed_checkpoint(model, tmp_path):
    def start():
        sharded = fully_shard(copy.deepcopy(model), mesh=init_device_mesh(DEVICE, (1,)))
        opt = AdamW(sharded.parameters(), **OPTIONS)
        opt.share_norms(dist.group.WORLD)
        return sharded, opt

    def state_of(run):
        return dict(zip(("model", "optimizer"), get_state_dict(*run), strict=True))

    first, second = start(), start()
    assert_trains_as_alone(*first, model)
    dcp.save(state_of(first), checkpoint_id=tmp_path)
    dcp.load(state := state_of(second), checkpoint_id=tmp_path)
    set_state_dict(*second, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    for run in (first, second):
        train(*run)
    torch.testing.assert_close(weights_of(second[0]), weights_of(first[0]), rtol=0, atol=0)
