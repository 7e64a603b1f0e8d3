"""The annotations of rows whose values come in chunks.

What is in memory is read whole, as for any fit, and goes to the chunks as plain numbers. The rest is read by chunk.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from fastem.inputs.chunks import Chunks, is_dask, is_lazy
from fastem.inputs.covariates import Columns
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.levels import in_order
from fastem.inputs.stack import Stack
from fastem.mixture.membership.base import ENCODED, Membership
from fastem.mixture.membership.learning import is_designed, read_design
from fastem.mixture.membership.pooled import POOLED
from fastem.mixture.reading.labels import read_labels


class Findings(NamedTuple):
    """What annotations tell of a problem, and what is odd about them."""

    membership: Membership
    names: tuple  # of the components
    cautions: list[str]


def _stack_of(data: dict[str, object], many: bool) -> Stack:
    name, values = next(iter(data.items()))
    shape = np.shape(cast(np.ndarray, values))
    if len(shape) < (2 if many else 1):
        raise ValueError(f"{name} must have shape ({'replicates, ' if many else ''}rows, ...), not {shape}")
    return Stack(np.arange(shape[0] + 1) * shape[1] if many else np.array([0, shape[0]]), many, name)


def _has_design_in_memory(data: dict[str, object]) -> bool:
    if not is_designed(data):
        return False
    if (covariates := data.get("covariates")) is None:
        return not is_lazy(data["groups"])
    is_text = is_dask(covariates) and covariates.dtype.kind not in "biuf"  # whose levels no one chunk would tell
    return is_text or not is_lazy(covariates)


def _with_encoded(data: dict[str, object], design: Columns | None, stack: Stack) -> dict[str, object]:
    assert design is not None
    table = np.column_stack(list(design))
    rest = {name: value for name, value in data.items() if name not in ("groups", "covariates")}
    return {**rest, ENCODED: table.reshape(stack.n_sets, -1, len(design)) if stack.many else table}


def encoded_for(membership: Membership, data: dict[str, object], markers: Sequence) -> dict[str, object]:
    """Rows to score, ready to be cut into chunks."""
    if not _has_design_in_memory(data):
        return data
    stack = _stack_of(data, False)
    return _with_encoded(data, membership.design_in(data, stack, markers), stack)


def read_in_memory(
    data: dict[str, object], many: bool, n_components: int, markers: Sequence
) -> tuple[dict[str, object], Findings]:
    """Rows to fit, ready to be cut into chunks."""
    stack, found = _stack_of(data, many), Findings(POOLED, (), [])
    if _has_design_in_memory(data):
        learnt = read_design(data, stack, markers)
        found = Findings(learnt.to_fit(stack.weights(data["sample_weight"])), (), learnt.cautions)
        data = _with_encoded(data, learnt.design, stack)
    if not is_lazy(data["labels"]):
        codes, names, cautions = read_labels(data["labels"], stack, n_components, markers)
        found = Findings(found.membership, names, found.cautions + cautions)
        data = {**data, "labels": codes.reshape(stack.n_sets, -1) if many and codes is not None else codes}
    return data, found


def _read_chunk(
    data: dict[str, object], many: bool, n_components: int, markers: Sequence
) -> tuple[Findings, np.ndarray]:
    """With what its membership must know of it."""
    stack, weights = _stack_of(data, many), None
    learnt, labels = read_design(data, stack, markers), read_labels(data["labels"], stack, n_components, markers)
    if data["sample_weight"] is not None:  # these are checked later, where an error can name the row
        weights = np.fmax(stack.column(data["sample_weight"], "sample_weight"), 0)
    return Findings(learnt.membership, labels.names, learnt.cautions), learnt.membership.summary(learnt.design, weights)


def read_by_chunk(
    chunks: Chunks | LazySets, data: dict[str, object], known: Findings, n_components: int, markers: Sequence
) -> Findings:
    """What `read_in_memory` found, with what it left."""
    if not is_designed(data) and not is_lazy(data["labels"]):
        return known
    found, summaries = zip(
        *chunks.gather(_read_chunk, isinstance(chunks, LazySets), n_components, markers), strict=True
    )
    membership = found[0].membership.to_fit(summaries) if is_designed(data) else known.membership
    names = known.names or in_order({name for each in found for name in each.names})
    return Findings(membership, names, known.cautions + next((each.cautions for each in found if each.cautions), []))
