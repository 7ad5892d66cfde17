"""SARN+BFS exactly as specified by Gong et al. (2023)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boldgraph.classify.models import layers
from boldgraph.classify.models.kernels import WIDTH
from boldgraph.classify.models.sample import ModelState, SubjectSubset, residualize_features
from boldgraph.classify.models.training import (
    StackedNetwork,
    Tensors,
    TrainingHyperparameters,
    initialize_sarn_weights,
    sample_glorot,
    split_into_blocks,
    stack_subjects,
)
from boldgraph.errors import InputError


@dataclass(frozen=True)
class ReferenceSarnNetwork(StackedNetwork):
    """The published architecture.

    Each window's time series are node features on its complete Pearson graph. Three attention layers, the
    recurrent layer, a gate on each region's last state, sigmoid(mean over regions) and a perceptron follow.
    """

    epochs: int = 1000

    hyperparameters = TrainingHyperparameters(
        rates_by_weight={},
        default_rates=(0.001, 0.01),
        momentum=0.9,
        row_wise=False,
        prior=0.1,
        kl_weight=1.0,
    )

    def build_inputs(
        self, subsets: Sequence[SubjectSubset], states: Sequence[ModelState], fit: bool
    ) -> Tensors:
        pairs = list(zip(subsets, states, strict=True))
        signals, edges = (
            stack_subjects([_remove_confounds(*pair, name, fit) for pair in pairs])
            for name in ("signals", "windows")
        )
        region_count = edges.shape[-1]
        neighbours = torch.arange(region_count).repeat(len(pairs), region_count, 1)
        return {"signals": signals, "edges": split_into_blocks(edges.mT), "neighbours": neighbours}

    def initialize_weights(self, inputs: Tensors, rng: np.random.Generator) -> ModelState:
        region_count, _, volume_count = inputs["signals"].shape[2:]
        return initialize_sarn_weights(rng, 3) | {
            "matrices": sample_glorot(rng, 2, WIDTH, WIDTH),
            "first_matrix": sample_glorot(rng, volume_count, WIDTH),
            "gates": np.zeros((1, region_count, 1)),
            "hidden": sample_glorot(rng, WIDTH, WIDTH),
            "hidden_bias": np.zeros((1, WIDTH)),
            "output": sample_glorot(rng, WIDTH, 1),
        }

    def forward(self, weights: Tensors, inputs: Tensors, gates: Tensor | None) -> Tensor:
        assert gates is not None
        signals, graph = inputs["signals"], layers.NeighbourGraph(inputs["neighbours"], inputs["edges"])
        # The first layer's W is not square, so it is applied here and the layer gets the identity.
        h = split_into_blocks(
            (signals.flatten(1, 3) @ weights["first_matrix"]).unflatten(1, signals.shape[1:4]).mT
        )
        identity = torch.eye(WIDTH).to(h).expand(len(h), -1, -1)
        matrices = [identity, *weights["matrices"].unbind(1)]
        for matrix, vectors in zip(matrices, weights["vectors"].unbind(1), strict=True):
            h = layers.apply_spatial_attention(
                h, graph, matrix, vectors, weights["slope"], skip_weight=0, gain=1
            )
        last = layers.apply_recurrence(h, weights["recurrent"], weights["biases"])[:, -1]
        embeddings = last.permute(0, 2, 1, 4, 3).flatten(2, 3)  # (fits, regions, subjects, WIDTH)
        pooled = torch.sigmoid((embeddings * gates[:, 0, :, :, None]).mean(1))
        hidden = functional.elu(pooled @ weights["hidden"] + weights["hidden_bias"])
        return (hidden @ weights["output"]).squeeze(-1) + weights["intercept"]


def _remove_confounds(subset: SubjectSubset, state: ModelState, name: str, fit: bool) -> np.ndarray:
    """Return feature `name`, uncentred, with confounds regressed out and missing values imputed."""
    values = subset[name]
    if not fit:
        expected_length = state[f"{name}_mean"].shape[-1]
        if values.shape[-1] < expected_length:
            raise InputError(
                f"sarn_bfs_paper was trained on windows of {expected_length} volumes, "
                f"but got {values.shape[-1]}. "
                "Use scans as long as the training scans, or use another model."
            )
        values = values[..., :expected_length]
    return residualize_features(values, subset.confounds, state, name, fit) + state[f"{name}_mean"]
