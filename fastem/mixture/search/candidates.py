"""Profiles at which a fit might want another component."""

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import rough_logliks
from fastem.mixture.rows.rows import MixtureData, Rows
from fastem.mixture.rows.sampling import draw_rows
from fastem.mixture.search import components
from fastem.parallel.workers import Workers

MANY_ROWS = 1000  # distinct rows, among which random draws would miss a few odd ones
_ALONG_A_LINE = 32


def is_one_probability(mixture: Mixture) -> bool:
    """Whether that is all that a component has. The candidates then lie along one line, and cover it."""
    return mixture.profile.size == 2 and mixture.profile.are_probabilities


def candidates(
    mixture: Mixture,
    data: MixtureData,
    sets: np.ndarray,
    fitted: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> np.ndarray:
    """(sets, n, profile): rows, drawn towards the pooled profile."""
    theta = mixture.off_zero(fitted).reshape(len(sets), -1)
    if is_one_probability(mixture):
        chosen = _along_the_line(data, sets, theta, rng, workers)
        return np.stack([chosen, 1 - chosen], axis=-1)
    n = min(6 * mixture.n_components, 1000)  # enough to hit the rows of a missing component
    sums = _candidate_rows(data, sets, theta, n, rng, workers)[..., 1:]
    return mixture.profile_space.normalise(mixture.profile.smoothed(sums, components.pooled(fitted)[:, None]))


def _candidate_rows(
    data: MixtureData, sets: np.ndarray, theta: np.ndarray, n: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """The features of n rows of each data set. Where a draw would miss the odd ones, half are the worst fitted."""
    if not isinstance(data, Rows):  # the runs' samples have had their say about the ordinary rows
        return np.array([_worst_of_all_parts(data, own, n) for own in theta])
    features = data.features(draw_rows(data, sets, (n,), rng))
    if data.rows_per_set > MANY_ROWS:
        for i, own in enumerate(sets):
            worst, _ = _worst_fitted(data, own, theta[i], n // 2, workers)
            features[i, : len(worst)] = worst
    return features


def _worst_fitted(rows: Rows, own: int, theta: np.ndarray, n: int, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The features and log-likelihoods of up to n of one data set's least likely rows."""
    logliks = rough_logliks(rows, own, theta, workers)
    worst = np.argpartition(logliks, min(n, len(logliks) - 1))[:n]
    return rows.features(rows.passing.weights_of(own)[0] + worst), logliks[worst]


def _worst_of_all_parts(data: MixtureData, theta: np.ndarray, n: int) -> np.ndarray:
    answers = data.ask(lambda rows: _worst_fitted(rows, 0, theta, n, Workers(1)))
    features, logliks = map(np.concatenate, zip(*answers, strict=True))
    return features[np.argsort(logliks, kind="stable")[:n]]


def _along_the_line(
    data: MixtureData, sets: np.ndarray, theta: np.ndarray, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """Probabilities in rising order, from the lowest share that a row has to the highest."""
    if not isinstance(data, Rows) or data.rows_per_set > MANY_ROWS:
        shares = _shares(_candidate_rows(data, sets, theta, _ALONG_A_LINE, rng, workers))
        evenly = np.linspace(shares.min(axis=1), shares.max(axis=1), _ALONG_A_LINE, axis=1)
        return np.sort(np.hstack([shares, evenly]))
    shares = _shares(data.features(slice(None)))
    if not data.shares_rows:
        ends = [extreme.reduceat(shares, data.bounds[:-1])[sets] for extreme in (np.minimum, np.maximum)]
        return np.sort(np.column_stack([*ends, shares[draw_rows(data, sets, (_ALONG_A_LINE,), rng)]]))
    chosen = _spread_over(np.sort(shares), _ALONG_A_LINE if data.n_sets > 1 else 2 * _ALONG_A_LINE)
    return chosen[None].repeat(len(sets), axis=0)


def _shares(features: np.ndarray) -> np.ndarray:
    return (features[..., 1] + 0.01) / (features[..., 1] + features[..., 2] + 0.02)


def _spread_over(ranked: np.ndarray, n: int) -> np.ndarray:
    """Half follow the sorted shares, and half the gaps between them, where a rare component's few rows lie."""
    if len(ranked) <= n:
        return ranked
    by_rank = np.linspace(0, len(ranked) - 1, n // 2).round().astype(int)
    return np.unique(ranked[np.append(by_rank, np.searchsorted(ranked, np.linspace(ranked[0], ranked[-1], n)))])
