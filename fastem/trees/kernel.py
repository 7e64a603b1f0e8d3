"""The E pass for a multinomial whose cells are sums of positive terms. The terms are data, not code."""

from typing import NamedTuple

import numpy as np

from fastem.simd.buffers import Buffer, block, carve, gather, triangle, view
from fastem.simd.compiler import helper
from fastem.simd.elementary import log
from fastem.simd.lanes import LANES, maximum, where
from fastem.solver.compiled_pass import PASS
from fastem.solver.protocol import ASSIGNED, COUNTS, COVARIANCES, LOGLIK, SIZE

_TINY = 1e-300  # added to every term, so that a cell that underflows at a start still has a split


class _Job(NamedTuple):
    thetas: np.ndarray
    statistics: np.ndarray
    sets: np.ndarray
    task: int
    observed: np.ndarray
    terms: tuple  # `Terms`, as a plain tuple


@helper
def _pass(job: _Job, free: Buffer, n_fits: int, needs_loglik: bool) -> tuple[tuple, int]:
    """Fit i has the counts observed[sets[i]]. Cov(c_p, c_q), q <= p, goes to triangle(p + 1) + q."""
    thetas, statistics, sets, task, observed, model = job
    first_term, coefficients, first_factor, factors, first_entry, entries = model
    n_cells = observed.shape[1]
    terms, free = carve(free, len(coefficients))
    means, free = carve(free, thetas.shape[1])
    if len(free) < 0:
        return (), len(free) * LANES

    for slot in range(0, n_fits, LANES):
        theta, out = block(thetas, slot // LANES), block(statistics, slot // LANES)
        counts, covariances = view(out, COUNTS), view(out, COUNTS + len(theta))
        for i in range(len(counts)):
            counts[i] = 0.0

        loglik = size = 0.0
        for c in range(n_cells):
            y = gather(observed, sets, slot, c)
            probability = likeliest = _TINY
            for t in range(first_term[c], first_term[c + 1]):
                term = coefficients[t]
                for f in range(first_factor[t], first_factor[t + 1]):
                    term *= theta[factors[f]]
                terms[t] = term = term + _TINY
                probability += term
                likeliest = maximum(term, likeliest)
            loglik += y * log(probability)
            size += y

            splits = first_term[c + 1] - first_term[c] > 1
            varies, scale, unassigned = splits and task == COVARIANCES, y, 1.0
            if splits:
                scale = 1.0 / probability
            if varies:
                for e in range(first_entry[c], first_entry[c + 1]):
                    means[entries[e]] = 0.0
            for t in range(first_term[c], first_term[c + 1]):
                share = terms[t] * scale if splits else 1.0
                if task == ASSIGNED:
                    share = where(terms[t] == likeliest, unassigned, 0.0)
                    unassigned -= share
                expected = y * share
                for f in range(first_factor[t], first_factor[t + 1]):
                    p = factors[f]
                    counts[p] += expected
                    if varies:
                        means[p] += share
                        for g in range(first_factor[t], first_factor[t + 1]):
                            if factors[g] <= p:
                                covariances[triangle(p + 1) + factors[g]] += expected
            if varies:
                for e in range(first_entry[c], first_entry[c + 1]):
                    p = entries[e]
                    for other in range(first_entry[c], e + 1):
                        covariances[triangle(p + 1) + entries[other]] -= y * means[p] * means[entries[other]]
        out[LOGLIK], out[SIZE] = loglik, size
    return (), 0


cell_pass = PASS.implement(_Job, run=_pass)
