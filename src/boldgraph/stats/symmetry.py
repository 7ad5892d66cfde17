"""Tell a connectivity matrix from a time series."""

import numpy as np

ROUNDING_TOLERANCE = 1e-3  # for matrices that were written with few digits


def is_symmetric(array: np.ndarray) -> bool:
    """Return whether the 2D `array` equals its transpose, up to rounding."""
    if array.shape[0] != array.shape[1]:
        return False
    known = array[np.isfinite(array)]
    # Relative to the spread, because raw series vary little around a large mean.
    tolerance = ROUNDING_TOLERANCE * np.ptp(known) if known.size else 0
    return np.allclose(array, array.T, rtol=0, atol=tolerance, equal_nan=True)
