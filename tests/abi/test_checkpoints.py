"""The checkpoints of every release still load, with the values that were saved."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import liboptim
from tools import abi, header
from tools.sample_checkpoints import decoded, optimizer_over, report, sharded_run

SAMPLES = sorted(abi.CHECKPOINTS.glob("*/*.pt"))


def test_this_release_has_a_sample_of_each_rule():
    present = {path.stem for path in SAMPLES if path.parent.name == header.VERSION}
    assert present == liboptim.rules().keys(), "./dev abi checkpoints writes them"
    assert (abi.CHECKPOINTS / header.VERSION / "sharded/adamw.pt").exists()


@pytest.mark.parametrize("kind", ["file", "state_dict"])
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_checkpoint_resumes(path, kind):
    sample = torch.load(path, weights_only=True)
    optimizer = optimizer_over(path.stem, sample["weights"])
    if kind == "file":
        optimizer.load(path.with_suffix(".safetensors"))
    else:
        optimizer.load_state_dict(sample["state_dict"])
    then, now = sample["report"], report(optimizer)

    for saved, loaded in zip(then["options"], now["options"], strict=True):
        if saved.get("watts_per_byte") == 1e-8:  # 0.1.0's guess, which was nobody's choice.
            saved["watts_per_byte"] = None
        assert saved.items() <= loaded.items()
    assert (now["counts"], now["window"]) == (then["counts"], then["window"])
    for part in ("state", "masters"):
        torch.testing.assert_close(now[part], then[part], rtol=0, atol=0)
    for name, weight in then["flushed"].items():
        assert not weight.equal(sample["weights"][name])
        # Other kernels may round the last place of a weight, or of the f32 maths, another way.
        last_place = torch.finfo(weight.dtype).eps
        torch.testing.assert_close(now["flushed"][name], weight, rtol=last_place, atol=1e-6)


@pytest.mark.parametrize("path", sorted(abi.CHECKPOINTS.glob("*/sharded/*.pt")))
def test_a_released_distributed_checkpoint_fills_todays_state_dict(path, tmp_path):
    sample = torch.load(path, weights_only=True)
    with sharded_run() as (model, optimizer):
        dcp.save(sample["parts"], checkpoint_id=tmp_path)
        parts = dict(zip(sample["parts"], get_state_dict(model, optimizer), strict=True))
        dcp.load(parts, checkpoint_id=tmp_path)
        set_state_dict(model, optimizer, **parts)
        torch.testing.assert_close(decoded(model, optimizer), sample["decoded"], rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_with_packed_state_under_pytorchs_keys_migrates(tmp_path):
    """By the step that the changelog gives."""
    sample = torch.load(abi.CHECKPOINTS / "0.1.0/adamw.pt", weights_only=True)
    state = {str(number): entry for number, entry in sample["state_dict"]["state"].items()}
    groups = sample["state_dict"]["param_groups"]
    groups = [{**group, "params": [*map(str, group["params"])]} for group in groups]
    dcp.save({"opt": {"state": state, "param_groups": groups}}, checkpoint_id=tmp_path / "old")

    dcp_to_torch_save(tmp_path / "old", tmp_path / "old.pt")
    optimizer = optimizer_over("adamw", sample["weights"])
    optimizer.load_state_dict(torch.load(tmp_path / "old.pt", weights_only=True)["opt"])
    torch.testing.assert_close(
        report(optimizer)["state"], sample["report"]["state"], rtol=0, atol=0
    )
