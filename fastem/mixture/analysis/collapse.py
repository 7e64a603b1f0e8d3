"""A likelihood with free variances has no bound: a component can shrink on to one value, or on to a few close rows."""

import numpy as np

from fastem.inputs.checks import brief
from fastem.mixture.mixture import Mixture
from fastem.mixture.views.names import feature_names
from fastem.problem.roles import Collapse

_NARROW = np.log(25)  # below the log-variance of the typical row's component
_FEW_ROWS, _TOO_FEW_ROWS = 20, 4.5
_CHANCE_PER_COLUMN = 4.0  # the gain in log-likelihood of the closest few rows, beyond twice the log of their number
_HOPELESS = 50.0  # for each row and column: more than a variance on any floor gains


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

    def _sizes(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        return self._mixture.matrices(theta)[:, 0] * n_rows[:, None]

    def handicaps(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        narrowness, sizes, n_columns = self._narrowness(theta), self._sizes(theta, n_rows), len(self._entries)
        gains = 0.5 * sizes * narrowness.sum(axis=1)
        by_chance = 2 * np.log(n_rows[:, None] + 1) + _CHANCE_PER_COLUMN * n_columns
        gains = np.where(sizes < _TOO_FEW_ROWS, gains, np.minimum(gains, by_chance))
        is_suspect = (sizes < _FEW_ROWS) & (narrowness.max(axis=1) > _NARROW)
        on_floor = self._mixture.space.on_floor(theta).any(axis=1)
        return np.where(on_floor, _HOPELESS * n_columns * n_rows, (gains * is_suspect).sum(axis=1))

    def _collapsed(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        """(fits, columns, components)."""
        is_tiny = (self._sizes(theta, n_rows) < _TOO_FEW_ROWS)[:, None] & (self._narrowness(theta) > _NARROW)
        return is_tiny | self._mixture.space.on_floor(theta)[:, self._entries]

    def has_collapsed(self, theta: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
        return self._collapsed(theta, n_rows).any(axis=(1, 2))

    def cause(self, theta: np.ndarray, n_rows: np.ndarray) -> str:
        rows = self._entries[self._collapsed(theta, n_rows).any(axis=(0, 2)), 0] // self._mixture.n_components
        names = [brief(feature_names(self._mixture)["item"][row]) for row in rows[:5]]
        return (
            f"a class has collapsed on to one value or a few rows of column {', '.join(names)}, and the search found "
            "no sound maximum. A column with few values is better called categorical. Otherwise leave out any stray "
            "rows, or use fewer classes or equal={'variances': True}"
        )
