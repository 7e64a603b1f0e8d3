"""Columns and rows that came along with the answers: an ID, a second header, a line of totals."""

import numpy as np

from fastem.families.categorical.categories import ItemValues
from fastem.families.categorical.responses import Responses, column_name
from fastem.inputs.checks import brief, row_name
from fastem.inputs.strays import rare_spelling
from fastem.inputs.weights import WeightSizes

_SHORT_TABLE = 100  # rows, whose whole weights count as repeats however large they are
_FEWEST_ROWS = 20  # in a smaller table, anything may be unique
# A column is no item if it has this many values, in this share of its rows.
_ID_LIKE = ((20, 0.8), (60, 0.4))
_MOSTLY = 0.7  # of a stray row's answers occur nowhere else
_BY_CHANCE = 1e-2  # that a table has such a row, given how many other values are unique


def check_stray(values: ItemValues, listed: list[tuple]) -> None:
    """Every frame is looked at, and of the replicates in an array, the first. `listed` items are exempt."""
    responses, n_values = values.responses, np.count_nonzero(values.counts, axis=1)
    stack = responses.stack
    _check_total(values, listed)
    is_rare = (values.counts > 0) & (values.counts <= stack.n_sets)
    if n_values.max() < _ID_LIKE[0][0] and np.count_nonzero(is_rare.any(axis=1)) < 2:
        return
    is_answer = np.zeros(values.counts.shape, bool)
    for j, own in enumerate(is_answer):
        own[list(values.answers(j))] = not listed[j]
    for s in range(1 if responses.names is None else stack.n_sets):
        rows = np.arange(*stack.bounds[s : s + 2])
        weights = np.ones(len(rows)) if values.weights is None else values.weights[rows]
        sizes = WeightSizes.of(weights)
        are_repeats = sizes.are_small_counts or (len(rows) <= _SHORT_TABLE and not sizes.n_with_fractions)
        repeats = weights if are_repeats else (weights > 0) * 1.0
        if repeats.sum() >= _FEWEST_ROWS:
            raw = responses.raw[rows[0] : rows[-1] + 1]
            counts = is_answer * np.array([np.bincount(column, repeats, 256) for column in raw.T])
            _check_columns(responses, counts)
            _check_rows(values, int(rows[0]), raw, counts, repeats)


def _check_total(values: ItemValues, listed: list[tuple]) -> None:
    """The last row of a table of frequencies, if it weighs what the others do and has text of its own."""
    weights, responses = values.weights, values.responses
    if weights is None or responses.stack.many or not np.isclose(weights[-1], weights[:-1].sum(), rtol=1e-9, atol=0):
        return
    for j, byte in enumerate(responses.raw[-1].tolist()):
        answer = values.answers(j).get(byte)
        if not listed[j] and isinstance(answer, str) and values.counts[j, byte] == 1 and len(values.answers(j)) > 2:
            raise ValueError(
                f"{row_name(len(weights) - 1)} has {brief(answer)} in {column_name(responses.names, j)}, and the "
                "weight of all the others. If it holds totals, leave it out. If not, list its answers in categories="
            )


def stray_spellings(values: ItemValues, listed: list[tuple]) -> list[str]:
    """A caution for the first rare answer that resembles a common one of its item."""
    responses = values.responses
    if responses.names is None and not any(isinstance(answer, str) for answer in values.answers(0).values()):
        return []
    for j in np.flatnonzero(np.count_nonzero(values.counts, axis=1) > 2).tolist():
        answers = {byte: answer for byte, answer in values.answers(j).items() if isinstance(answer, str)}
        if not listed[j] and (slip := rare_spelling(list(answers.values()), values.counts[j, list(answers)])):
            (byte, rare), common = list(answers.items())[slip[0]], list(answers.values())[slip[1]]
            row = responses.stack.locator()(int((responses.raw[:, j] == byte).argmax()))
            return [
                f"{column_name(responses.names, j)} has {brief(rare)} in {row}, and seldom or never again. It is used "
                f"as a category. If it is another spelling of {brief(common)}, mend it. If not, list it in categories=."
            ]
    return []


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
