"""Tables with an entry for each code of some packed items: filling one, looking rows up, and adding rows to one.

Group g's code c is entry offsets[g] + c. A row has `width` vectors, and there is a whole table for each of them.
"""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import ONE, THREE, TWO, Buffer, view
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import Vector

_GROUPS_AT_ONCE = 16  # so that their tables stay in cache for a whole tile


class Codes(NamedTuple):
    codes: np.ndarray  # codes[g] holds each row's code for group g
    offsets: np.ndarray  # see `Packing` for these
    first_item: np.ndarray
    places: np.ndarray
    features_of: np.ndarray
    first_sum: np.ndarray
    n_features: int


@helper
def fill_table(table: Buffer, theta: Buffer, items: Codes, width: int, in_logs: bool) -> None:
    """With the product of each code's probabilities, or the sum of their logarithms. Each item multiplies the codes."""
    certain, places = 0.0 if in_logs else 1.0, items.places
    for c in range(width):
        for g in range(len(items.codes)):
            own = view(table, c * len(items.features_of) + items.offsets[g])
            own[0] = theta[c] if g == 0 else certain
            for j in range(np.uint64(items.first_item[g]), np.uint64(items.first_item[g + 1])):
                unit, size, radix, first = places[j, 0], places[j, 1], places[j, 2], places[j, 3]
                for digit in range(radix - 1, -1, -1):
                    chance = theta[(first + digit) * width + c] if digit < size else certain
                    for code in range(unit):
                        own[digit * unit + code] = own[code] + chance if in_logs else own[code] * chance


@helper
def look_up(joint: Buffer, chances: Buffer, items: Codes, row: int, n: int, width: int, in_logs: bool) -> None:
    """The same over the codes of each of n rows. It takes four at a time, or the loops would cost the most."""
    codes, offsets = items.codes, items.offsets
    for start in range(0, len(codes), _GROUPS_AT_ONCE):
        stop = np.uint64(min(start + _GROUPS_AT_ONCE, len(codes)))
        for c in range(width):
            table = view(chances, c * len(items.features_of))
            for i in range(0, n, 4):
                out, own = view(joint, i * width + c, width), np.uint64(row + i)
                if start:
                    first, second, third, fourth = out[0, 0], out[1, 0], out[2, 0], out[3, 0]
                else:
                    first, second, third, fourth = _four_entries(table, codes, np.uint64(0), own)
                for g in range(np.uint64(max(start, 1)), stop):
                    entries = _four_entries(view(table, offsets[g]), codes, g, own)
                    if in_logs:
                        first, second = first + entries[0], second + entries[1]
                        third, fourth = third + entries[2], fourth + entries[3]
                    else:
                        first, second = first * entries[0], second * entries[1]
                        third, fourth = third * entries[2], fourth * entries[3]
                out[0, 0], out[1, 0], out[2, 0], out[3, 0] = first, second, third, fourth


@inline
def _four_entries(table: Buffer, codes: np.ndarray, g: int, row: int) -> tuple[Vector, Vector, Vector, Vector]:
    return table[codes[g, row]], table[codes[g, row + ONE]], table[codes[g, row + TWO]], table[codes[g, row + THREE]]


@helper
def add_rows(sums: Buffer, amounts: Buffer, scales: Buffer, items: Codes, row: int, n: int, width: int) -> None:
    """Add each of n rows' amounts, times its scale, under each of its codes."""
    codes, offsets = items.codes, items.offsets
    for i in range(n * width, (n + -n % 4) * width):
        amounts[i] = 0.0
    for start in range(0, len(codes), _GROUPS_AT_ONCE):
        for c in range(width):
            for i in range(0, n, 4):
                given, own = view(amounts, i * width + c, width), np.uint64(row + i)
                first, second = given[0, 0] * scales[i], given[1, 0] * scales[i + 1]
                third, fourth = given[2, 0] * scales[i + 2], given[3, 0] * scales[i + 3]
                for g in range(np.uint64(start), np.uint64(min(start + _GROUPS_AT_ONCE, len(codes)))):
                    table = view(sums, c * len(items.features_of) + offsets[g])
                    at = codes[g, own], codes[g, own + ONE], codes[g, own + TWO], codes[g, own + THREE]
                    if not (at[0] ^ at[1]) | (at[0] ^ at[2]) | (at[0] ^ at[3]):  # as in the rows of a full table
                        table[at[0]] += (first + second) + (third + fourth)
                        continue
                    table[at[0]] += first
                    table[at[1]] += second
                    table[at[2]] += third
                    table[at[3]] += fourth


@helper
def fold(counts: Buffer, table: Buffer, items: Codes, width: int, stride: int) -> None:
    """A feature's count is the sum over the codes that have it. Items are summed out of the table, the last first."""
    places = items.places
    for c in range(width):
        for g in range(len(items.codes)):
            own = view(table, c * len(items.features_of) + items.offsets[g])
            for j in range(items.first_item[g + 1] - 1, items.first_item[g] - 1, -1):
                unit, size, radix, first = places[j, 0], places[j, 1], places[j, 2], places[j, 3]
                for digit in range(radix):
                    total = 0.0
                    for code in range(unit):
                        total += own[digit * unit + code]
                        if digit:
                            own[code] += own[digit * unit + code]
                    if digit < size:
                        counts[(first + digit) * stride + c] = total
        counts[c] = table[c * len(items.features_of)]
