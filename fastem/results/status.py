"""Why a fit stopped, in words, and the warnings that say what to do about it."""

import contextlib
import functools
import math
import os
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from fastem.solver.protocol import MAX_ITER, SADDLE

STATUS_NAMES = np.array(["converged", "precision_limit", "ridge", "saddle", "max_iter"])

MIRRORS = "Separate maxima fit equally well. To choose one, give init= for a parameter that tells them apart."

_TOO_MANY_PARAMETERS = (
    "components coincide, one is empty, or the data cannot tell the parameters apart. Use fewer components or fix some "
    "values"
)
_INTERNAL = str(Path(__file__).parents[1]) + os.sep, functools.__file__  # cached properties warn too

_is_quiet = ContextVar("is_quiet", default=False)

_REMEDIES = {
    SADDLE: "stopped at a saddle point, where components coincide. Start them apart, or use method='auto'",
    MAX_ITER: "did not converge within max_iter iterations. Raise max_iter, or use method='auto' if you did not",
}


class ConvergenceWarning(UserWarning):
    """A fit may not be at the maximum."""


class IdentifiabilityWarning(UserWarning):
    """The maximum is not one point, so the data do not determine some parameters."""


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drop our warnings on this thread, for a caller that reports the same in its own way."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def is_quiet() -> bool:
    return _is_quiet.get()


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep the call."""
    if not is_quiet():
        warnings.warn(message, category, skip_file_prefixes=_INTERNAL)


def _subject(flags: np.ndarray, many: bool) -> str:
    return f"{flags.sum():,} of {len(flags):,} fits" if many else "The fit"


def warn_unconverged(status: np.ndarray, many: bool) -> None:
    if not np.count_nonzero(status >= SADDLE):
        return
    for code, remedy in _REMEDIES.items():
        flags = status == code
        if np.count_nonzero(flags):
            warn(f"{_subject(flags, many)} {remedy}.", ConvergenceWarning)


def longer_search(n_starts: int) -> str:
    """The remedy for a search of this many starts whose runs did not agree."""
    suggested = 1000 * math.ceil(4 * n_starts / 1000)
    return f"Pass n_starts={suggested} for a longer search."


def warn_unsure(agreement: tuple[np.ndarray, np.ndarray], unsure: np.ndarray, n_starts: int, many: bool) -> None:
    if many:
        doubt = f"In {_subject(unsure, many)}, too few independent runs reached the best maximum"
    else:
        n_agreeing, n_runs = agreement
        doubt = f"Only {n_agreeing[0]} of {n_runs[0]} independent runs reached the best maximum"
    warn(f"{doubt}, so a higher one may exist. {longer_search(n_starts)}", ConvergenceWarning)


def warn_unidentified(on_ridge: np.ndarray, cause: str, many: bool) -> None:
    ending = f"ended where other parameters fit equally well: {cause or _TOO_MANY_PARAMETERS}"
    warn(f"{_subject(on_ridge, many)} {ending}.", IdentifiabilityWarning)


def warn_mirrored(has_mirrors: np.ndarray, many: bool) -> None:
    warn(f"{_subject(has_mirrors, many)} found mirror images. {MIRRORS}", IdentifiabilityWarning)


def warn_degenerate(flags: np.ndarray, cause: str, many: bool) -> None:
    warn(f"In {_subject(flags, many).lower()}, {cause}.", IdentifiabilityWarning)


def warn_impossible(n_rows: int) -> None:
    if n_rows:
        warn(
            f"No component can produce {n_rows:,} of the rows. A pseudocount keeps probabilities off zero.",
            RuntimeWarning,
        )


def warn_empty(n_rows: int) -> None:
    if n_rows:
        warn(
            f"{n_rows:,} of the rows are empty, with no observation. Each gets the component that is likeliest "
            "beforehand, so leave them out of any count by component.",
            UserWarning,
        )
