"""The coefficients and robust covariances of a `RobustModel` under many sign flips, without refitting.

For null residuals r and signs s, the coefficients on the model's basis B are c = B'(s r). A unit's score
for predictor j is s a_j - L_j c, where a_j is its score for r and L_j is its loading. Both kernels return
the tested coefficients (predictors, resamples, features) and V's upper triangle (pairs, resamples,
features), in float32.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from numba import njit

from boldgraph.stats.linear_model import MIN_RELATIVE_VARIANCE, RobustModel, compute_wald_f

_MAX_PRODUCT_ROWS = 1024  # of one matrix product, so that its result stays in the CPU cache

# Called with a block's null residuals (rows, features) and their `compute_score_products`.
type Kernel = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def get_chunk_limit(model: RobustModel) -> int:
    """Return the number of resamples above which the kernel of `model` gets no faster."""
    return _MAX_PRODUCT_ROWS // (2 * model.basis.shape[1]) if model.predictor_count == 1 else 64


def build_kernel(model: RobustModel, signs: np.ndarray) -> Kernel:
    """Return the faster kernel for `signs`, (resamples, the hypothesis's units) float32."""
    build = _build_expanded_kernel if model.predictor_count == 1 else _build_score_kernel
    return build(model, signs)


def _build_expanded_kernel(model: RobustModel, signs: np.ndarray) -> Kernel:
    """Expand the square: V = a'a + c'(L'L c - 2 L'(s a)), in which both factors are linear in s r."""
    (loadings,) = model.loadings
    correction = model.basis @ (loadings.T @ loadings) - 2 * model.score_weights * loadings[model.units]
    multipliers = _flip_rows(np.hstack([model.basis, correction]), signs, model.units)

    def resample(residuals: np.ndarray, score_products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coefficients, corrections = (multipliers @ residuals).reshape(2, -1, len(signs), residuals.shape[1])
        variance = np.einsum("cbf,cbf->bf", coefficients, corrections)
        variance += score_products
        return coefficients[-1:], variance[None]

    return resample


def _build_score_kernel(model: RobustModel, signs: np.ndarray) -> Kernel:
    """Form the units' scores in each resample. The expansion would need a product for every pair."""
    count = model.predictor_count
    multipliers = _flip_rows(model.basis, signs, model.units)
    loadings = np.vstack(model.loadings, dtype=np.float32)

    def resample(residuals: np.ndarray, score_products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        feature_count = residuals.shape[1]
        coefficients = (multipliers @ residuals).reshape(-1, len(signs), feature_count)
        null_scores = np.array(model.compute_scores(residuals), np.float32)
        covariance = np.zeros((len(signs), *score_products.shape), np.float32)
        fitted = np.empty_like(null_scores)
        for index, output in enumerate(covariance):
            np.matmul(loadings, coefficients[:, index], out=fitted.reshape(-1, feature_count))
            _add_score_products(null_scores, signs[index], fitted, output)
        return coefficients[-count:], covariance.swapaxes(0, 1)

    return resample


@njit(cache=True, error_model="numpy", fastmath=True)
def _add_score_products(
    null_scores: np.ndarray, signs: np.ndarray, fitted: np.ndarray, output: np.ndarray
) -> None:
    """Add to `output` (pairs, features) the products of `signs` * `null_scores` - `fitted` over units."""
    count, unit_count, feature_count = null_scores.shape
    scores = np.empty((count, feature_count), np.float32)
    for unit in range(unit_count):
        sign = signs[unit]
        for j in range(count):
            for feature in range(feature_count):
                scores[j, feature] = sign * null_scores[j, unit, feature] - fitted[j, unit, feature]
        pair = 0
        for j in range(count):
            for k in range(j, count):
                for feature in range(feature_count):
                    output[pair, feature] += scores[j, feature] * scores[k, feature]
                pair += 1


def _flip_rows(matrix: np.ndarray, signs: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return `matrix` (rows, columns), transposed, times each row of `signs`: (columns * resamples, rows)."""
    transposed = np.ascontiguousarray(matrix.T, np.float32)
    return (transposed[:, None] * signs.take(units, axis=1)).reshape(-1, len(matrix))


def compute_resampled_statistics(
    coefficients: np.ndarray, covariance: np.ndarray, score_products: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the Wald F and the evidence c'c - trace(V), each (resamples, features), and the summed traces.

    The arguments are a kernel's results and the `score_products` that it got. The evidence is an unbiased
    estimate of the squared effect.
    """
    evidence = np.einsum("cbf,cbf->bf", coefficients, coefficients)
    total_variance = np.zeros(len(evidence), np.float32)
    for index, (j, k) in enumerate(combinations_with_replacement(range(len(coefficients)), 2)):
        if j == k:
            floor = np.maximum(MIN_RELATIVE_VARIANCE * score_products[index], 1e-30)
            evidence -= np.maximum(covariance[index], floor, out=covariance[index])
            total_variance += covariance[index].sum(axis=1)
    return compute_wald_f(coefficients, covariance), evidence, total_variance
