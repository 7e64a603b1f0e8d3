"""Membership on covariates, with each fit's components held (Bakk & Kuha 2018).

With R the coefficients' response to the first step's estimates, and V₁ their covariance, that of the coefficients is
V₂ + R V₁ Rᵀ (Gong & Samaniego 1981). For rows of a survey that both steps have, it also has the steps' covariance.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fastem.inference.covariance import Uncertainty, uncertainty
from fastem.inputs.stack import BLOCK
from fastem.mixture.analysis.first_step import FirstStep, fit_membership, parts_of, second_options
from fastem.mixture.analysis.scores import row_scores
from fastem.mixture.analysis.shared import Partners, partners_in
from fastem.mixture.membership.learning import read_design
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import named_arguments, read_values
from fastem.mixture.rows.compress import rows_to_fit
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import at_hand
from fastem.mixture.search.designed import tilted
from fastem.mixture.search.leads import with_level_chances
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution
from fastem.solver.chart import covariance_places
from fastem.solver.protocol import COUNTS, COVARIANCES, RIDGE

_STARTS_DESPITE_STRAYS = 16


def regress(
    mixture: Mixture, firsts: FirstStep, data: Mapping[str, object], weight_type: str | None, many: bool
) -> list[Solution]:
    data, workers = named_arguments(mixture, data), Workers()
    reader = read_values(mixture, data, many)
    learnt = read_design({"covariates": data["covariates"]}, reader.stack, mixture.model._markers)
    joint = mixture.with_membership(learnt.to_fit(reader.weights))
    reader.annotations = reader.annotations.with_design(joint.membership, learnt.design)
    options = second_options(mixture, firsts, data, reader, weight_type)._replace(cautions=tuple(learnt.cautions))
    problem = MixtureProblem.of(joint)

    def second_step(part: tuple[Solution, Uncertainty, slice]) -> Solution:
        first, known, sets = part
        rows = rows_to_fit(reader, options.weight_type, sets, workers)
        theta = with_level_chances(joint, first.best.theta[:, None, : joint.n_plain])
        if learnt.cautions:  # a far value makes a maximum at a slope of nearly zero
            others = tilted(joint, theta.repeat(_STARTS_DESPITE_STRAYS, axis=1), np.random.default_rng(0))
            theta = np.hstack([theta, others])
        solution = fit_membership(problem, rows, theta, options, first)
        solution.best.status[known.on_ridge] = np.maximum(solution.best.status[known.on_ridge], RIDGE)
        covariances = _joint_covariances(joint, solution, mixture, first, known, workers)
        return replace(solution, problem=problem, covariances=covariances)

    return workers.map(second_step, parts_of(firsts))


def _joint_covariances(
    joint: Mixture, solution: Solution, mixture: Mixture, first: Solution, known: Uncertainty, workers: Workers
) -> np.ndarray:
    """Of the held entries and the coefficients. `first` is the fit of `mixture` that they were held at."""
    space, theta, is_sampled = solution.problem.space, solution.best.theta, solution.options.weight_type == SAMPLING
    (coef, basis), profiles = space.blocks.coefficients[-1], joint.profile_entries
    own = uncertainty(solution, workers, covariances=True, sandwich=is_sampled)
    bread, total = own.of_model.covariances, own.covariances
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
        partners = partners_in(mixture, first.only(s), known.of_model.covariances[s], at_hand(second.data))
        if partners is not None:
            between = response[s] @ _between_steps(partners, joint, second) @ bread[s]
            total[s] += between + between.T
    total[unknown[:, :, None] | unknown[:, None]] = np.nan
    is_fixed = ~space.free & (np.arange(space.size) >= joint.n_plain)
    total[:, is_fixed] = total[:, :, is_fixed] = 0
    return total


def _between_steps(partners: Partners, joint: Mixture, second: Solution) -> np.ndarray:
    """The covariance of the first step's components with the second's score."""
    rows, theta = at_hand(second.data), second.theta
    shares, between = responsibilities(rows, theta), np.zeros((len(joint.profile_entries), len(theta)))
    for part in spans(rows.n_rows, max(BLOCK // len(theta), 16)):
        between += (partners(part).T * rows.weights[part]) @ row_scores(joint, rows, theta, part, shares[part])
    return between
