"""Temporal autocorrelation of GLM noise, in the DCT basis of a run.

If the run is mirrored at its ends, the lag matrix S_j (ones at lag +-j) is diagonal in this basis, with 2
cos(j w) at frequency w. The noise is therefore described by its power spectrum.
"""

import numpy as np

# Bounds the reflection coefficients, so that each fitted AR process is stationary.
MAX_REFLECTION = 0.98
# The fraction of variance added at lag 0; without it, band-passed series give singular equations.
WHITE_NOISE_FLOOR = 0.03


def make_lag_diagonals(volume_count: int, order: int) -> np.ndarray:
    """Return the diagonals of S_0 = I, S_1, ..., S_order, shape (order + 1, volume_count)."""
    diagonals = 2 * np.cos(np.pi / volume_count * np.outer(np.arange(order + 1), np.arange(volume_count)))
    diagonals[0] = 1
    return diagonals


def estimate_autocovariance(residuals: np.ndarray, basis: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    """Estimate the noise autocovariance v (lags, regions) from `residuals` e of the orthonormal `basis` Q.

    The fit removes low-frequency noise with the signal, so the lag products of e are biased downwards. With
    R = I - QQ', E[e' S_i e] = sum_j tr(R S_i R S_j) v_j, which is solved for v (Worsley et al. 2002).
    """
    leverage = np.einsum("fk,fk->f", basis, basis)
    projected = np.array(
        [np.eye(basis.shape[1]), *(_project_lag_matrix(basis, diagonal) for diagonal in diagonals[1:])]
    )
    projected = projected.reshape(len(diagonals), -1)
    traces = (diagonals * (1 - 2 * leverage)) @ diagonals.T + projected @ projected.T
    return np.linalg.lstsq(traces, diagonals @ residuals**2, rcond=None)[0]


def compute_noise_spectrum(lags: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    """Return the power spectrum (frequencies, regions) of the AR process with autocovariance `lags`."""
    coefficients, innovation = _solve_yule_walker(lags)
    taps = np.vstack([-np.ones_like(innovation), coefficients])
    products = np.array([(taps[lag:] * taps[: len(taps) - lag]).sum(axis=0) for lag in range(len(taps))])
    attenuation = diagonals.T @ products
    return np.divide(innovation, attenuation, out=attenuation)


def apply_ar1_precision(
    columns: np.ndarray, rho: float, ends: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """Multiply `columns`, which omit the drift frequencies, by the stationary AR(1) precision matrix.

    The precision is `diagonal` + rho (1 - rho) UU', where U = `ends` (volumes, 2) holds the indicators of the
    first and last volume. The drift frequencies are free parameters, which leaves the Schur complement of
    their block.
    """
    drift_count, corner_weight = len(ends) - len(columns), rho * (1 - rho)
    coupling = (
        np.eye(2) + corner_weight * (ends[:drift_count].T / diagonal[:drift_count]) @ ends[:drift_count]
    )
    end_correction = np.linalg.solve(coupling, corner_weight * ends[drift_count:].T @ columns)
    return diagonal[drift_count:, None] * columns + ends[drift_count:] @ end_correction


def _project_lag_matrix(basis: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return Q' S Q for `basis` Q, computed as a symmetric product A'A to halve the cost."""
    scaled = basis * np.sqrt(diagonal + 2)[:, None]
    return scaled.T @ scaled - 2 * np.eye(basis.shape[1])


def _solve_yule_walker(lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the AR coefficients (order, regions) and innovation variances, by Levinson-Durbin recursion."""
    coefficients = np.zeros((len(lags) - 1, lags.shape[1]))
    innovation = np.where(lags[0] > 0, lags[0] * (1 + WHITE_NOISE_FLOOR), np.nan)
    for order in range(len(coefficients)):
        predicted = (coefficients[:order] * lags[order:0:-1]).sum(axis=0)
        reflection = np.clip((lags[order + 1] - predicted) / innovation, -MAX_REFLECTION, MAX_REFLECTION)
        coefficients[:order] -= reflection * coefficients[:order][::-1]
        coefficients[order] = reflection
        innovation = innovation * (1 - reflection**2)
    return coefficients, innovation
