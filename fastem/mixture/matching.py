"""Matching the columns, groups and components of two mixtures by name."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastem.mixture.abilities import NamedColumns, Regression, ShortForms
from fastem.mixture.family import Family
from fastem.mixture.membership.learning import membership_of
from fastem.mixture.mixture import Mixture
from fastem.problem.layout import PADDING
from fastem.problem.params import Shape, shape_behind


def in_own_order(mixture: Mixture, params: object) -> object:
    """A user's parameters in full, and rearranged if they know that they are for the same columns in another order."""
    if not isinstance(params, Mapping):
        return params
    shape, given = shape_behind(params, mixture.model._kind), params
    for family in mixture.families:
        if isinstance(family, ShortForms):
            given = family.in_full(given, mixture.n_components)
        if isinstance(family, Regression):
            given = family.in_own_terms(given, mixture.model)
    if shape:
        given = _with_components_matched(mixture, given, shape)
        given = _with_terms_matched(mixture, given, shape)
        for family in mixture.families:
            if isinstance(family, NamedColumns):
                given = _with_columns_matched(family, mixture.n_components, given, shape)
    return _with_weights_spread(mixture, given)


def _with_components_matched(mixture: Mixture, params: Mapping, shape: Shape) -> Mapping:
    order = components_named(mixture, shape.get("components", ()))
    axes = {key: -1 if key == "weights" else 0 for key in params}
    if order is None or any(np.shape(params[key])[axis] != len(order) for key, axis in axes.items()):
        return params
    moved = {key: np.take(params[key], order, axis) for key, axis in axes.items()}
    if "coef" in moved:
        moved["coef"] = moved["coef"] - moved["coef"][0]
    return moved


def _with_terms_matched(mixture: Mixture, params: Mapping, shape: Shape) -> Mapping:
    ours, theirs = mixture.membership, membership_of(shape)
    terms = [term for term in theirs.terms_of(ours) if term is not None]
    if ours.key not in params or not 0 < len(terms) == ours.n_terms or np.ndim(params[ours.key]) != 2:
        return params
    return {**params, ours.key: np.take(params[ours.key], terms, ours.term_axis)}


def _with_columns_matched(family: NamedColumns, n_components: int, params: Mapping, shape: Shape) -> Mapping:
    if (order := family.order_in(shape)) is None:
        return params
    matched = dict(params)
    for (key, ours, _), theirs in zip(family.parameters, type(family)(shape).parameters, strict=True):
        if ours.ndim and np.shape(params.get(key, ())) == (n_components, *theirs.places.shape):
            terms = np.zeros((n_components, family.n_entries + 1))  # the last takes any padding
            terms[:, theirs.places] = params[key]
            matched[key] = np.where(ours == PADDING, 0, terms[:, order[ours]])
    return matched


def _with_weights_spread(mixture: Mixture, params: Mapping) -> Mapping:
    """Plain weights also serve to start groups or covariates."""
    membership, n = mixture.membership, mixture.n_components
    if not membership.n_terms or np.shape(params.get("weights", ())) != (n,):
        return params
    shares = mixture.plain.layout.to_theta({"weights": params["weights"]}, "init", partial=True)[:n]
    others = {key: values for key, values in params.items() if key != "weights"}
    return {**others, membership.key: membership.to_params(membership.rows_for(shares))}


def components_named(mixture: Mixture, names: Sequence) -> np.ndarray | None:
    """Where each of its components is among others with these names, if any name is shared."""
    n = mixture.n_components
    shared = {k: names.index(name) for k, name in enumerate(mixture.component_names) if name in names}
    if not shared or len(names) > n:
        return None
    rest = (k for k in range(n) if k not in shared.values())
    return np.array([shared[k] if k in shared else next(rest) for k in range(n)])


def _rows_from(mixture: Mixture, orders: list[np.ndarray | None]) -> np.ndarray | None:
    """From places within each of its families to places among all its features."""
    rows = []
    for span, order in zip(mixture.spans, orders, strict=True):
        if order is None:
            return None
        rows += [span.start - 1, *(span.start + order).tolist()]
    return np.array(rows)


def _in_place(family: Family) -> np.ndarray:
    return np.arange(family.n_entries)


def order_in(mixture: Mixture, other: Mixture) -> np.ndarray | None:
    """Where each of its features is among the other's, if that has just the same ones."""
    if mixture.model._kind != other.model._kind or mixture.spans != other.spans or _keys_in(mixture) != _keys_in(other):
        return None
    shape = other.shape()
    orders = [own.order_in(shape) if isinstance(own, NamedColumns) else _in_place(own) for own in mixture.families]
    return _rows_from(mixture, orders)


def in_own_columns(mixture: Mixture, other: Mixture, tables: list[np.ndarray], order: np.ndarray) -> list[np.ndarray]:
    """The other's tables, given what `order_in` said of it."""
    moved = []
    for own, theirs, span, table in zip(mixture.families, other.families, mixture.spans, tables, strict=True):
        if isinstance(own, NamedColumns) and isinstance(theirs, NamedColumns):
            table = own.in_own_columns(table, theirs, order[span] - span.start)
        moved.append(table)
    return moved


def _keys_in(mixture: Mixture) -> list[str]:
    return [key for key, _ in _keys_of(mixture)]


def _keys_of(mixture: Mixture) -> list[tuple[str, int]]:
    return [(key, places.ndim) for family in mixture.families for key, places, _ in family.parameters]


def places_in_truth(truth: Mixture, fitted: Mixture) -> np.ndarray | None:
    """Where each entry of a fit's vector is in the truth's, or PADDING, if they have the same components."""
    n = truth.n_components
    if truth.model._kind != fitted.model._kind or fitted.n_components != n:
        return None
    if _keys_of(truth) != _keys_of(fitted):
        return None
    orders = [
        own.places_of(theirs) if isinstance(own, NamedColumns) and isinstance(theirs, NamedColumns) else _in_place(own)
        for own, theirs in zip(truth.families, fitted.families, strict=True)
    ]
    if (rows := _rows_from(truth, orders)) is None:
        return None
    terms = [PADDING if p is None else truth.n_features + p for p in truth.membership.terms_of(fitted.membership)]
    rows = np.array([*rows, *terms])[:, None]
    return np.where(rows == PADDING, PADDING, rows * n + np.arange(n)).ravel()
