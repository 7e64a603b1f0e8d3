"""Refitting replicates, which all kinds of bootstrap come down to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastem.engine.batches import solve
from fastem.engine.data import Data
from fastem.engine.executors import run_tasks
from fastem.engine.multistart import MultiStart, Solution
from fastem.engine.sampling import Entropy, stream, substream
from fastem.engine.search import Plan, rearrange
from fastem.engine.workers import Workers
from fastem.inference.design import Design
from fastem.inference.sample import Replicator, Sample
from fastem.inputs.checks import fits_in_memory


class Estimate(NamedTuple):
    """One fit, as inference sees it."""

    design: Design
    solution: Solution
    plan: Plan

    @property
    def theta(self) -> np.ndarray:
        return self.solution.best.theta[0]

    @property
    def sample(self) -> Sample:
        return self.design.sample(self.solution.data)

    @property
    def objective(self) -> float:
        return float(self.solution.best.objective[0])

    def is_beaten_from(self, other: "Estimate", workers: Workers) -> bool:
        """Whether another model's fit of the same data leads to a higher maximum of this one."""
        lead = self.design.lead_from(other.design, other.theta[None])
        if lead is None or self.design.is_concave(self.solution.data):
            return False
        starts = MultiStart(self.design, self.solution.data, self.plan.settings, workers, racing=True)
        starts.climb(starts.everyone, lead[None], bars=self.solution.best.objective)
        return bool(starts.objective[0] > self.objective + starts.resolution[0])

    def refitter(self, n_replicates: int, seed: Entropy) -> "Refitter":
        """Replicates get as many starts as the fit had, the first of them the estimate."""
        fits_in_memory(n_replicates * 8 * (self.design.space.size + 8), "the replicates' estimates")
        settings = self.plan.settings._replace(trace=False)
        return Refitter(self.design, Plan(settings, self.theta, self.plan.n_starts, substream(seed, 0), n_replicates))


class Refitter(NamedTuple):
    design: Design
    plan: Plan

    def fit(self, data: Data, part: int, workers: Workers, leads: np.ndarray | None = None) -> list[Solution]:
        return solve(self.design, self.design.adopt(data), self.plan, part, leads, workers)

    def fit_and_match(self, data: Data, part: int, workers: Workers) -> list[Solution]:
        solutions = self.fit(data, part, workers)
        for solution in solutions:
            rearrange(self.design, solution, self.plan.init, np.arange(solution.data.n_sets))
        return solutions


def logliks(solutions: list[Solution]) -> np.ndarray:
    return np.concatenate([solution.best.loglik + solution.data.constants for solution in solutions])


def _draw_and_run(
    function: Callable[..., Any], replicator: Replicator, n: int, seed: Entropy, part: int, workers: Workers
) -> Any:
    return function(replicator.draw(n, stream(seed, 1, part)), part, workers)


def for_replicates(
    function: Callable[[Data, int, Workers], Any],
    replicator: Replicator,
    refitter: Refitter,
    seed: Entropy,
    workers: Workers,
) -> list:
    """function(data, part, workers) for each part of the replicates, which is drawn where it is fitted."""
    sizes = [
        sets.stop - sets.start for sets in refitter.plan.parts(refitter.design.space.size, replicator.values_per_set)
    ]
    results: list = [None] * len(sizes)

    def finish(part: int, result: Any) -> None:
        results[part] = result
        workers.count("fits", sizes[part])

    run_tasks(_draw_and_run, lambda part: (function, replicator, sizes[part], seed, part), len(sizes), finish, workers)
    return results


def bootstrap_pvalue(observed: float, replicated: np.ndarray, rounding: float) -> float:
    """The observed statistic counts as one more replicate, so p is never 0 (Davison & Hinkley 1997)."""
    return float(1 + (replicated >= observed - rounding).sum()) / (len(replicated) + 1)


def rounding_of(estimate: Estimate) -> float:
    """Differences of log-likelihood below this say nothing."""
    n_obs, tol = estimate.solution.data.n_obs[0], estimate.plan.settings.tol
    return float(1e-9 + 2e-13 * abs(estimate.solution.best.loglik[0]) + 8 * n_obs * tol**2)
