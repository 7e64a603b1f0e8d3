"""A mixture's rows beside their saturated model.

A row's complete outcome is its values and, if any row has one, its label. The design fixes the number of tosses or
the exposure, and any group or covariates. A gap, or a label that is not known, is missing at random: the row may
stand for several outcomes.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastem.inference.saturated import saturated_chances
from fastem.inputs.distinct import distinct, equal_rows, sums_within
from fastem.mixture.rows import Rows
from fastem.mixture.strata import Strata, at_hand, row_logliks, with_design
from fastem.parallel.workers import Workers, spans
from fastem.solver.data import plogp
from fastem.solver.problem import Contingency, TooLargeError
from fastem.solver.solution import ranks_within

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

_MOST_OUTCOMES, _MOST_COMPLETIONS = 1 << 16, 1 << 22  # of the saturated model of data with gaps
_MOST_LISTED = 1 << 24  # values in a table of expected counts
_CELLS_AT_ONCE = 1 << 19  # in the tables of a batch of data sets
_OUTCOMES_PER_ROW = 50  # a table with more is too sparse to be worth listing


class _Observations(NamedTuple):
    """The distinct rows of some data sets."""

    first: np.ndarray  # a row of each
    of_row: np.ndarray
    values: np.ndarray  # with the label in a last column: n_components where unknown, and 0 if all are
    is_gap: np.ndarray  # likewise
    n_choices: np.ndarray  # for each column, what a gap in it can stand for
    strata: np.ndarray
    designs: np.ndarray

    @classmethod
    def of(cls, problem: "MixtureProblem", rows: Rows) -> "_Observations":
        values, labels, n = problem.values(at_hand(rows)), rows.annotations.labels, problem.n_components
        known = np.where(labels < 0, n if rows.has_labels else 0, labels).astype(np.int16)
        first, of_row = distinct(with_design(np.column_stack([values, known]), rows))
        values, known = values[first], known[first]
        is_gap = np.column_stack([problem.gaps(values), known == n])
        n_choices = np.append(np.resize(problem.sizes, values.shape[1]), n if rows.has_labels else 1)
        strata = distinct(np.column_stack([problem.fixed_by_design(values), *rows.designs[first].T]))[1]
        return cls(first, of_row, np.column_stack([values, known]), is_gap, n_choices, strata, rows.designs[first])


def _counts(rows: Rows, groups: np.ndarray) -> np.ndarray:
    """Each data set's weight in each group of rows: (sets, groups)."""
    n = groups.max() + 1
    if rows.shares_rows:
        return sums_within(rows.frequencies if rows.is_weighted else rows.weights[None], groups, n)
    sets = np.arange(rows.n_sets).repeat(np.diff(rows.bounds))
    return np.bincount(sets * n + groups, rows.weights, rows.n_sets * n).reshape(-1, n)


def _fit_saturated(seen: _Observations, counts: np.ndarray, workers: Workers) -> np.ndarray:
    """Each observation's log-probability: (sets, observations)."""
    from scipy.sparse import csr_array

    with np.errstate(over="ignore"):
        n_completions = np.where(seen.is_gap, seen.n_choices, 1.0).prod(axis=1).sum()
        n_outcomes = np.prod(seen.n_choices, dtype=float) if seen.is_gap[:, :-1].any() else 0
    if n_outcomes > _MOST_OUTCOMES or n_completions > _MOST_COMPLETIONS:
        raise TooLargeError
    owners, outcomes = np.arange(len(seen.values)), seen.values
    for column in np.flatnonzero(seen.is_gap.any(axis=0)):
        copies = np.where(seen.is_gap[owners, column], seen.n_choices[column], 1)
        choices = ranks_within(np.arange(len(owners)).repeat(copies))
        owners, outcomes = owners.repeat(copies), outcomes.repeat(copies, axis=0)
        outcomes[:, column] = np.where(seen.is_gap[owners, column], choices, outcomes[:, column])
    first, numbers = distinct(np.column_stack([outcomes, seen.strata[owners]]) if seen.designs.size else outcomes)
    incidence = csr_array((np.ones(len(owners)), (owners, numbers)))
    return np.log(np.maximum(saturated_chances(counts, incidence, seen.strata[owners[first]], workers), 1e-300))


def saturated(problem: "MixtureProblem", data: Rows, workers: Workers) -> np.ndarray:
    seen = _Observations.of(problem, data)
    if seen.is_gap.any():
        counts = _counts(data, seen.of_row)
        return (counts * _fit_saturated(seen, counts, workers)).sum(axis=1)

    def entropy(groups: np.ndarray) -> np.ndarray:
        if data.shares_rows:
            return plogp(_counts(data, groups)).sum(axis=1)
        sets = np.arange(data.n_sets).repeat(np.diff(data.bounds))
        first, which = distinct(np.column_stack([sets, groups]))
        return np.bincount(sets[first], plogp(np.bincount(which, data.weights)))

    return entropy(seen.of_row) - entropy(seen.strata[seen.of_row])


def alike_tables(problem: "MixtureProblem", data: Rows, theta: np.ndarray) -> list[np.ndarray]:
    """Data sets that share their rows have the same table if they have the same strata, and any tail is cut alike."""
    if not at_hand(data).shares_rows or data.n_sets == 1:
        return list(np.arange(len(theta))[:, None])
    strata = Strata.of(problem, data)
    keys = np.hstack([_counts(data, strata.of_row) > 0, problem.tails(data, strata.patterns, theta)])
    n_cells = strata.n_cells(problem, theta[0], np.ones(problem.sizes.sum(), bool)).sum()
    most = int(_CELLS_AT_ONCE / max(min(n_cells, _OUTCOMES_PER_ROW * data.n_obs.max()), data.n_rows))
    return [sets[part] for sets in equal_rows(keys) for part in spans(len(sets), most)]


def contingency(problem: "MixtureProblem", data: Rows, theta: np.ndarray, workers: Workers) -> Contingency:
    frequencies = np.atleast_2d(data.frequencies if at_hand(data).is_weighted else data.weights)
    occurs = np.flatnonzero(frequencies.any(axis=0))
    data = data.select(occurs, frequencies[:, occurs])
    seen = _Observations.of(problem, data)
    counts = _counts(data, seen.of_row)
    if seen.is_gap.any():
        logliks = _fit_saturated(seen, counts, workers)
    else:
        logliks = np.log(np.maximum(counts, 1e-300) / _counts(data, seen.strata[seen.of_row])[:, seen.strata])
    log_ratios = logliks - row_logliks(data, theta)[:, seen.first]

    strata, is_possible = Strata.of(problem, data), (problem.matrices(problem.space.fixed)[1:] != 0).any(axis=1)
    widest = theta.max(axis=0)  # which cuts any tail
    n_cells, totals = strata.n_cells(problem, widest, is_possible), _counts(data, strata.of_row)
    df, fullest = _freedom(problem, seen, strata, n_cells, is_possible)
    n_listed = math.fsum(strata.n_cells(problem, widest, np.ones_like(is_possible))[fullest])
    if n_listed > min(_OUTCOMES_PER_ROW * totals.sum(axis=1).max(), _MOST_LISTED / data.n_features):
        return Contingency(counts, log_ratios, df, None, None, None)
    listed, lengths = strata.take(fullest).listed(problem, widest)
    stratum = np.arange(len(lengths)).repeat(lengths)
    expected = totals[:, fullest][:, stratum] * np.exp(row_logliks(listed, theta))
    can_occur: Any = ~listed.features(slice(None))[:, 1:][:, ~is_possible].any(axis=1)
    if seen.is_gap.any():
        return Contingency(counts, log_ratios, df, expected[:, can_occur], None, stratum[can_occur])
    cells, seen_cells = _cells(problem, listed, seen, widest)
    kept = np.sort(np.unique(np.where(can_occur, cells, -1), return_index=True)[1])
    kept, n = kept[can_occur[kept]], max(cells.max(), seen_cells.max()) + 1
    expected, observed = (
        sums_within(expected, cells, n)[:, cells[kept]],
        sums_within(counts, seen_cells, n)[:, cells[kept]],
    )
    return Contingency(counts, log_ratios, df - (can_occur.sum() - len(kept)), expected, observed, stratum[kept])


def _cells(problem: "MixtureProblem", listed: Rows, seen: _Observations, theta: np.ndarray) -> list[np.ndarray]:
    """The cell of the table that each listed row is in, and each observation. An endless tail shares one."""
    labels = np.maximum(listed.annotations.labels, 0)
    values = problem.capped(np.vstack([problem.values(listed), seen.values[:, :-1]]), seen.values[:, :-1], theta)
    rows = np.column_stack([values, np.append(labels, seen.values[:, -1]), np.vstack([listed.designs, seen.designs])])
    return np.split(distinct(rows)[1], [listed.n_rows])


def _freedom(
    problem: "MixtureProblem", seen: _Observations, strata: Strata, n_cells: np.ndarray, is_possible: np.ndarray
) -> tuple[float, np.ndarray]:
    """The saturated model's free parameters, and the strata that no other stratum sees all of and more."""
    if not seen.is_gap.any():
        return math.fsum(n_cells) - len(n_cells), np.arange(len(n_cells))
    firsts = np.unique(strata.of_row, return_index=True)[1]
    present, design = ~seen.is_gap[seen.of_row[firsts]], seen.strata[seen.of_row[firsts]]
    is_within = (present.astype(np.float32) @ (~present).T == 0) & (design[:, None] == design)
    fullest = np.flatnonzero(is_within.sum(axis=1) == 1)
    if len(fullest) == design.max() + 1:
        return math.fsum(n_cells[fullest]) - len(fullest), fullest
    # No row has every item. Each set of items that some row has adds the parameters of its highest interaction.
    n_free = (
        np.append(np.add.reduceat(is_possible * 1, np.cumsum(problem.sizes) - problem.sizes), seen.n_choices[-1]) - 1
    )
    present, design, n_free = present[fullest][:, n_free > 0], design[fullest], n_free[n_free > 0]
    subsets = np.arange(1, 1 << len(n_free))[:, None] >> np.arange(len(n_free)) & 1
    is_within = subsets.astype(np.float32) @ (~present).T == 0
    n_seeing = sum(is_within[:, design == own].any(axis=1) for own in np.unique(design))
    return float(np.where(subsets, n_free, 1).prod(axis=1) @ n_seeing), fullest
