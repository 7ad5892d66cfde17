"""The first-level GLM of a task run.

    y = [stimuli | their time derivatives | intercept | cosine drift | motion] beta + e

As in SPM, all regions share one AR(1) whitening. A contrast is then one weighted sum of the volumes,
c'beta = w'y, for a region and a voxel alike. Its variance w'Vw uses each region's own autocorrelation.

The model is fitted in the DCT basis, where dropping the first coefficients removes the drift and whitening
scales the others. The cost is therefore about linear, not quadratic, in the number of volumes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldgraph.errors import ScanError
from boldgraph.preprocess.regression.autocorrelation import (
    apply_ar1_precision,
    compute_noise_spectrum,
    estimate_autocovariance,
    make_lag_diagonals,
)
from boldgraph.preprocess.regression.cosines import (
    compute_dct,
    compute_inverse_dct,
    count_drift_cosines,
    make_cosine_basis,
)
from boldgraph.preprocess.regression.hrf import compute_stimulus_regressors
from boldgraph.preprocess.regression.least_squares import (
    RANK_TOLERANCE,
    compute_column_norms,
    compute_orthonormal_basis,
    compute_residuals,
    find_zero_columns,
    mask_invalid_data,
)

MIN_DEGREES_OF_FREEDOM = 3
MAX_AUTOCORRELATION = 0.9
# The largest order of the per-region AR model, and the degrees of freedom that each lag requires.
MAX_AR_ORDER, DEGREES_OF_FREEDOM_PER_LAG = 8, 40
# The smallest mean / SD for percent scaling: raw signals have a ratio in the tens, centred ones of zero.
BASELINE_RATIO = 3.0


@dataclass(frozen=True)
class FirstLevelDesign:
    """A design `matrix` (volumes, columns), whose first columns are the responses to `trial_types`.

    The model also includes the first `drift_count` cosines, of which the first is the intercept.
    """

    matrix: np.ndarray
    trial_types: list[str]
    drift_count: int

    def make_contrast_vector(self, weights: dict[str, float]) -> np.ndarray:
        """Return a contrast vector over the columns of `matrix`, from `weights` by trial type."""
        stimuli = [weights.get(name, 0.0) for name in self.trial_types]
        return np.pad(stimuli, (0, self.matrix.shape[1] - len(stimuli)))


@dataclass(frozen=True)
class GlmFit:
    """A fitted GLM. `betas` and `standard_errors` are (contrasts, regions), NaN for a missing region.

    `weights` (contrasts, volumes) times the series give each contrast in the units of the series. A contrast
    that is not estimable is NaN throughout.
    """

    betas: np.ndarray
    standard_errors: np.ndarray
    weights: np.ndarray
    autocorrelation: float
    degrees_of_freedom: int
    is_percent: bool  # whether the betas are in percent of each region's mean


def build_task_design(
    events: pd.DataFrame,
    volume_count: int,
    repetition_time: float,
    confounds: np.ndarray | None = None,
    *,
    high_pass: float = 128.0,
    derivative: bool = True,
    reference: float = 0.5,
) -> FirstLevelDesign:
    """Build the design for `events` (onset, duration, trial_type) and `confounds` (volumes, k).

    `high_pass` is the cutoff period of the drift in seconds. Volume i is sampled at (i + `reference`) TR.
    """
    onsets, durations = events["onset"].to_numpy(float), events["duration"].to_numpy(float)
    names, type_indices = np.unique(events["trial_type"].to_numpy(str), return_inverse=True)
    regressor_pairs = [
        compute_stimulus_regressors(
            onsets[type_indices == type_index],
            durations[type_indices == type_index],
            volume_count,
            repetition_time,
            reference,
        )
        for type_index in range(len(names))
    ]
    columns = [pair[:, 0] for pair in regressor_pairs] + [
        pair[:, 1] for pair in regressor_pairs if derivative
    ]
    if confounds is not None:
        columns.append(confounds - confounds.mean(axis=0))
    return FirstLevelDesign(
        np.column_stack(columns),
        names.tolist(),
        count_drift_cosines(volume_count, repetition_time, high_pass),
    )


def fit_glm(
    series: np.ndarray, design: FirstLevelDesign, contrasts: np.ndarray, kept: np.ndarray | None = None
) -> GlmFit:
    """Fit `design` to `series` (volumes, regions), and estimate `contrasts` (contrasts, design columns)."""
    values, kept, region_mask = mask_invalid_data(series, kept)
    if not region_mask.any():
        raise ScanError("No region has a signal that the task model could be fitted to.")
    volume_count, drift_count = len(kept), design.drift_count
    basis, contrasts = _orthonormalize_design(design, contrasts, kept)
    degrees_of_freedom = len(basis) - basis.shape[1]
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        raise ScanError(
            f"The task model has {design.matrix.shape[1] + drift_count} columns for {kept.sum()} volumes. "
            "Check the trial types in the events, or switch off glm.derivative or glm.motion."
        )
    norms, baseline = compute_column_norms(values), values.mean(axis=0)
    values -= baseline
    is_percent = bool(
        np.median(baseline / compute_column_norms(values)) * len(values) ** 0.5 > BASELINE_RATIO
    )
    spectra = compute_dct(values, kept)[drift_count:]
    diagonals = make_lag_diagonals(
        volume_count, int(np.clip(degrees_of_freedom // DEGREES_OF_FREEDOM_PER_LAG, 1, MAX_AR_ORDER))
    )

    residuals = compute_residuals(basis, spectra)
    has_noise = ~find_zero_columns(residuals, norms)
    variance, first_lag = estimate_autocovariance(residuals, basis, diagonals[:2, drift_count:])[:, has_noise]
    pooled_rho = np.median(first_lag / variance) if has_noise.any() else 0.0
    rho = float(np.clip(pooled_rho, -MAX_AUTOCORRELATION, MAX_AUTOCORRELATION))
    precision = 1 + rho**2 - rho * diagonals[1]

    # Generalised least squares: w = P X (X' P X)^-1 c.
    weighted = apply_ar1_precision(
        basis,
        rho,
        make_cosine_basis(volume_count, np.array([0, volume_count - 1]), volume_count).T,
        precision,
    )
    dct_weights = np.linalg.solve(basis.T @ weighted, contrasts.T).T @ weighted.T
    weights = np.where(kept, compute_inverse_dct(np.pad(dct_weights, [(0, 0), (drift_count, 0)]).T).T, 0.0)

    gain = np.sqrt(precision[drift_count:, None])
    residuals *= gain
    whitened, _ = compute_orthonormal_basis(gain * basis)
    lags = estimate_autocovariance(
        compute_residuals(whitened, residuals), whitened, diagonals[:, drift_count:]
    )
    variances = (dct_weights / gain.T) ** 2 @ compute_noise_spectrum(lags, diagonals[:, drift_count:])

    scale = 100 / np.where(baseline > 0, baseline, np.nan) if is_percent else 1.0
    betas, standard_errors = np.full((2, len(contrasts), len(region_mask)), np.nan)
    betas[:, region_mask] = scale * (dct_weights @ spectra)
    standard_errors[:, region_mask] = scale * np.sqrt(np.where(has_noise, variances, np.nan))
    return GlmFit(betas, standard_errors, weights, rho, degrees_of_freedom, is_percent)


def compute_fixed_effects(betas: np.ndarray, standard_errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Combine runs (axis 0) with weights 1 / se^2, or equal weights where a standard error is unknown."""
    is_finite = np.isfinite(betas)
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = np.where(is_finite, standard_errors**-2.0, 0.0)
        weights = np.where(np.isfinite(precision).all(axis=0), precision, is_finite)
        weights = weights / weights.sum(axis=0)
        combined = (weights * np.where(is_finite, betas, 0.0)).sum(axis=0)
        return combined, np.where(is_finite.any(axis=0), precision.sum(axis=0) ** -0.5, np.nan)


def _orthonormalize_design(
    design: FirstLevelDesign, contrasts: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of the design in DCT coordinates, and `contrasts` in that basis.

    The basis omits the drift, and includes a spike regressor for each censored volume. Contrasts that are not
    estimable are NaN.
    """
    norms = compute_column_norms(design.matrix[kept])
    is_empty = norms <= RANK_TOLERANCE
    norms[is_empty] = 1.0
    spikes = make_cosine_basis(len(kept), np.flatnonzero(~kept), len(kept)).T
    columns = np.hstack([compute_dct(design.matrix[kept] * (~is_empty / norms), kept), spikes])[
        design.drift_count :
    ]
    basis, transform = compute_orthonormal_basis(columns)

    contrasts = np.pad(contrasts / norms, [(0, 0), (0, spikes.shape[1])])
    if basis.shape[1] < columns.shape[1]:
        null_component = compute_residuals(transform / compute_column_norms(transform), contrasts.T)
        contrasts[compute_column_norms(null_component) > 1e-6 * compute_column_norms(contrasts.T)] = np.nan
    return basis, contrasts @ transform
