"""Read and write NIfTI images. Loaded data are in RAS order and true millimetres."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.imaging.run import (
    CORRUPT_FILE_ERRORS,
    BoldRun,
    count_volumes,
    get_image_name,
    iter_stored_volumes,
)
from boldgraph.io.nifti_header import read_header

MAX_IMAGE_VOXELS = 512**3
MIN_VOLUMES = 3
# In mm: larger than any scan of the species' head, and smaller than ten times its brain.
MAX_FIELD_OF_VIEW = {"rat": 110.0, "mouse": 70.0}
_READ_ERRORS: tuple[type[Exception], ...] = (
    ImageFileError,
    HeaderDataError,
    ValueError,
    *CORRUPT_FILE_ERRORS,
)


def load_image(path: str | Path, species: str | None = None, first_volume: bool = False) -> nib.Nifti1Image:
    """Load a 3D image into memory. `image.extra["notes"]` describes the corrections to its header.

    Values are exact: integers stay integers unless the header scales them, and NaN stays NaN. A file with
    several volumes raises ScanError, unless `first_volume` selects its first volume.
    """
    image = _open_image(path)
    volume_count = count_volumes(image, MAX_IMAGE_VOXELS)
    if volume_count > 1 and not first_volume:
        raise ScanError(
            f"{get_image_name(image)} has {volume_count} volumes where one is expected. Give a 3D image."
        )
    # A single volume is read to the end of the file, which verifies the gzip checksum.
    (volume,) = islice(iter_stored_volumes(image), 1 if volume_count > 1 else None)
    scale, notes = _infer_spatial_scale(image, species)
    volume = volume.astype(volume.dtype.newbyteorder("="), copy=False)
    loaded = nib.as_closest_canonical(nib.Nifti1Image(volume, scale @ image.affine, dtype=volume.dtype))
    loaded.extra["notes"] = notes
    return loaded


def open_run(
    paths: str | Path | Sequence[str | Path],
    species: str | None = None,
    repetition_time: float | None = None,
    reorient: bool = True,
) -> BoldRun:
    """Open a 4D file, or a series of 3D files, for streaming. Only the headers are read.

    `repetition_time` (seconds) overrides the header's; the run's is None if neither is set.
    """
    paths = [paths] if isinstance(paths, str | Path) else paths
    images = [_open_image(path) for path in paths]
    run = BoldRun.from_images(images, reorient)
    scale, notes = _infer_spatial_scale(images[0], species)
    grid = Grid(run.grid.shape, scale @ run.grid.affine)
    header = read_header(Path(paths[0]))
    resolved_repetition_time = repetition_time or (header.repetition_time if header else None)
    return replace(
        run, grid=grid, repetition_time=resolved_repetition_time, scale=float(scale[0, 0]), notes=tuple(notes)
    )


def open_bold(paths: Sequence[str | Path], species: str | None, repetition_time: float | None) -> BoldRun:
    """Open a run as `open_run` does, and require a repetition time and at least `MIN_VOLUMES` volumes."""
    run, name = open_run(paths, species, repetition_time), Path(paths[0]).name
    if run.volume_count < MIN_VOLUMES:
        raise ScanError(
            f"{name} has {run.volume_count} volume(s), which is no time series. Give the whole run."
        )
    if run.repetition_time is None:
        raise ScanError(
            f"{name} has no repetition time in its header or sidecar. "
            "Add RepetitionTime to the sidecar, or set repetition_time in seconds."
        )
    return run


def save_image(path: str | Path, image: nib.Nifti1Image) -> None:
    """Write a `.nii` or `.nii.gz` file whose bytes depend only on `image`."""
    image.header.set_xyzt_units("mm", image.header.get_xyzt_units()[1])
    with _open_output(path) as file:
        file.write(image.to_bytes())


def save_run(path: str | Path, run: BoldRun) -> None:
    """Write `run` as a float32 4D file (3D for a single volume), buffering one volume at a time."""
    grid = run.grid
    header = grid.to_image(np.zeros((1, 1, 1), np.float32)).header
    header.set_data_shape(grid.shape[::-1] + ((run.volume_count,) if run.volume_count > 1 else ()))
    header["pixdim"][4] = run.repetition_time or 0
    header.set_xyzt_units("mm", "sec")
    header.set_slope_inter(1, 0)
    with _open_output(path) as file:
        header.write_to(file)
        for volume in run:
            file.write(np.ascontiguousarray(volume, np.float32).data)


def _open_image(path: str | Path) -> SpatialImage:
    name = Path(path).name
    try:
        image = nib.load(path)
    except FileNotFoundError as error:
        raise ScanError(f"{name} does not exist, or is a link to nothing. Fetch the file.") from error
    except _READ_ERRORS as error:
        raise ScanError(f"{name} is not a readable NIfTI image. Copy or convert it again.") from error
    if not isinstance(image, SpatialImage):
        raise ScanError(f"{name} holds surface data. Give a NIfTI volume.")
    return image


def _infer_spatial_scale(image: SpatialImage, species: str | None) -> tuple[np.ndarray, list[str]]:
    """Return the (4, 4) scaling from the header's lengths to true millimetres, and notes on the header."""
    name, header, notes = get_image_name(image), image.header, []
    field_of_view = float((nib.affines.voxel_sizes(image.affine) * image.shape[:3]).max())
    is_nifti = isinstance(header, nib.Nifti1Header)
    if not (is_nifti and (header["sform_code"] or header["qform_code"])):
        notes.append(f"{name} states no orientation, so left and right are unverified.")
    elif header["qform_code"] and header["pixdim"][0] * np.linalg.det(image.affine) < 0:  # by qfac's sign
        notes.append(f"{name} has an sform that mirrors its qform, so left and right are unverified.")
    unit = int(header["xyzt_units"]) % 8 if is_nifti else 0
    scale = 1.0
    # Converters mislabel the unit, so it is used only where millimetres would be implausible.
    if unit == nib.nifti1.unit_codes["meter"] and field_of_view < 1:
        scale = 1e3
    elif unit == nib.nifti1.unit_codes["micron"] and field_of_view > 1000:
        scale = 1e-3
    if field_of_view * scale > MAX_FIELD_OF_VIEW.get(species or "", np.inf):
        notes.append(
            f"{name} spans {field_of_view * scale:.0f} mm, too much for a {species}: "
            "its voxel sizes were taken to be ten times too large, and divided by ten."
        )
        scale /= 10
    return np.diag([scale, scale, scale, 1.0]), notes


@contextmanager
def _open_output(path: str | Path) -> Iterator[Any]:
    with Path(path).open("wb") as file:
        if str(path).endswith(".gz"):
            with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed:
                yield compressed
        else:
            yield file
