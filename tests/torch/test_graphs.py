"""Steps in CUDA graphs, against eager ones and against torch.optim."""

import copy
import gc

import pytest
import torch
from torch import nn
from twins import (
    RULES,
    assert_close,
    assert_same,
    copies,
    give_grads,
    make_params,
    ours,
    params_of,
    run,
    theirs,
)

pytestmark = pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")

SCALED = {"loss_scale": "dynamic", "init_scale": 8, "growth_interval": 2}
NARROW = {**SCALED, "max_grad_norm": 1, "state_bits": 8}


def capture(body):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.ones(1)  # An empty graph is warned of.
        body()
    return graph


def refill(captured, *others, overflows=False):
    """The same new gradients for all, in the memory that the captured one's have."""
    give_grads(*others)
    for opt in others if overflows else ():
        params_of(opt)[1].grad[-1] = torch.inf
    for param, other in zip(params_of(captured), params_of(others[0]), strict=True):
        param.grad.copy_(other.grad)


def counts(opt):
    names = ("applied_steps", "skipped_steps", "micro_batches", "loss_scale", "scale_growths")
    return [opt.stats()[name] for name in names]


@pytest.mark.parametrize(("dtype", "extra"), [(torch.float32, {}), (torch.bfloat16, NARROW)])
@pytest.mark.parametrize("rule", [*RULES, "Lion"])
def test_replays_are_eager_steps_to_the_bit(rule, dtype, extra):
    params, options = make_params(dtype), RULES.get(rule, {}) | extra
    opt, eager = (ours(rule, copies(params), capturable=True, **options) for _ in range(2))
    plain = ours(rule, params, **options)
    run(opt, eager, plain, steps=1)
    graph = capture(opt.step)
    for step in range(6):
        refill(opt, eager, plain, overflows=bool(extra) and step == 2)
        graph.replay()
        eager.step()
        plain.step()
        assert opt.last_step.status == plain.last_step.status
    assert_same(opt, eager)
    assert counts(opt) == counts(eager) == counts(plain)
    assert_close(opt, plain)


def test_a_scheduler_reaches_the_replays_as_it_does_torchs():
    params = make_params()
    both = [
        make("AdamW", copies(params), lr=torch.tensor(0.1), capturable=True)
        for make in (ours, theirs)
    ]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(opt, 0.5) for opt in both]
    run(*both, steps=1)
    graph = capture(both[0].step)
    for _ in range(4):
        refill(*both)
        graph.replay()
        both[1].step()
        for scheduler in schedulers:
            scheduler.step()
    # PyTorch corrects the bias in float32 there.
    torch.testing.assert_close(*map(params_of, both), rtol=0, atol=1e-4)


def test_forward_backward_and_a_window_of_steps_are_one_graph():
    """Its operators are element-wise, and so give the same bits in a graph."""

    def trainer():
        torch.manual_seed(1)
        model = nn.PReLU(5000)
        opt = ours("AdamW", model.parameters(), capturable=True, accumulation_steps=2, **NARROW)

        def train():
            for batch in batches:
                opt.scale((model(batch) - 1).square().mean()).backward()
                opt.step()
                opt.zero_grad()

        return opt, train

    batches = torch.randn(2, 1, 5000)
    (opt, train), (eager, train_eagerly) = trainer(), trainer()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        train()
    torch.cuda.current_stream().wait_stream(side)
    train_eagerly()
    graph = capture(train)
    for step in range(6):
        batches.normal_()
        if step == 2:
            batches[1, 0, 7] = -torch.inf
        graph.replay()
        train_eagerly()
    assert counts(opt) == counts(eager) == [6, 1, 14, 16, 2]
    torch.testing.assert_close(params_of(opt), params_of(eager), rtol=0, atol=0)


@pytest.mark.parametrize("by_file", [False, True])
def test_a_load_reaches_the_next_replay(tmp_path, by_file):
    params = make_params()
    opt, eager = (
        ours("NAdam", copies(params), lr=torch.tensor(0.1), capturable=True, **NARROW)
        for _ in range(2)
    )
    run(opt, eager, steps=1)
    graph = capture(opt.step)

    def advance():
        for _ in range(2):
            refill(opt, eager)
            graph.replay()
            eager.step()

    advance()
    opt.save(tmp_path / "state")
    saved = copy.deepcopy(opt.state_dict())
    advance()
    for each in (opt, eager):
        each.load(tmp_path / "state") if by_file else each.load_state_dict(saved)
    advance()
    assert opt.state[params_of(opt)[0]]["step"] == 5
    assert_same(opt, eager)


def test_state_dicts_go_to_torchs_capturable_optimizer_and_come_back():
    params = make_params()
    opt, plain = ours("Adam", copies(params), capturable=True), ours("Adam", params)
    run(opt, plain, steps=1)
    graph = capture(opt.step)
    refill(opt, plain)
    graph.replay()
    plain.step()
    stock = theirs("Adam", copies(params_of(opt)), capturable=True)
    stock.load_state_dict(opt.export_state_dict())
    step = stock.state[params_of(stock)[0]]["step"]
    assert (step.is_cuda, step.item()) == (True, 2)
    run(stock, plain, steps=1)
    with torch.no_grad():
        for param, other in zip(params_of(opt), params_of(stock), strict=True):
            param.copy_(other)
    opt.load_state_dict(stock.state_dict())
    refill(opt, plain)
    graph.replay()
    plain.step()
    assert opt.state[params_of(opt)[0]]["step"] == 4
    assert_close(opt, plain)


@pytest.mark.parametrize(
    ("options", "steps", "cause"),
    [
        ({"max_grad_norm": 1}, 2, "capturable is not set"),
        ({"lr": "tensor"}, 1, "lr cannot be read"),
        ({"lr": "tensor", "capturable": True}, 0, "create"),
        ({"offload": "cpu", "capturable": True}, 1, "offload"),
    ],
)
def test_a_refusal_spoils_neither_the_capture_nor_the_optimizer(options, steps, cause):
    options = options | ({"lr": torch.tensor(0.1)} if "lr" in options else {})
    params = make_params()
    opt, twin = (ours("AdamW", copies(params), **options) for _ in range(2))
    give_grads(opt)
    run(opt, twin, steps=steps)
    witness = torch.zeros(())

    def body():
        with pytest.raises(NotImplementedError, match=cause):
            opt.step()
        witness.add_(1)

    capture(body).replay()
    run(opt, twin, steps=1)
    assert witness.item() == 1
    torch.testing.assert_close(params_of(opt), params_of(twin), rtol=0, atol=0)


def test_the_scale_is_not_given_to_a_graph_as_a_number():
    opt = ours("AdamW", make_params(), capturable=True, **SCALED)

    def body():
        with pytest.raises(RuntimeError, match=r"scale\(loss\)"):
            _ = opt.loss_scale

    capture(body)


def test_an_optimizer_can_be_collected_during_a_capture():
    held = [ours("AdamW", make_params(), max_grad_norm=1)]
    run(*held, steps=2)
    witness = torch.zeros(())
    capture(lambda: (held.clear(), gc.collect(), witness.add_(1))).replay()
    assert witness.item() == 1


def test_a_graph_of_another_width_does_nothing_and_is_reported():
    opt = ours("AdamW", make_params(), capturable=True)
    run(opt, steps=1)
    graph = capture(opt.step)
    opt.set_options(state_bits=8)
    opt.step()
    before = copies(params_of(opt))
    graph.replay()
    with pytest.raises(RuntimeError, match="capture it again"):
        opt.stats()
    torch.testing.assert_close(params_of(opt), before, rtol=0, atol=0)
    capture(opt.step).replay()
    assert opt.stats()["applied_steps"] == 3
