"""Reading the rows' known components, which `labels` numbers or names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.columns import Column, one_column
from fastem.inputs.levels import GAP_LIKE, NUMBER, is_marked
from fastem.inputs.stack import Stack
from fastem.inputs.strays import stray_levels


class Labels(NamedTuple):
    codes: np.ndarray | None  # each row's component or -1, or None if no row has one
    names: tuple  # of the first components
    cautions: list[str]


class TooFewComponentsError(ValueError):
    """The labels need more components than the model has."""

    def __init__(self, message: str, n_needed: int = 0) -> None:
        super().__init__(message)
        self.n_needed = n_needed


def read_labels(
    labels: object, stack: Stack, n_components: int, markers: Sequence, names: tuple | None = None
) -> Labels:
    """Text must be among the components' `names`, if those are known. A gap is a component that is not known."""
    if labels is None:
        return Labels(None, names or (), [])
    column = one_column(labels, "labels", stack)
    if (values := column.values).dtype.kind not in "biuf":
        return _named(column, markers, names)
    if unknown := [marker for marker in markers if not isinstance(marker, str) and not 0 <= marker < n_components]:
        values = np.where(np.isin(values, unknown), -1.0, values)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1, values)
    if (largest := stack.largest(values, "labels", -1)) >= n_components:
        row = int(values.argmax())
        raise TooFewComponentsError(
            f"labels must be -1 (unknown) or a component from 0 to {n_components - 1}, but {stack.row_name(row)} has "
            f"{brief(values[row])}",
            largest + 1,
        )
    return Labels(values if largest >= 0 else None, names or (), [])


def _named(column: Column, markers: Sequence, names: tuple | None) -> Labels:
    codes, levels = column.factor()
    unknown = tuple(level for level in levels if level == -1 or (isinstance(level, str) and is_marked(level, markers)))
    own, cautions = tuple(level for level in levels if level not in unknown), []
    if column.declared is None:
        for name in own:
            if GAP_LIKE.fullmatch(str(name)) or NUMBER.fullmatch(str(name)):
                raise ValueError(
                    f"labels has the text {brief(name)}. Give names, with None where unknown, or else numbers"
                )
        column.refuse_twins(codes, levels)
    if names is None:
        names, cautions = own, stray_levels(column, codes, levels)
    codes = column.codes((*names, *unknown))
    return Labels(np.where(codes < len(names), codes, -1) if own else None, names, cautions)
