"""The E pass for mixtures of dice. A coin is a die with two faces."""

import numpy as np

from fastem.kernels.buffers import Buffer, arena, block, carve, scalars, view
from fastem.kernels.compiler import helper, kernel_with_scratch
from fastem.kernels.elementary import log
from fastem.kernels.lanes import LANES, lane_sum, where
from fastem.kernels.mixture import (
    ACROSS,
    TILE,
    complete_variances,
    goes_across,
    posterior,
    read_column,
    read_weights,
    report_rows,
    rule_out,
    triangle,
)
from fastem.kernels.protocol import COUNTS, INFORMED, LOGLIK, SIZE

_FACES_AT_ONCE = 16  # so that their log-probabilities stay in cache for a whole tile


@helper
def _take_logs(logs: Buffer, theta: Buffer, n_features: int, n_components: int) -> None:
    """A face near 1 is known best as 1 minus the others, and very many tosses multiply any error in its log."""
    for k in range(n_components):
        others = 0.0
        for a in range(1, n_features):
            others += where(theta[a, k] > 0.9, 0.0, theta[a, k])
        for a in range(n_features):
            logs[a, k] = log(theta[a, k]) + where((theta[a, k] > 0.9) & (a > 0), (1.0 - theta[a, k]) - others, 0.0)


@helper
def _add_log_densities(joint: Buffer, x: Buffer, log_theta: Buffer, faces: tuple, n: int, n_components: int) -> None:
    """joint += x @ log_theta over a range of faces, four rows at a time so that they share each load."""
    for t in range(0, n, 4):
        for k in range(n_components):
            first, second, third, fourth = joint[t, k], joint[t + 1, k], joint[t + 2, k], joint[t + 3, k]
            for a in range(*faces):
                log_probability = log_theta[a, k]
                first += x[t, a] * log_probability
                second += x[t + 1, a] * log_probability
                third += x[t + 2, a] * log_probability
                fourth += x[t + 3, a] * log_probability
            joint[t, k], joint[t + 1, k], joint[t + 2, k], joint[t + 3, k] = first, second, third, fourth


@helper
def _add_products(sums: Buffer, left: Buffer, right: Buffer, n: int, columns: tuple, n_right: int) -> None:
    """sums += left.T @ right, over the n rows of a tile and a range of left's columns."""
    for t in range(0, n - 3, 4):
        for k in range(n_right):
            first, second, third, fourth = right[t, k], right[t + 1, k], right[t + 2, k], right[t + 3, k]
            for a in range(*columns):
                half = left[t, a] * first + left[t + 1, a] * second
                sums[a, k] += half + (left[t + 2, a] * third + left[t + 3, a] * fourth)
    for t in range(n - n % 4, n):
        for k in range(n_right):
            for a in range(*columns):
                sums[a, k] += left[t, a] * right[t, k]


@kernel_with_scratch
def dice_pass(
    scratch: np.ndarray,
    thetas: np.ndarray,
    statistics: np.ndarray,
    sets: np.ndarray,
    n_fits: int,
    task: int,
    first: int,
    stop: int,
    frequencies: np.ndarray,
    bounds: np.ndarray,
    labels: np.ndarray,
    report: np.ndarray,
    faces: np.ndarray,
    itemsize: int,
) -> int:
    """One pass over rows first..stop, or over each fit's own rows if there are `bounds`.

    Fit i has data set sets[i], whose row weights are frequencies[sets[i]] (ones if that is empty).
    faces[d] holds the bytes of each row's count of face d.
    """
    n_features = len(faces) + 1
    n_components = thetas.shape[1] // n_features
    n_pairs = triangle(n_components) if task == INFORMED else 0
    n_statistics = statistics.shape[1]

    log_thetas, free = carve(arena(scratch, block(thetas, 0)), n_features, n_components)
    log_theta, free = carve(free, n_features, n_components)
    x, free = carve(free, TILE, n_features | 1)  # an odd stride spreads the rows over the cache
    products, free = carve(free, TILE, n_features)
    joint, free = carve(free, TILE, n_components)
    pairs, free = carve(free, TILE, n_pairs)
    weights, free = carve(free, TILE)
    logliks, free = carve(free, TILE)
    sums, free = carve(free, n_statistics)
    if len(free) < 0:
        return len(free) * LANES
    for t in range(TILE):
        for a in range(n_features):
            x[t, a] = 1.0

    for slot in range(0, n_fits, LANES):
        theta, out = block(thetas, slot // LANES), block(statistics, slot // LANES)
        _take_logs(log_thetas, view(theta, 0, n_components), n_features, n_components)
        n_lanes = min(LANES, n_fits - slot)
        across = report.size == 0 and goes_across(n_lanes, stop - first, bounds)
        for visit in range(1 if across else n_lanes):
            lane = ACROSS if across else visit
            if bounds.size:
                first, stop = bounds[sets[slot + lane]], bounds[sets[slot + lane] + 1]
            totals = out if across else sums
            for i in range(n_statistics):
                totals[i] = 0.0
            for p in range(len(theta)):
                log_theta[p] = log_thetas[p] if across else scalars(log_thetas)[p, lane]
            counts, covariances = view(totals, COUNTS, n_components), view(totals, COUNTS + len(theta))

            for row in range(first, stop, TILE if across else TILE * LANES):
                n = read_weights(weights, frequencies, sets, slot, lane, row, stop)
                for t in range(TILE):
                    for k in range(n_components):
                        joint[t, k] = log_theta[k]
                for few in range(1, n_features, _FACES_AT_ONCE):
                    some = few, min(few + _FACES_AT_ONCE, n_features)
                    for t in range(n):
                        for a in range(*some):
                            x[t, a] = read_column(faces, itemsize, a - 1, row, t, lane)
                    _add_log_densities(joint, x, log_theta, some, n, n_components)
                if labels.size:
                    rule_out(joint, labels, row, lane, n, n_components)
                posterior(joint, weights, logliks, pairs, n, n_components, task)
                if report.size:
                    report_rows(report, joint, logliks, row - first)
                    continue

                loglik = size = 0.0
                for t in range(n):
                    loglik += weights[t] * logliks[t]
                    size += weights[t]
                totals[LOGLIK] += loglik
                totals[SIZE] += size
                for few in range(0, n_features, _FACES_AT_ONCE):
                    _add_products(counts, x, joint, n, (few, min(few + _FACES_AT_ONCE, n_features)), n_components)
                for a in range(n_features if n_pairs else 0):
                    for t in range(n):
                        for b in range(a + 1):
                            products[t, b] = x[t, a] * x[t, b]
                    width = n_pairs + n_components
                    _add_products(
                        view(covariances, triangle(a + 1) * width, width), products, pairs, n, (0, a + 1), n_pairs
                    )

            if task == INFORMED:
                complete_variances(covariances, n_features, n_components)
            for i in range(0 if across else n_statistics):
                scalars(out)[i, lane] = lane_sum(sums[i])
    return 0
