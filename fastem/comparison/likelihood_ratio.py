"""The bootstrap likelihood-ratio test (McLachlan 1987)."""

import functools
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastem.engine.data import Data
from fastem.engine.sampling import Entropy, substream
from fastem.engine.workers import Workers
from fastem.inference.refits import Estimate, Refitter, bootstrap_pvalue, for_replicates, logliks, rounding_of
from fastem.inputs.checks import Seed, brief, check_seed, whole_number
from fastem.inputs.options import new_workers
from fastem.kernels.protocol import RIDGE
from fastem.results.fit import Fit, Fits
from fastem.results.significance import LikelihoodRatioTest


def lr_test(
    null: Fit | Fits,
    alternative: Fit | Fits,
    *,
    n_replicates: int = 999,
    seed: Seed = None,
    executor: Executor | None = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> LikelihoodRatioTest:
    """Test the `null` fit against a larger `alternative` of the same data, by drawing replicates from `null`.

    Given two `Fits`, with a data set for each participant, it tests each pair and the sum of their statistics.
    """
    if not isinstance(null, Fit | Fits) or type(alternative) is not type(null):
        raise TypeError(
            f"null and alternative must both be a Fit or both Fits, not {brief([type(null), type(alternative)])}"
        )
    nulls, alternatives = ([fits] if isinstance(fits, Fit) else list(fits) for fits in (null, alternative))
    if len(nulls) != len(alternatives):
        raise ValueError(f"null has {len(nulls)} fits, but alternative has {len(alternatives)}")
    pairs = [(small._estimate, large._estimate) for small, large in zip(nulls, alternatives, strict=True)]
    statistics = [_statistic(*pair, f" in data set {i}" * isinstance(null, Fits)) for i, pair in enumerate(pairs)]
    n_replicates, entropy = whole_number(n_replicates, "n_replicates"), check_seed(seed)
    heading = f"Likelihood-ratio test of {null.model!r} against {alternative.model!r}"

    def test(
        statistic: float, replicated: np.ndarray, n_unconverged: int, rounding: float, *each: Any
    ) -> LikelihoodRatioTest:
        replicated.setflags(write=False)
        return LikelihoodRatioTest(
            statistic, bootstrap_pvalue(statistic, replicated, rounding), replicated, n_unconverged, heading, each
        )

    with new_workers(n_threads, progress, executor, n_replicates * len(pairs)) as workers:

        def run(i: int) -> LikelihoodRatioTest:
            return test(
                statistics[i],
                *_replicate(*pairs[i], n_replicates, substream(entropy, i), workers),
                rounding_of(pairs[i][1]),
            )

        tests = workers.map(run, range(len(pairs)))
    if isinstance(null, Fit):
        return tests[0]
    replicated = np.sum([each.null_statistics for each in tests], axis=0)
    return test(
        sum(statistics), replicated, sum(each.n_unconverged for each in tests), rounding_of(pairs[0][1]), *tests
    )


def _statistic(null: Estimate, alternative: Estimate, where: str) -> float:
    prints = null.sample.fingerprint(), alternative.sample.fingerprint()
    same_kind = (
        type(null.solution.data) is type(alternative.solution.data)
        and null.design.categories == alternative.design.categories
    )
    if not same_kind or not all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0) for a, b in zip(*prints, strict=True)
    ):
        raise ValueError(f"null and alternative were fitted to different data{where}")
    statistic = float(2 * (logliks([alternative.solution]) - logliks([null.solution]))[0])
    rounding = 2 * rounding_of(alternative)
    if statistic < -rounding and not alternative.design.space.pseudocount:
        raise ValueError(
            f"alternative fits worse than null{where} (the statistic is {brief(statistic)}). It must be the larger "
            "model, fitted to its maximum: are they swapped?"
        )
    return statistic if statistic > rounding else 0.0


def _compare(null: Refitter, alternative: Refitter, data: Data, part: int, workers: Workers) -> np.ndarray:
    """Each replicate's statistic, and whether both of its fits converged."""
    smaller = null.fit(data, part, workers)
    leads = alternative.design.lead_from(null.design, np.concatenate([each.best.theta for each in smaller]))
    fits = [smaller, alternative.fit(data, part, workers, leads)]
    converged = np.all([np.concatenate([solution.best.status <= RIDGE for solution in each]) for each in fits], axis=0)
    return np.array([2 * (logliks(fits[1]) - logliks(fits[0])), converged])


def _replicate(
    null: Estimate, alternative: Estimate, n: int, seed: Entropy, workers: Workers
) -> tuple[np.ndarray, int]:
    small, large = null.refitter(n, seed), alternative.refitter(n, seed)
    # The alternative's estimate is no guide to data from the null, so it always gets the full search.
    large = large._replace(plan=large.plan._replace(init=None, n_starts=None))
    parts = for_replicates(
        functools.partial(_compare, small, large), null.sample.simulator(null.theta), large, seed, workers
    )
    statistics, converged = np.hstack(parts)
    rounding = 2 * rounding_of(alternative)
    fell_short = (statistics < -rounding) & (alternative.design.space.pseudocount == 0)
    return np.where(statistics > rounding, statistics, 0.0), int(((converged == 0) | fell_short).sum())
