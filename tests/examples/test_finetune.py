import re

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.corpus import texts
from benchmarks.tasks import PRETRAINED

EXAMPLE = "examples/python/finetune.py"


@pytest.fixture(scope="module", autouse=True)
def downloaded():
    try:
        AutoModelForCausalLM.from_pretrained(PRETRAINED)
        AutoTokenizer.from_pretrained(PRETRAINED)
    except OSError as error:
        pytest.skip(f"download: {PRETRAINED} is out of reach: {error}")


def test_the_loss_falls_as_it_does_with_pytorch_under_a_tenth_of_the_memory(run, tmp_path):
    text, plot = tmp_path / "text.txt", tmp_path / "curves.svg"
    text.write_text(" ".join(texts()[0].split()[:70]), encoding="utf-8")

    printed = run(EXAMPLE, text, "--steps", 3, "--batch", 1, "--budget", 65, "--plot", plot)

    losses = [float(loss) for loss in re.findall(r"(\d+\.\d{4}) +\d+ ms", printed)]
    ours, theirs = losses[0::2], losses[1::2]
    assert len(ours) == 3
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert ours[-1] < ours[0] - 0.1
    held, away = map(int, re.search(r"(\d+) MB in memory, (\d+) MB on disk", printed).groups())
    assert held <= 65 < 590 <= away
    assert "PyTorch: a median" in plot.read_text()


@pytest.mark.parametrize(("content", "cause"), [(b"Too short.", "3 tokens"), (b"\xff", "decode")])
def test_an_unusable_file_is_refused_with_the_cause(run, tmp_path, capsys, content, cause):
    (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit):
        run(EXAMPLE, tmp_path / "text.txt")
    assert cause in capsys.readouterr().err
