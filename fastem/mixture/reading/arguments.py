"""Rows of a known mixture: from a call's arguments, from tables, or from several parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fastem.inputs.chunks import loaded_arguments
from fastem.inputs.clusters import SURVEY_KEYWORDS
from fastem.inputs.stack import Stack
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.labels import read_labels
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.compress import as_they_are, compress
from fastem.mixture.rows.reader import RowReader
from fastem.mixture.rows.rows import Rows
from fastem.parallel.workers import Workers

ROW_KEYWORDS = ("sample_weight", "labels", "groups", "covariates")
UNCHUNKED_KEYWORDS = ("predictors", "units", "varying", *SURVEY_KEYWORDS)


def needs_memory(data: Mapping[str, object]) -> bool:
    """Whether these rows cannot be read a chunk at a time."""
    return any(data.get(name) is not None for name in UNCHUNKED_KEYWORDS)


def for_membership(data: Mapping[str, object], has_varying_items: bool) -> Mapping[str, object]:
    """Beside covariates, groups only tell which copy of a varying item a row has."""
    return {**data, "groups": None} if has_varying_items and data.get("covariates") is not None else data


def named_arguments(mixture: Mixture, data: Mapping[str, object]) -> dict[str, object]:
    """A result's arguments under the names that `fit` has for them, checked, with the first family's first."""
    names = [name for family in mixture.families for name in family.arguments]
    optional = [name for family in mixture.families for name in family.optional]
    by_position = dict(zip(("data", "tosses"), names, strict=False))
    named = {by_position.get(name, name): value for name, value in data.items()}
    given = [
        name for name in named if name not in (*ROW_KEYWORDS, *SURVEY_KEYWORDS, "varying", "outcome", "adjust_for")
    ]
    if {*given, *optional} != set(names) or len(named) < len(data):
        needed = " and ".join(name for name in names if name not in optional)
        raise TypeError(f"this {type(mixture.model).__name__} predicts from {needed}, not {given}")
    return loaded_arguments({names[0]: None, **named})


def read(mixture: Mixture, data: Mapping[str, object], many: bool = False) -> RowReader:
    """Other data of the mixture's shape, with their weights, labels and design."""
    reader, markers = read_values(mixture, data, many), mixture.model._markers
    stack = reader.stack
    labels = read_labels(data.get("labels"), stack, mixture.n_components, markers, mixture.component_names)
    design = mixture.membership.design_in(for_membership(data, mixture.variation is not None), stack, markers)
    reader.annotations = Annotations.of(stack.n_rows, labels.codes, mixture.membership, design)
    return reader


def read_values(mixture: Mixture, data: Mapping[str, object], many: bool) -> RowReader:
    """The same with their weights alone."""
    readers = [family.read(data, many) for family in mixture.families]
    stack = readers[0].stack
    return RowReader(readers, Annotations(stack.n_rows), stack.weights(data.get("sample_weight")))


def reader_of(mixture: Mixture, tables: Sequence[np.ndarray], annotations: Annotations, n_sets: int = 1) -> RowReader:
    """From each family's table of some data sets of equal size, laid end to end."""
    stack = Stack(np.arange(n_sets + 1) * annotations.n_rows // n_sets, n_sets > 1, "the data")
    readers = [family.reader(stack, table) for family, table in zip(mixture.families, tables, strict=True)]
    return RowReader(readers, annotations)


def rows_of(mixture: Mixture, tables: Sequence[np.ndarray], annotations: Annotations, n_sets: int = 1) -> Rows:
    """Those as one run of rows, in their order. `n_sets` only tells how they are best packed."""
    return as_they_are(reader_of(mixture, tables, annotations, n_sets), np.array([0, annotations.n_rows]), Workers(1))


def with_tables(rows: Rows, mixture: Mixture, tables: Sequence[np.ndarray]) -> Rows:
    """The same rows, with these values of another mixture's families."""
    return replace(rows, values=rows_of(mixture, tables, rows.annotations, max(len(rows.bounds) - 1, 1)).values)


def join(mixture: Mixture, parts: Sequence[Rows | None]) -> Rows:
    """One data set with the rows of several."""
    present = [rows for rows in parts if rows is not None and rows.n_rows]
    tables = [np.concatenate(own) for own in zip(*(rows.tables() for rows in present), strict=True)]
    reader = reader_of(mixture, tables, Annotations.concatenate([rows.annotations for rows in present]))
    reader.weights = np.concatenate([rows.weights for rows in present])
    n_empty = np.sum([rows.emptied for rows in present], axis=0)
    return replace(compress(reader, slice(0, 1), Workers(1)), n_empty=n_empty)
