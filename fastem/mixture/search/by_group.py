"""The search of a mixture whose items vary by group. The groups' components can trade places, which traps a climb."""

import numpy as np

from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import with_tables
from fastem.mixture.rows.rows import NO_BOUNDS, MixtureData, Rows, at_hand
from fastem.mixture.search.designed import DesignedStarts
from fastem.mixture.search.leads import with_level_chances
from fastem.mixture.search.symmetry import ComponentSymmetry
from fastem.mixture.varying import Copies, invariant
from fastem.parallel.workers import Workers
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.solution import Agreement, estimates
from fastem.problem.starts import Move, Parents
from fastem.search.hints import NO_HINTS, Staged
from fastem.search.solve import solve

_ROUNDS_OF_MATCHING, _SHARE_OF_SWAPS = 3, 0.3


class VaryingStarts(DesignedStarts, Staged):
    """`pooled` is the problem with no varying item, and no groups or covariates."""

    def __init__(self, mixture: Mixture, symmetry: ComponentSymmetry, pooled: Problem) -> None:
        super().__init__(mixture, symmetry)
        self._pooled, self._invariant = pooled, invariant(mixture.plain)
        self._copies = Copies(self._invariant, mixture)

    def moves(self, data: MixtureData) -> list[Move]:
        swaps = [Move(self._swapped, _SHARE_OF_SWAPS)] if self.mixture.n_components > 1 else []
        return super().moves(data) + swaps

    def _swapped(self, parents: Parents, runs: np.ndarray) -> np.ndarray:
        """Two components trade what is one group's own."""
        mixture, rng, children = self.mixture, parents.rng, parents.couples(runs)[0]
        owners = self._copies.groups
        if mixture.membership.group_labels:
            owners = np.append(owners, np.arange(mixture.membership.n_terms))
        for matrix in children.reshape(len(runs), -1, mixture.n_components):
            rows, pair = np.flatnonzero(owners == rng.integers(owners.max() + 1)), rng.permutation(len(matrix.T))[:2]
            matrix[rows[:, None], pair] = matrix[rows[:, None], pair[::-1]]
        return children

    def leads(self, data: Data, options: Options, part: int, workers: Workers) -> np.ndarray:
        """The fits with every item shared."""
        theta = estimates(
            solve(self._pooled, self._lowered(data), options._replace(start=None), part, NO_HINTS, workers)
        )
        lifted = self._invariant.with_profiles(theta, self._copies.lifted)
        return self.mixture.space.normalise(with_level_chances(self.mixture, lifted))

    def _lowered(self, data: Data) -> Rows:
        rows = at_hand(data)
        return with_tables(rows.plain, self._invariant, self._copies.lowered(rows.tables()))

    def assembled(
        self, data: Data, options: Options, part: int, workers: Workers
    ) -> tuple[np.ndarray, Agreement] | None:
        """Where the groups share nothing, each is fitted by itself. The agreement is that of the least sure."""
        mixture, variation, rows = self.mixture, self.mixture.variation, at_hand(data)
        is_constrained = mixture.model.fixed or len(mixture.model.equal or ()) > len(self._invariant.model.equal or ())
        assert variation is not None
        if is_constrained or len(variation.varying) < len(variation.columns) or not mixture.membership.group_labels:
            return None
        are_in_group = [rows.designs[:, 0] == g for g in range(len(variation.groups))]
        sizes = np.array([rows.total(own & rows.occupied) for own in are_in_group])
        if not sizes.all():
            return None
        lowered, fits, agreements = self._lowered(rows), [], []
        groups = [_rows_among(lowered, own) for own in are_in_group]
        for g, own in enumerate(groups):
            start = None if options.start is None else self._of_group(options.start, g)
            solutions = solve(self._pooled, own, options._replace(start=start, trace=False), part, NO_HINTS, workers)
            fits.append(estimates(solutions))
            agreements.append(np.hstack([np.array(each.agreement) for each in solutions]))
        n_runs, n_agreeing, unsure = np.stack(agreements, axis=1)
        weakest = (n_agreeing / n_runs - unsure).argmin(axis=0), np.arange(rows.n_sets)
        agreement = Agreement(n_runs[weakest], n_agreeing[weakest], unsure[weakest] > 0)
        return self._joined(self._matched(np.array(fits), groups, sizes, options.start)), agreement

    def _of_group(self, theta: np.ndarray, g: int) -> np.ndarray:
        """One group's part of a vector, or of several."""
        mixture, is_own = self.mixture, self._copies.groups == g
        matrices = np.ones((*theta.shape[:-1], self._invariant.n_features, mixture.n_components))
        matrices[..., 0, :] = mixture.membership_rows(theta)[..., g, :]
        matrices[..., self._copies.sources[is_own], :] = mixture.matrices(theta)[..., is_own, :]
        return matrices.reshape(*theta.shape[:-1], -1)

    def _matched(self, fits: np.ndarray, groups: list[Rows], sizes: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        """(groups, sets, size), with components in the order of any start, or else nearest to the groups' mean."""
        symmetry, n = ComponentSymmetry(self._invariant), self.mixture.n_components
        guide = fits[sizes.argmax(axis=0), np.arange(fits.shape[1])]
        for _ in range(_ROUNDS_OF_MATCHING):
            guide[:, :n] = 1 / n  # the groups may well differ in their shares
            for g, rows in enumerate(groups):
                order = symmetry.arrangement(fits[g], rows, guide if start is None else self._of_group(start, g))
                fits[g] = symmetry.rearranged(fits[g], order)
            guide = np.einsum("gs,gsp->sp", sizes / sizes.sum(axis=0), fits)
        return fits

    def _joined(self, fits: np.ndarray) -> np.ndarray:
        matrices = np.moveaxis(self._invariant.matrices(fits), 0, 1)
        features = matrices[:, self._copies.groups, self._copies.sources]
        return self.mixture.space.normalise(np.hstack([features, matrices[:, :, 0]]).reshape(len(matrices), -1))


def _rows_among(rows: Rows, is_kept: np.ndarray) -> Rows:
    """Each data set's."""
    kept = np.flatnonzero(is_kept)
    frequencies = rows.frequencies[:, kept] if rows.is_weighted else rows.frequencies
    bounds = NO_BOUNDS if rows.shares_rows else np.searchsorted(kept, rows.bounds)
    return rows.select(kept, frequencies, bounds)
