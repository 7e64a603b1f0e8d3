"""The annotations of rows whose values come in chunks.

What is in memory is read whole, as for any fit, and goes to the chunks as plain numbers. The rest is read by chunk.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem.inputs.chunks import Chunks, is_dask, is_lazy
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.levels import in_order
from fastem.inputs.stack import Stack
from fastem.mixture.designs import groups_of, is_designed, orthonormal, read_design, triangular_factor
from fastem.mixture.labels import read_labels
from fastem.mixture.membership import ENCODED, POOLED, Columns, Groups, Logit, Membership


class Findings(NamedTuple):
    """What annotations tell of a problem, and what is odd about them."""

    membership: Membership
    names: tuple  # of the components
    cautions: list[str]


def _stack_of(data: dict[str, Any], many: bool) -> Stack:
    name, values = next(iter(data.items()))
    if len(shape := np.shape(values)) <= many:
        raise ValueError(f"{name} must have shape ({'replicates, ' if many else ''}rows, ...), not {shape}")
    return Stack(np.arange(shape[0] + 1) * shape[1] if many else np.array([0, shape[0]]), many, name)


def _has_design_in_memory(data: dict[str, Any]) -> bool:
    if not is_designed(data):
        return False
    if (covariates := data.get("covariates")) is None:
        return not is_lazy(data["groups"])
    is_text = is_dask(covariates) and covariates.dtype.kind not in "biuf"  # whose levels no one chunk would tell
    return is_text or not is_lazy(covariates)


def _with_encoded(data: dict[str, Any], design: Columns | None, stack: Stack) -> dict[str, Any]:
    assert design is not None
    table = np.column_stack(list(design))
    rest = {name: value for name, value in data.items() if name not in ("groups", "covariates")}
    return {**rest, ENCODED: table.reshape(stack.n_sets, -1, len(design)) if stack.many else table}


def encoded_for(membership: Membership, data: dict[str, Any], markers: Sequence) -> dict[str, Any]:
    """Rows to score, ready to be cut into chunks."""
    if not _has_design_in_memory(data):
        return data
    stack = _stack_of(data, False)
    return _with_encoded(data, membership.design_in(data, stack, markers), stack)


def read_in_memory(
    data: dict[str, Any], many: bool, n_components: int, markers: Sequence
) -> tuple[dict[str, Any], Findings]:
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
    data: dict[str, Any], many: bool, n_components: int, markers: Sequence
) -> tuple[Findings, np.ndarray | None]:
    """With the triangular factor of any covariates."""
    stack, weights, factor = _stack_of(data, many), data["sample_weight"], None
    learnt, labels = read_design(data, stack, markers), read_labels(data["labels"], stack, n_components, markers)
    if isinstance(learnt.membership, Logit) and learnt.design is not None:
        weights = None if weights is None else np.fmax(stack.column(weights, "sample_weight"), 0)
        factor = triangular_factor(learnt.design, weights)
    return Findings(learnt.membership, labels.names, learnt.cautions), factor


def read_by_chunk(
    chunks: Chunks | LazySets, data: dict[str, Any], known: Findings, n_components: int, markers: Sequence
) -> Findings:
    """What `read_in_memory` found, with what it left."""
    if not is_designed(data) and not is_lazy(data["labels"]):
        return known
    found, factors = zip(*chunks.gather(_read_chunk, isinstance(chunks, LazySets), n_components, markers), strict=True)
    membership = found[0].membership if is_designed(data) else known.membership
    if is_designed(data) and isinstance(membership, Logit):
        membership = orthonormal(membership, factors)
    elif is_designed(data) and isinstance(membership, Groups):
        membership = groups_of(in_order({label for each in found for label in each.membership.labels}))
    names = known.names or in_order({name for each in found for name in each.names})
    return Findings(membership, names, known.cautions + next((each.cautions for each in found if each.cautions), []))
