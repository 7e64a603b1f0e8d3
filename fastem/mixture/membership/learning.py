"""Choosing a membership: from the groups or covariates of some rows, from parameters, or from a stored shape."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import numeric
from fastem.inputs.columns import one_column
from fastem.inputs.covariates import Columns, Covariates, read_covariates
from fastem.inputs.stack import Stack
from fastem.inputs.strays import stray_levels
from fastem.mixture.membership.base import Membership
from fastem.mixture.membership.groups import Groups
from fastem.mixture.membership.logit import Logit
from fastem.mixture.membership.pooled import POOLED
from fastem.problem.params import Shape

_FEW_GROUPS, _ID_LIKE = 24, 0.8  # more labels than both this and this share of the rows are no groups


class Learnt(NamedTuple):
    """What the groups or covariates of some rows tell."""

    membership: Membership
    design: Columns | None
    cautions: list[str]

    def to_fit(self, weights: np.ndarray | None) -> Membership:
        return self.membership.to_fit([self.membership.summary(self.design, weights)])


def is_designed(data: Mapping[str, object]) -> bool:
    if data.get("groups") is not None and data.get("covariates") is not None:
        raise ValueError("give groups or covariates, not both. To have both, put the group among the covariates")
    return data.get("groups") is not None or data.get("covariates") is not None


def read_design(data: Mapping[str, object], stack: Stack, markers: Sequence = ()) -> Learnt:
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
        return Learnt(Groups(labels), [codes], stray_levels(column, codes, labels))
    covariates, design, cautions = read_covariates(data["covariates"], "covariates", stack, markers)
    return Learnt(Logit(covariates), design, cautions)


def implied_membership(params: Mapping[str, object], name: str) -> Membership:
    """By the shapes of parameters alone."""
    if "coef" in params:
        if len(shape := numeric(params["coef"], f"{name}['coef']").shape) != 2 or shape[1] < 2:
            raise ValueError(f"{name}['coef'] must have shape (components, 1 + covariates), not {shape}")
        unnamed = (None,) * (shape[1] - 1)
        return Logit(Covariates(columns=unnamed, levels=unnamed))
    weights = numeric(params.get("weights", ()), f"{name}['weights']")
    return Groups(range(len(weights))) if weights.ndim == 2 and len(weights) else POOLED


def membership_of(shape: Shape) -> Membership:
    if "groups" in shape:
        return Groups(shape["groups"])
    return Logit(Covariates(*shape["covariates"])) if "covariates" in shape else POOLED
