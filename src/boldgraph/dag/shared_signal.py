"""Removal of signal that many regions share, which a sparse DAG can only model with false edges.

The model is X = Z + F L', where Z follows a DAG and F holds a few unobserved signals. Given the DAG, the
best loadings L are the leading eigenvectors of its standardised residuals; given L, the DAG is fitted to
S - L L'. Unlike the removal of principal components, this preserves a hub's own signal.
"""

from dataclasses import dataclass, replace

import numpy as np

from boldgraph.dag.fit import compute_residual_variance, fit_dags
from boldgraph.dag.model import DEFAULT_PENALTIES, DagSettings, Moments
from boldgraph.dag.observations import CovarianceTransform
from boldgraph.dag.scores.bic import compute_bic_penalty

MAX_COMPONENT_COUNT = 10
_ITERATION_COUNT = 3
_NOISE_GAIN = 2.0  # the BIC improvement per region that a component of pure noise can reach


@dataclass(frozen=True)
class SharedSignal:
    transform: CovarianceTransform
    component_count: int
    variance_share: float
    value: float = np.nan  # the DAG's BIC when the components are part of the model
    hub_penalty: float = np.nan  # the total penalty of the edges of its largest hub


def estimate_shared_signal(
    pooled: Moments, component_count: int | None, rng: np.random.Generator
) -> SharedSignal:
    """Estimate `component_count` shared signals from the `pooled` moments of all subjects.

    None selects zero components unless the leading one is global, and then as many as improve the BIC.
    """
    correlation, row_count = pooled.correlation[0], float(pooled.row_counts[0])
    d = len(correlation)
    if component_count == 0 or (component_count is None and not _has_global_component(correlation)):
        return SharedSignal(CovarianceTransform(np.eye(d), np.zeros((d, d))), 0, 0.0)
    best = _fit_components(correlation, row_count, min(component_count or 0, d - 1), rng)
    for trial_count in range(1, 0 if component_count else min(MAX_COMPONENT_COUNT, d // 8) + 1):
        trial = _fit_components(correlation, row_count, trial_count, rng)
        # A component could replace a hub and save its edges' penalties, so it must gain more than that.
        if best.value - trial.value <= _NOISE_GAIN * d + best.hub_penalty:
            break
        best = trial
    deviations = pooled.standard_deviations[0]
    transform = CovarianceTransform(
        best.transform.filter / deviations[:, None], best.transform.offset
    ).rescale_regions(deviations)
    return replace(best, transform=transform)


def _has_global_component(correlation: np.ndarray) -> bool:
    """Return whether the first principal component loads on 75% of the regions with one sign."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    loadings = eigenvectors[:, -1] * np.sqrt(eigenvalues[-1])
    return bool(max(np.mean(loadings > 0.15), np.mean(loadings < -0.15)) >= 0.75)


def _fit_components(
    correlation: np.ndarray, row_count: float, component_count: int, rng: np.random.Generator
) -> SharedSignal:
    d = len(correlation)
    whitening = np.eye(d)
    transform, _ = _compute_removal_transform(correlation, whitening, component_count)
    for _ in range(_ITERATION_COUNT if component_count else 1):
        cleaned = Moments(transform(correlation)[None], np.array([row_count]))
        dag_fit = fit_dags(cleaned, DagSettings(sweeps=5), None, rng)
        noise_variances = np.maximum(compute_residual_variance(cleaned.covariance, dag_fit.weights)[0], 1e-7)
        whitening = (np.eye(d) - dag_fit.weights[0]) / np.sqrt(noise_variances)
        transform, eigenvalues = _compute_removal_transform(correlation, whitening, component_count)
    misfit = np.sum(whitening * (correlation @ whitening)) - d - np.sum(eigenvalues - 1 - np.log(eigenvalues))
    value = dag_fit.value + row_count * (2 * np.log(cleaned.standard_deviations).sum() + misfit)
    max_degree = np.count_nonzero(dag_fit.weights[0] + dag_fit.weights[0].T, axis=0).max()
    variance_share = float(1 - np.trace(transform(correlation)) / d) if component_count else 0.0
    return SharedSignal(
        transform,
        component_count,
        variance_share,
        value,
        max_degree * sum(DEFAULT_PENALTIES["bic"]) * compute_bic_penalty(cleaned),
    )


def _compute_removal_transform(
    correlation: np.ndarray, whitening: np.ndarray, component_count: int
) -> tuple[CovarianceTransform, np.ndarray]:
    """Return the transform that removes `component_count` signals, and their eigenvalues.

    It subtracts the posterior mean and adds back the posterior variance, so the covariance keeps its rank.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(whitening.T @ correlation @ whitening)
    eigenvalues, eigenvectors = (
        np.maximum(eigenvalues[::-1][:component_count], 1.0),
        eigenvectors[:, ::-1][:, :component_count],
    )
    patterns = np.linalg.solve(whitening.T, eigenvectors)
    shrunk = patterns * (1 - 1 / eigenvalues)
    return CovarianceTransform(
        np.eye(len(whitening)) - whitening @ eigenvectors @ shrunk.T, shrunk @ patterns.T
    ), eigenvalues
