"""Runs of vectors in memory. `v[i]` and `v[row, column]` load and store a whole vector.

A buffer is a pointer into contiguous doubles, a length and a row size. It is checked, like an array,
under NUMBA_BOUNDSCHECK=1.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_model

from fastem.simd.compiler import inline
from fastem.simd.lanes import (
    BYTE,
    DOUBLE,
    INT32,
    INT64,
    LANES,
    Intrinsic,
    Primitive,
    Values,
    Vector,
    VectorType,
    define,
    lane_sum,
    prefetch,
    primitive,
    shuffle,
    vector_type,
)

type Buffer = Any  # exists only in compiled code, where Numba checks its type

NARROW = 4  # lanes in the vectors that run across a few components
ONE, TWO, THREE = np.arange(1, 4, dtype=np.uint64)  # unsigned indices need no test for wrapping around
_ROWS_AHEAD = 256


class BufferType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Buffer{width}")


@register_model(BufferType)
class _BufferModel(models.StructModel):
    def __init__(self, manager: DataModelManager, buffer: BufferType) -> None:
        fields = [("data", types.CPointer(types.float64)), ("length", types.int64), ("columns", types.int64)]
        super().__init__(manager, buffer, fields)


def _fields(builder: ir.IRBuilder, buffer: ir.Value) -> list[ir.Value]:
    return [builder.extract_value(buffer, i) for i in range(3)]


def _integer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values, position: int
) -> ir.Value:
    return context.cast(builder, values[position], signature.args[position], types.int64)


def _advance(builder: ir.IRBuilder, data: ir.Value, count: ir.Value, width: int) -> ir.Value:
    return builder.gep(data, [builder.mul(count, INT64(width))], inbounds=True)


def _address(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    # Code on buffers is vectorised already. Unrolling it as well would only slow short loops and the compiler.
    builder.function.attributes.add("optsize")
    data, length, columns = _fields(builder, values[0])
    if isinstance(signature.args[1], types.BaseTuple):
        pair = context.cast(builder, values[1], signature.args[1], types.UniTuple(types.int64, 2))
        row, column = cgutils.unpack_tuple(builder, pair)
        index = builder.add(builder.mul(row, columns), column)
    else:
        index = _integer(context, builder, signature, values, 1)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, length)
    width = signature.args[0].width
    element = context.get_value_type(vector_type(width))
    return builder.bitcast(_advance(builder, data, index, width), element.as_pointer())


def _load(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    return builder.load(_address(context, builder, signature, values), align=8)


def _store(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    value = context.cast(builder, values[2], signature.args[2], vector_type(signature.args[0].width))
    builder.store(value, _address(context, builder, signature, values), align=8)
    return context.get_dummy_value()


_INDEXED = ((BufferType, types.Integer), (BufferType, types.BaseTuple))
define(operator.getitem, lambda v, i: vector_type(v.width), _load, *_INDEXED)
define(operator.setitem, lambda v, i, x: types.none, _store, *((*form, types.Type) for form in _INDEXED))
define(len, lambda v: types.int64, lambda c, builder, s, values: _fields(builder, values[0])[1], (BufferType,))


def _is_doubles(array: types.Array) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


def _emit_block(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    count, length = cgutils.unpack_tuple(builder, array.shape)[:2]
    index = _integer(context, builder, signature, values, 1)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, count)
    data = _advance(builder, array.data, builder.mul(index, length), signature.return_type.width)
    return cgutils.make_anonymous_struct(builder, [data, length, INT64(1)])


# block(array, b) is array[b]: vectors if the array is (blocks, n, LANES), floats if it is (blocks, n).
block = define(
    primitive("block"),
    lambda array, b: BufferType({2: 1, 3: LANES}[array.ndim]) if _is_doubles(array) else None,
    _emit_block,
    (types.Array, types.Integer),
)


def _emit_lanes(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    _, n, width = cgutils.unpack_tuple(builder, array.shape)
    length = builder.mul(n, width)
    data = _advance(builder, array.data, builder.mul(_integer(context, builder, signature, values, 1), length), 1)
    return cgutils.make_anonymous_struct(builder, [data, length, width])


# lanes_of(array, b) is array[b] as floats, [i, lane], however wide the blocks of the array are.
lanes_of = define(
    primitive("lanes_of"),
    lambda array, b: BufferType(1) if _is_doubles(array) and array.ndim == 3 else None,
    _emit_lanes,
    (types.Array, types.Integer),
)


def _emit_arena(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    if isinstance(signature.args[0], BufferType):
        data, length, _ = _fields(builder, values[0])
        doubles = builder.mul(length, INT64(signature.args[0].width))
    else:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        data, doubles = array.data, array.nitems
    length = builder.sdiv(doubles, INT64(signature.return_type.width))
    return cgutils.make_anonymous_struct(builder, [data, length, INT64(1)])


# arena(scratch, like) is a flat array, or a buffer, as a buffer of the same width as `like`, ready for `carve`.
arena = define(
    primitive("arena"),
    lambda memory, like: like if isinstance(memory, BufferType) or _is_doubles(memory) else None,
    _emit_arena,
    (types.Array, BufferType),
    (BufferType, BufferType),
)


def _tail(builder: ir.IRBuilder, buffer: ir.Value, start: ir.Value, columns: ir.Value, width: int) -> ir.Value:
    data, length, _ = _fields(builder, buffer)
    fields = [_advance(builder, data, start, width), builder.sub(length, start), columns]
    return cgutils.make_anonymous_struct(builder, fields)


def _emit_view(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    start, *columns = (_integer(context, builder, signature, values, i) for i in range(1, len(values)))
    return _tail(builder, values[0], start, columns[0] if columns else INT64(1), signature.args[0].width)


# view(v, start) is v[start:], and view(v, start, columns) the same as a matrix.
view = define(
    primitive("view"),
    lambda v, *numbers: v,
    _emit_view,
    (BufferType, types.Integer),
    (BufferType, types.Integer, types.Integer),
)


def _emit_rows_from(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    columns = _fields(builder, values[0])[2]
    start = builder.mul(_integer(context, builder, signature, values, 1), columns)
    return _tail(builder, values[0], start, columns, signature.args[0].width)


# rows_from(v, row) is the matrix v[row:].
rows_from = define(primitive("rows_from"), lambda v, row: v, _emit_rows_from, (BufferType, types.Integer))


def _emit_carve(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    rows, *rest = (_integer(context, builder, signature, values, i) for i in range(1, len(values)))
    columns = rest[0] if rest else INT64(1)
    size = builder.mul(rows, columns)
    piece = cgutils.make_anonymous_struct(builder, [_fields(builder, values[0])[0], size, columns])
    remainder = _tail(builder, values[0], size, INT64(1), signature.args[0].width)
    return context.make_tuple(builder, signature.return_type, [piece, remainder])


# piece, free = carve(free, rows[, columns]). The length of `free` turns negative if it was too short.
carve = define(
    primitive("carve"),
    lambda v, *numbers: types.UniTuple(v, 2),
    _emit_carve,
    (BufferType, types.Integer),
    (BufferType, types.Integer, types.Integer),
)


def _regrouped(name: str, width: int) -> Primitive:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        data, length, _ = _fields(builder, values[0])
        old_width = signature.args[0].width
        doubles = builder.mul(length, INT64(old_width))
        columns = max(old_width // width, 1)
        return cgutils.make_anonymous_struct(builder, [data, builder.sdiv(doubles, INT64(width)), INT64(columns)])

    return define(primitive(name), lambda v: BufferType(width), emit, (BufferType,))


# The same memory as vectors of another width: scalars(v)[i, lane] is a lane of v[i].
scalars = _regrouped("scalars", 1)
narrow = _regrouped("narrow", NARROW)
paired = _regrouped("paired", 2 * NARROW)
wide = _regrouped("wide", LANES)

width_of = define(
    primitive("width_of"), lambda v: types.int64, lambda c, b, s, v: INT64(s.args[0].width), (BufferType,)
)


@intrinsic
def transposed(typing: Context, a: VectorType, b: VectorType, c: VectorType, d: VectorType) -> Intrinsic:
    """The columns of the 4 × 4 matrix with these narrow rows."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, rows: Values) -> ir.Value:
        def mix(pair: Values, lanes: list[int]) -> ir.Value:
            return builder.shuffle_vector(*pair, ir.VectorType(INT32, NARROW)(lanes))

        even, odd = ([mix(pair, [i, i + 4, i + 2, i + 6]) for pair in (rows[:2], rows[2:])] for i in (0, 1))
        columns = [mix(pair, [i, i + 1, i + 4, i + 5]) for i in (0, 2) for pair in (even, odd)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(a, NARROW)(a, b, c, d), emit


@intrinsic
def gather(
    typing: Context, table: types.Array, rows: types.Array, first: types.Integer, column: types.Integer
) -> Intrinsic:
    """table[rows[first + lane], column] for each lane, from float64 or signed integers."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        def element(position: int, *index: ir.Value) -> ir.Value:
            kind = signature.args[position]
            array = context.make_array(kind)(context, builder, values[position])
            return builder.load(
                cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=context.enable_boundscheck)
            )

        result = ir.VectorType(context.get_value_type(table.dtype), LANES)(None)
        for lane in range(LANES):
            row = element(1, builder.add(values[2], INT64(lane)))
            result = builder.insert_element(result, element(0, row, values[3]), INT32(lane))
        return result if table.dtype == types.float64 else builder.sitofp(result, ir.VectorType(DOUBLE, LANES))

    return VectorType(LANES)(table, rows, types.int64, types.int64), emit


@intrinsic
def look_up(typing: Context, table: BufferType, places: VectorType) -> Intrinsic:
    """The NARROW columns of the rows table[places[lane]], which are narrow vectors. That beats a gather for each."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        numbers, row = builder.fptosi(values[1], ir.VectorType(INT32, LANES)), vector_type(NARROW)(table, types.int32)
        parts = [
            _load(context, builder, row, [values[0], builder.extract_element(numbers, INT32(lane))])
            for lane in range(LANES)
        ]
        while len(parts) > 1:
            in_turn = ir.VectorType(INT32, 2 * parts[0].type.count)([*range(2 * parts[0].type.count)])
            parts = [builder.shuffle_vector(*pair, in_turn) for pair in zip(parts[::2], parts[1::2], strict=True)]
        columns = [shuffle(builder, parts[0], [*range(j, NARROW * LANES, NARROW)]) for j in range(NARROW)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(places, NARROW)(table, places), emit


@intrinsic
def load_counts(
    typing: Context, columns: types.Array, itemsize: types.Integer, column: types.Integer, row: types.Integer
) -> Intrinsic | None:
    """LANES counts of one column from `row` on, as doubles.

    `columns` is the bytes of uint8, uint16, int32 or float64 values. Telling them apart at run time
    costs a predictable branch, and saves both a float copy of the data and a compilation for each type.
    """
    if not (columns.dtype == types.uint8 and columns.ndim == 2 and columns.layout == "C"):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        size, column, row = values[1:]
        stride = cgutils.unpack_tuple(builder, array.shape)[1]
        start = builder.add(builder.mul(column, stride), builder.mul(row, size))
        if context.enable_boundscheck:
            last = builder.sub(builder.mul(builder.add(row, INT64(LANES)), size), INT64(1))
            cgutils.do_boundscheck(context, builder, last, stride)
        address = builder.gep(array.data, [start])
        # A pass reads a little of each column in turn, which the processor does not foresee.
        ahead = builder.add(builder.ptrtoint(address, INT64), builder.mul(size, INT64(_ROWS_AHEAD)))
        prefetch(builder, ahead)
        prefetch(builder, builder.add(ahead, INT64(64)))
        doubles = ir.VectorType(DOUBLE, LANES)
        result = cgutils.alloca_once(builder, doubles)
        done = builder.append_basic_block()
        switch = builder.switch(size, done)
        for width, element in {1: ir.IntType(8), 2: ir.IntType(16), 4: INT32, 8: DOUBLE}.items():
            case = builder.append_basic_block()
            switch.add_case(INT64(width), case)
            builder.position_at_end(case)
            value = builder.load(builder.bitcast(address, ir.VectorType(element, LANES).as_pointer()), align=1)
            if element is not DOUBLE:
                value = builder.sitofp(builder.zext(value, ir.VectorType(INT32, LANES)), doubles)
            builder.store(value, result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return VectorType(LANES)(columns, types.int64, types.int64, types.int64), emit


@intrinsic
def store_bytes(typing: Context, array: types.Array, start: types.Integer, values: VectorType) -> Intrinsic:
    """array[start:start + LANES] = values, which are whole numbers below 256."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        target = context.make_array(array)(context, builder, arguments[0])
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, builder.add(arguments[1], INT64(LANES - 1)), target.nitems)
        narrowed = builder.trunc(builder.fptosi(arguments[2], ir.VectorType(INT32, LANES)), ir.VectorType(BYTE, LANES))
        builder.store(
            narrowed, builder.bitcast(builder.gep(target.data, [arguments[1]]), narrowed.type.as_pointer()), align=1
        )
        return context.get_dummy_value()

    return types.none(array, types.int64, values), emit


@inline
def clear(buffer: Buffer, n: int) -> None:
    """Zero its first n entries."""
    for i in range(n):
        buffer[i] = 0.0


@inline
def dot(left: Buffer, right: Buffer, n: int) -> Vector:
    """Of their first n entries. Where the buffers hold one fit's floats, the lanes run along the sum."""
    total, done = 0.0, 0
    if width_of(left) == 1 and n >= LANES:
        partial, done = 0.0, n - n % LANES
        for j in range(n // LANES):
            partial += wide(left)[j] * wide(right)[j]
        total += lane_sum(partial)
    other = 0.0  # two sums, so that neither waits for the other
    for j in range(done, n - 1, 2):
        total += left[j] * right[j]
        other += left[j + 1] * right[j + 1]
    if (n - done) & 1:
        total += left[n - 1] * right[n - 1]
    return total + other


@inline
def triangle(n: int) -> int:
    """The number of pairs j < i < n; so (i, j) is pair number triangle(i) + j."""
    return n * (n - 1) >> 1
