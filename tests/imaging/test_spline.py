import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boldgraph.imaging.spline import CubicSpline

shapes = st.tuples(*[st.integers(1, 9)] * 3)


def make_test_case(shape, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-2, np.array(shape)[:, None] + 1, (3, 600))
    matrix = np.eye(4) + np.vstack([rng.normal(0, 0.1, (3, 4)), np.zeros(4)])
    expected_points = np.clip(matrix[:3, :3] @ points + matrix[:3, 3:], 0, np.array(shape)[:, None] - 1)
    return rng.normal(size=shape), points, matrix, expected_points


@given(shapes, st.integers(0, 99))
def test_interpolation_matches_scipy(shape, seed):
    volume, points, matrix, expected_points = make_test_case(shape, seed)
    expected = ndimage.map_coordinates(volume, expected_points, order=3, mode="mirror")
    np.testing.assert_allclose(CubicSpline(volume)(points, matrix), expected, atol=2e-5)


@given(shapes, st.integers(0, 99))
def test_unfiltered_spline_matches_scipy(shape, seed):
    volume, points, matrix, expected_points = make_test_case(shape, seed)
    expected = ndimage.map_coordinates(volume, expected_points, order=3, mode="nearest", prefilter=False)
    np.testing.assert_allclose(CubicSpline(volume, interpolate=False)(points, matrix), expected, atol=2e-5)


def test_non_finite_points_are_clamped_to_the_edge():
    volume = np.arange(27.0).reshape(3, 3, 3)
    points = np.array([[np.nan, 1e30], [0, 1e30], [0, 1e30]])
    np.testing.assert_allclose(CubicSpline(volume)(points), [0, 26], atol=1e-4)
