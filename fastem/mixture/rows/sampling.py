"""Random rows and random subsets of rows, for the search."""

import numpy as np

from fastem.mixture.rows.rows import NO_BOUNDS, Rows

_FEWEST_LABELLED = 1024  # rows that a sample keeps, if there are so many


def sample_size(n_rows: int, size: int) -> int:
    """Enough rows to rank the maxima of `size` parameters, and few enough to race many starts."""
    return max(min(n_rows // 64, 200 * size), 8 * size, 4096)


def thinned(rows: Rows, unit: float, rng: np.random.Generator) -> Rows:
    """An unbiased sample, in which a light row stands in for `unit` of weight. Heavy rows are all kept."""
    units = np.broadcast_to(np.float32(unit), rows.n_rows)
    if rows.has_labels and (labelled := rows.annotations.labels >= 0).any():
        units = np.where(labelled, min(unit, rows.weights[labelled].sum() / _FEWEST_LABELLED), unit)
    kept = np.flatnonzero(rng.random(rows.n_rows, np.float32) * units < rows.weights)
    return rows.select(kept, np.maximum(rows.weights[kept], units[kept])[None])


def subsets(rows: Rows, sets: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> Rows:
    """Data set i has about shares[i] of the rows of sets[i], and the others with weight zero."""
    if rows.shares_rows:
        weights = rows.frequencies[sets] if rows.is_weighted else 1.0
        return rows.reweighted(weights * (rng.random((len(sets), rows.n_rows)) < shares[:, None]), NO_BOUNDS)
    copies = rows.take(sets)
    kept = rng.random(copies.n_rows) < shares.repeat(np.diff(rows.bounds)[sets])
    return copies.reweighted((copies.weights * kept)[None], copies.bounds)


def draw_rows(rows: Rows, sets: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Rows of each data set, (sets, *shape). Every distinct row is as likely, so rare ones get their turn."""
    uniform = rng.random((len(sets), *shape))
    by_set = (len(sets),) + (1,) * len(shape)
    if not rows.shares_rows:
        firsts, lengths = rows.bounds[sets].reshape(by_set), np.diff(rows.bounds)[sets].reshape(by_set)
        return (firsts + uniform * lengths).astype(np.int64)
    if rows.n_sets == 1:
        return (uniform * rows.n_rows).astype(np.int64)
    bounds, present = rows.present
    firsts, lengths = bounds[sets].reshape(by_set), np.diff(bounds)[sets].reshape(by_set)
    return present[(firsts + uniform * lengths).astype(np.int64)]
