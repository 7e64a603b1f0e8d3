"""Rounding to zero what underflows, for kernels that multiply many probabilities.

Intel's processors take a hundred times as long over a subnormal result. Those of other designs need nothing done.
"""

import platform

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fastem.simd.lanes import BYTE, INT32, Intrinsic, Values, call_llvm

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO = 1 << 15  # in the MXCSR register


@intrinsic
def flush_to_zero(typing: Context, wanted: types.Boolean) -> Intrinsic:
    """Turn that on or off for this thread. Returns what it was, which the caller must put back."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        if not _IS_X86:
            return values[0]
        slot = cgutils.alloca_once(builder, INT32)
        address = builder.bitcast(slot, BYTE.as_pointer())
        call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), address)
        before, bit = builder.load(slot), INT32(_FLUSH_TO_ZERO)
        others = builder.and_(before, builder.not_(bit))
        builder.store(builder.select(values[0], builder.or_(others, bit), others), slot)
        call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), address)
        return cgutils.is_not_null(builder, builder.and_(before, bit))

    return types.boolean(types.boolean), emit
