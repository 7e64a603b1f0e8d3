"""What the weights of a mixture's rows mean, where the call does not say."""

from collections.abc import Mapping

import numpy as np

from fastem.inputs.checks import numeric
from fastem.inputs.chunks import Chunks
from fastem.inputs.clusters import survey_keywords
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.weights import WeightSizes, is_cross_table
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import read
from fastem.mixture.rows.reader import RowReader
from fastem.problem.options import AMBIGUOUS, FREQUENCY, SAMPLING, weight_type_of

_LONGEST_TABLE = 1 << 17  # rows that are loaded whole to see whether they are one


def _is_told(keywords: Mapping[str, object]) -> bool:
    return keywords.get("weight_type") is not None or bool(survey_keywords(keywords))


def needs_all_rows(keywords: Mapping[str, object], n_rows: int) -> bool:
    """Whether one data set must be in memory: for sampling weights, or to see if it is a table."""
    if keywords.get("sample_weight") is None or _is_told(keywords):
        return weight_type_of(keywords) == SAMPLING
    if n_rows > _LONGEST_TABLE:
        return False
    return not WeightSizes.of(numeric(keywords["sample_weight"], "sample_weight")).are_small_counts


def settled_weight_type(keywords: Mapping[str, object], reader: RowReader) -> str:
    """Frequencies if the rows look like a table of them. Of many data sets, the first tells."""
    weights, stack = reader.weights, reader.stack
    if weights is None or _is_told(keywords):
        return weight_type_of(keywords)
    if (sizes := WeightSizes.of(weights)).are_small_counts:
        return FREQUENCY
    if sizes.n_with_fractions:
        return AMBIGUOUS
    first = slice(0, int(stack.bounds[1]))
    values, annotations = np.vstack(reader.read(first)).T, reader.annotations.take(first)
    return FREQUENCY if is_cross_table(weights[first], values, annotations.beside(values[:, :0])) else AMBIGUOUS


def weight_type_of_chunks(chunks: Chunks | LazySets, mixture: Mixture) -> str:
    """For one data set, only the sizes of its weights tell, as a possible table would have been loaded."""
    sizes = WeightSizes(*np.sum(chunks.gather(_sizes_in), axis=0))
    if sizes.are_small_counts:
        return FREQUENCY
    if sizes.n_with_fractions or not isinstance(chunks, LazySets):
        return AMBIGUOUS
    return chunks.named(slice(0, 1), lambda first: settled_weight_type(first, read(mixture, first, many=True)))


def _sizes_in(arguments: Mapping[str, object]) -> WeightSizes:
    return WeightSizes.of(numeric(arguments["sample_weight"], "sample_weight"))
