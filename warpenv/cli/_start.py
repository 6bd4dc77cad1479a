"""A quick start for `warpenv train`: the kernel compiles on one core while torch is imported on another."""

import gc
import importlib
import shutil
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from warpenv import registry
from warpenv.catalogue import BUILT_IN
from warpenv.errors import CompileError
from warpenv.files import CONFIGS
from warpenv.rules.specs import compiled_spec
from warpenv.runtime.backends import compilers
from warpenv.runtime.codegen import source
from warpenv.runtime.plan.layout import Layout


def compile_ahead(env: str, settings: Mapping[str, Any], stack: Any, device: str) -> None:
    """Start to fill the cache with the CPU kernel of a built-in environment, if the run may want that.

    `env` is a name or a run file, and `stack` is None unless it is changed. Whatever is wrong with them is
    left for the run itself to report.
    """
    on_cpu = device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi"))
    if "torch" in sys.modules or not on_cpu or not (env in BUILT_IN or registry.is_config(env)):
        return
    with suppress(ValueError, TypeError, OSError, CompileError):
        run_file = registry.load_config(CONFIGS / f"{env}.yaml" if env in BUILT_IN else env)
        if run_file["env"] in BUILT_IN:  # a user's module is imported only once, and may well need torch
            spec = compiled_spec(registry.resolve(run_file["env"], **{**run_file["settings"], **settings}))
            layout = Layout(spec, "cpu", stack or run_file.get("train", {}).get("stack", 1))
            threading.Thread(target=_compile, args=(source.assemble(layout),), name="compile ahead").start()


def _compile(text: str) -> None:
    with suppress(ValueError, CompileError):
        compilers.host_library(text)


def import_trainer() -> None:
    """Import torch and the trainer, and exempt their objects from garbage collection, which saves 0.3 s."""
    if "torch" not in sys.modules:
        gc.disable()
        importlib.import_module("warpenv.train")
        gc.freeze()
        gc.enable()
