"""Calibrate a model's scores to log odds, using predictions held out within its training set."""

import numpy as np

# The minimum and maximum assumed difference of the class means, in standard deviations.
SEPARATION_RANGE = (0.2, 4.0)


def fit_calibration(held_out_scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept of a linear discriminant on `held_out_scores`.

    Uninformative scores give a small slope, and so a small weight in the ensemble. The slope is never
    negative, so calibration preserves the ranking of subjects.
    """
    means = np.array([held_out_scores[~labels].mean(), held_out_scores[labels].mean()], dtype=np.float64)
    variance = np.mean(np.square(held_out_scores - means[labels.astype(int)]))
    mean_difference = max(means[1] - means[0], SEPARATION_RANGE[0] * np.sqrt(variance))
    slope = mean_difference / (variance + np.square(mean_difference / SEPARATION_RANGE[1]) + 1e-12)
    return float(slope), float(np.log(labels.sum() / (~labels).sum()) - slope * means.mean())
