"""Finds the .mlir tests. Run them with the `check-lit` target, or `lit build/test`."""

import os

import lit.formats

config = globals()["config"]  # lit supplies it, with the build's folders from lit.site.cfg.py.

config.name = "Rushlight"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "frozen", "runtime", "unit"]
config.test_source_root = os.path.dirname(__file__)
for name in {"ASAN_OPTIONS", "UBSAN_OPTIONS"} & set(os.environ):
    config.environment[name] = os.environ[name]
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, config.environment["PATH"]])
