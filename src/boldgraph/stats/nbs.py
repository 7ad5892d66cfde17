"""The network-based statistic (Zalesky et al. 2010): the extent of connected suprathreshold edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc, chdtri

from boldgraph.stats.multiple_testing import compute_tail_p

DEFAULT_THRESHOLD = 3.0  # |t|


def convert_threshold(t_threshold: float, predictor_count: int) -> float:
    """Return the F with `predictor_count` degrees of freedom that has the asymptotic p-value of |t|."""
    if predictor_count == 1:
        return t_threshold**2
    return float(chdtri(predictor_count, chdtrc(1, t_threshold**2)) / predictor_count)


@dataclass
class ComponentAccumulator:
    """Reduce chunks of edge statistics, (resamples, edges), to the size of the largest component."""

    region_count: int
    threshold: float  # F
    _observed_labels: np.ndarray | None = None
    _chunks: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._sources, self._targets = np.triu_indices(self.region_count, 1)

    def add_chunk(self, statistics: np.ndarray) -> None:
        """Add the next resamples. Their graphs are labelled together, as blocks of one graph."""
        resamples, edges = np.divmod(np.flatnonzero(statistics > self.threshold), statistics.shape[1])
        offsets, node_count = resamples * self.region_count, len(statistics) * self.region_count
        sources, targets = self._sources[edges] + offsets, self._targets[edges] + offsets
        graph = coo_array((np.ones(len(edges)), (sources, targets)), (node_count, node_count))
        component_count, labels = connected_components(graph, directed=False)
        sizes = np.bincount(labels[sources], minlength=component_count)
        self._chunks.append(sizes[labels].reshape(len(statistics), -1).max(axis=1))
        if self._observed_labels is None:
            self._observed_labels = np.full(statistics.shape[1], -1)
            self._observed_labels[edges[resamples == 0]] = labels[sources[resamples == 0]]

    def get_largest_sizes(self) -> np.ndarray:
        """Return the edge count of each resample's largest component."""
        return np.concatenate(self._chunks)

    def build_tables(self, estimates: np.ndarray, regions: Sequence[str]) -> tuple[pd.Series, pd.DataFrame]:
        """Return each edge's component, numbered from 1 by decreasing size, and the table of components.

        A component's estimate is the mean of its edges' `estimates`. The edges were selected for their
        size, so it has no confidence interval.
        """
        labels = self._observed_labels
        assert labels is not None
        present, sizes = np.unique(labels[labels >= 0], return_counts=True)
        order = np.argsort(-sizes, kind="stable")
        numbers, rows = pd.Series(pd.NA, range(len(labels)), dtype="Int64"), []
        p_values = compute_tail_p(self.get_largest_sizes(), sizes)
        for number, index in enumerate(order, start=1):
            edges = np.flatnonzero(labels == present[index])
            numbers.iloc[edges] = number
            members = np.union1d(self._sources[edges], self._targets[edges])
            rows.append(
                {
                    "component": number,
                    "estimate": estimates[edges].mean(),
                    "statistic": float(len(edges)),
                    "p_fwer": p_values[index],
                    "edge_count": len(edges),
                    "positive_fraction": (np.sign(estimates[edges]).mean() + 1) / 2,
                    "region_count": len(members),
                    "regions": ", ".join(regions[member] for member in members.tolist()),
                }
            )
        return numbers, pd.DataFrame(rows)
