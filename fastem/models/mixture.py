"""What the three mixtures share: the way from a table to a fit, an E step or a study."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.engine.batches import ImpossibleDataError
from fastem.engine.workers import Workers
from fastem.inputs.checks import brief, numeric, whole_number
from fastem.inputs.chunks import Chunks, as_chunks
from fastem.inputs.compress import as_they_are, compress
from fastem.inputs.options import Options
from fastem.inputs.table import Table
from fastem.kernels.elementary import LEAST_POSSIBLE
from fastem.kernels.protocol import COUNTS, LOGLIK
from fastem.models.base import AnyResult, Expectation, Model, Source, fit_source
from fastem.models.chunked import reduce_chunks
from fastem.models.mixture_design import MixtureDesign
from fastem.models.scoring import score_table, warn_impossible
from fastem.models.simulation import Totals

MOST_COMPONENTS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Mixture(Model):
    """Data travel as keyword arguments: the model's own, then `sample_weight` and `labels`."""

    n_components: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("n_components", whole_number(self.n_components, "n_components", 1, MOST_COMPONENTS))

    def _read(self, many: bool, n_threads: int | None, **data: Any) -> tuple[MixtureDesign, Table]:
        raise NotImplementedError

    def _design_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> MixtureDesign:
        raise NotImplementedError

    def _design_for(self, values: Any, name: str) -> MixtureDesign:
        """The design that parameters or expected counts imply."""
        raise NotImplementedError

    def _fit(self, result: type[AnyResult], options: Options, **data: Any) -> AnyResult:
        if not result._many and (chunked := as_chunks(data, options.n_threads)):
            design = self._design_of_chunks(*chunked)
            reduced = reduce_chunks(design, chunked[0], chunked[1][0], next(iter(data)))
            return fit_source(result, design, Source(1, 1, lambda *part: reduced), options)

        design, table = self._read(result._many, options.n_threads, **data)
        stack = table.stack
        source = Source(stack.n_sets, stack.n_rows * len(table.radices), lambda *part: compress(table, *part))
        try:
            return fit_source(result, design, source, options)
        except ImpossibleDataError as error:
            anywhere = design.space.normalise(np.ones(design.space.size))
            impossible, _ = score_table(table, anywhere, self.n_components, lambda scores: np.isinf(scores[:, -1]))
            row = stack.locator()(
                int((impossible if table.weights is None else impossible & (table.weights > 0)).argmax())
            )
            raise ValueError(f"{error}: no component can produce {row} of {stack.name}") from None

    def _e_step(self, params: Any, sample_weight: Any, **data: Any) -> Expectation:
        design, table = self._read(False, None, sample_weight=None, **data)  # a row without weight is scored too
        table.weights = table.stack.weights(sample_weight)
        theta, workers = design.layout.to_theta(params, "params"), Workers()
        scores, n_impossible = score_table(table, theta, self.n_components, lambda scores: scores[:, :-1])
        warn_impossible(n_impossible)
        rows = compress(table, slice(0, 1), workers)
        statistics = rows.expect(theta[None], np.zeros(1, np.int64), workers)[0]
        loglik, expected = float(statistics[LOGLIK] + rows.constants[0]), np.append(statistics[COUNTS:], 0)
        if loglik < LEAST_POSSIBLE:
            loglik, expected = -np.inf, expected * np.nan
        return Expectation(loglik, scores, {key: expected[places] for key, places in design.count_places.items()})

    def m_step(self, counts: Any) -> dict[str, np.ndarray]:
        """The parameters that make `e_step`'s expected counts likeliest."""
        return self._design_for(counts, "counts").maximise(counts)

    def _probs_of(self, values: Any, name: str, ndim: int) -> np.ndarray:
        """values["probs"], from which a model without data learns its faces or items."""
        if not isinstance(values, Mapping):
            raise TypeError(f"{name} must be a dict with the keys 'weights' and 'probs', not {brief(values)}")
        if "probs" not in (values := {**(self.fixed or {}), **values}):
            raise ValueError(f"{name} lacks 'probs'")
        probs = numeric(values["probs"], f"{name}['probs']")
        if probs.ndim != ndim or not probs.size:
            axes = "components, faces" if ndim == 2 else "components, items, categories"
            raise ValueError(f"{name}['probs'] must have shape ({axes}), not {probs.shape}")
        return probs

    def _example_rows(self, design: MixtureDesign, n: int, tosses: Any) -> np.ndarray:
        """Any rows with a study's patterns: one for all, or one for each."""
        totals = Totals(tosses, (n,))
        patterns = totals.patterns(slice(0, n))
        if not totals.most:
            raise ValueError("tosses is 0 in every row")
        return np.pad(patterns, ((0, 0), (0, design.sizes[0] - 1)))

    def _condition(self, truth: Any, n: Any, tosses: Any) -> tuple:
        design, n = self._design_for(truth, "truth"), whole_number(n, "n")
        theta, example = design.layout.to_theta(truth, "truth"), self._example_rows(design, n, tosses)
        table = design.outcomes.table(example, weights=np.full(len(example), n / len(example)))
        sample = design.sample(as_they_are(table, table.stack.bounds, Workers(1)))
        # Replicates come stratum by stratum; this puts each row where its tosses are.
        order = np.argsort(np.argsort(sample.strata[2], kind="stable")) if len(example) > 1 else slice(None)
        return design, theta, (n,), sample.simulator(theta), functools.partial(_as_data, design, order)


def _as_data(design: MixtureDesign, order: Any, raw: np.ndarray) -> np.ndarray:
    return design.as_data(raw[:, order])
