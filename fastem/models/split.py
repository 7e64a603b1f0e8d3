"""Multinomials whose cells hide a split: linkage, gene counting and processing trees."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastem.algebra.eqn import as_trees, first_line_readings, read_lines
from fastem.algebra.equations import Equations
from fastem.engine.cells import CellCounts
from fastem.engine.sampling import stream
from fastem.engine.workers import Workers, spans
from fastem.inputs.cell_counts import CellReader, InCellOrder
from fastem.inputs.checks import Seed, check_seed, fits_in_memory, holds, whole_number
from fastem.inputs.options import Options
from fastem.inputs.stack import BLOCK
from fastem.kernels.protocol import COUNTS
from fastem.models.base import AnyResult, Model, Source, fit_source
from fastem.models.split_design import Cells
from fastem.results.base import Params
from fastem.results.fit import Fit, Fits


class Split(Params):
    """For each cell name, its positive terms as text."""

    def __repr__(self) -> str:
        return "\n".join(f"cell {name} = {' + '.join(terms) or 0}" for name, terms in self.items())


class SplitExpectation(NamedTuple):
    """What an E step gives. `counts` goes to `m_step`."""

    loglik: float
    responsibilities: np.ndarray  # (cells, terms): each term's share of its cell, in the order of `model.split`
    counts: dict[str, np.ndarray]  # for a name in a simplex its count; for any other, successes and failures
    latent_counts: dict[str, dict[str, float]]  # for each cell, the expected count of each term


@dataclass(frozen=True, repr=False, eq=False)
class SplitMultinomial(Model):
    """A multinomial whose cell probabilities are polynomials in named probabilities.

    `cells` is a list of strings or SymPy expressions (or a dict, to name them), or a list of such lists for
    several multinomials that share parameters. Names grouped in `simplexes` sum to one, and those grouped in
    `equal` are one parameter. `params` has a number for each name.
    """

    cells: Any
    simplexes: Any = ()
    equal: Any = ()

    _needs_names = False

    def __post_init__(self) -> None:
        super().__post_init__()
        equations = Equations(self.cells, self.simplexes, self.equal)
        trees = tuple(Params(tree) if isinstance(tree, Mapping) else tuple(tree) for tree in equations.trees)
        self._set("cells", trees if len(trees) > 1 else trees[0])
        self._set("simplexes", equations.simplexes)
        self._set("equal", equations.equal)
        vars(self)["_design"] = Cells(self, equations)

    @classmethod
    def from_eqn(cls, path: str | os.PathLike, **keywords: Any) -> Self:
        """Read an .eqn file. Counts may then be a mapping or a data frame keyed by cell name."""
        failures = []
        for first_line_is_title in first_line_readings(lines := read_lines(path)):
            try:
                trees, is_sorted = as_trees(lines[first_line_is_title:], path)
                model = cls(trees, **keywords)
            except ValueError as error:
                error.add_note(f"The first line was read as {'a title' if first_line_is_title else 'an equation'}.")
                failures.append(error)
                continue
            model._set("_needs_names", not is_sorted)
            return model
        raise failures[0]

    @property
    def _design(self) -> Cells:
        return vars(self)["_design"]

    @property
    def cell_names(self) -> tuple[str, ...]:
        """The cells in the order of flat counts."""
        return self._design.equations.cell_names

    @functools.cached_property
    def split(self) -> Split:
        """Each cell as a sum of positive terms. Which term an observation came from is the hidden data."""
        equations = self._design.equations
        return Split(
            zip(
                self.cell_names,
                (tuple(equations.term_text(*term) for term in cell.items()) for cell in equations.split),
                strict=True,
            )
        )

    def _read(self, counts: Any, many: bool) -> np.ndarray:
        equations = self._design.equations
        reader = CellReader(
            self.cell_names, np.diff(equations.tree_bounds).tolist(), equations.is_named, self._needs_names
        )
        if not len(table := reader.read(counts, many)):
            raise ValueError("counts has no replicates")
        return table

    def _fit(self, result: type[AnyResult], counts: Any, options: Options) -> AnyResult:
        table = self._read(counts, result._many)

        def prepare(sets: slice, workers: Workers) -> CellCounts:
            return self._design.check(table[sets], sets.start if result._many else None)

        return fit_source(result, self._design, Source(len(table), table.size, prepare), options)

    def _condition(self, truth: Any, n: Any, tosses: Any) -> tuple:
        if tosses is not None:
            raise TypeError("a SplitMultinomial has no tosses; n is each tree's total")
        theta, totals = self._design.layout.to_theta(truth, "truth"), self._design.tree_totals(n)
        key = tuple(totals.tolist()) if np.iterable(n) else (int(totals[0]),)
        as_data = functools.partial(self._as_data, np.int32 if totals.max() < 2**31 else np.int64)
        return self._design, theta, key, self._design.replicator(theta, totals), as_data

    def _as_data(self, dtype: Any, counts: np.ndarray) -> np.ndarray:
        return counts.astype(dtype, copy=False).view(InCellOrder if self._needs_names else np.ndarray)

    def fit(self, counts: Any, **options: Any) -> Fit:
        """Estimate the parameters from `counts`: flat in the order of `cell_names`, nested like `cells`, or keyed.

        The options are `method`, `init`, `n_starts`, `seed`, `tol`, `max_iter`, `trace`, `n_threads` and `progress`.
        """
        return self._fit(Fit, counts, Options(**options))

    def fit_many(self, counts: Any, **options: Any) -> Fits:
        """`fit` for each data set along the first axis of `counts`, or for each row of a data frame."""
        return self._fit(Fits, counts, Options(**options))

    def e_step(self, params: Any, counts: Any) -> SplitExpectation:
        """The log-likelihood, and how each cell's count is expected to divide among its terms."""
        design = self._design
        theta = design.layout.to_theta(params, "params")
        data = design.check(self._read(counts, many=False), None)
        statistics = data.expect(theta[None], np.zeros(1, np.int64), Workers())[0]
        observed, probabilities = data.counts[0], design.terms.probabilities(theta)
        if (impossible := (observed > 0) & (probabilities == 0)).any():
            raise ValueError(
                f"{design.equations.describe(impossible.argmax())} has a count, but probability zero at params"
            )

        cell = design.terms.cell_of_term
        shares = np.zeros((len(observed), np.diff(design.terms.first_term).max()))
        order = np.arange(len(cell)) - design.terms.first_term[cell]
        shares[cell, order] = design.terms.values(theta) / np.where(probabilities > 0, probabilities, 1)[cell]
        latent = {
            name: dict(zip(terms, (count * share).tolist(), strict=False))
            for (name, terms), count, share in zip(self.split.items(), observed, shares, strict=True)
        }
        expected = {name: statistics[COUNTS + places] for name, places in design.count_places.items()}
        return SplitExpectation(float(statistics[0]), shares, expected, latent)

    def m_step(self, counts: Any) -> dict[str, float]:
        """The parameters that make `e_step`'s expected counts likeliest."""
        return {name: float(value) for name, value in self._design.maximise(counts).items()}

    def simulate(
        self, params: Any, n: Any, *, n_replicates: int | None = None, dtype: Any = np.int32, seed: Seed = None
    ) -> np.ndarray:
        """Flat counts, (cells,) or (n_replicates, cells). `n` is the total of every tree, or has one for each."""
        theta, totals = self._design.layout.to_theta(params, "params"), self._design.tree_totals(n)
        dtype, entropy = holds(dtype, totals.max()), check_seed(seed)
        n_sets = 1 if n_replicates is None else whole_number(n_replicates, "n_replicates")
        fits_in_memory(n_sets * len(self.cell_names) * dtype.itemsize, "the simulated data")
        counts = np.empty((n_sets, len(self.cell_names)), dtype)

        trees = self._design.replicator(theta, totals)

        def fill(sets: slice) -> None:
            counts[sets] = trees.counts(sets.stop - sets.start, stream(entropy, sets.start))

        Workers().map(fill, spans(n_sets, BLOCK // len(self.cell_names)))
        return self._as_data(dtype, counts[0] if n_replicates is None else counts)
