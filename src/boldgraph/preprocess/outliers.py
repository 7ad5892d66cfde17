"""Detect outlier volumes in ROI time series, such as no-RF noise volumes, RF spikes and signal dropouts.

One such volume moves all regions together, and can dominate every correlation of its run.
"""

import numpy as np
from scipy import ndimage

from boldgraph.preprocess.regression.least_squares import mask_invalid_data

MIN_VOLUME_COUNT = 10
NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal variable
MIN_ROBUST_Z = 6.0
WINDOW_LENGTH = 21  # volumes of the running median
MIN_INTENSITY_CHANGE = 0.3  # a fraction of the baseline; BOLD and CBV responses are smaller
MIN_BASELINE_RATIO = 10.0  # median / robust SD above which a region has a baseline intensity


def find_outlier_volumes(series: np.ndarray, kept: np.ndarray | None = None, margin: int = 0) -> np.ndarray:
    """Return a mask (volumes,) of the outliers among the `kept` volumes of `series` (volumes, regions).

    In an outlier, most regions deviate from their running median by over `MIN_ROBUST_Z` robust standard
    deviations, or from their baseline by over `MIN_INTENSITY_CHANGE`. The second rule finds long stretches,
    and extends to `margin` volumes on each side, for a run that has been interpolated in time.
    """
    values, volume_mask, _ = mask_invalid_data(series, kept)
    is_transient, is_intensity_change = np.zeros((2, len(volume_mask)), bool)
    if len(values) < MIN_VOLUME_COUNT or not values.size:
        return is_transient
    # The robust SD of a short run is imprecise.
    threshold = MIN_ROBUST_Z * (1 + MIN_VOLUME_COUNT / len(values))
    baseline, robust_std = np.median(values, axis=0), _estimate_robust_std(values)
    running_median = np.transpose(
        [ndimage.median_filter(column, WINDOW_LENGTH, mode="mirror") for column in values.T]
    )
    is_deviant = (abs(values - running_median) > threshold * robust_std) & (robust_std > 0)
    is_transient[volume_mask] = is_deviant.mean(axis=1) > 0.5
    is_changed = abs(values - baseline) > np.maximum(MIN_INTENSITY_CHANGE * baseline, threshold * robust_std)
    has_baseline = baseline > MIN_BASELINE_RATIO * np.median(abs(values - baseline), axis=0) / NORMAL_MAD
    is_intensity_change[volume_mask] = (is_changed & has_baseline & (robust_std > 0)).mean(axis=1) > 0.5
    if margin:
        is_intensity_change = ndimage.binary_dilation(is_intensity_change, iterations=margin)
    return (is_transient | is_intensity_change) & volume_mask


def _estimate_robust_std(values: np.ndarray) -> np.ndarray:
    """Return each column's scaled median absolute deviation around Tukey's resistant line."""
    third = len(values) // 3
    slope = (np.median(values[-third:], axis=0) - np.median(values[:third], axis=0)) / (len(values) - third)
    residuals = values - np.arange(len(values))[:, None] * slope
    return np.median(abs(residuals - np.median(residuals, axis=0)), axis=0) / NORMAL_MAD
