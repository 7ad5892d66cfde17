"""The graph models in plain torch-geometric, at boldgraph's widths, to time an epoch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.harness import measure_cpu_time
from boldgraph.classify._torch_geometric import geometric_nn, geometric_utils
from boldgraph.classify.message_passing import SpatialAttention
from boldgraph.classify.models.graph_baselines import HIDDEN_SIZE
from boldgraph.classify.models.kernels import WIDTH


class PlainSARN(nn.Module):
    def __init__(self, region_count: int) -> None:
        super().__init__()
        slope = nn.Parameter(torch.zeros(1))
        self.spatial = nn.ModuleList(
            SpatialAttention(size, WIDTH, slope) for size in (region_count, WIDTH, WIDTH)
        )
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.cell = nn.Linear(2 * WIDTH, 2 * WIDTH)
        self.gates = nn.Parameter(torch.zeros(region_count, 1))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, windows: Tensor, edge_index: Tensor, correlation: Tensor) -> Tensor:
        h = windows.flatten(0, 2)
        for layer in self.spatial:
            h = layer(h, edge_index, correlation)
        states = [h.new_zeros(len(windows), windows.shape[2], WIDTH)] * 2
        for x in h.view(*windows.shape[:3], WIDTH).unbind(1):
            memory = torch.stack([x, *states[-2:]])
            logits = (self.query(x) * self.key(memory)).sum(-1, keepdim=True) / WIDTH**0.5
            context = (logits.softmax(0) * self.value(memory)).sum(0)
            forget, update = self.cell(torch.cat([x, context], -1)).chunk(2, -1)
            states.append(torch.lerp(update.tanh(), states[-1], forget.sigmoid()))
        mask = torch.sigmoid((self.gates + torch.rand_like(states[-1][..., :1]).logit(1e-6)) / 0.5)
        return self.head((states[-1] * mask).mean(1).sigmoid()).squeeze(-1)


class GeometricBaseline(nn.Module):
    """torch-geometric's built-in layers, with a mean readout over windows and regions."""

    def __init__(self, *layers: geometric_nn.GATConv | geometric_nn.GCNConv) -> None:
        super().__init__()
        self.layers, self.head = nn.ModuleList(layers), nn.Linear(layers[-1].out_channels, 1)

    def encode_nodes(self, h: Tensor, edge_index: Tensor) -> Tensor:
        for layer in self.layers:
            h = layer(h, edge_index).relu()
        return h

    def forward(self, windows: Tensor, edge_index: Tensor, _: Tensor) -> Tensor:
        h = self.encode_nodes(windows.flatten(0, 2), edge_index)
        return self.head(h.unflatten(0, (len(windows), -1)).mean(1)).squeeze(-1)


def time_epoch(model: str, windows: np.ndarray, neighbour_count: int) -> float:
    """Return the minimum seconds per epoch on `windows`, (subjects, windows, regions, regions).

    Graph construction is not timed.
    """
    x = torch.from_numpy(windows)
    region_count, rows, labels = x.shape[-1], x.flatten(0, 2), torch.arange(len(x)) % 2.0
    nearest = rows.abs().topk(neighbour_count).indices
    nodes = torch.arange(len(rows))[:, None].expand_as(nearest)
    edges = torch.stack([nodes // region_count * region_count + nearest, nodes]).flatten(1)
    correlation = rows.gather(1, nearest).flatten()
    repeats = 8 if edges.shape[1] < 200_000 else 2

    network: PlainSARN | GeometricBaseline
    if model.startswith("sarn"):
        network = PlainSARN(region_count)
    elif model.startswith("gat"):
        network = GeometricBaseline(
            *(
                geometric_nn.GATConv(size, WIDTH, add_self_loops=False)
                for size in (region_count, WIDTH, WIDTH)
            )
        )
    else:
        edges = geometric_utils.to_undirected(edges)
        network = GeometricBaseline(
            *(geometric_nn.GCNConv(size, HIDDEN_SIZE, cached=True) for size in (region_count, HIDDEN_SIZE))
        )
    if model == "dgi":
        infomax = geometric_nn.DeepGraphInfomax(
            HIDDEN_SIZE,
            encoder=network.encode_nodes,
            summary=lambda nodes, *_: nodes.mean(0).sigmoid(),
            corruption=lambda rows, edges: (rows[torch.randperm(len(rows))], edges),
        )
        return _time_training_step(
            nn.ModuleList([network, infomax]), lambda: infomax.loss(*infomax(rows, edges)), repeats
        )
    return _time_training_step(
        network, lambda: nn.BCEWithLogitsLoss()(network(x, edges, correlation), labels), repeats
    )


def _time_training_step(module: nn.Module, compute_loss: Callable[[], Tensor], repeats: int) -> float:
    optimizer = torch.optim.Adam(module.parameters(), lr=0.001, weight_decay=0.01)

    def run_epoch() -> None:
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    return measure_cpu_time(run_epoch, repeats)[1]
