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
    """(parameters, replicates)."""
    pairs = [(a, b) for a, b in zip(one[2:], other[2:], strict=True) if a.ndim == 2 and len(a)]
    scale = _CLOSE * np.nanmax(np.abs(np.nan_to_num(one.estimates, posinf=0, neginf=0)), axis=1, keepdims=True)
    return np.any([~np.isclose(a, b, rtol=100 * _CLOSE, atol=scale, equal_nan=True) for a, b in pairs], axis=0)


def has_same_data(store: Checkpoint, stored: Block, cell: Cell, block: int, n: int) -> bool:
    """Whether a stored block is drawn again as it was. Other versions of fastem or NumPy may draw it otherwise."""
    is_current = store.versions == {current_versions()}
    if stored.data_digest is None:
        return is_current

    def drawn() -> int:
        return digest_of(next(cell.batches(block, n))[0])

    if (digest := drawn()) != stored.data_digest and is_current and digest == drawn():
        store.refuse_changed("generate", f"it gives other data at {cell.title}")
    return digest == stored.data_digest


def check_methods(store: Checkpoint, stored: Block, compute: Callable[[], Block]) -> None:
    """Compute a stored block again. A figure that changes between two such tries, as a timing does, tells nothing."""
    fresh, again = compute().records, functools.cache(compute)
    allowed = 0 if store.versions == {current_versions()} else _UNSTEADY
    for method, record in stored.records.items():
        new, what = fresh[method], f"method {method!r}"
        if new.names.tolist() != record.names.tolist() or new.stderr.shape != record.stderr.shape:
            store.refuse_changed(
                what, f"{brief(record.names.tolist())} is stored, but it gives {brief(new.names.tolist())}"
            )
        differs = _differing(record, new)
        for p in np.flatnonzero(differs.mean(axis=1) > allowed):
            if not _differing(new, again().records[method])[p].any():
                r = differs[p].argmax()
                values = f"is {record.estimates[p, r]:.6g} in a stored replicate, and now {new.estimates[p, r]:.6g}"
                is_same = np.isclose(record.estimates[p, r], new.estimates[p, r])
                store.refuse_changed(
                    what, f"{str(record.names[p])!r} {'has another standard error' if is_same else values}"
                )
