"""Columns and rows that came along with the answers: an ID, a second header, a line of totals."""

import numpy as np

from fastem.families.categorical.categories import ItemValues
from fastem.families.categorical.responses import MEASURED, Responses, column_name
from fastem.inputs.checks import brief, row_name
from fastem.inputs.strays import rare_spelling
from fastem.inputs.weights import WeightSizes

_SHORT_TABLE = 100  # rows; up to this many, whole weights are read as frequencies however large they are
_FEWEST_ROWS = 20  # in a smaller table, anything may be unique
# A column is no item if it has this many values, in this share of its rows.
_ID_LIKE = ((20, 0.8), (60, 0.4))
# A row is stray if more than this share of its answers occur nowhere else,
_MOSTLY = 0.7
# and the chance that the table has such a row, given how many other values are unique, is below this.
_BY_CHANCE = 1e-2


def check_stray(values: ItemValues, listed: list[tuple]) -> None:
    """Refuse stray columns and rows, in every frame or in an array's first replicate. `listed` items are exempt."""
    responses = values.responses
    stack = responses.stack
    n_values = np.count_nonzero(values.counts, axis=1)
    _check_total(values, listed)
    is_rare = (values.counts > 0) & (values.counts <= stack.n_sets)
    if n_values.max() < _ID_LIKE[0][0] and np.count_nonzero(is_rare.any(axis=1)) < 2:
        return
    is_answer = np.zeros(values.counts.shape, bool)
    for j, own in enumerate(is_answer):
        own[list(values.answers(j))] = not listed[j]
    for s in range(stack.n_sets if responses.is_frame else 1):
        rows = np.arange(*stack.bounds[s : s + 2])
        weights = np.ones(len(rows)) if values.weights is None else values.weights[rows]
        sizes = WeightSizes.of(weights)
        are_repeats = sizes.are_small_counts or (len(rows) <= _SHORT_TABLE and not sizes.n_with_fractions)
        repeats = weights if are_repeats else (weights > 0).astype(float)
        if repeats.sum() >= _FEWEST_ROWS:
            raw = responses.raw[rows[0] : rows[-1] + 1]
            counts = np.array([np.bincount(column, repeats, 256) for column in raw.T])
            counts[~is_answer] = 0
            _check_columns(responses, counts)
            _check_rows(values, int(rows[0]), raw, counts, repeats)


def _check_total(values: ItemValues, listed: list[tuple]) -> None:
    """Refuse a last row whose weight is the sum of the others', if it has text that no other row has."""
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
    if not responses.is_frame and not any(isinstance(answer, str) for answer in values.answers(0).values()):
        return []
    for j in np.flatnonzero(np.count_nonzero(values.counts, axis=1) > 2).tolist():
        answers = {byte: answer for byte, answer in values.answers(j).items() if isinstance(answer, str)}
        codes, texts = list(answers), list(answers.values())
        if not listed[j] and (slip := rare_spelling(texts, values.counts[j, codes])):
            rare, common = texts[slip[0]], texts[slip[1]]
            row = responses.stack.row_name(int((responses.raw[:, j] == codes[slip[0]]).argmax()))
            return [
                f"{column_name(responses.names, j)} has {brief(rare)} in {row}, and seldom or never again. It is used "
                f"as a category. If it is another spelling of {brief(common)}, mend it. If not, list it in categories=."
            ]
    return []


def _check_columns(responses: Responses, counts: np.ndarray) -> None:
    n_values = np.count_nonzero(counts, axis=1)
    n_rows = counts.sum(axis=1)
    for least, share in _ID_LIKE:
        is_id = (n_values >= least) & (n_values > share * n_rows)
        if is_id.any():
            j = int(is_id.argmax())
            raise ValueError(
                f"{column_name(responses.names, j)} has {n_values[j]} different values in {n_rows[j]:,.0f} rows. "
                f"If it is an ID, leave it out. {MEASURED}. If they are categories, list them in categories="
            )


def _check_rows(values: ItemValues, first: int, raw: np.ndarray, counts: np.ndarray, repeats: np.ndarray) -> None:
    # A unique answer counts only in an item with two repeated ones. If all others agree, one dissenter is not odd.
    is_unique = (counts == 1) & (np.count_nonzero(counts > 1, axis=1, keepdims=True) >= 2)
    n_unique = np.zeros(len(raw), np.int32)
    for j in np.flatnonzero(is_unique.any(axis=1)).tolist():
        n_unique += is_unique[j, raw[:, j]]
    items = np.arange(len(counts))
    chances = is_unique.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)  # of a unique answer, in each item
    for row in np.flatnonzero((n_unique >= 2) & (repeats > 0)):
        unique = is_unique[items, raw[row]]
        answered = counts[items, raw[row]] > 0
        if unique.sum() > _MOSTLY * answered.sum() and repeats.sum() * chances[unique].prod() < _BY_CHANCE:
            j = int(unique.argmax())
            responses = values.responses
            raise ValueError(
                f"{responses.stack.row_name(first + int(row))} has values that no other row has, such as "
                f"{brief(values.answers(j)[raw[row, j]])} in {column_name(responses.names, j)}. If it is a header or "
                "totals, leave it out. If it holds answers, list them in categories=, or as gaps in missing="
            )
