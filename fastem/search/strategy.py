"""Which starts a call gets: a given one, a number of random ones, or the default search."""

from dataclasses import replace

import numpy as np

from fastem.parallel.streams import stream
from fastem.parallel.workers import Workers, spans
from fastem.problem.data import Data
from fastem.problem.options import Options
from fastem.problem.problem import Problem
from fastem.problem.solution import NO_MIRRORS, Agreement, Solution
from fastem.search.evolution import ROUND_DOUBLES
from fastem.search.exploration import SAME_HEIGHT, Exploration
from fastem.search.hints import Hints, Staged
from fastem.search.large import LargeExploration
from fastem.search.mirrors import choose_mirrors, find_mirrors
from fastem.search.multistart import MultiStart
from fastem.simd.lanes import LANES
from fastem.solver.protocol import COUNTS, HARD


def search(problem: Problem, data: Data, options: Options, part: int, hints: Hints, workers: Workers) -> Solution:
    """Fit these data sets, which are this `part` of the call's."""
    if isinstance(problem.starts, Staged) and (options.start is None or options.n_starts != 1):
        if (assembled := problem.starts.assembled(data, options, part, workers)) is not None:
            return _polished(MultiStart(problem, data, options, workers), *assembled)
        if hints.leads is None and not options.is_plain:
            hints = hints._replace(leads=problem.starts.leads(data, options, part, workers))
    is_concave = options.n_starts is None and problem.starts.is_concave(data)
    starts = MultiStart(
        problem, data, options, workers, racing=not (options.is_plain or is_concave), limit=options.n_starts
    )
    if options.start is not None:
        starts.climb_given(options.start)
    if options.start is not None and options.n_starts == 1:
        return starts.finish(_one_run(data))

    rng = stream(options.seed, part)
    if options.is_plain:
        agreement = _plain_starts(starts, rng)
    elif is_concave:
        agreement = _only_maximum(starts)
    else:
        exploration = LargeExploration if problem.is_large(data) else Exploration
        agreement = exploration(starts, hints, rng).search()
    has_rivals = problem.symmetry is None and not is_concave and options.n_starts != 1 and options.method != HARD
    mirrors = find_mirrors(starts, rng) if has_rivals else NO_MIRRORS
    solution = starts.finish(agreement)
    solution.mirrors = mirrors
    moved = starts.everyone if options.start is None else np.flatnonzero(starts.winning_start >= data.n_sets)
    rearrange(solution, options.start, moved)
    return solution


def _polished(starts: MultiStart, maxima: np.ndarray, agreement: Agreement) -> Solution:
    starts.climb(starts.everyone, maxima[:, None])
    solution = starts.finish(agreement)
    rearrange(solution, starts.options.start, starts.everyone)
    return solution


def rearrange(solution: Solution, guide: np.ndarray | None, sets: np.ndarray) -> None:
    """Put what is interchangeable in these fits in its canonical order, or in the order nearest to `guide`."""
    choose_mirrors(solution, guide)
    best, symmetry = solution.best, solution.problem.symmetry
    if symmetry is not None:
        order = symmetry.arrangement(best.theta, solution.data, guide)
        best.theta[sets] = symmetry.rearranged(best.theta, order)[sets]
        if best.paths is not None:
            for s in sets:
                moved = symmetry.rearranged(best.paths[s][:, 1:], order[s, None])
                best.paths[s] = np.column_stack([best.paths[s][:, 0], moved])


def _one_run(data: Data) -> Agreement:
    once = np.ones(data.n_sets, np.int32)
    return Agreement(once, once, np.zeros(data.n_sets, bool))


def _only_maximum(starts: MultiStart) -> Agreement:
    """One start is enough. Where nothing is hidden, one EM step from anywhere is even exact."""
    space, data = starts.problem.space, starts.data
    centre = space.centre[None].repeat(data.n_sets, axis=0)
    counts = data.expect(centre, starts.everyone, starts.workers)[:, None, COUNTS:]
    starts.climb(starts.everyone, space.m_step(counts, space.pseudocount))
    return _one_run(data)


def _plain_starts(starts: MultiStart, rng: np.random.Generator) -> Agreement:
    """Random starts up to the limit, each a run of its own."""
    assert starts.limit is not None
    n_given, size = int(starts.n_started[0]), starts.problem.space.size
    heights = [starts.objective[:, None].copy()]
    for part in spans(starts.limit - n_given, max(ROUND_DOUBLES // (starts.data.n_sets * size), LANES)):
        theta = starts.problem.starts.random(starts.data, starts.everyone, part.stop - part.start, rng)
        heights.append(starts.climb(starts.everyone, theta))
    n_runs, n_agreeing, unsure = starts.agreement(np.hstack(heights), slack=SAME_HEIGHT)
    # A maximum that under a tenth of the starts reach is likely to have rivals that none did.
    return Agreement(n_runs, n_agreeing, unsure | (10 * n_agreeing < n_runs))


def is_beaten_from(solution: Solution, other: Solution, workers: Workers) -> bool:
    """Whether another model's fit of the same data set leads to a higher maximum of this one."""
    problem, data, reached = solution.problem, solution.data, solution.best.objective
    lead = problem.starts.lead_from(other.problem.starts, other.best.theta)
    if lead is None or problem.starts.is_concave(data):
        return False
    starts = MultiStart(problem, data, solution.options, workers, racing=True)
    starts.climb(starts.everyone, lead[None], bars=reached)
    return bool(starts.objective[0] > reached[0] + starts.resolution[0])


def aligned(solution: Solution, guide: np.ndarray) -> Solution:
    """A copy whose fits are in the order nearest to `guide`."""
    everyone = np.arange(solution.data.n_sets)
    copied = replace(solution, best=solution.best.take(everyone))
    rearrange(copied, guide, everyone)
    covariances, symmetry = solution.covariances, solution.problem.symmetry
    if covariances is not None and symmetry is not None:
        order = symmetry.arrangement(solution.best.theta, solution.data, guide)
        for _ in range(2):  # rows, then columns
            covariances = symmetry.rearranged(covariances, order[:, None]).swapaxes(1, 2)
        copied.covariances = covariances
    return copied
