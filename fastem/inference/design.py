"""What results need from a model, beyond what the search does."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastem.engine.problem import Problem
from fastem.inference.sample import Sample
from fastem.inputs.checks import brief, numeric
from fastem.inputs.layout import Layout


class Design(Problem):
    """A model together with the shape of its data: its faces, items or cells."""

    items: tuple | None = None
    categories: tuple | None = None
    has_named_parameters = False  # whether a name means the same in another model

    def __init__(self, model: Any, layout: Layout) -> None:
        self.model, self.layout, self.space = model, layout, layout.space
        self.count_places = layout.index  # where the entries of `e_step`'s counts are in the vector

    def sample(self, data: Any) -> Sample:
        """One data set, as something to resample and test."""
        raise TypeError(f"{type(self.model).__name__} cannot draw replicates")

    def plot(self, theta: np.ndarray, data: Any, ax: Any) -> Any:
        raise TypeError(f"{type(self.model).__name__} has no plot")

    def adopt(self, data: Any) -> Any:
        """Data that were prepared for another model of the same kind."""
        return data

    def places_of_other(self, other: "Design") -> np.ndarray | None:
        """Where each entry of another design's vector is in ours, if it has the same components."""
        return None

    def row_scores(self, theta: np.ndarray, pick: Callable, *data: Any, **keywords: Any) -> np.ndarray:
        """What `pick` makes of new rows' scores: their responsibilities, and last their log-likelihood."""
        raise TypeError(f"{type(self.model).__name__} has no components to predict; e_step shows its split")

    def impute(self, theta: np.ndarray, responses: Any) -> Any:
        raise TypeError(f"only a LatentClass has gaps to impute, not a {type(self.model).__name__}")

    def maximise(self, counts: Any) -> dict[str, Any]:
        """The M step on a user's expected counts."""
        if not isinstance(counts, Mapping) or set(counts) != set(self.count_places):
            raise ValueError(
                f"counts must be a dict with the keys {brief(list(self.count_places))}, as e_step gives it"
            )
        expected = np.zeros(self.space.size + 1)  # the last entry takes any padding
        for key, places in self.count_places.items():
            values = numeric(counts[key], f"counts[{key!r}]").astype(float)
            if values.shape != places.shape:
                raise ValueError(f"counts[{key!r}] must have shape {places.shape}, not {values.shape}")
            if (bad := ~((values >= 0) & (values < 1e300))).any():
                raise ValueError(f"counts[{key!r}] must be finite and not negative, but has {brief(values[bad][0])}")
            expected[places] = values
        return self.layout.to_params(self.space.normalise(expected[:-1] + self.space.pseudocount))

    def table(self, estimates: dict[str, np.ndarray]) -> dict[str, Any]:
        """Columns that name each parameter, then a column for each vector in `estimates`."""
        return {"parameter": self.layout.names, **{key: vector[self.layout.shown] for key, vector in estimates.items()}}
