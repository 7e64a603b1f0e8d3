"""What a second step needs from the fit that it builds on, and from the rows that both were given."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fastem.inference.covariance import Uncertainty, uncertainty
from fastem.inputs.distinct import distinct
from fastem.mixture.analysis.scores import row_scores
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.weights import settled_weight_type
from fastem.mixture.rows.reader import RowReader
from fastem.mixture.rows.reports import report, responsibilities
from fastem.mixture.rows.rows import Rows, at_hand
from fastem.parallel.workers import Workers
from fastem.problem.options import SAMPLING, check_settled
from fastem.problem.solution import Solution, ranks_within

FirstStep = Sequence[tuple[Solution, Uncertainty]]  # for each part of the data sets
_NEARLY_ALL = 0.999  # rounding may keep a row from being recognised


def parts_of(firsts: FirstStep) -> Iterator[tuple[Solution, Uncertainty, slice]]:
    """With the data sets that each part has."""
    first_set = 0
    for solution, known in firsts:
        yield solution, known, slice(first_set, first_set + solution.data.n_sets)
        first_set += solution.data.n_sets


def second_weight_type(firsts: FirstStep, data: Mapping[str, object], reader: RowReader, given: str | None) -> str:
    """That of the second step's rows, which are checked to go with the fits."""
    options, n_fits = firsts[0][0].options, sum(solution.data.n_sets for solution, _ in firsts)
    if reader.stack.n_sets != n_fits:
        raise ValueError(f"{reader.stack.name} has {reader.stack.n_sets} replicates, but there are {n_fits} fits")
    if options.has_weights and reader.weights is None:
        raise ValueError("the fit had sample_weight, so these rows need theirs too. Give ones if they have none")
    # A table of frequencies says nothing of what other rows' weights mean.
    inherits = options.weight_type == SAMPLING or (options.has_weights and _may_be_fitted_rows(firsts, reader))
    keywords = {**data, "weight_type": given or (options.weight_type if inherits else None)}
    weight_type = settled_weight_type(keywords, reader)
    check_settled(weight_type, "a second step")
    return weight_type


def _may_be_fitted_rows(firsts: FirstStep, reader: RowReader) -> bool:
    """Whether they weigh no more than those did."""
    total = sum(solution.data.n_obs.sum() + solution.data.emptied.sum() for solution, _ in firsts)
    return reader.weights is not None and bool(reader.weights.sum(dtype=float) <= total * (1 + 1e-9))


class SharedRows:
    """The rows of a survey that both steps have. Their errors are correlated where the weights are informative."""

    def __init__(self, mixture: Mixture, first: Solution, places: np.ndarray) -> None:
        """`places` has, for each row of the second step, its place among those of the `first`, or -1."""
        self._mixture, self._theta, self._rows, self._places = mixture, first.theta, at_hand(first.data), places
        self._shares = responsibilities(self._rows, first.theta)
        self._bread = np.nan_to_num(uncertainty(first, Workers(), covariances=True, sandwich=False).covariances[0])

    @classmethod
    def of(cls, mixture: Mixture, first: Solution, rows: Rows) -> SharedRows | None:
        """None unless one step has all the rows of the other. Each is one data set."""
        if first.options.weight_type != SAMPLING or first.covariances is not None:
            return None
        both, theta = (at_hand(first.data), rows), first.theta
        if rows.membership.shape() != mixture.membership.shape():
            both, theta = (both[0].plain, rows.plain), theta[: mixture.n_plain]
        counted = [np.flatnonzero(each.occupied & (each.weights > 0)) for each in both]
        # A row is known by its weight, and by its likelihood in place of its values.
        logliks = [report(each, theta, Workers())[own, -1] for each, own in zip(both, counted, strict=True)]
        given = [_given_weights(each)[own] for each, own in zip(both, counted, strict=True)]
        for weights in (given, [each / each.mean() for each in given]):
            keys = np.column_stack([np.concatenate(logliks), np.concatenate(weights)]).astype(np.float32)
            theirs, ours = _pairs_of_equals(*np.split(distinct(keys)[1], [len(counted[0])]))
            if len(ours) >= _NEARLY_ALL * min(map(len, counted)):
                places = np.full(rows.n_rows, -1)
                places[counted[1][ours]] = counted[0][theirs]
                return cls(mixture, first, places)
        return None

    def influences(self, rows: slice, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For these rows of the second step: their weights between both steps, and their influences on the first."""
        places = self._places[rows]
        scores = row_scores(self._mixture, self._rows, self._theta, places, self._shares[places])
        return np.where(places >= 0, np.sqrt(weights * self._rows.weights[places]), 0), scores @ self._bread


def _given_weights(rows: Rows) -> np.ndarray:
    """Before any scaling."""
    return rows.weights if rows.scales is None else rows.weights * rows.scales[0]


def _pairs_of_equals(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of equal whole numbers in two arrays. The n-th of a kind in one goes with the n-th in the other."""

    def numbered(values: np.ndarray) -> np.ndarray:
        order, ranks = np.argsort(values, kind="stable"), np.empty(len(values), np.int64)
        ranks[order] = ranks_within(values[order])
        return values * (len(left) + len(right)) + ranks

    return np.intersect1d(numbered(left), numbered(right), assume_unique=True, return_indices=True)[1:]
