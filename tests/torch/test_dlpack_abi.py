import os
import subprocess
from pathlib import Path

import torch


def test_our_dlpack_declarations_match_the_header_that_pytorch_ships():
    here = Path(__file__).parent
    includes = [f"-I{here.parents[1]}", f"-I{Path(torch.__file__).parent / 'include'}"]
    compiler = os.environ.get("CXX", "c++")
    command = [compiler, "-std=c++20", "-fsyntax-only", *includes, "-xc++", here / "dlpack_abi.h"]
    subprocess.run(command, check=True)
