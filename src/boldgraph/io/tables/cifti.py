"""Read a parcellated CIFTI-2 time series."""

from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np

from boldgraph.common import limits
from boldgraph.errors import InputError
from boldgraph.io.tables.sheet import make_size_error


def read_parcellated_series(path: Path) -> tuple[np.ndarray, list[str]]:
    """Return the values (volumes, parcels) and the parcel names of a `.ptseries.nii` file."""
    from nibabel import cifti2, filebasedimages, spatialimages, wrapstruct

    try:
        image = cifti2.Cifti2Image.from_filename(path)
        axes = [image.header.get_axis(index) for index in range(image.ndim)]
        if np.prod(image.shape, dtype=float) > limits.MAX_TABLE_CELLS:
            raise make_size_error(path)
        if list(map(type, axes)) != [cifti2.SeriesAxis, cifti2.ParcelsAxis]:
            raise InputError(f"{path} is not a parcellated series. Run wb_command -cifti-parcellate first.")
        return np.array(image.get_fdata(), order="C"), list(map(str, axes[1].name))
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        ExpatError,
        cifti2.Cifti2HeaderError,
        filebasedimages.ImageFileError,
        spatialimages.HeaderDataError,
        wrapstruct.WrapStructError,
    ) as error:
        raise InputError(
            f"{path} is truncated or is not CIFTI-2 ({type(error).__name__}). Copy it again."
        ) from None
