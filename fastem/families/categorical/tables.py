"""Tables with an entry for each code of some packed items: filling one, looking rows up, and adding rows to one.

Group g's code c is entry offsets[g] + c. A row has `width` vectors, and there is a whole table for each of them.
"""

from typing import NamedTuple

import numpy as np

from fastem.mixture.sweep.posterior import Tile, over_totals
from fastem.simd.buffers import ONE, THREE, TWO, Buffer, view
from fastem.simd.compiler import helper, inline
from fastem.simd.lanes import Vector

type _Four = tuple[Vector, Vector, Vector, Vector]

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
def _four_entries(table: Buffer, codes: np.ndarray, g: int, row: int) -> _Four:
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
                    _add_four(table, codes, g, own, (first, second, third, fourth))


@inline
def _add_four(table: Buffer, codes: np.ndarray, g: int, row: int, amounts: _Four) -> None:
    table[codes[g, row]] += amounts[0]
    table[codes[g, row + ONE]] += amounts[1]
    table[codes[g, row + TWO]] += amounts[2]
    table[codes[g, row + THREE]] += amounts[3]


@inline
def expect_neighbours(sums: Buffer, chances: Buffer, items: Codes, tile: Tile, row: int, t: int) -> None:
    """`look_up`, Bayes' rule and `add_rows` for four rows that differ only in the last group, with a fit in each lane.

    They are the tile's from t on. In a table that has most of its possible rows, nearly all neighbours are such.
    """
    codes, offsets, n_codes = items.codes, items.offsets, len(items.features_of)
    last, own, shared = np.uint64(len(codes) - 1), np.uint64(row + t), view(tile.joint, t * tile.n_components)
    first = second = third = fourth = 0.0
    for k in range(tile.n_components):
        table = view(chances, k * n_codes)
        product = table[codes[0, own]]
        for g in range(ONE, last):
            product *= table[offsets[g] + codes[g, own]]
        shared[k], entries = product, _four_entries(view(table, offsets[last]), codes, last, own)
        first, second = first + product * entries[0], second + product * entries[1]
        third, fourth = third + product * entries[2], fourth + product * entries[3]
    totals, weights = view(tile.totals, t), view(tile.weights, t)
    totals[0], totals[1], totals[2], totals[3] = first, second, third, fourth
    first, second = over_totals(weights[0], weights[1], first, second)
    third, fourth = over_totals(weights[2], weights[3], third, fourth)
    for k in range(tile.n_components):
        entries, product = _four_entries(view(chances, k * n_codes + offsets[last]), codes, last, own), shared[k]
        amounts = (
            product * first * entries[0],
            product * second * entries[1],
            product * third * entries[2],
            product * fourth * entries[3],
        )
        table, together = view(sums, k * n_codes), (amounts[0] + amounts[1]) + (amounts[2] + amounts[3])
        _add_four(view(table, offsets[last]), codes, last, own, amounts)
        for g in range(last):
            table[offsets[g] + codes[g, own]] += together


@inline
def are_neighbours(codes: np.ndarray, row: int) -> bool:
    """Whether four rows from this one on differ only in the last of several groups."""
    own, difference = np.uint64(row), 0
    for g in range(np.uint64(len(codes) - 1)):
        code = codes[g, own]
        difference |= (code ^ codes[g, own + ONE]) | (code ^ codes[g, own + TWO]) | (code ^ codes[g, own + THREE])
    return len(codes) > 1 and difference == 0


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
