"""In CI, and only there, each framework fails on a skip whose reason is not an expected one."""

import os
import subprocess
import sys

import pytest

from tools.shell import ROOT


def check(command, *, expected):
    """It passes outside CI, so a failure inside is due to the skip."""
    for ci in ("", "true"):
        variables = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        printed = done.stdout + done.stderr
        fails = bool(ci) and not expected
        assert (done.returncode != 0, "unexpected skip: " in printed) == (fails, fails), printed


@pytest.mark.parametrize("case", ["Expected", "Unexpected", "DISABLED_Forgotten"])
def test_googletest(case):
    check(
        [os.environ["SKIPPING"], f"--gtest_filter=*.Passing:*.{case}"], expected=case == "Expected"
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def test(): pytest.skip('download: no model')", True),
        ("@pytest.mark.skipif(True, reason='inapplicable: no GPU has it')\ndef test(): pass", True),
        ("def test(): pytest.skip('no tool')", False),
        ("@pytest.mark.skip\ndef test(): pass", False),
        ("@pytest.mark.xfail\ndef test(): assert False", False),
        ("pytest.importorskip('no_such_module')", False),
    ],
)
def test_pytest(tmp_path, source, expected):
    (tmp_path / "test_skipping.py").write_text(f"import pytest\n{source}\n")
    (tmp_path / "test_passing.py").write_text("def test(): pass\n")
    check(
        [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", tmp_path], expected=expected
    )


@pytest.mark.parametrize(
    ("skip", "expected"),
    [
        ('<skipped message="Disabled on JRE version: 17 ==&gt; inapplicable: no arenas"/>', True),
        ('<skipped message="void suite.StepTest.steps() is @Disabled"/>', False),
        ('<skipped type="org.opentest4j.TestAbortedException">Assumption failed</skipped>', False),
    ],
)
def test_junit(tmp_path, skip, expected):
    case = f'<testcase name="steps" classname="suite.StepTest">{skip}</testcase>'
    (tmp_path / "TEST-suite.StepTest.xml").write_text(f"<testsuite>{case}</testsuite>")
    check([sys.executable, ROOT / "tests/support/expected_skips.py", tmp_path], expected=expected)
