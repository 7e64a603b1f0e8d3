"""What the mixture models share: the way from their data to a fit, an E step, a simulation or a study."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from fastem.hints import Floats, ParamsLike, Seed, Simulated
from fastem.inputs.checks import brief, numeric, whole_number
from fastem.inputs.chunks import Chunks, as_chunks, is_dask, is_lazy, loaded_arguments
from fastem.inputs.clusters import read_clustering
from fastem.inputs.covariates import Columns
from fastem.inputs.lazy_sets import LazySets
from fastem.inputs.stack import Stack, length_of
from fastem.inputs.units import in_units
from fastem.mixture.analysis.prediction import for_given_rows, row_responsibilities, score_rows
from fastem.mixture.analysis.replicates import study_simulator
from fastem.mixture.family import Family
from fastem.mixture.matching import in_own_order
from fastem.mixture.membership.base import Membership
from fastem.mixture.membership.learning import implied_membership, is_designed, membership_of, read_design
from fastem.mixture.membership.pooled import POOLED
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import (
    ROW_KEYWORDS,
    UNCHUNKED_KEYWORDS,
    for_membership,
    named_arguments,
    needs_memory,
    read,
)
from fastem.mixture.reading.chunk_annotations import Findings, read_by_chunk, read_in_memory
from fastem.mixture.reading.chunked import reduce_chunks
from fastem.mixture.reading.labels import read_labels
from fastem.mixture.reading.parted import PartedRows
from fastem.mixture.reading.weights import needs_all_rows, settled_weight_type, weight_type_of_chunks
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.compress import rows_to_fit
from fastem.mixture.rows.reader import RowReader
from fastem.mixture.rows.rows import Rows
from fastem.mixture.rows.values import ValueReader
from fastem.mixture.settings import MixtureSettings
from fastem.mixture.simulation import SimulatedData, simulate, simulation_shape, simulation_stack
from fastem.mixture.varying import item_families
from fastem.models.base import Condition, Expectation, PublicModel, Truth, fit_parts
from fastem.parallel.workers import Workers
from fastem.problem.options import Keywords, Options, weight_type_of
from fastem.problem.params import Named, Shape, shape_behind
from fastem.problem.replicated import read_first, vectors_of
from fastem.results.base import Result
from fastem.results.status import warn_impossible
from fastem.search.solve import ImpossibleDataError
from fastem.simd.elementary import LEAST_POSSIBLE
from fastem.solver.kinds import GRADIENT
from fastem.solver.protocol import COUNTS, HARD, LOGLIK

_MOST_KEPT, _LARGEST_KEPT = 32, 500  # problems, and the entries of one
_kept: dict[tuple, MixtureProblem] = {}


@dataclass(frozen=True, repr=False, eq=False)
class MixtureModel(MixtureSettings, PublicModel):
    """A model names its families, and tells their shape. A call's `data` are their arguments, then the ROW_KEYWORDS."""

    @abstractmethod
    def _families(self, shape: Shape) -> Sequence[Family]: ...

    @abstractmethod
    def _read_values(self, data: Keywords, many: bool, n_threads: int | None) -> tuple[Shape, Sequence[ValueReader]]:
        """The shape that data to be fitted imply, and a reader for each family."""

    @abstractmethod
    def _shape_of_chunks(self, chunks: Chunks | LazySets, sizes: tuple[int, ...], data: Keywords, many: bool) -> Shape:
        """The same for an array of these sizes that is not in memory."""

    @abstractmethod
    def _shape_for(self, values: Mapping[str, object], name: str) -> Shape:
        """The shape that parameters or expected counts imply."""

    # From a shape to a problem.

    def _mixture_of(self, shape: Shape) -> Mixture:
        return Mixture(self, self._families(shape), membership_of(shape), shape.get("components", ()))

    def _problem_of(self, shape: Shape) -> MixtureProblem:
        """Small ones are kept, or a loop of quick fits would spend much of its time on making them again."""
        settings = id(self) if self.fixed or self.equal else repr(vars(self))  # an array's text may be cut short
        key = type(self), settings, repr(shape)
        if (problem := _kept.get(key)) is None:
            problem = MixtureProblem.of(self._mixture_of(shape))
            if len(_kept) >= _MOST_KEPT:
                _kept.clear()
            if problem.space.size <= _LARGEST_KEPT:
                _kept[key] = problem
        return problem if problem.model is self else replace(problem, model=self)

    def _known_shape(self, values: object) -> Shape | None:
        """That of the fit, or E step, that these parameters or counts came from."""
        return shape_behind(values, self._kind)

    def _problem_for(
        self, values: object, name: str, membership: Membership = POOLED, of_rows: Shape | None = None
    ) -> MixtureProblem:
        """The problem that parameters or expected counts imply, with the membership and shape of any given rows."""
        if (shape := self._known_shape(values)) is not None:
            return self._problem_of({**shape, **(of_rows or {})})
        if not isinstance(values, Mapping):
            raise TypeError(f"{name} must be a dict keyed like params, not {brief(values)}")
        values = {**(self.fixed or {}), **values}
        if not membership.n_terms:
            membership = implied_membership(values, name)
        own = {} if of_rows and "varying" in of_rows else self._shape_for(values, name)
        return self._problem_of({**own, **(of_rows or {}), **membership.shape()})

    def _problem_with(self, own_shape: Shape, found: Findings) -> MixtureProblem:
        shape = {**own_shape, **found.membership.shape()}
        if found.names:
            shape["components"] = found.names
        source = shape_behind(self.fixed, self._kind)
        if source is None or membership_of(source).keyword != found.membership.keyword:
            return self._problem_of(shape)
        # A fit's `params` are held: they know their columns, which these data may have in another order.
        in_order = in_own_order(replace(self, fixed=None)._mixture_of(shape), self.fixed)
        assert isinstance(in_order, Mapping)
        return replace(self, fixed=dict(in_order))._problem_of(shape)

    # Fitting.

    def _read(
        self, data: Keywords, many: bool, n_threads: int | None, to_fit: bool
    ) -> tuple[MixtureProblem, RowReader, list[str]]:
        """With any cautions about the rows."""
        shape, readers = self._read_values(data, many, n_threads)
        if to_fit and (refusals := [own.refusal for own in readers if own.refusal]):
            raise ValueError(refusals[0])
        stack = readers[0].stack
        weights = stack.weights(data.get("sample_weight"))
        learnt = read_design(for_membership(data, "varying" in shape), stack, self._markers)
        labels = read_labels(data["labels"], stack, self.n_components, self._markers)
        membership = learnt.to_fit(weights) if to_fit else learnt.membership
        annotations = Annotations.of(stack.n_rows, labels.codes, membership, learnt.design)
        if (clustering := read_clustering(data, stack)) is not None:
            annotations = replace(annotations, clustering=clustering)
        reader = RowReader(readers, annotations, weights)
        cautions = [caution for own in readers for caution in own.cautions] + learnt.cautions + labels.cautions
        return self._problem_with(shape, Findings(membership, labels.names, cautions)), reader, cautions

    def _fit[AnyResult: Result](self, result: type[AnyResult], keywords: Keywords, **arguments: object) -> AnyResult:
        options = Options.of(keywords)
        data = _data_of(arguments, keywords)
        values = None if needs_memory(data) else next(iter(data.values()))
        if result._many and is_dask(values):
            return self._fit_lazy_sets(result, options, keywords, data)
        if is_lazy(values) and not result._many and not needs_all_rows(keywords, length_of(values)):
            return self._fit_chunks(result, options, keywords, data)
        problem, reader, cautions = self._read(data, result._many, options.n_threads, to_fit=True)
        if cautions or options.has_weights:
            options = options._replace(weight_type=settled_weight_type(keywords, reader), cautions=tuple(cautions))
        prepare = functools.partial(rows_to_fit, reader, options.weight_type)
        size = reader.stack.n_sets, reader.stack.n_rows * _row_size(reader)
        try:
            return fit_parts(result, problem, prepare, size, options, keywords)
        except ImpossibleDataError as error:
            raise ValueError(f"{error}: no component can produce {_impossible_row(problem.mixture, reader)}") from None

    def _fit_chunks[AnyResult: Result](
        self, result: type[AnyResult], options: Options, keywords: Keywords, data: dict[str, object]
    ) -> AnyResult:
        data, found = read_in_memory(data, False, self.n_components, self._markers)
        chunks, sizes = as_chunks(data, options.n_threads)
        problem, options = self._read_chunks(chunks, sizes, data, found, options, keywords)
        reduced = reduce_chunks(problem.mixture, chunks, sizes[0], next(iter(data)))
        fitted = fit_parts(result, problem, lambda *part: reduced, (1, 1), options, keywords)
        if isinstance(reduced, PartedRows):
            problem.remember(reduced, fitted._theta[0], options.method != HARD and problem.space.has_information)
        return fitted

    def _fit_lazy_sets[AnyResult: Result](
        self, result: type[AnyResult], options: Options, keywords: Keywords, data: dict[str, object]
    ) -> AnyResult:
        data, found = read_in_memory(data, True, self.n_components, self._markers)
        sets = LazySets(data)
        problem, options = self._read_chunks(sets, sets.shape, data, found, options, keywords)

        def reduce(arguments: Keywords, workers: Workers) -> Rows:
            reader = read(problem.mixture, arguments, many=True)
            return rows_to_fit(reader, options.weight_type, slice(0, reader.stack.n_sets), workers)

        def prepare(part: slice, workers: Workers) -> Rows:
            return sets.named(part, reduce, workers)

        row_size = sets.named(slice(0, 1), lambda first: _row_size(read(problem.mixture, first, many=True)))
        size = sets.shape[0], math.prod(sets.shape[:2]) * row_size
        return fit_parts(result, problem, prepare, size, options, keywords)

    def _read_chunks(
        self,
        chunks: Chunks | LazySets,
        sizes: tuple[int, ...],
        data: dict[str, object],
        found: Findings,
        options: Options,
        keywords: Keywords,
    ) -> tuple[MixtureProblem, Options]:
        """The problem, and the options with the type of any weights settled."""
        own_shape = self._shape_of_chunks(chunks, sizes, data, isinstance(chunks, LazySets))
        found = read_by_chunk(chunks, data, found, self.n_components, self._markers)
        problem, options = self._problem_with(own_shape, found), options._replace(cautions=tuple(found.cautions))
        if options.has_weights and keywords.get("weight_type") is None:
            options = options._replace(weight_type=weight_type_of_chunks(chunks, problem.mixture))
        return problem, options

    # Single steps.

    def _e_step(self, params: ParamsLike, keywords: Keywords, **arguments: object) -> Expectation:
        data = _data_of(arguments, keywords)
        weights = data.pop("sample_weight")  # a row without weight is scored too
        if (shape := self._known_shape(params)) is None:
            problem, reader, _ = self._read(data, False, None, to_fit=False)
        else:
            problem = self._problem_of(shape)
            reader = read(problem.mixture, named_arguments(problem.mixture, data))
        reader.weights = reader.stack.weights(weights)
        mixture, theta, workers = problem.mixture, problem.vector_of(params, "params"), Workers()
        responsibilities, oddities = score_rows(reader, theta, self.n_components, row_responsibilities)
        warn_impossible(oddities.n_impossible)

        rows = rows_to_fit(reader, weight_type_of(keywords), slice(0, 1), workers)
        statistics = rows.expect(theta[None], np.zeros(1, np.int64), workers)[0]
        loglik, sums = float(statistics[LOGLIK] + rows.constants[0]), statistics[COUNTS:].copy()
        mixture.membership_rows(sums)[:] = mixture.membership.from_pass(mixture.membership_rows(sums))
        counts: Named[Floats] = Named(problem.layout.to_counts(theta, sums))
        if loglik < LEAST_POSSIBLE:
            loglik, counts = -np.inf, Named({key: values * np.nan for key, values in counts.items()})
        return Expectation(loglik, for_given_rows(reader.stack, responsibilities), problem.with_source(counts))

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
        problem = self._problem_for(counts, "counts")
        blocks = problem.space.blocks
        if not blocks.have_true_counts or any(own.rule == GRADIENT and own.variances is None for own in blocks.each):
            subject = "covariates" if problem.mixture.membership.covariate_names else "this model"
            raise TypeError(
                f"the M step for {subject} needs the rows. Use fit(..., init=params, method='em', max_iter=1)"
            )
        return problem.with_source(Named(problem.layout.maximise(counts)))

    # Drawing.

    def _shape_to_draw(self, params: object, name: str, keywords: Keywords, stack: Stack) -> Shape:
        """What the keywords of `simulate` tell of the families. With varying items, that is their whole shape."""
        return {}

    def _to_draw(
        self, params: object, name: str, shape: tuple[int, ...], keywords: Keywords
    ) -> tuple[MixtureProblem, np.ndarray, Columns | None]:
        """The problem, its vector and the design, for rows of this `simulation_shape`."""
        stack, keywords = simulation_stack(shape), loaded_arguments({"n": None, **keywords})
        of_rows, stack = self._shape_to_draw(params, name, keywords, stack), in_units(stack, keywords.get("units"))
        keywords = for_membership(keywords, "varying" in (self._known_shape(params) or of_rows))
        if self._known_shape(params) is None and is_designed(keywords):
            membership, design, _ = read_design(keywords, stack)
            problem = self._problem_for(params, name, membership, of_rows)
        else:
            problem = self._problem_for(params, name, POOLED, of_rows)
            design = problem.mixture.membership.design_in(keywords, stack)
        return problem, problem.vector_of(params, name), design

    def _simulate(
        self,
        params: ParamsLike,
        n: int,
        n_replicates: int | None,
        dtype: DTypeLike,
        return_labels: bool,
        seed: Seed,
        **keywords: object,
    ) -> Simulated | tuple[Simulated, Simulated]:
        shape = simulation_shape(n, n_replicates)
        to_draw = functools.partial(self._to_draw, name="params", shape=shape, keywords=keywords)
        (problem, theta, design), keys = read_first(params, None if n_replicates is None else shape[0], to_draw)
        if keys:
            theta = vectors_of(problem, params, keys, "params", partial=False)
        made = SimulatedData(problem.mixture, keywords, shape, dtype)
        return simulate(problem.mixture, theta, shape, made, design, return_labels, seed)

    def _truth(self, truth: object) -> Truth:
        problem = self._problem_for(truth, "truth")
        return Truth(problem, problem.vector_of(truth, "truth"))

    def _condition(self, truth: object, n: object, keywords: Keywords) -> Condition:
        n_rows = whole_number(n, "n")
        problem, theta, design = self._to_draw(truth, "truth", (n_rows,), keywords)
        mixture, membership = problem.mixture, problem.mixture.membership
        known = [name for family in mixture.families for name in (family.pattern_keyword, *family.arguments)]
        if unknown := keywords.keys() - {*known, *ROW_KEYWORDS, *(["varying"] if item_families(mixture) else [])}:
            raise TypeError(f"a {type(self).__name__} has no {min(unknown)}")
        made = SimulatedData(mixture, keywords, (n_rows,), np.int64)
        if design is not None:  # all replicates have it, so it is prepared once
            problem = self._problem_of(
                {**mixture.shape(), **membership.to_fit([membership.summary(design, None)]).shape()}
            )
        simulator, as_data = study_simulator(problem.mixture, theta, made, design)
        return Condition(Truth(problem, theta), (n_rows,), simulator, as_data)


def profiles_in(values: Mapping[str, object], key: str, name: str, *axes: str) -> np.ndarray:
    """values[key], from which a model learns its columns. It has one of the `axes`."""
    if key not in values:
        raise ValueError(f"{name} lacks {key!r}")
    profiles = numeric(values[key], f"{name}[{key!r}]")
    if not profiles.size or all(profiles.ndim != len(each.split(", ")) for each in axes):
        shapes = " or ".join(f"({each})" for each in axes)
        raise ValueError(f"{name}[{key!r}] must have shape {shapes}, not {profiles.shape}")
    return profiles


def _data_of(arguments: dict[str, object], keywords: Keywords) -> dict[str, object]:
    further = [*(name for name in UNCHUNKED_KEYWORDS if keywords.get(name) is not None), *ROW_KEYWORDS]
    return loaded_arguments(arguments | {name: keywords.get(name) for name in further})


def _row_size(reader: RowReader) -> int:
    return reader.width + 8 * reader.annotations.membership.n_terms


def _impossible_row(mixture: Mixture, reader: RowReader) -> str:
    """The name of the first that the fixed values rule out."""
    logliks, _ = score_rows(reader, mixture.space.centre, mixture.n_components, lambda scores: scores[:, -1])
    is_impossible = np.isinf(logliks)
    if reader.weights is not None:
        is_impossible &= reader.weights > 0
    return f"{reader.stack.row_name(int(is_impossible.argmax()))} of {reader.stack.name}"
