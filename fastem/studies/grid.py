"""The conditions of a factorial study."""

import itertools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from fastem.inputs.checks import brief
from fastem.studies.cells import Name
from fastem.studies.performance import COLUMNS

_MOST_CONDITIONS = 100_000
_TAKEN = ("method", "condition", "allocation", "parameter", *COLUMNS)


class Grid(dict[Name, Mapping[str, object]]):
    """Conditions that are named by a level of each of some factors."""

    factors: tuple[str, ...] = ()


def grid(make: Callable[..., Mapping[str, object]], /, **factors: Iterable[object]) -> Grid:
    """The `conditions` of a study that crosses some factors. Its table then has a column for each.

    Parameters
    ----------
    make : function
        make(**levels) returns what one combination overrides, such as `truth`, `tosses` or `generate`.
    **factors : list or dict
        Each factor's levels. With a dict, `make` gets its values, and the table has its keys.

    Returns
    -------
    dict
        Keyed by a tuple of levels, or for one factor by its level.

    Examples
    --------
    >>> def make(gap, tosses):
    ...     return {"truth": {"probs": [0.5, 0.5 + gap]}, "tosses": tosses}
    >>> fastem.grid(make, gap=[0.25], tosses=[5])
    {(0.25, 5): {'truth': {'probs': [0.5, 0.75]}, 'tosses': 5}}
    """
    if not callable(make) or not factors:
        raise TypeError("grid needs a function, and one or more factors, as in grid(make, tosses=[5, 10])")
    if taken := [name for name in factors if name in _TAKEN]:
        raise ValueError(f"the table has a column {taken[0]!r} already, so give that factor another name")
    levels = [_levels_of(name, given) for name, given in factors.items()]
    if (size := np.prod(list(map(len, levels)), dtype=float)) > _MOST_CONDITIONS:
        raise ValueError(f"the grid has {size:,.0f} conditions; the limit is {_MOST_CONDITIONS:,}")
    conditions = Grid()
    conditions.factors = tuple(factors)
    for combination in itertools.product(*(own.items() for own in levels)):
        names, values = zip(*combination, strict=True)
        overrides = make(**dict(zip(factors, values, strict=True)))
        if not isinstance(overrides, Mapping):
            raise TypeError(f"make must return a dict of what a condition overrides, not {brief(overrides)}")
        conditions[names if len(names) > 1 else names[0]] = overrides
    return conditions


def _levels_of(factor: str, given: object) -> dict[Name, object]:
    """By name."""
    if not isinstance(given, Iterable) or isinstance(given, str | set | frozenset):
        raise TypeError(f"{factor} must list its levels in order, not {brief(given)}")
    pairs = list(given.items()) if isinstance(given, Mapping) else [(level, level) for level in given]
    levels = {_name_of(name): level for name, level in pairs}
    if not 0 < len(levels) == len(pairs):
        raise ValueError(f"{factor} must have one or more levels, with different names. A dict can name them")
    return levels


def _name_of(level: object) -> Name:
    if isinstance(level, np.ndarray | np.generic):
        level = level.tolist()
    if isinstance(level, list | tuple):
        return tuple(map(_name_of, level))
    if isinstance(level, str | int | float):
        return level
    name = getattr(level, "__name__", str(level))
    if " at 0x" in name:  # a condition's data depend on its name, which must be the same in every run
        raise TypeError(f"the level {brief(level)} has no name. Give the factor as a dict, from names to levels")
    return name
