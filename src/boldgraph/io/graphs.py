"""Export graphs as GraphML and for BrainNet Viewer.

`nodes` has the column `region`; `edges` has `source`, `target` and `weight`. Both may have further columns.
"""

import re
from collections.abc import Hashable, Iterable
from io import BytesIO
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd


def format_graphml(nodes: pd.DataFrame, edges: pd.DataFrame) -> str:
    """Return a directed graph as GraphML. Further columns become attributes; missing values are omitted."""
    graph = nx.DiGraph()
    for row in nodes.to_dict("records"):
        graph.add_nodes_from([(row.pop("region"), _build_attributes(row))])
    for row in edges.to_dict("records"):
        graph.add_edges_from([(row.pop("source"), row.pop("target"), _build_attributes(row))])
    buffer = BytesIO()
    nx.write_graphml_xml(graph, buffer)  # the bytes of `write_graphml` depend on whether lxml is installed
    return buffer.getvalue().decode()


def format_brainnet_edges(nodes: pd.DataFrame, edges: pd.DataFrame) -> str:
    """Return an `.edge` file: the square matrix of weights in the order of `nodes`, a row for each source."""
    names = pd.Index(nodes.region)
    matrix = np.zeros((len(names), len(names)))
    matrix[names.get_indexer(edges.source), names.get_indexer(edges.target)] = edges.weight
    return _format_rows(matrix.tolist())


def format_brainnet_nodes(nodes: pd.DataFrame) -> str:
    """Return a `.node` file: x, y, z, colour (2 for a hub), size (the degree) and a label without spaces."""
    labels = [re.sub(r"[\s#]", "_", name) for name in nodes.region]
    return _format_rows(zip(nodes.x, nodes.y, nodes.z, 1 + nodes.hub, nodes.degree, labels, strict=True))


def _build_attributes(row: dict[Hashable, Any]) -> dict[Hashable, Any]:
    return {
        column: float(_format_value(value)) if isinstance(value, float) else value
        for column, value in row.items()
        if pd.notna(value)
    }


def _format_rows(rows: Iterable[Iterable[object]]) -> str:
    return "".join("\t".join(map(_format_value, row)) + "\n" for row in rows)


def _format_value(value: object) -> str:
    """Format `value`, a float to 7 significant digits."""
    return f"{value:.7g}" if isinstance(value, float) else str(value)
