"""The ways to make a mixture's starts from its best fits. Each is a function as `Move.make` describes.

The first three are split-and-merge moves (Ueda et al. 2000): two similar components become one, and the freed one
is put to a new use. docs/solver.md says what the search loses without each.
"""

import functools

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.rows import at_hand
from fastem.mixture.rows.sampling import subsets
from fastem.mixture.search import components
from fastem.problem.starts import Move, Parents
from fastem.solver.protocol import COUNTS, FLOOR

_TRIAL_STEPS = 3


def moves_of(mixture: Mixture, rows_are_few: bool, are_interchangeable: bool) -> list[Move]:
    """The shares, as they are and annealed, are only a beginning: the search learns its own."""
    has_items = len(mixture.profile.item_sizes) > 1
    shares = {split: (2.0, 1.0), transplant: (1.0, 1.0), shake: (1.0, 1.0)}
    if rows_are_few:
        shares[subsample] = 3.0, 1.0
    if has_items:
        shares[swap_items] = 2.0, 1.0
    # The fewer the parameters, the likelier a random component is to land on something.
    shares[restart_one] = min((250 / mixture.space.n_params) ** 2, 1000 if has_items else 3), 0.0
    total = np.sum(list(shares.values()))
    moves = [
        Move(functools.partial(make, mixture), plain / total, annealed / total)
        for make, (plain, annealed) in shares.items()
    ]
    if not are_interchangeable:
        moves.append(Move(functools.partial(reorder, mixture), min(mixture.n_components**2 / 16, 4)))
    return moves


def split(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component takes half of another. All are split on trial, and one that parts well is chosen."""
    children, n, rng = _chosen(mixture, parents, runs), mixture.n_components, parents.rng
    everyone, sets = np.arange(len(runs)), parents.sets[runs]
    trial = _doubled(mixture, children, rng)
    prior = 0.01 * parents.data.unit[sets, None, None] * np.append(True, mixture.profile.is_counted)
    for _ in range(_TRIAL_STEPS):
        statistics = parents.data.expect(trial.swapaxes(1, 2).reshape(len(runs), -1), sets, parents.workers)
        sums = statistics[:, COUNTS:].reshape(len(runs), -1, 2 * n).swapaxes(1, 2) + prior
        trial[..., 0] = sums[..., 0] / sums[..., 0].sum(axis=1, keepdims=True)
        trial[..., 1:] = mixture.profile_space.m_step(sums[..., 1:], theta=trial[..., 1:])

    one, other = trial[:, :n], trial[:, n:]
    apart = mixture.profile.coordinates(one[..., 1:]) - mixture.profile.coordinates(other[..., 1:])
    gains = (apart**2).sum(axis=2) / (1 / one[..., 0] + 1 / other[..., 0])
    pairs = _similar_pairs(mixture, children, rng)
    gains[everyone[:, None], pairs] *= 1e-3  # the merged pair is split only if there is no other
    freed = components.merge(mixture.profile, children, pairs, rng)
    divided = components.weighted_choice(gains**2 + FLOOR, rng)
    components.place(children, divided, one[everyone, divided, 1:], one[everyone, divided, 0])
    components.place(children, freed, other[everyone, divided, 1:], other[everyone, divided, 0])
    return _softened(mixture, children, rng)


def _doubled(mixture: Mixture, fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Component k as k and K + k, with components first. The two part a little on all items, or sharply on one."""
    columns, sizes = fitted.swapaxes(1, 2), mixture.profile.item_sizes
    is_chosen = np.arange(len(sizes)) == rng.integers(len(sizes), size=(*columns.shape[:2], 1))
    spreads = np.where(rng.random((len(fitted), 1, 1)) < 0.5, np.where(is_chosen, 3.0, 0.05), 0.4)  # of the logit
    shares = 1 / (1 + np.exp(spreads.repeat(sizes, axis=2) * rng.standard_normal(columns[..., 1:].shape)))
    doubled = np.concatenate([columns, columns], axis=1)
    profiles = mixture.profile.perturbed(doubled[..., 1:], np.concatenate([shares, 1 - shares], axis=1) + FLOOR)
    doubled[..., 0] = doubled[..., 0] / 2 + FLOOR
    doubled[..., 1:] = mixture.profile_space.normalise(profiles + FLOOR)
    return doubled


def transplant(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component becomes one of another parent's, by preference a heavy one that this parent lacks."""
    children, donors = map(mixture.matrices, parents.couples(runs))
    novelty = components.separations(mixture.profile, donors, children).min(axis=2) * donors[:, 0] + FLOOR
    donated = donors[np.arange(len(runs)), :, components.weighted_choice(novelty, parents.rng)]
    components.place(children, _free_one(mixture, children, parents.rng), donated[:, 1:], donated[:, 0])
    return _softened(mixture, children, parents.rng)


def restart_one(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """The freed component gets a random, lopsided profile, which is what a spare component fitted to noise has."""
    children, rng = _chosen(mixture, parents, runs), parents.rng
    factors = rng.standard_gamma(0.3, (len(runs), mixture.profile.size)) + 0.02
    profiles = mixture.profile_space.normalise(mixture.profile.redrawn(components.pooled(children), factors))
    components.place(children, _free_one(mixture, children, rng), profiles, 0.3 / mixture.n_components)
    return _softened(mixture, children, rng)


def shake(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Every parameter changes at random."""
    theta, rng = parents.couples(runs)[0], parents.rng
    factors = np.exp(rng.uniform(0.1, 1, (len(runs), 1)) * rng.standard_normal(theta.shape))
    return _softened(mixture, mixture.matrices(mixture.space.blocks.perturbed(theta, factors)), rng)


def subsample(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """One EM step without some of the rows, which are then free to choose their component anew (after Wood 2001)."""
    theta = mixture.off_zero(_chosen(mixture, parents, runs)).reshape(len(runs), -1)
    sets, rng = parents.sets[runs], parents.rng
    rows = subsets(at_hand(parents.data), sets, 1 - _log_uniform(0.05, 0.5, len(runs), rng), rng)
    sums = rows.expect(theta, np.arange(len(runs)), parents.workers)[:, COUNTS:]
    prior = 0.02 * parents.data.unit[sets, None] * mixture.space.blocks.is_counted
    return mixture.space.m_step(sums + prior, theta=theta)


def swap_items(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Two similar components trade half of the items. Gaps can leave it open which halves belong together."""
    children, sizes, rng = _chosen(mixture, parents, runs), mixture.profile.item_sizes, parents.rng
    traded = (rng.random((len(runs), len(sizes))) < 0.5).repeat(sizes, axis=1)
    everyone, (k, other) = np.arange(len(runs)), _similar_pairs(mixture, children, rng).T
    first, second = children[everyone, 1:, k], children[everyone, 1:, other]
    children[everyone, 1:, k] = np.where(traded, second, first)
    children[everyone, 1:, other] = np.where(traded, first, second)
    return _softened(mixture, children, rng)


def reorder(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Where fixed values or labels tell the places apart: components trade places, or one joins another."""
    children, n, rng = _chosen(mixture, parents, runs), mixture.n_components, parents.rng
    everyone, sources = np.arange(len(runs)), np.tile(np.arange(n), (len(runs), 1))
    for chance in (1, 0.5, 0.25):
        one = rng.integers(n, size=len(runs))
        other = np.where(rng.random(len(runs)) < chance, (one + rng.integers(1, n, len(runs))) % n, one)
        first, second = sources[everyone, one], sources[everyone, other]
        sources[everyone, one] = second
        sources[everyone, other] = np.where(rng.random(len(runs)) < 0.7, first, second)
    theta = np.take_along_axis(children, sources[:, None], axis=2).reshape(len(runs), -1)
    return mixture.space.blocks.perturbed(theta, rng.uniform(0.99, 1.01, theta.shape))


def _chosen(mixture: Mixture, parents: Parents, runs: np.ndarray) -> np.ndarray:
    return mixture.matrices(parents.couples(runs)[0])


def _similar_pairs(mixture: Mixture, fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A pair of each fit's components: the r-th cheapest to merge, with a chance that falls as 1/r."""
    pairs = components.pairs_by_cost(mixture.profile, fitted)
    ranks = _log_uniform(1, pairs.shape[1] + 1, len(fitted), rng).astype(int) - 1
    return pairs[np.arange(len(fitted)), ranks]


def _free_one(mixture: Mixture, fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return components.merge(mixture.profile, fitted, _similar_pairs(mixture, fitted, rng), rng)


def _softened(mixture: Mixture, children: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As flat vectors, drawn a little towards the pooled profile so that no zero is inherited."""
    children[:, 0] += FLOOR
    pull = _log_uniform(0.01, 0.2, len(children), rng)[:, None, None] * ~mixture.profile.is_real[:, None]
    children[:, 1:] = (children[:, 1:] + pull * components.pooled(children)[..., None]) / (1 + pull)
    return children.reshape(len(children), -1)


def _log_uniform(low: float, high: float, n: int, rng: np.random.Generator) -> np.ndarray:
    return low * (high / low) ** rng.random(n)
