"""Running the sweep over some rows."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from fastem.mixture.membership.base import Designed
from fastem.mixture.rows.annotations import Annotations
from fastem.mixture.rows.values import Values
from fastem.mixture.sweep.kernel import sweep
from fastem.parallel.workers import Workers, spans
from fastem.simd.addresses import RECORD_SHAPE
from fastem.simd.compiler import aligned_empty
from fastem.solver.compiled_pass import CompiledPass
from fastem.solver.protocol import COUNTS, EXPECTED

# A pass is cut into parts of about this cost, which are the same for any number of threads.
PART_COST, _LONGEST_PART, _MOST_PARTS = 6e6, 4e8, 32
_NO_REPORT, _NO_LABELS = np.empty((0, 0)), np.empty((0, 0), np.uint8)


class Sweep:
    """The compiled pass, bound to some rows. `frequencies` and `bounds` are those of `Rows`."""

    def __init__(
        self, values: Sequence[Values], annotations: Annotations, frequencies: np.ndarray, bounds: np.ndarray
    ) -> None:
        self._n_rows, self._values = annotations.n_rows, values
        self._bound = [own.for_sweep() for own in values]  # this keeps alive the arrays that the records point to
        first_terms = [0]
        for own in values:
            first_terms.append(first_terms[-1] + own.n_features)
        first_terms.append(first_terms[-1] + annotations.membership.n_terms)
        if annotations.design is not None:
            self._bound.append(cast(Designed, annotations.membership).for_sweep(np.asarray(annotations.design)))
        records = np.zeros((len(values) + 1, *RECORD_SHAPE))
        for i, (bind, fields) in enumerate(self._bound):
            bind(records, i, tuple(fields))  # Numba tells the type of a plain tuple faster
        labels = _NO_LABELS if annotations.label_column is None else annotations.label_column[None].view(np.uint8)
        self._arrays = frequencies, bounds, labels, records, np.array(first_terms)
        self._has_products = len(values) == 1 and values[0].has_products
        self._n_scores = len(values[0].covarying) if len(values) == 1 and values[0].has_scores else 0

    def of(
        self, thetas: np.ndarray, statistics: np.ndarray, sets: np.ndarray, task: int, rows: slice | None = None
    ) -> CompiledPass:
        """Over these rows, or all."""
        span = (0, self._n_rows) if rows is None else (rows.start, rows.stop)
        job = thetas, statistics, sets, task, span, _NO_REPORT, *self._arrays, self._has_products, self._n_scores
        return CompiledPass(sweep, job, self)

    def run_in_parts(
        self,
        thetas: np.ndarray,
        statistics: np.ndarray,
        sets: np.ndarray,
        n_fits: int,
        task: int,
        parts: list[slice],
        workers: Workers,
    ) -> None:
        """On threads. The parts' statistics are added in order, so the threads change no bit."""
        used = statistics[: -(-n_fits // thetas.shape[2])]

        def run_part(rows: slice) -> np.ndarray:
            part = aligned_empty(*used.shape)
            part[-1] = 0  # the lanes that no fit uses
            self.of(thetas, part, sets, task, rows)(n_fits)
            return part

        used[:] = 0
        for group in spans(len(parts), min(_MOST_PARTS, max(2, (1 << 23) // statistics.size))):
            for part in workers.map(run_part, parts[group]):
                used += part

    def report(self, thetas: np.ndarray, sets: np.ndarray, n_fits: int, rows: slice, report: np.ndarray) -> None:
        """Give each row its responsibilities and then its log-likelihood. report[0] is for the first of `rows`."""
        unused = aligned_empty(len(thetas), COUNTS + thetas.shape[1], thetas.shape[2])
        job = thetas, unused, sets, EXPECTED, (rows.start, rows.stop), report, *self._arrays, False, 0
        CompiledPass(sweep, job, self)(n_fits)

    def parts(self, cost: float) -> list[slice]:
        """Of the rows, for work of this cost."""
        n_parts = max(min(cost // PART_COST, _MOST_PARTS), cost // _LONGEST_PART)
        n_parts = min(n_parts, self._n_rows // max(own.least_part for own in self._values))
        return spans(self._n_rows, -(-self._n_rows // max(int(n_parts), 1)))
