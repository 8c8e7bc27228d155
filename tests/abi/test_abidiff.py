"""The header against the baseline; and that the comparison tells a break from an addition."""

import shutil

import pytest

from tools import abi, header

pytestmark = pytest.mark.skipif(not shutil.which("abidiff"), reason="needs abigail-tools")

SCRIPT = abi.VERSION_SCRIPT.read_text()
END = "} optim_window;"
APPENDED = (END, f"int64_t later; {END}")


@pytest.fixture
def report(tmp_path):
    """The incompatibilities, after making each (old, new) edit in the header and the script."""

    def report(*edits):
        texts = [header.TEXT, SCRIPT]
        for old, new in edits:
            assert any(old in text for text in texts)
            texts = [text.replace(old, new) for text in texts]
        return abi.incompatibilities(abi.describe(tmp_path, *texts))

    return report


def test_programs_built_for_the_baseline_still_fit(report):
    if found := report():
        pytest.fail(found, pytrace=False)


def test_a_field_may_be_appended(report):
    assert report(APPENDED, ("} optim_tensor;", "void* appended; } optim_tensor;")) == ""


def test_a_function_may_be_added(report):
    declared = (END, f"{END}\nOPTIM_API int32_t optim_later(optim_window* window);")
    exported = (SCRIPT, SCRIPT + "LIBOPTIM_99.0 { global: optim_later; } LIBOPTIM_0.1;")
    assert report(declared, exported) == ""


BREAKS = {
    "inserted field": ("optim_window", ("int64_t length;", "int64_t first; int64_t length;")),
    "field in padding": (
        "optim_memory_plan",
        ("int64_t weight_bytes;", "int x; int64_t weight_bytes;"),
    ),
    "removed field": ("optim_window", ("int64_t length;", "")),
    "retyped field": ("optim_window", ("int64_t length;", "double length;")),
    "renamed field": ("optim_window", ("int64_t length;", "int64_t span;")),
    "retyped beside appended": ("optim_window", ("int64_t length;", "double length;"), APPENDED),
    "swapped fields": ("optim_option_info", ("double min, max;", "double max, min;")),
    "retyped parameter": ("optim_remove_params", ("int64_t first)", "int32_t first)")),
    "added parameter": ("optim_version", ("optim_version(void)", "optim_version(int32_t part)")),
    "retyped result": ("optim_version", ("int32_t optim_version", "int64_t optim_version")),
    "removed function": ("optim_discard", ("optim_discard", "optim_drop")),
    "renamed version node": ("LIBOPTIM_0.1", ("LIBOPTIM_0.1", "LIBOPTIM_0.0")),
}


@pytest.mark.parametrize("change", BREAKS)
def test_a_break_is_reported_by_name(report, change):
    culprit, *edits = BREAKS[change]
    assert culprit in report(*edits)
