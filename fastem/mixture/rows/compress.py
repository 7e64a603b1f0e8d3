"""From a reader to its distinct rows and their frequencies, where that pays."""

from dataclasses import replace

import numpy as np

from fastem.inputs.checks import NothingToFitError, set_name
from fastem.inputs.stack import BLOCK
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.reader import RowReader
from fastem.mixture.rows.register import Register
from fastem.mixture.rows.rows import NO_BOUNDS, NO_FREQUENCIES, Rows
from fastem.mixture.rows.tally import NARROWED_BYTES, tally
from fastem.parallel.workers import Workers, spans
from fastem.problem.options import SAMPLING
from fastem.simd.compiler import read_only
from fastem.simd.lanes import LANES

_TALLY_BLOCK, _MOST_TALLIES, _TALLIED_KEYS = 1 << 20, 32, 1 << 23
_PROBE = 1 << 13  # rows sampled to learn whether rows repeat
_GLANCE = 1 << 10
_UNWEIGHTED = np.empty(0)

# Distinct rows: each family's columns, each data set's frequencies, and their annotations.
Distinct = tuple[list[np.ndarray], np.ndarray, Annotations]


def compress(reader: RowReader, sets: slice, workers: Workers) -> Rows:
    """The rows of these data sets, as few as can be."""
    bounds = reader.stack.bounds[sets.start : sets.stop + 1]
    typical = int(bounds[-1] - bounds[0]) // (len(bounds) - 1)
    labels = reader.annotations.label_column
    n_labels = 1 if labels is None else int(labels[bounds[0] : bounds[-1]].max()) + 1
    # Data sets that share rows all pay for each, so sharing must not add many.
    most_shared = typical * 3 // 2 + 4 * LANES
    most_keys = min(4 * most_shared, *(own.most_keys for own in reader.readers))
    if reader.annotations.design is None and reader.n_keys * n_labels <= most_keys:
        distinct: Distinct | None = _by_keys(reader, bounds, n_labels, workers)
    else:
        distinct = _by_hashing(reader, bounds, most_shared, workers) if _may_repeat(reader, bounds) else None
    if distinct is None or distinct[2].n_rows > most_shared:
        rows = as_they_are(reader, bounds, workers).in_sweep_order()
    else:
        columns, frequencies, annotations = distinct
        values = tuple(own.repacked(annotations.n_rows) for own in reader.values(columns))
        rows = Rows(values, frequencies, NO_BOUNDS, annotations)
    return _without_empty(rows, reader, sets.start)


def rows_to_fit(reader: RowReader, weight_type: str, sets: slice, workers: Workers) -> Rows:
    """Those of these data sets. With sampling weights none are merged, as errors and resampling need each row's own."""
    if weight_type != SAMPLING:
        return compress(reader, sets, workers)
    rows = as_they_are(reader, reader.stack.bounds[sets.start : sets.stop + 1], workers)
    n_empty = rows.reweighted(rows.frequencies > 0, rows.bounds).total(~rows.occupied)
    return replace(_without_empty(rows, reader, sets.start), n_empty=n_empty).as_survey().in_sweep_order()


def as_they_are(reader: RowReader, bounds: np.ndarray, workers: Workers) -> Rows:
    """Rows bounds[0]..bounds[-1] in their order."""
    first, stop = int(bounds[0]), int(bounds[-1])
    columns = [np.empty((len(own.radices), stop - first + LANES), own.dtype) for own in reader.readers]
    for own_columns in columns:
        own_columns[:, -LANES:] = 0

    def copy(rows: slice) -> None:
        for target, given in zip(columns, reader.read(rows), strict=True):
            target[:, rows.start - first : rows.stop - first] = given

    workers.map(copy, _blocks(first, stop, BLOCK // reader.width))
    values = tuple(own.values(each) for own, each in zip(reader.readers, columns, strict=True))
    frequencies = NO_FREQUENCIES if reader.weights is None else reader.weights[None, first:stop].astype(float)
    annotations = reader.annotations.take(slice(first, stop))
    return Rows(values, frequencies, bounds - first if len(bounds) > 2 else NO_BOUNDS, annotations)


def _may_repeat(reader: RowReader, bounds: np.ndarray) -> bool:
    """A glance at a measured covariate tells that rows do not, unless they are so many that a probe costs little."""
    if not all(own.may_repeat for own in reader.readers):
        return False
    if (design := reader.annotations.design) is None or bounds[-1] - bounds[0] > _GLANCE**2:
        return True
    glances = (column[bounds[0] : bounds[1]][:_GLANCE] for column in design)
    return all(len(np.unique(glance)) < 0.99 * len(glance) for glance in glances)


def _blocks(first: int, stop: int, size: int) -> list[slice]:
    return [slice(first + rows.start, first + rows.stop) for rows in spans(stop - first, size)]


def _add(counts: np.ndarray, keys: np.ndarray, reader: RowReader, rows: slice, bounds: np.ndarray) -> bool:
    weights = _UNWEIGHTED if reader.weights is None else np.ascontiguousarray(reader.weights[rows], float)
    own = bounds - rows.start if len(bounds) > 2 else np.array([0, len(keys)])
    return tally(read_only(keys), read_only(weights), own, counts, np.empty(NARROWED_BYTES, np.uint8))


def _seen(counts: np.ndarray) -> np.ndarray:
    return (counts[0] if len(counts) == 1 else np.einsum("sk->k", counts)).nonzero()[0]


def _by_keys(reader: RowReader, bounds: np.ndarray, n_labels: int, workers: Workers) -> Distinct:
    """Count each possible row."""
    first, stop, n_sets = int(bounds[0]), int(bounds[-1]), len(bounds) - 1
    blocks = _blocks(first, stop, _TALLY_BLOCK) if n_sets == 1 else [slice(first, stop)]
    labels, n_tallies = reader.annotations.label_column, min(_MOST_TALLIES, _TALLIED_KEYS // reader.n_keys)

    def count(part: slice) -> np.ndarray:
        counts = np.zeros((n_sets, reader.n_keys * n_labels))
        for rows in blocks[part]:
            workers.check()
            keys = reader.keys(rows)
            if labels is not None:
                keys = np.minimum(keys, np.uint32(reader.n_keys)).astype(np.uint32) * n_labels
                keys += labels[rows]
            if not _add(counts, keys, reader, rows, bounds):
                reader.read(rows)  # raises, and names the bad row
        return counts

    counts, *others = workers.map(count, spans(len(blocks), -(-len(blocks) // n_tallies)))
    for other in others:
        counts += other
    seen = _seen(counts)
    if len(seen) < counts.shape[1]:
        counts = counts.take(seen, axis=1)
    if labels is None:
        return reader.decode(seen), counts, Annotations(len(seen))
    return reader.decode(seen // n_labels), counts, Annotations(len(seen), seen % n_labels).take(slice(None))


def _by_hashing(reader: RowReader, bounds: np.ndarray, most_shared: int, workers: Workers) -> Distinct | None:
    """Count the rows that occur, or give up if they hardly repeat."""
    first, stop, n_sets = int(bounds[0]), int(bounds[-1]), len(bounds) - 1
    given = reader.annotations
    design, has_labels = [] if given.design is None else given.design, given.label_column is not None
    # A row is packed into 64-bit words: its design, each family's values from a new word on, and last its label.
    n_bytes = [len(own.radices) * np.dtype(own.dtype).itemsize for own in reader.readers]
    if has_labels:
        n_bytes[-1] += 2
    *first_words, n_words = np.cumsum([len(design), *(-(-n // 8) for n in n_bytes)]).tolist()

    def values_in(packed: np.ndarray) -> list[np.ndarray]:
        places = zip(reader.readers, first_words, strict=True)
        return [packed[:, word:].view(own.dtype)[:, : len(own.radices)].T for own, word in places]

    def words(rows: slice) -> np.ndarray:
        packed = np.zeros((rows.stop - rows.start, n_words), np.uint64)
        for word, column in enumerate(design):
            packed.view(float)[:, word] = column[rows] + 0.0  # which makes -0.0 the same as 0.0
        for target, columns in zip(values_in(packed), reader.read(rows), strict=True):
            target[:] = columns
        if given.label_column is not None:
            packed.view(np.uint16)[:, -1] = given.label_column[rows]
        return packed

    most = most_shared if n_sets > 1 else max((stop - first) // 3, 4 * _PROBE)
    if stop - first > 4 * _PROBE:
        probe = Register(n_words)
        for rows in _blocks(first, stop, (stop - first) // 8):
            probe.number(words(slice(rows.start, rows.start + _PROBE // 8)))
        # Where few rows repeat, the birthday estimate of the number of distinct ones, which errs low.
        n_repeats = _PROBE - probe.size
        if probe.size > most or (n_repeats < probe.size and _PROBE**2 / 2 > most * (n_repeats + 1)):
            return None

    register, counts = Register(n_words), np.zeros((n_sets, 0))
    for rows in _blocks(first, stop, BLOCK // 4 // n_words) if n_sets == 1 else [slice(first, stop)]:
        workers.check()
        numbers = register.number(words(rows))
        if register.size > most:
            return None
        if register.size > counts.shape[1]:
            counts = np.concatenate([counts, np.zeros((n_sets, register.size))], axis=1)
        _add(counts, numbers, reader, rows, bounds)

    seen = _seen(counts)
    columns = values_in(register.words)
    labels = register.words.view(np.uint16)[:, -1] if has_labels else None
    designs = register.words.view(float)[:, : len(design)].T
    if len(seen) <= _PROBE and reader.width <= 16:  # in the order of keys, so that the rows' order leaves no trace
        sort_keys = [column[seen] for own in columns for column in own]
        if labels is not None:
            sort_keys.append(labels[seen])
        seen = seen[np.lexsort(sort_keys[::-1])]
    if len(design):  # a tile of rows then has few groups
        seen = seen[np.lexsort(designs[::-1, seen])]
    annotations = Annotations(register.size, labels, given.membership, designs if len(design) else None)
    return [own[:, seen] for own in columns], counts.take(seen, axis=1), annotations.take(seen)


def _without_empty(rows: Rows, reader: RowReader, first_set: int) -> Rows:
    """A row with no observation and no label says nothing, so it must not slow or sway a fit."""
    occupied = rows.occupied
    if np.count_nonzero(occupied) == len(occupied):
        return rows
    if not rows.n_obs.all():
        where = f" in {set_name(first_set + int(rows.n_obs.argmin()))}" if reader.stack.many else ""
        raise NothingToFitError(
            f"{reader.stack.name} has no observations{where}: every row is empty or has weight zero"
        )
    keep, n_empty = occupied | (rows.annotations.labels >= 0), rows.total(~occupied)
    if rows.shares_rows:
        kept = rows.select(np.flatnonzero(keep), rows.frequencies[:, keep] if rows.is_weighted else NO_FREQUENCIES)
    else:
        kept = rows.reweighted((rows.weights * keep)[None], rows.bounds)
    return replace(kept, n_empty=n_empty)
