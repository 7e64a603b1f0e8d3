"""A mixture's starts: at random, and where a fit most wants another component. See `Problem` for their parts."""

from typing import TYPE_CHECKING

import numpy as np

from fastem.mixture import surgery
from fastem.mixture.rows import Rows
from fastem.parallel.workers import Workers
from fastem.search.breeding import Probes
from fastem.solver.protocol import COUNTS, FLOOR, LOGLIK, SIZE

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_TRIAL_WEIGHT = 1e-7  # of each candidate, in the pass that tries them all
_MERGES, _PEAKS = 3, 4  # pairs that probes merge, and places that they try for each
# Annealing tempers until a row tells about this much of its component, in nats, and in any case to this power.
_OPEN_INFORMATION, _MILDEST_POWER = 1.5, 0.6


def random_starts(
    problem: "MixtureProblem", data: Rows, sets: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Each component starts near a row: anywhere else, a component of many tosses would get no rows."""
    if not data.is_at_hand:
        return data.on_sample(lambda sample: random_starts(problem, sample, sets, n, rng), problem.space.size, rng)
    rows, annotations = data.draw_rows(sets, (n, problem.n_components), rng), data.annotations
    for k in range(problem.n_components if data.has_labels else 0):
        if len(own := np.flatnonzero(annotations.labels == k)):  # every other start follows the labels
            rows[:, ::2, k] = rng.choice(own, rows[:, ::2, k].shape)
    amounts = problem.blurred(data.features(rows), rng)
    return problem.space.normalise(amounts.swapaxes(-1, -2).reshape(len(sets), n, -1))


def peaks(
    problem: "MixtureProblem",
    data: Rows,
    sets: np.ndarray,
    fitted: np.ndarray,
    n: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[np.ndarray, np.ndarray]:
    """The n places where each fit most wants a component, by Lindsay's (1983) gradient, and which are peaks."""
    candidates = problem.candidates(data, sets, fitted, rng, workers)
    gradient = _gradient(problem, data, sets, fitted, candidates, workers)
    highest = np.argsort(-gradient, axis=1, kind="stable")[:, np.arange(n) % gradient.shape[1]]
    everyone = np.arange(len(sets))[:, None]
    return candidates[everyone, highest], (gradient[everyone, highest] > 0) & (np.arange(n) < gradient.shape[1])


def _gradient(
    problem: "MixtureProblem",
    data: Rows,
    sets: np.ndarray,
    fitted: np.ndarray,
    candidates: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """In proportion to mean f(y | candidate) / f(y): the rows that each would get if it had a tiny weight."""
    n = problem.n_components
    trial = np.full((len(sets), fitted.shape[1], n + candidates.shape[1]), _TRIAL_WEIGHT)
    trial[..., :n], trial[:, 1:, n:] = np.maximum(fitted, FLOOR), candidates.swapaxes(1, 2)
    gradient = data.expect(trial.reshape(len(sets), -1), sets, workers)[:, COUNTS + n : COUNTS + trial.shape[2]]
    if problem.candidates_are_ordered:  # neighbours lead to the same place, so only peaks count
        rises = gradient[:, 1:] > gradient[:, :-1]
        gradient[:, 1:] *= rises
        gradient[:, :-1] *= ~rises
    return gradient


def probes(
    problem: "MixtureProblem",
    data: Rows,
    sets: np.ndarray,
    theta: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> Probes | None:
    """Merge two similar components, and put the freed one where the likelihood wants it most."""
    if problem.n_components == 1:
        return None
    pairs = surgery.pairs_by_cost(problem.matrices(theta))[:, :_MERGES]
    merged = problem.matrices(theta).repeat(pairs.shape[1], axis=0)
    freed = surgery.merge(merged, pairs.reshape(-1, 2), rng)
    places, wanted = peaks(problem, data, sets.repeat(pairs.shape[1]), merged, _PEAKS, rng, workers)
    starts = merged.repeat(_PEAKS, axis=0)
    surgery.place(starts, freed.repeat(_PEAKS), places.reshape(len(starts), -1), problem.newcomer_weight)
    return Probes(
        problem.space.normalise(starts.reshape(len(sets), -1, problem.space.size)), wanted.reshape(len(sets), -1)
    )


def may_lack_rare(problem: "MixtureProblem", data: Rows, theta: np.ndarray, workers: Workers) -> bool:
    """Only if a merger, which would free a component, loses less than the worst-fitted rows could gain."""
    merged = problem.matrices(theta[None]).copy()
    surgery.merge(merged, surgery.pairs_by_cost(merged)[:, 0], np.random.default_rng(0))
    both = np.maximum([theta, merged.ravel()], FLOOR)
    before, after = data.expect(both, np.zeros(2, np.int64), workers)[:, LOGLIK]
    return before - after < data.misfit(both[0], workers)


def lead_from(problem: "MixtureProblem", other: "MixtureProblem", theta: np.ndarray) -> np.ndarray | None:
    """With the most similar components merged, or with empty ones added."""
    if (order := problem.order_of(other)) is None:
        return None
    fitted = other.matrices(theta)[:, np.append(0, 1 + order)]
    rng = np.random.default_rng(0)
    while (n := fitted.shape[2]) > problem.n_components:
        freed = surgery.merge(fitted, surgery.pairs_by_cost(fitted)[:, 0], rng)
        others = np.arange(n - 1) + (np.arange(n - 1) >= freed[:, None])
        fitted = np.take_along_axis(fitted, others[:, None], axis=2)
    lead = np.zeros((*fitted.shape[:2], problem.n_components))
    lead[..., :n], lead[:, 1:, n:] = fitted, surgery.pooled(fitted)[..., None]
    return problem.space.normalise(lead.reshape(len(theta), -1))


def least_power(
    problem: "MixtureProblem", data: Rows, sets: np.ndarray, theta: np.ndarray, workers: Workers
) -> np.ndarray:
    """The more that a row tells about its component, the more tempering it takes to leave that open."""
    statistics = data.expect(np.maximum(theta, FLOOR), sets, workers)
    counts, probs = problem.matrices(statistics[:, COUNTS:])[:, 1:], problem.matrices(theta)[:, 1:]
    pooled = surgery.pooled(problem.matrices(theta))[..., None]
    information = (counts * np.log((probs + FLOOR) / (pooled + FLOOR))).sum(axis=(1, 2)) / statistics[:, SIZE]
    return np.minimum(_OPEN_INFORMATION / np.maximum(information, FLOOR), _MILDEST_POWER)
