"""What all models share: their constraints, and the way from checked data to a result."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastem.hints import Floats, ParamsLike
from fastem.inputs.checks import brief, real_number
from fastem.parallel.tasks import run_tasks
from fastem.parallel.workers import Workers
from fastem.results.base import Result
from fastem.results.params import Params
from fastem.search.solve import solve
from fastem.solver.data import Data
from fastem.solver.options import Options, new_workers
from fastem.solver.problem import Problem

AnyResult = TypeVar("AnyResult", bound=Result)


class Expectation(NamedTuple):
    """What a mixture's E step gives.

    Attributes
    ----------
    loglik : float
    responsibilities : ndarray of shape (N, K)
        Each row's probability of each component.
    counts : dict
        The expected counts, which go to `m_step`.
    """

    loglik: float
    responsibilities: Floats
    counts: dict[str, Floats]


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """An immutable description. It holds no data and no estimates."""

    fixed: ParamsLike | None = field(default=None, kw_only=True)
    pseudocount: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        if self.fixed is not None and not isinstance(self.fixed, Mapping):
            raise TypeError(f"fixed must be a dict keyed like params, not {brief(self.fixed)}")
        fixed: Params[Any] = Params({str(key): copy.deepcopy(value) for key, value in (self.fixed or {}).items()})
        fixed.source = getattr(self.fixed, "source", None)
        self._set("fixed", fixed or None)
        self._set("pseudocount", real_number(self.pseudocount, "pseudocount", 1e15))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _settings(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, as plain values."""
        given = (
            (each, _plain(getattr(self, each.name)))
            for each in sorted(fields(self), key=lambda each: bool(each.kw_only))
        )
        return {each.name: value for each, value in given if value != _plain(each.default)}

    def _truth(self, truth: Any) -> tuple[Problem, np.ndarray]:
        """The problem that true parameters imply, and their vector."""
        raise NotImplementedError

    def _condition(self, truth: Any, n: Any, keywords: Mapping[str, Any]) -> tuple:
        """`_truth`, then a study's key for n, its replicator, and how raw replicates become what `simulate` returns."""
        raise NotImplementedError

    def _problem_of(self, shape: Mapping[str, Any]) -> Problem:
        """From what its `shape` gave."""
        raise NotImplementedError

    def __repr__(self) -> str:
        arguments = [f"{name}={brief(value)}" for name, value in self._settings().items()]
        if len(fields(self)) > len(fields(Model)):  # a model's own first argument needs no name
            arguments[0] = arguments[0].partition("=")[2]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other._settings()) == repr(self._settings())

    def __hash__(self) -> int:
        return hash(repr(self._settings()))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


class Lead(NamedTuple):
    """In place of `init`: another model's result for the same data, which the default search builds on."""

    fitted: Result


def fit_parts(
    result: type[AnyResult],
    problem: Problem,
    prepare: Callable[[slice, Workers], Data],
    size: tuple[int, int],
    options: Options,
    keywords: Mapping[str, Any],
) -> AnyResult:
    """Fit data sets that are checked and compressed a part at a time, by prepare(sets, workers).

    `size` is their number, and that of all their values. `options` were made from the call's `keywords`.
    """
    n_sets, n_values = size
    init, leads = keywords.get("init"), None
    if isinstance(init, Lead):
        leads = problem.lead_from(init.fitted._problem, init.fitted._theta)
        init = None
    options = options.for_data(problem, init, n_sets)
    parts = options.parts(problem.space.size, n_values / n_sets)
    with new_workers(keywords, n_sets if result._many else None) as workers:

        def task(part: int) -> tuple:
            return problem, prepare(parts[part], workers), options, part, None if leads is None else leads[parts[part]]

        solved = run_tasks(solve, task, [sets.stop - sets.start for sets in parts], workers)
    fitted = result([solution for solutions in solved for solution in solutions])
    fitted._warn()
    return fitted
