"""The inner loop of linear registration: block correlation and its gradient."""

import numba
import numpy as np

from boldgraph.imaging.trilinear import interpolate_with_gradient

BLOCK_SIZE = 4  # cells along a block's side
VARIANCE_FLOOR = 1e-4  # for intensities scaled to about 1: a constant block has zero correlation


@numba.njit(cache=True, fastmath=True)
def compute_block_correlation(
    points: np.ndarray,
    fixed: np.ndarray,
    ends: np.ndarray,
    data: np.ndarray,
    matrix: np.ndarray,
    squared: bool,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the sum over blocks of n r (n r^2 if `squared`); add its `matrix` derivative to `gradient`.

    Block b consists of the n `points` before ends[b]. In it, r = cov(f, v) / sd(v), where f are the `fixed`
    values, standardised in the block, and v is `data` at matrix @ point. Hence n dr/dv = (f - r (v - mean) /
    sd) / sd. `gradient` is (3, 4), and `scratch` is (BLOCK_SIZE^3, 4).
    """
    total, start = 0.0, 0
    for end in ends:
        n = end - start
        sum_v = sum_vv = sum_fv = 0.0
        for p in range(n):
            x, y, z = points[start + p, 0], points[start + p, 1], points[start + p, 2]
            v, scratch[p, 0], scratch[p, 1], scratch[p, 2] = interpolate_with_gradient(
                data,
                matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
                matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
                matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
            )
            scratch[p, 3] = v
            sum_v += v
            sum_vv += v * v
            sum_fv += fixed[start + p] * v
        mean = sum_v / n
        precision = (sum_vv / n - mean * mean + VARIANCE_FLOOR) ** -0.5
        r = sum_fv / n * precision
        total += n * r * r if squared else n * r
        chain = 2 * r * precision if squared else precision
        for axis in range(3):
            gx = gy = gz = g1 = 0.0
            for p in range(n):
                slope = (fixed[start + p] - r * precision * (scratch[p, 3] - mean)) * scratch[p, axis]
                gx += slope * points[start + p, 0]
                gy += slope * points[start + p, 1]
                gz += slope * points[start + p, 2]
                g1 += slope
            gradient[axis, 0] += chain * gx
            gradient[axis, 1] += chain * gy
            gradient[axis, 2] += chain * gz
            gradient[axis, 3] += chain * g1
        start = end
    return total
