"""What the three mixtures share: the way from a reader to a fit, an E step or a study."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastem.hints import Floats, ParamsLike
from fastem.inputs.checks import brief, has_fractions, numeric, whole_number
from fastem.inputs.chunks import Chunks, as_chunks
from fastem.inputs.frames import check_alignment
from fastem.models.base import AnyResult, Expectation, Model, fit_parts
from fastem.models.mixture.chunked import reduce_chunks
from fastem.models.mixture.compress import as_they_are, compress, survey_rows
from fastem.models.mixture.problem import MixtureProblem
from fastem.models.mixture.reader import RowReader
from fastem.models.mixture.scoring import score_rows, warn_impossible
from fastem.models.mixture.strata import Strata
from fastem.parallel.workers import Workers
from fastem.simd.elementary import LEAST_POSSIBLE
from fastem.solver.layout import Named
from fastem.solver.options import AMBIGUOUS, SAMPLING, Options, weight_type_of
from fastem.solver.protocol import COUNTS, LOGLIK
from fastem.solver.solve import ImpossibleDataError

MOST_COMPONENTS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Mixture(Model):
    """Within, a call's data travel as a dict: the family's own, then `sample_weight` and `labels`."""

    n_components: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("n_components", whole_number(self.n_components, "n_components", 1, MOST_COMPONENTS))

    def _read(self, many: bool, n_threads: int | None, data: dict[str, Any]) -> tuple[MixtureProblem, RowReader]:
        raise NotImplementedError

    def _problem_of_chunks(self, chunks: Chunks, shape: tuple[int, ...]) -> MixtureProblem:
        raise NotImplementedError

    def _problem_for(self, values: Any, name: str) -> MixtureProblem:
        """The problem that parameters or expected counts imply."""
        raise NotImplementedError

    def _known_problem(self, values: Any) -> MixtureProblem | None:
        """That of the fit, or E step, that these parameters or counts came from."""
        return None

    def _fit(self, result: type[AnyResult], keywords: Mapping[str, Any], **data: Any) -> AnyResult:
        options = Options.of(keywords)
        data |= {name: keywords.get(name) for name in ("sample_weight", "labels")}
        check_alignment(data)
        is_unsaid = data["sample_weight"] is not None and keywords.get("weight_type") is None
        if not result._many and options.weight_type != SAMPLING and (chunked := as_chunks(data, options.n_threads)):
            problem = self._problem_of_chunks(*chunked)
            reduced = reduce_chunks(problem, chunked[0], chunked[1][0], problem.data_names[0])
            if is_unsaid and any(
                chunked[0].gather(lambda chunk: has_fractions(numeric(chunk["sample_weight"], "sample_weight")))
            ):
                options = options._replace(weight_type=AMBIGUOUS)
            return fit_parts(result, problem, lambda *part: reduced, (1, 1), options, keywords)

        problem, reader = self._read(result._many, options.n_threads, data)
        if is_unsaid and reader.weights is not None and has_fractions(reader.weights):
            options = options._replace(weight_type=AMBIGUOUS)
        prepare = functools.partial(survey_rows if options.weight_type == SAMPLING else compress, reader)
        stack = reader.stack
        size = stack.n_sets, stack.n_rows * len(reader.radices)
        try:
            return fit_parts(result, problem, prepare, size, options, keywords)
        except ImpossibleDataError as error:
            anywhere = problem.space.normalise(np.ones(problem.space.size))
            impossible, _ = score_rows(reader, anywhere, self.n_components, lambda scores: np.isinf(scores[:, -1]))
            row = stack.locator()(
                int((impossible if reader.weights is None else impossible & (reader.weights > 0)).argmax())
            )
            raise ValueError(f"{error}: no component can produce {row} of {stack.name}") from None

    def _e_step(self, params: ParamsLike, keywords: Mapping[str, Any], **data: Any) -> Expectation:
        weight_type_of(keywords)
        check_alignment({**data, **keywords})
        data["labels"] = keywords.get("labels")
        if (problem := self._known_problem(params)) is None:
            problem, reader = self._read(False, None, data)
        else:
            reader = problem.new_reader(data).annotated(data, self.n_components)
        reader.weights = reader.stack.weights(keywords.get("sample_weight"))  # a row without weight is scored too
        params = problem.in_own_order(params)
        theta, workers = problem.layout.to_theta(params, "params"), Workers()
        scores, n_impossible = score_rows(reader, theta, self.n_components, lambda scores: scores[:, :-1])
        warn_impossible(n_impossible)
        rows = compress(reader, slice(0, 1), workers)
        statistics = rows.expect(theta[None], np.zeros(1, np.int64), workers)[0]
        loglik, expected = float(statistics[LOGLIK] + rows.constants[0]), np.append(statistics[COUNTS:], 0)
        if loglik < LEAST_POSSIBLE:
            loglik, expected = -np.inf, expected * np.nan
        counts: Named[Floats] = Named({key: expected[places] for key, places in problem.count_places.items()})
        return Expectation(loglik, scores, problem.with_names(counts))

    def m_step(self, counts: ParamsLike) -> dict[str, Floats]:
        """One M step.

        Parameters
        ----------
        counts : dict
            Expected counts, as `e_step` gives them.

        Returns
        -------
        dict
            The parameters that make those counts likeliest.
        """
        return self._problem_for(counts, "counts").maximise(counts)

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

    def _condition(self, truth: Any, n: Any, tosses: Any) -> tuple:
        problem, n = self._problem_for(truth, "truth"), whole_number(n, "n")
        theta, example = problem.layout.to_theta(truth, "truth"), problem.example_rows(n, tosses)
        reader = problem.reader(example, weights=np.full(len(example), n / len(example)))
        rows = as_they_are(reader, reader.stack.bounds, Workers(1))
        # Replicates come stratum by stratum; this puts each row where its tosses are.
        order = (
            np.argsort(np.argsort(Strata.of(problem, rows).of_row, kind="stable")) if len(example) > 1 else slice(None)
        )
        return problem, theta, (n,), problem.simulator(rows, theta), functools.partial(_as_data, problem, order)


def _as_data(problem: MixtureProblem, order: Any, raw: np.ndarray) -> np.ndarray:
    return problem.as_data(raw[:, order])
