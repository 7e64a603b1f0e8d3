"""The test of fit of a mixture whose covariates take too many values for a table."""

from dataclasses import replace

import numpy as np

from fastem.inference.covariance import known_ridges
from fastem.inference.goodness import GoodnessOfFit, goodness
from fastem.inputs.distinct import distinct
from fastem.mixture.analysis.subpopulations import outcomes_of
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import join
from fastem.mixture.rows.rows import at_hand
from fastem.parallel.streams import Entropy
from fastem.parallel.workers import Workers
from fastem.problem.solution import Solution
from fastem.search.hints import NO_HINTS
from fastem.search.solve import solve

_ROWS_PER_CELL = 5
_WITHOUT_COVARIATES = "of the model without covariates, which take too many values for a table"


def goodness_with_covariates(
    mixture: Mixture, solution: Solution, identified: bool, n_replicates: int | None, seed: Entropy, workers: Workers
) -> GoodnessOfFit:
    """Where a table for each value of the covariates is too thin, the plain mixture that they imply is tested."""
    rows, outcomes, theta = at_hand(solution.data), outcomes_of(mixture), solution.theta
    if (
        outcomes is None or solution.problem.tables is None or "effects" in mixture.layout.index
    ):  # predictors may go with the covariates
        return goodness(solution, identified, n_replicates, seed, workers)
    patterns, is_possible = mixture.families[0].patterns(rows.tables()[0]), np.ones(mixture.profile.size, bool)
    n_cells = outcomes.count(patterns, is_possible, mixture.matrices(theta)[1:]).max()
    if len(distinct(rows.designs)[0]) * _ROWS_PER_CELL <= rows.n_obs[0] / n_cells:
        return goodness(solution, identified, n_replicates, seed, workers)

    plain = rows.plain if rows.scales is not None else join(mixture.plain, [rows.plain])
    options = solution.options._replace(start=theta[: mixture.n_plain], n_starts=1, trace=False)
    (refit,) = solve(MixtureProblem.of(mixture.plain), plain, options, 0, NO_HINTS, workers)
    test = goodness(refit, known_ridges(refit)[0] < 1, n_replicates, seed, workers)
    note = f"The test is {_WITHOUT_COVARIATES}. {test.note}"
    return replace(test, note=note, _heading=f"{test._heading} {_WITHOUT_COVARIATES}")
