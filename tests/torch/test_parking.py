"""Parked weights free their memory, and are never lost."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch import nn
from twins import assert_same, copies, give_grads, make_params, ours, params_of, run


@pytest.fixture
def away(tmp_path):
    return {"offload": "disk", "offload_dir": tmp_path}


@pytest.fixture
def parked(away):
    """A model whose weights are all parked, its optimizer, and a copy from before."""
    model = nn.Linear(16, 8)
    before = copy.deepcopy(model)
    opt = ours("AdamW", model.parameters(), **away)
    opt.park(*model.parameters())
    return model, opt, before


def test_a_parked_parameter_frees_its_storage_and_comes_back_as_it_was(away):
    params = make_params(shapes=[(4, 3, 5, 5), (131,)])
    params[0].data = params[0].data.to(memory_format=torch.channels_last)
    opt, plain = ours("SGD", params, lr=0.1, **away), ours("SGD", copies(params), lr=0.1)
    give_grads(opt, plain)
    storage = weakref.ref(params[0].untyped_storage())
    opt.park(params[0])
    assert storage() is None
    for refused in (opt.step, lambda: opt.park(params[0])):
        with pytest.raises(RuntimeError, match="parked"):
            refused()
    for each in (opt, plain):
        params_of(each)[0].grad = None
        each.step()
        each.zero_grad()
        each.state_dict()
    assert opt.offload_stats()["disk_bytes"] == params[0].nbytes
    opt.fetch(params[0])
    assert opt.offload_stats()["disk_bytes"] == 0
    assert type(params[0]) is nn.Parameter
    assert params[0].is_contiguous(memory_format=torch.channels_last)
    run(opt, plain)
    assert_same(opt, plain)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model.state_dict(keep_vars=True), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.state_dict(),
        saved_and_loaded,
        lambda model: copy.deepcopy(model).state_dict(),
        lambda model: pickle.loads(pickle.dumps(model)).state_dict(),
        lambda model: model(torch.ones(16)),
        lambda model: model.double().state_dict(),
        lambda model: torch.cat(tensors=[model.bias, model.bias]),
        lambda model: model.weight.data,
    ],
)
def test_any_use_of_a_parked_weight_sees_its_values(parked, use):
    model, opt, before = parked
    torch.testing.assert_close(use(model), use(before), rtol=0, atol=0)
    opt.fetch(*model.parameters())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def through_data(weight):
    other = torch.ones(1)
    other.data = weight
    return other.sum()


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "use",
    [
        torch.tensor,
        lambda weight: torch.as_tensor(weight, dtype=torch.half),
        lambda weight: weight.as_subclass(torch.Tensor).sum(),
        through_data,
    ],
)
def test_a_use_that_cannot_be_intercepted_raises(parked, use):
    model, _, before = parked
    with pytest.raises(RuntimeError, match="is parked"):
        use(model.weight)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_what_is_written_to_a_parked_weight_stays(parked):
    model, opt, _ = parked
    new = nn.Linear(16, 8).state_dict()
    model.load_state_dict({"weight": new["weight"]}, strict=False)
    model.bias.data = new["bias"].clone()
    opt.fetch(*model.parameters())
    torch.testing.assert_close(model.state_dict(), new, rtol=0, atol=0)


def test_parked_weights_outlive_their_optimizer(away):
    model = nn.Linear(16, 8)
    before = copy.deepcopy(model.state_dict())
    ours("AdamW", model.parameters(), **away).park(*model.parameters())
    gc.collect()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_copy_of_the_optimizer_has_the_weights(parked):
    _, opt, before = parked
    torch.testing.assert_close(params_of(copy.deepcopy(opt)), list(before.parameters()))


def test_a_parked_parameter_that_leaves_the_optimizer_gets_its_weights_back(parked):
    _, opt, before = parked
    last = opt.param_groups[0]["params"].pop()
    opt.stats()
    assert type(last) is nn.Parameter
    assert torch.equal(last, before.bias)


def test_a_backward_pass_needs_the_weights_that_it_saved_fetched(away):
    weight, x = nn.Parameter(torch.randn(5)), torch.ones(5, requires_grad=True)
    opt = ours("SGD", [weight], **away)
    loss = (weight * x).sum()
    opt.park(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward(retain_graph=True)
    opt.fetch(weight)
    loss.backward()
    assert torch.equal(x.grad, weight)


def test_a_view_is_not_parked(away):
    param = nn.Parameter(torch.randn(10)[:5])
    with pytest.raises(ValueError, match="is a view"):
        ours("SGD", [param], **away).park(param)
