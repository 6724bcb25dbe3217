"""Builds the package with setuptools, and compiles the kernels into a wheel so that its first start need not.

They serve the builder's model of processor and version of Python. With any other, the wheel compiles its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from setuptools.build_meta import *  # noqa: F403 (Every other hook is setuptools' own.)
from setuptools.command.build_py import build_py


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """Compiling runs the engine, which needs its libraries."""
    return list(tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"])


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            _compile_kernels(Path(self.build_lib))


def _compile_kernels(built: Path) -> None:
    target = built / "streamdedup" / "kernels" / "compiled"
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    with tempfile.TemporaryDirectory() as cache:
        # Python's own cache goes there too, to keep it out of the wheel.
        variables = {**os.environ, "NUMBA_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONSAFEPATH": ""}
        subprocess.run([sys.executable, "-m", "streamdedup.warmup"], cwd=built, env=variables, check=True)
        for path in Path(cache).rglob("*.nb[ic]"):
            shutil.copy(path, target)
