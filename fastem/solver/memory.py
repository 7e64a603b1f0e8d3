"""What the solver remembers of a fit between passes: these numbers, then the EM step to fall back on,
the real numbers at the last accepted point, and any secant history. Other kinds of step keep their own things there."""

import numpy as np

from fastem.simd.elementary import LOG_ZERO

(
    ITERATIONS,  # accepted moves
    BEST,  # the objective at the last accepted point
    LAST_MOVE,  # how the current point was reached
    MISSES,  # jumps in a row that are still below BEST
    CAUTION,  # grows when a jump fails, and shortens the next
    LEAST_SLOPE,  # the gradient's size at the last progress
    IDLE,  # passes since then
    ESCAPES,  # attempts to leave this saddle
    SNAP_BELOW,  # a falling parameter below this is set to zero
    CURVATURE,  # the least that secant steps have met lately
    MILESTONE,  # the objective when a race last looked
    STRIDE,  # the share of the real numbers' step that plain EM takes
    STREAK,  # steps since momentum was last dropped
    N_NUMBERS,
) = range(14)

STEPPED, JUMPED, SNAPPED = range(3)  # values of LAST_MOVE

# From BEST on. The caller sets ITERATIONS, to one less than were already made.
FRESH_MEMORY = np.array([LOG_ZERO, STEPPED, 0.0, 0.3, 1.0, 0.0, 0.0, 1e-7, 1.0, LOG_ZERO, 1.0, 0.0])
