"""Keeps compiled kernels on disk, so that at most the first start after an install waits for the compiler."""

import contextlib
import functools
import logging
import os
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator, NullCache

log = logging.getLogger(__name__)

# For each module that declares kernels: the name and checksum of every module that they may inline code from.
_sources_of: dict[str, frozenset[tuple[str, int]]] = {}


class ParallelCompiler:
    """Fills an empty cache from several processes at once, since Numba compiles on only one core in each."""

    def __init__(self) -> None:
        self._commands: list[list[str]] = []
        self._has_missed = False

    def plan(self, commands: list[list[str]]) -> None:
        """Names the commands that between them compile what this process is about to need."""
        self._commands = commands

    def work_alone(self) -> None:
        """For the processes that those commands start, which must start no more."""
        self._has_missed = True

    def on_cache_miss(self, can_share: bool) -> bool:
        """The first time, says so, runs the commands and waits. Returns whether the cache is worth another look.

        Numba calls it under its compiler lock. Whatever a command fails to compile is then compiled in this process.
        """
        if self._has_missed:
            return False
        self._has_missed = True
        log.warning("compiling for this processor, which can take a minute; later starts will be quick")
        if not can_share or (os.cpu_count() or 1) < 2:
            return False
        quiet = subprocess.DEVNULL
        with contextlib.suppress(OSError), contextlib.ExitStack() as running:
            for command in self._commands:
                running.enter_context(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
        return True


COMPILER = ParallelCompiler()


class _WheelLocator(InTreeCacheLocator):  # type: ignore[misc]
    """Names the folder that build_backend.py fills. Unlike Numba's own folders, it may be read-only or missing."""

    def get_cache_path(self) -> str:
        return str(Path(__file__).with_name("compiled"))

    def ensure_cache_path(self) -> None:
        pass


class _WheelFormat(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_WheelLocator,)


class _Folder(FunctionCache):  # type: ignore[misc]
    """Numba's cache, made to notice changes in imported modules."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba checks only the kernel's own file, so it would keep stale copies of helpers from other files.
        return super()._index_key(signature, codegen), tuple(sorted(_sources_of[self._py_func.__module__]))


class _WheelFolder(_Folder):
    _impl_class = _WheelFormat


class KernelCache(NullCache):  # type: ignore[misc]
    """Takes a kernel from those that came in the wheel, or else from Numba's folder. It survives damaged files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._wheel, self._own = _WheelFolder(function), NullCache()
        with contextlib.suppress(RuntimeError):  # No folder can be written to.
            self._own = _Folder(function)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        compiled = self._load(signature, target_context)
        if compiled is None and COMPILER.on_cache_miss(can_share=isinstance(self._own, _Folder)):
            compiled = self._load(signature, target_context)
        return compiled

    def _load(self, signature: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):  # Unpickling a damaged file can raise nearly anything.
            if compiled := self._wheel.load_overload(signature, target_context):
                return compiled
        try:
            return self._own.load_overload(signature, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self._own.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full disk, or a damaged file that cannot be replaced, only costs the next start a compilation.
        with contextlib.suppress(Exception):
            self._own.save_overload(signature, compiled)


def note_sources(function: Callable[..., Any]) -> None:
    """Records a checksum of the function's module, and of each of our modules that it takes names from."""
    if function.__module__ in _sources_of:
        return
    modules = {function.__module__}
    for value in list(function.__globals__.values()):
        modules.add(value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", "")))
    sources: set[tuple[str, int]] = set()
    for module in modules:
        if module.startswith("streamdedup."):
            sources.update(_sources_of.get(module) or [(module, _checksum(module))])
    _sources_of[function.__module__] = frozenset(sources)


@functools.cache
def _checksum(module: str) -> int:
    return zlib.crc32(Path(str(sys.modules[module].__file__)).read_bytes())
