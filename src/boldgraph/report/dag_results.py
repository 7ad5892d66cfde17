"""Accessors for the joint DAG's results, shared by the figures, the summaries and the explorer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.report.results import StageResults

MIN_EDGE_FREQUENCY = 0.5  # fraction of subsamples that must contain an edge for it to be plotted


@dataclass(frozen=True)
class DagResults:
    results: StageResults

    @property
    def groups(self) -> list[str]:
        return [group["name"] for group in self.results.summary["groups"]]

    @cached_property
    def regions(self) -> list[str]:
        return list(self.results["hubs"]["region"].unique())

    @property
    def is_subsampled(self) -> bool:
        return self.results.summary["subsamples"] > 0

    @property
    def is_tested(self) -> bool:
        return self.results.summary["verdict"] != "untested"

    @cached_property
    def stable_edges(self) -> pd.DataFrame:
        edges = self.results["edges"]
        return edges[~(edges["frequency"] < MIN_EDGE_FREQUENCY)]

    @cached_property
    def significant_edges(self) -> pd.DataFrame:
        """The edges that differ, by ascending corrected p; `group` is the group with the largest weight."""
        return self.results["characteristic_edges"].sort_values("p_corrected", kind="stable")

    def get_hubs(self, group: str) -> list[str]:
        """Return the hubs (of any degree kind) of `group`'s directed graph, by descending degree."""
        hubs = self.results["hubs"]
        hubs = hubs[hubs["hub"] & (hubs["graph"] == "directed") & (hubs["group"] == group)]
        return list(hubs.sort_values("degree", ascending=False, kind="stable")["region"].unique())


def format_edge(edge: Any) -> str:
    return f"{edge.source} {'→' if edge.directed else '—'} {edge.target}"


def order_regions_on_circle(regions: list[str], centroids: np.ndarray) -> list[str]:
    """Sort `regions` clockwise: right hemisphere anterior to posterior, then left posterior to anterior.

    `centroids` has shape (regions, 3), in RAS coordinates. If all are NaN, the order is unchanged.
    """
    if np.isnan(centroids).all():
        return regions
    x, y, _ = np.nan_to_num(centroids).T
    is_left = x < np.median(x)  # midline regions balance the two halves
    return [regions[index] for index in np.lexsort((np.where(is_left, y, -y), is_left))]
