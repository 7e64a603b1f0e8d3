"""A likelihood with free variances has no bound: a component can shrink on to one value, or on to a few close rows."""

import numpy as np

from fastem.inputs.checks import brief
from fastem.mixture.mixture import Mixture
from fastem.mixture.views.names import feature_names
from fastem.problem.roles import Collapse

_NARROW = np.log(25)  # below the log-variance of the typical row's component
_FEW_ROWS, _TOO_FEW_ROWS = 20, 4.5
_CHANCE_PER_COLUMN = 4.0  # the gain in log-likelihood of the closest few rows, beyond twice the log of their number
_HOPELESS = 50.0  # for each row: more than one variance gains on any floor
_COARSE, _MOST_NAMED = 0.01, 5  # a floor, as a share of its column's variance


class VarianceCollapse(Collapse):
    """Any maximum with no variance on its floor beats every one that has.

    Above the floor, some few rows always happen to be close. So a small and narrow component is judged without what
    chance can gain by that, and the smallest as if it were not narrow at all.
    """

    def __init__(self, mixture: Mixture) -> None:
        assert mixture.space.blocks.variances is not None
        self._mixture = mixture
        self._entries = mixture.space.blocks.variances.entries.reshape(-1, mixture.n_components)

    def _narrowness(self, theta: np.ndarray) -> np.ndarray:
        """How far each free log-variance is below the typical row's: (fits, columns, components)."""
        logs, weights = np.log(theta[:, self._entries]), self._mixture.matrices(theta)[:, :1]
        typical = (logs * weights).sum(axis=2, keepdims=True)
        return np.maximum(typical - logs, 0) * self._mixture.space.free[self._entries]

    def handicaps(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        narrowness, sizes = self._narrowness(theta), self._mixture.matrices(theta)[:, 0] * n_rows[:, None]
        gains = 0.5 * sizes * narrowness.sum(axis=1)
        by_chance = 2 * np.log(n_rows[:, None] + 1) + _CHANCE_PER_COLUMN * len(self._entries)
        gains = np.where(sizes < _TOO_FEW_ROWS, gains, np.minimum(gains, by_chance))
        is_suspect = (sizes < _FEW_ROWS) & (narrowness.max(axis=1) > _NARROW)
        n_on_floor = self._mixture.space.on_floor(theta).sum(axis=1)
        return np.where(n_on_floor > 0, _HOPELESS * n_rows * n_on_floor, (gains * is_suspect).sum(axis=1))

    def has_collapsed(self, theta: np.ndarray) -> np.ndarray:
        return self._mixture.space.on_floor(theta).any(axis=1)

    def _names(self, are_named: np.ndarray) -> str:
        """Of the columns in which any of these entries is."""
        rows = self._entries[are_named[self._entries].any(axis=1), 0] // self._mixture.n_components
        items = feature_names(self._mixture)["item"]
        return ", ".join(f"column {brief(items[row])}" for row in rows[:_MOST_NAMED])

    def cause(self, theta: np.ndarray) -> str:
        return (
            f"a class has collapsed on to one value of {self._names(self._mixture.space.on_floor(theta).any(axis=0))}, "
            "as one did at every maximum that was found. A column with few values is better called categorical. "
            "Otherwise leave out any stray rows, or use fewer classes or equal={'variances': True}"
        )

    def passed_over(self) -> str:
        space = self._mixture.space
        if not (names := self._names(space.variance_floors > _COARSE * space.blocks.units)):
            return ""
        return f"Higher maxima, where a class collapses, were passed over. There are few values in {names}."
