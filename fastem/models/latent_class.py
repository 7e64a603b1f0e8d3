"""Latent classes: a mixture of independent categorical items, any of which may be missing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.engine.rows import Rows
from fastem.engine.sampling import Categorical
from fastem.engine.workers import Workers
from fastem.inputs.checks import Seed, holds
from fastem.inputs.item_table import Categories, ItemTable, check_categories, check_missing
from fastem.inputs.layout import PADDING
from fastem.inputs.options import Options
from fastem.inputs.responses import MOST_CATEGORIES, read_responses
from fastem.kernels.draws import draw_items
from fastem.models.base import Expectation
from fastem.models.mixture import Mixture, MixtureDesign, Sampler, simulate_rows, simulation_shape
from fastem.results.fit import Fit, Fits
from fastem.results.imputation import Imputation


class Classes(MixtureDesign):
    def __init__(self, model: "LatentClass", categories: Categories, names: list | None = None) -> None:
        sizes = np.array([len(each) for each in categories])
        digits = np.arange(sizes.max())
        super().__init__(
            model,
            sizes,
            np.where(digits < sizes[:, None], (np.cumsum(sizes) - sizes)[:, None] + digits, PADDING),
        )
        self.categories, self._names = categories, names
        self.items = tuple(range(len(sizes)) if names is None else names)

    def new_table(self, responses: Any) -> ItemTable:
        workers = Workers()
        read = read_responses(responses, False, self._names, workers)
        return ItemTable(read, self.categories, check_missing(self.model.missing), None, workers)

    def freedom(self, data: Rows) -> int:
        return math.prod(np.sort(self.sizes)[-64:].tolist()) - 1

    def feature_names(self) -> dict[str, list]:
        items = [item for item, own in zip(self.items, self.categories, strict=True) for _ in own]
        return {"item": items, "category": [category for own in self.categories for category in own]}

    def impute(self, theta: np.ndarray, responses: Any) -> Imputation:
        table = self.new_table(responses)
        classes = self.score_table(theta, table, lambda scores: scores[:, :-1], warns=True)
        rows, items = table.gaps()
        probs = self.layout.to_params(theta)["probs"]
        posterior = sum(classes[rows, k, None] * probs[k, items] for k in range(self.n_components))
        return Imputation(rows, items, np.asarray(posterior), self.items, self.categories)

    def draw_digits(self, theta: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each item's category for rows of these classes."""
        cumulative = self.layout.to_params(theta)["probs"].cumsum(axis=2)
        limits = (cumulative[..., :-1] / cumulative[..., -1:] * 2.0**63).astype(np.uint64)
        digits = np.empty((len(labels), len(self.sizes)), np.uint8)
        draw_items(rng.bit_generator.random_raw(digits.shape), labels, limits, digits)
        return digits

    def sampler(self, theta: np.ndarray, values: np.ndarray | None) -> Sampler:
        """`values[j, digit]` replaces a digit, if given."""
        classes = Categorical(self.matrices(theta)[0])

        def answer(rows: slice, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
            labels = classes.draw(rows.stop - rows.start, rng)
            digits = self.draw_digits(theta, labels, rng)
            return digits if values is None else values[np.arange(len(values)), digits], lambda: labels

        return answer


@dataclass(frozen=True, repr=False, eq=False)
class LatentClass(Mixture):
    """Rows of categorical items, independent within each of `n_components` unknown classes.

    An item's categories are its distinct values, sorted, or `categories=`, a list for each item. NaN, None,
    null, a masked entry, a blank string and `missing=` are gaps; a row with gaps is used, never dropped.
    `params` has "weights" (K,) and "probs" (K, J, C), zero past an item's own categories. `fixed=` holds
    values constant (NaN stays free), and `pseudocount=` is added to every expected count.
    """

    categories: Any = None
    missing: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        markers = check_missing(self.missing)
        self._set("missing", markers[0] if len(markers) == 1 else markers or None)
        if self.categories is not None:
            self._set("categories", check_categories(self.categories, markers))

    def _read(
        self, responses: Any, many: bool, sample_weight: Any, labels: Any, workers: Workers
    ) -> tuple[Classes, ItemTable]:
        read = read_responses(responses, many, None, workers)
        table = ItemTable(
            read, self.categories, check_missing(self.missing), read.stack.weights(sample_weight), workers
        )
        table.labels = read.stack.labels(labels, self.n_components)
        return Classes(self, table.categories, table.names), table

    def fit(self, responses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fit:
        """Find the classes from `responses` (N, J): an array, a list or a data frame.

        `sample_weight` is each row's frequency, and `labels` its known class or -1. The options are `method`,
        `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        checked = Options(**options)
        return self._fit(
            Fit, *self._read(responses, False, sample_weight, labels, Workers(checked.n_threads)), checked
        )

    def fit_many(
        self, responses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any
    ) -> Fits:
        """`fit` for each data set: an array (replicates, N, J), or a list of tables. They share one set of categories."""
        checked = Options(**options)
        return self._fit(
            Fits, *self._read(responses, True, sample_weight, labels, Workers(checked.n_threads)), checked
        )

    def e_step(
        self, params: Any, responses: Any, *, sample_weight: Any = None, labels: Any = None
    ) -> Expectation:
        """The log-likelihood, responsibilities (N, K) and expected counts."""
        return self._e_step(params, *self._read(responses, False, sample_weight, labels, Workers()))

    def m_step(self, counts: Any) -> dict[str, np.ndarray]:
        """The parameters that make `e_step`'s expected counts likeliest."""
        return self._design_for(counts, "counts").maximise(counts)

    def _design_for(self, values: Any, name: str) -> Classes:
        """Without `categories`, they are 0, 1, ... up to each item's last that any class can have."""
        used = (self._probs_of(values, name, 3) != 0).any(axis=0)
        if used.shape[1] > MOST_CATEGORIES:
            raise ValueError(
                f"{name}['probs'] has {used.shape[1]:,} categories; the limit is {MOST_CATEGORIES}"
            )
        sizes = used.shape[1] - used[:, ::-1].argmax(axis=1)
        if sizes.max() < used.shape[1]:
            sizes[:] = used.shape[1]
        return Classes(self, self.categories or tuple(tuple(range(size)) for size in sizes))

    def simulate(
        self,
        params: Any,
        n: int,
        *,
        n_replicates: int | None = None,
        dtype: Any = np.int32,
        return_labels: bool = False,
        seed: Seed = None,
    ) -> Any:
        """`n` rows, (n, J) or (n_replicates, n, J), and with `return_labels` also their classes.

        The entries are the model's `categories` (as objects, unless `dtype` holds them all), or else 0, 1, ...
        """
        design, values = self._design_for(params, "params"), None
        dtype = holds(dtype, int(design.sizes.max()) - 1)
        if self.categories is not None:
            values = np.array(
                [own + own[:1] * (design.sizes.max() - len(own)) for own in self.categories], object
            )
            if all(isinstance(value, int) and abs(value) < 2**53 for value in values.flat):
                narrow = values.astype(np.int64).astype(dtype)
                values = narrow if (narrow == values).all() else values
            dtype = values.dtype
        sampler = design.sampler(design.layout.to_theta(params, "params"), values)
        return simulate_rows(
            sampler, simulation_shape(n, n_replicates), (len(design.sizes),), dtype, return_labels, seed
        )
