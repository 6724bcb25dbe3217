"""Spares Numba work that kernels do not need, which halves the wait after an install.

Numba makes machine code of every function, and once more for each constant that it is called with. A helper only ever
runs inside a kernel, so here it stays as LLVM code until that kernel is optimised as a whole.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.types.functions import BaseFunction

# They deal with closures and expressions over whole arrays, and kernels have neither.
_IDLE_PASSES = ("inline_closure_likes", "nopython_rewrites")


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Leaves out the passes over single functions, since those over the whole module repeat them."""
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    """LLVM code that is linked into kernels, and never loaded on its own."""

    @property
    def codegen(self) -> Any:
        # Numba ends by writing to a global of the loaded code. Only code that makes Python objects reads it.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class KernelCompiler(Compiler):  # type: ignore[misc]
    library_class = _KernelLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(step, about) for step, about in pipeline.passes if step.name() not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class _HelperCompiler(KernelCompiler):
    library_class = _HelperLibrary


class Helper(CPUDispatcher):  # type: ignore[misc]
    """A function that only kernels and other helpers can call."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, {}, options, _HelperCompiler)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Takes a constant for any value of its type, so that `f(0)` and `f(at)` share their code."""
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)


def remember_call_types() -> None:
    """Makes Numba work out once, not at every use, which `+` or `min` suits some types of argument.

    It changes Numba for the whole process, so it is only for one that does nothing but compile our kernels.
    """
    resolve, known = BaseFunction.get_call_type, {}

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in known:
            known[key] = resolve(function, context, arguments, keywords)
        return known[key]

    BaseFunction.get_call_type = get_call_type  # type: ignore[method-assign, assignment]
