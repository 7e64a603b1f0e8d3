"""Learning a `Membership`, and the components' names, from the rows that are to be fitted."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastem.inputs.checks import as_array, brief, numeric, unwrapped
from fastem.inputs.chunks import Chunks, is_dask
from fastem.inputs.factors import GAP_LIKE, NUMBER, in_order, one_column, read_columns
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.stack import Stack, is_ragged
from fastem.models.mixture.membership import POOLED, Columns, Groups, Logit, Membership, indicators
from fastem.parallel.workers import spans

MOST_GROUPS, MOST_COVARIATES = 10_000, 500
_QR_ROWS = 4096
# A covariate must have this much of its spread, and of its size, to itself.
_LEAST_OWN, _LEAST_VARYING = 1e-6, 1e-13


def is_designed(data: Mapping[str, Any]) -> bool:
    if data.get("groups") is not None and data.get("covariates") is not None:
        raise ValueError("give groups or covariates, not both. To have both, put the group among the covariates")
    return data.get("groups") is not None or data.get("covariates") is not None


def read_design(data: Mapping[str, Any], stack: Stack) -> tuple[Membership, Columns | None]:
    """A logit is not yet `orthonormal`."""
    if not is_designed(data):
        return POOLED, None
    if data.get("groups") is not None:
        column = one_column(data["groups"], "groups", stack)
        is_ordered = getattr(getattr(data["groups"], "dtype", None), "ordered", False)
        codes, labels = (column if is_ordered else column._replace(order=None)).factor()
        column.refuse_gaps(codes < 0, stack)
        if column.order is None:
            column.refuse_twins(labels)
        return groups_of(labels), [codes]

    columns, design = read_columns(data["covariates"], "covariates", stack), []
    levels: list[tuple | None] = []
    for column in columns:
        if column.is_numeric:
            levels.append(None)
            design.append(column.numbers(stack))
        else:
            codes, own = column.labels(stack)
            if not 1 < len(own) <= MOST_COVARIATES:
                cause = "is constant" if len(own) == 1 else f"has {len(own):,} levels. Is it an ID column?"
                raise ValueError(f"{column.title} {cause}")
            levels.append(own)
            design += indicators(codes, len(own))
        if len(design) > MOST_COVARIATES:
            raise ValueError(f"covariates, with their indicators, are limited to {MOST_COVARIATES} columns")
    return Logit(tuple(column.name for column in columns), tuple(levels)), design


def groups_of(labels: Sequence) -> Groups:
    if len(labels) > MOST_GROUPS:
        raise ValueError(
            f"groups has {len(labels):,} labels; the limit is {MOST_GROUPS:,}. Is it an ID, or a covariate?"
        )
    return Groups(labels)


def triangular_factor(design: Columns, weights: np.ndarray | None) -> np.ndarray:
    """R of the QR factorisation of 1 and the design, with each row times the root of its weight."""
    factor: Any = np.zeros((1 + len(design),) * 2)
    for rows in spans(len(design[0]), _QR_ROWS):
        block = np.ones((len(factor), len(factor) + rows.stop - rows.start))
        block[:, : len(factor)] = factor.T
        for target, column in zip(block[1:], design, strict=True):
            target[len(factor) :] = column[rows]
        if weights is not None:
            block[:, len(factor) :] *= np.sqrt(weights[rows], dtype=float)
        factor = np.linalg.qr(block.T, mode="r")
    return factor


def orthonormal(logit: Logit, factors: Sequence[np.ndarray]) -> Logit:
    """Given the `triangular_factor` of each part of the rows. It refuses a constant column, and collinear ones."""
    factor: Any = np.linalg.qr(np.vstack(factors), mode="r")
    factor *= np.where(factor.diagonal() < 0, -1, 1)[:, None] / abs(factor[0, 0])
    logit = Logit(logit.columns, logit.levels, factor[0, 1:], factor[1:, 1:])
    least = _LEAST_VARYING * abs(logit.centre)
    for j, (name, spread) in enumerate(zip(logit.names, logit.spreads, strict=True)):
        if spread <= least[j]:
            raise ValueError(f"covariate {brief(name)} is constant. Leave it out: the intercept is always there")
        if logit.root[j, j] <= _LEAST_OWN * spread + least[j]:
            parts = abs(np.linalg.solve(logit.root[:j, :j], logit.root[:j, j])) * logit.spreads[:j]
            others = ", ".join(brief(logit.names[i]) for i in np.flatnonzero(parts > 1e-4 * spread))
            raise ValueError(f"covariate {brief(name)} is collinear with {others} and the intercept. Leave one out")
    return logit


def design_to_fit(
    data: Mapping[str, Any], stack: Stack, weights: np.ndarray | None
) -> tuple[Membership, Columns | None]:
    membership, design = read_design(data, stack)
    if isinstance(membership, Logit) and design is not None:
        membership = orthonormal(membership, [triangular_factor(design, weights)])
    return membership, design


def implied_membership(params: Mapping[str, Any], name: str) -> Membership:
    """By the shapes of parameters alone."""
    if "coef" in params:
        if len(shape := numeric(params["coef"], f"{name}['coef']").shape) != 2 or shape[1] < 2:
            raise ValueError(f"{name}['coef'] must have shape (components, 1 + covariates), not {shape}")
        return Logit(*[(None,) * (shape[1] - 1)] * 2)
    weights = numeric(params.get("weights", ()), f"{name}['weights']")
    return Groups(range(len(weights))) if weights.ndim == 2 and len(weights) else POOLED


def component_names(labels: Any, stack: Stack) -> tuple:
    """Those of labels that are text, in order. Numbers have none."""
    if labels is None or not np.iterable(labels):
        return ()
    if all(as_array(each, "labels").dtype.kind in "biuf" for each in (labels if is_ragged(labels) else [labels])):
        return ()
    column = one_column(labels, "labels", stack)
    levels = () if column.is_numeric else column.factor()[1]
    names = tuple(level for level in levels if level != -1)
    if not any(isinstance(name, str) for name in names):
        return ()
    for name in names if column.order is None else ():
        if GAP_LIKE.fullmatch(str(name)) or NUMBER.fullmatch(str(name)):
            raise ValueError(f"labels has the text {brief(name)}. Give names, with None where unknown, or else numbers")
    column.refuse_twins(names if column.order is None else ())
    return names


def _chunk_stack(value: Any, name: str) -> Stack:
    return Stack(np.array([0, len(value)]), False, name)


def in_plain_arrays(data: dict[str, Any], membership: Membership | None = None) -> tuple[dict[str, Any], Membership]:
    """Data whose covariates are numbers that can be cut into chunks, and a logit that knows their names."""
    given = data.get("covariates")
    if not is_designed(data) or given is None:
        return data, membership or POOLED
    if is_dask(given) or (isinstance(given, np.ndarray) and given.dtype.kind in "biuf"):
        return data, membership or Logit(*[(None,) * math.prod(given.shape[1:])] * 2)
    given = unwrapped(given)
    stack = _chunk_stack(next(iter(given.values())) if isinstance(given, Mapping) else given, "covariates")
    membership, design = (
        read_design(data, stack) if membership is None else (membership, membership.design_in(data, stack))
    )
    assert design is not None
    return {**data, "covariates": np.column_stack(list(design))}, membership


def _survey(data: dict[str, Any], many: bool) -> tuple[tuple, Membership, np.ndarray | None]:
    """A chunk's names of components, its membership, and the factor of any covariates."""
    shape = np.shape(next(iter(data.values())))
    stack = Stack(np.arange(shape[0] + 1) * shape[1] if many else np.array([0, shape[0]]), many, "the data")
    (membership, design), weights, factor = read_design(data, stack), data.get("sample_weight"), None
    if isinstance(membership, Logit) and design is not None:
        factor = triangular_factor(
            design, None if weights is None else np.fmax(stack.column(weights, "sample_weight"), 0)
        )
    return component_names(data.get("labels"), stack), membership, factor


def shape_of_chunks(
    chunks: Chunks | LazySets, data: Mapping[str, Any], logit: Membership | None, many: bool
) -> dict[str, Any]:
    """What the rows add to a problem's shape. A `logit` from `in_plain_arrays` knows the covariates' names."""
    if not is_designed(data) and data.get("labels") is None:
        return {}
    names, memberships, factors = zip(*chunks.gather(_survey, many), strict=True)
    membership = memberships[0]
    if isinstance(membership, Logit):
        membership = orthonormal(logit if isinstance(logit, Logit) else membership, factors)
    elif isinstance(membership, Groups):
        membership = groups_of(in_order({label for each in memberships for label in each.labels}))
    return {**membership.shape(), "components": in_order(set().union(*names))}
