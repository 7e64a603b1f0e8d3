"""A mixture of items, as a case of one in which more of them vary by group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fastem.inputs.frames import positions
from fastem.inputs.variation import SHARED, Variation
from fastem.mixture.abilities import Extension, Items
from fastem.mixture.mixture import Mixture


def item_families(mixture: Mixture) -> list[Items]:
    return [family for family in mixture.families if isinstance(family, Items)]


def varied(mixture: Mixture, variation: Variation) -> Mixture:
    """With these items varying, and only the constraints that do not depend on which they are."""
    equal = {key: True for key, numbers in (mixture.model.equal or {}).items() if numbers is True}
    families = [family.varied(variation) for family in item_families(mixture)]
    return Mixture(
        replace(mixture.model, fixed=None, equal=equal), families, mixture.membership, mixture.component_names
    )


def varied_like(mixture: Mixture, other: Variation) -> Mixture | None:
    """As in a fit of the same columns, which may be in another order. None if that does not include ours."""
    families = item_families(mixture)
    own = families[0].own.variation if families else Variation(())
    if (places := positions(other.columns, own.columns)) is None or own.groups not in ((), other.groups):
        return None
    varying = tuple(sorted(places[list(other.varying)].tolist()))
    return varied(mixture, Variation(own.columns, varying, other.groups)) if set(own.varying) <= set(varying) else None


def invariant(mixture: Mixture) -> Mixture:
    """With no item varying."""
    return varied(mixture, Variation(item_families(mixture)[0].own.variation.columns))


class Copies(Extension):
    """Each item of the `wider` mixture is one of the other's, or that item's copy for a group."""

    is_nested = True

    def __init__(self, narrower: Mixture, wider: Mixture) -> None:
        self._families: list[tuple[Items, np.ndarray]] = []
        features: list[ArrayLike] = []
        groups: list[ArrayLike] = []
        for small, large, span in zip(item_families(narrower), item_families(wider), narrower.spans, strict=True):
            sources, sizes = large.own.places_among(small.own), small.blocks[0].item_sizes
            of_each_item = np.split(np.arange(span.start, span.stop), np.cumsum(sizes)[:-1])
            features += [[span.start - 1], *(of_each_item[j] for j in sources)]
            groups += [[SHARED], large.own.items_given[:, 1].repeat(sizes[sources])]
            self._families.append((large, sources))
        # For each feature of the wider: the narrower's that it copies, and its group.
        self.sources, self.groups = np.concatenate(features), np.concatenate(groups)

    def lifted(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, self.sources[1:] - 1]

    def lowered(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [_gathered(*own, table) for own, table in zip(self._families, tables, strict=True)]


def _gathered(family: Items, sources: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Of an item's copies, a row has a value in at most one."""
    is_first = np.diff(sources, prepend=-1) > 0
    gaps, values = family.patterns(table), table.reshape(len(table), len(sources), -1)
    gathered = values[:, is_first]
    for j in np.flatnonzero(~is_first):
        np.copyto(gathered[:, sources[j]], values[:, j], where=~gaps[:, j, None])
    return gathered.reshape(len(table), -1)
