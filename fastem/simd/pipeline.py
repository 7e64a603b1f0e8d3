"""Numba's compiler, without the work that kernels do not need.

By itself, Numba optimises each function three times and makes machine code of it, and repeats that in every caller.
Here a helper stays plain LLVM code, and only the kernel that it ends up in is optimised, once.
"""

import gc
from collections.abc import Callable

from llvmlite.binding import Linkage, ModuleRef
from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.typing import Context, Signature

# Kernels have no closures, array expressions, `with` blocks or references to release, so those passes are left out.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)
_signatures: dict[tuple, Signature] = {}


class _RememberingContext:
    """Numba's typing context, which would otherwise try every definition of `+` at each use of it."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_function_type(self, function: object, arguments: tuple[types.Type, ...], keywords: dict) -> Signature:
        call = function, tuple(arguments), tuple(dict(keywords).items())
        if _signatures.get(call) is None:
            _signatures[call] = self._context.resolve_function_type(function, arguments, keywords)
        return _signatures[call]


class _KernelLibrary(JITCodeLibrary):
    """Optimised once, when its helpers have been linked in."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:  # a helper, which no other kernel may take for its own
                function.linkage = Linkage.internal
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """Only ever linked into others, so it is neither optimised nor given to the execution engine."""

    def _optimize_final_module(self) -> None:
        """A helper that is not to be inlined stays one function, or LLVM would work on a copy for each call."""
        for function in self._final_module.functions:
            is_inlined = any(b"alwaysinline" in attributes for attributes in function.attributes)
            if not (function.is_declaration or is_inlined):
                function.add_function_attribute("noinline")

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> _HelperLibrary:
        """Numba asks for this only to call `set_env`."""
        return self

    def set_env(self, name: str, environment: object) -> None:
        pass


class KernelCompiler(CompilerBase):
    """For a function that Python calls."""

    library_class = _KernelLibrary

    def compile_extra(self, function: Callable) -> CompileResult:
        was_collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and searching them for cycles takes an eighth of its time
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.typingctx = _RememberingContext(state.typingctx)
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = PassManager("fastem")
        for each in _PASSES:
            pipeline.add_pass(each)
        pipeline.finalize()
        return [pipeline]


class HelperCompiler(KernelCompiler):
    """For a function that only compiled code calls."""

    library_class = _HelperLibrary
