"""A vector of doubles for Numba, so that a kernel reads like its formula and runs on every lane at once.

Arithmetic and comparisons work as on floats, and a plain number stands for itself in every lane. A
comparison gives a mask, for `where`, `any_lane`, `&`, `|` and `~`. LLVM lowers it all to the CPU at hand.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

LANES = 16

# These exist only in compiled code, where Numba checks their types.
type Vector = Any
type Mask = Any
type Primitive = Callable[..., Any]

type Typer = Callable[..., types.Type | None]  # from the arguments' types to the result's, or None to refuse them
type Emitter = Callable[..., ir.Value]  # writes the LLVM code of an operation
type Intrinsic = tuple[Signature, Emitter]  # what a function under Numba's `intrinsic` returns
type Values = Sequence[ir.Value]

DOUBLE = ir.DoubleType()
BYTE, INT16, INT32, INT64 = map(ir.IntType, (8, 16, 32, 64))


class VectorType(types.Type):
    element: ir.Type = DOUBLE

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")

    def unify(self, context: Context, other: types.Type) -> types.Type | None:
        # Lets a sum start as `total = 0.0`, and a mask as `found = False`.
        return self if isinstance(other, types.Number | types.Boolean) else None


class MaskType(VectorType):
    """All 64 bits of a lane are set where it is true."""

    element = INT64


@register_model(VectorType)
@register_model(MaskType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(vector.element, vector.width))


def vector_type(width: int) -> types.Type:
    """A single lane is a plain float, so the same kernel source also compiles to scalar code."""
    return types.float64 if width == 1 else VectorType(width)


def shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


@lower_cast(types.Number, VectorType)
@lower_cast(types.Boolean, VectorType)
def _broadcast(
    context: BaseContext, builder: ir.IRBuilder, source: types.Type, target: VectorType, value: ir.Value
) -> ir.Value:
    if isinstance(target, MaskType):
        value = builder.sext(context.cast(builder, value, source, types.boolean), INT64)
    else:
        value = context.cast(builder, value, source, types.float64)
    single = builder.insert_element(ir.Constant(ir.VectorType(target.element, 1), None), value, INT32(0))
    return shuffle(builder, single, [0] * target.width)


def primitive(name: str) -> Primitive:
    """A name that means something only inside a kernel."""

    def only_in_kernels(*arguments: object) -> NoReturn:
        raise NotImplementedError(f"{name} works only in compiled code")

    only_in_kernels.__name__ = only_in_kernels.__qualname__ = name
    return only_in_kernels


def define(function: Primitive, result: Typer, emit: Emitter, *forms: tuple) -> Primitive:
    """Teach Numba `function`: `result` gives its type, and `emit` its code for each form of arguments.

    The code is emitted in place. Numba's `overload` would compile a function for each use, which takes much longer.
    """

    def checked(*arguments: types.Type) -> types.Type | None:
        matches = (len(form) == len(arguments) and all(map(isinstance, arguments, form, strict=True)) for form in forms)
        return result(*arguments) if any(matches) else None

    # Numba reads the number of arguments from the typing function's signature.
    typers = (lambda a: checked(a), lambda a, b: checked(a, b), lambda a, b, c: checked(a, b, c))
    for arity in {len(form) for form in forms}:
        type_callable(function)(lambda context, typer=typers[arity - 1]: typer)
    for form in forms:
        lower_builtin(function, *form)(emit)
    return function


def _widest(*operands: types.Type) -> types.Type:
    return vector_type(max(getattr(operand, "width", 1) for operand in operands))


def _mask_of(*operands: types.Type) -> types.Type:
    widest = _widest(*operands)
    return MaskType(widest.width) if isinstance(widest, VectorType) else types.boolean


def _lanewise(
    function: Primitive, emit: Emitter, *forms: tuple, on: Typer = _widest, gives: Typer | None = None
) -> Primitive:
    """Define an operation whose operands are first brought to the common type `on`."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        common = on(*signature.args)
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(context.cast(builder, value, source, common) for value, source in operands))

    return define(function, gives or on, lower, *forms)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    pointer = builder.inttoptr(address, BYTE.as_pointer())
    call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))


def _call_math(builder: ir.IRBuilder, name: str, x: ir.Value) -> ir.Value:
    suffix = f"v{x.type.count}f64" if isinstance(x.type, ir.VectorType) else "f64"
    return call_llvm(builder, f"{name}.{suffix}", x.type, x)


def _to_mask(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Widen the one-bit results of a comparison to whole lanes.

    On a CPU without mask registers, a fence keeps LLVM from packing and unpacking the bits at every use.
    """
    n = bits.type.count
    if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]:
        return builder.sext(bits, ir.VectorType(INT64, n))
    wide = builder.bitcast(builder.sext(bits, ir.VectorType(INT64, n)), ir.VectorType(DOUBLE, n))
    return builder.bitcast(_call_math(builder, "arithmetic.fence", wide), ir.VectorType(INT64, n))


def _from_mask(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.icmp_signed("<", mask, mask.type(None)) if isinstance(mask.type, ir.VectorType) else mask


_MIXED = ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType))
_ANY_TWO = (*_MIXED, (types.Number, types.Number))
_MASKS = ((MaskType, MaskType), (MaskType, types.Boolean), (types.Boolean, MaskType))


def _arithmetic(code: str) -> Emitter:
    return lambda builder, x, y: getattr(builder, code)(x, y, flags=["contract"])  # allows only fused multiply-adds


def _comparison(code: str) -> Emitter:
    return lambda builder, x, y: _to_mask(builder, builder.fcmp_ordered(code, x, y))


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _lanewise(_operator, _arithmetic(_code), *_MIXED)

for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _lanewise(getattr(operator, _name), _comparison(_code), *_MIXED, gives=_mask_of)

for _operator in (operator.and_, operator.iand):
    _lanewise(_operator, lambda b, x, y: b.and_(x, y), *_MASKS, on=_mask_of)
for _operator in (operator.or_, operator.ior):
    _lanewise(_operator, lambda b, x, y: b.or_(x, y), *_MASKS, on=_mask_of)

_lanewise(operator.invert, lambda b, x: b.not_(x), (MaskType,), on=_mask_of)
_lanewise(operator.neg, lambda b, x: b.fneg(x), (VectorType,))
_lanewise(abs, lambda b, x: _call_math(b, "fabs", x), (VectorType,))

sqrt = _lanewise(primitive("sqrt"), lambda b, x: _call_math(b, "sqrt", x), (VectorType,), (types.Number,))

floor = _lanewise(primitive("floor"), lambda b, x: _call_math(b, "floor", x), (VectorType,))
# Both give their second operand where the first is NaN.
maximum = _lanewise(primitive("maximum"), lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), *_ANY_TWO)
minimum = _lanewise(primitive("minimum"), lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), *_ANY_TWO)

any_lane = _lanewise(
    primitive("any_lane"),
    lambda b, mask: cgutils.is_not_null(b, b.bitcast(_from_mask(b, mask), ir.IntType(getattr(mask.type, "count", 1)))),
    (MaskType,),
    (types.Boolean,),
    on=_mask_of,
    gives=lambda mask: types.boolean,
)


def _emit_where(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    choices = zip(values[1:], signature.args[1:], strict=True)
    return builder.select(
        _from_mask(builder, values[0]), *(context.cast(builder, *each, signature.return_type) for each in choices)
    )


where = define(
    primitive("where"),
    _widest,
    _emit_where,
    (MaskType, types.Type, types.Type),
    (types.Boolean, types.Type, types.Type),
)


def _emit_sum(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    while (half := x.type.count // 2) > 0:
        x = builder.fadd(shuffle(builder, x, [*range(half)]), shuffle(builder, x, [*range(half, 2 * half)]))
    return builder.extract_element(x, INT32(0))


lane_sum = _lanewise(primitive("lane_sum"), _emit_sum, (VectorType,), gives=lambda x: types.float64)

# 0, 1, 2, ... in the shape of the operand.
lane_numbers = _lanewise(
    primitive("lane_numbers"),
    lambda b, x: x.type([float(i) for i in range(x.type.count)] if isinstance(x.type, ir.VectorType) else 0.0),
    (VectorType,),
    (types.Number,),
)

# x[i] is lane i, as a float.
define(
    operator.getitem,
    lambda x, i: types.float64,
    lambda context, builder, signature, values: builder.extract_element(*values),
    (VectorType, types.Integer),
)


def _on_bits(name: str, emit: Emitter, arity: int) -> Primitive:
    def on_integers(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        kind = operands[0].type
        integers = ir.VectorType(INT64, kind.count) if isinstance(kind, ir.VectorType) else INT64
        result = emit(builder, integers, *(builder.bitcast(x, integers) for x in operands))
        return builder.bitcast(result, kind)

    forms = _ANY_TWO if arity == 2 else ((VectorType,), (types.Number,))
    return _lanewise(primitive(name), on_integers, *forms)


def left_shift(n: int) -> Primitive:
    return _on_bits(f"left_shift_{n}", lambda b, t, x: b.shl(x, t(n)), 1)


def right_shift(n: int) -> Primitive:
    return _on_bits(f"right_shift_{n}", lambda b, t, x: b.lshr(x, t(n)), 1)


# Integer arithmetic on the bits of doubles: the tricks behind exp, log and random numbers.
add_bits = _on_bits("add_bits", lambda b, t, x, y: b.add(x, y), 2)
subtract_bits = _on_bits("subtract_bits", lambda b, t, x, y: b.sub(x, y), 2)
xor_bits = _on_bits("xor_bits", lambda b, t, x, y: b.xor(x, y), 2)
into_exponent, out_of_exponent = left_shift(52), right_shift(52)
