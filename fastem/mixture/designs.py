"""Learning a `Membership` from the groups or covariates of the rows that are to be fitted."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem.inputs.checks import brief, numeric
from fastem.inputs.columns import one_column, read_columns
from fastem.inputs.stack import Stack
from fastem.inputs.strays import far_values, stray_levels, tamed
from fastem.mixture.membership import POOLED, Columns, Groups, Logit, Membership, indicators
from fastem.parallel.workers import spans

MOST_GROUPS, MOST_COVARIATES = 10_000, 500
_FEW_GROUPS, _ID_LIKE = 24, 0.8  # more labels than both this and this share of the rows are no groups
_QR_ROWS = 4096
# A covariate must have this much of its spread, and of its size, to itself.
_LEAST_OWN, _LEAST_VARYING = 1e-6, 1e-13


class Learnt(NamedTuple):
    """What the groups or covariates of some rows tell."""

    membership: Membership
    design: Columns | None
    cautions: list[str]

    def to_fit(self, weights: np.ndarray | None) -> Membership:
        """The membership, with any covariates made orthonormal."""
        if not isinstance(self.membership, Logit) or self.design is None:
            return self.membership
        return orthonormal(self.membership, [triangular_factor(self.design, weights)])


def is_designed(data: Mapping[str, Any]) -> bool:
    if data.get("groups") is not None and data.get("covariates") is not None:
        raise ValueError("give groups or covariates, not both. To have both, put the group among the covariates")
    return data.get("groups") is not None or data.get("covariates") is not None


def read_design(data: Mapping[str, Any], stack: Stack, markers: Sequence = ()) -> Learnt:
    """No value may be among the `markers` of a gap."""
    if not is_designed(data):
        return Learnt(POOLED, None, [])
    if data.get("groups") is not None:
        column = one_column(data["groups"], "groups", stack, markers)
        codes, labels = column.labels()
        if column.declared is None and len(labels) > max(_FEW_GROUPS, _ID_LIKE * stack.n_rows):
            raise ValueError(
                f"groups has {len(labels):,} labels in {stack.n_rows:,} rows. Is it an ID, or a covariate? If they are "
                "groups, give them a categorical type"
            )
        return Learnt(groups_of(labels), [codes], stray_levels(column, codes, labels))
    columns = read_columns(data["covariates"], "covariates", stack, markers)
    design, cautions = [], []
    levels: list[tuple | None] = []
    for column in columns:
        if column.is_numeric:
            levels.append(None)
            design.append(column.numbers())
            cautions += far_values(column)
        else:
            codes, own = column.nominal()
            if not 1 < len(own) <= MOST_COVARIATES:
                cause = "is constant" if len(own) == 1 else f"has {len(own):,} levels. Is it an ID column?"
                raise ValueError(f"{column.title} {cause}")
            levels.append(own)
            design += indicators(codes, len(own))
            cautions += stray_levels(column, codes, own)
        if len(design) > MOST_COVARIATES:
            raise ValueError(f"covariates, with their indicators, are limited to {MOST_COVARIATES} columns")
    return Learnt(Logit(tuple(column.name for column in columns), tuple(levels)), design, cautions)


def groups_of(labels: Sequence) -> Groups:
    if len(labels) > MOST_GROUPS:
        raise ValueError(
            f"groups has {len(labels):,} labels; the limit is {MOST_GROUPS:,}. Is it an ID, or a covariate?"
        )
    return Groups(labels)


def triangular_factor(design: Columns, weights: np.ndarray | None) -> np.ndarray:
    """R of the QR factorisation of 1 and the design, with each row times the root of its weight, and `tamed`."""
    design = [tamed(column) for column in design]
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


def implied_membership(params: Mapping[str, Any], name: str) -> Membership:
    """By the shapes of parameters alone."""
    if "coef" in params:
        if len(shape := numeric(params["coef"], f"{name}['coef']").shape) != 2 or shape[1] < 2:
            raise ValueError(f"{name}['coef'] must have shape (components, 1 + covariates), not {shape}")
        return Logit(*[(None,) * (shape[1] - 1)] * 2)
    weights = numeric(params.get("weights", ()), f"{name}['weights']")
    return Groups(range(len(weights))) if weights.ndim == 2 and len(weights) else POOLED
