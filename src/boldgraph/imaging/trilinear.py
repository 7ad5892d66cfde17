"""Trilinear interpolation kernels. The field of view ends half a voxel beyond the outer voxel centres.

Registration needs the spatial gradient, in double precision: `interpolate_with_gradient`. Extraction needs
the eight float32 weights themselves, so that its operator and the adjoint agree: `apply_interpolation`.
"""

import numpy as np
from numba import njit

_F = np.float32


@njit(cache=True, fastmath=True)
def interpolate_with_gradient(
    data: np.ndarray, x: float, y: float, z: float
) -> tuple[float, float, float, float]:
    """Return the value and the gradient of `data` at the voxel position (x, y, z), clamped to the edges."""
    cx = min(max(x, 0.0), data.shape[0] - 1.000001)
    cy = min(max(y, 0.0), data.shape[1] - 1.000001)
    cz = min(max(z, 0.0), data.shape[2] - 1.000001)
    i, j, k = np.uint32(cx), np.uint32(cy), np.uint32(cz)  # unsigned: no test for negative indices
    i1, j1, k1 = i + np.uint32(1), j + np.uint32(1), k + np.uint32(1)
    u, v, w = cx - i, cy - j, cz - k
    a, b, c, d = data[i, j, k], data[i, j1, k], data[i1, j, k], data[i1, j1, k]
    da, db, dc, dd = data[i, j, k1] - a, data[i, j1, k1] - b, data[i1, j, k1] - c, data[i1, j1, k1] - d
    near, far = a + w * da, c + w * dc
    near_dy, far_dy = b + w * db - near, d + w * dd - far
    near_dz, far_dz = da + v * (db - da), dc + v * (dd - dc)
    dx = far + v * far_dy - near - v * near_dy
    return (
        near + v * near_dy + u * dx,
        dx if x == cx else 0.0,
        near_dy + u * (far_dy - near_dy) if y == cy else 0.0,
        near_dz + u * (far_dz - near_dz) if z == cz else 0.0,
    )


@njit(cache=True, fastmath=True, nogil=True)
def resample_volume(
    data: np.ndarray, matrix: np.ndarray, shift: np.ndarray, clamp: bool, out: np.ndarray
) -> None:
    """Set out[i, j, k] to `data` at the voxel position matrix @ (i, j, k, 1) + shift[:, i, j, k].

    `shift` may be empty. Outside the field of view, the value is the nearest edge's if `clamp`, else zero.
    """
    shifted = shift.size > 0
    nx, ny, nz = data.shape[0] - 0.5, data.shape[1] - 0.5, data.shape[2] - 0.5
    dx, dy, dz = matrix[0, 2], matrix[1, 2], matrix[2, 2]
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            x0 = matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 3]
            y0 = matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 3]
            z0 = matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 3]
            for k in range(out.shape[2]):
                x, y, z = x0 + dx * k, y0 + dy * k, z0 + dz * k
                if shifted:
                    x, y, z = x + shift[0, i, j, k], y + shift[1, i, j, k], z + shift[2, i, j, k]
                if clamp or (min(x, y, z) >= -0.5 and x <= nx and y <= ny and z <= nz):
                    out[i, j, k] = interpolate_with_gradient(data, x, y, z)[0]
                else:
                    out[i, j, k] = 0.0


@njit(cache=True, nogil=True, error_model="numpy")
def apply_interpolation(volume: np.ndarray, points: np.ndarray, values: np.ndarray, adjoint: bool) -> None:
    """Compute values = N volume, or volume += N' values if `adjoint`, where N samples at `points` (3, n).

    Points outside the field of view are skipped.
    """
    nz, ny, nx = volume.shape
    flat = volume.reshape(-1)
    for i in range(len(values)):
        if adjoint and values[i] == 0:
            continue
        z, y, x = points[0, i], points[1, i], points[2, i]
        if not (-0.5 <= z <= nz - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= x <= nx - 0.5):
            continue
        z, y, x = max(z, _F(0)), max(y, _F(0)), max(x, _F(0))
        iz, iy, ix = int(z), int(y), int(x)
        z, y, x = z - _F(iz), y - _F(iy), x - _F(ix)
        corner = (iz * ny + iy) * nx + ix
        dz, dy, dx = ny * nx * (iz < nz - 1), nx * (iy < ny - 1), 1 * (ix < nx - 1)
        total, value = _F(0), values[i]
        for row in range(4):
            weight = (z if row & 2 else _F(1) - z) * (y if row & 1 else _F(1) - y)
            start = corner + (row >> 1) * dz + (row & 1) * dy
            left, right = np.uint64(start), np.uint64(start + dx)
            if adjoint:
                flat[left] += weight * (_F(1) - x) * value
                flat[right] += weight * x * value
            else:
                total += weight * ((_F(1) - x) * flat[left] + x * flat[right])
        if not adjoint:
            values[i] = total
