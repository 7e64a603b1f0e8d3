"""Reducing a mixture's chunks, where they lie, to distinct rows or to parts that passes visit."""

from fastem.inputs.checks import NothingToFitError
from fastem.inputs.chunks import Chunks, DaskChunks
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import join, read
from fastem.mixture.reading.parted import PartedRows
from fastem.mixture.rows.compress import compress
from fastem.mixture.rows.rows import NO_FREQUENCIES, MixtureData, Rows
from fastem.parallel.workers import Workers
from fastem.simd.lanes import LANES

# Distinct values that are gathered in one place: from a chunk unasked, in any case, and if rows repeat.
_FEW_VALUES, _SOME_VALUES, _MANY_VALUES = 1 << 12, 1 << 15, 1 << 22


def prepare_chunk(arguments: dict[str, object], mixture: Mixture) -> Rows | None:
    try:
        return compress(read(mixture, arguments), slice(0, 1), Workers())
    except NothingToFitError:
        return None


def _describe(rows: Rows | None) -> tuple[int, Rows | None]:
    """The number of distinct rows, and the rows themselves if they are few, or else the first."""
    if rows is None:
        return 0, None
    if (rows.n_rows + LANES) * _width(rows) <= _FEW_VALUES:
        return rows.n_rows, rows
    return rows.n_rows, rows.select(slice(1), NO_FREQUENCIES)


def _width(rows: Rows) -> int:
    return sum(own.width for own in rows.values)


def _itself(rows: Rows | None) -> Rows | None:
    return rows


def reduce_chunks(mixture: Mixture, chunks: Chunks, n_rows: int, name: str) -> MixtureData:
    parts = chunks.map(prepare_chunk, mixture)
    described = [(n, rows) for n, rows in parts.gather(_describe) if rows is not None]
    if not described:
        raise ValueError(f"{name} has no observations: every row is empty or has weight zero")
    n_distinct, example = sum(n for n, _ in described), described[0][1]
    if all(n == rows.n_rows for n, rows in described):
        return join(mixture, [rows for _, rows in described])
    stays_remote = isinstance(chunks, DaskChunks) and 2 * n_distinct > n_rows
    if n_distinct * _width(example) <= (_SOME_VALUES if stays_remote else _MANY_VALUES):
        return join(mixture, parts.gather(_itself))
    return PartedRows.like(parts, n_distinct, example, mixture)
