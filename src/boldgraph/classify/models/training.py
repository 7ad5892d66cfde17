"""Train many gated networks at once: each weight has a leading axis of fits, whose losses are summed.

A fit's result does not depend on those stacked with it, beyond rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boldgraph.classify.models.kernels import LANES, WIDTH
from boldgraph.classify.models.layers import compute_bernoulli_kl, sample_concrete_gates
from boldgraph.classify.models.sample import ModelState, SubjectSubset, TrainingSet

type Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class TrainingHyperparameters:
    """Full-batch Adam with coupled L2 decay, on summed cross-entropy + `kl_weight` KL(gates || `prior`)."""

    rates_by_weight: dict[str, tuple[float, float]]  # (learning rate, weight decay), by weight name
    default_rates: tuple[float, float]
    momentum: float
    row_wise: bool  # one second moment along each weight's last axis
    prior: float
    kl_weight: float
    # Above this training set size the KL weight grows in proportion, or noise would open the gates.
    reference_subject_count: float = np.inf
    temperature: float = 0.5


@dataclass(frozen=True)
class StackedNetwork:
    """Base class of the networks. One with a weight named `gates` has Bayesian feature selection."""

    epochs: int
    hyperparameters: ClassVar[TrainingHyperparameters]

    def build_inputs(
        self, subsets: Sequence[SubjectSubset], states: Sequence[ModelState], fit: bool
    ) -> Tensors:
        """Return the stacked inputs. With `fit`, first store their training statistics in `states`."""
        raise NotImplementedError

    def initialize_weights(self, inputs: Tensors, rng: np.random.Generator) -> ModelState:
        """Return one fit's initial weights, without the intercept."""
        raise NotImplementedError

    def forward(self, weights: Tensors, inputs: Tensors, gates: Tensor | None) -> Tensor:
        """Return the log odds, (fits, subjects), given `gates`, (fits, channels, regions, subjects or 1)."""
        raise NotImplementedError

    def fit_output_calibration(
        self, weights: Tensors, inputs: Tensors, training_sets: Sequence[TrainingSet]
    ) -> Tensors:
        """Return additional weights that are fitted after training and used for prediction."""
        return {}

    def fit(self, training_sets: Sequence[TrainingSet], device: str) -> list[ModelState]:
        states: list[ModelState] = [{} for _ in training_sets]
        inputs = self._build_device_inputs(
            [training_set.subset for training_set in training_sets], states, device, fit=True
        )
        weights = self.train_weights(inputs, training_sets)
        for name, weight in (weights | self.fit_output_calibration(weights, inputs, training_sets)).items():
            for state, values in zip(states, weight.cpu().numpy(), strict=True):
                state[f"weight_{name}"] = values
        return states

    @torch.enable_grad()
    def train_weights(self, inputs: Tensors, training_sets: Sequence[TrainingSet]) -> Tensors:
        """Train on the subjects selected by `inputs["subject_mask"]`, and return the stacked weights."""
        subject_mask = inputs["subject_mask"]
        labels = stack_values([training_set.labels for training_set in training_sets]).to(subject_mask.device)
        rngs = [np.random.default_rng(training_set.seed) for training_set in training_sets]
        weights = _stack_weights([self.initialize_weights(inputs, rng) for rng in rngs], subject_mask.device)
        weights["intercept"] = compute_masked_mean(labels, subject_mask).logit()
        for weight in weights.values():
            weight.requires_grad_()
        optimizer = RowWiseAdam(weights, self.hyperparameters)
        subject_counts = [len(training_set.labels) for training_set in training_sets]
        kl_weight = self.hyperparameters.kl_weight * (
            subject_mask.sum(1) / self.hyperparameters.reference_subject_count
        ).clamp(min=1)

        for _ in range(self.epochs):
            gates, divergence = None, subject_mask.new_zeros(())
            if (logits := weights.get("gates")) is not None:
                noise = _sample_logistic_noise(logits.shape[1:-1], labels.shape[1], subject_counts, rngs).to(
                    logits.device
                )
                gates = sample_concrete_gates(logits, noise, self.hyperparameters.temperature)
                divergence = kl_weight @ compute_bernoulli_kl(logits, self.hyperparameters.prior).flatten(
                    1
                ).sum(1)
            log_odds = self.forward(weights, inputs, gates)
            loss = functional.binary_cross_entropy_with_logits(
                log_odds, labels, subject_mask, reduction="sum"
            )
            optimizer.step(loss + divergence)
        return {name: weight.detach() for name, weight in weights.items()}

    def predict_log_odds(
        self, states: Sequence[ModelState], subsets: Sequence[SubjectSubset], device: str
    ) -> list[np.ndarray]:
        stored = [
            {k.removeprefix("weight_"): v for k, v in s.items() if k.startswith("weight_")} for s in states
        ]
        weights = _stack_weights(stored, device)
        inputs = self._build_device_inputs(subsets, states, device, fit=False)
        log_odds = self.forward(weights, inputs, compute_expected_gates(weights)).cpu().numpy()
        return [
            values[: len(subset)].astype(np.float64) for values, subset in zip(log_odds, subsets, strict=True)
        ]

    def _build_device_inputs(
        self, subsets: Sequence[SubjectSubset], states: Sequence[ModelState], device: str, fit: bool
    ) -> Tensors:
        subject_mask = stack_values([np.ones(len(subset)) for subset in subsets])
        inputs = self.build_inputs(subsets, states, fit) | {"subject_mask": subject_mask}
        return {name: tensor.to(device) for name, tensor in inputs.items()}


class RowWiseAdam:
    """Adam (Kingma and Ba), optionally with one second moment per row.

    `torch.optim.Adam` cannot share a moment along a row, and takes seconds to import.
    """

    def __init__(self, weights: Tensors, hyperparameters: TrainingHyperparameters) -> None:
        self.weights, self.hyperparameters, self.step_count = weights, hyperparameters, 0
        self.first_moments = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.second_moments = {
            name: self._square_gradient(zeros) for name, zeros in self.first_moments.items()
        }

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.weights.values()))
        self.step_count += 1
        with torch.no_grad():
            for (name, weight), gradient in zip(self.weights.items(), gradients, strict=True):
                rate, decay = self.hyperparameters.rates_by_weight.get(
                    name, self.hyperparameters.default_rates
                )
                gradient = gradient.contiguous().add_(weight, alpha=decay)
                first_moment = self.first_moments[name].lerp_(gradient, 1 - self.hyperparameters.momentum)
                second_moment = self.second_moments[name].lerp_(self._square_gradient(gradient), 0.001)
                scale = (second_moment / (1 - 0.999**self.step_count)).sqrt_().add_(1e-8).reciprocal_()
                weight.addcmul_(
                    first_moment, scale, value=-rate / (1 - self.hyperparameters.momentum**self.step_count)
                )

    def _square_gradient(self, gradient: Tensor) -> Tensor:
        if not self.hyperparameters.row_wise:
            return gradient.square()
        return torch.linalg.vector_norm(gradient, dim=-1, keepdim=True).square_() / gradient.shape[-1]


def compute_expected_gates(weights: Tensors) -> Tensor | None:
    return torch.sigmoid(weights["gates"]) if "gates" in weights else None


def compute_masked_mean(values: Tensor, subject_mask: Tensor) -> Tensor:
    """Average `values`, (fits, subjects), over the subjects in `subject_mask`, giving (fits, 1)."""
    return (values * subject_mask).sum(1, keepdim=True) / subject_mask.sum(1, keepdim=True)


def stack_subjects(arrays: Sequence[np.ndarray]) -> Tensor:
    """Stack each fit's (subjects, ..., k) as (fits, ..., subjects, k), zero-padded to whole blocks."""
    padded_count = -(-max(map(len, arrays)) // LANES) * LANES
    shape = arrays[0].shape
    stack = np.zeros((len(arrays), *shape[1:-1], padded_count, shape[-1]), dtype=np.float32)
    for target, array in zip(stack, arrays, strict=True):
        target[..., : len(array), :] = np.moveaxis(array, 0, -2)
    return torch.from_numpy(stack)


def stack_values(arrays: Sequence[np.ndarray]) -> Tensor:
    """Stack each fit's (subjects,) as (fits, subjects), zero-padded to whole blocks."""
    return stack_subjects([array[:, None] for array in arrays])[..., 0]


def split_into_blocks(tensor: Tensor) -> Tensor:
    """Reshape (fits, windows, regions, k, subjects) to (fits, windows, blocks, regions, k, LANES)."""
    return tensor.unflatten(-1, (-1, LANES)).movedim(-2, 2).contiguous()


def sample_glorot(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.uniform(-1, 1, shape) * np.sqrt(6 / (shape[-2] + shape[-1]))


def initialize_sarn_weights(rng: np.random.Generator, layer_count: int) -> ModelState:
    return {
        "matrices": sample_glorot(rng, layer_count, WIDTH, WIDTH),
        "vectors": sample_glorot(rng, layer_count, 2, WIDTH),
        "slope": np.zeros(1),
        "recurrent": sample_glorot(rng, 9, WIDTH, WIDTH),
        "biases": np.zeros((2, WIDTH)),
    }


def _stack_weights(states: Sequence[ModelState], device: str | torch.device) -> Tensors:
    return {
        name: torch.from_numpy(np.stack([state[name] for state in states], dtype=np.float32)).to(device)
        for name in states[0]
    }


def _sample_logistic_noise(
    shape: Sequence[int], padded_count: int, subject_counts: list[int], rngs: list[np.random.Generator]
) -> Tensor:
    """Sample logit u for each gate and subject, from each fit's generator in `rngs`."""
    uniform = np.full((len(rngs), *shape, padded_count), 0.5, dtype=np.float32)
    for target, count, rng in zip(uniform, subject_counts, rngs, strict=True):
        target[..., :count] = rng.random((*shape, count), dtype=np.float32)
    return torch.from_numpy(uniform).logit_(eps=1e-6)
