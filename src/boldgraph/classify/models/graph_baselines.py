"""The paper's two comparison methods, GCN and DGI, on torch-geometric.

Both take one graph per subject: a region's features are its row of static correlations, and it is
adjacent to the ten regions that it is most correlated with. Both read out the mean over regions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from boldgraph.classify._torch_geometric import geometric_nn
from boldgraph.classify.models.linear import fit_logistic_regression
from boldgraph.classify.models.sample import (
    ModelState,
    SubjectSubset,
    TrainingSet,
    compute_inverse_rms,
    residualize_features,
)
from boldgraph.classify.models.sarn import NEIGHBOUR_COUNT

HIDDEN_SIZE = 32


class _GraphEncoder(nn.Module):
    def __init__(self, region_count: int) -> None:
        super().__init__()
        # These attribute names are array names in stored models.
        self.first = geometric_nn.DenseGCNConv(region_count, HIDDEN_SIZE)
        self.second = geometric_nn.DenseGCNConv(HIDDEN_SIZE, HIDDEN_SIZE)
        self.head = nn.Linear(HIDDEN_SIZE, 1)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        for layer in self.first, self.second:  # their own `forward` would normalise the graph at each call
            x = torch.baddbmm(layer.bias, adjacency, layer.lin(x)).relu_()
        return x

    def compute_logits(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return self.head(self(x, adjacency).mean(1)).squeeze(-1)


@dataclass(frozen=True)
class GCN:
    """Kipf and Welling's graph convolutions, trained on the labels."""

    epochs: int = 100

    def fit(self, training_sets: Sequence[TrainingSet], device: str) -> list[ModelState]:
        states: list[ModelState] = [{} for _ in training_sets]
        for state, training_set in zip(states, training_sets, strict=True):
            graphs = _build_graphs(training_set.subset, state, device, fit=True)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(
                    int(np.random.default_rng(training_set.seed).integers(2**63))
                )
                encoder = _GraphEncoder(graphs[0].shape[-1]).to(graphs[0])
                self._train_encoder(encoder, graphs, training_set.labels)
            state |= {name: weight.cpu().numpy() for name, weight in encoder.state_dict().items()}
        return states

    def predict_log_odds(
        self, states: Sequence[ModelState], subsets: Sequence[SubjectSubset], device: str
    ) -> list[np.ndarray]:
        log_odds = []
        for state, subset in zip(states, subsets, strict=True):
            graphs = _build_graphs(subset, state, device, fit=False)
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                encoder = _GraphEncoder(graphs[0].shape[-1])
                encoder.load_state_dict(
                    {name: torch.from_numpy(state[name]) for name in encoder.state_dict()}
                )
                log_odds.append(encoder.to(graphs[0]).compute_logits(*graphs).cpu().double().numpy())
        return log_odds

    def _train_encoder(
        self, encoder: _GraphEncoder, graphs: tuple[Tensor, Tensor], labels: np.ndarray
    ) -> None:
        target = torch.tensor(labels).to(graphs[0])
        self._minimize_loss(encoder, lambda: nn.BCEWithLogitsLoss()(encoder.compute_logits(*graphs), target))

    @torch.enable_grad()
    def _minimize_loss(self, module: nn.Module, compute_loss: Callable[[], Tensor]) -> None:
        optimizer = torch.optim.Adam(module.parameters(), lr=0.005, weight_decay=5e-4)
        for _ in range(self.epochs):
            optimizer.zero_grad()
            compute_loss().backward()
            optimizer.step()


@dataclass(frozen=True)
class DGI(GCN):
    """Deep Graph Infomax: an encoder trained without labels, followed by logistic regression."""

    def _train_encoder(
        self, encoder: _GraphEncoder, graphs: tuple[Tensor, Tensor], labels: np.ndarray
    ) -> None:
        infomax = geometric_nn.DeepGraphInfomax(
            HIDDEN_SIZE,
            encoder=lambda *graphs: encoder(*graphs).flatten(0, 1),
            summary=lambda nodes, *_: torch.sigmoid(nodes.mean(0)),
            corruption=lambda x, adjacency: (x[:, torch.randperm(x.shape[1])], adjacency),
        ).to(graphs[0])
        self._minimize_loss(nn.ModuleList([encoder, infomax]), lambda: infomax.loss(*infomax(*graphs)))
        with torch.no_grad():
            pooled = encoder(*graphs).mean(1).cpu().double().numpy()
            mean, scale = pooled.mean(axis=0), pooled.std(axis=0) + 1e-3 * pooled.std() + 1e-12
            weights, intercept = fit_logistic_regression((pooled - mean) / scale, labels)
            encoder.head.weight.copy_(torch.from_numpy(weights / scale))
            encoder.head.bias.fill_(intercept - mean @ (weights / scale))


def _build_graphs(subset: SubjectSubset, state: ModelState, device: str, fit: bool) -> tuple[Tensor, Tensor]:
    """Return the node features and the adjacency D^-1/2 A D^-1/2 with self-loops.

    Both are (subjects, regions, regions).
    """
    centered = residualize_features(subset["correlation"], subset.confounds, state, "correlation", fit)
    if fit:
        state["scale"] = compute_inverse_rms(centered)
    strength = torch.from_numpy(np.abs(centered + state["correlation_mean"]))
    nearest = strength.topk(min(NEIGHBOUR_COUNT + 1, strength.shape[-1])).indices
    adjacency = torch.zeros_like(strength).scatter_(-1, nearest, 1)
    adjacency = adjacency.maximum(adjacency.mT)
    scale = adjacency.sum(-1, keepdim=True).rsqrt()
    return torch.from_numpy(centered * state["scale"]).to(device), (scale * adjacency * scale.mT).to(device)
