"""exp and log on vectors."""

import numba
import numpy as np

from fastem.simd.buffers import block
from fastem.simd.elementary import LOG_ZERO, exp, log
from fastem.simd.lanes import LANES


@numba.njit
def _exp_and_log(x, y):
    for i in range(x.shape[1]):
        block(x, 0)[i] = exp(block(x, 0)[i])
        block(y, 0)[i] = log(block(y, 0)[i])


def test_exp_and_log_are_good_to_the_last_places():
    rng = np.random.default_rng(0)
    x = -rng.random((1, 5000, LANES)) * np.geomspace(1e-10, 340, LANES)
    y = np.concatenate([np.exp(rng.uniform(-700, 700, (1, 2500, LANES))), np.exp(x[:, :2500])], axis=1)
    x[0, 0, :3], y[0, 0, :2] = [0, -400, LOG_ZERO * 1e18], [1, 0]
    exps, logs = x.copy(), y.copy()
    _exp_and_log(exps, logs)
    assert (exps[0, 0, :3].tolist(), logs[0, 0, :2].tolist()) == ([1, 0, 0], [0, LOG_ZERO])
    np.testing.assert_array_max_ulp(exps[0, 1:], np.exp(x[0, 1:]), 3)
    np.testing.assert_array_max_ulp(logs[0, 1:], np.log(y[0, 1:]), 3)
