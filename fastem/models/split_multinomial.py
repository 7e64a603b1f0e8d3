"""Multinomials whose cells hide a split: linkage, gene counting and processing trees."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import DTypeLike

from fastem.hints import CountsLike, FitOptions, Floats, Integers, ParamsLike, Seed, Simulated
from fastem.inputs.checks import check_seed, fits_in_memory, holds, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.inputs.stack import BLOCK
from fastem.models.base import Condition, PublicModel, Truth, fit_parts
from fastem.parallel.streams import stream
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import Keywords, Options
from fastem.problem.params import Params, Shape
from fastem.problem.replicated import read_first, vectors_of
from fastem.results.base import Result
from fastem.results.fit import Fit, Fits
from fastem.solver.protocol import COUNTS
from fastem.trees.data import CellCounts
from fastem.trees.eqn import as_formulas, as_trees, first_line_readings, read_lines
from fastem.trees.equations import Equations
from fastem.trees.problem import TreeProblem
from fastem.trees.reader import CellReader, InCellOrder
from fastem.trees.replicates import CellSimulator
from fastem.trees.tree import Trees


class Split(Params[tuple[str, ...]]):
    """For each cell name, its positive terms as text."""

    def __repr__(self) -> str:
        return "\n".join(f"cell {name} = {' + '.join(terms) or 0}" for name, terms in self.items())


class SplitExpectation(NamedTuple):
    """What an E step gives. `counts` goes to `m_step`."""

    loglik: float
    responsibilities: Floats  # (cells, terms): each term's share of its cell, in the order of `model.split`
    counts: dict[str, Floats]  # for a name in a simplex its count; for any other, successes and failures
    latent_counts: dict[str, dict[str, float]]  # for each cell, the expected count of each term


@dataclass(frozen=True, repr=False, eq=False)
class SplitMultinomial(PublicModel):
    """A multinomial whose cell probabilities are polynomials in named probabilities.

    A fit's `params` has a number for each name.

    Parameters
    ----------
    cells : list or dict
        Strings or SymPy expressions, in a dict if the cells have names. A list of such lists is several
        multinomials that share parameters.
    simplexes : list of tuples, optional
        Groups of names that sum to one.
    equal : list of tuples, optional
        Groups of names that are one parameter.
    fixed : dict, optional
        Values to hold constant, by name.
    pseudocount : float, default 0
        Added to every expected count.
    """

    cells: Sequence[object] | Mapping[str, object]
    simplexes: Sequence[Sequence[str]] = ()
    equal: Sequence[Sequence[str]] = ()

    _kind = "Cells"
    _needs_names = False  # whether counts must be keyed, as a file gave the cells in no agreed order

    def __post_init__(self) -> None:
        super().__post_init__()
        equations = Equations(self.cells, self.simplexes, self.equal)
        trees = tuple(Params(tree) if isinstance(tree, Mapping) else tuple(tree) for tree in equations.trees)
        self._set("cells", trees if len(trees) > 1 else trees[0])
        self._set("simplexes", equations.simplexes)
        self._set("equal", equations.equal)
        vars(self)["_problem"] = TreeProblem.of(self, Trees(self, equations), needs_names=False)

    @classmethod
    def from_eqn(
        cls,
        path: str | os.PathLike[str],
        *,
        simplexes: Sequence[Sequence[str]] = (),
        equal: Sequence[Sequence[str]] = (),
        fixed: ParamsLike | None = None,
        pseudocount: float = 0.0,
    ) -> Self:
        """Read an .eqn file of multiTree, MPTinR or TreeBUGS.

        Parameters
        ----------
        path : str or path
            The file. Each line has a tree, a cell and one branch; or, in MPTinR's other format, each has one
            cell's formula, and a blank line starts the next tree.
        simplexes, equal, fixed, pseudocount
            As for `SplitMultinomial`.

        Returns
        -------
        SplitMultinomial
            Its counts may be a mapping or a data frame keyed by cell name.
        """
        lines, failures = read_lines(path), []
        if (formulas := as_formulas(lines)) is not None:
            return cls(formulas, simplexes, equal, fixed=fixed, pseudocount=pseudocount)
        lines = [line for line in lines if line[1]]
        for first_line_is_title in first_line_readings(lines):
            try:
                trees, is_sorted = as_trees(lines[1:] if first_line_is_title else lines, path)
                model = cls(trees, simplexes, equal, fixed=fixed, pseudocount=pseudocount)
            except ValueError as error:
                error.add_note(f"The first line was read as {'a title' if first_line_is_title else 'an equation'}.")
                failures.append(error)
                continue
            model._problem_of({"needs_names": not is_sorted})
            return model
        raise failures[0]

    @property
    def _problem(self) -> TreeProblem:
        return vars(self)["_problem"]

    @property
    def _trees(self) -> Trees:
        return self._problem.trees

    @property
    def cell_names(self) -> tuple[str, ...]:
        """The cells in the order of flat counts."""
        return self._trees.equations.cell_names

    @functools.cached_property
    def split(self) -> Split:
        """Each cell as a sum of positive terms. Which term an observation came from is the hidden data."""
        equations = self._trees.equations
        texts = [tuple(equations.term_text(*term) for term in cell.items()) for cell in equations.split]
        return Split(zip(self.cell_names, texts, strict=True))

    def _read(self, counts: object, many: bool) -> np.ndarray:
        equations = self._trees.equations
        reader = CellReader(
            self.cell_names, np.diff(equations.tree_bounds).tolist(), equations.is_named, self._needs_names
        )
        if not len(table := reader.read(counts, many)):
            raise ValueError("counts has no replicates")
        return table

    def _fit[AnyResult: Result](self, result: type[AnyResult], counts: object, keywords: Keywords) -> AnyResult:
        options, sets = Options.of(keywords), self._read(counts, result._many)

        def prepare(part: slice, workers: Workers) -> CellCounts:
            return self._trees.check(sets[part], part.start if result._many else None)

        return fit_parts(result, self._problem, prepare, (len(sets), sets.size), options, keywords)

    def _problem_of(self, shape: Shape) -> TreeProblem:
        """Called only on a model that has just been made."""
        self._set("_needs_names", shape["needs_names"])
        vars(self)["_problem"] = TreeProblem.of(self, self._trees, self._needs_names)
        return self._problem

    def _truth(self, truth: object) -> Truth:
        return Truth(self._problem, self._problem.vector_of(truth, "truth"))

    def _condition(self, truth: object, n: object, keywords: Keywords) -> Condition:
        if keywords:
            raise TypeError(f"a SplitMultinomial has no {next(iter(keywords))}; n is each tree's total")
        known, totals = self._truth(truth), self._trees.checked_totals(n)
        sizes = tuple(totals.tolist()) if np.iterable(n) else (int(totals[0]),)
        as_data = functools.partial(self._as_data, np.int32 if totals.max() < 2**31 else np.int64)
        return Condition(known, sizes, self._simulator(known.theta, totals), as_data)

    def _simulator(self, theta: np.ndarray, totals: np.ndarray) -> CellSimulator:
        return CellSimulator(self._trees, self._trees.terms.probabilities(theta), totals)

    def _as_data(self, dtype: DTypeLike, counts: np.ndarray) -> np.ndarray:
        return counts.astype(dtype, copy=False).view(InCellOrder if self._needs_names else np.ndarray)

    @spelled_out
    def fit(self, counts: CountsLike, **options: Unpack[FitOptions]) -> Fit:
        """Find the highest maximum of the likelihood.

        Parameters
        ----------
        counts : array_like, dict or data frame
            Flat in the order of `cell_names`, nested like `cells`, or keyed by cell name.
        **options

        Returns
        -------
        Fit

        Examples
        --------
        >>> linkage = fastem.SplitMultinomial(["1/2 - t/4", "1/4 - t/4", "1/4 + t/4", "t/4"])
        >>> round(linkage.fit([75, 18, 70, 34]).params["t"], 4)
        0.6067
        """
        return self._fit(Fit, counts, options)

    @spelled_out
    def fit_many(self, counts: CountsLike, **options: Unpack[FitOptions]) -> Fits:
        """`fit` for each of many data sets.

        Parameters
        ----------
        counts : array_like, dict or data frame
            A data set along the first axis, or in each row of a frame.
        **options

        Returns
        -------
        Fits
        """
        return self._fit(Fits, counts, options)

    def e_step(self, params: ParamsLike, counts: CountsLike) -> SplitExpectation:
        """One E step.

        Parameters
        ----------
        params : dict
            Where to take it.
        counts : array_like, dict or data frame
            Flat in the order of `cell_names`, nested like `cells`, or keyed by cell name.

        Returns
        -------
        SplitExpectation
            The log-likelihood, and how each cell's count is expected to divide among its terms.
        """
        trees = self._trees
        theta = trees.layout.to_theta(params, "params")
        data = trees.check(self._read(counts, many=False), None)
        statistics = data.expect(theta[None], np.zeros(1, np.int64), Workers())[0]
        observed, probabilities = data.counts[0], trees.terms.probabilities(theta)
        if (impossible := (observed > 0) & (probabilities == 0)).any():
            raise ValueError(
                f"{trees.equations.describe(impossible.argmax())} has a count, but probability zero at params"
            )

        cell = trees.terms.cell_of_term
        shares = np.zeros((len(observed), np.diff(trees.terms.first_term).max()))
        order = np.arange(len(cell)) - trees.terms.first_term[cell]
        shares[cell, order] = trees.terms.values(theta) / np.where(probabilities > 0, probabilities, 1)[cell]
        latent = {
            name: dict(zip(terms, (count * share).tolist(), strict=False))
            for (name, terms), count, share in zip(self.split.items(), observed, shares, strict=True)
        }
        expected = trees.layout.to_counts(theta, statistics[COUNTS:])
        return SplitExpectation(float(statistics[0]), shares, expected, latent)

    def m_step(self, counts: ParamsLike) -> dict[str, float]:
        """One M step.

        Parameters
        ----------
        counts : dict
            Expected counts, as `e_step` gives them.

        Returns
        -------
        dict
            The parameters that make those counts likeliest.
        """
        return {name: float(value) for name, value in self._trees.layout.maximise(counts).items()}

    def simulate(
        self,
        params: ParamsLike,
        n: int | Sequence[int] | Integers,
        *,
        n_replicates: int | None = None,
        dtype: DTypeLike = np.int32,
        seed: Seed = None,
    ) -> Simulated:
        """Draw counts from the model.

        Parameters
        ----------
        params : dict
            The true parameters.
        n : int or list of int
            The total of every tree, or of each.
        n_replicates : int, optional
            If given, the result has a leading axis of this many data sets. So may any of `params`.
        dtype : dtype, default np.int32
            Of the result.
        seed : int, SeedSequence, Generator or None
            For the draws.

        Returns
        -------
        ndarray of shape (cells,)
            In the order of `cell_names`.
        """
        n_sets = 1 if n_replicates is None else whole_number(n_replicates, "n_replicates")
        theta, keys = read_first(params, n_replicates, lambda own: self._problem.vector_of(own, "params"))
        if keys:
            theta = vectors_of(self._problem, params, keys, "params", partial=False)
        totals = self._trees.checked_totals(n)
        kind, entropy = holds(dtype, totals.max()), check_seed(seed)
        fits_in_memory(n_sets * len(self.cell_names) * kind.itemsize, "the simulated data")
        counts = np.empty((n_sets, len(self.cell_names)), kind)

        def fill(sets: slice) -> None:
            simulator = self._simulator(theta[sets] if keys else theta, totals)
            counts[sets] = simulator.counts(sets.stop - sets.start, stream(entropy, sets.start))

        Workers().map(fill, spans(n_sets, BLOCK // len(self.cell_names)))
        return self._as_data(kind, counts[0] if n_replicates is None else counts)
