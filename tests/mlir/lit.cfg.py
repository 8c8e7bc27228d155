# ruff: noqa: F821 (lit defines config and lit_config)
import os

import lit.formats

config.name = "optim-opt"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params["work"]
config.environment["PATH"] = os.pathsep.join(
    [lit_config.params["optimc"], lit_config.params["llvm"], config.environment["PATH"]]
)
