"""SARN's spatial layer for torch-geometric, on any graph and at any width.

It is equivalent to `layers.apply_spatial_attention`, which the workflow uses because it is much faster.
"""

import torch
from torch import Tensor, nn

from boldgraph.classify._torch_geometric import geometric_nn, geometric_utils


class SpatialAttention(geometric_nn.MessagePassing):
    """h_i' = ELU(sum_j alpha_ij h_j W), alpha_ij = softmax_j tanh([h_i W, h_j W] . c + s R_ij).

    Layers share their s if they are given the same `slope`.
    """

    def __init__(self, in_channels: int, out_channels: int, slope: nn.Parameter | None = None) -> None:
        super().__init__(aggr="sum")
        self.matrix = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_channels, out_channels)))
        self.vectors = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2, out_channels)))
        self.slope = nn.Parameter(torch.zeros(1)) if slope is None else slope

    def forward(self, x: Tensor, edge_index: Tensor, correlation: Tensor) -> Tensor:
        """Update `x`, (nodes, in_channels). Each column (j, i) of `edge_index` has R_ij in `correlation`."""
        value = x @ self.matrix
        target_score, source_score = (value @ self.vectors.T).split(1, dim=1)
        summed = self.propagate(
            edge_index,
            value=value,
            target_score=target_score,
            source_score=source_score,
            correlation=correlation,
        )
        return nn.functional.elu(summed)

    def message(
        self,
        value_j: Tensor,
        target_score_i: Tensor,
        source_score_j: Tensor,
        correlation: Tensor,
        index: Tensor,
        size_i: int,
    ) -> Tensor:
        logits = torch.tanh(target_score_i + source_score_j + self.slope * correlation[:, None])
        return geometric_utils.softmax(logits, index, num_nodes=size_i) * value_j
