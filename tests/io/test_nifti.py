import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec

from boldgraph.errors import ScanError
from boldgraph.imaging.run import AxisDirection, BoldRun
from boldgraph.io.nifti import load_image, open_bold, open_run, save_image, save_run

VALUES = np.random.default_rng(0).integers(100, 2000, (6, 7, 5, 4)).astype(np.int16)
AFFINE = from_matvec(np.diag([3.0, 3.0, 4.0]), [-10, -20, 5])
orders = st.tuples(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3)).map(np.transpose)


def write_image(path, values=VALUES, affine=AFFINE, kind=nib.Nifti1Image):
    kind(values, affine).to_filename(path)
    return path


def stack_volumes(run):
    return np.array(list(run)).T


def write_scaled(directory):
    image = nib.Nifti1Image((VALUES - 50) * 2, AFFINE)
    image.header.set_slope_inter(0.5, 50)
    image.to_filename(directory / "a.nii.gz")
    return directory / "a.nii.gz"


def write_big_endian(directory):
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype(">i2")
    nib.Nifti1Image(VALUES, AFFINE, header).to_filename(directory / "a.nii")
    assert nib.load(directory / "a.nii").dataobj.dtype.byteorder == ">"
    return directory / "a.nii"


def write_with_extension(directory):
    image = nib.Nifti1Image(VALUES, AFFINE)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"x" * 100))
    image.to_filename(directory / "a.nii.gz")
    return directory / "a.nii.gz"


def write_in_metres(directory):
    image = nib.Nifti1Image(VALUES, np.diag([1e-3] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    image.to_filename(directory / "a.nii")
    return directory / "a.nii"


WRITERS = {
    "plain": lambda directory: write_image(directory / "with spaces.nii"),
    "upper case": lambda directory: write_image(directory / "A.NII.GZ"),
    "float64": lambda directory: write_image(directory / "a.nii.gz", VALUES.astype(float)),
    "NIfTI-2": lambda directory: write_image(directory / "a.nii.gz", kind=nib.Nifti2Image),
    "pair": lambda directory: write_image(directory / "a.img", kind=nib.Nifti1Pair),
    "time on the fifth axis": lambda directory: write_image(directory / "a.nii", VALUES[:, :, :, None]),
    "3D files": lambda directory: [write_image(directory / f"{t}.nii", VALUES[..., t]) for t in range(4)],
    "3D files as 4D": lambda directory: [
        write_image(directory / f"{t}.nii", VALUES[..., t, None]) for t in range(4)
    ],
    **{
        writer.__name__: writer
        for writer in (write_scaled, write_big_endian, write_with_extension, write_in_metres)
    },
}


@pytest.mark.parametrize("writer", WRITERS)
def test_all_storage_formats_give_same_run_and_write_no_files(writer, tmp_path):
    files = WRITERS[writer](tmp_path)
    before = sorted(tmp_path.iterdir())
    run = open_run(files)
    np.testing.assert_array_equal(stack_volumes(run), VALUES)
    np.testing.assert_allclose(run.grid.to_image(run.compute_mean()).affine, AFFINE, atol=1e-5)
    assert sorted(tmp_path.iterdir()) == before


@given(orders)
def test_volumes_and_directions_are_invariant_to_voxel_order(order):
    image = nib.Nifti1Image(VALUES, AFFINE).as_reoriented(order)
    run = BoldRun.from_images([image])
    np.testing.assert_array_equal(stack_volumes(run), VALUES)
    np.testing.assert_allclose(run.grid.to_image(run.compute_mean()).affine, AFFINE)
    for stored, letter in enumerate("ijk"):
        axis, sign = run.parse_direction(letter)
        np.testing.assert_allclose(sign * run.grid.affine[:3, axis], image.affine[:3, stored])
        assert run.parse_direction(f"{letter}-") == AxisDirection(axis, -sign)


@pytest.mark.parametrize(("sform_code", "expected"), [(2, AFFINE), (0, AFFINE * [2, 2, 2, 1])])
def test_sform_takes_precedence_unless_unset(sform_code, expected, tmp_path):
    image = nib.Nifti1Image(VALUES[..., :1], None)
    image.set_qform(AFFINE * [2, 2, 2, 1], 1)
    image.set_sform(AFFINE, sform_code)
    image.to_filename(tmp_path / "a.nii")
    loaded = load_image(tmp_path / "a.nii")
    assert loaded.shape == VALUES.shape[:3] and loaded.extra["notes"] == []
    np.testing.assert_allclose(loaded.affine, expected)


def test_header_without_orientation_is_noted(tmp_path):
    assert "left and right are unverified" in open_run(write_image(tmp_path / "a.nii", affine=None)).notes[0]


@pytest.mark.parametrize(("qform", "sform"), [(1, 1), (-1, -1), (1, -1), (-1, 1)])
def test_sform_that_mirrors_qform_is_noted(qform, sform, tmp_path):
    image = nib.Nifti1Image(VALUES, None)
    image.set_qform(AFFINE * [qform, 1, 1, 1], 1)
    image.set_sform(AFFINE * [sform, 1, 1, 1], 2)
    image.to_filename(tmp_path / "a.nii")
    assert ["mirrors" in note for note in open_run(tmp_path / "a.nii").notes] == [True] * (qform != sform)


def test_large_label_values_stay_exact(tmp_path):
    labels = np.full((3, 3, 3), 614_454_277, np.int32)
    assert np.asarray(load_image(write_image(tmp_path / "a.nii", labels)).dataobj).max() == 614_454_277


@pytest.mark.parametrize(
    ("species", "voxel_size", "true_size"),
    [("rat", 5, 0.5), ("rat", 0.5, 0.5), ("mouse", 2, 0.2), ("human", 5, 5)],
)
def test_tenfold_rodent_headers_are_rescaled_and_noted(species, voxel_size, true_size, tmp_path):
    file = write_image(
        tmp_path / "a.nii",
        np.ones((64, 64, 8), np.int16),
        from_matvec(voxel_size * np.eye(3), [voxel_size] * 3),
    )
    image, run = load_image(file, species), open_run(file, species)
    np.testing.assert_allclose(image.affine, from_matvec(true_size * np.eye(3), [true_size] * 3))
    np.testing.assert_allclose(run.grid.spacing, true_size)
    assert len(image.extra["notes"]) == len(run.notes) == (voxel_size != true_size)


def test_real_rodent_headers_have_expected_scale(test_data_directory):
    directory = test_data_directory / "rodent_raw_samples"
    assert open_run(directory / "rat_epi/EPI_forward0.nii.gz", "rat").scale == 0.1
    assert open_run(directory / "rat_T2w/sub-15_T2w.nii.gz", "rat").scale == 1
    assert open_run(directory / "mouse/func.nii.gz", "mouse").scale == 1


def test_non_finite_values_cause_no_spikes(tmp_path):
    values = VALUES.astype(np.float32)
    values[0, 0, 0, 0], values[1, 1, 1, 2] = np.nan, np.inf
    read = stack_volumes(open_run(write_image(tmp_path / "a.nii", values)))
    assert read[0, 0, 0].tolist() == [0, 0, 0, 0]
    assert read[1, 1, 1].tolist() == VALUES[1, 1, 1, [0, 1, 1, 3]].tolist()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@given(fraction=st.floats(0, 0.999))
def test_truncated_file_error_names_the_file(name, fraction, tmp_path_factory):
    file = write_image(tmp_path_factory.mktemp("cut") / name)
    file.write_bytes(file.read_bytes()[: int(fraction * file.stat().st_size)])
    with pytest.raises(ScanError, match=f"^{name} is"):
        stack_volumes(open_run(file))


@given(fraction=st.floats(0.01, 0.999))
def test_corrupt_gzip_byte_is_detected(fraction, tmp_path_factory):
    file = write_image(tmp_path_factory.mktemp("flip") / "a.nii.gz")
    content = bytearray(file.read_bytes())
    content[int(fraction * len(content))] ^= 0x10
    file.write_bytes(content)
    with pytest.raises(ScanError):
        stack_volumes(open_run(file))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dim": [3, 3000, 3000, 3000, 1, 1, 1, 1]}, "the limit is"),
        ({"dim": [2, 6, 7, 1, 1, 1, 1, 1]}, "Give a 3D volume"),
        ({"dim": [5, 6, 7, 5, 2, 2, 1, 1]}, "Give a 3D volume"),
        ({"datatype": 32, "bitpix": 64}, "complex"),
        ({"srow_x": [0, 0, 0, 0]}, "voxel-to-world"),
        ({"datatype": 999}, "not a readable"),
    ],
)
@pytest.mark.parametrize("read", [open_run, load_image])
def test_invalid_header_is_rejected_before_reading_data(change, message, read, tmp_path):
    header = nib.load(write_image(tmp_path / "a.nii")).header
    for key, value in (change | {"vox_offset": 352}).items():
        header[key] = value
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(ScanError, match=message):
        read(tmp_path / "a.nii")


def test_wrong_shape_or_missing_files_are_rejected(tmp_path):
    with pytest.raises(ScanError, match="4 volumes where one"):
        load_image(write_image(tmp_path / "a.nii"))
    np.testing.assert_array_equal(load_image(tmp_path / "a.nii", first_volume=True).dataobj, VALUES[..., 0])
    with pytest.raises(ScanError, match="differ in size"):
        open_run([tmp_path / "a.nii", write_image(tmp_path / "b.nii", VALUES[1:])])
    with pytest.raises(ScanError, match="no time series"):
        open_bold([write_image(tmp_path / "c.nii", VALUES[..., 0])], "human", 2)
    with pytest.raises(ScanError, match="does not exist"):
        open_run(tmp_path / "d.nii")


def test_repetition_time_comes_from_argument_then_header(tmp_path):
    with pytest.raises(ScanError, match="set repetition_time"):
        open_bold([write_image(tmp_path / "a.nii")], "human", None)
    image = nib.Nifti1Image(VALUES, AFFINE)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 1500
    image.to_filename(tmp_path / "a.nii")
    assert [open_bold([tmp_path / "a.nii"], "human", override).repetition_time for override in (2, None)] == [
        2,
        1.5,
    ]


def test_written_files_round_trip_and_are_deterministic(tmp_path):
    run = open_run(write_image(tmp_path / "in.nii"), repetition_time=0.8)
    for name in ("a", "b"):
        save_run(tmp_path / f"{name}.nii.gz", run)
        save_image(tmp_path / f"{name}3.nii.gz", run.grid.to_image(run.compute_mean()))
    written = nib.load(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(written.get_fdata(), VALUES)
    np.testing.assert_allclose(written.affine, AFFINE)
    assert written.header.get_zooms() == pytest.approx((3, 3, 4, 0.8))
    for suffix in (".nii.gz", "3.nii.gz"):
        first, second = ((tmp_path / f"{name}{suffix}").read_bytes() for name in "ab")
        assert first == second and first[4:8] == bytes(4) and gzip.decompress(first)


def test_peak_memory_is_independent_of_volume_count(tmp_path):
    run = open_run(write_image(tmp_path / "a.nii.gz", np.ones((32, 32, 32, 400), np.int16)))
    tracemalloc.start()
    total = sum(float(volume.mean()) for volume in run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 400 and peak < 20 * 32**3 * 4
