"""What E passes, the solver and their Python callers agree on.

Parameters and statistics travel as (blocks, n, lanes) arrays: one fit a lane. A pass writes these
statistics, all of which add up over parts of the data:

    LOGLIK, SIZE (the summed weight), then from COUNTS a sum for each entry (see `kinds`), and after
    those, if asked, the sums' covariances given the data. Those of real numbers include the log-likelihood's
    second derivatives for complete data.
"""

LOGLIK, SIZE, COUNTS = range(3)

# What a pass computes: expected counts, their covariances too, or the counts of a hard assignment.
EXPECTED, COVARIANCES, ASSIGNED = range(3)

# How the solver moves. MOMENTUM is only for races.
AUTO, EM, HARD, MOMENTUM = range(4)

# Why a fit stopped. The first three are convergence. A race leaves a fit PAUSED.
TOLERANCE, PRECISION, RIDGE, SADDLE, MAX_ITER, IMPOSSIBLE, PAUSED, RUNNING = range(8)

# Free parameters never fall below FLOOR, so that a pass still tells whether a zero should be one.
# Anything below VANISHED counts as zero.
FLOOR, VANISHED = 1e-100, 1e-30

SLACK = 4e-15  # a smaller relative change of the objective is rounding

LARGEST_INFORMATION = 2000  # free parameters, past which their information matrix is never formed
