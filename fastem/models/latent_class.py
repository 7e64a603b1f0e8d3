"""Latent classes: a mixture of independent categorical items, any of which may be missing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.engine.workers import Workers
from fastem.inference.design import Design
from fastem.inference.outcomes import Items
from fastem.inputs.categories import Categories, Survey, check_categories, check_found, check_missing, in_order
from fastem.inputs.checks import NothingToFitError, Seed, holds
from fastem.inputs.chunks import Chunks
from fastem.inputs.item_table import ItemTable
from fastem.inputs.layout import PADDING
from fastem.inputs.options import Options
from fastem.inputs.responses import MOST_CATEGORIES, read_responses
from fastem.inputs.table import Table
from fastem.models.base import Expectation
from fastem.models.mixture import Mixture
from fastem.models.mixture_design import MixtureDesign
from fastem.models.scoring import score_table, warn_impossible
from fastem.models.simulation import simulate_rows, simulation_shape
from fastem.results.fit import Fit, Fits
from fastem.results.imputation import Imputation


class Classes(MixtureDesign):
    def __init__(self, model: "LatentClass", categories: Categories, names: list | None = None) -> None:
        sizes = np.array([len(each) for each in categories])
        digits, first = np.arange(sizes.max()), np.cumsum(sizes) - sizes
        super().__init__(
            model, Items(sizes), sizes, np.where(digits < sizes[:, None], first[:, None] + digits, PADDING)
        )
        self.categories: Categories = categories
        self.items: tuple = tuple(range(len(sizes)) if names is None else names)

    def table_of(self, survey: Survey) -> ItemTable:
        responses = survey.responses
        return ItemTable(responses.stack, responses.raw, self.sizes, survey.has_gaps, survey.digits(self.categories))

    def new_table(self, responses: Any) -> ItemTable:
        return self.table_of(self.model._survey(responses, wanted=self.items))

    def chunk_table(self, sample_weight: Any, labels: Any, **data: Any) -> Table:
        survey = self.model._survey(data["responses"], sample_weight)
        return self.table_of(survey).annotated(sample_weight, labels, self.n_components)

    def places_of_other(self, other: Design) -> np.ndarray | None:
        if not isinstance(other, Classes) or (other.n_components, len(other.sizes)) != (
            self.n_components,
            len(self.sizes),
        ):
            return None
        number = {
            pair: i for i, pair in enumerate((j, value) for j, own in enumerate(self.categories) for value in own)
        }
        theirs = [number.get((j, value), PADDING) for j, own in enumerate(other.categories) for value in own]
        return (
            None if PADDING in theirs else np.append(np.arange(self.n_components), self.places_of(np.array(theirs)).T)
        )

    def labeller(self, dtype: Any) -> tuple[Callable[[np.ndarray], np.ndarray], Any]:
        """From digits to categories, and the type of those: `dtype` if it holds them all."""
        if all(own == tuple(range(len(own))) for own in self.categories):
            return np.asarray, dtype
        values = np.array([own + own[:1] * (self.sizes.max() - len(own)) for own in self.categories], object)
        if all(isinstance(value, int) and abs(value) < 2**53 for value in values.flat):
            narrow = values.astype(np.int64).astype(dtype)
            values = narrow if (narrow == values).all() else values
        return lambda digits: values[np.arange(len(values)), digits], values.dtype

    def as_data(self, values: np.ndarray) -> np.ndarray:
        label, dtype = self.labeller(np.int32)
        return label(values).astype(dtype)

    def feature_names(self) -> dict[str, list]:
        items = [item for item, own in zip(self.items, self.categories, strict=True) for _ in own]
        return {"item": items, "category": [category for own in self.categories for category in own]}

    def impute(self, theta: np.ndarray, responses: Any) -> Imputation:
        table = self.new_table(responses)
        classes, n_impossible = score_table(table, theta, self.n_components, lambda scores: scores[:, :-1])
        warn_impossible(n_impossible)
        rows, items = table.gaps()
        probs = self.layout.to_params(theta)["probs"]
        posterior = sum(classes[rows, k, None] * probs[k, items] for k in range(self.n_components))
        return Imputation(rows, items, np.asarray(posterior), self.items, self.categories)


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

    def _survey(
        self,
        responses: Any,
        sample_weight: Any = None,
        many: bool = False,
        n_threads: int | None = None,
        wanted: tuple | None = None,
    ) -> Survey:
        workers = Workers(n_threads)
        read = read_responses(responses, many, wanted, workers)
        return Survey(read, check_missing(self.missing), read.stack.weights(sample_weight), workers)

    def _read(self, many: bool, n_threads: int | None, **data: Any) -> tuple[Classes, Table]:
        survey = self._survey(data["responses"], data["sample_weight"], many, n_threads)
        names = survey.responses.names
        design = Classes(self, self.categories or check_found(survey.categories(), names), names)
        return design, design.table_of(survey).annotated(data["sample_weight"], data["labels"], self.n_components)

    def _chunk_categories(self, data: dict[str, Any]) -> Categories | None:
        try:
            return self._survey(data["responses"], data["sample_weight"]).categories()
        except NothingToFitError:
            return None

    def _design_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> Classes:
        if self.categories is not None:
            return Classes(self, self.categories)
        found = [each for each in chunks.gather(self._chunk_categories) if each is not None]
        merged = tuple(in_order({value for each in found for value in each[j]}) for j in range(shape[-1]))
        # Surveyed once more, as one small table, for spellings that differ only between chunks.
        examples = np.array(
            [[own[i % len(own)] for own in check_found(merged, None)] for i in range(max(map(len, merged)))], object
        )
        return Classes(self, self._survey(examples).categories())

    def _example_rows(self, design: MixtureDesign, n: int, tosses: Any) -> np.ndarray:
        if tosses is not None:
            raise TypeError("a LatentClass has no tosses")
        return np.zeros((1, len(design.sizes)), np.uint8)

    def fit(self, responses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fit:
        """Find the classes from `responses` (N, J): an array, a list or a data frame.

        `sample_weight` is each row's frequency, and `labels` its known class or -1. The options are `method`,
        `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        return self._fit(Fit, Options(**options), responses=responses, sample_weight=sample_weight, labels=labels)

    def fit_many(self, responses: Any, *, sample_weight: Any = None, labels: Any = None, **options: Any) -> Fits:
        """`fit` for each data set: an array (replicates, N, J), or a list of tables. They share their categories."""
        return self._fit(Fits, Options(**options), responses=responses, sample_weight=sample_weight, labels=labels)

    def e_step(self, params: Any, responses: Any, *, sample_weight: Any = None, labels: Any = None) -> Expectation:
        """The log-likelihood, responsibilities (N, K) and expected counts."""
        try:
            return self._e_step(params, sample_weight, responses=responses, labels=labels)
        except ValueError as error:
            if self.categories is None and str(error).startswith("params['probs']"):
                error.add_note("The categories were taken from responses. If it lacks some, list them in categories=.")
            raise

    def _design_for(self, values: Any, name: str) -> Classes:
        """Without `categories`, they are 0, 1, ... up to each item's last that any class can have."""
        used = (self._probs_of(values, name, 3) != 0).any(axis=0)
        if used.shape[1] > MOST_CATEGORIES:
            raise ValueError(f"{name}['probs'] has {used.shape[1]:,} categories; the limit is {MOST_CATEGORIES}")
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
        design, shape = self._design_for(params, "params"), simulation_shape(n, n_replicates)
        label, dtype = design.labeller(holds(dtype, int(design.sizes.max()) - 1))
        no_gaps = np.zeros((1, len(design.sizes)), bool)
        sampler = design.sampler(design.layout.to_theta(params, "params"), lambda rows: no_gaps, label)
        return simulate_rows(sampler, shape, (len(design.sizes),), dtype, return_labels, seed)
