"""Replicates that a study's means should not be read without."""

import numpy as np

from fastem.studies.records import Record

_SWAY = 2  # Monte Carlo errors of the other replicates' mean
_FEWEST_JUDGED = 20


def remark_on(record: Record, p: int, numbers: np.ndarray) -> str:
    """Of parameter p, if any replicates failed or a few sway its mean. `numbers` are the replicates'."""
    estimates = record.estimates[p]
    has_failed = np.isnan(estimates)
    if len(estimates) - has_failed.sum() >= _FEWEST_JUDGED:
        kinds = {"on the boundary": record.at_boundary[p]} if len(record.at_boundary) else {}
        if len(record.converged):
            kinds["not converged"] = ~record.converged
        for kind, is_odd in (kinds | {"far from the rest": _are_wild(estimates)}).items():
            rest, odd = estimates[~is_odd & ~has_failed], np.flatnonzero(is_odd & ~has_failed)
            if len(odd) and len(rest) > 1 and _sways(estimates[odd], rest):
                wildest = numbers[odd[abs(estimates[odd] - np.median(rest)).argmax()]]
                return f"{_counted(len(odd), wildest)} {kind}; the mean of the others is {rest.mean():.4g}"
    if has_failed.any():
        return f"{_counted(int(has_failed.sum()), numbers[has_failed.argmax()])} left out, having failed"
    return ""


def _counted(n: int, example: int) -> str:
    return f"replicate {example} is" if n == 1 else f"{n:,} replicates, such as number {example}, are"


def _are_wild(estimates: np.ndarray) -> np.ndarray:
    """Over 20 times as far from the median as nineteen in twenty are."""
    with np.errstate(invalid="ignore"):
        distances = abs(estimates - np.nanmedian(estimates))
        usual = np.nanquantile(distances, 0.95, method="lower")
    return (distances > 20 * usual) & (usual > 0)


def _sways(odd: np.ndarray, rest: np.ndarray) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        shift = (odd - rest.mean()).sum() / (len(odd) + len(rest))
        return not abs(shift) <= _SWAY * rest.std() / np.sqrt(len(rest))
