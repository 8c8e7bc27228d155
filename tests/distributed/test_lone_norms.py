"""Shards that are plain tensors: their norm is the whole model's, or is refused."""

import copy

import pytest
import torch
import torch.distributed as dist
from jobs import loss_of, net, sharded
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from liboptim.torch import SGD, clip_grad_norm_
from ranks import on_ranks


def true_norm(model, loss):
    loss.backward()
    return float(nn.utils.get_total_norm([param.grad for param in model.parameters()]))


@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp1_is_refused_until_its_group_is_given(use_orig_params, tmp_path):
    def body(_):
        model = FullyShardedDataParallel(
            net(), device_id=torch.device("cpu"), use_orig_params=use_orig_params
        )
        opt = SGD(model.parameters())
        loss_of(model, 0).backward()
        for option in ({"max_grad_norm": 1}, {"max_group_norm": 1}, {"skip_nonfinite": True}):
            with pytest.raises(ValueError, match=r"FSDP1.*share_norms"):
                SGD(model.parameters(), **option).step()
        with pytest.raises(TypeError, match="shards"):
            clip_grad_norm_(model.parameters(), 1.0)
        opt.step()  # With no norm, there is nothing to join.
        with pytest.raises(TypeError, match="shards"):
            opt.save(tmp_path / "saved")
        opt.set_options(max_grad_norm=1)
        opt.share_norms(dist.group.WORLD)
        opt.step()
        return opt.last_step.grad_norm

    norms, whole = on_ranks(2, body), in_a_child(lambda: net())
    assert norms == pytest.approx([whole] * 2, rel=1e-5)


@pytest.mark.filterwarnings("ignore:The `NO_SHARD` sharding strategy is deprecated")
def test_whole_copies_under_fsdp1_share_norms_with_nobody():
    def body(rank):
        model = FullyShardedDataParallel(
            net(), device_id=torch.device("cpu"), sharding_strategy=ShardingStrategy.NO_SHARD
        )
        opt = SGD(model.parameters(), max_grad_norm=1)
        loss_of(model, 0).backward()
        with pytest.raises(ValueError, match="NO_SHARD, this rank alone"):
            opt.step()
        opt.share_norms(dist.new_subgroups(1)[0])
        opt.step()
        return opt.last_step.grad_norm

    assert on_ranks(2, body) == pytest.approx([in_a_child(net)] * 2, rel=1e-5)


def test_ranks_that_weigh_a_window_differently_are_refused():
    def body(rank):
        model = sharded(net())
        opt = SGD(model.parameters(), max_grad_norm=1)
        loss_of(model, 0).backward()
        opt.step(weight=rank + 1)  # Alone, it is its own mean.
        opt.set_options(accumulation_steps=2)
        opt.step(weight=0.1)
        with pytest.raises(ValueError, match="different weights"):
            opt.step(weight=1000 + rank)
        opt.discard()
        for weight in (0.1, 1000):
            opt.step(weight=weight)
        assert opt.last_step.status == "applied"

    on_ranks(3, body)


def in_a_child(make_model, loss=lambda model: loss_of(model, 0, alone=True)):
    """A backward pass here would keep later tests from forking."""
    return on_ranks(1, lambda _: true_norm(model := make_model(), loss(model)))[0]


def test_tensor_parallelism_under_ddp_has_the_true_norm():
    def make_model():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(8, 6), nn.Linear(6, 4), nn.LayerNorm(4))

    def loss(model):
        return model(torch.arange(16.0).view(2, 8).sin()).exp().sum()

    def body(_):
        mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
        plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
        model = parallelize_module(make_model(), mesh["tp"], plan)
        model = DistributedDataParallel(model, device_mesh=mesh["dp"])
        opt = SGD(model.parameters(), max_grad_norm=1)
        loss(model).backward()
        opt.step()
        return opt.last_step.grad_norm

    assert on_ranks(2, body) == pytest.approx([in_a_child(make_model, loss)] * 2, rel=1e-5)


def test_pytorchs_zero_does_not_clip_by_one_ranks_tensors():
    def body(_):
        model = DistributedDataParallel(net())
        opt = ZeroRedundancyOptimizer(model.parameters(), SGD, lr=0.1, max_group_norm=1.0)
        loss_of(model, 0).backward()
        with pytest.raises(ValueError, match=r"liboptim\.torch\.distributed"):
            opt.step()

    on_ranks(2, body)


def test_a_copy_must_share_its_norms_again():
    def body(rank):
        opt = SGD([nn.Parameter(torch.zeros(1))], max_grad_norm=1)
        opt.share_norms(dist.group.WORLD)
        opt = copy.deepcopy(opt)
        opt.param_groups[0]["params"][0].grad = torch.tensor([3.0 + rank])
        with pytest.raises(ValueError, match="copy"):
            opt.step()
        opt.share_norms(dist.group.WORLD)
        opt.step()
        return opt.last_step.grad_norm

    assert on_ranks(2, body) == [5, 5]
