"""Membership on covariates, with each fit's components held (Bakk & Kuha 2018).

With R the coefficients' response to the first step's estimates, and V₁ their covariance, that of the coefficients is
V₂ + R V₁ Rᵀ (Gong & Samaniego 1981). For rows of a survey that both steps have, it also has the steps' covariance.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastem.inference.covariance import Uncertainty, survey_design, uncertainty
from fastem.inputs.stack import BLOCK
from fastem.mixture import lifting
from fastem.mixture.compress import rows_to_fit
from fastem.mixture.designs import read_design
from fastem.mixture.first_step import FirstStep, SharedRows, parts_of, second_weight_type
from fastem.mixture.rows import Rows
from fastem.parallel.workers import Workers, spans
from fastem.search.multistart import MultiStart
from fastem.solver.driver import Driver
from fastem.solver.options import SAMPLING, Options
from fastem.solver.protocol import AUTO, COUNTS, COVARIANCES, IMPOSSIBLE, RIDGE
from fastem.solver.solution import Solution

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_STARTS_DESPITE_STRAYS = 16


def regress(
    problem: "MixtureProblem", firsts: FirstStep, data: Mapping[str, Any], weight_type: str | None, many: bool
) -> list[Solution]:
    data, workers = problem.named(data), Workers()
    reader = problem.plain.read({**data, "covariates": None}, many)
    learnt = read_design(data, reader.stack, problem.model._markers)
    joint = problem.with_membership(learnt.to_fit(reader.weights))
    reader.annotations = reader.annotations.with_design(joint.membership, learnt.design)
    options = Options(AUTO, 1e-8, 10_000)._replace(
        n_threads=firsts[0][0].options.n_threads,
        weight_type=second_weight_type(firsts, data, reader, weight_type),
        has_weights=reader.weights is not None,
        cautions=tuple(learnt.cautions),
    )
    profiles = np.arange(joint.n_components, joint.n_plain)
    held = copy.copy(joint)  # each start brings its own values for what is held
    held.space = joint.space.holding(profiles, firsts[0][0].theta[profiles])

    def second_step(part: tuple[Solution, Uncertainty, slice]) -> Solution:
        first, known, sets = part
        rows = rows_to_fit(reader, options.weight_type, sets, workers)
        theta = lifting.lifted(joint, first.best.theta[:, None, : joint.n_plain])
        if learnt.cautions:  # a far value makes a maximum at a slope of nearly zero
            tilted = lifting.tilted(joint, theta.repeat(_STARTS_DESPITE_STRAYS, axis=1), np.random.default_rng(0))
            theta = np.hstack([theta, tilted])
        starts = MultiStart(Driver(held, rows, options, workers))
        starts.climb(starts.everyone, theta)
        solution = starts.finish(first.agreement)
        if (solution.best.status == IMPOSSIBLE).any():
            raise ValueError(f"no component can produce some row of {reader.stack.name}. A pseudocount would help")
        solution.best.status[known.on_ridge] = np.maximum(solution.best.status[known.on_ridge], RIDGE)
        return replace(solution, problem=joint, covariances=_joint_covariances(solution, first, known, workers))

    return workers.map(second_step, list(parts_of(firsts)))


def _joint_covariances(solution: Solution, first: Solution, known: Uncertainty, workers: Workers) -> np.ndarray:
    """Of the held entries and the coefficients."""
    problem: Any = solution.problem
    theta, size, coef = solution.best.theta, problem.space.size, np.flatnonzero(problem.space.is_real)
    profiles, is_sampled = np.arange(problem.n_components, problem.n_plain), solution.options.weight_type == SAMPLING
    bread = uncertainty(solution, workers, covariances=True, sandwich=False).covariances
    total = uncertainty(solution, workers, covariances=True, sandwich=True).covariances if is_sampled else bread
    unknown = np.isnan(total.diagonal(axis1=1, axis2=2))
    unknown[:, profiles] = np.isnan(known.variances[:, profiles])
    unknown[known.on_ridge] |= problem.space.free
    bread, total = np.nan_to_num(bread), np.nan_to_num(total)

    statistics = solution.data.expect(theta, np.arange(len(theta)), workers, COVARIANCES)
    crossed = problem.space.structure.reals.to_pass.T @ statistics[:, COUNTS + size + problem.places[coef]]
    response = bread[:, :, coef] @ problem.slopes(theta[:, None], crossed)[..., profiles]
    response[:, profiles, np.arange(len(profiles))] = 1
    total += response @ np.nan_to_num(known.covariances[:, profiles[:, None], profiles]) @ response.swapaxes(1, 2)
    for s in range(len(theta) if is_sampled else 0):
        between = response[s] @ _between_steps(first.only(s), solution.only(s), bread[s])[profiles]
        total[s] += between + between.T

    total[unknown[:, :, None] | unknown[:, None]] = np.nan
    is_fixed = ~problem.space.free & (np.arange(size) >= problem.n_plain)
    total[:, is_fixed] = total[:, :, is_fixed] = 0
    return total


def _between_steps(first: Solution, second: Solution, bread: np.ndarray) -> np.ndarray:
    """The covariance of the first step's estimates with those that the second would make at the true components."""
    problem, rows = cast("MixtureProblem", second.problem), cast(Rows, second.data)
    between = np.zeros((len(first.theta), len(second.theta)))
    if (shared := SharedRows.of(first, rows)) is not None:
        shares = rows.report(second.theta, Workers())[:, :-1]
        for part in spans(rows.n_rows, max(BLOCK // len(bread), 16)):
            influences = problem.scores_of(rows, second.theta, part, shares[part]) @ bread
            between += shared.meat(survey_design(second), part, rows.weights[part], influences)
    return between
