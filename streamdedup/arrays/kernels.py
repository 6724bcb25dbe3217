"""Numba kernels: how they are declared, and the integer helpers that they share."""

import contextlib
import functools
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.ir import FunctionType, VoidType
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_HELPER_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_sources_of: dict[str, frozenset[tuple[str, int]]] = {}


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba checks only a kernel's own file, so it would keep stale copies of helpers inlined from other files."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), tuple(sorted(_sources_of[self._py_func.__module__]))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the next start a compilation, and no more.
            super().save_overload(signature, compiled)


def _note_sources(function: Callable[..., Any]) -> None:
    """Records a checksum of the function's module, and of each of ours that it takes names from."""
    if function.__module__ in _sources_of:
        return
    values = list(function.__globals__.values())
    names = {value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "") for value in values}
    ours = {name for name in {*names, function.__module__} if str(name).startswith("streamdedup.")}
    _sources_of[function.__module__] = frozenset(
        source for name in ours for source in _sources_of.get(name) or [(name, _checksum(name))]
    )


@functools.cache
def _checksum(module: str) -> int:
    return zlib.crc32(Path(str(sys.modules[module].__file__)).read_bytes())


def kernel(function: Function) -> Function:
    """Compiles `function` on first use, for this processor. It runs without the GIL, and is cached on disk."""
    _note_sources(function)
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # No folder can be written to.
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """A part of a kernel, which Python never calls. Sparing it a wrapper shortens compilation."""
    _note_sources(function)
    return cast(Function, numba.njit(**_HELPER_OPTIONS)(function))


def tight(function: Function) -> Function:
    """A helper that allocates nothing, and so can skip counting references to its arrays: several times as fast."""
    _note_sources(function)
    return cast(Function, numba.njit(**_HELPER_OPTIONS, _nrt=False, forceinline=True)(function))


# Numba turns a mix of signed and unsigned 64-bit integers into a float, so hashing code casts every operand.
u64 = np.uint64
GOLDEN = u64(0x9E3779B97F4A7C15)


@tight
def mix(value: Any) -> Any:
    """The SplitMix64 finaliser: each input bit flips each output bit half the time."""
    value = u64(value)
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@tight
def absorb(state: Any, value: Any) -> Any:
    """Adds `value` to a running hash, cheaply. `mix` the last state before using it."""
    state = (u64(state) ^ u64(value)) * GOLDEN
    return state ^ (state >> u64(29))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, values: Any, at: Any) -> Any:
    """Asks the processor to fetch `values[at]` into its cache, and does not wait for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        kind = FunctionType(VoidType(), [address.type, *[cgutils.int32_t] * 3])
        options = map(cgutils.int32_t, (0, 3, 1))  # For reading, into every level, as data.
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *options])

    return numba.void(values, numba.uint64), emit


@tight
def count_bits(value: Any) -> int:
    """LLVM recognises this form and emits one instruction."""
    value = value - ((value >> u64(1)) & u64(0x5555555555555555))
    value = (value & u64(0x3333333333333333)) + ((value >> u64(2)) & u64(0x3333333333333333))
    value = (value + (value >> u64(4))) & u64(0x0F0F0F0F0F0F0F0F)
    return np.int64((value * u64(0x0101010101010101)) >> u64(56))  # type: ignore[return-value]


@tight
def table_size(entries: int) -> int:
    """A power of two that leaves an open-addressed table at most half full."""
    size = 16
    while size < 2 * entries:
        size *= 2
    return size
