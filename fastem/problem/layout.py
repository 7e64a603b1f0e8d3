"""Between users' dictionaries of parameters and the solver's flat vector."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from fastem.inputs.checks import brief, numeric
from fastem.inputs.distinct import sums_within
from fastem.solver.blocks import Blocks
from fastem.solver.kinds import INFINITE
from fastem.solver.space import Space

PADDING = -1
_SUM_TOLERANCE = 1e-6  # how far typed probabilities may be from summing to one
_LARGEST = 1e100
_NORMAL_STEPS = 3  # the first finds the means, the second the variances about them, and the third mends rounding


class ShapeError(ValueError):
    """Parameters do not have the shape that the data imply."""

    @classmethod
    def of(cls, label: str, wanted: tuple[int, ...], given: tuple[int, ...]) -> ShapeError:
        message = f"{label} must have shape {wanted}, not {given}"
        if len(wanted) == len(given) == 3 and wanted[:2] == given[:2] and wanted[2] < given[2]:
            message += ". If the data lack some categories, list them in categories="
        return cls(message)


class Layout:
    """index[key] has the shape of params[key], and holds each entry's place in the vector, or PADDING.

    A probability that no key shows is what its simplex leaves. The `optional` keys default to equal probabilities.
    `count_index` is the same for the expected counts of `e_step`.
    """

    def __init__(
        self,
        index: dict[str, np.ndarray],
        count_index: dict[str, np.ndarray],
        blocks: Blocks,
        fixed: object,
        pseudocount: float,
        optional: tuple[str, ...] = (),
        ties: np.ndarray | None = None,
    ) -> None:
        self.index, self.count_index = index, count_index
        self._blocks, self._simplex, self._optional = blocks, blocks.simplex, optional
        self.shown = np.concatenate([places[places != PADDING] for places in index.values()])
        self._infinite: list[int] = []  # fixed coefficients, which only `to_params` shows
        self._last_start: tuple[list, np.ndarray] | None = None
        values = None if fixed is None else self._read(fixed, "fixed", allows_gaps=True, ties=ties)
        self.space = Space(blocks, values, pseudocount, ties)
        self._infinite = [p for own, _ in blocks.coefficients for p in own[abs(self.space.fixed[own]) == INFINITE]]
        if self._infinite:
            self.shown = self.shown[~np.isin(self.shown, self._infinite)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of `shown`, such as "probs[0]"."""
        return tuple(
            f"{key}{list(position) or ''}"
            for key, places in self.index.items()
            for position, place in np.ndenumerate(places)
            if place != PADDING and place not in self._infinite
        )

    @cached_property
    def _has_sum(self) -> np.ndarray:
        return np.bincount(self._simplex, ~self._blocks.is_probability) == 0

    def to_params(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Any array with the vector on its last axis, keyed and shaped like the parameters."""
        if self._infinite and theta.dtype == float:
            theta, own = theta.copy(), theta[..., self._infinite]
            theta[..., self._infinite] = np.where(abs(own) == INFINITE, np.copysign(np.inf, own), own)
        params = {key: theta.take(places, axis=-1) for key, places in self.index.items()}
        if len(self.shown) < sum(places.size for places in self.index.values()):
            for key, places in self.index.items():
                params[key][..., places == PADDING] = 0
        return params

    def to_theta(self, params: object, name: str, partial: bool = False) -> np.ndarray:
        """Checked parameters. What is fixed or optional may be left out, and with `partial` anything."""
        theta, simplex = self._read(params, name, allows_gaps=False), self._simplex
        absent = np.isnan(theta)
        if absent.any():
            is_lacking = absent & self.space.free
            for key, places in self.index.items():
                if not partial and key not in self._optional and is_lacking[places[places != PADDING]].any():
                    raise ValueError(f"{name} lacks {key!r}")
            theta[absent] = self.space.fixed[absent]
            theta[is_lacking & self._blocks.is_rate] = 1
            theta = np.where(is_lacking & self._blocks.is_real, self._blocks.middles, theta)
            absent = np.isnan(theta)
            left = np.maximum(1 - np.bincount(simplex, np.where(absent, 0, theta)), 0)
            theta[absent] = (left / np.maximum(np.bincount(simplex, absent), 1))[simplex[absent]]
        return theta / np.where(self._has_sum, np.bincount(simplex, theta), 1)[simplex]

    def with_values(self, theta: np.ndarray, params: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """`theta` for each replicate, with its own values of some keys, and whether those plainly need no check."""
        blocks, n = self._blocks, len(next(iter(params.values())))
        thetas = np.tile(np.append(theta, 0), (n, 1))  # the last entry takes any padding
        are_sound = np.ones(n, bool)
        for key, values in params.items():
            thetas[:, self.index[str(key)]] = values
        for key, values in params.items():  # a place may be shown twice, or be padding
            places = self.index[str(key)]
            are_sound &= (np.where(places == PADDING, 0, thetas[:, places]) == values).reshape(n, -1).all(axis=1)
        thetas, is_left = thetas[:, :-1], blocks.is_probability & self.space.free
        is_left[self.shown] = False
        totals = sums_within(thetas * ~is_left, self._simplex, len(self._has_sum))[:, self._simplex]
        thetas[:, is_left] = 1 - totals[:, is_left]
        are_in_range = (thetas >= np.maximum(blocks.lowest, -_LARGEST)) & (
            thetas <= np.minimum(blocks.highest, _LARGEST)
        )
        totals = sums_within(thetas, self._simplex, len(self._has_sum))[:, self._has_sum]
        are_sound &= are_in_range.all(axis=1) & (abs(totals - 1) < 1e-12).all(axis=1)
        is_given = ~np.isnan(blocks.given)
        return thetas, are_sound & (thetas[:, is_given] == theta[is_given]).all(axis=1)

    def to_start(self, init: object) -> np.ndarray:
        """`init` with the fixed values in force. The last one is remembered, as loops of small fits repeat it."""
        arrays = self._arrays(init, "init")
        fingerprint = [(key, values.shape, values.tobytes()) for key, values in arrays.items()]
        last = self._last_start
        if last is None or last[0] != fingerprint:
            last = self._last_start = fingerprint, self.space.normalise(self.to_theta(arrays, "init", partial=True))
        return last[1]

    def to_counts(self, theta: np.ndarray, sums: np.ndarray) -> dict[str, np.ndarray]:
        """The sums of a pass at `theta`, as `e_step` gives them."""
        padded = np.append(self._blocks.to_counts(theta, sums), 0)
        return {key: padded[places] for key, places in self.count_index.items()}

    def maximise(self, counts: object) -> dict[str, np.ndarray]:
        """The parameters after an M step on a user's expected counts."""
        if not isinstance(counts, Mapping) or set(counts) != set(self.count_index):
            raise ValueError(f"counts must be a dict with the keys {brief(list(self.count_index))}, as e_step gives it")
        expected = np.zeros(self.space.size + 1)  # the last entry takes any padding
        for key, places in self.count_index.items():
            values = numeric(counts[key], f"counts[{key!r}]").astype(float)
            if values.shape != places.shape:
                raise ValueError(f"counts[{key!r}] must have shape {places.shape}, not {values.shape}")
            may_be_negative = np.isinf(self._blocks.lowest[places.flat[0]])
            if (bad := ~(((values >= 0) | may_be_negative) & (abs(values) < 1e300))).any():
                raise ValueError(f"counts[{key!r}] must be finite and not negative, but has {brief(values[bad][0])}")
            expected[places] = values
        theta = self.space.centre
        for _ in range(1 if self._blocks.variances is None else _NORMAL_STEPS):
            theta = self.space.m_step(self._blocks.from_counts(theta, expected[:-1]), self.space.pseudocount, theta)
        return self.to_params(theta)

    def _arrays(self, params: object, name: str) -> dict[str, np.ndarray]:
        if not isinstance(params, Mapping):
            raise TypeError(f"{name} must be a dict with the keys {brief(list(self.index))}, not {brief(params)}")
        by_name = {str(key): values for key, values in params.items()}  # a SymPy symbol is its name
        for key in by_name:
            if key not in self.index:
                raise ValueError(f"{name} has {brief(key)}, but the parameters are {', '.join(self.index)}")
        return {key: numeric(values, f"{name}[{key!r}]").astype(float) for key, values in by_name.items()}

    def _read(self, params: object, name: str, allows_gaps: bool, ties: np.ndarray | None = None) -> np.ndarray:
        """The vector, with NaN for whatever `params` leaves open."""
        given, simplex = np.append(self._blocks.given, np.nan), self._simplex  # the last entry takes any padding
        theta = given.copy()
        for key, values in self._arrays(params, name).items():
            label, places = f"{name}[{key!r}]", self.index[key]
            if values.shape != places.shape:
                raise ShapeError.of(label, places.shape, values.shape)
            self._check_entries(label, values, places, given[places], theta[places], allows_gaps)
            theta[places] = np.fmax(values, theta[places])
        theta = theta[:-1] if ties is None else self._shared(theta[:-1], ties, name)

        unknown = np.isnan(theta)
        totals, n_unknown = np.bincount(simplex, np.where(unknown, 0, theta)), np.bincount(simplex, unknown)
        is_short = (n_unknown == 0) & (totals < 1 - _SUM_TOLERANCE)
        wrong = self._has_sum & (is_short | (totals > 1 + _SUM_TOLERANCE))
        if wrong.any():
            names = [each for each, p in zip(self.names, self.shown, strict=True) if simplex[p] == wrong.argmax()]
            listed = " + ".join(names if len(names) < 6 else [names[0], "...", names[-1]])
            raise ValueError(f"in {name}, {listed} must sum to 1, not {totals[wrong.argmax()]:.9g}")
        is_left = unknown & (n_unknown == 1)[simplex]
        is_left[self.shown] = False
        theta[is_left] = 1 - totals[simplex[is_left]]
        return theta

    def _shared(self, theta: np.ndarray, ties: np.ndarray, name: str) -> np.ndarray:
        """A value for one of some tied entries is one for all."""
        shared = np.full(len(theta), np.nan)
        np.fmax.at(shared, ties, theta)
        if (differs := (abs(theta - shared[ties]) > _SUM_TOLERANCE)[self.shown]).any():
            raise ValueError(f"in {name}, {self.names[differs.argmax()]} must match the entries that it is tied to")
        return shared[ties]

    def _check_entries(
        self,
        label: str,
        values: np.ndarray,
        places: np.ndarray,
        given: np.ndarray,
        earlier: np.ndarray,
        allows_gaps: bool,
    ) -> None:
        block, is_padding = self._blocks.containing(places.flat[0]), places == PADDING
        lowest = np.maximum(self._blocks.lowest[places.flat[0]], -_LARGEST)
        outside = ~((values >= lowest) & (values <= min(block.highest, _LARGEST)))
        rules = {
            f"must be {block.allowed}": outside & ~np.isnan(values) if allows_gaps else outside,
            "must be 0, as there is no such category (categories= lists any that the data lack)": is_padding
            & (values > 0),
            "must be 0, as the others are relative to it": abs(values - given) > 0,
            "must match the parameter that it is tied to": ~is_padding & (abs(values - earlier) > 0),
        }
        for rule, broken in rules.items():
            if broken.any():
                position = tuple(int(i) for i in np.argwhere(broken)[0])
                raise ValueError(f"{label}{list(position) or ''} {rule}, not {brief(values[position])}")
