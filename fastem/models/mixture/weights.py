"""What the weights of a mixture's rows mean, where the call does not say."""

from collections.abc import Mapping
from typing import Any

from fastem.inputs.checks import has_fractions
from fastem.inputs.weights import are_plainly_frequencies, is_cross_table
from fastem.models.mixture.reader import RowReader
from fastem.solver.options import AMBIGUOUS, FREQUENCY, weight_type_of


def settled_weight_type(keywords: Mapping[str, Any], reader: RowReader) -> str:
    """Frequencies if the rows look like a table of them. Of many data sets, the first tells."""
    weights, stack = reader.weights, reader.stack
    if weights is None or keywords.get("weight_type") is not None:
        return weight_type_of(keywords)
    if are_plainly_frequencies(weights, stack.n_sets):
        return FREQUENCY
    if has_fractions(weights):
        return AMBIGUOUS
    first = slice(0, int(stack.bounds[1]))
    rows = reader.annotations.take(first).beside(reader.read(first).T)
    return FREQUENCY if is_cross_table(weights[first], rows) else AMBIGUOUS
