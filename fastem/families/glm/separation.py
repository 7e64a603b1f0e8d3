"""Where predictors tell for certain that some rows have no events, or only heads, effects are infinite."""

import numpy as np

from fastem.families.glm.values import Form, Visits
from fastem.inputs.checks import brief
from fastem.mixture.membership.separation import FLAT, chance_of_step, flat_coefficients, usual_moments
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import MixtureData, Rows, at_hand
from fastem.problem.roles import Separation
from fastem.solver.space import Space

# An effect diverges if it bears on this few expected events, or on this share of all, which is lost in rounding.
_NO_EVENTS, _NO_SHARE = 1e-6, 1e-12
_WIDE_SWING, _FAR_LEVEL = 4.0, 8.0  # on the logit or log scale: far less than a fit that diverges ends with


class EffectSeparation(Separation[MixtureData]):
    def __init__(self, form: Form, space: Space, n_components: int) -> None:
        assert form.predictors is not None
        self._form, self._predictors, self._space, self._n = form, form.predictors, space, n_components
        self._entries, self._basis = space.blocks.coefficients[0]

    def _effects(self, theta: np.ndarray) -> np.ndarray:
        """(..., terms, components)."""
        return theta[..., self._entries].reshape(*theta.shape[:-1], 1 + self._form.n_predictors, self._n)

    def handicaps(self, theta: np.ndarray) -> np.ndarray:
        slopes = np.einsum("pq,sqk->spk", self._predictors.bulk_root, self._effects(theta)[:, 1:])
        return chance_of_step((slopes**2).sum(axis=1).max(axis=1), self._form.n_predictors)

    def has_far_rows(self, data: MixtureData) -> bool:
        """The effects step by the rows' own curvature."""
        return False

    def diverging(self, data: MixtureData, sets: np.ndarray, theta: np.ndarray) -> np.ndarray:
        flags = np.zeros(theta.shape, bool)
        for i in np.flatnonzero(self._may_diverge(at_hand(data), theta)) if len(sets) else ():
            both = self._information_and_bound(at_hand(data).take(sets[i : i + 1]), theta[i])
            flags[i, self._entries] = flat_coefficients(self._space, self._entries, self._basis, both)
        return flags

    def _may_diverge(self, rows: Rows, theta: np.ndarray) -> np.ndarray:
        """False for the fits whose effects are all ordinary."""
        columns, effects = rows.values[0].columns, self._effects(theta)
        visits = columns.reshape(-1, 2 + self._form.n_predictors, columns.shape[1])[:, 2:, : rows.n_rows]
        swings = abs(effects[:, 1:]) * (visits.max(axis=(0, 2)) - visits.min(axis=(0, 2)))[:, None]
        levels = abs(effects[:, 0] + self._predictors.centre @ effects[:, 1:])
        is_free = self._effects(self._space.free).any(axis=0)
        return (((swings > _WIDE_SWING).any(axis=1) | (levels > _FAR_LEVEL)) & is_free).any(axis=1)

    def _information_and_bound(self, rows: Rows, theta: np.ndarray) -> np.ndarray:
        """In a pass's terms, that of plain coins or counts whose components are known, and what it is flat against."""
        response, n = self._form.response, self._n
        (values,) = rows.values
        assert isinstance(values, Visits)
        visits = values.standard[..., : rows.n_rows].transpose(2, 0, 1)
        units, made = np.nonzero(visits[..., :2].any(axis=2))
        counts, second, terms = visits[units, made, 0], visits[units, made, 1], visits[units, made, 1:]
        terms[:, 0], weights = 1, rows.weights[units]
        means = response.mean(terms @ self._predictors.pass_matrix @ self._effects(theta))
        amounts = (response.variance(means) if response.are_coins else means) * responsibilities(rows, theta)[units]
        amounts *= (weights * response.sizes(counts, second))[:, None]
        information = np.zeros((terms.shape[1], n, terms.shape[1], n))
        for k in range(n):
            information[:, k, :, k] = (terms.T * amounts[:, k]) @ terms
        least = _NO_EVENTS * rows.unit[0] + _NO_SHARE * (weights @ counts)
        bound = np.kron(usual_moments(terms, weights, weights.sum()) * least / FLAT / weights.sum(), np.eye(n))
        return np.array([information.reshape(bound.shape), bound])

    def cause(self, diverging: np.ndarray, theta: np.ndarray) -> str:
        """A component without rows has such effects too, but no predictor is to blame."""
        are_flat = (self._effects(diverging) & (theta[:, None, : self._n] > FLAT)).any(axis=(0, 2))
        if not are_flat.any():
            return ""
        response = self._form.response
        names = ", ".join(brief(self._predictors.names[j]) for j in np.flatnonzero(are_flat[1:])) or "component"
        limit = "0 or 1" if response.are_coins else "0"
        return (
            f"the rows are separated by {names}: some {response.noun}s are {limit}, so the likelihood has its maximum "
            "where effects are infinite. Those have no standard error. Merge levels or leave out a predictor, or if "
            f"a whole component has only zeros, hold it there with fixed={{{response.key!r}: [0, nan, ...]}}"
        )
