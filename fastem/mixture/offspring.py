"""The kinds of child that a mixture has. Each is a function as `Kind.make` describes.

The first three are split-and-merge moves (Ueda et al. 2000): two similar components become one, and the freed one
is put to a new use.
"""

from typing import Any

import numpy as np

from fastem.mixture import surgery
from fastem.mixture.starts import peaks
from fastem.search.breeding import Kind, Parents
from fastem.solver.protocol import COUNTS, FLOOR

_MANY_DICE = 6
_TRIAL_STEPS = 3


def kinds_of_child(problem: Any, rows_are_few: bool, are_interchangeable: bool) -> list[Kind]:
    """The shares are those that did best on real and simulated data. The search then learns its own."""
    n_components, n_items, n_params = problem.n_components, len(problem.sizes), problem.space.n_params
    weights = dict.fromkeys([transplanted, relocated, blended, shaken], (1.0, 1.0))
    weights[split] = 2.0, 1.0
    weights[stirred] = 0.5, 0.5
    if rows_are_few:
        weights[subsampled] = 3.0, 1.0
    if n_items > 1:
        weights[swapped] = 2.0, 1.0
    # The fewer the parameters, the likelier a random component is to land on something.
    weights[reborn] = min((250 / n_params) ** 2, 1000 if n_items > 1 else 3), 0.0
    if n_items == 1 and are_interchangeable and n_components >= _MANY_DICE:
        # Each die is a cluster of rows. Among many, a fit goes wrong by lumping two, which chance seldom mends.
        weights |= {split: (2.5, 0.25), relocated: (4.0, 0.25), reborn: (0.5, 0.0)}
    total = np.sum(list(weights.values()))
    kinds = [Kind(make, plain / total, annealed / total) for make, (plain, annealed) in weights.items()]
    if not are_interchangeable:
        kinds.append(Kind(reordered, min(n_components**2 / 16, 4)))
    return kinds


def split(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component takes half of another. All are split on trial, and one that parts well is chosen."""
    problem, rng, everyone = parents.problem, parents.rng, np.arange(len(runs))
    children, n = _couples(parents, runs)[0], problem.n_components
    trial = surgery.doubled(children, problem.sizes, rng)
    for step in range(_TRIAL_STEPS + 1):
        trial += 0.01 * parents.data.unit[parents.sets[runs], None, None] if step else FLOOR
        trial[:, 0] /= trial[:, 0].sum(axis=1, keepdims=True)
        trial[:, 1:] = problem.item_shares(trial[:, 1:], axis=1)
        if step < _TRIAL_STEPS:
            statistics = parents.data.expect(trial.reshape(len(runs), -1), parents.sets[runs], parents.workers)
            trial = statistics[:, COUNTS:].reshape(trial.shape)

    one, other = trial[..., :n], trial[..., n:]
    parted = ((np.sqrt(one[:, 1:]) - np.sqrt(other[:, 1:])) ** 2).sum(axis=1) / (1 / one[:, 0] + 1 / other[:, 0])
    pairs = _similar_pairs(children, rng)
    parted[everyone[:, None], pairs] *= 1e-3  # the merged pair only if there is no other
    freed, divided = surgery.merge(children, pairs, rng), surgery.weighted_choice(parted**2 + FLOOR, rng)
    surgery.place(children, divided, one[everyone, 1:, divided], one[everyone, 0, divided])
    surgery.place(children, freed, other[everyone, 1:, divided], other[everyone, 0, divided])
    return softened(children, rng)


def transplanted(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component becomes one of the other parent's, by preference a heavy one that this parent lacks."""
    children, donors = _couples(parents, runs)
    novelty = surgery.hellinger(donors, children).min(axis=2) * donors[:, 0] + FLOOR
    donated = donors[np.arange(len(runs)), :, surgery.weighted_choice(novelty, parents.rng)]
    surgery.place(children, _free_one(children, parents.rng), donated[:, 1:], donated[:, 0])
    return softened(children, parents.rng)


def relocated(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component goes to one of the places where the run's best fit most wants another."""
    problem, rng = parents.problem, parents.rng
    children, _ = _couples(parents, runs)
    asked, which = np.unique(runs, return_inverse=True)
    best = problem.matrices(parents.theta[asked, 0])
    places, _ = peaks(problem, parents.data, parents.sets[asked], best, 3 * problem.n_components, rng, parents.workers)
    chosen = places[which, (places.shape[1] * rng.random(len(runs)) ** 2).astype(int)]
    weights = _log_uniform(problem.newcomer_weight, 0.5 / problem.n_components, len(runs), rng)
    surgery.place(children, _free_one(children, rng), chosen, weights)
    return softened(children, rng)


def reborn(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component gets random, lopsided probabilities. What noise alone makes of a spare one looks so."""
    children, rng = _couples(parents, runs)[0], parents.rng
    probs = parents.problem.item_shares(rng.standard_gamma(0.3, children.shape[:2])[:, 1:] + 0.02)
    probs = probs * parents.problem.scale_of(children)
    surgery.place(children, _free_one(children, rng), probs, 0.3 / children.shape[2])
    return softened(children, rng)


def blended(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The parents' components are matched, and each comes from either."""
    one, other = _couples(parents, runs)
    matched = np.take_along_axis(other, surgery.cheapest_matching(surgery.hellinger(one, other))[:, None], axis=2)
    return softened(np.where(parents.rng.random(one[:, :1].shape) < 0.5, one, matched), parents.rng)


def shaken(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Every probability is scaled by a random factor."""
    children, rng = _couples(parents, runs)[0], parents.rng
    children *= np.exp(rng.uniform(0.1, 1, (len(runs), 1, 1)) * rng.standard_normal(children.shape))
    return softened(children, rng)


def stirred(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """A random point is mixed in, which moves the zeros most."""
    theta, rng = parents.couples(runs)[0], parents.rng
    noise = parents.problem.space.normalise(rng.standard_exponential(theta.shape) ** 2)
    parents.problem.matrices(noise)[:, 1:] *= np.atleast_3d(parents.problem.scale_of(parents.problem.matrices(theta)))
    return theta + _log_uniform(0.01, 0.5, len(runs), rng)[:, None] * noise


def subsampled(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """One EM step without some of the rows, which are then free to choose their component anew (after Wood 2001)."""
    theta, rng = np.maximum(parents.couples(runs)[0], FLOOR), parents.rng
    subsets = parents.data.subsets(parents.sets[runs], 1 - _log_uniform(0.05, 0.5, len(runs), rng), rng)
    counts = subsets.expect(theta, np.arange(len(runs)), parents.workers)[:, COUNTS:]
    return counts + 0.02 * parents.data.unit[parents.sets[runs], None]


def swapped(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Two similar components trade half of the items. Gaps can leave it open which halves belong together."""
    children, sizes, rng = _couples(parents, runs)[0], parents.problem.sizes, parents.rng
    traded = (rng.random((len(runs), len(sizes))) < 0.5).repeat(sizes, axis=1)
    everyone, (k, other) = np.arange(len(runs)), _similar_pairs(children, rng).T
    first, second = children[everyone, 1:, k], children[everyone, 1:, other]
    children[everyone, 1:, k] = np.where(traded, second, first)
    children[everyone, 1:, other] = np.where(traded, first, second)
    return softened(children, rng)


def reordered(parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Where fixed values or labels tell the places apart: components trade places, or one joins another."""
    children, rng, everyone = _couples(parents, runs)[0], parents.rng, np.arange(len(runs))
    n = children.shape[2]
    sources = np.tile(np.arange(n), (len(runs), 1))
    for chance in (1, 0.5, 0.25):
        one = rng.integers(n, size=len(runs))
        other = np.where(rng.random(len(runs)) < chance, (one + rng.integers(1, n, len(runs))) % n, one)
        first, second = sources[everyone, one], sources[everyone, other]
        sources[everyone, one] = second
        sources[everyone, other] = np.where(rng.random(len(runs)) < 0.7, first, second)
    children = np.take_along_axis(children, sources[:, None], axis=2)
    return (children * rng.uniform(0.99, 1.01, children.shape)).reshape(len(runs), -1)


def _couples(parents: Parents, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    one, other = parents.couples(runs)
    return parents.problem.matrices(one), parents.problem.matrices(other)


def _similar_pairs(fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A pair of each fit's components: the r-th cheapest to merge, with a chance that falls as 1/r."""
    pairs = surgery.pairs_by_cost(fitted)
    ranks = _log_uniform(1, pairs.shape[1] + 1, len(fitted), rng).astype(int) - 1
    return pairs[np.arange(len(fitted)), ranks]


def _free_one(fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return surgery.merge(fitted, _similar_pairs(fitted, rng), rng)


def softened(children: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As flat vectors, drawn a little towards the pooled probabilities so that no zero is inherited."""
    children[:, 0] += FLOOR
    children[:, 1:] += _log_uniform(0.01, 0.2, len(children), rng)[:, None, None] * surgery.pooled(children)[..., None]
    return children.reshape(len(children), -1)


def _log_uniform(low: float, high: float, n: int, rng: np.random.Generator) -> np.ndarray:
    return low * (high / low) ** rng.random(n)
