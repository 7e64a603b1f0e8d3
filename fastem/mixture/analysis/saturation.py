"""A mixture's rows beside their saturated model.

A row's complete outcome is its values and, if any row has one, its label. The design fixes the number of tosses or
the exposure, and any group or covariates. A gap, or a label that is not known, is missing at random: the row may
stand for several outcomes.
"""

import math
from typing import NamedTuple

import numpy as np

from fastem.inference.chi_squared import SMALL
from fastem.inference.saturated import saturated_chances
from fastem.inputs.distinct import distinct, equal_rows, owners_of, sums_within
from fastem.mixture.abilities import Outcomes
from fastem.mixture.analysis.subpopulations import Subpopulations, outcomes_of
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import row_logliks
from fastem.mixture.rows.rows import MixtureData, Rows, at_hand
from fastem.mixture.varying import Copies, invariant
from fastem.parallel.workers import Workers, spans
from fastem.problem.data import plogp
from fastem.problem.roles import Contingency, Tables, TooLargeError
from fastem.problem.solution import ranks_within

_MOST_OUTCOMES, _MOST_COMPLETIONS = 1 << 16, 1 << 22  # of the saturated model of data with gaps
_MOST_LISTED = 1 << 24  # values in a table of expected counts
_CELLS_AT_ONCE = 1 << 19  # in the tables of a batch of data sets
_MOST_THIN = 30  # subpopulations that are listed though none has a cell worth testing
_OUTCOMES_PER_ROW = 50  # a table with more is too sparse to be worth listing


class _Observations(NamedTuple):
    """The distinct rows of some data sets."""

    first: np.ndarray  # a row of each
    of_row: np.ndarray
    values: np.ndarray  # with the label in a last column: n_components where unknown, and 0 if all are
    is_gap: np.ndarray  # likewise
    n_choices: np.ndarray  # for each column, what a gap in it can stand for
    multinomials: np.ndarray  # the same for rows whose design and pattern differ only in their gaps
    designs: np.ndarray

    @classmethod
    def of(cls, mixture: Mixture, outcomes: Outcomes, rows: Rows, values: np.ndarray) -> _Observations:
        labels, n = rows.annotations.labels, mixture.n_components
        known = np.where(labels < 0, n if rows.has_labels else 0, labels).astype(np.int16)
        first, of_row = distinct(np.column_stack([values, known, *rows.designs.T]))
        values, known, designs = values[first], known[first], rows.designs[first]
        is_gap = np.column_stack([outcomes.gaps(values), known == n])
        n_choices = np.append(np.resize(outcomes.sizes, values.shape[1]), n if rows.has_labels else 1)
        fixed = outcomes.fixed_by_design(mixture.families[0].patterns(values))
        multinomials = distinct(np.column_stack([fixed, *designs.T]))[1]
        return cls(first, of_row, np.column_stack([values, known]), is_gap, n_choices, multinomials, designs)


def _counts(rows: Rows, groups: np.ndarray) -> np.ndarray:
    """Each data set's weight in each group of rows: (sets, groups)."""
    n = groups.max() + 1
    if rows.shares_rows:
        return sums_within(rows.frequencies if rows.is_weighted else rows.weights[None], groups, n)
    sets = owners_of(rows.bounds)
    return np.bincount(sets * n + groups, rows.weights, rows.n_sets * n).reshape(-1, n)


def _fit_saturated(seen: _Observations, counts: np.ndarray, workers: Workers) -> np.ndarray:
    """Each observation's log-probability: (sets, observations)."""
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
    multinomials = seen.multinomials[owners]
    first, numbers = distinct(np.column_stack([outcomes, multinomials]) if seen.designs.size else outcomes)
    return np.log(np.maximum(saturated_chances(counts, owners, numbers, multinomials[first], workers), 1e-300))


class MixtureTables(Tables[MixtureData]):
    """Of a mixture with one family, which has these outcomes."""

    def __init__(self, mixture: Mixture, outcomes: Outcomes) -> None:
        self._mixture, self._outcomes = mixture, outcomes
        self.needs_pearson = outcomes.needs_pearson
        # The table is of the user's columns, so another group's copy of an item is no gap in it.
        self._given = mixture if mixture.variation is None else invariant(mixture)
        self._copies = None if mixture.variation is None else Copies(self._given, mixture)
        self._given_outcomes = outcomes_of(self._given) or outcomes

    def _values(self, rows: Rows) -> np.ndarray:
        return (rows.tables() if self._copies is None else self._copies.lowered(rows.tables()))[0]

    def _observations(self, rows: Rows) -> _Observations:
        return _Observations.of(self._given, self._given_outcomes, rows, self._values(rows))

    def overparameterised(self, data: MixtureData) -> np.ndarray:
        mixture = self._mixture
        if mixture.space.pseudocount or data.has_labels or mixture.membership.n_terms:
            return np.zeros(data.n_sets, bool)
        return self._outcomes.too_few_for(mixture.space.n_params, data)

    def saturated(self, data: MixtureData, workers: Workers) -> np.ndarray:
        rows = at_hand(data)
        seen = self._observations(rows)
        if seen.is_gap.any():
            counts = _counts(rows, seen.of_row)
            return (counts * _fit_saturated(seen, counts, workers)).sum(axis=1)

        def entropy(groups: np.ndarray) -> np.ndarray:
            if rows.shares_rows:
                return plogp(_counts(rows, groups)).sum(axis=1)
            sets = owners_of(rows.bounds)
            first, which = distinct(np.column_stack([sets, groups]))
            return np.bincount(sets[first], plogp(np.bincount(which, rows.weights)))

        return entropy(seen.of_row) - entropy(seen.multinomials[seen.of_row])

    def alike(self, data: MixtureData, theta: np.ndarray) -> list[np.ndarray]:
        """Data sets that share their rows have the same table if they have the same subpopulations and tails."""
        mixture, rows = self._mixture, at_hand(data)
        if not rows.shares_rows or rows.n_sets == 1:
            return list(np.arange(len(theta))[:, None])
        kinds = Subpopulations.of_rows(mixture, rows)
        tails = self._outcomes.tails(rows, kinds.patterns[0], mixture.matrices(theta)[:, 1:])
        keys = np.hstack([_counts(rows, kinds.of_row) > 0, tails])
        n_cells = kinds.n_cells(mixture, self._outcomes, theta[0]).sum()
        most = int(_CELLS_AT_ONCE / max(min(n_cells, _OUTCOMES_PER_ROW * rows.n_obs.max()), rows.n_rows))
        return [sets[part] for sets in equal_rows(keys) for part in spans(len(sets), most)]

    def contingency(self, data: MixtureData, theta: np.ndarray, workers: Workers) -> Contingency:
        mixture, outcomes, rows = self._mixture, self._outcomes, at_hand(data)
        frequencies = rows.frequencies if rows.is_weighted else rows.weights[None]
        occurs = np.flatnonzero(frequencies.any(axis=0))
        rows = rows.select(occurs, frequencies[:, occurs])
        seen = self._observations(rows)
        counts = _counts(rows, seen.of_row)
        if seen.is_gap.any():
            logliks = _fit_saturated(seen, counts, workers)
        else:
            totals = _counts(rows, seen.multinomials[seen.of_row])
            logliks = np.log(np.maximum(counts, 1e-300) / totals[:, seen.multinomials])
        log_ratios = logliks - row_logliks(rows, theta)[:, seen.first]

        kinds, widest = Subpopulations.of_rows(mixture, rows), theta.max(axis=0)  # which cuts any tail
        is_possible = (mixture.matrices(mixture.space.fixed)[1:] != 0).any(axis=1)
        totals = _counts(rows, kinds.of_row)
        df, fullest = self._freedom(seen, kinds, kinds.n_cells(mixture, outcomes, widest, is_possible), is_possible)
        n_listed = math.fsum(kinds.n_cells(mixture, outcomes, widest)[fullest])
        is_thin = len(fullest) > _MOST_THIN and totals.max() < SMALL  # as with an exposure of its own for each row
        if is_thin or n_listed > min(_OUTCOMES_PER_ROW * totals.sum(axis=1).max(), _MOST_LISTED / mixture.n_features):
            return Contingency(counts, log_ratios, df, None, None, None)

        listed, lengths = kinds.take(fullest).listed(mixture, outcomes, widest)
        multinomials = np.arange(len(lengths)).repeat(lengths)
        expected = totals[:, fullest][:, multinomials] * np.exp(row_logliks(listed, theta))
        can_occur = outcomes.can_occur(listed, is_possible)
        if seen.is_gap.any():
            return Contingency(counts, log_ratios, df, expected[:, can_occur], None, multinomials[can_occur])
        cells, seen_cells = self._cells(listed, seen, widest)
        kept = np.sort(np.unique(np.where(can_occur, cells, -1), return_index=True)[1])
        kept, n = kept[can_occur[kept]], max(cells.max(), seen_cells.max()) + 1
        expected = sums_within(expected, cells, n)[:, cells[kept]]
        observed = sums_within(counts, seen_cells, n)[:, cells[kept]]
        n_merged = can_occur.sum() - len(kept)
        return Contingency(counts, log_ratios, df - n_merged, expected, observed, multinomials[kept])

    def _cells(self, listed: Rows, seen: _Observations, theta: np.ndarray) -> list[np.ndarray]:
        """The cell of the table that each listed row is in, and each observation. An endless tail shares one."""
        observed, profiles = seen.values[:, :-1], self._mixture.matrices(theta)[1:]
        values = self._outcomes.capped(np.vstack([self._values(listed), observed]), observed, profiles)
        labels = np.append(np.maximum(listed.annotations.labels, 0), seen.values[:, -1])
        rows = np.column_stack([values, labels, np.vstack([listed.designs, seen.designs])])
        return np.split(distinct(rows)[1], [listed.n_rows])

    def _freedom(
        self, seen: _Observations, kinds: Subpopulations, n_cells: np.ndarray, is_possible: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The saturated model's free parameters, and the subpopulations whose items no other has all of and more."""
        if not seen.is_gap.any():
            return math.fsum(n_cells) - len(n_cells), np.arange(len(n_cells))
        examples = seen.of_row[np.unique(kinds.of_row, return_index=True)[1]]
        present, design = ~seen.is_gap[examples], seen.multinomials[examples]
        is_within = (present.astype(np.float32) @ (~present).T == 0) & (design[:, None] == design)
        fullest = np.flatnonzero(is_within.sum(axis=1) == 1)
        if len(fullest) == design.max() + 1:
            return math.fsum(n_cells[fullest]) - len(fullest), fullest

        # No row has every item. Each set of items that some row has adds the parameters of its highest interaction.
        sizes = self._given_outcomes.sizes
        if self._copies is not None:
            is_possible = np.bincount(self._copies.sources[1:] - 1, is_possible) > 0
        n_possible = np.add.reduceat(is_possible, np.cumsum(sizes) - sizes, dtype=int)
        n_free = np.append(n_possible, seen.n_choices[-1]) - 1
        present, design, n_free = present[fullest][:, n_free > 0], design[fullest], n_free[n_free > 0]
        subsets = np.arange(1, 1 << len(n_free))[:, None] >> np.arange(len(n_free)) & 1
        is_within = subsets.astype(np.float32) @ (~present).T == 0
        n_seeing = sum(is_within[:, design == own].any(axis=1) for own in np.unique(design))
        return float(np.where(subsets, n_free, 1).prod(axis=1) @ n_seeing), fullest
