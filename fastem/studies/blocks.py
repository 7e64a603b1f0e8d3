"""One block of a study's replicates: drawn, analysed, and reduced to a record of estimates."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem.inputs.checks import brief, numeric
from fastem.parallel.streams import Entropy, stream, substream
from fastem.parallel.workers import Workers
from fastem.results.fit import Fits
from fastem.results.status import quiet
from fastem.solver.data import Replicator
from fastem.solver.options import Options
from fastem.solver.problem import Problem
from fastem.solver.solve import solve

LEVEL = 0.95
_BLOCK_PARAMETERS, _BLOCK_VALUES = 1 << 15, 1 << 20


class Record(NamedTuple):
    """What one method made of some replicates. A figure that it does not have is NaN."""

    names: np.ndarray  # (parameters,)
    truth: np.ndarray  # (parameters,)
    estimates: np.ndarray  # (parameters, replicates)
    stderr: np.ndarray  # (parameters, replicates), or (0, replicates) for plain numbers
    converged: np.ndarray  # (replicates,), or empty for plain numbers
    low: np.ndarray  # the ends of the intervals like `estimates`, or (0, replicates) if they follow from `stderr`
    high: np.ndarray

    @classmethod
    def join(cls, records: list["Record"]) -> "Record":
        names = records[0].names
        if different := [record.names.tolist() for record in records if not np.array_equal(record.names, names)]:
            raise ValueError(
                f"it gave {brief(names.tolist())} for some replicates, but {brief(different[0])} for others"
            )
        return cls(
            names, records[0].truth, *(np.concatenate(each, axis=-1) for each in list(zip(*records, strict=True))[2:])
        )


class Condition(NamedTuple):
    """One sample size. Its data depend on nothing but the seed, `key` and the replicate's index."""

    problem: Problem
    truth: np.ndarray
    key: tuple[int, ...]  # n
    replicator: Replicator
    as_data: Callable[[np.ndarray], np.ndarray]  # from raw replicates to what `simulate` returns
    seed: Entropy
    interval: str  # the method of `confint` that coverage is about

    @property
    def n(self) -> int | tuple[int, ...]:
        return self.key[0] if len(self.key) == 1 else self.key

    @property
    def block_size(self) -> int:
        """Part of the checkpoint format: a block is always drawn whole, from its own stream."""
        return max(1, min(_BLOCK_PARAMETERS // len(self.truth), _BLOCK_VALUES // self.replicator.values_per_set))

    def rng(self, block: int) -> np.random.Generator:
        return stream(self.seed, 0, *self.key, block)


class MethodError(RuntimeError):
    """A study's method raised the exception that caused this. `partial` is the `Study` of the finished blocks."""

    partial: Any = None


def fit_block(
    condition: Condition, block: int, n: int, options: Options, name: str, workers: Workers
) -> dict[str, Record]:
    data = condition.replicator.draw(condition.block_size, condition.rng(block))
    data = data if n == data.n_sets else data.take(np.arange(n))
    options = options._replace(seed=substream(condition.seed, 1, *condition.key), n_threads=workers.n_threads)
    fits = Fits(solve(condition.problem, data, options, block, None, workers))
    with quiet():
        return {name: _from_fits(condition, fits)}


def _batches(condition: Condition, block: int, n: int) -> Iterator[np.ndarray]:
    for raw in condition.replicator.raw(condition.block_size, condition.rng(block)):
        yield condition.as_data(raw[:n])
        if (n := n - len(raw)) <= 0:
            return


def apply_methods(
    condition: Condition, block: int, n: int, methods: Mapping[str, Callable], workers: Workers
) -> dict[str, Record]:
    records: dict[str, list[Record]] = {name: [] for name in methods}
    first = block * condition.block_size
    for batch in _batches(condition, block, n):
        for name, method in methods.items():
            try:
                with quiet():
                    records[name].append(_record(condition, method(batch.copy()), len(batch)))
                Record.join([records[name][0], records[name][-1]])
            except Exception as error:
                replicates = f"replicates {first} to {first + len(batch) - 1}"
                raise MethodError(f"method {name!r} failed at n={condition.n}, {replicates}: {error!r}") from error
        first += len(batch)
    return {name: Record.join(each) for name, each in records.items()}


def _record(condition: Condition, result: Any, n: int) -> Record:
    if isinstance(result, Fits):
        if len(result) != n:
            raise ValueError(f"it returned {len(result)} fits for {n} replicates")
        return _from_fits(condition, result)
    if not isinstance(result, Mapping) or not result:
        raise TypeError(f"it must return Fits or a dict of per-replicate numbers, not {type(result).__name__}")
    columns = {str(key): numeric(values, str(key)).astype(float) for key, values in result.items()}
    for key, values in columns.items():
        if values.shape != (n,):
            raise ValueError(f"{key!r} must have one number for each of the {n} replicates, not shape {values.shape}")
    return Record(
        np.array(list(columns)),
        np.full(len(columns), np.nan),
        np.array(list(columns.values())),
        np.empty((0, n)),
        np.empty(0, bool),
        *np.empty((2, 0, n)),
    )


def _from_fits(condition: Condition, fits: Fits) -> Record:
    """Estimates under the truth's names, with components matched to it, if the fitted model has such parameters."""
    problem, layout = fits._problem, condition.problem.layout
    places = condition.problem.places_of_other(problem)
    if places is not None:
        fits, names, truth = fits._aligned(condition.truth[places]), layout.names, condition.truth[layout.shown]
        source = np.full(len(condition.truth), -1)  # a category that a batch never met has the estimate 0
        source[places] = np.arange(len(places))
        source = source[layout.shown]
    else:
        known = (
            dict(zip(layout.names, condition.truth[layout.shown], strict=True)) if problem.has_named_parameters else {}
        )
        names, source = problem.layout.names, problem.layout.shown
        truth = np.array([known.get(name, np.nan) for name in names])
        if known and (lead := problem.lead_from(condition.problem, condition.truth[None])) is not None:
            fits = fits._aligned(lead[0])

    def shown(values: np.ndarray, unmet: float) -> np.ndarray:
        return np.where(source[:, None] >= 0, values.T[source], unmet)

    ends = np.empty((2, 0, len(fits)))
    if condition.interval != "wald" and fits._has_errors:
        ends = np.array([shown(end, np.nan) for end in np.moveaxis(fits._intervals(LEVEL, condition.interval), -1, 0)])
    return Record(
        np.array(names), truth, shown(fits._theta, 0), shown(fits._stderr_or_nan, np.nan), fits.converged, *ends
    )
