"""clang-tidy finds in a batch whatever it finds in a file alone, and repeats no clean run."""

import pytest

from commands import run
from tools.shell import ROOT
from tools.tidy import clang_tidy

PROJECT = f"""
cmake_minimum_required(VERSION 3.28)
project(planted CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include("{ROOT}/cmake/Batches.cmake")
add_compile_definitions(${{DEFINED}})
add_library(planted OBJECT first.cpp second.cpp third.cpp)
compile_in_batches(planted)
"""
HEADER = "#pragma once\nnamespace shapes {\nstruct Box {};\nint sides();\n}\n"
INCLUDE = '#include "shapes.h"\n'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "CMakeLists.txt").write_text(PROJECT)
    for name in ("first", "second", "third"):
        (folder / f"{name}.cpp").touch()
    run("cmake", "-B", "out", cwd=folder)
    return folder


@pytest.fixture
def lint(project, capsys):
    def lint_with(second="", header=""):
        (project / "shapes.h").write_text(HEADER + header)
        (project / "first.cpp").write_text(INCLUDE)
        (project / "second.cpp").write_text(INCLUDE + second)
        (project / "third.cpp").write_text(INCLUDE + "int count = shapes::sides();\n")
        passed = clang_tidy([str(file) for file in project.glob("*.cpp")], project / "out")
        return passed, capsys.readouterr().out

    return lint_with


def test_clean_files_take_one_run(lint):
    second = "using shapes::sides;\nint twice = 2 * sides();\n"
    assert lint(second) == (True, "clang-tidy: 0 of 3 files have findings; runs: 1\n")


@pytest.mark.parametrize(
    ("line", "check"),
    [
        ("int* pointer = 0;", "modernize-use-nullptr"),
        ("#define TWICE(x) x * 2", "bugprone-macro-parentheses"),
        (INCLUDE, "readability-duplicate-include"),
        ("using shapes::sides;  // sides", "misc-unused-using-decls"),
        ("struct Box;", "bugprone-forward-declaration-namespace"),
        ("int broken = undeclared;", "clang-diagnostic-error"),
    ],
)
def test_a_finding_is_reported_at_its_own_line(lint, line, check):
    passed, printed = lint(second=line)
    assert not passed
    assert "second.cpp:2:" in printed and check in printed
    assert "1 of 3 files" in printed


def test_a_finding_in_a_header_is_reported(lint):
    passed, printed = lint(header="int defined_here = 1;\n")
    assert not passed
    assert "shapes.h:6:" in printed and "misc-definitions-in-headers" in printed


def test_only_a_failure_or_a_change_is_checked_again(lint, project):
    second = "#ifdef PLANT\nint* pointer = 0;\n#endif\n"
    assert lint(second)[0]
    assert lint(second) == (True, "clang-tidy: 0 of 3 files have findings; runs: 0\n")
    for _ in range(2):
        assert not lint(second, header="#define PLANT\n")[0]
        assert not lint("#define PLANT\n" + second)[0]

    run("cmake", "-B", "out", "-DDEFINED=PLANT", cwd=project)
    passed, _ = lint(second)
    run("cmake", "-B", "out", "-DDEFINED=", cwd=project)
    assert not passed
