"""Units' visits side by side, each with its count, tails or exposure, and predictors, or zeros if it is not made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem.families.glm.kernel import VisitColumns, visit_kernel
from fastem.families.glm.responses import Response
from fastem.inputs.checks import LARGEST_COUNT
from fastem.inputs.covariates import Covariates
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import Selection, ValueReader, Values
from fastem.mixture.sweep.by_row import sums_by_row
from fastem.simd.addresses import Implementation

_GLANCE = 1024  # rows


class Form(NamedTuple):
    """Which of these families it is."""

    response: Response
    is_dispersed: bool
    predictors: Covariates | None

    @property
    def n_predictors(self) -> int:
        return 0 if self.predictors is None else len(self.predictors.names)

    @property
    def first_of_dispersion(self) -> int:
        """In a family's `theta`."""
        return 2 + 2 * self.n_predictors

    def visits(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A table's counts and sizes, (..., visits), and its predictors, (..., visits, predictors)."""
        each = table.reshape(*table.shape[:-1], table.shape[-1] // (2 + self.n_predictors), 2 + self.n_predictors)
        return each[..., 0].astype(float), self.response.sizes(each[..., 0], each[..., 1]), each[..., 2:]

    def means(self, theta: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """Each component's chance or rate: (..., components)."""
        if self.predictors is None:
            return np.broadcast_to(theta[0], (*predictors.shape[:-1], theta.shape[1]))
        slopes = theta[1 : 1 + self.n_predictors]
        return self.response.mean(theta[0] + np.einsum("...p,pk->...k", predictors, slopes))

    def own_means(self, theta: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """(units, visits), where each unit has a row of `theta`: that of its component."""
        if self.predictors is None:
            return np.broadcast_to(theta[:, :1], predictors.shape[:-1])
        return self.response.mean(
            theta[:, :1] + np.einsum("uvp,up->uv", predictors, theta[:, 1 : 1 + self.n_predictors])
        )

    def dispersions(self, theta: np.ndarray) -> np.ndarray:
        return theta[self.first_of_dispersion] if self.is_dispersed else np.zeros(theta.shape[1])


@dataclass(frozen=True, eq=False)
class Visits(Values):
    form: Form

    has_scores = True

    @property
    def n_features(self) -> int:
        return 1 + self.form.first_of_dispersion + (2 if self.form.is_dispersed else 0)

    @cached_property
    def covarying(self) -> np.ndarray:  # type: ignore[override]
        """In the order of the kernel's scores."""
        form = self.form
        of_mean = range(1, 2 + form.n_predictors)
        of_dispersion = [1 + form.first_of_dispersion] if form.is_dispersed else []
        simplexes = [*([] if form.predictors else of_mean), *of_dispersion] if form.response.are_coins else []
        return np.array([0, *of_mean, *of_dispersion, *(a + 1 for a in simplexes)])

    @cached_property
    def standard(self) -> np.ndarray:
        """(visits, columns, rows) as the kernel takes them: floats, with the predictors in their basis."""
        given = self.columns.reshape(-1, 2 + self.form.n_predictors, self.columns.shape[1])
        if (predictors := self.form.predictors) is None:
            return np.ascontiguousarray(given, float)
        standard = np.empty(given.shape)
        for own, visit in zip(standard, given, strict=True):
            own[:2] = visit[:2]
            np.matmul(predictors.basis.T, visit[2:] - predictors.centre[:, None], out=own[2:])
            own[2:, visit[0] + visit[1] == 0] = 0
        return standard

    def for_sweep(self) -> tuple[Implementation, tuple]:
        columns, form = self.standard.reshape(self.columns.shape).view(np.uint8), self.form
        n_terms = 2 + form.n_predictors + int(form.is_dispersed)
        sizes = len(self.standard), form.n_predictors, n_terms, len(self.covarying)
        return visit_kernel, VisitColumns(columns, *sizes, form.response.are_coins)

    def to_pass(self, theta: np.ndarray) -> np.ndarray:
        if (predictors := self.form.predictors) is None:
            return theta
        taken, effects = theta.copy(), slice(1, 2 + self.form.n_predictors)
        taken[..., effects, :] = np.einsum("pq,...qk->...pk", predictors.pass_matrix, theta[..., effects, :])
        return taken

    def features(self, rows: Selection) -> np.ndarray:
        """See the blocks for what they make of these."""
        response, (counts, sizes, predictors) = self.form.response, self.form.visits(self.stored[rows])
        count, size, ones = counts.sum(axis=-1), sizes.sum(axis=-1), np.ones(counts.shape[:-1])
        features = [ones, count, response.second(count, size)]
        if (own := self.form.predictors) is not None:
            whole = size + 1 if response.are_coins else np.where(size > 0, size, 1)
            centres = (
                np.einsum("...v,...vp->...p", sizes, predictors - own.centre) / np.where(size > 0, size, 1)[..., None]
            )
            slopes = [0 * ones] * self.form.n_predictors
            features = [ones, response.link((count + 0.5) / whole), *slopes, ones]
            features += list(np.einsum("...p,pq->q...", centres, own.basis))
        if self.form.is_dispersed:
            features += [1 / (1 + (sizes if response.are_coins else counts).max(axis=-1)), ones]
        return np.stack(features, axis=-1)

    def row_cost(self, n_components: int, n_rows: int, with_pairs: bool) -> float:
        response, is_dispersed, predictors = self.form
        density = 60 if response.are_coins else 35
        if is_dispersed:
            density = 500 if response.are_coins and predictors else 120
        return 30 + n_components * (25 + len(self.standard) * (density + 4 * self.form.n_predictors))

    @property
    def least_part(self) -> int:
        """Each part lists the rising products anew."""
        return max((16_384 if self.form.is_dispersed else 2048) // len(self.standard), 256)

    @property
    def occupied(self) -> np.ndarray:
        return self.standard[:, :2, : self.n_rows].any(axis=(0, 1))

    def constants(self, rows: slice) -> np.ndarray:
        visits = self.standard[:, :2, : self.n_rows][..., rows]
        return self.form.response.constants(visits[:, 0], visits[:, 1]).sum(axis=0)

    def statistics(self, rows: Selection, theta: np.ndarray) -> np.ndarray:
        chosen = self.take(rows)
        return sums_by_row(chosen.for_sweep(), chosen.n_rows, theta)

    def typical_rate(self, total: Callable[[np.ndarray], float]) -> np.ndarray | float:
        """For α, that which doubles a typical count's variance."""
        if self.form.response.are_coins:
            return 1.0
        counts, exposures = self.standard[:, 0, : self.n_rows], self.standard[:, 1, : self.n_rows]
        n_events, n_visits = total(counts.sum(axis=0)) or 1, total((exposures > 0).sum(axis=0))
        rates = np.full(self.n_features, n_visits / (n_visits + n_events))
        rates[1] = n_events / total(exposures.sum(axis=0))
        return rates


class DispersedReader(ValueReader):
    """The rows of the plain family's reader."""

    most_keys = 1 << 21  # a row costs a pass so much that merging pays sooner

    def __init__(self, plain: ValueReader, form: Form) -> None:
        self.stack, self.radices, self.dtype = plain.stack, plain.radices, plain.dtype
        self._plain, self._form = plain, form

    def read(self, rows: slice) -> np.ndarray:
        return self._plain.read(rows)

    def values(self, columns: np.ndarray) -> Visits:
        return Visits(columns, self._form)

    @property
    def n_keys(self) -> int:
        return self._plain.n_keys

    def keys(self, rows: slice) -> np.ndarray:
        return self._plain.keys(rows)

    def decode(self, keys: np.ndarray) -> np.ndarray:
        return self._plain.decode(keys)


class VisitReader(ValueReader):
    """Of checked columns."""

    dtype = np.float64

    def __init__(self, stack: Stack, columns: Sequence[np.ndarray] | np.ndarray, form: Form) -> None:
        self.stack, self._columns, self._form, self.radices = stack, columns, form, [LARGEST_COUNT] * len(columns)

    @cached_property
    def may_repeat(self) -> bool:  # type: ignore[override]
        glance = self.read(slice(0, min(self.stack.bounds[1], _GLANCE)))
        keys = np.einsum("c,cr->r", np.sqrt(np.arange(2, len(glance) + 2)), glance)
        return len(np.unique(keys)) < 0.99 * len(keys)

    def read(self, rows: slice) -> np.ndarray:
        if isinstance(self._columns, np.ndarray):
            return self._columns[:, rows] + 0.0
        return np.array([column[rows] for column in self._columns], float)

    def values(self, columns: np.ndarray) -> Visits:
        return Visits(columns, self._form)
