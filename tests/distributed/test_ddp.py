"""DistributedDataParallel, with exact and with compressed gradients."""

import math
import signal

import pytest
import torch
import torch.distributed as dist
from jobs import (
    assert_same_on_all_ranks,
    assert_same_training,
    loss_of,
    net,
    train,
    train_stock,
    weights,
)
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from liboptim.torch import AdamW
from liboptim.torch.distributed import CompressionState, compression_hook
from ranks import counting, on_ranks


def compressed(model, bits, **options):
    ddp, state = DistributedDataParallel(model, **options), CompressionState(bits=bits)
    ddp.register_comm_hook(state, compression_hook)
    return ddp, state


def test_replicas_train_as_one_process_does_and_exchange_nothing_more():
    def body(rank):
        model, reference = DistributedDataParallel(net(), gradient_as_bucket_view=True), net()
        opt = AdamW(model.parameters(), max_grad_norm=0.5, accumulation_steps=2)
        with counting("all_reduce") as calls:
            results = train(model, opt, range(8))
        assert calls.call_count == 0
        norms = train_stock(reference, 4, 0.5, accumulate=2)
        assert [result.grad_norm for result in results[1::2]] == pytest.approx(norms, rel=1e-5)
        assert_same_training(model, reference)

    on_ranks(2, body)


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_replicas_keep_the_same_bits_under_stochastic_rounding(bits):
    def body(rank):
        model = net(torch.bfloat16)
        before = weights(model)
        model = compressed(model, bits)[0] if bits else DistributedDataParallel(model)
        torch.manual_seed(rank)  # Rounding must not draw from PyTorch's generator.
        opt = AdamW(model.parameters(), max_grad_norm=0.5, state_bits=4, master_bits=16)
        train(model, opt, range(6))
        assert (weights(model) != before).float().mean() > 0.5
        assert_same_on_all_ranks(weights(model))
        assert_same_on_all_ranks(opt.state[model.module.gains]["exp_avg"])

    on_ranks(2, body)


class Gradients(nn.Module):
    """Its gradients are its input."""

    def __init__(self, sizes):
        super().__init__()
        self.sizes = sizes
        self.parts = nn.ParameterList(torch.zeros(size) for size in sizes)

    def forward(self, values):
        return sum(map(torch.dot, self.parts, values.split(self.sizes)))


def exchange(ddp, values):
    ddp.zero_grad()
    ddp(values).backward()
    return torch.cat([param.grad for param in ddp.parameters()])


@pytest.mark.parametrize(("ranks", "bits"), [(2, 8), (3, 4)])
def test_what_compression_loses_comes_in_later_steps(ranks, bits):
    def body(rank):
        sizes, steps = [1, 4099, 63, 1000, 129], 20
        ddp, _ = compressed(Gradients(sizes), bits, bucket_cap_mb=0.001)
        everyones = torch.randn(ranks, sum(sizes), generator=torch.Generator().manual_seed(0))
        exact, code = everyones.mean(0), everyones.abs().max() / (2 ** (bits - 1) - 1)
        once = exchange(ddp, everyones[rank])
        assert_same_on_all_ranks(once)
        assert 0 < (once - exact).abs().max() <= 1.1 * code  # Two roundings of half a code.
        total = sum(exchange(ddp, everyones[rank]) for _ in range(steps))
        # Without feedback, each step would be off by the same amount.
        assert (total - steps * exact).abs().max() <= 1.1 * code

    on_ranks(ranks, body)


@pytest.mark.parametrize("bits", [8, 4])
def test_the_bytes_reported_are_those_sent(bits):
    def body(rank):
        ddp, state = compressed(Gradients([1 << 16]), bits)
        with counting("all_to_all_single") as scatters, counting("all_gather") as gathers:
            exchange(ddp, torch.randn(1 << 16))
        sent = scatters.call_args.args[1].nbytes // 2 + gathers.call_args.args[1].nbytes
        assert state.bytes_sent == sent == (1 << 16) * (bits / 8 + 4 / 64)
        assert state.bytes_uncompressed == (1 << 16) * 4

    on_ranks(2, body)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_an_overflow_on_one_rank_reaches_all_and_is_then_forgotten(bad):
    def body(rank):
        model, _ = compressed(net(), 8)
        opt = AdamW(model.parameters(), loss_scale="dynamic")
        train(model, opt, range(2))
        (loss_of(model, 2) * (bad if rank == 1 else 1)).backward()
        opt.step()
        opt.zero_grad()
        assert (opt.last_step.status, opt.loss_scale) == ("skipped", 32768)
        assert train(model, opt, [3])[0].status == "applied"
        assert_same_on_all_ranks(weights(model))

    on_ranks(2, body)


def test_compressed_training_follows_exact_training():
    def body(rank):
        losses = {}
        for bits in (None, 8, 4):
            model = compressed(net(), bits)[0] if bits else DistributedDataParallel(net())
            train(model, AdamW(model.parameters(), lr=3e-4), range(40))
            with torch.no_grad():
                losses[bits] = sum(loss_of(model.module, -n, alone=True) for n in range(1, 9))
        with torch.no_grad():
            gain = sum(loss_of(net(), -n, alone=True) for n in range(1, 9)) - losses[None]
        assert gain > 0
        assert abs(losses[8] - losses[None]) < 0.01 * gain
        assert abs(losses[4] - losses[None]) < 0.1 * gain

    on_ranks(2, body)


def test_the_hook_stays_within_its_group_and_lets_ranks_run_out_of_data():
    def body(rank):
        group = dist.new_group([0, 2])
        if rank == 1:
            return
        ddp = DistributedDataParallel(Gradients([130]), process_group=group)
        ddp.register_comm_hook(CompressionState(group), compression_hook)
        with ddp.join():
            means = [exchange(ddp, torch.full([130], 1.0 + rank)) for _ in range(1 + rank)]
        assert [float(mean.mean()) for mean in means] == pytest.approx([2, 1.5, 1.5][: 1 + rank])

    on_ranks(3, body)


class Halves(Gradients):
    """Never uses its first parameter, which DDP puts in its last bucket."""

    def forward(self, values):
        return torch.dot(self.parts[1], values)


def test_gradients_arrive_though_ddp_leaves_out_its_last_bucket():
    def body(rank):
        options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": True}
        ddp, _ = compressed(Halves([512, 512]), 8, bucket_cap_mb=0.001, **options)
        signal.alarm(60)  # Nothing else would end a wait for the hook's future.
        with counting("all_to_all_single") as scatters:
            ddp(torch.full([512], 1.0 + rank)).backward()
        assert scatters.call_count == 1
        assert ddp.module.parts[1].grad.tolist() == pytest.approx([1.5] * 512)

    on_ranks(2, body)


def test_other_widths_are_refused():
    with pytest.raises(ValueError, match="8 or 4, not 16"):
        CompressionState(bits=16)
