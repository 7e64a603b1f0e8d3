"""Counting keys."""

import numpy as np
import pytest

from fastem.mixture.rows.tally import NARROWED_BYTES, tally


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_tally(dtype):
    rng, bounds = np.random.default_rng(0), np.cumsum([0, *range(70), 1791, 1793, 7167, 7169, 40_000])
    for n_values in (1, 4, 11, 64, 65):
        keys = rng.integers(0, n_values, bounds[-1]).astype(dtype)
        counts, narrowed = np.zeros((len(bounds) - 1, n_values)), np.empty(NARROWED_BYTES, np.uint8)
        assert tally(keys, np.empty(0), bounds, counts, narrowed)
        expected = [np.bincount(own.astype(int), minlength=n_values) for own in np.split(keys, bounds[1:-1])]
        np.testing.assert_array_equal(counts, expected)
        for place, bad in [(-1, n_values), (-5000, 255), (-5000, np.iinfo(dtype).max - 255 * (dtype != np.uint8))]:
            wrong = keys.copy()
            wrong[place] = bad
            assert not tally(wrong, np.empty(0), bounds, counts, narrowed)
