"""Telling whether a study's methods still compute what its checkpoint holds."""

import functools
from collections.abc import Callable

import numpy as np

from fastem.inputs.checks import brief
from fastem.studies.blocks import Block, digest_of
from fastem.studies.cells import Cell
from fastem.studies.checkpoint import Checkpoint, current_versions
from fastem.studies.records import Record

_CLOSE = 1e-6
_UNSTEADY = 0.03  # other versions may send this share of fits to another maximum


def _differing(one: Record, other: Record) -> np.ndarray:
    """Where two records differ by more than rounding, as (parameters, replicates)."""
    pairs = [(a, b) for a, b in zip(one[2:], other[2:], strict=True) if a.dtype == float and len(a)]
    finite = np.nan_to_num(one.estimates, posinf=0, neginf=0)
    scale = _CLOSE * np.nanmax(np.abs(finite), axis=1, keepdims=True)
    return np.any([~np.isclose(a, b, rtol=100 * _CLOSE, atol=scale, equal_nan=True) for a, b in pairs], axis=0)


def has_same_data(store: Checkpoint, stored: Block, cell: Cell, block: int, piece: range) -> bool:
    """Whether a stored block is drawn again as it was. Other versions of fastem or NumPy may draw it otherwise."""
    is_current = store.versions == {current_versions()}
    if stored.data_digest is None:
        return is_current

    def drawn() -> int:
        return digest_of(next(cell.batches(block, piece))[0])

    digest = drawn()
    # A generator that gives other data at every call has not changed, so the new data must repeat.
    if digest != stored.data_digest and is_current and digest == drawn():
        store.refuse_changed("generate", f"it gives other data at {cell.title}")
    return digest == stored.data_digest


def check_methods(store: Checkpoint, stored: Block, compute: Callable[[], Block]) -> None:
    """Compute a stored block again, and refuse the store if the results differ.

    A figure that also differs between two fresh runs, as a timing does, is ignored.
    """
    fresh = compute().records
    second_run = functools.cache(compute)
    allowed = 0 if store.versions == {current_versions()} else _UNSTEADY
    for method, record in stored.records.items():
        new = fresh[method]
        what = f"method {method!r}"
        if new.names.tolist() != record.names.tolist() or new.stderr.shape != record.stderr.shape:
            store.refuse_changed(
                what, f"{brief(record.names.tolist())} is stored, but it gives {brief(new.names.tolist())}"
            )
        differs = _differing(record, new)
        for p in np.flatnonzero(differs.mean(axis=1) > allowed):
            if _differing(new, second_run().records[method])[p].any():
                continue
            r = differs[p].argmax()
            before, now = record.estimates[p, r], new.estimates[p, r]
            if np.isclose(before, now):
                change = "has another standard error"
            else:
                change = f"is {before:.6g} in a stored replicate, and now {now:.6g}"
            store.refuse_changed(what, f"{str(record.names[p])!r} {change}")
