"""Relating fitted components to other variables, with errors that allow for the first fit's.

Each second step solves estimating equations. With H their slope in its own estimates, C that in the first step's, and
V₁ the first's covariance, its covariance is V₂ + H⁻¹ C V₁ Cᵀ H⁻¹ (Gong & Samaniego 1981).
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastem.inference.covariance import Uncertainty, uncertainty
from fastem.inputs.checks import has_fractions
from fastem.inputs.factors import one_column
from fastem.inputs.frames import check_alignment
from fastem.inputs.stack import BLOCK
from fastem.models.mixture import lifting
from fastem.models.mixture.compress import as_they_are, compress, survey_rows
from fastem.models.mixture.designs import design_to_fit
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.rows import Rows
from fastem.parallel.workers import Workers, spans
from fastem.simd.elementary import LEAST_POSSIBLE
from fastem.solver.driver import Driver
from fastem.solver.options import AMBIGUOUS, SAMPLING, Options, settled_weight_type
from fastem.solver.protocol import AUTO, COUNTS, COVARIANCES, IMPOSSIBLE, RIDGE
from fastem.solver.search.multistart import MultiStart
from fastem.solver.solution import Solution

if TYPE_CHECKING:
    from fastem.models.mixture.problem import MixtureProblem

FirstStep = Sequence[tuple[Solution, Uncertainty]]  # for each part of the data sets
_MOST_OUTCOMES = 200


def _second_options(firsts: FirstStep, data: Mapping[str, Any], reader: RowReader, weight_type: str | None) -> Options:
    options, n_fits = firsts[0][0].options, sum(solution.data.n_sets for solution, _ in firsts)
    if reader.stack.n_sets != n_fits:
        raise ValueError(f"{reader.stack.name} has {reader.stack.n_sets} replicates, but there are {n_fits} fits")
    if options.has_weights and reader.weights is None:
        raise ValueError("the fit had sample_weight, so these rows need theirs too. Give ones if they have none")
    keywords = {**data, "weight_type": weight_type or (options.weight_type if options.has_weights else None)}
    weight_type = settled_weight_type(keywords, reader.weights is not None and has_fractions(reader.weights))
    if weight_type == AMBIGUOUS:
        raise ValueError("sample_weight has fractions. Say what they mean, with weight_type='sampling' or 'frequency'")
    has_weights = reader.weights is not None
    return Options(AUTO, 1e-8, 10_000, n_threads=options.n_threads, weight_type=weight_type, has_weights=has_weights)


def _parts(firsts: FirstStep) -> Iterator[slice]:
    bounds = np.cumsum([0, *(solution.data.n_sets for solution, _ in firsts)]).tolist()
    return map(slice, bounds, bounds[1:])


def regress(
    problem: "MixtureProblem", firsts: FirstStep, data: Mapping[str, Any], weight_type: str | None, many: bool
) -> list[Solution]:
    """Membership on covariates, with each fit's components held (Bakk & Kuha 2018)."""
    data = problem.named(data)
    reader = problem.plain.read({**data, "covariates": None}, many)
    reader.membership, reader.design = design_to_fit(data, reader.stack, reader.weights)
    options, workers = _second_options(firsts, data, reader, weight_type), Workers()
    joint = problem.with_membership(reader.membership)
    profiles = np.arange(joint.n_components, joint.n_plain)
    held = copy.copy(joint)  # each start brings its own values for what is held
    held.space = joint.space.holding(profiles, firsts[0][0].theta[profiles])

    def second_step(part: tuple[tuple[Solution, Uncertainty], slice]) -> Solution:
        (first, known), sets = part
        rows = (survey_rows if options.weight_type == SAMPLING else compress)(reader, sets, workers)
        starts = MultiStart(Driver(held, rows, options, workers))
        starts.climb(starts.everyone, lifting.lifted(joint, first.best.theta[:, None, : joint.n_plain]))
        solution = starts.finish(first.agreement)
        if (solution.best.status == IMPOSSIBLE).any():
            raise ValueError(f"no component can produce some row of {reader.stack.name}. A pseudocount would help")
        solution.best.status[known.on_ridge] = np.maximum(solution.best.status[known.on_ridge], RIDGE)
        return replace(solution, problem=joint, covariances=_joint_covariances(solution, known, profiles, workers))

    return workers.map(second_step, list(zip(firsts, _parts(firsts), strict=True)))


def _joint_covariances(solution: Solution, first: Uncertainty, profiles: np.ndarray, workers: Workers) -> np.ndarray:
    """Of the held entries and the coefficients."""
    problem: Any = solution.problem
    theta, size, coef = solution.best.theta, problem.space.size, np.flatnonzero(problem.space.is_real)
    own = uncertainty(solution, workers, covariances=True, sandwich=False).covariances
    is_sampled = solution.options.weight_type == SAMPLING
    total = uncertainty(solution, workers, covariances=True, sandwich=True).covariances if is_sampled else own
    unknown = np.isnan(total.diagonal(axis1=1, axis2=2))
    unknown[:, profiles] = np.isnan(first.variances[:, profiles])
    unknown[first.on_ridge] |= problem.space.free

    statistics = solution.data.expect(theta, np.arange(len(theta)), workers, COVARIANCES)
    crossed = problem.space.structure.reals.to_pass.T @ statistics[:, COUNTS + size + problem.places[coef]]
    response = np.nan_to_num(own[:, :, coef]) @ problem.slopes(theta[:, None], crossed)[..., profiles]
    response[:, profiles, np.arange(len(profiles))] = 1
    earlier = np.nan_to_num(first.covariances[:, profiles[:, None], profiles])
    total = np.nan_to_num(total) + response @ earlier @ response.swapaxes(1, 2)
    total[unknown[:, :, None] | unknown[:, None]] = np.nan
    is_fixed = ~problem.space.free & (np.arange(size) >= problem.n_plain)
    total[:, is_fixed] = total[:, :, is_fixed] = 0
    return total


def outcome_means(
    problem: "MixtureProblem",
    firsts: FirstStep,
    data: Mapping[str, Any],
    outcome: Any,
    weight_type: str | None,
    many: bool,
) -> tuple[np.ndarray, np.ndarray, tuple | None]:
    """Each fit's means (sets, components, outcomes), their covariances, and the levels of a categorical outcome."""
    data = problem.named(data)
    check_alignment({**data, "outcome": outcome})
    reader, workers = problem.read(data, many), Workers()
    stack, is_sampled = reader.stack, _second_options(firsts, data, reader, weight_type).weight_type == SAMPLING
    column, levels = one_column(outcome, "outcome", stack), None
    if column.is_numeric:
        values = column.numbers(stack)
    else:
        values, levels = column.labels(stack)
        if len(levels) > _MOST_OUTCOMES:
            raise ValueError(f"outcome has {len(levels):,} levels; the limit is {_MOST_OUTCOMES}")

    estimates = []
    for (first, known), sets in zip(firsts, _parts(firsts), strict=True):
        for theta, covariance, on_ridge, s in zip(
            first.best.theta, known.covariances, known.on_ridge, range(sets.start, sets.stop), strict=True
        ):
            rows, own = (
                as_they_are(reader, stack.bounds[s : s + 2], workers),
                values[stack.bounds[s] : stack.bounds[s + 1]],
            )
            outcomes = own[:, None] * 1.0 if levels is None else (own[:, None] == np.arange(len(levels))) * 1.0
            earlier = np.full(covariance.shape, np.nan) if on_ridge else np.nan_to_num(covariance)
            estimates.append(_bch(problem, rows, theta, outcomes, earlier, is_sampled))
    means, covariances = map(np.array, zip(*estimates, strict=True))
    return means, covariances, levels


def _bch(
    problem: "MixtureProblem",
    rows: Rows,
    theta: np.ndarray,
    outcomes: np.ndarray,
    earlier: np.ndarray,
    is_sampled: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The estimator of Bolck, Croon and Hagenaars (2004), as equations that show its errors.

    Among the rows assigned to each component, the outcome sums to what their responsibilities expect of it. Rows are
    assigned by their values alone, as a covariate may bear on the outcome.
    """
    n, n_means, workers = problem.n_components, problem.n_components * outcomes.shape[1], Workers()
    scores = rows.report(theta, workers)
    if (scores[rows.weights > 0, -1] < LEAST_POSSIBLE).any():
        raise ValueError("no component can produce some row of the data. A pseudocount would help")
    shares = scores[:, :-1]
    assigned = (scores if rows.design is None else rows.plain.report(theta[: problem.n_plain], workers))[:, :-1].argmax(
        axis=1
    )
    is_assigned = assigned[:, None] == np.arange(n)
    weighted = is_assigned * rows.weights[:, None]
    confusion = weighted.T @ shares
    if np.linalg.matrix_rank(confusion) < n:
        return np.full((n, outcomes.shape[1]), np.nan), np.full((n_means, n_means), np.nan)
    centre = rows.weights @ outcomes / rows.weights.sum()
    means = np.linalg.solve(confusion, weighted.T @ (outcomes - centre))

    scatter, response = np.zeros((n_means, n_means)), np.zeros((n, outcomes.shape[1], len(theta)))
    for part in spans(rows.n_rows, max(BLOCK // (rows.n_terms + n_means), 64)):
        expected, terms = shares[part] @ means, problem.terms(rows, part)
        residuals = (is_assigned[part, :, None] * (outcomes[part] - centre - expected)[:, None]).reshape(-1, n_means)
        scatter += (residuals.T * rows.weights[part] ** (1 + is_sampled)) @ residuals
        amounts = (rows.weights[part, None] * shares[part])[:, None] * (means.T - expected[:, :, None])
        for k in range(n):
            own = is_assigned[part, k]
            sums = (terms[own].T @ amounts[own].reshape(-1, n_means)).reshape(rows.n_terms, -1, n)
            response[k] += sums.swapaxes(0, 1).reshape(-1, len(theta))
    response = problem.slopes(theta, response.reshape(n_means, -1))
    inverse = np.kron(np.linalg.inv(confusion), np.eye(outcomes.shape[1]))
    return centre + means, inverse @ (scatter + response @ earlier @ response.T) @ inverse.T
