"""Each row's own chance or rate, drawn towards its component's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fastem.families.glm.shrinkage import averaged, posteriors, quantiles
from fastem.families.glm.values import Form
from fastem.hints import Floats
from fastem.inference.refits import refit_options, refitted
from fastem.inputs.distinct import distinct
from fastem.inputs.stack import BLOCK
from fastem.inputs.units import Units
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import named_arguments, read, rows_of
from fastem.mixture.rows.compress import as_they_are
from fastem.mixture.rows.reports import report
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import SAMPLING
from fastem.problem.solution import Solution, estimates
from fastem.report import Report, Summarised
from fastem.simd.elementary import LEAST_POSSIBLE

_N_REPLICATES = 100
_PRECISE = 0.05  # errors on Wald's scale below this widen no interval by more than a thousandth or so


@dataclass(frozen=True, repr=False, eq=False)
class Shrinkage(Summarised):
    """Each row's own chance or rate, given its data: the empirical Bayes estimate.

    Attributes
    ----------
    raw : ndarray of shape (N,)
        Its heads over its tosses, or its count over its exposure. NaN if it has none.
    mean : ndarray of shape (N,)
        The posterior mean.
    low, high : ndarray of shape (N,)
        An interval with equal tails, which allows for the uncertainty of the fit.
    level : float
        Its coverage, on average over the rows.
    """

    raw: Floats
    mean: Floats
    low: Floats
    high: Floats
    level: float
    _noun: str

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Columns for pandas or Polars, row for row."""
        return {"raw": self.raw, "mean": self.mean, "low": self.low, "high": self.high}

    def summary(self) -> Report:
        """The first rows."""
        heading = [f"Each row's own {self._noun}, with {100 * self.level:g}% intervals"]
        return Report.of(heading, {"row": range(len(self.raw)), **self.table}, most_rows=20)


def plausible_fits(
    solution: Solution, stderr: np.ndarray, intervals: Callable[[], np.ndarray], workers: Workers
) -> np.ndarray:
    """Fits of bootstrap replicates (Laird & Louis 1987), or none if the estimate is as good as certain."""
    problem, space, theta = solution.problem, solution.problem.space, solution.theta
    is_effect = space.blocks.is_real  # these are as precise as the dispersions allow
    if (stderr <= _PRECISE * space.blocks.error_scale(theta))[space.free & ~is_effect].all() and (
        solution.data.n_obs[0] * _PRECISE**2 > np.count_nonzero(space.free & is_effect)
    ):
        return np.empty((0, len(theta)))
    options = refit_options(solution, _N_REPLICATES, 0)._replace(n_starts=1)
    thetas = estimates(refitted(solution, options, options.weight_type != SAMPLING, 0, workers))

    # A small sample's dispersions come out too low, and often at 0. The middle of the 95% interval is nearly the
    # posterior mean under a flat prior, so the replicates' are moved there.
    places = problem.layout.index["dispersions"]
    shifts = np.nan_to_num(intervals()[places].mean(axis=1) - thetas[:, places].mean(axis=0), posinf=0)
    thetas[:, places] = np.clip(thetas[:, places] + shifts, 0, space.blocks.highest[places])
    thetas[:, places + len(places)] = np.where(space.blocks.is_rate[places], 1, 1 - thetas[:, places])
    return thetas


def shrink(
    mixture: Mixture, form: Form, theta: np.ndarray, others: np.ndarray, data: Mapping[str, object], level: float
) -> tuple[Shrinkage, int]:
    """With the number of rows that no component can produce. `others` are the `plausible_fits`."""
    reader, workers = read(mixture, named_arguments(mixture, data)), Workers()
    given = as_they_are(reader, reader.stack.bounds, workers)
    table = given.tables()[0]
    first, which = distinct(given.annotations.beside(table))

    def figures(part: slice) -> np.ndarray:
        rows = rows_of(mixture, [table[first[part]]], given.annotations.take(first[part]))
        estimated = posteriors(mixture, form, rows, theta)
        widened = averaged(mixture, form, rows, others, estimated) if len(others) else estimated
        ends = [quantiles(form.response, widened, chance) for chance in ((1 - level) / 2, (1 + level) / 2)]
        each = np.reshape([(estimated.shares * estimated.means).sum(axis=1), *ends], (3, rows.n_rows, -1))
        each[:, report(rows, theta, workers)[:, -1] < LEAST_POSSIBLE] = np.nan
        return each

    parts = spans(len(first), max(BLOCK // 8 // table.shape[1] // mixture.n_components, 64))
    (counts, sizes, _), found = form.visits(table), np.hstack(workers.map(figures, parts))[:, which]
    found = np.array([counts / np.where(sizes > 0, sizes, np.nan), *found])
    found = found[:, reader.stack.of_row, reader.stack.visits] if isinstance(reader.stack, Units) else found[..., 0]
    found.setflags(write=False)
    return Shrinkage(found[0], found[1], found[2], found[3], level, form.response.noun), int(np.isnan(found[1]).sum())
