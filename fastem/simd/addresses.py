"""Interfaces for compiled code: one kernel calls another's functions by address, so neither is compiled for the other.

An implementation writes the addresses of its functions into a record of doubles, followed by the named tuple of arrays
that they work on. A caller needs only that record.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from fastem.simd.buffers import block
from fastem.simd.compiler import kernel
from fastem.simd.lanes import BYTE, INT64, LANES, primitive

# A record has the addresses, then the implementation's values, and then the scratch that its first function made.
_VALUES_AT, _WORK_AT, _END = 16, 112, 144
RECORD_SHAPE = _END // LANES, LANES

# bind(records, i, values) fills records[i]. The arrays in `values` must outlive the record's use.
Implementation = Callable[[np.ndarray, int, tuple], None]


class Interface:
    """Functions that compiled code calls as function(record, *arguments).

    The first to be declared sets up scratch: it is implemented as (values, *arguments) -> (work, result). The others
    are implemented as (values, work, *arguments) -> result. Each thread needs its own copy of a record.
    """

    def __init__(self) -> None:
        self._signatures: dict[str, Signature] = {}

    def declare(self, name: str, result: types.Type, *arguments: types.Type) -> Callable:
        """The function that callers use."""
        place, function = len(self._signatures), primitive(name)
        signature = self._signatures[name] = result(types.voidptr, *arguments)

        class Typing(AbstractTemplate):
            key = function

            def generic(self, given: Sequence[types.Type], keywords: dict) -> Signature:
                return result(given[0], *arguments)

        infer_global(function, types.Function(Typing))

        @lower_builtin(function, types.VarArg(types.Any))
        def call(context: BaseContext, builder: ir.IRBuilder, _: Signature, given: Sequence[ir.Value]) -> ir.Value:
            record, convention = _start_of(builder, given[0]), context.call_conv
            pointer = convention.get_function_type(result, signature.args).as_pointer()
            address = builder.load(_field(builder, record, place, pointer))
            status, value = convention.call_function(builder, address, result, signature.args, [record, *given[1:]])
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return value

        return function

    def implement(self, values_type: type, **functions: Dispatcher) -> Implementation:
        """From compiled helpers with the declared names. One that is left out must never be called."""
        signatures = self._signatures

        @intrinsic
        def write_record(typing: object, record: types.Type, values: types.Type) -> tuple[Signature, Callable]:
            def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, given: Sequence[ir.Value]) -> ir.Value:
                start, work = _start_of(builder, given[0]), None
                _store(context, builder, given[1], start, _VALUES_AT, _WORK_AT)
                for place, (name, signature) in enumerate(signatures.items()):
                    if name in functions:
                        entry, work = _entry_point(context, builder.module, functions[name], signature, values, work)
                        builder.store(entry, _field(builder, start, place, entry.type))
                return context.get_dummy_value()

            return types.none(record, values), emit

        def bind(records: np.ndarray, i: int, values: tuple) -> None:
            write_record(block(records, i), values_type(*values))

        return kernel(bind, made_of=(values_type, *functions.values()))


def _entry_point(
    context: BaseContext,
    module: ir.Module,
    function: Dispatcher,
    signature: Signature,
    values: types.Type,
    work: types.Type | None,
) -> tuple[ir.Function, types.Type]:
    """A function of the declared signature that calls `function` with what is in the record, and the type of `work`."""
    convention, result = context.call_conv, signature.return_type
    kind = convention.get_function_type(result, signature.args)
    entry = ir.Function(module, kind, module.get_unique_name("entry"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    record, *arguments = convention.decode_arguments(builder, signature.args, entry)

    stored = {_VALUES_AT: values} if work is None else {_VALUES_AT: values, _WORK_AT: work}
    loaded = [builder.load(_field(builder, record, at, context.get_value_type(each))) for at, each in stored.items()]
    argument_types = *stored.values(), *signature.args[1:]
    function.compile(argument_types)
    compiled = function.overloads[argument_types]
    context.add_linking_libs([compiled.library])
    value = context.call_internal(builder, compiled.fndesc, compiled.signature, [*loaded, *arguments])
    returned = compiled.signature.return_type
    if work is None:
        _store(context, builder, builder.extract_value(value, 0), record, _WORK_AT, _END)
        (work, returned), value = returned, builder.extract_value(value, 1)
    value = context.cast(builder, value, returned, result)
    convention.return_value(builder, context.get_return_value(builder, result, value))
    return entry, work


def _start_of(builder: ir.IRBuilder, buffer: ir.Value) -> ir.Value:
    return builder.bitcast(builder.extract_value(buffer, 0), BYTE.as_pointer())


def _field(builder: ir.IRBuilder, record: ir.Value, place: int, kind: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(record, [INT64(8 * place)]), kind.as_pointer())


def _store(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, record: ir.Value, place: int, stop: int
) -> None:
    if context.get_abi_sizeof(value.type) > 8 * (stop - place):
        raise TypeError(f"a record has room for {stop - place} words here")
    builder.store(value, _field(builder, record, place, value.type))
