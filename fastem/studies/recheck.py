"""Telling whether a study's methods still compute what its checkpoint holds."""

import functools
from collections.abc import Callable

import numpy as np

from fastem.inputs.checks import brief
from fastem.studies.blocks import Record
from fastem.studies.checkpoint import Checkpoint, current_versions

_CLOSE = 1e-6
_UNSTEADY = 0.03  # other versions may send this share of fits to another maximum


def _differing(one: Record, other: Record) -> np.ndarray:
    """(parameters, replicates)."""
    pairs = [(a, b) for a, b in zip(one[2:], other[2:], strict=True) if a.ndim == 2 and len(a)]
    scale = _CLOSE * np.nanmax(np.abs(np.nan_to_num(one.estimates, posinf=0, neginf=0)), axis=1, keepdims=True)
    return np.any([~np.isclose(a, b, rtol=100 * _CLOSE, atol=scale, equal_nan=True) for a, b in pairs], axis=0)


def check_methods(store: Checkpoint, stored: dict[str, Record], compute: Callable[[], dict[str, Record]]) -> None:
    """Compute a stored block again. A figure that changes between two such tries, as a timing does, tells nothing."""
    fresh, again = compute(), functools.cache(compute)
    allowed = 0 if store.versions == {current_versions()} else _UNSTEADY
    for method, record in stored.items():
        new = fresh[method]
        if new.names.tolist() != record.names.tolist() or new.stderr.shape != record.stderr.shape:
            store.refuse_changed(
                method, f"{brief(record.names.tolist())}", f"is stored, but it gives {brief(new.names.tolist())}"
            )
        differs = _differing(record, new)
        for p in np.flatnonzero(differs.mean(axis=1) > allowed):
            if not _differing(new, again()[method])[p].any():
                r = differs[p].argmax()
                values = f"is {record.estimates[p, r]:.6g} in a stored replicate, and now {new.estimates[p, r]:.6g}"
                is_same = np.isclose(record.estimates[p, r], new.estimates[p, r])
                store.refuse_changed(
                    method, repr(str(record.names[p])), "has another standard error" if is_same else values
                )
