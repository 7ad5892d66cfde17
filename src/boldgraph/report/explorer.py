"""Build the JSON data of the network explorer (templates/explorer.js)."""

from typing import Any

import numpy as np
import pandas as pd

from boldgraph.report import palette
from boldgraph.report.dag_results import DagResults, order_regions_on_circle

_VIEW_AXES = {"Axial": [0, 1], "Coronal": [0, 2], "Sagittal": [1, 2]}


def build_explorer_data(dag_results: DagResults, region_table: pd.DataFrame) -> dict[str, Any]:
    """Return regions, layouts and graphs. `region_table` has columns region, x, y and z, or is empty."""
    regions, edges = dag_results.regions, dag_results.results["edges"]
    graphs = [(group, edges[edges["group"] == group]) for group in dag_results.groups]
    if len(dag_results.significant_edges):
        graphs.append(("Edges that differ", dag_results.significant_edges.assign(frequency=np.nan)))
    weight_scale = float(np.percentile(edges["weight"].abs(), 90)) if len(edges) else 1.0
    region_indices = {region: index for index, region in enumerate(regions)}
    colors = palette.assign_group_colors(dag_results.groups)

    def serialize_edge(edge: Any) -> dict[str, Any]:
        return {
            "source": region_indices[edge.source],
            "target": region_indices[edge.target],
            "weight": round(edge.weight, 3),
            "width": round(0.4 + 1.8 * min(abs(edge.weight) / weight_scale, 1.4), 1),
            "frequency": None if pd.isna(edge.frequency) else edge.frequency,
            "directed": bool(edge.directed),
            "color": colors[edge.group],
        }

    centroids = (
        region_table.reindex(columns=["region", *"xyz"]).set_index("region").reindex(regions).to_numpy(float)
    )
    return {
        "regions": regions,
        "layouts": _compute_layouts(regions, centroids),
        "graphs": [
            {"name": name, "edges": list(map(serialize_edge, rows.itertuples()))} for name, rows in graphs
        ],
    }


def _compute_layouts(regions: list[str], centroids: np.ndarray) -> list[dict[str, Any]]:
    """Return a circular layout and, if no value of `centroids` (regions, 3) is NaN, three projections."""
    circle_indices = {
        region: index for index, region in enumerate(order_regions_on_circle(regions, centroids))
    }
    angles = 2 * np.pi * (np.array([circle_indices[region] for region in regions]) + 0.5) / len(regions)
    layouts = {"Circle": np.column_stack([np.sin(angles), np.cos(angles)])}
    if not np.isnan(centroids).any():
        centered = centroids - (centroids.min(axis=0) + centroids.max(axis=0)) / 2
        layouts |= {
            name: 1.3 * centered[:, axes] / np.abs(centered).max() for name, axes in _VIEW_AXES.items()
        }
    return [
        {"name": name, "isCircular": name == "Circle", "points": points.round(3).tolist()}
        for name, points in layouts.items()
    ]
