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
    """An interim look after `n_drawn` replicates. Its limits are on how many of them reached the statistic."""

    n_drawn: int
    most_to_reject: int  # -1 if this look cannot reject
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
    """The interim looks, which double in size, and then the full test.

    The first look that can reject gets half of the risk of rejecting wrongly, since clear cases end there.
    """
    most = math.floor(level * (n_replicates + 1) + 1e-9) - 1
    if most < 0:
        raise ValueError(f"a test at level {level:g} needs n_replicates of at least {math.ceil(1 / level) - 1}")

    def can_reject(n_drawn: int) -> bool:
        return _at_most(n_drawn, most + 1, n_replicates)[0] <= RISK / 2

    first = bisect.bisect_left(range(n_replicates), True, key=can_reject)
    doublings = {int(first * 2.0**power) for power in range(-2, 40)}
    sizes = sorted(size for size in doublings if 0 < size < n_replicates)
    n_later = sum(size > first for size in sizes)
    found = []
    for size in sizes:
        to_reject = -1
        if size >= first:
            risk = RISK / 2 if size == first else RISK / 2 / n_later
            to_reject = sum(chance <= risk for chance in _at_most(size, most + 1, n_replicates)) - 1
        to_accept = 1 + sum(1 - chance > RISK / len(sizes) for chance in _at_most(size, most, n_replicates))
        found.append(Look(size, to_reject, to_accept))
    return [*found, Look(n_replicates, most, most + 1)]
