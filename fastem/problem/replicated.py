"""Parameters that have a leading axis of replicates."""

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from fastem.inputs.checks import numeric
from fastem.problem.params import Named
from fastem.problem.problem import Problem

_MOST_TRIED = 64  # sets of keys


def read_first[Found](params: object, n: int | None, read: Callable[[object], Found]) -> tuple[Found, tuple[str, ...]]:
    """What `read` makes of the parameters, or else of the first of n replicates', with the keys that have that axis.

    Any other keys serve all replicates.
    """
    try:
        return read(params), ()
    except (ValueError, TypeError) as error:
        if n is None or not isinstance(params, Mapping):
            raise
        keys = [key for key, values in params.items() if numeric(values, str(key)).shape[:1] == (n,)]
        choices = (own for size in range(len(keys), 0, -1) for own in itertools.combinations(keys, size))
        for chosen in itertools.islice(choices, _MOST_TRIED):
            try:
                return read(_one_of(params, chosen, 0)), chosen
            except ValueError, TypeError:
                continue
        raise error from None


def _one_of(params: Mapping, keys: tuple[str, ...], replicate: int) -> Named:
    own = Named({key: values[replicate] if key in keys else values for key, values in params.items()})
    own.source = getattr(params, "source", None)
    return own


def vectors_of(problem: Problem, params: object, keys: tuple[str, ...], name: str, partial: bool) -> np.ndarray:
    """Each replicate's `Problem.vector_of`."""
    assert isinstance(params, Mapping)
    arrays = Named({key: numeric(values, f"{name}[{key!r}]") for key, values in params.items()})
    arrays.source = getattr(params, "source", None)
    n, first = len(arrays[keys[0]]), _one_of(arrays, keys, 0)
    given: Mapping = {key: arrays[key] for key in keys}
    if not _is_same(problem.in_own_order(first), first):
        each = [problem.in_own_order(_one_of(arrays, keys, r)) for r in range(n)]
        given = {key: np.array([own[key] for own in each]) for key in each[0]}  # type: ignore[index,attr-defined]
    thetas, are_sound = problem.layout.with_values(problem.vector_of(first, name, partial), given)
    for r in np.flatnonzero(~are_sound).tolist():
        thetas[r] = problem.vector_of(_one_of(arrays, keys, r), f"replicate {r} of {name}", partial)
    return thetas


def _is_same(changed: object, params: Mapping) -> bool:
    assert isinstance(changed, Mapping)
    return changed.keys() == params.keys() and all(np.array_equal(changed[key], params[key]) for key in params)
