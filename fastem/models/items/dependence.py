"""Score tests of the independence of two items within the classes (Glas 1999; Oberski, van Kollenburg & Vermunt 2013).

The alternative multiplies each class's probability of the pair's categories c and d by exp(δ[c, d]). The variance of
the score is from the observed information, by Louis's formula, so it holds with gaps that are missing at random. In
small samples that can come near 0, so a share of the spread of the rows' efficient scores is its floor.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastem.inputs.frames import has_names
from fastem.inputs.stack import BLOCK
from fastem.models.items.rows import ItemRows
from fastem.models.mixture.strata import at_hand
from fastem.parallel.workers import Workers, spans

if TYPE_CHECKING:
    from fastem.models.items.problem import Classes

MOST_PAIRS, _MOST_CELLS = 125_000, 2500
# A direction counts if it has this share of the pair's information, and the model leaves it this share of that.
_LEAST_POSSIBLE, _LEAST_LEFT = 1e-9, 1e-4
_FLOOR = 0.6  # of the spread. In simulations, more made the tests conservative
_KEPT_SCORES, _FEWEST_KEPT_ROWS, _ROWS_PER_CELL = 1 << 19, 1000, 10  # a floor needs only a sample of the rows


def local_dependence(
    problem: "Classes", data: ItemRows, theta: np.ndarray, covariance: np.ndarray
) -> dict[str, np.ndarray]:
    first, second = np.triu_indices(len(problem.sizes), 1)
    if not 0 < len(first) <= MOST_PAIRS or np.sort(problem.sizes)[-2:].prod() > _MOST_CELLS:
        raise ValueError(
            f"local_dependence needs from 1 to {MOST_PAIRS:,} pairs of items, of at most {_MOST_CELLS:,} cells"
        )
    tests = _ScoreTests(problem, at_hand(data), theta, covariance)
    statistics, dfs = zip(*map(tests.of_pair, first.tolist(), second.tolist()), strict=True)
    items = np.array(list(map(str, problem.items)) if has_names(problem.items) else problem.items)
    return {"first": items[first], "second": items[second], "statistic": np.array(statistics), "df": np.array(dfs)}


class _ScoreTests:
    def __init__(self, problem: "Classes", rows: Any, theta: np.ndarray, covariance: np.ndarray) -> None:
        self._problem, self._rows, self._theta = problem, rows, theta
        self._digits, self._shares = np.ascontiguousarray(rows.digits().T), rows.report(theta, Workers())[:, :-1]
        self._sizes, self._stops = rows.weights @ self._shares, 1 + np.cumsum(problem.sizes)
        self._used = np.flatnonzero(covariance.diagonal() > 0)
        self._covariance = covariance[np.ix_(self._used, self._used)]
        # The posterior covariance of each class's size with each count.
        indicators = np.broadcast_to(np.eye(problem.n_components), (rows.n_rows, *[problem.n_components] * 2))
        self._with_sizes = self._with_counts(
            np.arange(rows.n_rows), lambda part: indicators[part] - self._shares[part, None]
        )
        most = max(_KEPT_SCORES // len(theta), _FEWEST_KEPT_ROWS, _ROWS_PER_CELL * np.sort(problem.sizes)[-2:].prod())
        self._kept, self._kept_weights = _sample(rows.weights, most)
        scores = problem.scores_of(rows, theta, self._kept, self._shares[self._kept])
        self._influences = scores[:, self._used] @ self._covariance  # how far each row moves the estimates

    def _with_counts(self, chosen: np.ndarray, deviations: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Over these rows, the posterior covariance of some figures with each count: (figures, size).

        deviations(rows) is (rows, classes, figures): each figure in each class, less its posterior mean.
        """
        total: Any = 0
        for part in spans(len(chosen), 4 * BLOCK // len(self._theta)):
            own = chosen[part]
            amounts = deviations(own) * (self._rows.weights[own, None] * self._shares[own])[..., None]
            total = total + self._problem.terms(self._rows, own).T @ amounts.reshape(len(own), -1)
        return total.reshape(len(self._theta), -1).T

    def of_pair(self, j: int, other: int) -> tuple[float, int]:
        problem, weights, n = self._problem, self._rows.weights, self._problem.n_components
        features = [np.arange(self._stops[item] - problem.sizes[item], self._stops[item]) for item in (j, other)]
        p, q = (problem.matrices(self._theta)[own].T for own in features)
        shape = p.shape[1], q.shape[1]
        cells = self._digits[j].astype(np.intp) * (shape[1] + 1) + self._digits[other]
        # Each class's expected rows by the two answers, with gaps last.
        table = np.array([np.bincount(cells, weights * own, (shape[0] + 1) * (shape[1] + 1)) for own in self._shares.T])
        table = table.reshape(n, shape[0] + 1, shape[1] + 1)
        if min(shape) < 2 or not table[:, :-1, :-1].any():
            return np.nan, 0

        # The pair's cell as each class expects it from a row's answers: (classes, answers, answers, cells).
        left, right = (
            np.concatenate([np.broadcast_to(np.eye(len(own.T)), (n, *[len(own.T)] * 2)), own[:, None]], axis=1)
            for own in (p, q)
        )
        independent = (p[:, :, None] * q[:, None]).reshape(n, -1)
        completed = np.einsum("kac,kad->cd", left, table @ right).ravel()
        score = completed - self._sizes @ independent
        has_gap = np.ones(table.shape[1:], bool)
        has_gap[:-1, :-1] = False
        a, b = np.nonzero(has_gap)
        guessed = (left[:, a, :, None] * right[:, b, None]).reshape(n, len(a), -1)
        flat, counts = guessed.reshape(n * len(a), -1), table[:, a, b].ravel()

        known = np.diag(self._sizes @ independent) - (independent.T * self._sizes) @ independent
        information = known - np.diag(counts @ flat) + (flat.T * counts) @ flat
        crossed = -independent.T @ self._with_sizes
        information -= independent.T @ self._with_sizes[:, :n] @ independent
        kind = np.cumsum(has_gap.ravel())[cells] - 1  # of a row with a gap: its place in `guessed`
        if len(gaps := np.flatnonzero(has_gap.ravel()[cells])):

            def deviations(rows: np.ndarray) -> np.ndarray:
                own = guessed[:, kind[rows]].swapaxes(0, 1)
                return own - self._shares[rows, None] @ own

            with_guesses = self._with_counts(gaps, deviations)
            crossed += with_guesses
            information += with_guesses[:, :n] @ independent + independent.T @ with_guesses[:, :n].T
            for part in spans(len(gaps), BLOCK // independent.size):
                own = deviations(gaps[part]).reshape(-1, len(score))
                information -= (own.T * (weights[gaps[part], None] * self._shares[gaps[part]]).ravel()) @ own

        # The score's slope in the model's parameters: through the responsibilities, and directly.
        slopes = problem.slopes(self._theta, crossed).reshape(*shape, -1, n)
        along_second = np.einsum("kb,kbd->kd", table[:, -1], right) - self._sizes[:, None] * q
        along_first = np.einsum("ka,kac->kc", table[:, :, -1], left) - self._sizes[:, None] * p
        slopes[np.arange(shape[0]), :, features[0]] += along_second.T
        slopes[:, np.arange(shape[1]), features[1]] += along_first.T[:, None]

        basis = _interactions(p, q, self._sizes)
        slopes = basis.T @ slopes.reshape(len(score), -1)[:, self._used]
        observed = basis.T @ information @ basis - slopes @ self._covariance @ slopes.T

        # Each row's score, less the part that the estimates take up.
        shares, kept = self._shares[self._kept], cells[self._kept]
        by_answers = np.zeros((has_gap.size, basis.shape[1]))
        by_answers[~has_gap.ravel()] = basis
        efficient = self._influences @ slopes.T - shares @ (independent @ basis) + by_answers[kept]
        gaps = has_gap.ravel()[kept]
        efficient[gaps] += np.einsum("rk,krd->rd", shares[gaps], (guessed @ basis)[:, kind[self._kept[gaps]]])
        return _statistic(score @ basis, observed, _FLOOR * (efficient.T * self._kept_weights) @ efficient)


def _sample(weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """All rows, or if they are too many a systematic sample, with weights of the same total."""
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    step = weights.sum() / most
    rows, times = np.unique(np.searchsorted(weights.cumsum(), (np.arange(most) + 0.5) * step), return_counts=True)
    return rows, times * step


def _statistic(score: np.ndarray, observed: np.ndarray, spread: np.ndarray) -> tuple[float, int]:
    """With its df. Along each of the axes that the two variances share, the larger counts."""
    values, axes = np.linalg.eigh(observed)
    totals, axes = np.linalg.eigh((axes * np.maximum(values, 0)) @ axes.T + spread)
    if not (is_kept := totals > _LEAST_LEFT).any():
        return np.nan, 0
    whitening = axes[:, is_kept] / np.sqrt(totals[is_kept])
    parts, axes = np.linalg.eigh(whitening.T @ spread @ whitening)
    return float(((score @ whitening @ axes) ** 2 / np.maximum(parts, 1 - parts)).sum()), len(parts)


def _interactions(p: np.ndarray, q: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Contrasts of the cells that have no main effects, with unit information if classes were known."""
    spreads = [own[:, :, None] * (np.eye(own.shape[1]) - own[:, None]) for own in (p, q)]
    information = np.einsum("k,kac,kbd->abcd", sizes, *spreads).reshape(p.shape[1] * q.shape[1], -1)
    values, directions = np.linalg.eigh(information)
    is_kept = values > _LEAST_POSSIBLE * max(values[-1], 1e-3)
    return directions[:, is_kept] / np.sqrt(values[is_kept])
