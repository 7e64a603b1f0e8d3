"""Where a mixture's data do not determine its parameters, and why."""

import numpy as np

from fastem.inputs.checks import brief
from fastem.mixture.abilities import KnownComponents
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import MixtureData
from fastem.mixture.search.components import squared_distances
from fastem.mixture.search.symmetry import comparable_profiles
from fastem.parallel.workers import Workers
from fastem.problem.roles import Ridges, Tables
from fastem.solver.protocol import COUNTS

_LACKING_COUNTS = (
    "too few rows bear on some probabilities, as when a rater never met a class. A pseudocount, such as 0.1, settles "
    "them"
)


class MixtureRidges(Ridges[MixtureData]):
    def __init__(self, mixture: Mixture, tables: Tables | None) -> None:
        self._mixture, self._tables = mixture, tables

    def _overparameterised(self, data: MixtureData) -> np.ndarray:
        return np.zeros(data.n_sets, bool) if self._tables is None else self._tables.overparameterised(data)

    def degenerate(self, theta: np.ndarray) -> np.ndarray:
        """A component is empty, or two with free weights coincide."""
        mixture, space = self._mixture, self._mixture.space
        free, profiles = mixture.matrices(space.free), comparable_profiles(mixture, theta)
        has_weight = free[0] | mixture.membership_rows(space.free).any(axis=0)
        twins = np.triu(squared_distances(profiles, profiles) < 1e-13, 1) & np.outer(has_weight, has_weight)
        degenerate = twins.any(axis=(1, 2))
        if space.ties is None:  # otherwise another component may tell an empty one's profile
            degenerate |= ((mixture.matrices(theta)[:, 0] == 0) & free[1:].any(axis=0)).any(axis=1)
        return degenerate

    def cause(self, data: MixtureData, theta: np.ndarray) -> str:
        if cause := self._certain_mean(theta) or self._lack_of_rows(data, theta):
            return cause
        families = self._mixture.families
        is_identified = any(isinstance(family, KnownComponents) and family.identifies_them for family in families)
        return _LACKING_COUNTS if is_identified else ""

    def _certain_mean(self, theta: np.ndarray) -> str:
        space, index, key = self._mixture.space, self._mixture.layout.index, self._mixture.families[0].parameters[0].key
        if "dispersions" not in index or key == "effects":
            return ""
        if not (is_certain := space.on_boundary(theta)[index[key]] & space.free[index["dispersions"]]).any():
            return ""
        held = ", ".join(f"{value:g}" for value in np.where(is_certain, theta[index[key]], np.nan))
        return f"a component is certain of its rows, so it has no dispersion. Say so with fixed={{{key!r}: [{held}]}}"

    def _lack_of_rows(self, data: MixtureData, theta: np.ndarray) -> str:
        if not data.is_at_hand or self.degenerate(theta[None])[0] or self._overparameterised(data)[0]:
            return ""
        mixture, space = self._mixture, self._mixture.space
        counts = data.expect(space.off_zero(theta)[None], np.zeros(1, np.int64), Workers())[0, COUNTS:]
        for label, own in zip(mixture.membership.group_labels, mixture.membership_rows(counts), strict=False):
            if not own.any():
                return f"group {brief(label)} has no observations. Leave its rows out"
        totals = space.totals(space.pooled(counts)[space.shares])
        if (totals < data.unit[0]).any() and counts[: mixture.n_components].min() >= 2 * data.unit[0]:
            return _LACKING_COUNTS
        return ""

    def spread(self, unknown: np.ndarray, data: MixtureData) -> np.ndarray:
        """A component whose weight is unknown may have none, and then could be anywhere."""
        spread = unknown | self._overparameterised(data)[:, None]
        self._mixture.matrices(spread)[:] |= self._mixture.matrices(unknown)[:, :1]
        return spread
