import numpy as np
import pytest

from boldgraph.connectivity.surrogate import build_surrogate_series


@pytest.mark.parametrize("region_count", [2, 12, 230])
def test_positive_definite_matrix_is_reproduced(region_count):
    expected = np.corrcoef(np.random.default_rng(0).normal(size=(region_count, 400)))
    series, is_projected = build_surrogate_series(expected)
    assert not is_projected
    np.testing.assert_allclose(np.corrcoef(series.T), expected, atol=1e-6)


def test_indefinite_matrix_is_projected_without_its_missing_region():
    indefinite = np.array([[1, 0.8, 0.8], [0.8, 1, 0.2], [0.8, 0.2, 1]])
    series, is_projected = build_surrogate_series(np.pad(indefinite, (0, 1), constant_values=np.nan))
    projected = np.corrcoef(series[:, :3].T)
    assert is_projected
    assert np.isnan(series[:, 3]).all()
    assert np.linalg.eigvalsh(indefinite).min() < 0 < np.linalg.eigvalsh(projected).min()
    np.testing.assert_allclose(projected, indefinite, atol=0.03)
