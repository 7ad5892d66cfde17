"""Read the fields of a NIfTI or Analyze header that discovery needs.

Discovery runs at every start, and importing nibabel would take longer than the rest of it.
"""

import gzip
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

IMAGE_FORMATS = (".nii", ".img")

# By header size: the offset and format of dim, pixdim and xyzt_units, from nifti1.h and nifti2.h.
_FIELDS = {348: ((40, "8h"), (76, "8f"), (123, "B")), 540: ((16, "8q"), (104, "8d"), (500, "i"))}
_MILLIMETRES_PER_UNIT = {1: 1e3, 3: 1e-3}
_SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
SHORTEST_REPETITION, LONGEST_REPETITION = 0.02, 60.0


@dataclass(frozen=True)
class ImageHeader:
    shape: tuple[int, int, int]
    volumes: int
    voxel_size: tuple[float, float, float]  # as stored
    time_step: float  # as stored
    units: int

    @property
    def field_of_view(self) -> float:
        """The longest extent of the image in millimetres, without correction for scaled voxel sizes."""
        extent = max(count * size for count, size in zip(self.shape, self.voxel_size, strict=True))
        return extent * _MILLIMETRES_PER_UNIT.get(self.units & 7, 1) if not 1 <= extent <= 1000 else extent

    @property
    def repetition_time(self) -> float | None:
        """The repetition time in seconds, or None if the header's value is unset or implausible."""
        unit = _SECONDS_PER_UNIT.get(self.units & 56)
        is_default = unit is None and self.time_step == 1  # the default of most NIfTI writers
        if self.volumes < 2 or is_default:
            return None
        seconds = self.time_step * (unit or 1.0)
        if seconds >= 100 and unit in (None, 1.0):  # milliseconds, mislabelled
            seconds /= 1000
        return float(f"{seconds:.6g}") if SHORTEST_REPETITION <= seconds <= LONGEST_REPETITION else None


def read_header(path: Path) -> ImageHeader | None:
    """Read the header of `path`, or return None if it is unreadable.

    The step that loads an unreadable image excludes the scan and reports the cause.
    """
    path = path.with_name(path.name.replace(".img", ".hdr")) if ".img" in path.suffixes[-2:] else path
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            header_bytes = file.read(540)
        for byte_order in "<>":
            if fields := _FIELDS.get(struct.unpack_from(f"{byte_order}i", header_bytes)[0]):
                dim, pixdim, (units,) = (
                    struct.unpack_from(byte_order + field_format, header_bytes, offset)
                    for offset, field_format in fields
                )
                size = (abs(pixdim[1]), abs(pixdim[2]), abs(pixdim[3]))
                return ImageHeader(
                    (dim[1], dim[2], dim[3]), dim[4] if dim[0] > 3 else 1, size, pixdim[4], units
                )
    except OSError, EOFError, zlib.error, struct.error:
        pass
    return None
