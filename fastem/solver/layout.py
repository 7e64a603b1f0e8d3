"""Between users' dictionaries of parameters and the solver's flat vector."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fastem.inputs.checks import brief, numeric
from fastem.solver.space import SIMPLEXES, Space, Structure

Value = TypeVar("Value")

PADDING = -1
_SUM_TOLERANCE = 1e-6  # how far typed probabilities may be from summing to one
_LARGEST = 1e100


class Named(dict[Any, Value]):
    """Parameters or counts that know the kind of problem, and its columns and categories, that they are for."""

    source: tuple[str, dict[str, Any]] | None = None


class ShapeError(ValueError):
    """Parameters do not have the shape that the data imply."""

    @classmethod
    def of(cls, label: str, wanted: tuple[int, ...], given: tuple[int, ...]) -> "ShapeError":
        message = f"{label} must have shape {wanted}, not {given}"
        if len(wanted) == len(given) == 3 and wanted[:2] == given[:2] and wanted[2] < given[2]:
            message += ". If the data lack some categories, list them in categories="
        return cls(message)


class Layout:
    """index[key] has the shape of params[key], and holds each entry's place in the vector, or PADDING.

    An entry that no key shows is what its simplex leaves. The `optional` keys default to equal probabilities.
    """

    def __init__(
        self,
        index: dict[str, np.ndarray],
        simplex: np.ndarray,
        fixed: Any,
        pseudocount: float,
        optional: tuple[str, ...] = (),
        structure: Structure = SIMPLEXES,
    ) -> None:
        self.index, self.simplex, self._optional = index, simplex, optional
        self.shown = np.concatenate([places[places != PADDING] for places in index.values()])
        self._last_start: tuple[list | None, Any] = None, None
        self._hidden = np.ones(len(simplex), bool)
        self._hidden[self.shown] = False
        is_rate, is_real = structure.kinds(len(simplex))
        # The last entry takes the padding.
        self._lowest = np.append(np.where(is_real, -_LARGEST, 0), 0)
        self._highest = np.append(np.where(is_rate | is_real, _LARGEST, 1), 1)
        self._has_sum = np.bincount(simplex, is_rate | is_real) == 0
        self._given = np.append(np.full(len(simplex), np.nan) if structure.given is None else structure.given, np.nan)
        values = self._read({} if fixed is None else fixed, "fixed", gaps=True, ties=structure.ties)
        self.space = Space(simplex, values, pseudocount, structure)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of `shown`, such as "probs[0]"."""
        return tuple(
            f"{key}{list(position) or ''}"
            for key, places in self.index.items()
            for position, place in np.ndenumerate(places)
            if place != PADDING
        )

    def to_params(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Any array with the vector on its last axis, keyed and shaped like the parameters."""
        params = {key: theta.take(places, axis=-1) for key, places in self.index.items()}
        if len(self.shown) < sum(places.size for places in self.index.values()):
            for key, places in self.index.items():
                params[key][..., places == PADDING] = 0
        return params

    def to_theta(self, params: Any, name: str, partial: bool = False) -> np.ndarray:
        """Checked parameters. What is fixed or optional may be left out, and with `partial` anything."""
        theta = self._read(params, name, gaps=False)
        absent = np.isnan(theta)
        if absent.any():
            for key, places in self.index.items():
                if (
                    not partial
                    and key not in self._optional
                    and (absent & self.space.free)[places[places != PADDING]].any()
                ):
                    raise ValueError(f"{name} lacks {key!r}")
            theta[absent] = self.space.fixed[absent]
            theta = np.where(np.isnan(theta) & ~self.space.is_probability, self.space.centre, theta)
            absent = np.isnan(theta)
            left = np.maximum(1 - np.bincount(self.simplex, np.where(absent, 0, theta)), 0)
            theta[absent] = (left / np.maximum(np.bincount(self.simplex, absent), 1))[self.simplex[absent]]
        return theta / np.where(self._has_sum, np.bincount(self.simplex, theta), 1)[self.simplex]

    def to_start(self, init: Any) -> np.ndarray:
        """`init` with the fixed values in force. The last one is remembered, as loops of small fits repeat it."""
        arrays = self._arrays(init, "init")
        fingerprint = [(key, values.shape, values.tobytes()) for key, values in arrays.items()]
        last, start = self._last_start
        if fingerprint != last:
            start = self.space.normalise(self.to_theta(arrays, "init", partial=True))
            self._last_start = fingerprint, start
        return start

    def _arrays(self, params: Any, name: str) -> dict[str, np.ndarray]:
        if not isinstance(params, Mapping):
            raise TypeError(f"{name} must be a dict with the keys {brief(list(self.index))}, not {brief(params)}")
        params = {str(key): values for key, values in params.items()}  # a SymPy symbol is its name
        for key in params:
            if key not in self.index:
                raise ValueError(f"{name} has {brief(key)}, but the parameters are {', '.join(self.index)}")
        return {key: numeric(values, f"{name}[{key!r}]").astype(float) for key, values in params.items()}

    def _read(self, params: Any, name: str, gaps: bool, ties: np.ndarray | None = None) -> np.ndarray:
        """The vector, with NaN for whatever `params` leaves open."""
        theta = self._given.copy()
        for key, values in self._arrays(params, name).items():
            label, places = f"{name}[{key!r}]", self.index[key]
            if values.shape != places.shape:
                raise ShapeError.of(label, places.shape, values.shape)
            self._check_entries(label, values, places, theta[places], gaps)
            theta[places] = np.fmax(values, theta[places])
        theta = theta[:-1] if ties is None else self._shared(theta[:-1], ties, name)

        unknown = np.isnan(theta)
        totals = np.bincount(self.simplex, np.where(unknown, 0, theta))
        is_open = np.bincount(self.simplex, unknown) > 0
        wrong = self._has_sum & ((totals > 1 + _SUM_TOLERANCE) | (~is_open & (totals < 1 - _SUM_TOLERANCE)))
        if wrong.any():
            names = [each for each, p in zip(self.names, self.shown, strict=True) if self.simplex[p] == wrong.argmax()]
            listed = " + ".join(names if len(names) < 6 else [names[0], "...", names[-1]])
            raise ValueError(f"in {name}, {listed} must sum to 1, not {totals[wrong.argmax()]:.9g}")
        left = self._hidden & (np.bincount(self.simplex, unknown) == 1)[self.simplex]
        theta[left] = 1 - totals[self.simplex[left]]
        return theta

    def _shared(self, theta: np.ndarray, ties: np.ndarray, name: str) -> np.ndarray:
        """A value for one of some tied entries is one for all."""
        shared = np.full(len(theta), np.nan)
        np.fmax.at(shared, ties, theta)
        if (differs := (abs(theta - shared[ties]) > _SUM_TOLERANCE)[self.shown]).any():
            raise ValueError(f"in {name}, {self.names[differs.argmax()]} must match the entries that it is tied to")
        return shared[ties]

    def _check_entries(
        self, label: str, values: np.ndarray, places: np.ndarray, earlier: np.ndarray, gaps: bool
    ) -> None:
        outside = ~((values >= self._lowest[places]) & (values <= self._highest[places]))
        first = places.flat[0]
        allowed = (
            "from 0 to 1" if self._highest[first] == 1 else "finite" + " and not negative" * (not self._lowest[first])
        )
        rules = {
            f"must be {allowed}": outside & ~np.isnan(values) if gaps else outside,
            "must be 0, as there is no such category (categories= lists any that the data lack)": (places == PADDING)
            & (values > 0),
            "must be 0, as the others are relative to it": abs(values - self._given[places]) > 0,
            "must match the parameter that it is tied to": (places != PADDING) & (abs(values - earlier) > 0),
        }
        for rule, broken in rules.items():
            if broken.any():
                position = tuple(int(i) for i in np.argwhere(broken)[0])
                raise ValueError(f"{label}{list(position) or ''} {rule}, not {brief(values[position])}")


def shape_behind(values: object, kind: type) -> dict[str, Any] | None:
    """The `shape` of the problem that these values are from, if they know it and it is of this kind."""
    source = values.source if isinstance(values, Named) else None
    return source[1] if source is not None and source[0] == kind.__name__ else None
