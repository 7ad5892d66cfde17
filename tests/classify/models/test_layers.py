import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence

from boldgraph.classify._torch_geometric import geometric_nn
from boldgraph.classify.message_passing import SpatialAttention
from boldgraph.classify.models import layers
from boldgraph.classify.models.kernels import LANES, WIDTH

REGION_COUNT = 7

# torch-geometric calls this private function of `typing` whenever it builds a MessagePassing layer.
pytestmark = pytest.mark.filterwarnings("ignore:.*typing._eval_type:DeprecationWarning")


def make_random_leaf(*shape, scale=1.0):
    return (torch.randn(*shape) * scale).requires_grad_()


def make_inputs(fit_count, neighbour_count, scale=1.0):
    torch.manual_seed(0)
    indices = torch.rand(fit_count, REGION_COUNT, REGION_COUNT).argsort()[..., :neighbour_count]
    graph = layers.NeighbourGraph(
        indices, torch.rand(fit_count, 4, 2, REGION_COUNT, neighbour_count, LANES) * 2 - 1
    )
    return make_random_leaf(fit_count, 4, 2, REGION_COUNT, WIDTH, LANES, scale=scale), graph


def flatten_nodes(tensor):
    """One fit's (1, windows, blocks, regions, k, LANES) -> torch-geometric's (nodes, k)."""
    return tensor[0].permute(0, 1, 4, 2, 3).flatten(0, 3)


def build_edge_index(graph):
    nodes = torch.arange(len(flatten_nodes(graph.edges)))[:, None]
    sources = nodes // REGION_COUNT * REGION_COUNT + graph.neighbours[0][nodes[:, 0] % REGION_COUNT]
    return torch.stack([sources, nodes.expand_as(sources)]).flatten(1)


def assert_same_values_and_gradients(actual, expected, leaves):
    output_gradient = torch.randn(expected.shape)
    results = (
        [out, *torch.autograd.grad(out, leaves, output_gradient, retain_graph=True)]
        for out in (actual, expected)
    )
    for actual_tensor, expected_tensor in zip(*results, strict=True):
        assert expected_tensor.abs().max() > 0
        assert (actual_tensor - expected_tensor).abs().max() < 1e-3 * expected_tensor.abs().max()


@pytest.mark.parametrize("neighbour_count", [3, REGION_COUNT])
def test_spatial_kernel_matches_message_passing_layer(neighbour_count):
    h, graph = make_inputs(1, neighbour_count)
    reference = SpatialAttention(WIDTH, WIDTH, torch.nn.Parameter(torch.tensor([0.7])))
    weights = reference.matrix, reference.vectors, reference.slope
    actual = layers.apply_spatial_attention(
        h, graph, *(weight[None] for weight in weights), skip_weight=0, gain=1
    )
    expected = reference(flatten_nodes(h), build_edge_index(graph), flatten_nodes(graph.edges).flatten())
    assert_same_values_and_gradients(flatten_nodes(actual), expected, [h, *weights])


@pytest.mark.parametrize("scale", [0.1, 3])
def test_spatial_kernel_matches_torch_implementation(scale):
    h, graph = make_inputs(3, 4, scale)
    weights = (
        make_random_leaf(3, WIDTH, WIDTH, scale=0.4),
        make_random_leaf(3, 2, WIDTH, scale=0.4),
        make_random_leaf(3, 1),
    )
    implementations = layers.apply_spatial_attention, layers.apply_torch_spatial_attention
    assert_same_values_and_gradients(
        *(implementation(h, graph, *weights, 1, 0.5) for implementation in implementations), [h, *weights]
    )


@pytest.mark.parametrize("scale", [0.1, 3])
def test_recurrent_kernel_matches_torch_implementation(scale):
    leaves = (
        make_inputs(3, 4, scale)[0],
        make_random_leaf(3, 9, WIDTH, WIDTH, scale=0.4),
        make_random_leaf(3, 2, WIDTH),
    )
    implementations = layers.apply_recurrence, layers.apply_torch_recurrence
    assert_same_values_and_gradients(*(implementation(*leaves) for implementation in implementations), leaves)


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize(
    "implementation", [layers.apply_spatial_attention, layers.apply_torch_spatial_attention]
)
def test_spatial_attention_without_slope_matches_gat(implementation, scale):
    h, graph = make_inputs(1, 3, scale)
    gat = geometric_nn.GATConv(WIDTH, WIDTH, add_self_loops=False, bias=False)
    vectors = torch.cat([gat.att_dst, gat.att_src], dim=1)
    actual = implementation(h, graph, gat.lin.weight.T[None], vectors, None, skip_weight=0, gain=1)
    expected = torch.nn.functional.elu(gat(flatten_nodes(h), build_edge_index(graph)))
    assert_same_values_and_gradients(flatten_nodes(actual), expected, [h, *gat.parameters()])


def test_gates_match_bernoulli_distribution():
    torch.manual_seed(0)
    logits = torch.tensor([-3.0, 0.0, 1.5])
    expected = kl_divergence(Bernoulli(logits=logits), Bernoulli(torch.tensor(0.01)))
    torch.testing.assert_close(layers.compute_bernoulli_kl(logits, 0.01), expected)
    draws = layers.sample_concrete_gates(logits, torch.rand(20000, 3).logit(), 0.5)
    torch.testing.assert_close((draws > 0.5).float().mean(0), logits.sigmoid(), atol=0.01, rtol=0)
