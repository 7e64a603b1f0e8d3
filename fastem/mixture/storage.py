"""A mixture's data as plain arrays."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import rows_of
from fastem.mixture.reading.parted import PartedRows
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.rows import MixtureData, at_hand
from fastem.problem.params import Shape
from fastem.problem.roles import Storage


class MixtureStorage(Storage[MixtureData]):
    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def shape(self) -> Shape:
        return self._mixture.shape()

    def to_arrays(self, data: MixtureData) -> dict[str, np.ndarray]:
        if isinstance(data, PartedRows):
            gathered = data.gathered()
            return data.facts if gathered is None else self.to_arrays(gathered)
        rows = at_hand(data)
        arrays = {
            _prefix(f) + name: each for f, own in enumerate(rows.values) for name, each in own.to_arrays().items()
        }
        arrays |= {"frequencies": rows.frequencies, "bounds": rows.bounds, **rows.annotations.to_arrays()}
        optional = {"scales": rows.scales, "n_empty": rows.n_empty}
        return arrays | {name: each for name, each in optional.items() if each is not None}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> MixtureData:
        mixture, tables = self._mixture, []
        for f, family in enumerate(mixture.families):
            own = {name.removeprefix(_prefix(f)): each for name, each in arrays.items() if name.startswith(_prefix(f))}
            if (table := family.stored_table(own)) is None:
                return PartedRows(None, dict(arrays), mixture)
            tables.append(table)
        annotations, bounds = Annotations.from_arrays(tables[0].shape[0], arrays, mixture.membership), arrays["bounds"]
        rows = rows_of(mixture, tables, annotations, max(len(bounds) - 1, 1)).reweighted(arrays["frequencies"], bounds)
        return replace(rows, scales=arrays.get("scales"), n_empty=arrays.get("n_empty"))


def _prefix(family: int) -> str:
    return f"family{family}_" if family else ""
