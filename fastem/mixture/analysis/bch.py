"""The weights of Bolck, Croon and Hagenaars (2004), which undo the error of assigning rows to components.

Rows are assigned by their values alone, as a covariate may bear on an outcome. How often that goes wrong is judged
under the shares of the rows at hand, which are estimated anew: those with an outcome may lean to some components.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastem.inputs.distinct import owners_of
from fastem.mixture.analysis.first_step import fit_membership
from fastem.mixture.analysis.prediction import for_given_rows, in_data_sets
from fastem.mixture.membership.pooled import POOLED
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import named_arguments, read_values
from fastem.mixture.rows.compress import as_they_are
from fastem.mixture.rows.reports import report_each
from fastem.mixture.rows.rows import Rows, at_hand
from fastem.parallel.workers import Workers
from fastem.problem.options import Options
from fastem.problem.solution import Solution, sets_of


class Assignment(NamedTuple):
    """Of some data sets with rows of their own. Short ones repeat their last row, without weight."""

    places: np.ndarray  # (sets, rows): each one's number
    weights: np.ndarray  # (sets, rows): 0 for a row without values
    theta: np.ndarray  # the plain mixture's, with these rows' shares
    shares: np.ndarray  # (sets, rows, components): the responsibilities under that
    assigned: np.ndarray  # (sets, rows)
    # (sets, assigned, components): summed over the rows with any figures, it gives those figures' means in each
    # component. NaN where a component is no row's likeliest.
    unmixing: np.ndarray

    @classmethod
    def of(cls, mixture: Mixture, rows: Rows, first: Solution) -> Assignment:
        """`rows` have no design, and `first` has each data set's fit."""
        n, workers = mixture.n_components, Workers()
        weights = rows.weights * rows.occupied
        rows = rows.reweighted(weights[None], rows.bounds)
        if not rows.n_obs.all():
            raise ValueError("the data have no observations: every row is empty or has weight zero")
        fitted, problem = first.best.theta[:, : mixture.n_plain], MixtureProblem.of(mixture.with_membership(POOLED))
        theta = fit_membership(problem, rows, fitted[:, None], Options.of({}), first).best.theta
        places, weights = rows.padded
        shares = report_each(rows, theta, workers)[places, :-1]
        assigned = shares.argmax(axis=2)
        confusion = (np.eye(n)[assigned] * weights[..., None]).swapaxes(1, 2) @ shares
        is_solvable = (np.linalg.matrix_rank(confusion) == n)[:, None, None]
        inverse = np.linalg.inv(np.where(is_solvable, confusion, np.eye(n)))
        return cls(places, weights, theta, shares, assigned, np.where(is_solvable, inverse.swapaxes(1, 2), np.nan))

    @property
    def sizes(self) -> np.ndarray:
        """(sets, components): the weight of the rows in each."""
        return (self.weights[:, None] @ self.shares)[:, 0]

    def by_row(self, table: np.ndarray) -> np.ndarray:
        """From (sets, assigned, ...) to (sets, rows, ...)."""
        return table[np.arange(len(table))[:, None], self.assigned]


def bch_weights(
    mixture: Mixture, solutions: list[Solution], data: Mapping[str, object], many: bool
) -> np.ndarray | list[np.ndarray]:
    """Where a fit had weights and these rows have none, the errors of assignment are those of the fitted rows."""
    reader = read_values(mixture, named_arguments(mixture, data), many)
    stack, parts = reader.stack, []
    stack.check_sets(sum(solution.data.n_sets for solution in solutions))
    for first, sets in zip(solutions, sets_of(solutions), strict=True):
        rows = as_they_are(reader, stack.bounds[sets.start : sets.stop + 1], Workers())
        if reader.weights is None and first.options.has_weights:
            fits = [first.only(s) for s in range(first.data.n_sets)]
            found = [Assignment.of(mixture, at_hand(fit.data).unannotated, fit) for fit in fits]
        else:
            found = [Assignment.of(mixture, rows, first)]
        tables = np.concatenate([own.unmixing * own.sizes[:, None] for own in found])
        assigned = report_each(rows, np.concatenate([own.theta for own in found]), Workers())[:, :-1].argmax(axis=1)
        owners = owners_of(rows.set_bounds)
        parts.append(np.where(rows.occupied[:, None], tables[owners, assigned], 0))
    weights = for_given_rows(stack, np.concatenate(parts))
    return in_data_sets(stack.given, weights) if many else weights
