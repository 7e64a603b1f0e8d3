"""What a mixture's components and parameters are called."""

import numpy as np

from fastem.inputs.variation import SHARED
from fastem.mixture.abilities import KnownComponents, ShortForms
from fastem.mixture.mixture import Mixture
from fastem.report import name_column


def component_names(mixture: Mixture, theta: np.ndarray) -> list:
    """Those that all these fits have: numbers, unless the data name them."""
    for family, own in mixture.by_family(theta):
        if (
            isinstance(family, KnownComponents)
            and not mixture.component_names
            and (names := family.component_names(own))
        ):
            return names
    return [*mixture.component_names, *range(len(mixture.component_names), mixture.n_components)]


def feature_names(mixture: Mixture) -> dict[str, list]:
    """Columns that name each row of `Mixture.matrices`, with None where they do not apply."""
    columns: dict[str, list] = {}
    for family, span in zip(mixture.families, mixture.spans, strict=True):
        for title, names in family.term_names().items():
            column = columns.setdefault(title, [None] * mixture.n_features)
            column[span.start : span.start + len(names)] = names
    if (variation := mixture.variation) is not None:
        items = dict(zip(variation.names, variation.items, strict=True))
        given = [items.get(name, (None, SHARED)) for name in columns["item"]]
        columns["item"] = [None if j is None else variation.columns[j] for j, _ in given]
        columns["group"] = [None if g == SHARED else variation.groups[g] for _, g in given]
    return columns


def plotted_names(mixture: Mixture) -> dict[str, list]:
    """The same, with any group in its item's name."""
    columns = feature_names(mixture)
    if groups := columns.pop("group", None):
        pairs = zip(columns["item"], groups, strict=True)
        columns["item"] = [item if group is None else f"{item} ({group})" for item, group in pairs]
    return columns


def feature_keys(mixture: Mixture) -> list[str | None]:
    """The key in `params` of each of those rows, or None if it is no parameter or is what others leave."""
    keys: list[str | None] = [None] * mixture.n_features
    for key in mixture.model._keys:
        places = mixture.layout.index.get(key, np.empty(0, int))
        for row in np.unique(places[places >= 0] // mixture.n_components):
            keys[row] = key
    return keys


def naming_columns(mixture: Mixture, theta: np.ndarray) -> dict[str, np.ndarray]:
    """For each shown entry: its component, and its group or covariate, item and category."""
    terms, components = np.divmod(mixture.layout.shown, mixture.n_components)
    membership, unnamed = mixture.membership, [None] * mixture.n_features
    names = {title: own + [None] * membership.n_terms for title, own in feature_names(mixture).items()}
    if membership.group_labels:
        names["group"] = [*names.get("group", unnamed)[: mixture.n_features], *membership.group_labels]
    if membership.covariate_names:
        names["covariate"] = [*unnamed, "intercept", *membership.covariate_names]
    columns = {title: name_column(own)[terms] for title, own in names.items()}
    return {"component": name_column(component_names(mixture, theta))[components], **columns}


def short_names(mixture: Mixture, theta: np.ndarray) -> dict[str, float]:
    """One fit's values under any further names that users know them by."""
    families = [(family, own) for family, own in mixture.by_family(theta) if isinstance(family, ShortForms)]
    return {name: value for family, own in families for name, value in family.short_names(own).items()}
