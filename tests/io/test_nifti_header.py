import nibabel as nib
import numpy as np
import pytest

from boldgraph.io.nifti_header import read_header


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(
    ("image_class", "name"),
    [
        (nib.Nifti1Image, "a.nii"),
        (nib.Nifti2Image, "a.nii.gz"),
        (nib.Nifti1Pair, "a.img"),
        (nib.AnalyzeImage, "a.img"),
    ],
)
def test_read_header_matches_nibabel(tmp_path, image_class, name, byte_order):
    image = image_class(
        np.zeros((3, 4, 5, 6), np.int16),
        np.diag([-2, 3, 4, 1]),
        image_class.header_class(endianness=byte_order),
    )
    image.header.set_zooms((2, 3, 4, 1.5))
    image.to_filename(tmp_path / name)
    header, expected = read_header(tmp_path / name), nib.load(tmp_path / name).header
    assert expected.endianness == byte_order
    assert (*header.shape, header.volumes) == expected.get_data_shape()
    assert (*header.voxel_size, header.repetition_time) == expected.get_zooms()
    assert header.field_of_view == 20
