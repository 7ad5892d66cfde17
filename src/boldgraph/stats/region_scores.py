"""Statistics of each region's edges: the sum of their evidence, and their largest F."""

from dataclasses import dataclass, field

import numpy as np
from numba import njit

SUM_FLOOR = 1.0  # null SDs: row sums below this count as equal
SUM_EXPONENT = 3
MAXIMUM_FLOOR = 1.5  # likewise, for the discount of the maximum


@dataclass
class RegionAccumulator:
    """Reduce chunks of edge statistics, (resamples, edges), to statistics of regions and the brain."""

    region_count: int
    _null_sd: float | None = None
    _chunks: list[np.ndarray] = field(default_factory=list)
    _totals: list[np.ndarray] = field(default_factory=list)

    def add_chunk(self, statistics: np.ndarray, evidence: np.ndarray) -> None:
        """Add the next resamples. The first chunk also gives the null SD of a region's summed evidence."""
        row_sums = _sum_rows(evidence, self.region_count)
        if self._null_sd is None:
            self._null_sd = float(row_sums[1:].std()) or 1.0
        self._chunks.append(_score_regions(statistics, evidence, row_sums, self._null_sd))
        self._totals.append(row_sums.sum(axis=1))

    def get_region_statistics(self) -> np.ndarray:
        """Return the discounted sums and the discounted maxima, (2, resamples, regions)."""
        return np.concatenate(self._chunks, axis=1)

    def get_total_evidence(self) -> np.ndarray:
        """Return the evidence summed over all edges, (resamples,)."""
        return np.concatenate(self._totals)


@njit(cache=True, error_model="numpy", fastmath=True)
def _sum_rows(evidence: np.ndarray, region_count: int) -> np.ndarray:
    sums = np.zeros((len(evidence), region_count), np.float32)
    for resample in range(len(evidence)):
        start = 0
        for source in range(region_count - 1):
            partners = sums[resample, source + 1 :]
            edges = evidence[resample, start : start + len(partners)]
            total = np.float32(0)
            for index in range(len(partners)):
                total += edges[index]
                partners[index] += edges[index]
            sums[resample, source] += total
            start += len(partners)
    return sums


@njit(cache=True, error_model="numpy", fastmath=True)
def _score_regions(
    statistics: np.ndarray, evidence: np.ndarray, row_sums: np.ndarray, null_sd: float
) -> np.ndarray:
    """Return each region's sum_j e_ij w_ij and max_j F_ij v_ij, (2, resamples, regions).

    An edge counts less for its weaker end, so that a changed region does not mark its partners:
    w_ij = min(1, r_i / r_j)^3 for the floored row sums r. The discount v_ij = min(1, r_i / r_j) leaves
    e_ij out of both sums, so an isolated changed edge marks both of its ends.
    """
    resample_count, region_count = row_sums.shape
    scores = np.zeros((2, resample_count, region_count), np.float32)
    sum_floor, maximum_floor = np.float32(SUM_FLOOR * null_sd), np.float32(MAXIMUM_FLOOR * null_sd)
    one = np.float32(1)
    for resample in range(resample_count):
        rows, sums, maxima = row_sums[resample], scores[0, resample], scores[1, resample]
        edge = 0
        for source in range(region_count - 1):
            source_sum = max(rows[source], sum_floor)
            for target in range(source + 1, region_count):
                value, statistic = evidence[resample, edge], statistics[resample, edge]
                ratio = (source_sum / max(rows[target], sum_floor)) ** SUM_EXPONENT
                sums[source] += value * min(one, ratio)
                sums[target] += value / max(one, ratio)
                ratio = max(rows[source] - value, maximum_floor) / max(rows[target] - value, maximum_floor)
                maxima[source] = max(maxima[source], statistic * min(one, ratio))
                maxima[target] = max(maxima[target], statistic / max(one, ratio))
                edge += 1
    return scores
