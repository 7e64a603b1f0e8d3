"""What all models share: their constraints, and the way from checked data to a result."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastem.engine.batches import solve_parts
from fastem.engine.data import Data
from fastem.engine.workers import Workers
from fastem.inference.design import Design
from fastem.inputs.checks import brief, real_number
from fastem.inputs.options import Options
from fastem.results.base import Params, Result

AnyResult = TypeVar("AnyResult", bound=Result)


class Expectation(NamedTuple):
    """What an E step gives. `counts` goes to `m_step`."""

    loglik: float
    responsibilities: np.ndarray
    counts: dict[str, np.ndarray]


class Source(NamedTuple):
    """Data sets that are checked and compressed a part at a time."""

    n_sets: int
    n_values: int
    prepare: Callable[[slice, Workers], Data]


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """An immutable description. It holds no data and no estimates."""

    fixed: Mapping[str, Any] | None = field(default=None, kw_only=True)
    pseudocount: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        if self.fixed is not None and not isinstance(self.fixed, Mapping):
            raise TypeError(f"fixed must be a dict keyed like params, not {brief(self.fixed)}")
        self._set(
            "fixed",
            Params({str(key): copy.deepcopy(value) for key, value in self.fixed.items()}) if self.fixed else None,
        )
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

    def _condition(self, truth: Any, n: Any, tosses: Any) -> tuple:
        """The fields of a study's `Condition`, but for the seed."""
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
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def fit_source(result: type[AnyResult], design: Design, source: Source, options: Options) -> AnyResult:
    plan = options.plan(design.layout, source.n_sets)
    parts = plan.parts(design.space.size, source.n_values / source.n_sets)
    with options.workers(source.n_sets if result._many else None) as workers:
        leads = None if options.related is None else design.lead_from(*options.related)
        solutions = solve_parts(design, lambda sets: source.prepare(sets, workers), parts, plan, leads, workers)
    fitted = result(design, solutions, plan, options.n_threads)
    fitted._warn()
    return fitted
