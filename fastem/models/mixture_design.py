"""A mixture once its faces or items are known."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem.engine.components import Components
from fastem.engine.rows import Rows
from fastem.engine.sampling import Categorical
from fastem.inference.design import Design
from fastem.inference.outcomes import Outcomes
from fastem.inference.row_sample import RowSample
from fastem.inputs.chunks import as_chunks
from fastem.inputs.layout import PADDING, Layout
from fastem.inputs.table import Table
from fastem.models.scoring import Pick, score_table, warn_impossible
from fastem.models.simulation import Sampler
from fastem.plots import plot_profiles

MOST_PARAMETERS = 2_000_000


class MixtureDesign(Components, Design):
    """`categories` has the shape of one component's `probs`, and numbers its entries across all items."""

    def __init__(self, model: Any, outcomes: Outcomes, sizes: np.ndarray, categories: np.ndarray) -> None:
        n = self.n_components = model.n_components
        self.outcomes, self.sizes = outcomes, sizes
        if n * sizes.sum() > MOST_PARAMETERS:
            raise ValueError(f"the model has {n * sizes.sum():,} probabilities; the limit is {MOST_PARAMETERS:,}")
        components, item = np.arange(n), np.arange(len(sizes)).repeat(sizes)
        simplex = np.append(np.zeros(n, int), 1 + n * item[:, None] + components)
        index = {"weights": components, "probs": self.places_of(categories)}
        Design.__init__(self, model, Layout(index, simplex, model.fixed, model.pseudocount))

    def places_of(self, categories: np.ndarray) -> np.ndarray:
        """The places in the vector of these categories: (components, *categories.shape)."""
        places = np.add.outer(np.arange(self.n_components), self.n_components * (1 + categories))
        return np.where(categories == PADDING, PADDING, places)

    def places_of_other(self, other: Design) -> np.ndarray | None:
        same = (
            type(other) is type(self)
            and other.space.size == self.space.size
            and other.n_components == self.n_components
        )
        return np.arange(self.space.size) if same else None

    def overparameterised(self, data: Rows) -> np.ndarray:
        if self.space.pseudocount or data.has_labels:
            return super().overparameterised(data)
        return self.outcomes.too_few_for(self.space.n_params, data)

    def sample(self, data: Any) -> RowSample:
        if not isinstance(data, Rows):
            raise ValueError(
                "this needs the distinct rows in memory, but the fit left them in chunks. Fit a NumPy array"
            )
        return RowSample(self.outcomes, data, self.matrices(self.space.fixed))

    def feature_names(self) -> dict[str, list]:
        """Columns that name each category, if the parameters' own names will not do."""
        return {}

    def table(self, estimates: dict[str, np.ndarray]) -> dict[str, Any]:
        columns, n = super().table(estimates), self.n_components
        names = {key: [""] * n + list(map(str, each)) * n for key, each in self.feature_names().items()}
        return {"parameter": columns.pop("parameter"), **names, **columns}

    def plot(self, theta: np.ndarray, data: Any, ax: Any) -> Any:
        fitted, item = self.matrices(theta), np.arange(len(self.sizes)).repeat(self.sizes)
        names = np.array([": ".join(map(str, parts)) for parts in zip(*self.feature_names().values(), strict=True)])
        if len(self.sizes) > 1 and (self.sizes == 2).all():  # one category tells the other
            return plot_profiles(ax, names[1::2].tolist(), 0 * self.sizes, fitted[0], fitted[2::2].T)
        return plot_profiles(ax, names.tolist(), item, fitted[0], fitted[1:].T)

    @abstractmethod
    def new_table(self, *data: Any, **keywords: Any) -> Table:
        """Other data of the same shape, given as to `fit`."""

    def chunk_table(self, sample_weight: Any, labels: Any, **data: Any) -> Table:
        return self.new_table(**data).annotated(sample_weight, labels, self.n_components)

    def _score(self, data: dict[str, Any], theta: np.ndarray, pick: Pick) -> tuple[np.ndarray, int]:
        return score_table(self.new_table(**data), theta, self.n_components, pick)

    def row_scores(self, theta: np.ndarray, pick: Pick, *data: Any, **keywords: Any) -> np.ndarray:
        arguments = dict(inspect.signature(self.new_table).bind(*data, **keywords).arguments)
        chunked = as_chunks(arguments, None)
        parts = (
            [self._score(arguments, theta, pick)] if chunked is None else chunked[0].gather(self._score, theta, pick)
        )
        warn_impossible(sum(n_impossible for _, n_impossible in parts))
        return parts[0][0] if len(parts) == 1 else np.concatenate([answers for answers, _ in parts])

    def as_data(self, values: np.ndarray) -> np.ndarray:
        """Rows of values as `simulate` returns them by default."""
        return values.astype(np.int32 if values.max() < 2**31 else np.int64)

    def sampler(self, theta: np.ndarray, patterns: Callable[[slice], np.ndarray], convert: Callable) -> Sampler:
        fitted = self.matrices(theta)
        components, draw_values = Categorical(fitted[0]), self.outcomes.drawer(fitted[1:])

        def draw(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
            labels = components.draw(rows.stop - rows.start, rng)
            return convert(draw_values(labels, patterns(rows), rng)), lambda: labels

        return draw
