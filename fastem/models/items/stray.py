"""Columns and rows that came along with the answers: an ID, a second header, a line of totals."""

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.weights import are_plainly_frequencies
from fastem.models.items.categories import ItemValues
from fastem.models.items.responses import Responses, column_name

_FEWEST_ROWS = 20  # in a smaller table, anything may be unique
# A column is no item if it has this many values, in this share of its rows.
_ID_LIKE = ((20, 0.8), (60, 0.4))
_MOSTLY = 0.7  # of a stray row's answers occur nowhere else
_BY_CHANCE = 1e-2  # that a table has such a row, given how many other values are unique


def check_stray(values: ItemValues, listed: list[tuple]) -> None:
    """Every frame is looked at, and of the replicates in an array, the first. `listed` items are exempt."""
    responses, n_values = values.responses, np.count_nonzero(values.counts, axis=1)
    stack = responses.stack
    is_rare = (values.counts > 0) & (values.counts <= stack.n_sets)
    if n_values.max() < _ID_LIKE[0][0] and np.count_nonzero(is_rare.any(axis=1)) < 2:
        return
    is_answer = np.zeros(values.counts.shape, bool)
    for j, own in enumerate(is_answer):
        own[list(values.answers(j))] = not listed[j]
    for s in range(1 if responses.names is None else stack.n_sets):
        rows = np.arange(*stack.bounds[s : s + 2])
        weights = np.ones(len(rows)) if values.weights is None else values.weights[rows]
        repeats = weights if are_plainly_frequencies(weights) else (weights > 0) * 1.0
        if repeats.sum() >= _FEWEST_ROWS:
            raw = responses.raw[rows[0] : rows[-1] + 1]
            counts = is_answer * np.array([np.bincount(column, repeats, 256) for column in raw.T])
            _check_columns(responses, counts)
            _check_rows(values, int(rows[0]), raw, counts, repeats)


def _check_columns(responses: Responses, counts: np.ndarray) -> None:
    n_values, n_rows = np.count_nonzero(counts, axis=1), counts.sum(axis=1)
    for least, share in _ID_LIKE:
        for j in np.flatnonzero((n_values >= least) & (n_values > share * n_rows)):
            raise ValueError(
                f"{column_name(responses.names, int(j))} has {n_values[j]} different values in {n_rows[j]:,.0f} rows. "
                "If it is an ID, leave it out. If it is an item, list its values in categories="
            )


def _check_rows(values: ItemValues, first: int, raw: np.ndarray, counts: np.ndarray, repeats: np.ndarray) -> None:
    # Where one answer is all but universal, the other is unique without being odd.
    is_unique = (counts == 1) & (np.count_nonzero(counts > 1, axis=1, keepdims=True) >= 2)
    n_unique = np.zeros(len(raw), np.int32)
    for j in np.flatnonzero(is_unique.any(axis=1)).tolist():
        n_unique += is_unique[j, raw[:, j]]
    items, chances = np.arange(len(counts)), is_unique.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    for row in np.flatnonzero((n_unique >= 2) & (repeats > 0)):
        unique, answered = is_unique[items, raw[row]], counts[items, raw[row]] > 0
        if unique.sum() > _MOSTLY * answered.sum() and repeats.sum() * chances[unique].prod() < _BY_CHANCE:
            j, responses = int(unique.argmax()), values.responses
            raise ValueError(
                f"{responses.stack.locator()(first + int(row))} has values that no other row has, such as "
                f"{brief(values.answers(j)[raw[row, j]])} in {column_name(responses.names, j)}. If it is a header or "
                "totals, leave it out. If it holds answers, list them in categories=, or as gaps in missing="
            )
