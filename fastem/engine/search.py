"""The search for the highest maximum: which starts to run, and when to trust the best. See docs/solver.md."""

from typing import NamedTuple

import numpy as np

from fastem.engine.data import Data
from fastem.engine.evolution import ROUND_DOUBLES
from fastem.engine.exploration import SAME_HEIGHT, Exploration
from fastem.engine.large import LargeExploration
from fastem.engine.multistart import Agreement, MultiStart, Solution
from fastem.engine.problem import Problem
from fastem.engine.sampling import Entropy, stream
from fastem.engine.solver import Settings
from fastem.engine.workers import Workers, spans
from fastem.kernels.lanes import LANES
from fastem.kernels.protocol import COUNTS

MOST_PLAIN_STARTS = 100  # an explicit `n_starts` up to this means random starts, each run to the end

_PART_DOUBLES, _PART_VALUES = 1 << 16, 1 << 22


class Plan(NamedTuple):
    settings: Settings
    init: np.ndarray | None
    n_starts: int | None  # None: as many as it takes
    seed: Entropy
    n_sets: int  # in the whole call

    @property
    def is_plain(self) -> bool:
        return self.n_starts is not None and self.n_starts <= MOST_PLAIN_STARTS

    def parts(self, size: int, values_per_set: float) -> list[slice]:
        """The data sets in groups that are prepared and searched together, whoever does the work."""
        most = _PART_DOUBLES // size // (1 if self.n_starts == 1 else 8)
        return spans(self.n_sets, int(min(most, _PART_VALUES / values_per_set)))


def search(
    problem: Problem, data: Data, plan: Plan, part: int, workers: Workers, leads: np.ndarray | None = None
) -> Solution:
    """Fit every data set of `data`, which is this `part` of the plan's.

    `leads` (sets, size) are the data sets' fits by a related model, in this one's terms.
    """
    is_concave = plan.n_starts is None and problem.is_concave(data)
    starts = MultiStart(problem, data, plan.settings, workers, not (plan.is_plain or is_concave), plan.n_starts)
    if plan.init is not None:
        starts.climb_given(plan.init)
    if plan.init is not None and plan.n_starts == 1:
        return starts.finish(_one_run(data))

    rng = stream(plan.seed, part)
    if plan.is_plain:
        agreement = _plain_starts(starts, rng)
    elif is_concave:
        agreement = _only_maximum(starts)
    else:
        exploration = LargeExploration if data.is_large(problem.space.size) else Exploration
        agreement = exploration(starts, plan.n_sets, leads, rng).search()
    solution = starts.finish(agreement)
    moved = starts.everyone if plan.init is None else np.flatnonzero(starts.winning_start >= data.n_sets)
    rearrange(problem, solution, plan.init, moved)
    return solution


def rearrange(problem: Problem, solution: Solution, guide: np.ndarray | None, sets: np.ndarray) -> None:
    """Put the components of these fits in their canonical order, or in the order nearest to `guide`."""
    best = solution.best
    order = problem.arrangement(best.theta, solution.data, guide)
    if order is not None:
        best.theta[sets] = np.take_along_axis(best.theta, order, axis=1)[sets]
        if best.paths is not None:
            for s in sets:
                best.paths[s][:, 1:] = best.paths[s][:, 1 + order[s]]


def _one_run(data: Data) -> Agreement:
    once = np.ones(data.n_sets, np.int32)
    return Agreement(once, once, np.zeros(data.n_sets, bool))


def _only_maximum(starts: MultiStart) -> Agreement:
    """One start is enough. Where nothing is hidden, one EM step from anywhere is even exact."""
    space, data = starts.problem.space, starts.data
    centre = space.normalise(np.ones((data.n_sets, space.size)))
    counts = data.expect(centre, starts.everyone, starts.workers)[:, None, COUNTS:]
    starts.climb(starts.everyone, space.normalise(counts + space.pseudocount))
    return _one_run(data)


def _plain_starts(starts: MultiStart, rng: np.random.Generator) -> Agreement:
    """Random starts up to the limit, each a run of its own."""
    assert starts.limit is not None
    n_given, size = int(starts.n_started[0]), starts.problem.space.size
    heights = [starts.objective[:, None].copy()]
    for part in spans(starts.limit - n_given, max(ROUND_DOUBLES // (starts.data.n_sets * size), LANES)):
        theta = starts.problem.random_starts(starts.data, starts.everyone, part.stop - part.start, rng)
        heights.append(starts.climb(starts.everyone, theta))
    n_runs, n_agreeing, unsure = starts.agreement(np.hstack(heights), slack=SAME_HEIGHT)
    # A maximum that under a tenth of the starts reach is likely to have rivals that none did.
    return Agreement(n_runs, n_agreeing, unsure | (10 * n_agreeing < n_runs))
