"""Numba kernels: how they are declared, and the integer helpers that they share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.ir import FunctionType, VoidType
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamdedup.kernels.compiler import Helper, KernelCompiler
from streamdedup.kernels.kernel_cache import KernelCache, note_sources

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles `function` on first use, for this processor. It runs without the GIL, and is cached on disk.

    It counts no references to arrays, which is quicker to compile and to run. So it cannot make or return one.
    """
    return _as_kernel(function, counts_references=False)


def allocating_kernel(function: Function) -> Function:
    """Declares a kernel that may make and return arrays."""
    return _as_kernel(function, counts_references=True)


def helper(function: Function) -> Function:
    """Declares a part of a kernel. Python cannot call it, and it cannot make or return an array."""
    note_sources(function)
    return cast(Function, Helper(function, error_model="numpy", _nrt=False))


def tight(function: Function) -> Function:
    """Declares a helper for tight loops, which is always inlined."""
    note_sources(function)
    return cast(Function, Helper(function, error_model="numpy", _nrt=False, forceinline=True))


def _as_kernel(function: Function, counts_references: bool) -> Function:
    note_sources(function)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": counts_references}
    dispatcher = numba.njit(function, pipeline_class=KernelCompiler, **options)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


# Numba turns a mix of signed and unsigned 64-bit integers into a float, so hashing code casts every operand.
u64 = np.uint64
# In a kernel, `int` keeps a value's own width, and Numba compiles a helper again for each width that it is given.
i64 = cast(Callable[[Any], int], np.int64)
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
    """Counts the bits that are set. LLVM recognises this classic form, and emits one instruction for it."""
    value = value - ((value >> u64(1)) & u64(0x5555555555555555))
    value = (value & u64(0x3333333333333333)) + ((value >> u64(2)) & u64(0x3333333333333333))
    value = (value + (value >> u64(4))) & u64(0x0F0F0F0F0F0F0F0F)
    return np.int64((value * u64(0x0101010101010101)) >> u64(56))  # type: ignore[return-value]


@tight
def table_size(entries: int) -> int:
    """Returns a power of two that leaves an open-addressed table at most half full."""
    size = 16
    while size < 2 * entries:
        size *= 2
    return size


@tight
def first_from(rows: Array, number: Any) -> int:
    """Returns the first of some rows, in the order of their field `number`, with this number or a greater one."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        if rows[middle]["number"] < number:
            low = middle + 1
        else:
            high = middle
    return low
