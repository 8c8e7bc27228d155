"""Ranks take turns at Muon's matrices, and the step is that of a single process."""

import copy
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from jobs import assert_same_on_all_ranks, loss_of, net, sharded, train, weights, whole
from test_distributed_checkpoints import RUN, assert_same, everything, load, on_disk, save
from torch.distributed.checkpoint.state_dict import StateDictOptions
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn import Parameter
from torch.nn.parallel import DistributedDataParallel

from liboptim.torch import Muon, param_groups
from liboptim.torch.distributed import ZeroRedundancyOptimizer
from ranks import counting, on_ranks

GROUPS = [
    ([(7, 4), (1, 7), (7, 4), (5, 1), (70, 67), (8, 3, 3, 2)], {}),
    ([(4, 5, 6), (1, 6, 5)], {"stacked": True}),
    ([(9, 10)], {"row_splits": 3, "column_splits": 2}),
    ([(5,), (3, 4)], {"rule": "adamw"}),
]


def spreading(shape, placements):
    mesh = init_device_mesh("cpu", shape)

    def spread(tensor):
        fitting = [Replicate() if getattr(p, "dim", 0) >= tensor.ndim else p for p in placements]
        return distribute_tensor(tensor, mesh, fitting, src_data_rank=None)

    return spread


def stepped(spread=torch.clone, groups=GROUPS, prepare=lambda opt: None, steps=3, **options):
    """The whole weights, after steps on the same gradients in every process."""
    torch.manual_seed(0)
    params = [[Parameter(spread(torch.randn(shape))) for shape in shapes] for shapes, _ in groups]
    given = [{"params": own, **group[1]} for own, group in zip(params, groups, strict=True)]
    opt, every = Muon(given, lr=0.1, **options), [param for own in params for param in own]
    prepare(opt)
    for step in range(steps):
        for number, param in enumerate(every):
            param.grad = None if (step, number) == (1, 0) else spread(torch.randn(param.shape))
        opt.step()
    return [*map(whole, every)]


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def by_pytorch(opt):
    opt.use_products(torch.float32, "cpu")


def shared(opt):
    opt.share_matrices(dist.group.WORLD)


@contextmanager
def counting_matrices():
    """By their shorter side, those that PyTorch's products work on."""
    counts, baddbmm = Counter(), torch.baddbmm

    def noting(*operands, out, beta, alpha):
        counts[out.shape[1]] += len(out) * (beta == 0)
        baddbmm(*operands, out=out, beta=beta, alpha=alpha)

    done = Counter()
    with mock.patch.object(torch, "baddbmm", noting):
        yield done
    done.update({size: count // 5 for size, count in counts.items() if count})


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_layout_steps_as_one_process_does_to_the_bit(ranks):
    def body(_):
        for placement in (Shard(0), Shard(1), Shard(2), Replicate()):
            spread = spreading((ranks,), [placement])
            for options in ({}, {"accumulation_steps": 2, "steps": 4}):
                assert_equal(stepped(spread, **options), stepped(**options))
            clipped = {"max_grad_norm": 0.5}  # The norm is summed in another order.
            torch.testing.assert_close(stepped(spread, **clipped), stepped(**clipped))
            in_f64 = stepped(lambda tensor, spread=spread: spread(tensor.double()))
            assert_equal(in_f64, stepped(torch.Tensor.double))

    on_ranks(ranks, body)


def test_two_axes_of_a_mesh_can_split_or_replicate():
    def body(_):
        for first in (Replicate(), Shard(1), Shard(0)):
            assert_equal(stepped(spreading((2, 2), [first, Shard(0)])), stepped())
        as_fsdp_over_tp = spreading((2, 2), [_StridedShard(0, split_factor=2), Shard(0)])
        groups = [([(8, 5), (12, 20), (7, 4)], {})]
        assert_equal(stepped(as_fsdp_over_tp, groups), stepped(groups=groups))

    on_ranks(4, body)


def test_a_shard_that_is_not_one_block_is_refused():
    def body(_):
        with pytest.raises(ValueError, match="one block"):
            stepped(spreading((2,), [_StridedShard(0, split_factor=2)]), [([(8, 5)], {})])

    on_ranks(2, body)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("is_sharded", [False, True])
def test_each_rank_does_its_share(ranks, is_sharded):
    def body(_):
        spread = spreading((ranks,), [Shard(1)]) if is_sharded else torch.clone
        # Taking simple turns would give one of two ranks both stacks.
        groups = [([(8, 6), (4, 5)] * 6, {}), ([(3, 9, 9), (9, 9)] * ranks, {"stacked": True})]
        with counting_matrices() as done:
            stepped(spread, groups, lambda opt: (by_pytorch(opt), shared(opt)), steps=1)
        return done

    done = on_ranks(ranks, body)
    assert sum(done, Counter()) == {9: 4 * ranks, 6: 6, 4: 6}
    work = [9 * 9 * own[9] + 8 * 6 * own[6] + 4 * 5 * own[4] for own in done]
    assert max(work) - min(work) <= 4 * 5


def test_a_stack_that_is_split_between_its_matrices_goes_nowhere():
    def body(_):
        groups = [([(5, 6, 4), (1, 6, 4)], {"stacked": True})]
        with counting("batch_isend_irecv") as calls, counting_matrices() as done:
            stepped(spreading((2,), [Shard(0)]), groups, by_pytorch, steps=1)
        return calls.call_count, done[4]

    assert on_ranks(2, body) == [(0, 4), (0, 2)]


def test_matrices_of_several_waves_step_as_in_one_process():
    groups = [([(3, 4_200_000)] * 3 + [(6, 4)] * 3, {"ns_steps": 1})]

    def body(_):
        with counting("batch_isend_irecv") as calls:
            ours = stepped(spreading((2,), [Shard(0)]), groups, steps=1)
        assert calls.call_count > 2
        assert all(map(torch.equal, ours, stepped(groups=groups, steps=1)))

    on_ranks(2, body)


@pytest.mark.parametrize("ranks", [2, 3])
def test_replicas_that_share_step_as_one_process_does_to_the_bit(ranks, tmp_path):
    def body(_):
        narrow = {"state_bits": 8, "max_grad_norm": 0.5, **on_disk(tmp_path)}
        for options in ({}, narrow):
            with counting("batch_isend_irecv") as calls:
                assert_equal(stepped(prepare=shared, **options), stepped(**options))
            assert calls.call_count == 3  # The results of each step.

    on_ranks(ranks, body)


def test_replicas_share_within_their_group_and_with_their_neighbours():
    def body(rank):
        pair = [dist.new_group(members) for members in ([0, 2], [1])][rank % 2]
        assert_equal(stepped(prepare=lambda opt: opt.share_matrices(pair)), stepped())
        with mock.patch("liboptim.torch._ranks.MOST_REPLICAS", 2):
            with counting("batch_isend_irecv") as calls:
                assert_equal(stepped(prepare=shared), stepped())
            return calls.call_count

    assert on_ranks(3, body) == [3, 3, 0]


def muon(model, kind=Muon, **options):
    return kind(param_groups(model, rule="muon"), lr=0.02, **options)


def assert_trains_as_alone(model, opt, **options):
    """To the rounding of the gradients, which the iteration magnifies in a matrix of low rank."""
    reference = net()
    train(model, opt, range(4))
    train(reference, muon(reference, **options), range(4), alone=True)
    change = weights(reference) - weights(net())
    assert (weights(model) - weights(reference)).norm() < 1e-3 * change.norm()


@pytest.mark.parametrize("ranks", [2, 3])
def test_fsdp2_trains_as_one_process_does(ranks):
    def body(_):
        model, options = sharded(net()), {"max_grad_norm": 0.5, "accumulation_steps": 2}
        assert_trains_as_alone(model, muon(model, **options), **options)

    on_ranks(ranks, body)


def test_ddp_trains_as_one_process_does_and_a_copy_works_alone():
    def body(rank):
        model = DistributedDataParallel(net())
        opt = muon(model, max_grad_norm=0.5)
        opt.share_matrices(model.process_group)
        assert_trains_as_alone(model, opt, max_grad_norm=0.5)
        assert_same_on_all_ranks(weights(model))

        loss_of(model, 9).backward()
        opt.begin_step()
        opt.wait()
        assert_same_on_all_ranks(weights(model))
        other = copy.deepcopy(opt)
        opt.share_matrices(None)
        with counting("batch_isend_irecv") as calls:
            for each in (opt, other):
                each.step(grads={p: torch.ones_like(p) for p in each.param_groups[0]["params"]})
        assert calls.call_count == 0

    on_ranks(2, body)


def test_zero_gives_each_group_its_rules_defaults_and_resumes():
    options = {"max_grad_norm": 0.5, "weight_decay": 50, "eps": 1e-4}

    def zero(model):
        return muon(model, lambda g, **rest: ZeroRedundancyOptimizer(g, Muon, **rest), **options)

    def body(rank):
        model, resumed = (DistributedDataParallel(net()) for _ in range(2))
        opt, other = zero(model), zero(resumed)
        assert_trains_as_alone(model, opt, **options)
        plain = muon(net(), **options)
        assert [*map(opt.optim.options, range(3))] == [*map(plain.options, range(3))]

        opt.consolidate_state_dict()
        saved = [opt.state_dict() if rank == 0 else None]
        dist.broadcast_object_list(saved)
        resumed.load_state_dict(model.state_dict())
        other.load_state_dict(copy.deepcopy(saved[0]))
        for run in ((model, opt), (resumed, other)):
            train(*run, range(4, 6))
            run[1].eval()
        assert torch.equal(weights(resumed), weights(model))

    on_ranks(2, body)


def test_fsdp1_is_refused():
    def body(_):
        model = FullyShardedDataParallel(
            torch.nn.Linear(4, 4, bias=False), device_id=torch.device("cpu"), use_orig_params=True
        )
        with pytest.raises(ValueError, match="use FSDP2"):
            Muon(model.parameters())
        with pytest.raises(ValueError, match="use FSDP2"):
            param_groups(model, rule="muon")

    on_ranks(2, body)


@pytest.mark.parametrize(("bits", "flatten"), [(32, True), (8, False)])
def test_a_checkpoint_of_mixed_rules_resumes_exactly_and_on_other_ranks(bits, flatten, tmp_path):
    path, how = tmp_path / "saved", StateDictOptions(flatten_optimizer_state_dict=flatten)

    def started():
        model = sharded(net(torch.bfloat16))
        return model, muon(model, state_bits=bits, **RUN)

    def resume(_):
        first, second = started(), started()
        train(*first, range(5))
        save(*first, path, how)
        saved = everything(*first)
        load(*second, path, how)
        for run in (first, second):
            train(*run, range(5, 8))
        assert_same(first, second)
        return saved

    def reshard(_):
        run = started()
        load(*run, path, how)
        loaded = everything(*run)
        assert train(*run, [5])[0].status == "applied"
        return loaded

    saved, loaded = on_ranks(2, resume)[0], on_ranks(3, reshard)[0]
    assert {"momentum_buffer", "exp_avg"} <= {slot for _, slot in saved}
    if bits == 8:  # Other blocks round again.
        saved = {key: value for key, value in saved.items() if key[1] in ("master", "step")}
    assert_equal({key: loaded[key] for key in saved}, saved)
