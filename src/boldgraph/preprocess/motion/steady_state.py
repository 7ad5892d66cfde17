"""Detect dummy scans: leading volumes that are bright because magnetisation is not in its steady state."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from boldgraph.errors import ScanError

DETECTION_VOLUMES = 30
MIN_EXCESS = 0.01  # a smaller relative excess is drift or BOLD signal, however low the noise


def count_non_steady(
    volumes: Iterable[np.ndarray], volume_count: int, configured_count: int | None = None
) -> int:
    """Return the validated `configured_count`, or if it is None, the count detected in `volumes`.

    A leading volume is non-steady if its mean has a modified z-score over 3.5 and exceeds the median by 1%.
    """
    if configured_count is not None:
        if not 0 <= configured_count < volume_count - 1:
            raise ScanError(
                f"realign.non_steady is {configured_count}, and the run has {volume_count} volumes. Lower it."
            )
        return configured_count
    means = np.array([volume.mean(dtype=float) for volume in islice(volumes, DETECTION_VOLUMES)])
    median = np.median(means)
    robust_std = np.median(abs(means - median)) / 0.6745
    return int(np.argmin(means - median > max(3.5 * robust_std, MIN_EXCESS * abs(median))))
