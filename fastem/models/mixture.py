"""What the mixtures share: the way from their data to a fit, an E step, a simulation or a study."""

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from fastem.hints import Floats, ParamsLike
from fastem.inputs.checks import brief, numeric, whole_number
from fastem.inputs.chunks import Chunks, as_chunks, is_dask, is_lazy, loaded_arguments
from fastem.inputs.lazy_sets import LazySets
from fastem.mixture.annotations import Annotations
from fastem.mixture.chunk_annotations import Findings, read_by_chunk, read_in_memory
from fastem.mixture.chunked import reduce_chunks
from fastem.mixture.compress import as_they_are, rows_to_fit
from fastem.mixture.designs import implied_membership, is_designed, orthonormal, read_design, triangular_factor
from fastem.mixture.labels import read_labels
from fastem.mixture.membership import POOLED, Columns, Logit, Membership, membership_of
from fastem.mixture.problem import ROW_KEYWORDS, MixtureProblem
from fastem.mixture.reader import RowReader
from fastem.mixture.rows import Rows
from fastem.mixture.scoring import score_rows
from fastem.mixture.simulation import simulation_stack
from fastem.mixture.strata import Strata
from fastem.mixture.weights import needs_all_rows, settled_weight_type, weight_type_of_chunks
from fastem.models.base import AnyResult, Expectation, Model, fit_parts
from fastem.parallel.workers import Workers
from fastem.results.params import Params
from fastem.results.status import warn_impossible
from fastem.search.solve import ImpossibleDataError
from fastem.simd.elementary import LEAST_POSSIBLE
from fastem.solver.layout import Named, shape_behind
from fastem.solver.options import Options, weight_type_of
from fastem.solver.problem import Problem
from fastem.solver.protocol import COUNTS, LOGLIK

MOST_COMPONENTS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Mixture(Model):
    """Within, a call's data travel as a dict: the family's own, then the ROW_KEYWORDS."""

    n_components: int
    equal: ParamsLike | None = field(default=None, kw_only=True)

    _family: ClassVar[Any]  # its kind of `MixtureProblem`, made from a model and a shape

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("n_components", whole_number(self.n_components, "n_components", 1, MOST_COMPONENTS))
        if self.equal is not None:
            if not isinstance(self.equal, Mapping) or set(self.equal) - {self._family.key}:
                raise TypeError(f"equal must be a dict with the key {self._family.key!r}, not {brief(self.equal)}")
            self._set("equal", Params(copy.deepcopy(dict(self.equal))) or None)

    @property
    def _markers(self) -> tuple:
        """What marks a gap in any column."""
        return ()

    def _read_values(self, many: bool, n_threads: int | None, data: dict[str, Any]) -> tuple[dict[str, Any], RowReader]:
        """The family's part of the problem's shape, and a reader of the values alone."""
        raise NotImplementedError

    def _shape_of_chunks(
        self, chunks: Chunks | LazySets, shape: tuple[int, ...], data: dict[str, Any], many: bool
    ) -> dict[str, Any]:
        raise NotImplementedError

    def _shape_for(self, values: Any, name: str) -> dict[str, Any]:
        """The family's part of the shape that parameters or expected counts imply."""
        raise NotImplementedError

    def _problem_of(self, shape: Mapping[str, Any]) -> MixtureProblem:
        return self._family(self, shape)

    def _known_shape(self, values: Any) -> dict[str, Any] | None:
        """That of the fit, or E step, that these parameters or counts came from."""
        return shape_behind(values, self._family)

    def _problem_for(self, values: Any, name: str, membership: Membership = POOLED) -> MixtureProblem:
        """The problem that parameters or expected counts imply, with the membership of any rows that are given."""
        if (shape := self._known_shape(values)) is None:
            if not isinstance(values, Mapping):
                raise TypeError(f"{name} must be a dict keyed like params, not {brief(values)}")
            values = {**(self.fixed or {}), **values}
            membership = membership if membership.n_terms else implied_membership(values, name)
            shape = {**self._shape_for(values, name), **membership.shape()}
        return self._problem_of(shape)

    def _problem_with(self, own_shape: Mapping[str, Any], found: Findings) -> MixtureProblem:
        names = {"components": found.names} if found.names else {}
        shape, source = {**own_shape, **found.membership.shape(), **names}, shape_behind(self.fixed, self._family)
        if source is None or membership_of(source).keyword != found.membership.keyword:
            return self._problem_of(shape)
        # A fit's `params` are held: they know their columns, which these data may have in another order.
        in_order = replace(self, fixed=None)._problem_of(shape).in_own_order(self.fixed)
        return replace(self, fixed=dict(in_order))._problem_of(shape)

    def _read(
        self, many: bool, n_threads: int | None, data: dict[str, Any], to_fit: bool
    ) -> tuple[MixtureProblem, RowReader, list[str]]:
        """With any cautions about the rows."""
        shape, reader = self._read_values(many, n_threads, data)
        stack, reader.weights = reader.stack, reader.stack.weights(data.get("sample_weight"))
        learnt = read_design(data, stack, self._markers)
        labels = read_labels(data["labels"], stack, self.n_components, self._markers)
        membership = learnt.to_fit(reader.weights) if to_fit else learnt.membership
        reader.annotations = Annotations.of(stack.n_rows, labels.codes, membership, learnt.design)
        found = Findings(membership, labels.names, [*reader.cautions, *learnt.cautions, *labels.cautions])
        return self._problem_with(shape, found), reader, found.cautions

    def _fit(self, result: type[AnyResult], keywords: Mapping[str, Any], **data: Any) -> AnyResult:
        options = Options.of(keywords)
        data = loaded_arguments(data | {name: keywords.get(name) for name in ROW_KEYWORDS})
        values = next(iter(data.values()))
        if result._many and is_dask(values):
            return self._fit_lazy_sets(result, options, keywords, data)
        if is_lazy(values) and not result._many and not needs_all_rows(keywords, len(values)):
            return self._fit_chunks(result, options, keywords, data)
        problem, reader, cautions = self._read(result._many, options.n_threads, data, to_fit=True)
        if cautions or options.has_weights:
            options = options._replace(weight_type=settled_weight_type(keywords, reader), cautions=tuple(cautions))
        prepare = functools.partial(rows_to_fit, reader, options.weight_type)
        stack = reader.stack
        size = stack.n_sets, stack.n_rows * _row_size(reader)
        try:
            return fit_parts(result, problem, prepare, size, options, keywords)
        except ImpossibleDataError as error:
            impossible, _ = score_rows(
                reader, problem.space.centre, self.n_components, lambda scores: np.isinf(scores[:, -1])
            )
            row = stack.locator()(
                int((impossible if reader.weights is None else impossible & (reader.weights > 0)).argmax())
            )
            raise ValueError(f"{error}: no component can produce {row} of {stack.name}") from None

    def _fit_chunks(
        self, result: type[AnyResult], options: Options, keywords: Mapping[str, Any], data: dict[str, Any]
    ) -> AnyResult:
        data, found = read_in_memory(data, False, self.n_components, self._markers)
        chunks, shape = as_chunks(data, options.n_threads)
        problem, options = self._read_chunks(chunks, shape, data, found, options, keywords)
        reduced = reduce_chunks(problem, chunks, shape[0], problem.data_names[0])
        return fit_parts(result, problem, lambda *part: reduced, (1, 1), options, keywords)

    def _read_chunks(
        self,
        chunks: Chunks | LazySets,
        shape: tuple[int, ...],
        data: dict[str, Any],
        found: Findings,
        options: Options,
        keywords: Mapping[str, Any],
    ) -> tuple[MixtureProblem, Options]:
        """The problem, and the options with the type of any weights settled."""
        many = isinstance(chunks, LazySets)
        own_shape = self._shape_of_chunks(chunks, shape, data, many)
        found = read_by_chunk(chunks, data, found, self.n_components, self._markers)
        problem, options = self._problem_with(own_shape, found), options._replace(cautions=tuple(found.cautions))
        if options.has_weights and keywords.get("weight_type") is None:
            options = options._replace(weight_type=weight_type_of_chunks(chunks, problem))
        return problem, options

    def _fit_lazy_sets(
        self, result: type[AnyResult], options: Options, keywords: Mapping[str, Any], data: dict[str, Any]
    ) -> AnyResult:
        data, found = read_in_memory(data, True, self.n_components, self._markers)
        sets = LazySets(data)
        problem, options = self._read_chunks(sets, sets.shape, data, found, options, keywords)

        def reduce(arguments: dict[str, Any], workers: Workers) -> Rows:
            reader = problem.read(arguments, many=True)
            return rows_to_fit(reader, options.weight_type, slice(0, reader.stack.n_sets), workers)

        size = (
            sets.shape[0],
            math.prod(sets.shape[:2])
            * sets.named(slice(0, 1), lambda first: _row_size(problem.read(first, many=True))),
        )
        return fit_parts(
            result, problem, lambda part, workers: sets.named(part, reduce, workers), size, options, keywords
        )

    def _e_step(self, params: ParamsLike, keywords: Mapping[str, Any], **data: Any) -> Expectation:
        data = loaded_arguments(data | {name: keywords.get(name) for name in ROW_KEYWORDS})
        weights = data.pop("sample_weight")  # a row without weight is scored too
        if (shape := self._known_shape(params)) is None:
            problem, reader, _ = self._read(False, None, data, to_fit=False)
        else:
            problem = self._problem_of(shape)
            reader = problem.read(data)
        reader.weights = reader.stack.weights(weights)
        params = problem.in_own_order(params)
        theta, workers = problem.layout.to_theta(params, "params"), Workers()
        scores, (n_impossible, _) = score_rows(reader, theta, self.n_components, lambda scores: scores[:, :-1])
        warn_impossible(n_impossible)
        rows = rows_to_fit(reader, weight_type_of(keywords), slice(0, 1), workers)
        statistics = rows.expect(theta[None], np.zeros(1, np.int64), workers)[0]
        loglik, expected = float(statistics[LOGLIK] + rows.constants[0]), np.append(statistics[COUNTS:], 0)
        if isinstance(problem.membership, Logit):
            gradient = problem.membership_rows(expected[:-1])
            gradient[:] = problem.membership.pass_matrix.T @ gradient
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

    def _profiles_of(self, values: Mapping[str, Any], name: str, *axes: str) -> np.ndarray:
        """values["probs"] or ["rates"], from which a model learns its columns. It has one of the `axes`."""
        key = self._family.key
        if key not in values:
            raise ValueError(f"{name} lacks {key!r}")
        profiles = numeric(values[key], f"{name}[{key!r}]")
        if not profiles.size or all(profiles.ndim != len(each.split(", ")) for each in axes):
            shapes = " or ".join(f"({each})" for each in axes)
            raise ValueError(f"{name}[{key!r}] must have shape {shapes}, not {profiles.shape}")
        return profiles

    def _to_draw(
        self, params: Any, name: str, shape: tuple[int, ...], keywords: Mapping[str, Any]
    ) -> tuple[MixtureProblem, np.ndarray, Columns | None]:
        """The problem, its vector and the design, for rows of this `simulation_shape`."""
        stack, keywords = simulation_stack(shape), loaded_arguments({"n": None, **keywords})
        if self._known_shape(params) is None and is_designed(keywords):
            membership, design, *_ = read_design(keywords, stack)
            problem = self._problem_for(params, name, membership)
        else:
            problem = self._problem_for(params, name)
            design = problem.membership.design_in(keywords, stack)
        return problem, problem.layout.to_theta(problem.in_own_order(params), name), design

    def _truth(self, truth: Any) -> tuple[Problem, np.ndarray]:
        problem = self._problem_for(truth, "truth")
        return problem, problem.layout.to_theta(problem.in_own_order(truth), "truth")

    def _condition(self, truth: Any, n: Any, keywords: Mapping[str, Any]) -> tuple:
        n = whole_number(n, "n")
        problem, theta, design = self._to_draw(truth, "truth", (n,), keywords)
        for name in keywords.keys() - {problem.pattern_keyword, *ROW_KEYWORDS}:
            raise TypeError(f"a {type(self).__name__} has no {name}")
        example = problem.example_rows(n, keywords)
        example = example if design is None else np.broadcast_to(example, (n, example.shape[1]))
        if isinstance(problem.membership, Logit) and design is not None:
            logit = orthonormal(problem.membership, [triangular_factor(design, None)])
            problem = self._problem_of({**problem.shape(), **logit.shape()})
        annotations = Annotations.of(len(example), None, problem.membership, design)
        reader = problem.reader(example, annotations, weights=np.full(len(example), n / len(example)))
        rows = as_they_are(reader, reader.stack.bounds, Workers(1))
        # Replicates come stratum by stratum; this puts each row where its tosses are.
        order = (
            np.argsort(np.argsort(Strata.of(problem, rows).of_row, kind="stable")) if len(example) > 1 else slice(None)
        )
        return problem, theta, (n,), problem.simulator(rows, theta), functools.partial(_as_data, problem, order)


def _as_data(problem: MixtureProblem, order: Any, raw: np.ndarray) -> np.ndarray:
    return problem.as_data(raw[:, order])


def _row_size(reader: RowReader) -> int:
    return len(reader.radices) + 8 * reader.annotations.membership.n_terms
