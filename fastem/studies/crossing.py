"""Where a power that rises with n crosses a target, from successes at some sizes. No curve is assumed."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import isotonic_regression
lazy from scipy.special import xlogy

_CUTOFF = 3.841  # of chi-squared on 1 df, at 95%


class Crossing(NamedTuple):
    """Gap g has the n above sizes[g - 1], up to sizes[g]. The last has all that are above the largest size."""

    sizes: np.ndarray
    deviances: np.ndarray  # for each gap, of the likeliest rising curve that crosses there

    @classmethod
    def of(cls, sizes: np.ndarray, successes: np.ndarray, trials: np.ndarray, target: float) -> Crossing:
        """The sizes rise. Each side of a gap has an isotonic fit, cut off at the target (Banerjee & Wellner 2001)."""

        def loglik(side: slice, low: float, high: float) -> float:
            if not len(own := trials[side]):
                return 0.0
            powers = isotonic_regression(successes[side] / own, weights=own).x.clip(low, high)
            return float((xlogy(successes[side], powers) + xlogy(own - successes[side], 1 - powers)).sum())

        gaps = range(len(sizes) + 1)
        logliks = np.array([loglik(slice(g), 0, target) + loglik(slice(g, None), target, 1) for g in gaps])
        return cls(sizes, 2 * (logliks.max() - logliks))

    @property
    def plausible(self) -> tuple[int, int]:
        """The first and the last gap of the 95% interval."""
        gaps = np.flatnonzero(self.deviances <= _CUTOFF)
        return int(gaps[0]), int(gaps[-1])

    @property
    def likeliest(self) -> int:
        return int(self.deviances.argmin())

    def quantile(self, share: float) -> float:
        """Of the crossing, among the sizes, if its logarithm were as likely to be anywhere."""
        edges = np.log(self.sizes)
        masses = np.append(0, np.exp(-self.deviances[1:-1] / 2) * np.diff(edges)).cumsum()
        return float(np.exp(np.interp(share * masses[-1], masses, edges)))
