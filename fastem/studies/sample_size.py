"""The sample size at which a method has some power."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastem.hints import ParamsLike, SampleSizeOptions, Seed
from fastem.inputs.checks import brief, check_level, check_seed, whole_number
from fastem.inputs.keywords import spelled_out
from fastem.problem.model import Model
from fastem.report import Report, Summarised
from fastem.results.status import warn
from fastem.studies.crossing import Crossing
from fastem.studies.running import Plan
from fastem.studies.table import Finished

_LIMITS, _FIRST_SIZE, _STRIDE = (2, 1_000_000), 100, 3
# The replicates of each size that is tried once the answer is bracketed, as shares of `n_replicates`.
_SHARES = 0.05, 0.05, 0.05, 0.05, 0.1, 0.1, 0.2, 0.2, 0.5, 0.5, 1, 1, 1, 1
_FEWEST = 25
_NAME = "power"


@dataclass(frozen=True, repr=False, eq=False)
class SampleSize(Summarised):
    """The least n at which a method has the `power`.

    Attributes
    ----------
    n : int or None
        None if no size that may be tried reaches it.
    low, high : int or None
        A 95% interval for the Monte Carlo error. `high` is None if the power may never be reached.
    power : float
    table : dict
        Columns for pandas or Polars: each `n` that was tried, its `n_replicates`, its `power` and `power_mcse`.
    """

    n: int | None
    low: int
    high: int | None
    power: float
    table: dict[str, np.ndarray]

    def summary(self) -> Report:
        """The answer, and the sizes that were tried."""
        return Report.of([self._answer], self.table)

    @property
    def _answer(self) -> str:
        sizes = self.table["n"]
        if self.n is None:
            return f"No n up to {sizes[-1]:,} reaches a power of {self.power:g}"
        if self.n == self.low == sizes[0]:
            return f"Even n = {self.n:,}, the least that may be tried, has a power of {self.power:g}"
        high = f"over {sizes[-1]:,}" if self.high is None else f"{self.high:,}"
        return f"A power of {self.power:g} needs n = {self.n:,} (95% interval {self.low:,} to {high})"


@spelled_out
def sample_size(
    model: Model | None,
    truth: ParamsLike | None,
    method: Callable[[Any], ArrayLike],
    power: float = 0.8,
    *,
    n: tuple[int, int] = _LIMITS,
    n_replicates: int = 1000,
    seed: Seed = 0,
    generate: Callable[[np.random.Generator, Any, int], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **keywords: Unpack[SampleSizeOptions],
) -> SampleSize:
    """Find by simulation the least n at which a method succeeds often enough. Its power must rise with n.

    Parameters
    ----------
    model : Model
        To draw from.
    truth : dict
        Its true parameters.
    method : function
        From a batch of replicates, as `simulate` or `generate` returns it, to a boolean for each.
    power : float, default 0.8
        How often it must be true.
    n : (int, int), default (2, 1_000_000)
        The least and the most to try.
    n_replicates : int, default 1000
        For each of the last sizes, which are nearest to the answer. The whole search takes about six times as many.
    seed : int, SeedSequence, Generator or None, default 0
        For the data.
    generate : function, optional
        As for `study`. With it, `model` and `truth` may be None.
    checkpoint : str or path, optional
        A folder, from which the same call resumes.
    **keywords

    Returns
    -------
    SampleSize

    Examples
    --------
    >>> def shows_bias(heads):
    ...     return fastem.BinomialMixture(1).fit_many(heads, tosses=1).confint(method="wald")["probs"][:, 0, 0] > 0.5
    >>> round(fastem.sample_size(fastem.BinomialMixture(1), {"probs": [0.6]}, shows_bias, tosses=1).n, -2)
    200
    """
    if not callable(method):
        raise TypeError(f"method must be a function from a batch to booleans, not {brief(method)}")
    check_level(power, "power")
    if np.shape(n) != (2,) or not whole_number(n[0], "n") < whole_number(n[1], "n"):
        raise ValueError(f"n must be the least and the most sizes to try, not {brief(n)}")
    n_replicates, (least, most) = whole_number(n_replicates, "n_replicates"), map(int, n)
    given = {"model": model, "truth": truth, "generate": generate, **keywords}
    methods, entropy = {_NAME: functools.partial(_successes, method)}, None if seed is None else check_seed(seed)
    tried: dict[int, Finished] = {}
    counts: dict[int, tuple[int, int]] = {}  # of successes and of trials

    def add(size: int, share: float) -> Crossing:
        total = counts.get(size, (0, 0))[1] + max(round(share * n_replicates), min(_FEWEST, n_replicates))
        blocks = tried.setdefault(size, {})
        Plan({**given, "n": size}, total, entropy, methods=methods).run(checkpoint, blocks)
        counts[size] = sum(int(block.records[_NAME].estimates.sum()) for block in blocks.values()), total
        sizes = sorted(counts)
        successes, trials = np.array([counts[each] for each in sizes]).T
        return Crossing.of(np.array(sizes), successes, trials, power)

    crossing = add(min(max(_FIRST_SIZE, least), most), 0)
    for step, share in enumerate(_SHARES):
        while (size := _further_out(crossing, least, most)) is not None:
            crossing = add(size, 0)
        if _ends(crossing, least, most)[0] == _ends(crossing, least, most)[1] or crossing.plausible[0] == len(counts):
            break
        crossing = add(_next_size(crossing, step), share)
    while (size := _further_out(crossing, least, most)) is not None:
        crossing = add(size, _SHARES[0])

    low, high = _ends(crossing, least, most)
    successes, trials = np.array([counts[size] for size in crossing.sizes.tolist()]).T
    powers = successes / trials
    table = {
        "n": crossing.sizes,
        "n_replicates": trials,
        "power": powers,
        "power_mcse": np.sqrt(powers * (1 - powers) / trials),
    }
    answer: int | None = least if crossing.likeliest == 0 else None
    if 0 < crossing.likeliest < len(counts):
        answer = min(max(math.ceil(crossing.quantile(0.5)), low), high or most)
    result = SampleSize(answer, low, high, power, table)
    if answer is None:
        warn(f"{result._answer}, so n is None.", UserWarning)
    return result


def _successes(method: Callable[[Any], ArrayLike], batch: object) -> dict[str, np.ndarray]:
    found = np.asarray(method(batch))
    if found.ndim != 1 or found.dtype.kind not in "biuf" or not np.isin(found, (0, 1)).all():
        raise ValueError(f"it must give True or False for each replicate, as pvalue < 0.05 does, not {brief(found)}")
    return {_NAME: found}


def _further_out(crossing: Crossing, least: int, most: int) -> int | None:
    """The next size, while the answer may lie beyond all that were tried."""
    (first, last), smallest, largest = crossing.plausible, int(crossing.sizes[0]), int(crossing.sizes[-1])
    if last == len(crossing.sizes) and largest < most:
        return min(largest * _STRIDE, most)
    if first == 0 and smallest > least:
        return max(smallest // _STRIDE, least)
    return None


def _next_size(crossing: Crossing, step: int) -> int:
    """By turns a little below and a little above the answer, as those sizes bound its interval."""
    if crossing.likeliest in (0, len(crossing.sizes)) and step % 2:
        return int(crossing.sizes[0 if crossing.likeliest == 0 else -1])
    return round(crossing.quantile(0.75 if step % 2 else 0.25))


def _ends(crossing: Crossing, least: int, most: int) -> tuple[int, int | None]:
    (first, last), sizes = crossing.plausible, crossing.sizes.tolist()
    return sizes[first - 1] + 1 if first else least, sizes[last] if last < len(sizes) else None
