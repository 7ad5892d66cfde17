import numpy as np
import pytest

from boldgraph.connectivity.windows import windowed_connectivity
from boldgraph.simulate.series import simulate_series
from boldgraph.simulate.series_spatial import simulate_spatial_series


@pytest.mark.parametrize(
    ("simulate", "effect", "summary"),
    [
        (simulate_series, "static", np.mean),
        (simulate_series, "dynamic", np.std),
        (simulate_series, "unlocked", np.std),
        (simulate_spatial_series, "static", np.mean),
        (simulate_spatial_series, "switching", np.std),
        (simulate_spatial_series, "oscillating", np.std),
        (simulate_spatial_series, "episode", np.std),
    ],
)
def test_planted_region_has_largest_difference(simulate, effect, summary):
    cohort = simulate(effect, 3, 20, 20, 800, 30, n_planted=1)
    edges = summary([windowed_connectivity(series, 8) for series in cohort.series], axis=1)
    difference = edges[cohort.labels == 1].mean(axis=0) - edges[cohort.labels == 0].mean(axis=0)
    assert np.square(difference).sum(axis=1).argmax() == cohort.planted[0]


@pytest.mark.parametrize("simulate", [simulate_series, simulate_spatial_series])
def test_null_effect_is_independent_of_labels(simulate):
    first, second = simulate("none", 1, 2, 4, 40, 12), simulate("none", 1, 5, 1, 40, 12)
    np.testing.assert_array_equal(first.series, second.series)
    assert first.planted.size == 0


@pytest.mark.parametrize(
    ("simulate", "effect"), [(simulate_series, "dynamic"), (simulate_spatial_series, "oscillating")]
)
def test_dynamic_effect_preserves_static_connectivity(simulate, effect):
    cohort = simulate(effect, 3, 60, 60, 800, 30, n_planted=1)
    edges = np.array([np.corrcoef(series.T)[cohort.planted[0]] for series in cohort.series])
    assert np.abs(edges[60:].mean(axis=0) - edges[:60].mean(axis=0)).max() < 0.06
