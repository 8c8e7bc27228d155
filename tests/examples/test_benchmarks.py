"""The harness works and its sums are right. Nothing here depends on how long anything takes."""

import math
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

import liboptim
from benchmarks import (
    combinations,
    corpus,
    gpu_offload,
    memory,
    muon,
    offload,
    peers,
    quality,
    results,
    runs,
    scale,
    workloads,
)
from benchmarks.bare_loop import BareLoop
from benchmarks.races import RACES
from benchmarks.speed import ROWS, SLOW
from benchmarks.tasks import TASKS
from guides import DOCS

PROGRAMS = Path(os.environ["BENCHMARK_PROGRAMS"])


def test_the_bare_loop_writes_every_word_once_and_nothing_else():
    blocks = 4096 * 2 + 3  # Three chunks.
    gradient = torch.zeros(blocks * 64, dtype=torch.int32)
    gradient[0], gradient[-1] = 1, 2
    padded = [torch.zeros(blocks * words + 2, dtype=torch.int16) for words in (128, 33, 17)]
    loop = BareLoop(PROGRAMS, [(gradient, [tensor[1:-1] for tensor in padded])], threads=2)

    assert loop(flip=0x55) == 3
    assert gradient.sum() == 3
    for tensor in padded:
        assert (tensor[1:-1] == 0x55).all()
        assert tensor[0] == tensor[-1] == 0


def test_the_peak_sees_a_temporary_that_is_already_freed():
    torch.ones(2**24)  # An earlier, higher peak must not hide it.
    memory.reset_peak()
    before = memory.peak_resident_bytes()
    temporary = torch.ones(2**22).nbytes
    assert memory.peak_resident_bytes() - before == pytest.approx(temporary, rel=0.25)


def test_every_row_is_measured_printed_stored_and_drawn(run, tmp_path):
    options = (
        "--small",
        "--pytorch-only",
        "--rounds",
        1,
        "--programs",
        PROGRAMS,
        "--results",
        tmp_path,
    )
    printed = run("benchmarks/speed.py", *options)

    stored = results.load(tmp_path / "speed.json")
    assert list(stored) == [row for row in ROWS if row not in SLOW]
    for row, measured in stored.items():
        assert printed.count(f"\n| {row} |") == len(measured) > 0
        assert all(math.isfinite(result.value) for result in measured)

    run("benchmarks/speed.py", "lat*", *options)
    assert results.load(tmp_path / "speed.json")["adamw"] == stored["adamw"]

    run("benchmarks/plots.py", "--results", tmp_path, "--out", tmp_path)
    assert f"{stored['clip'][0].value:.2f}" in (tmp_path / "speed.svg").read_text()
    assert "Unscale + clip + AdamW" in (tmp_path / "headline.svg").read_text()


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("contiguous", [(60, 20, 5, 1), (3, 1)]),
        ("channels-last", [(60, 1, 15, 3), (3, 1)]),
        ("transposed", [(60, 20, 5, 1), (1, 2)]),
    ],
)
def test_a_combination_is_what_its_name_says(layout, strides):
    combination = combinations.Combination("lion", torch.bfloat16, torch.float32, 8, 24, layout)
    (group,) = combination.on([(2, 3, 4, 5), (2, 3)]).param_groups
    assert (group["state_bits"], group["master_bits"]) == (8, 24)
    for param, expected in zip(group["params"], strides, strict=True):
        assert (param.dtype, param.stride()) == (torch.bfloat16, expected)
        assert (param.grad.dtype, param.grad.stride()) == (torch.float32, expected)


def test_the_sweep_pairs_every_rule_with_a_fused_one_that_has_as_many_moments(monkeypatch):
    monkeypatch.setattr(liboptim, "rules", lambda: ["nadam", "rmsprop"])
    peers = {r.measure: r.peer for r in combinations.swept("transposed", rounds=1, small=True)}
    assert len(peers) == 2 * (4 + 3 * 7)
    assert (
        peers["nadam, transposed, f16 weights, 24-bit master, 8-bit state"]
        == "adamw, contiguous, bf16 weights, 24-bit master, 8-bit state"
    )
    assert (
        peers["rmsprop, transposed, bf16 weights, f32 gradients, 4-bit state"]
        == "sgd, contiguous, bf16 weights, 4-bit state"
    )


def test_a_peer_that_does_another_job_is_refused():
    RACES["clip"].require_same_result(peers.clipped_adamw)
    with pytest.raises(RuntimeError, match="away from ours"):
        RACES["clip"].require_same_result(peers.fused_adamw)


@pytest.mark.parametrize("small", [False, True])
def test_the_gpu_benchmarks_have_the_shapes_of_gpt2(small):
    with torch.device("meta"):
        model = workloads._gpt2_model.__wrapped__(small)
    assert workloads.gpt2_shapes(small) == [param.shape for param in model.parameters()]


def test_the_plain_gpt2_is_that_of_transformers():
    model, tokens = workloads._gpt2_model(True).eval(), torch.arange(14).view(2, 7)
    params = [torch.randn_like(param) / 5 for param in model.parameters()]
    named = dict(zip(dict(model.named_parameters()), params, strict=True))
    expected = torch.func.functional_call(model, named, tokens).logits
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_offload, "HEAD_WIDTH", 32)  # The small model's.
        torch.testing.assert_close(gpu_offload.gpt2_logits(params, tokens), expected)


def test_the_bare_io_loop_moves_what_a_step_does_and_changes_nothing(tmp_path):
    optimizer = offload._on_disk(str(tmp_path), small=True)
    optimizer.step()
    bare, before, counts = offload.BareIo(str(tmp_path)), optimizer.state_dict(), Counter()
    offload._counting(lambda: bare(threads=2), counts)
    moved = optimizer.offload_stats()["bytes_out"]
    assert (counts["rchar"], counts["wchar"]) == pytest.approx((moved, moved), rel=0.01)
    torch.testing.assert_close(optimizer.state_dict()["state"], before["state"], rtol=0, atol=0)


def test_muons_peer_in_f32_takes_our_step():
    def change_by(peer):
        workload = workloads.of_shapes(workloads.hidden_shapes(True), torch.float64, "cpu", 1)
        before, step = torch.cat([p.detach().flatten() for p in workload.params]), peer(workload)
        step()
        workload.grads[0].normal_(generator=torch.Generator().manual_seed(0))
        step()
        return torch.cat([p.detach().flatten() for p in workload.params]) - before

    ours, theirs = map(change_by, (peers.plain("liboptim.torch", "Muon"), peers.muon_in_f32))
    assert (ours - theirs).norm() < 1e-4 * ours.norm()


def test_without_bf16_instructions_pytorchs_muon_gets_one_matrix(run, tmp_path, monkeypatch):
    monkeypatch.setattr(muon, "BF16_FLAGS", set())
    printed = run("benchmarks/speed.py", "muon-bf16", "--small", "--results", tmp_path)
    assert "one square matrix, on a CPU without bf16 instructions" in printed


def test_an_unknown_row_is_refused_by_name(run, capsys):
    with pytest.raises(SystemExit):
        run("benchmarks/speed.py", "adamx")
    assert "no row matches 'adamx'" in capsys.readouterr().err


def test_a_result_is_judged_in_the_direction_of_its_target():
    assert results.speedup("", 1.0, "peer", 2.0, target=1.5).verdict == "met"
    assert results.speedup("", 2.0, "peer", 1.0, target=1.5).verdict == "MISSED"
    assert results.Result("", 1.5, at_most=2).verdict == "met"
    assert results.Result("", 2.5, at_most=2).verdict == "MISSED"


def test_no_held_out_paragraph_is_trained_on():
    training, held_out = (set(text.splitlines()) for text in corpus.texts())
    assert len(held_out) > 100
    assert not training & held_out


def test_quality_runs_start_alike_differ_in_state_and_are_not_repeated(run, tmp_path):
    options = ("--small", "--tasks", "scratch", "--seeds", 0, "--results", tmp_path)
    run("benchmarks/quality.py", "--variants", "32", *options)
    printed = run("benchmarks/quality.py", *options)
    assert printed.count("seed 0:") == len(runs.WIDTHS) - 1

    recipe = asdict(TASKS["scratch"].recipe) | {"steps": 2, "held_out": 1, "evaluations": 1}
    stored = {name: seeds[0] for name, seeds in runs.load(tmp_path / "scratch", recipe).items()}
    assert len({record.losses[0] for record in stored.values()}) == 1
    assert all(record.losses[-1] < record.losses[0] for record in stored.values())
    sizes = {name: record.state_bytes for name, record in stored.items()}
    assert sizes["32"] > sizes["16"] > sizes["8"] > sizes["4"]
    assert runs.load(tmp_path / "scratch", asdict(TASKS["scratch"].recipe)) == {}


def test_muons_runs_start_as_adamws_does_and_are_drawn_against_time(run, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "muon", quality.shortened(TASKS["muon"]))
    run("benchmarks/quality.py", "--tasks", "muon", "--seeds", 0, "--results", tmp_path)
    stored = runs.load(tmp_path / "muon", asdict(TASKS["muon"].recipe))
    adamw, wide, narrow = (seeds[0] for seeds in stored.values())
    assert adamw.losses[0] == wide.losses[0] == narrow.losses[0] > wide.losses[-1]
    assert adamw.state_bytes > wide.state_bytes > narrow.state_bytes
    run("benchmarks/plots.py", "--results", tmp_path, "--out", tmp_path)
    assert re.search("(?s)Muon at 8 bits.*Against time", (tmp_path / "muon.svg").read_text())


def test_windows_train_at_each_width_of_sums(run, tmp_path):
    options = "--small", "--tasks", "sums", "--seeds", 0, "--results", tmp_path
    assert run("benchmarks/quality.py", *options).count("seed 0:") == len(runs.SUMS)


def test_compression_is_measured_on_two_ranks():
    # In a new process, since PyTorch cannot fork once it has run a backward pass.
    command = [sys.executable, "-m", "benchmarks.compression", "--small", "--seeds", "0"]
    printed = subprocess.check_output(command, cwd=DOCS.parent, text=True)
    assert re.findall(r"MB \| ([\d.]+)%", printed) == ["73.4", "85.9"]  # 68 and 36 bytes for 256.


def test_the_docs_have_the_table_that_is_worked_out():
    assert scale.table() in (DOCS / "reference/benchmarks.md").read_text()
    assert "| 7B | 8 | 14 / 6.18 | 35 / 12.4 | 36.8 | 24.5 / 13 / 6.89 |" in scale.table()


def test_gaps_pair_runs_by_seed_and_are_drawn(run, tmp_path):
    recipe = asdict(TASKS["scratch"].recipe)
    for variant, seed, loss in [("32", 0, 2), ("32", 1, 4), ("8", 0, 2.02), ("8", 1, 4.12)]:
        runs.store(tmp_path / "scratch", variant, seed, runs.Run(recipe, [0, 9], [8, loss], 2, 0))

    table = runs.table(runs.load(tmp_path / "scratch", recipe))
    assert "| +2.00% | 1.00 | +1.00% to +3.00% | ≤ 0.5% | MISSED |" in table
    run("benchmarks/plots.py", "--results", tmp_path, "--out", tmp_path)
    assert "8 bits" in (tmp_path / "quality.svg").read_text()
