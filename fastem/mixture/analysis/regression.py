"""Membership on covariates, with each fit's components held (Bakk & Kuha 2018).

With R the coefficients' response to the first step's estimates, and V₁ their covariance, that of the coefficients is
V₂ + R V₁ Rᵀ (Gong & Samaniego 1981). For rows of a survey that both steps have, it also has the steps' covariance.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fastem.inference.covariance import Uncertainty, survey_design, uncertainty
from fastem.inputs.stack import BLOCK
from fastem.mixture.analysis.first_step import FirstStep, SharedRows, parts_of, second_weight_type
from fastem.mixture.analysis.scores import row_scores
from fastem.mixture.membership.learning import read_design
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import named_arguments, read
from fastem.mixture.rows.compress import rows_to_fit
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import at_hand
from fastem.mixture.search.designed import tilted
from fastem.mixture.search.leads import with_level_chances
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import SAMPLING, Options
from fastem.problem.solution import Solution
from fastem.search.multistart import MultiStart
from fastem.solver.chart import covariance_places
from fastem.solver.protocol import AUTO, COUNTS, COVARIANCES, IMPOSSIBLE, RIDGE

_STARTS_DESPITE_STRAYS = 16


def regress(
    mixture: Mixture, firsts: FirstStep, data: Mapping[str, object], weight_type: str | None, many: bool
) -> list[Solution]:
    data, workers = named_arguments(mixture, data), Workers()
    reader = read(mixture.plain, {**data, "covariates": None}, many)
    learnt = read_design(data, reader.stack, mixture.model._markers)
    joint = mixture.with_membership(learnt.to_fit(reader.weights))
    reader.annotations = reader.annotations.with_design(joint.membership, learnt.design)
    options = Options(AUTO, 1e-8, 10_000)._replace(
        n_threads=firsts[0][0].options.n_threads,
        weight_type=second_weight_type(firsts, data, reader, weight_type),
        has_weights=reader.weights is not None,
        cautions=tuple(learnt.cautions),
    )
    profiles = np.arange(joint.n_components, joint.n_plain)
    problem = MixtureProblem.of(joint)
    # Each start brings its own values for what is held.
    held = replace(problem, space=joint.space.holding(profiles, firsts[0][0].theta[profiles]))

    def second_step(part: tuple[Solution, Uncertainty, slice]) -> Solution:
        first, known, sets = part
        rows = rows_to_fit(reader, options.weight_type, sets, workers)
        theta = with_level_chances(joint, first.best.theta[:, None, : joint.n_plain])
        if learnt.cautions:  # a far value makes a maximum at a slope of nearly zero
            others = tilted(joint, theta.repeat(_STARTS_DESPITE_STRAYS, axis=1), np.random.default_rng(0))
            theta = np.hstack([theta, others])
        starts = MultiStart(held, rows, options, workers)
        starts.climb(starts.everyone, theta)
        solution = starts.finish(first.agreement)
        if (solution.best.status == IMPOSSIBLE).any():
            raise ValueError(f"no component can produce some row of {reader.stack.name}. A pseudocount would help")
        solution.best.status[known.on_ridge] = np.maximum(solution.best.status[known.on_ridge], RIDGE)
        covariances = _joint_covariances(joint, solution, mixture, first, known, workers)
        return replace(solution, problem=problem, covariances=covariances)

    return workers.map(second_step, list(parts_of(firsts)))


def _joint_covariances(
    joint: Mixture, solution: Solution, mixture: Mixture, first: Solution, known: Uncertainty, workers: Workers
) -> np.ndarray:
    """Of the held entries and the coefficients. `first` is the fit of `mixture` that they were held at."""
    space, theta, is_sampled = solution.problem.space, solution.best.theta, solution.options.weight_type == SAMPLING
    (coef, basis), profiles = space.blocks.coefficients[-1], np.arange(joint.n_components, joint.n_plain)
    bread = uncertainty(solution, workers, covariances=True, sandwich=False).covariances
    total = uncertainty(solution, workers, covariances=True, sandwich=True).covariances if is_sampled else bread
    unknown = np.isnan(total.diagonal(axis1=1, axis2=2))
    unknown[:, profiles] = np.isnan(known.variances[:, profiles])
    unknown[known.on_ridge] |= space.free
    bread, total = np.nan_to_num(bread), np.nan_to_num(total)

    statistics = solution.data.expect(theta, np.arange(len(theta)), workers, COVARIANCES)
    crossed = basis.to_pass.T @ statistics[:, COUNTS + space.size + covariance_places(space, solution.data)[coef]]
    response = bread[:, :, coef] @ space.blocks.gradient(theta[:, None], crossed)[..., profiles]
    response[:, profiles, np.arange(len(profiles))] = 1
    total += response @ np.nan_to_num(known.covariances[:, profiles[:, None], profiles]) @ response.swapaxes(1, 2)
    for s in range(len(theta) if is_sampled else 0):
        second = solution.only(s)
        if (shared := SharedRows.of(mixture, first.only(s), at_hand(second.data))) is not None:
            between = response[s] @ _between_steps(shared, joint, second, bread[s])[profiles]
            total[s] += between + between.T
    total[unknown[:, :, None] | unknown[:, None]] = np.nan
    is_fixed = ~space.free & (np.arange(space.size) >= joint.n_plain)
    total[:, is_fixed] = total[:, :, is_fixed] = 0
    return total


def _between_steps(shared: SharedRows, joint: Mixture, second: Solution, bread: np.ndarray) -> np.ndarray:
    """The covariance of the first step's estimates with those that the second would make at the true components."""
    rows, theta = at_hand(second.data), second.theta
    shares = responsibilities(rows, theta)
    return survey_design(second).sandwich(
        (*shared.influences(part, rows.weights[part]), row_scores(joint, rows, theta, part, shares[part]) @ bread)
        for part in spans(rows.n_rows, max(BLOCK // len(bread), 16))
    )
