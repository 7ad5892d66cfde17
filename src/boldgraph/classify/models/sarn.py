"""SARN+BFS adapted to small samples, and its ablations.

    log odds = intercept + gated linear path + graph branch / 5

Both read connectivity rows, and one set of gates selects the regions for both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from boldgraph.classify.models import layers
from boldgraph.classify.models.calibration import fit_calibration
from boldgraph.classify.models.kernels import WIDTH
from boldgraph.classify.models.sample import (
    CHANNELS,
    ModelState,
    SubjectSubset,
    TrainingSet,
    compute_inverse_rms,
    residualize_features,
)
from boldgraph.classify.models.training import (
    StackedNetwork,
    Tensors,
    TrainingHyperparameters,
    compute_expected_gates,
    compute_masked_mean,
    initialize_sarn_weights,
    split_into_blocks,
    stack_subjects,
    stack_values,
)

LAYER_COUNT = 3
NEIGHBOUR_COUNT = 10
LAYER_GAIN = 0.1  # of each spatial layer's residual update
INITIAL_GATE_PROBABILITY = 0.1
STATIC_FLOOR = 0.12  # added to the static channel's gates, so that a diffuse effect contributes
BRANCH_WEIGHT = 0.2  # the graph branch's weight relative to the linear path
INNER_FOLD_COUNT = 3


@dataclass(frozen=True)
class SarnNetwork(StackedNetwork):
    epochs: int = 30
    encoder: Literal["sarn", "gat"] | None = "sarn"
    gated: bool = True
    channels: tuple[str, ...] = CHANNELS

    hyperparameters = TrainingHyperparameters(
        rates_by_weight={
            "gates": (0.15, 0),
            "rows": (0.01, 3),
            "embedding": (0.01, 3),
            "intercept": (0.01, 0),
        },
        default_rates=(0.001, 0.01),
        momentum=0.7,
        row_wise=True,
        prior=0.01,
        kl_weight=0.1,
        reference_subject_count=18,
    )

    def build_inputs(
        self, subsets: Sequence[SubjectSubset], states: Sequence[ModelState], fit: bool
    ) -> Tensors:
        pairs = list(zip(subsets, states, strict=True))
        rows = [self._normalize_channels(*pair, fit) for pair in pairs]
        inputs = {"rows": stack_subjects(rows)}
        floors = [STATIC_FLOOR * (name == "static") for name in self.channels[: inputs["rows"].shape[1]]]
        inputs["floor"] = inputs["rows"].new_tensor(floors)[:, None, None]
        if self.encoder:
            graphs = (
                _build_graph_inputs(*pair, values[:, :1], fit)
                for pair, values in zip(pairs, rows, strict=True)
            )
            nodes, edges = zip(*graphs, strict=True)
            inputs["nodes"] = stack_subjects([values.swapaxes(1, 2) for values in nodes])
            inputs["edges"] = split_into_blocks(stack_subjects(edges).mT)
            inputs["neighbours"] = torch.from_numpy(np.stack([state["neighbours"] for state in states]))
        return inputs

    def initialize_weights(self, inputs: Tensors, rng: np.random.Generator) -> ModelState:
        channel_count, region_count = inputs["rows"].shape[1:3]
        weights = {"rows": np.zeros((channel_count, region_count, region_count))}
        if self.gated:
            weights["gates"] = np.full((channel_count, region_count, 1), logit(INITIAL_GATE_PROBABILITY))
        if self.encoder:
            window_count = inputs["edges"].shape[1]
            weights |= initialize_sarn_weights(rng, LAYER_COUNT)
            weights["embedding"] = np.zeros((region_count, WIDTH, region_count))
            weights["readout"] = rng.normal(0, WIDTH**-0.5, (window_count, WIDTH))
        if self.encoder == "gat":
            del weights["slope"], weights["recurrent"], weights["biases"]
        return weights

    def forward(self, weights: Tensors, inputs: Tensors, gates: Tensor | None) -> Tensor:
        scores = self._compute_scores(weights, inputs, gates)
        if "calibration" in weights:
            return weights["calibration"][:, :1] * scores + weights["calibration"][:, 1:]
        return scores - compute_masked_mean(scores, inputs["subject_mask"]) + weights["intercept"]

    def fit_output_calibration(
        self, weights: Tensors, inputs: Tensors, training_sets: Sequence[TrainingSet]
    ) -> Tensors:
        """Calibrate the scores on inner folds of the linear path, since decay and closed gates shrink them.

        Smaller training sets shrink them more, so each fit's scores are standardized by its training scores.
        """
        linear, subject_mask = replace(self, encoder=None), inputs["subject_mask"]
        folds = stack_values([_assign_inner_folds(training_set.labels) for training_set in training_sets])
        is_test = folds[:, None] == torch.arange(INNER_FOLD_COUNT)[:, None]
        test_mask = is_test.flatten(0, 1).to(subject_mask.device)
        train_mask = subject_mask.repeat_interleave(INNER_FOLD_COUNT, dim=0) * ~test_mask
        inner_weights = linear.train_weights(
            inputs | {"subject_mask": train_mask},
            [training_set for training_set in training_sets for _ in range(INNER_FOLD_COUNT)],
        )
        scores = linear._compute_scores(inner_weights, inputs, compute_expected_gates(inner_weights))
        mean, std = _compute_masked_moments(scores, train_mask)
        held_out = ((scores - mean) / std * test_mask).unflatten(0, (-1, INNER_FOLD_COUNT)).sum(1)

        pairs = zip(held_out.cpu().numpy(), training_sets, strict=True)
        coefficients = subject_mask.new_tensor(
            [
                fit_calibration(values[: len(training_set.labels)], training_set.labels)
                for values, training_set in pairs
            ]
        )
        mean, std = _compute_masked_moments(
            self._compute_scores(weights, inputs, compute_expected_gates(weights)), subject_mask
        )
        slope = coefficients[:, :1] / std
        return {"calibration": torch.cat([slope, coefficients[:, 1:] - slope * mean], dim=1)}

    def _compute_scores(self, weights: Tensors, inputs: Tensors, gates: Tensor | None) -> Tensor:
        # The inner folds of a fit share its inputs, so there may be several sets of weights for each.
        rows = weights["rows"].unflatten(0, (len(inputs["rows"]), -1)).movedim(1, 3)
        products = rows @ inputs["rows"].mT
        evidence = products.movedim(3, 1).flatten(0, 1)  # (fits, channels, regions, subjects)
        if gates is not None:
            evidence = evidence * (gates + inputs["floor"])
        scores = evidence.sum((1, 2))
        return (
            scores + BRANCH_WEIGHT * self._compute_branch_scores(weights, inputs, gates)
            if self.encoder
            else scores
        )

    def _compute_branch_scores(self, weights: Tensors, inputs: Tensors, gates: Tensor | None) -> Tensor:
        """Embed each region's row, gate it, pass messages, recur over windows, and sum over regions."""
        nodes = inputs["nodes"]  # (fits, regions, windows, subjects, regions)
        h = (weights["embedding"] @ nodes.flatten(2, 3).mT).unflatten(-1, nodes.shape[2:4])
        if gates is not None:
            h = h * (1 - (1 - gates).prod(1))[:, :, None, None]  # open if any channel is
        h = split_into_blocks(h.movedim(3, 1))
        graph = layers.NeighbourGraph(inputs["neighbours"], inputs["edges"])
        for matrix, vectors in zip(weights["matrices"].unbind(1), weights["vectors"].unbind(1), strict=True):
            h = layers.apply_spatial_attention(
                h, graph, matrix, vectors, weights.get("slope"), skip_weight=1, gain=LAYER_GAIN
            )
        if self.encoder == "sarn":
            h = layers.apply_recurrence(h, weights["recurrent"], weights["biases"])
        return (h.sum(3) * weights["readout"][:, :, None, :, None]).sum((1, 3)).flatten(1)

    def _normalize_channels(self, subset: SubjectSubset, state: ModelState, fit: bool) -> np.ndarray:
        """Return the channels, centred per edge and scaled per channel so that a row has about unit norm."""
        rows = subset["channels"]
        if self.channels != CHANNELS:
            rows = rows.take([CHANNELS.index(name) for name in self.channels], axis=1)
        rows = residualize_features(rows, subset.confounds, state, "channels", fit)
        if fit:
            state["channels_scale"] = np.array(
                [compute_inverse_rms(channel) for channel in rows.swapaxes(0, 1)]
            )
        rows *= state["channels_scale"][:, None, None] * rows.shape[-1] ** -0.5
        return rows


def _build_graph_inputs(
    subset: SubjectSubset, state: ModelState, static: np.ndarray, fit: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return node features, (subjects, windows, regions, regions), and each node's edge correlations.

    A node's features are its row of the window's deviation from the subject's mean, plus half its
    `static` row. The neighbours are the most correlated regions in the training subjects' mean.
    """
    windows = residualize_features(subset["windows"], subset.confounds, state, "windows", fit)
    mean_windows = state["windows_mean"]
    if fit:
        strength = np.abs(mean_windows.mean(axis=0)) + np.eye(mean_windows.shape[-1])
        state["neighbours"] = np.argsort(-strength, axis=1, kind="stable")[:, : NEIGHBOUR_COUNT + 1]
    region_indices = np.arange(mean_windows.shape[-1])[:, None]
    edges = (
        windows[:, :, region_indices, state["neighbours"]]
        + mean_windows[:, region_indices, state["neighbours"]]
    )

    windows -= windows.mean(axis=1, keepdims=True)
    if fit:
        state["windows_scale"] = compute_inverse_rms(windows)
    windows *= state["windows_scale"] * len(region_indices) ** -0.5
    windows += static / 2
    return windows, edges


def _assign_inner_folds(labels: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(labels, kind="stable")) % INNER_FOLD_COUNT


def _compute_masked_moments(values: Tensor, subject_mask: Tensor) -> tuple[Tensor, Tensor]:
    mean = compute_masked_mean(values, subject_mask)
    return mean, compute_masked_mean((values - mean).square(), subject_mask).sqrt() + 1e-9
