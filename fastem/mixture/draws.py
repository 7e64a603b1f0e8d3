"""Drawing from a table of probabilities."""

import numpy as np

from fastem.simd.compiler import kernel


@kernel
def _draw(bits: np.ndarray, limits: np.ndarray, guide: np.ndarray, guide_bits: int, out: np.ndarray) -> None:
    """Turn 64 random bits into the first outcome whose limit, out of 2**63, is above them.

    guide[b] is the first possible outcome for the leading bits b, so the search seldom takes a step.
    """
    for i in range(len(bits)):
        uniform = bits[i] >> np.uint64(1)
        outcome = np.uint64(guide[uniform >> np.uint64(63 - guide_bits)])
        while uniform >= limits[outcome]:
            outcome += np.uint64(1)
        out[i] = outcome


class OutcomeTable:
    """Draws outcomes 0, 1, ... with given probabilities, from one random word each."""

    def __init__(self, probabilities: np.ndarray) -> None:
        cumulative = np.cumsum(probabilities)
        self._limits = (cumulative / cumulative[-1] * 2.0**63).astype(np.uint64)
        self._bits = min(len(probabilities).bit_length() + 7, 14)
        leading = np.arange(1 << self._bits, dtype=np.uint64) << np.uint64(63 - self._bits)
        self._guide = np.searchsorted(self._limits, leading, side="right").astype(np.int32)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        outcomes = np.empty(n, np.int32)
        _draw(rng.bit_generator.random_raw(n), self._limits, self._guide, self._bits, outcomes)
        return outcomes
