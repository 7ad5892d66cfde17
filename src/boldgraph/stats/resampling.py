"""The sign-flip test of one hypothesis, for any matrix of scans by features (a wild bootstrap)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldgraph.stats.hypothesis import Hypothesis
from boldgraph.stats.kernels import build_kernel, compute_resampled_statistics, get_chunk_limit
from boldgraph.stats.linear_model import ESTIMATE_COLUMNS, RobustModel
from boldgraph.stats.multiple_testing import compute_tail_p, compute_tie_threshold

_BLOCK_FEATURES = 512  # in one matrix product, so that its result stays in the CPU cache
_MAX_CHUNK_VALUES = 4_000_000  # resamples times features that are held at once

# Called with consecutive chunks of the Wald F and the evidence, each (resamples, features) float32.
type ChunkCallback = Callable[[np.ndarray, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class SignFlips:
    """`signs` is (resamples + 1, units) int8, with the units in sorted order. Row 0 is the observed data."""

    signs: np.ndarray
    is_exact: bool  # whether every pattern occurs once


@dataclass(frozen=True, eq=False)
class FeatureTests:
    """`table` has a row for each feature. `maxima` is each resample's largest F; None without sign flips."""

    table: pd.DataFrame
    maxima: np.ndarray | None


@dataclass(frozen=True, eq=False)
class _FeatureBlock:
    columns: np.ndarray | slice
    residuals: np.ndarray  # (rows, columns) float32, under the null model
    score_products: np.ndarray  # (pairs, columns) float32


def draw_sign_flips(unit_count: int, resample_count: int, rng: np.random.Generator) -> SignFlips:
    """Draw `resample_count` sign patterns, or enumerate all if there are no more than that.

    The statistics are two-sided, so a pattern and its negation count as one.
    """
    pattern_count = 2 ** (unit_count - 1)
    if pattern_count <= resample_count + 1:
        bits = (np.arange(pattern_count)[:, None] >> np.arange(unit_count)) & 1
        bits[1:] = rng.permutation(bits[1:])  # any chunk is then a random sample
    else:
        bits = rng.integers(0, 2, (resample_count + 1, unit_count), dtype=np.int8)
        bits[0] = 0
    return SignFlips((1 - 2 * bits).astype(np.int8), pattern_count <= resample_count + 1)


def run_feature_tests(
    values: np.ndarray, hypothesis: Hypothesis, flips: SignFlips | None, on_chunk: ChunkCallback | None = None
) -> FeatureTests:
    """Estimate and test `hypothesis` for each column of `values` (scans, features).

    A feature is fitted on the subjects for whom it is finite. It has no p-value if it is constant or too
    few subjects have it, and its resampled statistics are then 0. Without `flips` no feature has one.
    """
    estimates, groups = _fit_features(values, hypothesis, keep_residuals=flips is not None)
    table = pd.DataFrame(estimates, columns=[*ESTIMATE_COLUMNS, "subject_count"])
    p_parametric = table.pop("p_parametric").to_numpy()
    table = table.astype({"subject_count": int}).assign(p_value=np.nan, p_fwer=np.nan)
    if flips is None:
        return FeatureTests(table, None)

    counts, maxima_chunks, observed = np.zeros(len(table), int), [], None
    for statistics, evidence in _iterate_chunks(groups, flips.signs, len(table)):
        if observed is None:
            observed = statistics[0].copy()
        counts += np.count_nonzero(statistics >= compute_tie_threshold(observed), axis=0)
        maxima_chunks.append(statistics.max(axis=1, initial=0))
        if on_chunk:
            on_chunk(statistics, evidence)
    assert observed is not None
    maxima = np.concatenate(maxima_chunks)
    p_values = counts / len(maxima)
    if not flips.is_exact:
        # Beyond all resamples the t or F distribution continues the tail. At the resolution of the
        # resamples, the FDR could never reject one strong feature among thousands.
        p_values = np.where(counts == 1, np.fmin(p_values, p_parametric), p_values)
    is_tested = np.zeros(len(table), bool)
    for _, blocks in groups:
        for block in blocks:
            is_tested[block.columns] = block.residuals.any(axis=0)
    table["p_value"] = np.where(is_tested, p_values, np.nan)
    table["p_fwer"] = np.where(is_tested, compute_tail_p(maxima, observed), np.nan)
    return FeatureTests(table, maxima)


def _fit_features(
    values: np.ndarray, hypothesis: Hypothesis, keep_residuals: bool
) -> tuple[np.ndarray, list[tuple[RobustModel, list[_FeatureBlock]]]]:
    """Return the estimates with the subject counts, and a model for each testable pattern of known rows."""
    estimates = np.full((values.shape[1], len(ESTIMATE_COLUMNS) + 1), np.nan)
    estimates[:, -1] = 0
    groups = []
    for is_known, columns in _group_by_known_rows(values, hypothesis):
        if (model := RobustModel.from_hypothesis(hypothesis, is_known)) is None:
            continue
        estimates[columns, -1] = len(set(hypothesis.subjects[model.rows]))
        weights, blocks = hypothesis.weights[model.rows], []
        for start in range(0, len(columns), _BLOCK_FEATURES):
            selected = _convert_to_slice(columns[start : start + _BLOCK_FEATURES])
            residuals = model.compute_null_residuals(weights @ values[:, selected])
            estimates[selected, :-1] = model.estimate_effects(residuals)
            if keep_residuals and model.is_testable:
                score_products = model.compute_score_products(residuals).astype(np.float32)
                blocks.append(_FeatureBlock(selected, residuals.astype(np.float32), score_products))
        if blocks:
            groups.append((model, blocks))
    return estimates, groups


def _convert_to_slice(indices: np.ndarray) -> np.ndarray | slice:
    """Return sorted `indices` as a slice if they are consecutive, which makes indexing much faster."""
    return slice(indices[0], indices[-1] + 1) if indices[-1] - indices[0] == len(indices) - 1 else indices


def _group_by_known_rows(
    values: np.ndarray, hypothesis: Hypothesis
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each pattern of known rows (rows,), with the indices of the features that have it."""
    is_missing = ~np.isfinite(values)
    is_complete = ~is_missing.any(axis=0)
    if is_complete.any():
        yield np.ones(len(hypothesis.subjects), bool), np.flatnonzero(is_complete)
    patterns: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(~is_complete):
        patterns.setdefault(is_missing[:, column].tobytes(), []).append(int(column))
    is_used = hypothesis.weights.copy()
    is_used.data[:] = 1
    for columns in patterns.values():
        yield is_used @ is_missing[:, columns[0]] == 0, np.array(columns)


def _iterate_chunks(
    groups: list[tuple[RobustModel, list[_FeatureBlock]]], signs: np.ndarray, feature_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the Wald F and the evidence of all features for consecutive rows of `signs`."""
    limits = [get_chunk_limit(model) for model, _ in groups]
    chunk_size = max(min([_MAX_CHUNK_VALUES // (feature_count or 1), *limits]), 32)
    for start in range(0, len(signs), chunk_size):
        chunk = signs[start : start + chunk_size].astype(np.float32)
        statistics, evidence = np.zeros((2, len(chunk), feature_count), np.float32)
        total_variance = np.zeros(len(chunk), np.float32)
        for model, blocks in groups:
            resample = build_kernel(model, chunk)
            for block in blocks:
                coefficients, covariance = resample(block.residuals, block.score_products)
                statistics[:, block.columns], evidence[:, block.columns], variance = (
                    compute_resampled_statistics(coefficients, covariance, block.score_products)
                )
                total_variance += variance
        # Residuals vary less than errors do, so the resampled evidence must be studentised too. One scale
        # for all features is far less noisy than each feature's own.
        evidence *= (feature_count / np.where(total_variance > 0, total_variance, 1))[:, None]
        yield statistics, evidence
