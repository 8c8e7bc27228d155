"""The header, the version script, the recorded names and the built library agree."""

import ctypes
import os
import re
import struct
from xml.etree import ElementTree

import pytest

from commands import run
from tools import abi, header

LIBRARY = os.environ["LIBOPTIM_SHARED"]


def scripted_functions():
    """Each name of the version script, with its node."""
    script = re.sub(r"/\*.*?\*/", "", abi.VERSION_SCRIPT.read_text(), flags=re.DOTALL)
    nodes = re.findall(r"(\S+) \{\s*global:(.*?)(?:local:|\})", script, re.DOTALL)
    return [(name, node) for node, names in nodes for name in names.replace(";", " ").split()]


def test_the_version_script_names_each_function_of_the_header_once():
    assert sorted(name for name, _ in scripted_functions()) == sorted(header.functions())


def test_the_library_exports_those_functions_and_nothing_else():
    symbols = map(str.split, run("nm", "--dynamic", "--defined-only", LIBRARY).splitlines())
    exported = {name for _, kind, name in symbols if kind != "A"}  # A marks a node's own name.
    assert exported == {f"{name}@@{node}" for name, node in scripted_functions()}


def test_constants_and_options_are_those_on_record(tmp_path):
    present, recorded = set(abi.c_names(tmp_path)), abi.recorded("c")
    assert not recorded - present, "programs rely on these"
    assert not present - recorded, "./dev abi c records additions"


def test_no_struct_ends_in_padding(tmp_path):
    """A field appended there would leave struct_size as it was."""
    source = tmp_path / "ends.c"
    checks = []
    for name, fields in abi.structs(ElementTree.parse(abi.BASELINE).getroot()).items():
        last = fields[-1][0].attrib["name"]
        end = f"offsetof({name}, {last}) + sizeof((({name}*)0)->{last})"
        checks.append(f'_Static_assert({end} == sizeof({name}), "{name}");')
    source.write_text("\n".join([header.TEXT, *checks]))
    run(os.environ["CC"], "-fsyntax-only", source)


def test_the_library_takes_structs_of_their_recorded_sizes():
    """abidiff lets a struct grow, but the library must still serve callers from before."""
    library, opt, zero = ctypes.CDLL(LIBRARY), ctypes.c_void_p(), ctypes.c_int64(0)
    library.optim_last_error.restype = ctypes.c_char_p
    assert library.optim_create(b"sgd", ctypes.byref(opt)) == 0
    one, f32 = ctypes.c_int64(1), 1
    calls = {
        "optim_tensor": lambda tensor: library.optim_add_params(opt, zero, None, tensor, one),
        "optim_info": library.optim_get_info,
        "optim_memory_plan": lambda out: library.optim_plan_memory(opt, out),
        "optim_offload_stats": lambda out: library.optim_get_offload_stats(opt, out),
        "optim_option_info": lambda out: library.optim_describe_option(b"sgd", zero, out),
        "optim_param_info": lambda out: library.optim_get_param(opt, zero, out),
        "optim_profile": lambda out: library.optim_use_edge_profile(
            opt, ctypes.c_int64(1000), ctypes.c_double(1), 8, out
        ),
        "optim_power": lambda out: library.optim_get_power(opt, out),
        "optim_slot_info": lambda out: library.optim_get_slot(opt, zero, zero, out),
        "optim_stats": lambda out: library.optim_get_stats(opt, out),
        "optim_window": lambda out: library.optim_get_window(opt, out),
        "optim_result": lambda out: library.optim_accumulate(
            opt, sized("optim_tensor", 0), one, ctypes.c_double(1), out
        ),
    }
    recorded = abi.structs(ElementTree.parse(abi.BASELINE).getroot())
    assert calls.keys() == recorded.keys()

    def sized(name, dtype):
        size = int(recorded[name].attrib["size-in-bits"]) // 8
        return ctypes.create_string_buffer(struct.pack("Ii", size, dtype), size)

    for name, call in calls.items():
        assert call(sized(name, f32)) == 0, library.optim_last_error()
    library.optim_destroy(opt)


@pytest.mark.parametrize("standard", ["c99", "c17", "c++11", "c++20"])
def test_the_header_and_its_macros_compile_without_a_warning(tmp_path, standard):
    source = tmp_path / "macros.txt"
    source.write_text("""
        #include <liboptim.h>
        int main(void) {
          float value = 1;
          optim_tensor tensors[] = {OPTIM_TENSOR(&value, OPTIM_F32, 0, NULL), OPTIM_NO_TENSOR};
          OPTIM_INIT(optim_result, result);
          return optim_step(NULL, tensors, tensors, 2, &result) + OPTIM_VERSION;
        }
    """)
    compiler = (os.environ["CXX"], "-xc++") if "++" in standard else (os.environ["CC"], "-xc")
    flags = (
        f"-std={standard}",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "-I",
        header.PATH.parent,
    )
    run(*compiler, *flags, source, "-xnone", LIBRARY, "-o", tmp_path / "linked")
