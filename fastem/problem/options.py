"""The options of one call, checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem.inputs.checks import brief, check_seed, flag, one_of, real_number, whole_number
from fastem.inputs.clusters import survey_keywords
from fastem.inputs.keywords import DEFAULTS
from fastem.parallel.streams import Entropy
from fastem.parallel.workers import Workers, spans
from fastem.problem.problem import Problem
from fastem.problem.replicated import read_first, vectors_of
from fastem.solver.batch import Rules
from fastem.solver.protocol import AUTO, EM, HARD

# The keywords of a public call, which are checked where they are read.
type Keywords = Mapping[str, Any]

METHODS = {"auto": AUTO, "em": EM, "hard": HARD}
# What weights mean. Those that could be either are AMBIGUOUS until the user says.
FREQUENCY, SAMPLING, AMBIGUOUS = "frequency", "sampling", "ambiguous"
MOST_STARTS, MOST_THREADS = 1_000_000, 1024
MOST_PLAIN_STARTS = 100  # an `n_starts` up to this means random starts, each run to the end

_PART_DOUBLES, _PART_VALUES = 1 << 16, 1 << 22  # in the parameters, and in the data, of one part's fits


class Options(NamedTuple):
    """See docs/reference.md for what each means."""

    method: int
    tol: float
    max_iter: int
    trace: bool = False
    start: np.ndarray | None = None  # `init`, as a vector, or one for each data set
    n_starts: int | None = None  # None: as many as it takes
    seed: Entropy = 0
    n_threads: int | None = None
    weight_type: str = FREQUENCY
    has_weights: bool = False
    survey: tuple[str, ...] = ()  # those of "clusters" and "strata" that were given
    n_sets: int = 1  # in the whole call
    cautions: tuple[str, ...] = ()  # about values in the data that may be mistakes

    @classmethod
    def of(cls, keywords: Keywords) -> Options:
        """From a call's keywords, before its data are read."""
        given = {**DEFAULTS, **keywords}
        return cls(
            METHODS[one_of(given["method"], "method", METHODS)],
            real_number(given["tol"], "tol", 1),
            min(whole_number(given["max_iter"], "max_iter", 0), 10**8),
            flag(given["trace"], "trace"),
            n_starts=_optional(given["n_starts"], "n_starts", MOST_STARTS),
            seed=check_seed(given["seed"]),
            n_threads=_optional(given["n_threads"], "n_threads", MOST_THREADS),
            weight_type=weight_type_of(keywords),
            has_weights=keywords.get("sample_weight") is not None,
            survey=survey_keywords(keywords),
        )

    def for_data(self, problem: Problem, init: object, n_sets: int, n_replicates: int | None = None) -> Options:
        """Completed, once the data have told the parameters' shapes. `init` may have an axis of `n_replicates`."""
        if self.method == HARD and problem.separation is not None and len(problem.space.reals):
            raise ValueError(
                "method='hard' cannot fit covariates or predictors: they would come to separate its own assignments"
            )
        if init is None:
            return self._replace(n_sets=n_sets)
        start, keys = read_first(init, n_replicates, problem.start_from)
        if keys:
            start = problem.space.normalise(vectors_of(problem, init, keys, "init", partial=True))
        return self._replace(start=start, n_starts=self.n_starts or 1, n_sets=n_sets)

    def of_sets(self, sets: slice | np.ndarray) -> Options:
        return self if self.start is None or self.start.ndim == 1 else self._replace(start=self.start[sets])

    @property
    def rules(self) -> Rules:
        return Rules(self.method, self.tol, self.max_iter)

    @property
    def method_name(self) -> str:
        return list(METHODS)[self.method]

    @property
    def is_plain(self) -> bool:
        return self.n_starts is not None and self.n_starts <= MOST_PLAIN_STARTS

    def parts(self, size: int, values_per_set: float) -> list[slice]:
        """The data sets in groups that are prepared and searched together, whoever does the work."""
        most = _PART_DOUBLES // size // (1 if self.n_starts == 1 else 8)
        return spans(self.n_sets, int(min(most, _PART_VALUES / values_per_set)))


def weight_type_of(keywords: Keywords, survey: tuple[str, ...] = ()) -> str:
    """`survey` names any clusters or strata that the rows have, though the keywords do not."""
    given = keywords.get("weight_type")
    weight_type = FREQUENCY if given is None else one_of(given, "weight_type", (FREQUENCY, SAMPLING))
    if survey := survey or survey_keywords(keywords):
        if given == FREQUENCY:
            raise ValueError(
                f"{survey[0]} are a survey's, so weight_type cannot be 'frequency'. Repeat the rows instead"
            )
        return SAMPLING
    return FREQUENCY if keywords.get("sample_weight") is None else weight_type


def check_settled(weight_type: str, what: str) -> None:
    if weight_type == AMBIGUOUS:
        raise ValueError(
            f"sample_weight does not look like the counts of a table, and {what} depends on what it means. "
            "Give weight_type='sampling' for survey weights, or weight_type='frequency' for repeats of a row"
        )


def _optional(value: object, name: str, most: int) -> int | None:
    return None if value is None else whole_number(value, name, 1, most)


def new_workers(keywords: Keywords, n_fits: int | None) -> Workers:
    """From a call's keywords. Progress counts `n_fits`, or else the passes of one fit."""
    executor, progress = keywords.get("executor"), keywords.get("progress")
    if executor is not None and hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor()
    if executor is not None and not hasattr(executor, "shutdown"):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, such as client.get_executor(), not {brief(executor)}"
        )
    if executor is not None and n_fits is None:
        raise TypeError("executor is for many fits. To spread one fit over a cluster, give it a Dask array")
    n_threads = _optional(keywords.get("n_threads"), "n_threads", MOST_THREADS)
    return Workers(n_threads, None if progress is None else flag(progress, "progress"), n_fits, executor)
