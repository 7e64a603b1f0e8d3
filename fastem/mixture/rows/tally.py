"""Finding and counting distinct rows."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fastem.simd.compiler import kernel
from fastem.simd.lanes import BYTE, INT16, INT32, INT64, Intrinsic, Values, call_llvm, prefetch, shuffle

_STRIDE = 32  # bytes that are compared at once
_TOGETHER = 4  # values that are counted in one sweep over the keys
_RUN = 7168  # one-byte keys counted at once; at most 255 strides, which is what a byte can count
_FEW_VALUES = 64  # beyond this, one increment per key beats one comparison per key and value
_NO_KEY = 255

NARROWED_BYTES = _RUN + 3 * _STRIDE


@intrinsic
def _narrow(
    typing: Context,
    narrowed: types.Array,
    keys: types.Array,
    start: types.Integer,
    apart: types.Integer,
    n_strides: types.Integer,
) -> Intrinsic:
    """Copy the low bytes of n_strides × _STRIDE keys from `start` on, and as many `apart` further. Returns their OR."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        key = ir.IntType(keys.dtype.bitwidth)
        wide, stride = ir.VectorType(key, _STRIDE), ir.VectorType(BYTE, _STRIDE)
        target, source = (context.make_array(signature.args[i])(context, builder, values[i]).data for i in (0, 1))
        all_bits = cgutils.alloca_once_value(builder, wide(None))
        with cgutils.for_range(builder, values[4]) as loop:
            for stream, first in enumerate((values[2], builder.add(values[2], values[3]))):
                here = builder.gep(builder.bitcast(builder.gep(source, [first]), wide.as_pointer()), [loop.index])
                for line in range(_STRIDE * key.width // 512):
                    prefetch(builder, builder.add(builder.ptrtoint(here, INT64), INT64(1536 + 64 * line)))
                loaded = builder.load(here, align=1)
                builder.store(builder.or_(builder.load(all_bits), loaded), all_bits)
                index = builder.add(builder.add(loop.index, loop.index), INT64(stream))
                place = builder.gep(builder.bitcast(target, stride.as_pointer()), [index])
                builder.store(loaded if key.width == 8 else builder.trunc(loaded, stride), place, align=1)
        return call_llvm(builder, f"vector.reduce.or.v{_STRIDE}i{key.width}", key, builder.load(all_bits))

    return keys.dtype(narrowed, keys, *[types.int64] * 3), emit


@intrinsic
def _count_equal(
    typing: Context,
    array: types.Array,
    n_strides: types.Integer,
    value: types.Integer,
    ahead: types.Integer,
    pace: types.Integer,
    apart: types.Integer,
) -> Intrinsic:
    """How many of the first n_strides × _STRIDE bytes of `array` equal value, value + 1, ... (_TOGETHER counts).

    Meanwhile it prefetches `pace` bytes a stride from `ahead` on, and from `apart` further, so memory never idles.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        stride, wide = ir.VectorType(BYTE, _STRIDE), ir.VectorType(INT16, _STRIDE)
        data = builder.bitcast(context.make_array(array)(context, builder, values[0]).data, stride.as_pointer())
        first = shuffle(
            builder, builder.insert_element(stride(None), builder.trunc(values[2], BYTE), INT32(0)), [0] * _STRIDE
        )
        matches = [cgutils.alloca_once_value(builder, stride(None)) for _ in range(_TOGETHER)]
        with cgutils.for_range(builder, values[1]) as loop:
            address = builder.add(values[3], builder.mul(loop.index, values[4]))
            prefetch(builder, address)
            prefetch(builder, builder.add(address, values[5]))
            keys = builder.load(builder.gep(data, [loop.index]), align=1)
            for i, found in enumerate(matches):
                equal = builder.icmp_unsigned("==", keys, builder.add(first, stride([i] * _STRIDE)))
                builder.store(builder.sub(builder.load(found), builder.sext(equal, stride)), found)
        name = f"vector.reduce.add.v{_STRIDE}i16"
        sums = [call_llvm(builder, name, INT16, builder.zext(builder.load(found), wide)) for found in matches]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.uint16, _TOGETHER)(array, *[types.int64] * 5), emit


@kernel
def tally(keys: np.ndarray, weights: np.ndarray, bounds: np.ndarray, counts: np.ndarray, narrowed: np.ndarray) -> bool:
    """Add to counts[s, key] the weights (ones if empty) of the unsigned keys[bounds[s]:bounds[s + 1]].

    Returns whether all keys were in range. `narrowed` is scratch space of NARROWED_BYTES.
    """
    n_values = counts.shape[1]
    n_rounds = (n_values + _TOGETHER - 1) // _TOGETHER
    run = _RUN // 2 // min(keys.itemsize, 4)
    pace = _STRIDE // 2 * min(keys.itemsize, 2) // n_rounds
    for s in range(len(bounds) - 1):
        if weights.size or n_values > _FEW_VALUES:
            for i in range(np.uint64(bounds[s]), np.uint64(bounds[s + 1])):
                if keys[i] >= np.uint64(n_values):
                    return False
                counts[s, keys[i]] += weights[i] if weights.size else 1.0
            continue
        # Memory serves two distant streams faster than one, so the halves are read side by side.
        half = (bounds[s + 1] - bounds[s]) // (2 * _STRIDE) * _STRIDE
        for done in range(0, max(half, 1), run):
            start, n = bounds[s] + done, 2 * min(run, half - done)
            all_bits = _narrow(narrowed, keys, start, half, n // (2 * _STRIDE))
            # The last run also takes the keys that are left over after the two halves.
            for i in range(bounds[s] + 2 * half, bounds[s + 1] if done + run >= half else 0):
                narrowed[n] = keys[i]
                all_bits |= keys[i]
                n += 1
            for i in range(np.uint64(_STRIDE)):
                narrowed[np.uint64(n) + i] = _NO_KEY
            unseen, n_strides = n, (n + _STRIDE - 1) // _STRIDE
            ahead, apart = np.int64(keys.ctypes.data) + (start + run) * keys.itemsize, half * keys.itemsize
            for turn in range(n_rounds):
                found = _count_equal(
                    narrowed, n_strides, turn * _TOGETHER, ahead + turn * n_strides * pace, pace, apart
                )
                for i in range(min(_TOGETHER, n_values - turn * _TOGETHER)):
                    counts[s, turn * _TOGETHER + i] += found[i]
                    unseen -= found[i]
            if unseen or all_bits > _NO_KEY:
                return False
    return True


@kernel
def number_rows(
    words: np.ndarray, table: np.ndarray, distinct: np.ndarray, n_distinct: int, numbers: np.ndarray
) -> int:
    """Give each row of `words` its place in `distinct`, appending the new ones. Returns how many there are.

    `table` is an open-addressing hash table of places, -1 where vacant, whose size is a power of two.
    """
    n_words, mask = words.shape[1], np.uint64(table.size - 1)
    for i in range(len(words)):
        mixed = np.uint64(0)
        for w in range(n_words):
            mixed = (mixed ^ words[i, w]) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        slot = (mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while True:
            place = table[slot]
            if place < 0:
                table[slot] = place = n_distinct
                n_distinct += 1
                for w in range(n_words):
                    distinct[place, w] = words[i, w]
            difference = np.uint64(0)
            for w in range(n_words):
                difference |= distinct[place, w] ^ words[i, w]
            if not difference:
                break
            slot = (slot + np.uint64(1)) & mask
        numbers[i] = place
    return n_distinct
