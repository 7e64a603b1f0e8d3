"""What the three mixtures share: fitting a table, single steps, scoring rows and simulating."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.engine.components import Components
from fastem.engine.rows import NO_BOUNDS, NO_FREQUENCIES, Rows, as_columns
from fastem.engine.sampling import stream
from fastem.engine.workers import Workers, spans
from fastem.inference.design import Design
from fastem.inputs.checks import Seed, brief, check_seed, fits_in_memory, flag, numeric, whole_number
from fastem.inputs.compress import as_they_are, compress
from fastem.inputs.layout import PADDING, Layout
from fastem.inputs.options import Options
from fastem.inputs.stack import BLOCK
from fastem.inputs.table import Table
from fastem.kernels.elementary import LOG_ZERO
from fastem.kernels.protocol import COUNTS
from fastem.models.base import AnyResult, Expectation, ImpossibleDataError, Model, Source, fit_source
from fastem.results.status import warn

MOST_COMPONENTS, MOST_PARAMETERS = 1000, 2_000_000

# Draws these rows of a simulation. Returns them, and a function that gives their components.
Sampler = Callable[[slice, np.random.Generator], tuple[np.ndarray, Callable[[], np.ndarray]]]


class MixtureDesign(Components, Design):
    """`categories` has the shape of one component's `probs`, and numbers its entries across all items."""

    def __init__(self, model: "Mixture", sizes: np.ndarray, categories: np.ndarray) -> None:
        n = self.n_components = model.n_components
        self.sizes = sizes
        if n * sizes.sum() > MOST_PARAMETERS:
            raise ValueError(
                f"the model has {n * sizes.sum():,} probabilities; the limit is {MOST_PARAMETERS:,}"
            )
        components = np.arange(n)
        simplex = np.append(
            np.zeros(n, int), 1 + n * np.arange(len(sizes)).repeat(sizes)[:, None] + components
        )
        index = {"weights": components, "probs": self.places_of(categories)}
        Design.__init__(self, model, Layout(index, simplex, model.fixed, model.pseudocount))

    def places_of(self, categories: np.ndarray) -> np.ndarray:
        """The places in the vector of these categories, numbered across items: (components, *categories.shape)."""
        places = np.add.outer(np.arange(self.n_components), self.n_components * (1 + categories))
        return np.where(categories == PADDING, PADDING, places)

    def freedom(self, data: Rows) -> Any:
        """The degrees of freedom of a row's distribution, in all data sets or in each."""
        return self.space.n_params

    def overparameterised(self, data: Rows) -> np.ndarray:
        has_help = self.space.pseudocount or data.label_column is not None
        return np.full(data.n_sets, not has_help and self.freedom(data) < self.space.n_params)

    def feature_names(self) -> dict[str, list]:
        """Columns that name each category, if the parameters' own names will not do."""
        return {}

    def table(self, estimates: dict[str, np.ndarray]) -> dict[str, Any]:
        columns, n = super().table(estimates), self.n_components
        names = {key: [""] * n + list(map(str, each)) * n for key, each in self.feature_names().items()}
        return {"parameter": columns.pop("parameter"), **names, **columns}

    @abstractmethod
    def new_table(self, *data: Any, **keywords: Any) -> Table:
        """Other data of the same shape."""

    def row_scores(self, theta: np.ndarray, pick: Callable, *data: Any, **keywords: Any) -> np.ndarray:
        return self.score_table(theta, self.new_table(*data, **keywords), pick, warns=True)

    def score_table(self, theta: np.ndarray, table: Table, pick: Callable, warns: bool) -> np.ndarray:
        workers, n_rows = Workers(), table.stack.n_rows

        def score(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
            scores = rows.report(theta, workers)
            impossible = scores[:, -1] < 1e-50 * LOG_ZERO
            if (constants := rows.row_constants) is not None:
                scores[:, -1] += constants
            scores[impossible] = np.append(np.full(self.n_components, np.nan), -np.inf)
            return np.ascontiguousarray(pick(scores)), impossible

        # Where few rows are possible, score each once and look the others up.
        known = None
        if table.labels is None and table.n_keys <= min(n_rows // 4, 1 << 16):
            possible = as_columns(table.decode(np.arange(table.n_keys)).T, table.dtype)
            known = score(table.to_rows(possible, NO_FREQUENCIES, NO_BOUNDS, None))
        example = pick(np.zeros((1, self.n_components + 1)))
        fits_in_memory(n_rows * example.nbytes, "the answer")
        answers = np.empty((n_rows, *example.shape[1:]), example.dtype)

        def fill(rows: slice) -> int:
            if known is None:
                answers[rows], impossible = score(
                    as_they_are(table, np.array([rows.start, rows.stop]), workers)
                )
                return int(impossible.sum())
            keys = table.keys(rows)
            if keys.max() >= table.n_keys:
                table.read(rows)  # raises, and names the bad row
            known[0].take(keys, axis=0, out=answers[rows], mode="clip")
            return int(known[1][keys].sum()) if known[1].any() else 0

        size = max(BLOCK // max(self.n_components + 1, len(table.radices)), 1024)
        if (n_impossible := sum(workers.map(fill, spans(n_rows, size)))) and warns:
            message = f"No component can produce {n_impossible:,} of the rows. A pseudocount keeps probabilities off zero."
            warn(message, RuntimeWarning)
        return answers


@dataclass(frozen=True, repr=False, eq=False)
class Mixture(Model):
    n_components: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("n_components", whole_number(self.n_components, "n_components", 1, MOST_COMPONENTS))

    def _annotate(self, table: Table, sample_weight: Any, labels: Any) -> Table:
        table.weights = table.stack.weights(sample_weight)
        table.labels = table.stack.labels(labels, self.n_components)
        return table

    def _fit(
        self, result: type[AnyResult], design: MixtureDesign, table: Table, options: Options
    ) -> AnyResult:
        stack = table.stack
        source = Source(stack.n_sets, stack.n_rows * len(table.radices), lambda *part: compress(table, *part))
        try:
            return fit_source(result, design, source, options)
        except ImpossibleDataError as error:
            anywhere = design.space.normalise(np.ones(design.space.size))
            impossible = design.score_table(
                anywhere, table, lambda scores: np.isinf(scores[:, -1]), warns=False
            )
            row = (impossible if table.weights is None else impossible & (table.weights > 0)).argmax()
            raise ValueError(
                f"{error}: no component can produce {stack.locator()(int(row))} of {stack.name}"
            ) from None

    def _e_step(self, params: Any, design: MixtureDesign, table: Table) -> Expectation:
        theta, workers = design.layout.to_theta(params, "params"), Workers()
        scores = design.score_table(theta, table, lambda scores: scores, warns=True)
        rows = compress(table, slice(0, 1), workers)
        loglik, *_ = statistics = rows.expect(theta[None], np.zeros(1, np.int64), workers)[0]
        if loglik < 1e-50 * LOG_ZERO:
            loglik, statistics = -np.inf, statistics * np.nan
        expected = np.append(statistics[COUNTS:], 0)
        counts = {key: expected[places] for key, places in design.count_places.items()}
        return Expectation(float(loglik + rows.constants[0]), scores[:, :-1], counts)

    def _probs_of(self, values: Any, name: str, ndim: int) -> np.ndarray:
        """values["probs"], from which a model without data learns its faces or items."""
        if not isinstance(values, Mapping):
            raise TypeError(f"{name} must be a dict with the keys 'weights' and 'probs', not {brief(values)}")
        if "probs" not in (values := {**(self.fixed or {}), **values}):
            raise ValueError(f"{name} lacks 'probs'")
        shape = (probs := numeric(values["probs"], f"{name}['probs']")).shape
        if len(shape) != ndim or not all(shape):
            axes = "components, faces" if ndim == 2 else "components, items, categories"
            raise ValueError(f"{name}['probs'] must have shape ({axes}), not {shape}")
        return probs


def simulation_shape(n: Any, n_replicates: Any) -> tuple[int, ...]:
    return (
        *([] if n_replicates is None else [whole_number(n_replicates, "n_replicates")]),
        whole_number(n, "n"),
    )


def simulate_rows(
    sampler: Sampler,
    shape: tuple[int, ...],
    row_shape: tuple[int, ...],
    dtype: Any,
    return_labels: Any,
    seed: Seed,
) -> Any:
    """Fill an array of rows in fixed blocks, each with its own stream, on all cores."""
    n_rows, width, entropy = int(np.prod(shape, dtype=object)), int(np.prod(row_shape)), check_seed(seed)
    fits_in_memory(n_rows * width * np.dtype(dtype).itemsize, "the simulated data")
    data = np.empty((n_rows, *row_shape), dtype)
    labels = np.empty(n_rows, np.int32) if flag(return_labels, "return_labels") else None

    def fill(rows: slice) -> None:
        rng = stream(entropy, rows.start)
        for piece in spans(rows.stop - rows.start, BLOCK // 8 // width):  # these stay in cache
            own = slice(rows.start + piece.start, rows.start + piece.stop)
            data[own], components = sampler(own, rng)
            if labels is not None:
                labels[own] = components()

    Workers().map(fill, spans(n_rows, 2 * BLOCK // width))
    data = data.reshape(*shape, *row_shape)
    return data if labels is None else (data, labels.reshape(shape))
