"""A small model whose shards come out awkwardly, and the loop that trains it."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

BATCH = 12  # Of all ranks together.


class Net(nn.Module):
    """Each weight is large enough for low-bit state, and none splits evenly in two."""

    def __init__(self):
        super().__init__()
        self.whole_blocks = nn.Linear(64, 67)
        self.ragged = nn.Linear(67, 65)
        self.gains = nn.Parameter(1 + torch.randn(65 * 65) / 8)
        self.one_row = nn.Linear(65 * 64, 1)  # Only the first rank has any of it.

    def forward(self, x):
        x = self.ragged(self.whole_blocks(x).tanh()).tanh()
        return self.one_row((x[:, :, None] * self.gains.view(65, 65)[:, :64]).flatten(1))


def net(dtype=torch.float32):
    torch.manual_seed(0)
    return Net().to(dtype)


def sharded(model, mesh=None, **options):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),)) if mesh is None else mesh
    fully_shard(model.ragged, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def loss_of(model, number, *, alone=False):
    """On this rank's part of batch `number`, or `alone` on all of it."""
    x = torch.randn(BATCH, 64, generator=torch.Generator().manual_seed(number))
    if not alone:
        x = x.chunk(dist.get_world_size())[dist.get_rank()]
    dtype = next(model.parameters()).dtype
    return (model(x.to(dtype)).float() - x[:, :3].sum(1, keepdim=True)).square().mean()


def train(model, opt, batches, *, alone=False):
    """Returns each step's result."""
    results = []
    for number in batches:
        opt.scale(loss_of(model, number, alone=alone)).backward()
        opt.step()
        opt.zero_grad()
        results.append(opt.last_step)
    return results


def train_stock(model, steps, max_norm, *, accumulate=1, **options):
    """PyTorch's AdamW in one process, on whole batches. Returns the norms."""
    opt, norms = torch.optim.AdamW(model.parameters(), foreach=False, **options), []
    for step in range(steps):
        for number in range(step * accumulate, (step + 1) * accumulate):
            (loss_of(model, number, alone=True) / accumulate).backward()
        norms.append(float(nn.utils.clip_grad_norm_(model.parameters(), max_norm)))
        opt.step()
        opt.zero_grad()
    return norms


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def weights(model):
    return torch.cat([whole(param).flatten() for param in model.parameters()])


def assert_same_on_all_ranks(tensor):
    everyones = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, tensor)
    assert all(torch.equal(theirs, tensor) for theirs in everyones)


def assert_same_training(model, reference):
    """To the rounding of sums in another order, which Adam magnifies where a gradient is tiny."""
    torch.testing.assert_close(weights(model), weights(reference), rtol=0, atol=2e-5)
