"""The layers of SARN+BFS (Gong et al. 2023), for many fits at once.

Embeddings are (fits, windows, blocks, regions, WIDTH, LANES), with the subjects split into blocks of LANES.
Every weight has a leading axis of fits. On the CPU the two attention layers run on `kernels.py`; on any
other device they run in torch.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boldgraph.classify.models import kernels
from boldgraph.classify.models.kernels import LANES, WIDTH


class NeighbourGraph(NamedTuple):
    neighbours: Tensor  # (fits, regions, k) int64: the regions that each one attends to, itself included
    edges: Tensor  # (fits, windows, blocks, regions, k, LANES): their correlation with it in each window


def sample_concrete_gates(logit: Tensor, noise: Tensor, temperature: float) -> Tensor:
    """Return b = sigmoid((logit z + logit u) / r), a relaxed Bernoulli(z) sample. `noise` is logit u."""
    return torch.sigmoid((logit + noise) / temperature)


def compute_bernoulli_kl(logit: Tensor, prior: float) -> Tensor:
    """Return KL(Bernoulli(z) || Bernoulli(`prior`)) for each gate, where `logit` is logit z."""
    return (
        torch.sigmoid(logit) * (logit - np.log(prior / (1 - prior)))
        - functional.softplus(logit)
        - np.log1p(-prior)
    )


def apply_spatial_attention(
    h: Tensor,
    graph: NeighbourGraph,
    matrix: Tensor,
    vectors: Tensor,
    slope: Tensor | None,
    skip_weight: float,
    gain: float,
) -> Tensor:
    """Return h_i' = skip_weight h_i + gain ELU(sum_j alpha_ij h_j W).

    alpha_ij is the softmax over neighbours of tanh([h_i W, h_j W] . c + s R_ij). `matrix` is W
    (fits, WIDTH, WIDTH), `vectors` the halves of c (fits, 2, WIDTH), and `slope` is s (fits, 1). Without
    `slope` this is GAT's layer, for the ablation: the softmax of LeakyReLU([h_i W, h_j W] . c).
    """
    layer = _CompiledSpatial.apply if h.device.type == "cpu" else apply_torch_spatial_attention
    return layer(h, graph, matrix, vectors, slope, skip_weight, gain)


def apply_torch_spatial_attention(
    h: Tensor,
    graph: NeighbourGraph,
    matrix: Tensor,
    vectors: Tensor,
    slope: Tensor | None,
    skip_weight: float,
    gain: float,
) -> Tensor:
    fit_index = torch.arange(len(h), device=h.device)[:, None, None]

    def gather_neighbours(tensor: Tensor) -> Tensor:
        return tensor[fit_index, :, :, graph.neighbours].permute(0, 3, 4, 1, 2, 5, 6)

    values = _multiply_matrix(h, matrix)
    target_score, source_score = _multiply_matrix(values, vectors.mT).split(1, dim=-2)
    logits = target_score + gather_neighbours(source_score).squeeze(-2)
    if slope is None:
        logits = functional.leaky_relu(logits, 0.2)
    else:
        logits = torch.tanh(logits + slope.view(-1, 1, 1, 1, 1, 1) * graph.edges)
    mean = (torch.softmax(logits, dim=-2).unsqueeze(-2) * gather_neighbours(values)).sum(-3)
    return skip_weight * h + gain * functional.elu(mean)


def apply_recurrence(y: Tensor, matrices: Tensor, biases: Tensor) -> Tensor:
    """Return each region's states H_t = f H_(t-1) + (1 - f) G over the windows, from H = 0.

    The query comes from Y_t; keys and values come from Y_t, H_(t-1) and H_(t-2). With their weighted value
    aV, f = sigmoid(Y_t W_f + aV U_f + b_f) and G = tanh(Y_t W_h + aV U_h + b_h).
    `matrices` is (fits, 9, WIDTH, WIDTH) and `biases` (fits, 2, WIDTH), in the order that `kernels` names.
    """
    layer = _CompiledRecurrence.apply if y.device.type == "cpu" else apply_torch_recurrence
    return layer(y, matrices, biases)


def apply_torch_recurrence(y: Tensor, matrices: Tensor, biases: Tensor) -> Tensor:
    query, key, value, forget, update, state_key, state_value, forget_context, update_context = (
        matrices.unbind(1)
    )
    forget_bias, update_bias = biases[:, :, None, None, :, None].unbind(1)
    states = [torch.zeros_like(y[:, 0])] * 2
    for x in y.unbind(1):
        keys = torch.stack(
            [_multiply_matrix(x, key), *(_multiply_matrix(state, state_key) for state in states[-2:])]
        )
        values = torch.stack(
            [_multiply_matrix(x, value), *(_multiply_matrix(state, state_value) for state in states[-2:])]
        )
        attention = torch.softmax(
            (_multiply_matrix(x, query) * keys).sum(-2, keepdim=True) / WIDTH**0.5, dim=0
        )
        context = (attention * values).sum(0)
        forget_gate = torch.sigmoid(
            _multiply_matrix(x, forget) + _multiply_matrix(context, forget_context) + forget_bias
        )
        candidate = torch.tanh(
            _multiply_matrix(x, update) + _multiply_matrix(context, update_context) + update_bias
        )
        states.append(forget_gate * states[-1] + (1 - forget_gate) * candidate)
    return torch.stack(states[2:], dim=1)


def _multiply_matrix(h: Tensor, matrix: Tensor) -> Tensor:
    return torch.einsum("f...cl,fcd->f...dl", h, matrix)


def _to_array(tensor: Tensor, *shape: int) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy()).reshape(len(tensor), *shape)


def _broadcast_lanes(weights: Tensor) -> np.ndarray:
    return np.repeat(weights.detach().numpy()[..., None], LANES, axis=-1)


def _sum_lanes(gradient: np.ndarray) -> Tensor:
    return torch.from_numpy(gradient).sum(-1)


class _CompiledSpatial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        graph: NeighbourGraph,
        matrix: Tensor,
        vectors: Tensor,
        slope: Tensor | None,
        skip_weight: float,
        gain: float,
    ) -> Tensor:
        region_count, neighbour_count = graph.neighbours.shape[1:]
        ctx.arguments = (
            _to_array(h, -1, region_count, WIDTH, LANES),
            _broadcast_lanes(torch.stack([matrix, matrix.mT], dim=1)),
            _broadcast_lanes(vectors),
            _to_array(h.new_zeros(len(h)) if slope is None else slope),
            _to_array(graph.edges, -1, region_count, neighbour_count, LANES),
            _to_array(graph.neighbours, region_count, neighbour_count),
            slope is None,
            float(skip_weight),
            float(gain),
        )
        return _CompiledSpatial._run_kernel(ctx, h, backward=False)[0]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        d_h, gradients = _CompiledSpatial._run_kernel(ctx, d_out, backward=True)
        d_matrix, d_vectors, d_slope = map(_sum_lanes, gradients)
        return (
            d_h,
            None,
            d_matrix,
            d_vectors,
            d_slope[:, None] if ctx.needs_input_grad[4] else None,
            None,
            None,
        )

    @staticmethod
    def _run_kernel(ctx: Any, tensor_in: Tensor, backward: bool) -> tuple[Tensor, list[np.ndarray]]:
        h, neighbours = ctx.arguments[0], ctx.arguments[5]
        fit_count, region_count, neighbour_count = neighbours.shape
        out = tensor_in.new_empty(tensor_in.shape)
        scratch = [
            out.new_empty(*shape, LANES).numpy()
            for shape in ((2, region_count, WIDTH), (4, region_count), (2, neighbour_count))
        ]
        gradients = [
            np.zeros((fit_count, *shape, LANES), np.float32) for shape in ((WIDTH, WIDTH), (2, WIDTH), ())
        ]
        result, d_out = (_to_array(tensor, *h.shape[1:]) for tensor in (out, tensor_in))
        kernels.run_spatial_layer(*ctx.arguments, result, *scratch, backward, d_out, *gradients)
        return out, gradients


class _CompiledRecurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, matrices: Tensor, biases: Tensor) -> Tensor:
        states = y.new_empty(y.shape)
        x, out = (_to_array(tensor, y.shape[1], -1, WIDTH, LANES) for tensor in (y, states))
        w, w_t, b = _broadcast_lanes(matrices), _broadcast_lanes(matrices.mT), _broadcast_lanes(biases)
        ctx.arguments = x, w, w_t, b, out
        kernels.run_recurrent_layer(*ctx.arguments, False, out, out, w, b)  # the last four are unused
        return states

    @staticmethod
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, ...]:
        x, w, _, b, _ = ctx.arguments
        d_y, d_w, d_b = d_states.new_empty(d_states.shape), np.zeros_like(w), np.zeros_like(b)
        scratch = d_states.clone(memory_format=torch.contiguous_format)
        kernels.run_recurrent_layer(
            *ctx.arguments, True, *(_to_array(t, *x.shape[1:]) for t in (scratch, d_y)), d_w, d_b
        )
        return d_y, _sum_lanes(d_w), _sum_lanes(d_b)
