import numpy as np
import torch

from boldgraph.classify.models.graph_baselines import _build_graphs, _GraphEncoder
from boldgraph.classify.models.sample import SubjectSubset


def test_encoder_matches_torch_geometric_convolutions():
    series = np.random.default_rng(0).normal(size=(3, 30, 50))
    correlation = np.array([np.corrcoef(values) for values in series], np.float32)
    x, normalised = _build_graphs(
        SubjectSubset({"correlation": correlation}, np.arange(3), np.empty((3, 0))), {}, "cpu", True
    )
    encoder, adjacency, expected = _GraphEncoder(30), (normalised > 0).float(), x
    for layer in encoder.first, encoder.second:
        torch.nn.init.constant_(layer.bias, 0.1)
        expected = layer(expected, adjacency).relu()
    assert adjacency.sum(-1).unique().numel() > 1
    torch.testing.assert_close(encoder(x, normalised), expected)
