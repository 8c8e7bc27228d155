"""./dev test may not call a run a success when something failed or quietly did not run."""

import pytest

from tools import builds
from tools.prerequisites import SystemPackage
from tools.suites import run_tests, summarize

SUITES = """
add_test(passes true)
add_test(fails false)
add_test(skips false)
add_test(needs_gpu false)
set_tests_properties(skips needs_gpu PROPERTIES SKIP_RETURN_CODE 1)
set_tests_properties(needs_gpu PROPERTIES LABELS "native;hardware")
"""


@pytest.mark.parametrize(
    ("chosen", "locally", "in_ci"),
    [
        ("passes", True, True),
        ("passes|fails", False, False),
        ("passes|skips", True, False),
        ("passes|needs_gpu", True, True),
        ("nothing", False, False),
    ],
)
def test_only_optional_suites_may_skip_in_ci(tmp_path, monkeypatch, chosen, locally, in_ci):
    monkeypatch.setattr(builds, "ROOT", tmp_path)
    build = builds.Build("suites", {})
    build.folder.mkdir(parents=True)
    (build.folder / "CTestTestfile.cmake").write_text(SUITES)

    outcomes = [run_tests(build, ["-R", chosen])]

    assert summarize(outcomes, [], strict=False) == locally
    assert summarize(outcomes, [], strict=True) == in_ci


def test_a_missing_package_is_named_with_its_command_and_fails_in_ci(capsys):
    missing = [SystemPackage("qemu-user", "the emulated suites", "false")]
    assert summarize([], missing, strict=False)
    assert "sudo apt-get install qemu-user" in capsys.readouterr().out
    assert not summarize([], missing, strict=True)
