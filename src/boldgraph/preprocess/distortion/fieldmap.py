"""The off-resonance field in Hz, from a measured field map or from the phases of two echoes."""

import numpy as np
from numba import njit

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_smoothing_matrices

TWO_PI = 2 * np.pi
# The units that BIDS allows; before version 1.5 it spelled out Tesla.
HERTZ_PER_UNIT = {"hz": 1.0, "hertz": 1.0, "rad/s": 1 / TWO_PI, "t": 42.577478e6, "tesla": 42.577478e6}
MAX_PHASE_CYCLES = 8  # the largest range of a subtracted or unwrapped phase image in radians
BUCKET_COUNT = 256  # priority levels of the edges between neighbours, from best to worst


def convert_to_radians(phase: np.ndarray) -> np.ndarray:
    """Rescale `phase` from scanner units to radians, unless its range is at most `MAX_PHASE_CYCLES`.

    Scanners store one cycle as a range of hundreds or thousands.
    """
    span = float(np.ptp(phase))
    return phase if span <= MAX_PHASE_CYCLES * TWO_PI else (phase - phase.min()) * (TWO_PI / span) - np.pi


def compute_signal_mask(magnitude: np.ndarray) -> np.ndarray:
    """Return the mask of voxels whose `magnitude` is high enough for a reliable phase."""
    mask = magnitude > 0.15 * np.percentile(magnitude, 98)
    if not mask.any():
        raise ScanError("The field map's magnitude is blank. Replace it, or set realign.distortion to false.")
    return mask


def unwrap_phase(phase: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """Unwrap `phase` (radians) along the spanning tree that prefers small steps between bright voxels."""
    reliability = np.clip(magnitude / np.median(magnitude[compute_signal_mask(magnitude)]), 0, 1)
    shape = np.add(phase.shape, 2)  # a border marked as visited avoids bounds checks
    flat_phase, reliability = (np.pad(array, 1).ravel().astype(float) for array in (phase, reliability))
    unvisited = np.pad(np.ones(phase.shape, bool), 1).ravel()
    neighbour_offsets = np.outer((1, -1), (1, shape[2], shape[2] * shape[1])).ravel()
    bucket_heads, edges = np.full(BUCKET_COUNT, -1), np.empty((3 * flat_phase.size, 3), np.int32)
    _unwrap_along_spanning_tree(
        flat_phase, reliability, unvisited, neighbour_offsets, int(reliability.argmax()), bucket_heads, edges
    )
    return flat_phase.reshape(shape)[1:-1, 1:-1, 1:-1]


def extrapolate_field(field: np.ndarray, mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Return `field` minus its median, lightly smoothed inside `mask` and extrapolated beyond it.

    The constant is removed because scanners retune between scans, and because it only translates the image.
    """
    masked_field = np.where(mask, field - np.median(field[mask]), 0).astype(np.float32)
    total, weight = np.zeros(grid.shape), np.full(grid.shape, 1e-9)
    for fwhm_voxels, scale_weight in ((1, 1.0), (4, 1e-2), (12, 1e-5)):
        filters = make_smoothing_matrices(grid, fwhm_voxels * grid.spacing.min())
        total += scale_weight * apply_separable_filter(masked_field, filters)
        weight += scale_weight * apply_separable_filter(mask.astype(np.float32), filters)
    return total / weight


@njit(cache=True)
def _unwrap_along_spanning_tree(
    phase: np.ndarray,
    reliability: np.ndarray,
    unvisited: np.ndarray,
    neighbour_offsets: np.ndarray,
    root: int,
    bucket_heads: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Unwrap the flat `phase` in place by Prim's algorithm with a bucket queue.

    Each bucket is a linked list: `bucket_heads` holds its latest edge, and a row of `edges` is (source,
    target, previous edge).
    """
    edges[0, 0], edges[0, 1], edges[0, 2] = root, root, -1
    bucket_heads[0], edge_count, bucket = 0, 1, 0
    while bucket < BUCKET_COUNT:
        edge = bucket_heads[bucket]
        if edge < 0:
            bucket += 1
            continue
        parent, voxel, bucket_heads[bucket] = edges[edge, 0], edges[edge, 1], edges[edge, 2]
        if not unvisited[voxel]:
            continue
        unvisited[voxel] = False
        phase[voxel] -= TWO_PI * np.rint((phase[voxel] - phase[parent]) / TWO_PI)
        for offset in neighbour_offsets:
            neighbour = voxel + offset
            if unvisited[neighbour]:
                cycles = (phase[neighbour] - phase[voxel]) / TWO_PI
                quality = (1 - 2 * abs(cycles - np.rint(cycles))) * min(
                    reliability[voxel], reliability[neighbour]
                )
                edge_bucket = int((1 - quality) * (BUCKET_COUNT - 1))
                edges[edge_count, 0] = voxel
                edges[edge_count, 1] = neighbour
                edges[edge_count, 2] = bucket_heads[edge_bucket]
                bucket_heads[edge_bucket] = edge_count
                edge_count += 1
                bucket = min(bucket, edge_bucket)
