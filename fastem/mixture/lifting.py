"""The search of a mixture with groups or covariates. Starts are made for the plain mixture, and then lifted.

A function with a namesake in `starts` stands in for it.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastem.mixture import offspring, starts
from fastem.mixture.membership import Logit
from fastem.mixture.rows import Rows
from fastem.parallel.workers import Workers
from fastem.search.breeding import Kind, Parents, Probes
from fastem.solver.protocol import FLOOR

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_TILTED_PROBES, _TILTED_SHARE = 3, 0.25
_MILDEST_TILT, _STEEPEST_TILT = 0.3, 5  # log-odds between groups, or for a standard deviation of a covariate


def lifted(problem: "MixtureProblem", plain: np.ndarray) -> np.ndarray:
    """Points in proportion to a plain mixture's, whose rows all have its weights."""
    shares = plain[..., : problem.n_components] + FLOOR
    rows = problem.membership.rows_for(shares / shares.sum(axis=-1, keepdims=True))
    return np.concatenate([plain, rows.reshape(*plain.shape[:-1], -1)], axis=-1)


def tilted(problem: "MixtureProblem", theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With chances that differ from row to row at random."""
    rows, membership = problem.membership_rows(theta), problem.membership
    steepness = _MILDEST_TILT * (_STEEPEST_TILT / _MILDEST_TILT) ** rng.random((*rows.shape[:-2], 1, 1))
    noise = steepness * rng.standard_normal(rows.shape)
    if isinstance(membership, Logit):
        noise = np.linalg.solve(membership.pass_matrix, noise - noise[..., :1]) / np.sqrt(membership.n_terms)
    rows = rows + noise if isinstance(membership, Logit) else rows * np.exp(noise)
    return np.concatenate([theta[..., : problem.n_plain], rows.reshape(*theta.shape[:-1], -1)], axis=-1)


def random_starts(
    problem: "MixtureProblem", data: Rows, sets: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    theta = lifted(problem, starts.random_starts(problem.plain, data.plain, sets, n, rng))
    if n > 1:
        theta[:, 1::2] = tilted(problem, theta[:, 1::2], rng)
    return problem.space.normalise(theta)


def probes(
    problem: "MixtureProblem",
    data: Rows,
    sets: np.ndarray,
    theta: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> Probes | None:
    """The plain mixture's, and the same components with other chances: a fit cannot leave false certainty by itself."""
    if (plain := starts.probes(problem.plain, data.plain, sets, theta[:, : problem.n_plain], rng, workers)) is None:
        return None
    level = lifted(problem, theta[:, None, : problem.n_plain])
    points = [lifted(problem, plain.theta), level, tilted(problem, level.repeat(_TILTED_PROBES, axis=1), rng)]
    joined = problem.space.normalise(np.hstack(points))
    return Probes(
        joined, np.pad(plain.wanted, ((0, 0), (0, joined.shape[1] - plain.wanted.shape[1])), constant_values=True)
    )


def may_lack_rare(problem: "MixtureProblem", data: Rows, theta: np.ndarray, workers: Workers) -> bool:
    """A sample may also be separated where the whole is not."""
    is_separated = len(problem.space.reals) and problem.diverging(data, np.zeros(1, np.int64), theta[None]).any()
    return bool(is_separated) or starts.may_lack_rare(problem.plain, data.plain, theta[: problem.n_plain], workers)


def least_power(
    problem: "MixtureProblem", data: Rows, sets: np.ndarray, theta: np.ndarray, workers: Workers
) -> np.ndarray:
    return problem.plain.least_power(data.plain, sets, theta[:, : problem.n_plain], workers)


def lead_from(problem: "MixtureProblem", other: "MixtureProblem", theta: np.ndarray) -> np.ndarray | None:
    """Components that keep their places keep their chances too, if the other's design is part of ours."""
    if (plain := starts.lead_from(problem.plain, other, theta)) is None:
        return None
    lead, n = lifted(problem, plain), other.n_components
    if other.membership.n_terms and n <= problem.n_components:
        theirs = other.membership_rows(theta)
        if other.membership.shape() == problem.membership.shape():
            problem.membership_rows(lead)[..., :n] = theirs
        elif other.nesting is not None:
            problem.membership_rows(lead)[..., :n] = other.nesting.outer_rows(theirs)
    return problem.space.normalise(lead)


def lifted_kinds(kinds: list[Kind]) -> list[Kind]:
    kinds = [kind._replace(make=functools.partial(_lifted_child, kind.make)) for kind in kinds]
    return [*kinds, Kind(_tilted_child, _TILTED_SHARE)]


def _lifted_child(make: Callable, parents: Parents, runs: np.ndarray) -> np.ndarray:
    """Half of the children take the differences between rows from the best parent, whom most take after."""
    problem = parents.problem
    plain = parents._replace(
        problem=problem.plain, data=parents.data.plain, theta=parents.theta[..., : problem.n_plain]
    )
    children, best = lifted(problem, make(plain, runs)), parents.theta[runs, 0]
    level = problem.membership_rows(lifted(problem, best[:, : problem.n_plain]))
    rows, theirs = problem.membership_rows(children), problem.membership_rows(best)
    inherited = parents.rng.uniform(-1, 1, (len(runs), 1, 1)).clip(0)
    if isinstance(problem.membership, Logit):
        rows += inherited * (theirs - level)
    else:
        rows *= 1 + inherited * (theirs / (level + FLOOR) - 1)
    return children


def _tilted_child(parents: Parents, runs: np.ndarray) -> np.ndarray:
    problem, rng = parents.problem, parents.rng
    plain = parents.couples(runs)[0][:, : problem.n_plain]
    softened = offspring.softened(problem.matrices(plain).copy(), rng)
    return tilted(problem, lifted(problem, softened), rng)
