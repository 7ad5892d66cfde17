"""A run as a stream of volumes on a grid, so that memory use does not grow with the volume count.

Whatever the storage order, a volume is a C-ordered float32 array whose axes point superior, anterior and
right. That is the memory layout of a RAS file, and it makes results independent of the storage order.
"""

import gzip
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener
from nibabel.spatialimages import SpatialImage

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import REVERSED_AXES, Grid

MAX_RUN_VOXELS = 256**3
MAX_VOLUMES = 20_000
CORRUPT_FILE_ERRORS: tuple[Any, ...] = (EOFError, gzip.BadGzipFile, isal_zlib.error, zlib.error)


class AxisDirection(NamedTuple):
    """An array axis, and whether its index increases (1) or decreases (-1) along the direction."""

    axis: int
    sign: int


RAS = (AxisDirection(2, 1), AxisDirection(1, 1), AxisDirection(0, 1))


@dataclass(frozen=True, eq=False)
class BoldRun:
    """A re-iterable sequence of volumes, read one at a time. Consumers must not modify the volumes."""

    grid: Grid
    volume_count: int
    read_volumes: Callable[[], Iterator[np.ndarray]]
    stored_axes: tuple[AxisDirection, ...] = RAS
    slice_direction: AxisDirection = RAS[2]  # the header's slice_dim, or else the file's last axis
    repetition_time: float | None = None  # seconds
    scale: float = 1.0  # the factor that converted the header's lengths to true millimetres
    notes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.read_volumes()

    def parse_direction(self, code: str) -> AxisDirection:
        """Convert a BIDS direction `code` such as "j-" from the file's axes to the axes of the volumes."""
        axis, sign = self.stored_axes["ijk".index(code[0])]
        return AxisDirection(axis, -sign if code.endswith("-") else sign)

    def compute_mean(self, max_count: int | None = None) -> np.ndarray:
        """Return the mean of the first `max_count` volumes, or of all volumes if it is None."""
        total = np.zeros(self.grid.shape)
        for volume in islice(self, max_count):
            total += volume
        return (total / min(max_count or self.volume_count, self.volume_count)).astype(np.float32)

    @classmethod
    def from_images(cls, images: Sequence[SpatialImage], reorient: bool = True) -> BoldRun:
        """Build a run from one 4D image or a series of 3D or 4D images, on the grid of the first."""
        volume_count = sum(count_volumes(image, MAX_RUN_VOXELS) for image in images)
        if volume_count > MAX_VOLUMES:
            raise ScanError(
                f"{get_image_name(images[0])} has {volume_count:,} volumes; "
                f"the limit is {MAX_VOLUMES:,}. Split the run."
            )
        orientations = [
            nib.io_orientation(image.affine) if reorient else np.array([[0, 1], [1, 1], [2, 1]])
            for image in images
        ]
        grid, *other_grids = (
            _build_reoriented_grid(*pair) for pair in zip(images, orientations, strict=True)
        )
        for image, other_grid in zip(images[1:], other_grids, strict=True):
            if other_grid.shape != grid.shape or not np.allclose(other_grid.spacing, grid.spacing, rtol=1e-3):
                raise ScanError(
                    f"{get_image_name(image)} and {get_image_name(images[0])} differ in size or voxel size. "
                    "Give the volumes of one run only."
                )

        def read_volumes() -> Iterator[np.ndarray]:
            for image, orientation in zip(images, orientations, strict=True):
                for volume in iter_stored_volumes(image):
                    yield np.array(nib.apply_orientation(volume, orientation).T, dtype=np.float32, order="C")

        has_floats = any(image.dataobj.dtype.kind == "f" for image in images)
        axes = tuple(AxisDirection(2 - int(axis), int(sign)) for axis, sign in orientations[0])
        header = images[0].header
        slice_dim = header.get_dim_info()[2] if isinstance(header, nib.Nifti1Header) else None
        slice_direction = axes[2 if slice_dim is None else slice_dim]
        return cls(
            grid,
            volume_count,
            (lambda: _fill_non_finite(read_volumes())) if has_floats else read_volumes,
            axes,
            slice_direction,
        )


def get_image_name(image: SpatialImage) -> str:
    return Path(image.get_filename() or "The image").name


def count_volumes(image: SpatialImage, max_voxels: int) -> int:
    """Return the volume count in the header of `image`. Raise ScanError if the header is invalid."""
    name, shape = get_image_name(image), tuple(int(n) for n in image.shape)
    if len(shape) < 3 or min(shape) < 1 or sum(n > 1 for n in shape[3:]) > 1:
        raise ScanError(f"{name} has the shape {shape}. Give a 3D volume or a 4D series.")
    if math.prod(shape[:3]) > max_voxels:
        raise ScanError(
            f"{name} has {math.prod(shape[:3]):,} voxels a volume, and the limit is {max_voxels:,}. "
            "Crop it or resample it to larger voxels."
        )
    if image.dataobj.dtype.kind not in "biuf":
        raise ScanError(f"{name} holds complex or colour values. Save its magnitude as real numbers.")
    affine = image.affine
    if affine is None or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise ScanError(f"{name} has no usable voxel-to-world matrix. Repair its sform or qform.")
    return math.prod(shape[3:])


def iter_stored_volumes(image: SpatialImage) -> Iterator[np.ndarray]:
    """Yield each (i, j, k) volume in the file's order and precision, with the header's scaling applied.

    The buffer is reused: a volume is valid only until the next one is read.
    """
    proxy, shape = image.dataobj, image.shape[:3]
    if not (type(proxy) is ArrayProxy and isinstance(proxy.file_like, str)):
        yield from np.moveaxis(np.asanyarray(proxy).reshape(*shape, -1), 3, 0)
        return
    volume_count = math.prod(int(n) for n in image.shape[3:])
    buffer = np.empty(shape[::-1], proxy.dtype)
    opener = igzip.open if proxy.file_like.lower().endswith(".gz") else ImageOpener
    try:
        with opener(proxy.file_like, "rb") as file:
            file.seek(proxy.offset)
            for read_count in range(volume_count):
                if file.readinto(buffer.view(np.uint8).reshape(-1)) != buffer.nbytes:
                    raise EOFError(f"it holds {read_count} of its {volume_count} volumes")
                is_scaled = (proxy.slope, proxy.inter) != (1, 0)
                yield buffer.T * float(proxy.slope) + float(proxy.inter) if is_scaled else buffer.T
            file.read(1)  # gzip verifies its checksum only at the end of the stream
    except CORRUPT_FILE_ERRORS as error:
        raise ScanError(
            f"{get_image_name(image)} is truncated or corrupt ({error}). Copy or convert it again."
        ) from error


def _build_reoriented_grid(image: SpatialImage, orientation: np.ndarray) -> Grid:
    shape = np.array(image.shape[:3])
    affine = image.affine @ nib.orientations.inv_ornt_aff(orientation, shape)
    return Grid(tuple(shape[np.argsort(orientation[:, 0])][::-1].tolist()), affine[:, REVERSED_AXES])


def _fill_non_finite(volumes: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Replace NaN and infinity without introducing spikes.

    A voxel that is not finite in the first volume is 0 throughout; a later gap repeats the previous value.
    """
    previous = next(volumes)
    missing_indices = np.flatnonzero(~np.isfinite(previous))
    previous.ravel()[missing_indices] = 0
    yield previous
    for volume in volumes:
        volume.ravel()[missing_indices] = 0
        np.copyto(volume, previous, where=~np.isfinite(volume))
        yield volume
        previous = volume
