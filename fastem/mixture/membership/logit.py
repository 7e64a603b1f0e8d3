"""Chances that follow a multinomial logit of covariates."""

from collections.abc import Hashable, Sequence

import numpy as np

from fastem.inputs.covariates import Columns, Covariates, triangular_factor, with_constant
from fastem.inputs.stack import BLOCK, Stack
from fastem.mixture.membership.base import UNLIKELY, Chances, Designed, Membership, softmax
from fastem.mixture.membership.kernels import CovariateColumns, logit_kernel
from fastem.mixture.membership.separation import LogitSeparation, logit_information
from fastem.parallel.workers import spans
from fastem.problem.params import Shape
from fastem.simd.addresses import Implementation
from fastem.solver.kinds import Averages, Basis, Block, Coefficients
from fastem.solver.space import Space

MOST_COEFFICIENTS = 4000


class Logit(Designed):
    """The terms are 1 and the design. The first component's coefficients are 0."""

    key, term_axis, keyword = "coef", 1, "covariates"

    def __init__(self, covariates: Covariates) -> None:
        self.covariates, self.covariate_names, self.n_terms = covariates, covariates.names, 1 + len(covariates.names)

    def shape(self) -> Shape:
        return {"covariates": self.covariates.shape()}

    def blocks(self, n_components: int) -> tuple[Block, ...]:
        """Under Böhning's (1992) bound."""
        n = n_components
        if self.n_terms * n > MOST_COEFFICIENTS:
            raise ValueError(f"the model has {self.n_terms * n:,} coefficients; the limit is {MOST_COEFFICIENTS:,}")
        root = np.kron(np.eye(self.n_terms), (np.eye(n) - 1 / n) / np.sqrt(2))
        given = np.where(np.arange(self.n_terms * n) % n == 0, 0, np.nan)
        return Averages(n), Coefficients(Basis(np.kron(self.covariates.pass_matrix, np.eye(n)), root), given)

    def rows_for(self, shares: np.ndarray) -> np.ndarray:
        rows = np.zeros((*shares.shape[:-1], self.n_terms, shares.shape[-1]))
        rows[..., 0, :] = np.log(np.maximum(shares, UNLIKELY))
        return self.rebased(rows)

    def log_odds(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def rows_of(self, log_odds: np.ndarray) -> np.ndarray:
        return self.rebased(log_odds)

    def rebased(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows[..., :1]

    def fixed_pattern(self, rows: np.ndarray) -> np.ndarray:
        """The first component's zeros only set the origin. Any other fixed value but a row of zeros tells all apart."""
        is_free, is_zero = np.isnan(rows[:, 1:]).all(axis=1), (rows == 0).all(axis=1)
        return np.zeros((1, rows.shape[1])) if (is_free | is_zero).all() else np.arange(rows.shape[1])[None]

    def perturbed(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return rows + np.linalg.solve(self.covariates.pass_matrix, self.rebased(noise)) / np.sqrt(self.n_terms)

    def inheriting(self, rows: np.ndarray, parent: np.ndarray, level: np.ndarray, share: np.ndarray) -> np.ndarray:
        return rows + share * (parent - level)

    def terms_of(self, other: Membership) -> list[int | None]:
        """A coefficient means the same only among the same terms."""
        places = self.covariates.places_of(other.covariates) if isinstance(other, Logit) else None
        return super().terms_of(other) if places is None else list(places)

    def encode(self, value: object, stack: Stack, markers: Sequence) -> Columns:
        return self.covariates.encode(value, stack, markers)

    def summary(self, design: Columns | None, weights: np.ndarray | None) -> np.ndarray:
        assert design is not None
        return triangular_factor(design, weights)

    def to_fit(self, summaries: Sequence[np.ndarray]) -> Logit:
        return Logit(self.covariates.orthonormal(summaries))

    def terms(self, design: Columns) -> np.ndarray:
        return with_constant(design)

    def design_of(self, terms: np.ndarray) -> Columns:
        return terms[:, 1:].T

    def implied_terms(self, design: Columns) -> np.ndarray:
        """Each term, the indicators of the two values of a binary one, and those of first levels."""
        terms, low, high = np.eye(self.n_terms), np.min(design, axis=1), np.max(design, axis=1)
        constant = terms[:, :1]
        is_highest = (terms[:, 1:] - constant * low) / np.where(high > low, high - low, 1)
        is_first_level = constant - np.add.reduceat(terms, 1 + self.covariates.first_terms[:-1], axis=1)
        return np.column_stack([terms, is_highest, constant - is_highest, is_first_level])

    def chances(self, rows: np.ndarray, design: Columns) -> np.ndarray:
        return softmax(np.einsum("rp,pk->rk", self.terms(design), rows))

    def scores(self, rows: np.ndarray, design: Columns, shares: np.ndarray) -> np.ndarray:
        return super().scores(rows, design, shares - self.chances(rows, design))

    def share_slopes(self, rows: np.ndarray, design: Columns, weights: np.ndarray) -> np.ndarray:
        n = rows.shape[1]
        slopes = np.zeros((n, self.n_terms, n))
        for part in spans(len(weights), BLOCK // rows.size):
            own = np.asarray(design)[:, part]
            chances, weighted = self.chances(rows, own), self.terms(own).T * weights[part]
            for k in range(n):
                slopes[k] += (weighted * chances[:, k]) @ (np.eye(n)[k] - chances)
        return slopes

    def separation(self, space: Space, n_components: int) -> LogitSeparation:
        return LogitSeparation(self.covariates, space, n_components)

    def profile(self, rows: np.ndarray, covariate: Hashable | None, design: Columns | None) -> Chances:
        """Along one covariate, with the others at their means."""
        title, at, points = self.covariates.along(covariate, design)
        return Chances(title, at, self.chances(rows, points))

    def for_sweep(self, design: np.ndarray) -> tuple[Implementation, tuple]:
        own = self.covariates
        return logit_kernel, CovariateColumns(design.view(np.uint8), own.centre, own.basis, self.n_terms)

    def to_pass(self, rows: np.ndarray) -> np.ndarray:
        return np.einsum("pq,...qk->...pk", self.covariates.pass_matrix, rows)

    def from_pass(self, sums: np.ndarray) -> np.ndarray:
        return self.covariates.pass_matrix.T @ sums

    def pass_terms(self, design: Columns) -> np.ndarray:
        return self.covariates.pass_terms(design)

    def information(self, rows: np.ndarray, design: Columns, weights: np.ndarray) -> np.ndarray:
        return logit_information(self.covariates, rows, design, weights)
