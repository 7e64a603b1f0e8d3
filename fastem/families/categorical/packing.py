"""Packing several items into a byte."""

import itertools
from functools import cached_property, lru_cache

import numpy as np

from fastem.simd.buffers import ONE, THREE, TWO
from fastem.simd.compiler import kernel, read_only

_MOST_ITEMS = 8  # in a group


def packing_for(sizes: np.ndarray, has_gaps: np.ndarray, n_rows: float) -> Packing:
    """For data sets of this many rows."""
    return _packing(tuple(sizes.tolist()), tuple(has_gaps.tolist()), table_capacity(n_rows))


@lru_cache(maxsize=8)  # a loop of small fits would spend much of its time on these
def _packing(sizes: tuple[int, ...], has_gaps: tuple[bool, ...], capacity: int) -> Packing:
    return Packing(np.array(sizes), np.array(has_gaps), capacity)


class Packing:
    """Groups neighbouring items into mixed-radix codes. An item's digit is its category, or sizes[j] for a gap.

    Group g has the items first_item[g]..first_item[g + 1].
    """

    def __init__(self, sizes: np.ndarray, has_gaps: np.ndarray, capacity: int) -> None:
        self.sizes, self.has_gaps, self.capacity = sizes, has_gaps, capacity
        self._radices = sizes + has_gaps
        self.first_item = np.array(_group_bounds(self._radices.tolist(), capacity))
        groups = np.split(self._radices, self.first_item[1:-1])
        self.radices = [int(group.prod()) for group in groups]
        self._units = np.concatenate([group.cumprod() // group for group in groups])
        self._group = np.arange(len(groups)).repeat(np.diff(self.first_item))
        self.first_feature = 1 + np.cumsum(sizes) - sizes
        self.n_features = 1 + int(sizes.sum())
        self.log_patterns = float(np.log(sizes).sum())
        self.offsets = np.cumsum([0, *self.radices])
        self.places = np.column_stack([self._units, sizes, self._radices, self.first_feature])  # of each item's digit

    @cached_property
    def features_of(self) -> np.ndarray:
        """See `kernel`. The first group also carries the constant feature."""
        group = np.arange(len(self.radices)).repeat(self.radices)
        items = self.first_item[group, None] + np.arange(np.diff(self.first_item).max())
        inside = items < self.first_item[group + 1, None]
        items = np.where(inside, items, 0)
        digits = (np.arange(len(group)) - self.offsets[group])[:, None] // self._units[items] % self._radices[items]
        features = np.where(inside & (digits < self.sizes[items]), self.first_feature[items] + digits, -1)
        return np.column_stack([np.where(group == 0, 0, -1), features]).astype(np.int32)

    @cached_property
    def first_sum(self) -> np.ndarray:
        """Sums for the information matrix are kept for each code, then for each feature with each earlier group's
        code. Those of feature a are first_sum[a]..first_sum[a + 1]."""
        return np.cumsum([self.offsets[-1], 0, *self.offsets[self._group].repeat(self.sizes).tolist()])

    def worth(self, digit_of: np.ndarray) -> np.ndarray:
        """What each byte of each item adds to its group's code, if it stands for digit_of[j, byte]."""
        return (digit_of * self._units[:, None]).astype(np.uint8)

    def pack(self, raw: np.ndarray, worth: np.ndarray | None = None) -> np.ndarray:
        """Codes (groups, rows) from bytes (rows, items), which without `worth` are digits."""
        worth = self.worth(np.arange(256)) if worth is None else worth
        codes = np.empty((len(self.radices), len(raw)), np.uint8)
        pack(read_only(np.ascontiguousarray(raw, np.uint8)), worth, self.first_item, codes)
        return codes

    def digits(self, codes: np.ndarray) -> np.ndarray:
        """From codes (..., groups) to digits (..., items)."""
        digits = np.empty((*codes.shape[:-1], len(self.sizes)), np.uint8)
        for g, (first, stop) in enumerate(itertools.pairwise(self.first_item.tolist())):
            digits[..., first:stop] = self._digits_by_code[:, first:stop].take(codes[..., g], axis=0)
        return digits

    @cached_property
    def _digits_by_code(self) -> np.ndarray:
        return (np.arange(256)[:, None] // self._units % self._radices).astype(np.uint8)


def _group_bounds(radices: list[int], capacity: int) -> list[int]:
    """Groups are filled from the last on, as sorted rows differ most often in that one."""
    bounds, n_codes = [len(radices)], 1
    for j, radix in reversed(list(enumerate(radices))):
        if j + 1 < bounds[-1] and (n_codes * radix > capacity or bounds[-1] - j > _MOST_ITEMS):
            bounds.append(j + 1)
            n_codes = 1
        n_codes *= radix
    return [0, *reversed(bounds)]


def table_capacity(n_rows: float) -> int:
    """A larger table saves look-ups, but every pass must fill it."""
    return 27 if n_rows < 10_000 else 81 if n_rows < 40_000 else 256


@kernel
def pack(raw: np.ndarray, worth: np.ndarray, first_item: np.ndarray, codes: np.ndarray) -> None:
    """codes[g, i] is the sum of worth[j, raw[i, j]] over group g's items."""
    last = np.uint64(len(raw) - 1)
    for i in range(np.uint64(0), np.uint64(len(raw)), np.uint64(4)):  # four rows share the loops' cost
        rows = i, min(i + ONE, last), min(i + TWO, last), min(i + THREE, last)
        first, second, third, fourth = raw[rows[0]], raw[rows[1]], raw[rows[2]], raw[rows[3]]
        for g in range(np.uint64(len(codes))):
            a = b = c = d = np.uint64(0)
            for j in range(np.uint64(first_item[g]), np.uint64(first_item[g + ONE])):
                own = worth[j]
                a, b, c, d = a + own[first[j]], b + own[second[j]], c + own[third[j]], d + own[fourth[j]]
            codes[g, rows[0]], codes[g, rows[1]], codes[g, rows[2]], codes[g, rows[3]] = a, b, c, d
