"""Uniform random numbers on vectors: an independent xoshiro256++ (Blackman & Vigna 2021) in each lane."""

import numpy as np

from fastem.simd.buffers import Buffer
from fastem.simd.compiler import inline
from fastem.simd.lanes import LANES, Vector, add_bits, left_shift, right_shift, xor_bits

_LEFT_17, _LEFT_23, _LEFT_45 = map(left_shift, (17, 23, 45))
_RIGHT_12, _RIGHT_19, _RIGHT_41 = map(right_shift, (12, 19, 41))
_JUST_BELOW_ONE = 1 - 2.0**-53


def new_state(rng: np.random.Generator) -> np.ndarray:
    """A block of four vectors of random bits."""
    return rng.bit_generator.random_raw((1, 4, LANES)).view(np.float64)


@inline
def uniform(state: Buffer) -> Vector:
    """Strictly between 0 and 1, with 52 random bits."""
    a, b, c, d = state[0], state[1], state[2], state[3]
    total = add_bits(a, d)
    bits = add_bits(xor_bits(_LEFT_23(total), _RIGHT_41(total)), a)
    c, d = xor_bits(c, a), xor_bits(d, b)
    state[0], state[1] = xor_bits(a, d), xor_bits(b, c)
    state[2], state[3] = xor_bits(c, _LEFT_17(b)), xor_bits(_LEFT_45(d), _RIGHT_19(d))
    return xor_bits(_RIGHT_12(bits), 1.0) - _JUST_BELOW_ONE
