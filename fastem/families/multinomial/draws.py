"""Drawing the faces of a die, each as a binomial count of the tosses that are left."""

from fastem.families.counts.draws import LEAST_REJECTED, REMAINDERS, by_inversion, count_drawer, stirling_remainder
from fastem.simd.buffers import Buffer
from fastem.simd.compiler import helper
from fastem.simd.elementary import exp, log, log1p
from fastem.simd.lanes import Vector, any_lane, floor, minimum, sqrt, where
from fastem.simd.uniforms import uniform


@helper
def _try_binomial(state: Buffer, n: Vector, chance: Vector) -> Vector:
    p = minimum(chance, 1.0 - chance)
    odds, is_small, u = p / (1.0 - p), n * p < LEAST_REJECTED, uniform(state)
    count = 0.0 * u
    if any_lane(is_small):
        count = by_inversion(where(is_small, u, 0.0), exp(n * log1p(-p)), (n + 1.0) * odds, odds)
    if any_lane(~is_small):
        spread, mode, edge = sqrt(n * p * (1.0 - p)), floor((n + 1.0) * p), 0.5 - abs(u - 0.5)
        b = 1.15 + 2.53 * spread
        a = 0.0248 * b + 0.01 * p - 0.0873
        k = floor((2.0 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        is_inside = ~is_small & (k >= 0.0) & (k <= n)
        k, mode = where(is_inside, k, len(REMAINDERS)), where(is_inside, mode, len(REMAINDERS))
        gap = k - mode
        log_ratio = gap * log((n - k + 1.0) * odds / (k + 1.0)) - (mode + 0.5) * log1p(gap / (mode + 1.0))
        log_ratio -= (n - mode + 0.5) * log1p(-gap / (n - mode + 1.0))
        log_ratio += (
            stirling_remainder(mode) + stirling_remainder(n - mode) - stirling_remainder(k) - stirling_remainder(n - k)
        )
        height = uniform(state) * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
        count = where(is_small, count, where(is_inside & (log(height) <= log_ratio), k, -1.0))
    return where((count < 0.0) | (count > n), -1.0, where(chance > 0.5, n - count, count))


draw_faces = count_drawer(_try_binomial, uses_up=True)
