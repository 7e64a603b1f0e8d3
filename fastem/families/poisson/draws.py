"""Drawing Poisson counts."""

import numpy as np

from fastem.families.counts.draws import LEAST_REJECTED, LOG_ROOT_TWO_PI, by_inversion, count_drawer, stirling_remainder
from fastem.simd.buffers import Buffer
from fastem.simd.compiler import helper
from fastem.simd.elementary import exp, log, log1p
from fastem.simd.lanes import Vector, any_lane, floor, sqrt, where
from fastem.simd.uniforms import uniform

_MOST_MEAN = 1e15


@helper
def _try_poisson(state: Buffer, exposure: Vector, rate: Vector) -> Vector:
    mean = rate * exposure
    is_small, u = mean < LEAST_REJECTED, uniform(state)
    count = 0.0 * u
    if any_lane(is_small):
        count = by_inversion(where(is_small, u, 0.0), exp(-mean), mean, 0.0)
    if any_lane(~is_small):
        b, edge = 0.931 + 2.53 * sqrt(mean), 0.5 - abs(u - 0.5)
        a = 0.02483 * b - 0.059
        k = floor((2.0 * a / edge + b) * (u - 0.5) + mean + 0.43)
        gap = k + 1.0 - mean
        log_chance = gap - k * log1p(gap / mean) - 0.5 * log(k + 1.0) - LOG_ROOT_TWO_PI - stirling_remainder(k)
        height = uniform(state) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
        count = where(is_small, count, where((k >= 0.0) & (log(height) <= log_chance), k, -1.0))
    return count


_draw_events = count_drawer(_try_poisson, uses_up=False)


def check_means(most: float) -> None:
    if most > _MOST_MEAN:
        raise ValueError(f"a rate times its exposure is {most:.3g}; the limit is {_MOST_MEAN:g}")


def draw_events(rates: np.ndarray, labels: np.ndarray, exposures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """See `CountDrawer`."""
    check_means(exposures.max() * rates.max())
    return _draw_events(rates, labels, exposures, rng)
