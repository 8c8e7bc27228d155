"""DTensor parameters: FSDP2, with replicas too, and tensor parallelism."""

import math

import pytest
import torch
import torch.distributed as dist
from jobs import assert_same_training, loss_of, net, sharded, train, train_stock, weights, whole
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import Parameter

from liboptim.torch import SGD, AdamW
from ranks import counting, on_ranks


def assert_matches_one_process(model, **options):
    reference = net()
    opt = AdamW(model.parameters(), max_grad_norm=0.5, accumulation_steps=2, **options)
    results = train(model, opt, range(8))
    norms = train_stock(reference, 4, 0.5, accumulate=2)
    assert min(norms) > 0.5
    assert [result.grad_norm for result in results[1::2]] == pytest.approx(norms, rel=1e-5)
    assert_same_training(model, reference)
    assert {float(entry["step"]) for entry in opt.state.values()} == {4}


@pytest.mark.parametrize("ranks", [2, 3])
def test_uneven_and_empty_shards_train_as_one_process_does(ranks):
    def body(rank):
        model = sharded(net())
        assert_matches_one_process(model, loss_scale="dynamic")
        return model.one_row.weight.to_local().numel()

    assert on_ranks(ranks, body)[:2] == [65 * 64, 0]


def test_replicas_of_a_shard_count_once():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
        assert_matches_one_process(sharded(net(), mesh))

    on_ranks(4, body)


def test_a_plain_parameter_beside_shards_counts_once():
    def body(rank):
        model = net()
        model.gains.register_post_accumulate_grad_hook(
            lambda param: dist.all_reduce(param.grad.div_(2))
        )
        assert_matches_one_process(sharded(model, ignored_params={model.gains}))

    on_ranks(2, body)


def test_one_all_reduce_an_update_and_none_if_no_option_needs_the_norm():
    def body(rank):
        model = sharded(net())
        groups = [{"params": [param]} for param in model.parameters()]
        opt = AdamW(groups, max_grad_norm=1, loss_scale="dynamic", accumulation_steps=2)
        with counting("all_reduce") as calls:
            train(model, opt, range(5))
            assert calls.call_count == 2
            assert opt.flush().status == "applied"
            assert calls.call_count == 3
            opt.set_options(max_grad_norm=None, loss_scale=None)
            assert train(model, opt, range(2))[-1].status == "applied"
            assert calls.call_count == 3

    on_ranks(2, body)


@pytest.mark.parametrize(("bad", "reason"), [(math.inf, "inf"), (math.nan, "nan")])
def test_an_overflow_in_one_shard_skips_the_step_everywhere(bad, reason):
    def body(rank):
        model = sharded(net())
        opt = AdamW(model.parameters(), loss_scale="dynamic")
        train(model, opt, range(1))
        before = weights(model)
        opt.scale(loss_of(model, 1)).backward()
        if rank == 1:
            model.gains.grad.to_local()[-1] = bad
        opt.step()
        assert (opt.last_step.status, opt.last_step.reason) == ("skipped", reason)
        assert opt.loss_scale == 32768
        assert torch.equal(weights(model), before)

    on_ranks(2, body)


@pytest.mark.parametrize("bits", [8, 4])
def test_low_bit_shards_are_as_near_full_width_as_one_process_is(bits, tmp_path):
    def body(rank):
        def run(model, alone=False, **options):
            opt = AdamW(model.parameters(), max_grad_norm=0.5, **options)
            train(model, opt, range(6), alone=alone)
            return weights(model), opt

        exact, _ = run(net(), alone=True)
        single, one = run(net(), alone=True, state_bits=bits)
        shards, opt = run(sharded(net()), state_bits=bits)
        assert 0 < (shards - exact).norm() < 1.2 * (single - exact).norm()
        assert opt.stats()["state_bytes"] < 0.7 * one.stats()["state_bytes"]

        on_disk = {"offload": "disk", "offload_dir": str(tmp_path), "min_offload_bytes": 0}
        offloaded, opt = run(sharded(net()), state_bits=bits, **on_disk)
        assert torch.equal(offloaded, shards)
        assert opt.offload_stats()["disk_bytes"] > 0

    on_ranks(2, body)


def test_begun_steps_and_evicted_gradients_give_the_same_bits():
    def body(rank):
        plain, model = sharded(net()), sharded(net())
        train(plain, AdamW(plain.parameters(), max_grad_norm=0.5), range(3))
        opt = AdamW(model.parameters(), max_grad_norm=0.5)
        opt.evict_grads()
        for number in range(3):
            loss_of(model, number).backward()
            assert model.gains.grad is None
            opt.begin_step()
            opt.wait()
        assert torch.equal(weights(model), weights(plain))

    on_ranks(2, body)


def test_parameters_may_be_sharded_after_the_optimizer_has_seen_them():
    def body(rank):
        model, reference = net(), net()
        opt = AdamW(model.parameters(), max_grad_norm=0.5)
        opt.load_state_dict(opt.state_dict())  # As accelerate does.
        opt.param_groups[0]["params"] = list(sharded(model).parameters())
        train(model, opt, range(2))
        train_stock(reference, 2, 0.5)
        assert_same_training(model, reference)

    on_ranks(2, body)


def spread(values, mesh, *placements):
    return distribute_tensor(values, mesh, placements, src_data_rank=None)


def test_a_gradient_that_is_still_a_sum_is_summed_and_other_meshes_stay_apart():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("jobs", "tensor"))["tensor"]
        size = 1.0 + rank // 2
        columns = Parameter(spread(torch.zeros(2, 2), mesh, Shard(1)))
        copied = Parameter(spread(torch.zeros(1), mesh, Replicate()))
        columns.grad = spread(torch.full((2, 2), 2 * size), mesh, Shard(1))
        copied.grad = DTensor.from_local(torch.tensor([size * (1 + rank % 2)]), mesh, [Partial()])
        opt = SGD([columns, copied], lr=1, max_grad_norm=1)
        opt.step()
        assert opt.last_step.grad_norm == pytest.approx(5 * size)
        assert float(whole(copied)) == pytest.approx(-0.6)

    on_ranks(4, body)


def test_tensor_parallelism_under_fsdp_trains_as_one_process_does():
    def body(rank):
        def mlp():
            torch.manual_seed(0)
            return nn.Sequential(nn.Linear(64, 68), nn.Tanh(), nn.Linear(68, 1), nn.Tanh())

        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        model = fully_shard(parallelize_module(mlp(), mesh["tensor"], plan), mesh=mesh["data"])
        opt, reference, norms = AdamW(model.parameters(), max_grad_norm=0.5), mlp(), []
        for number in range(3):
            loss_of(model, number, alone=True).backward()
            opt.step()
            opt.zero_grad()
            norms.append(opt.last_step.grad_norm)
        assert norms == pytest.approx(train_stock(reference, 3, 0.5), rel=1e-5)
        assert_same_training(model, reference)

    on_ranks(4, body)


def test_a_power_budget_is_refused_since_ranks_would_choose_different_widths():
    def body(rank):
        model = sharded(net())
        with pytest.raises(ValueError, match="power_budget"):
            train(model, AdamW(model.parameters(), power_budget=1), [0])

    on_ranks(2, body)


def test_stages_of_a_pipeline_can_share_their_norms():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stages", "shards"))
        param = Parameter(spread(torch.zeros(4), mesh["shards"], Shard(0)))
        param.grad = spread(torch.full([4], [1.5, 2.0][rank // 2]), mesh["shards"], Shard(0))
        opt = SGD([param], max_grad_norm=1)
        opt.share_norms(mesh.get_group("stages"))
        with pytest.raises(ValueError, match="lacks rank"):
            opt.step()
        opt.share_norms(dist.group.WORLD)
        assert opt.measure() == pytest.approx([5])

    on_ranks(4, body)


def test_state_and_master_weights_are_read_and_written_as_dtensors(tmp_path):
    def body(rank):
        model = sharded(net(torch.bfloat16))
        opt, param = AdamW(model.parameters(), state_bits=16), model.ragged.weight
        train(model, opt, range(1))
        values = torch.randn(65, 67, generator=torch.Generator().manual_seed(1))
        opt.write_master(param, spread(values, param.device_mesh, Replicate()))
        opt.write_state(param, "exp_avg", spread(values, param.device_mesh, Shard(0)))
        assert torch.equal(whole(opt.read_master(param)), values)
        assert torch.equal(whole(opt.read_state(param)["exp_avg"]), values.bfloat16().float())
        with pytest.raises(TypeError, match=r"torch\.distributed\.checkpoint"):
            opt.save(tmp_path / "file")
        with pytest.raises(TypeError, match="DTensor"):
            opt.park(param)

    on_ranks(2, body)
