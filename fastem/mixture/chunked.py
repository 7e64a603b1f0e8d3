"""Reducing a mixture's chunks, where they lie, to distinct rows or to parts that passes visit."""

from typing import Any

import numpy as np

from fastem.inputs.checks import NothingToFitError
from fastem.inputs.chunks import Chunks, DaskChunks
from fastem.mixture.compress import compress
from fastem.mixture.parted import PartedRows
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.rows import NO_FREQUENCIES, Rows
from fastem.parallel.workers import Workers
from fastem.simd.lanes import LANES
from fastem.solver.data import Data

# Distinct values that are gathered in one place: from a chunk unasked, in any case, and if rows repeat.
_FEW_VALUES, _SOME_VALUES, _MANY_VALUES = 1 << 12, 1 << 15, 1 << 22


def prepare_chunk(arguments: dict[str, Any], problem: MixtureProblem) -> Rows | None:
    try:
        return compress(problem.read(arguments), slice(0, 1), Workers())
    except NothingToFitError:
        return None


def _describe(rows: Rows | None) -> tuple[int, Rows | None]:
    """The number of distinct rows, and the rows themselves if they are few, or else the first."""
    if rows is None:
        return 0, None
    return rows.n_rows, rows if (rows.n_rows + LANES) * rows.row_width <= _FEW_VALUES else rows.select(
        slice(1), NO_FREQUENCIES
    )


def _itself(rows: Rows | None) -> Rows | None:
    return rows


def reduce_chunks(problem: MixtureProblem, chunks: Chunks, n_rows: int, name: str) -> Data:
    parts = chunks.map(prepare_chunk, problem)
    described = [(n, rows) for n, rows in parts.gather(_describe) if rows is not None]
    if not described:
        raise ValueError(f"{name} has no observations: every row is empty or has weight zero")
    n_distinct, shape = sum(n for n, _ in described), described[0][1]
    if all(n == rows.n_rows for n, rows in described):
        return problem.join([rows for _, rows in described])
    stays_remote = isinstance(chunks, DaskChunks) and 2 * n_distinct > n_rows
    if n_distinct * shape.row_width <= (_SOME_VALUES if stays_remote else _MANY_VALUES):
        return problem.join(parts.gather(_itself))
    facts = {"n_rows": np.array(n_distinct), "example": problem.values(shape)[:1], "design": shape.designs[:1]}
    return PartedRows(parts, facts, problem)
