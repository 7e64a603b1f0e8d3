"""When a bootstrap test's decision is settled before all its replicates are drawn.

The full test rejects if at most h of its B replicates reach the statistic. Given that count, the count among the first
m is hypergeometric. The test stops where that makes the other decision implausible, so that for any data the chance
of a decision other than the full test's is at most RISK.
"""

import bisect
import functools
import itertools
import math
from typing import NamedTuple

RISK = 0.01


class Look(NamedTuple):
    """After `n_drawn` replicates, of which some reached the statistic."""

    n_drawn: int
    most_to_reject: int  # -1 if none will do
    least_to_accept: int


def _at_most(n_drawn: int, n_reaching: int, n_replicates: int) -> list[float]:
    """The chance that at most 0, 1, ... of the first `n_drawn` reach the statistic, if `n_reaching` of all do."""

    def log_choose(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) if 0 <= k <= n else -math.inf

    ways = (
        log_choose(n_reaching, s) + log_choose(n_replicates - n_reaching, n_drawn - s)
        for s in range(min(n_drawn, n_reaching) + 1)
    )
    return list(itertools.accumulate(math.exp(each - log_choose(n_replicates, n_drawn)) for each in ways))


@functools.cache
def looks(n_replicates: int, level: float) -> list[Look]:
    """They double in size. Half of the risk of rejecting goes to the first that can, all that a clear case needs."""
    most = math.floor(level * (n_replicates + 1) + 1e-9) - 1
    if most < 0:
        raise ValueError(f"a test at level {level:g} needs n_replicates of at least {math.ceil(1 / level) - 1}")
    first = bisect.bisect(range(n_replicates), False, key=lambda m: _at_most(m, most + 1, n_replicates)[0] <= RISK / 2)
    sizes = sorted({size for power in range(-2, 40) if 0 < (size := int(first * 2.0**power)) < n_replicates})
    n_later, found = sum(size > first for size in sizes), []
    for size in sizes:
        risk = 0 if size < first else RISK / 2 / (1 if size == first else n_later)
        to_reject = sum(chance <= risk for chance in _at_most(size, most + 1, n_replicates)) - 1 if risk else -1
        to_accept = 1 + sum(1 - chance > RISK / len(sizes) for chance in _at_most(size, most, n_replicates))
        found.append(Look(size, to_reject, to_accept))
    return [*found, Look(n_replicates, most, most + 1)]
