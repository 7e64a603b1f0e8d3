"""What a second step needs from the fit that it builds on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fastem.inference.covariance import Uncertainty
from fastem.inputs.clusters import Clustering, read_clustering, survey_keywords
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.weights import settled_weight_type
from fastem.mixture.rows.compress import as_they_are
from fastem.mixture.rows.reader import RowReader
from fastem.mixture.rows.reports import report_each
from fastem.mixture.rows.rows import Rows, at_hand
from fastem.parallel.workers import Workers
from fastem.problem.options import SAMPLING, Options, check_settled, weight_type_of
from fastem.problem.solution import Solution, sets_of
from fastem.search.multistart import MultiStart
from fastem.solver.protocol import IMPOSSIBLE

FirstStep = Sequence[tuple[Solution, Uncertainty]]  # for each part of the data sets


def parts_of(firsts: FirstStep) -> list[tuple[Solution, Uncertainty, slice]]:
    """With the data sets that each part has."""
    return [(*first, sets) for first, sets in zip(firsts, sets_of([own for own, _ in firsts]), strict=True)]


def second_options(
    mixture: Mixture, firsts: FirstStep, data: Mapping[str, object], reader: RowReader, weight_type: str | None
) -> Options:
    """For the second step's rows, which are checked to go with the fits. The `reader` is given any clustering."""
    first = firsts[0][0].options
    reader.stack.check_sets(sum(solution.data.n_sets for solution, _ in firsts))
    if first.has_weights and reader.weights is None:
        raise ValueError("the fit had sample_weight, so these rows need theirs too. Give ones if they have none")
    if data.get("groups") is not None and not (mixture.membership.group_labels or mixture.variation):
        raise TypeError("the fit does not depend on groups, so leave groups= out")
    given = survey_keywords(data)
    if given not in ((), first.survey):
        had = " and ".join(first.survey) or "no clusters or strata"
        raise ValueError(f"the fit had {had}, but these rows have {' and '.join(given)}. Give both steps the same")
    if first.survey:
        clustering = read_clustering(data, reader.stack) or _inherited(mixture, firsts, reader)
        reader.annotations = replace(reader.annotations, clustering=clustering)
    # A table of frequencies says nothing of what other rows' weights mean.
    inherits = first.weight_type == SAMPLING or (first.has_weights and _may_be_fitted_rows(firsts, reader))
    keywords = {**data, "weight_type": weight_type or (first.weight_type if inherits else None)}
    weight_type = weight_type_of(keywords, first.survey) if first.survey else settled_weight_type(keywords, reader)
    check_settled(weight_type, "a second step")
    return Options.of({})._replace(
        n_threads=first.n_threads, weight_type=weight_type, has_weights=reader.weights is not None, survey=first.survey
    )


def _may_be_fitted_rows(firsts: FirstStep, reader: RowReader) -> bool:
    """Whether they weigh no more than those did."""
    total = sum(solution.data.n_obs.sum() + solution.data.emptied.sum() for solution, _ in firsts)
    return reader.weights is not None and bool(reader.weights.sum(dtype=float) <= total * (1 + 1e-9))


def _inherited(mixture: Mixture, firsts: FirstStep, reader: RowReader) -> Clustering:
    """That of the fitted rows, if these are the same in the same order."""
    parts = []
    for first, _, sets in parts_of(firsts):
        fitted, rows = (
            at_hand(first.data),
            as_they_are(reader, reader.stack.bounds[sets.start : sets.stop + 1], Workers()),
        )
        theirs = fitted.clustering
        assert theirs is not None
        lengths, theta = np.diff(rows.set_bounds), first.best.theta[:, : mixture.n_plain]
        places = rows.set_bounds[:-1].repeat(np.diff(fitted.set_bounds)) + theirs.positions
        if not _are_at(places, fitted, rows, theta):
            needed = " and ".join(f"{name}=" for name in first.options.survey)
            raise ValueError(f"these are not the fitted rows in their order, so they need {needed} too")
        of_row = theirs.of_row[fitted.set_bounds[:-1]].repeat(lengths)  # an empty row may be in any cluster
        of_row[places] = theirs.of_row
        positions = np.arange(rows.n_rows) - rows.set_bounds[:-1].repeat(lengths)
        parts.append(replace(theirs, of_row=of_row, positions=positions))
    return Clustering.concatenate(parts)


def _are_at(places: np.ndarray, fitted: Rows, rows: Rows, theta: np.ndarray) -> bool:
    """Whether the fitted rows are at these places among `rows`, and any others are empty."""
    if places.max() >= rows.n_rows or rows.occupied.sum() != fitted.occupied.sum():
        return False
    theirs, ours = (logliks_of(each, theta) for each in (fitted, rows))
    is_counted = (fitted.weights > 0) & (rows.weights[places] > 0)
    return np.allclose(theirs[is_counted], ours[places][is_counted], rtol=1e-9, atol=1e-9)


def logliks_of(rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Each row's under its data set's plain mixture. It stands in for the row's values."""
    return report_each(rows.unannotated, theta, Workers())[:, -1]


def fit_membership(
    problem: MixtureProblem, rows: Rows, starts: np.ndarray, options: Options, first: Solution
) -> Solution:
    """With the components held. Each of the `starts` (sets, n, size) brings its own values for them."""
    profiles = problem.mixture.profile_entries
    held = replace(problem, space=problem.space.holding(profiles, starts[0, 0, profiles]))
    climbs = MultiStart(held, rows, options, Workers())
    climbs.climb(climbs.everyone, starts.copy())  # a climb moves its starts, which may be the first fit's own
    solution = climbs.finish(first.agreement)
    if (solution.best.status == IMPOSSIBLE).any():
        raise ValueError("no component can produce some row of the data. A pseudocount would help")
    return solution
