import pytest
from packing import QUICK, load_mlir

import liboptim


@pytest.fixture(scope="session")
def rules(tmp_path_factory):
    """Loads the rules of traced.py, and gives AdaBelief's pack."""
    import traced

    text = "".join(rule.mlir for rule in traced.ALL)
    load_mlir(tmp_path_factory.mktemp("traced"), text, *QUICK)
    pack = traced.adabelief.compile(
        tmp_path_factory.mktemp("adabelief"), "-f", "f32,state8", "-g", "none"
    )
    liboptim.load_pack(pack)
    return pack
