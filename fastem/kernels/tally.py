"""Finding and counting distinct rows."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem.kernels.compiler import kernel
from fastem.kernels.lanes import INT32, INT64, shuffle

_STRIDE = 64  # bytes compared at once
_RUN = 4096  # keys narrowed to bytes at once; at most 255 strides, which is what a byte can count
_FEW_VALUES = 40  # beyond this, one increment per key beats one comparison per key and value
_NO_KEY = 255

NARROWED_BYTES = _RUN + _STRIDE


@intrinsic
def _count_equal(typing: Any, array: Any, n_strides: Any, value: Any) -> Any:
    """How many of the first n_strides × _STRIDE bytes of `array` equal `value`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte = ir.IntType(8)
        stride = ir.VectorType(byte, _STRIDE)
        data = builder.bitcast(
            context.make_array(array)(context, builder, values[0]).data, stride.as_pointer()
        )
        wanted = builder.insert_element(stride(None), builder.trunc(values[2], byte), INT32(0))
        wanted = shuffle(builder, wanted, [0] * _STRIDE)
        matches = cgutils.alloca_once_value(builder, stride(None))
        with cgutils.for_range(builder, values[1]) as loop:
            equal = builder.icmp_unsigned(
                "==", builder.load(builder.gep(data, [loop.index]), align=1), wanted
            )
            builder.store(builder.sub(builder.load(matches), builder.sext(equal, stride)), matches)
        wide = builder.zext(builder.load(matches), ir.VectorType(INT32, _STRIDE))
        name = f"llvm.vector.reduce.add.v{_STRIDE}i32"
        add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(INT32, [wide.type]), name)
        return builder.zext(builder.call(add, [wide]), INT64)

    return types.int64(array, types.int64, types.int64), emit


@kernel
def tally(
    keys: np.ndarray, weights: np.ndarray, bounds: np.ndarray, counts: np.ndarray, narrowed: np.ndarray
) -> bool:
    """Add to counts[s, key] the weights (ones if empty) of the unsigned keys[bounds[s]:bounds[s + 1]].

    Returns whether all keys were in range. `narrowed` is scratch space of NARROWED_BYTES.
    """
    n_values = counts.shape[1]
    limit = np.uint64(n_values)
    for s in range(len(bounds) - 1):
        first, stop = np.uint64(bounds[s]), np.uint64(bounds[s + 1])
        if weights.size or n_values > _FEW_VALUES:
            for i in range(first, stop):
                if keys[i] >= limit:
                    return False
                counts[s, keys[i]] += weights[i] if weights.size else 1.0
            continue
        for start in range(first, stop, np.uint64(_RUN)):
            n = min(np.uint64(_RUN), stop - start)
            all_bits = np.uint64(0)
            for i in range(n):
                narrowed[i] = keys[start + i]
                if keys.dtype.type is not np.uint8:
                    all_bits |= keys[start + i]
            for i in range(np.uint64(_STRIDE)):
                narrowed[n + i] = _NO_KEY
            unseen = np.int64(n)
            for value in range(n_values):
                found = _count_equal(narrowed, (np.int64(n) + _STRIDE - 1) // _STRIDE, value)
                counts[s, value] += found
                unseen -= found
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


@kernel
def log_coefficients(faces: np.ndarray, log_factorials: np.ndarray, out: np.ndarray) -> None:
    """The log multinomial coefficient of each column of `faces`. `log_factorials` is scratch for a table."""
    for count in range(len(log_factorials)):
        log_factorials[count] = math.lgamma(count + 1.0)
    for i in range(len(out)):
        total, below = 0.0, 0.0
        for d in range(len(faces) + 1):
            value = faces[d, i] if d < len(faces) else total
            term = log_factorials[int(value)] if value < len(log_factorials) else math.lgamma(value + 1.0)
            out[i] = term - below
            total += value
            below += term
