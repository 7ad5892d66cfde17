"""Cubic B-spline interpolation: the inner loop of motion estimation and correction."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, to_float32

PAD = 2  # mirrored coefficients on each side, so that the sampler needs no bounds checks
_BATCH_SIZE = 256
_F = np.float32


@cache
def make_prefilter(size: int) -> np.ndarray:
    """Return the (size + 4, size) matrix from values along an axis to mirror-padded spline coefficients."""
    mirrored = np.pad(np.eye(size), ((PAD, PAD), (0, 0)), "reflect")
    at_knots = (mirrored[1:-3] + 4 * mirrored[2:-2] + mirrored[3:-1]) / 6
    return to_float32(mirrored @ np.linalg.inv(at_knots))


class CubicSpline:
    """A volume as a continuous function of voxel position.

    If `interpolate` is false, the voxel values are the coefficients. That skips the prefilter, and smooths
    approximately like a Gaussian of 1.4 voxels FWHM.
    """

    def __init__(self, volume: np.ndarray, interpolate: bool = True) -> None:
        volume = volume.astype(_F, copy=False)
        if interpolate:
            self.coefficients = apply_separable_filter(volume, [make_prefilter(n) for n in volume.shape])
        else:
            self.coefficients = _pad_edges(volume)

    def __call__(self, points: np.ndarray, matrix: np.ndarray | None = None) -> np.ndarray:
        """Return the values at the indices `matrix @ points` (3, n), clamped to the volume's edges."""
        out = np.empty(points.shape[1], _F)
        rows = np.eye(3, 4, dtype=_F) if matrix is None else matrix[:3].astype(_F, order="C")
        _sample_spline(self.coefficients, rows, np.ascontiguousarray(points, _F), out)
        return out


def resample_to_grid(volume: np.ndarray, grid: Grid, target: Grid) -> np.ndarray:
    """Resample `volume` from `grid` to `target`, aligned by their affines."""
    return CubicSpline(volume)(target.get_indices(), grid.inverse @ target.affine).reshape(target.shape)


def _pad_edges(volume: np.ndarray) -> np.ndarray:
    """Return np.pad(volume, PAD, "edge"), in a third of its time."""
    out = np.empty([n + 2 * PAD for n in volume.shape], _F)
    inner = out[PAD:-PAD, PAD:-PAD]
    inner[..., PAD:-PAD] = volume
    for k in range(PAD):
        inner[..., k], inner[..., -1 - k] = volume[..., 0], volume[..., -1]
    out[:, :PAD], out[:, -PAD:] = out[:, PAD, None], out[:, -PAD - 1, None]
    out[:PAD], out[-PAD:] = out[PAD], out[-PAD - 1]
    return out


@intrinsic
def _sum_weighted_cube(context: Any, flat: Any, corner: Any, row: Any, plane: Any, weights: Any) -> Any:
    """Return the weighted sum over a 4 x 4 x 4 cube of `flat`, given three tuples of four `weights`.

    Numba would compile this to 64 scalar loads. 16 loads of four lanes are several times faster, and LLVM's
    generic vectors work on any processor.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start, row_stride, plane_stride, weight_tuples = arguments
        data = context.make_array(signature.args[0])(context, builder, array).data
        lanes, lane = ir.VectorType(ir.FloatType(), 4), ir.IntType(32)
        fastmath_flags = ("contract",)

        def get_weight(axis: int, k: int) -> Any:
            return builder.extract_value(weight_tuples, [axis, k])

        def broadcast_scalar(value: Any) -> Any:
            first = builder.insert_element(lanes(ir.Undefined), value, lane(0))
            return builder.shuffle_vector(first, first, ir.VectorType(lane, 4)([0] * 4))

        def load_row(z: int, y: int) -> Any:
            offset = builder.add(
                builder.mul(plane_stride, start.type(z)), builder.mul(row_stride, start.type(y))
            )
            pointer = builder.gep(data, [builder.add(start, offset)])
            return builder.load(builder.bitcast(pointer, lanes.as_pointer()), align=4)

        def sum_terms(
            axis: int, term: Callable[[int], Any], expand_weight: Callable[[Any], Any] = broadcast_scalar
        ) -> Any:
            total = builder.fmul(term(0), expand_weight(get_weight(axis, 0)), flags=fastmath_flags)
            for k in (1, 2, 3):
                product = builder.fmul(term(k), expand_weight(get_weight(axis, k)), flags=fastmath_flags)
                total = builder.fadd(total, product, flags=fastmath_flags)
            return total

        line = sum_terms(0, lambda z: sum_terms(1, lambda y: load_row(z, y)))
        return sum_terms(2, lambda x: builder.extract_element(line, lane(x)), lambda value: value)

    return types.float32(flat, types.intp, types.intp, types.intp, weights), generate_code


@njit(cache=True, fastmath={"contract"}, nogil=True, error_model="numpy")
def _sample_spline(coefficients: np.ndarray, matrix: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    shape = coefficients.shape
    strides = (shape[1] * shape[2], shape[2], 1)
    w = np.empty((12, _BATCH_SIZE), _F)
    corner = np.empty(_BATCH_SIZE, np.int32)
    for start in range(0, len(out), _BATCH_SIZE):
        n = min(_BATCH_SIZE, len(out) - start)
        p0, p1, p2 = points[0, start:], points[1, start:], points[2, start:]
        for i in range(n):
            corner[i] = 0
        for axis in range(3):  # a separate loop for the weights, so that it vectorises
            max_index, stride = _F(shape[axis] - 2 * PAD - 1), np.int32(strides[axis])
            m0, m1, m2, m3 = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3]
            w0, w1, w2, w3 = w[4 * axis], w[4 * axis + 1], w[4 * axis + 2], w[4 * axis + 3]
            for i in range(n):
                x = m0 * p0[i] + m1 * p1[i] + m2 * p2[i] + m3
                x = x if x > _F(0) else _F(0)  # NaN also becomes 0, so no read is out of bounds
                x = x if x < max_index else max_index
                knot = np.int32(x)
                t = x - _F(knot)
                u = _F(1) - t
                a, d = u * u * u * _F(1 / 6), t * t * t * _F(1 / 6)
                b = _F(2 / 3) - t * t + _F(3) * d
                w0[i], w1[i], w2[i], w3[i] = a, b, _F(1) - a - b - d, d
                corner[i] += (knot + np.int32(PAD - 1)) * stride
        values = out[start:]
        for i in range(n):
            weights = (
                (w[0, i], w[1, i], w[2, i], w[3, i]),
                (w[4, i], w[5, i], w[6, i], w[7, i]),
                (w[8, i], w[9, i], w[10, i], w[11, i]),
            )
            values[i] = _sum_weighted_cube(coefficients, corner[i], strides[1], strides[0], weights)
