"""Ranks broadcast or average their state, as local SGD does, however it is stored."""

import pytest
import torch
import torch.distributed as dist

from liboptim.torch import AdamW
from ranks import on_ranks


@pytest.mark.parametrize("options", [{"state_bits": 4}, {"offload": "disk"}], ids=str)
def test_a_collective_writes_to_the_slot(options):
    def body(rank):
        param = torch.nn.Parameter(torch.ones(64, 128))
        param.grad = torch.ones_like(param)
        opt = AdamW([param], **options)
        opt.step()
        moment, means = opt.state[param]["exp_avg"], []
        for collective in (
            lambda: dist.all_reduce(moment),
            lambda: dist.all_reduce(moment[:32], async_op=True).wait(),
            lambda: dist.broadcast(moment, 0),
        ):
            moment.fill_(rank + 1)
            collective()
            means.append(opt.read_state(param)["exp_avg"].mean().item())
        with pytest.raises(RuntimeError, match="cannot receive"):
            dist.recv(moment, 1 - rank)
        return means

    assert on_ranks(2, body) == [pytest.approx([3, 2, 1]), pytest.approx([3, 2.5, 1])]
