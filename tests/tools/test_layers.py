"""Dependencies run one way."""

import graphlib
import re
from collections import defaultdict

import pytest

from tools.shell import ROOT


def includes(root):
    """What each folder of the runtime includes. A file at its top counts as a folder of its own."""
    graph = defaultdict(set)
    for path in (*root.glob("runtime/**/*.h"), *root.glob("runtime/**/*.cpp")):
        own = path.relative_to(root).parts[1].partition(".")[0]
        graph[own] |= {*re.findall(r'#include "runtime/(\w+)', path.read_text())} - {own}
    return graph


def test_the_runtimes_folders_have_no_cycle():
    order = list(graphlib.TopologicalSorter(includes(ROOT)).static_order())
    assert order.index("memory") < order.index("engine") < order.index("step")


def test_a_cycle_is_found(tmp_path):
    for folder, other in (("a", "b/b"), ("b", "c"), (".", "a/a")):
        (tmp_path / "runtime" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / "runtime" / folder / "c.h").write_text(f'#include "runtime/{other}.h"')
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(includes(tmp_path)).prepare()


@pytest.mark.parametrize(
    ("folder", "barred"),
    [
        ("generators", "capi|bindings"),
        ("runtime", "capi|bindings"),
        ("capi", "bindings"),
        ("bindings", "runtime"),
    ],
)
def test_no_layer_includes_one_above_it_or_skips_the_c_api(folder, barred):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".i")]
    assert sources
    assert [path for path in sources if re.search(f'#include "({barred})/', path.read_text())] == []
