import subprocess
import sys
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants, ndimage

from benchmarks import _moving_head as heads
from boldgraph.errors import ScanError
from boldgraph.imaging.grid import get_image_array
from boldgraph.imaging.run import AxisDirection
from boldgraph.interfaces.motion import Realign
from boldgraph.io.nifti import load_image, open_run
from boldgraph.preprocess.distortion.displacement import PepolarPair
from boldgraph.preprocess.distortion.fieldmap import unwrap_phase
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.motion.rigid import make_rigid_transform
from boldgraph.preprocess.registration.pipelines import estimate_head_motion
from boldgraph.preprocess.registration.volume import ImageVolume

SCANNER = heads.Scanner((40, 48, 24), (5, 5, 6))
READOUT, ECHOES = 0.01, {"EchoTime1": 0.005, "EchoTime2": 0.0125}
SHIFT = heads.make_sinus_shift(SCANNER)
PAIR = {"reverse": -1, "forward": 1}
HERTZ = SHIFT / READOUT
TESLA = constants.value("proton gyromag. ratio in MHz/T") * 1e6


def add_noise(values, seed=0):
    return (values + np.random.default_rng(seed).normal(0, 5, values.shape)).astype(np.float32)


def simulate_stored_phase(seconds, offset=0.0):
    """Return the wrapped phase in Siemens integer units, with noise outside the head."""
    signal = heads.simulate_distortion(SCANNER, 0 * SHIFT) * np.exp(
        2j * np.pi * HERTZ * seconds + 1j * offset
    )
    return np.floor(np.angle(add_noise(signal.real) + 1j * add_noise(signal.imag, 1)) / np.pi * 4096).astype(
        np.int16
    )


def make_field_map(kind):
    """Return the field map's images by role, and its sidecar."""
    magnitude = {"magnitude": add_noise(heads.simulate_distortion(SCANNER, 0 * SHIFT))}
    reverse, coil_phase = add_noise(heads.simulate_distortion(SCANNER, -SHIFT)), SCANNER.points[..., 0] / 30
    phases = {f"phase{n}": simulate_stored_phase(ECHOES[f"EchoTime{n}"], coil_phase) for n in (1, 2)}
    return {
        "Hz": ({"fieldmap": HERTZ} | magnitude, {"Units": "Hz"}),
        "rad/s without magnitude": ({"fieldmap": HERTZ * 2 * np.pi}, {"Units": "rad/s"}),
        "T": ({"fieldmap": HERTZ / TESLA} | magnitude, {"Units": "T"}),
        "phasediff": ({"phasediff": simulate_stored_phase(0.0075)} | magnitude, ECHOES),
        "phases": (phases | magnitude, ECHOES),
        "reverse": ({"reverse": np.stack([reverse] * 2, -1)}, {}),
        "pair": (
            {"reverse": reverse, "forward": add_noise(heads.simulate_distortion(SCANNER, SHIFT), 3)},
            {},
        ),
    }[kind]


def run_realign(
    directory, images, sidecar, order=((0, 1), (1, 1), (2, 1)), code="j", readout=READOUT, affine=None
):
    run = np.stack([add_noise(heads.simulate_distortion(SCANNER, SHIFT), t) for t in range(4)], -1)
    nib.Nifti1Image(run, SCANNER.affine).as_reoriented(np.array(order)).to_filename(directory / "bold.nii")
    for role, values in images.items():
        nib.Nifti1Image(values, SCANNER.affine if affine is None else affine).to_filename(
            directory / f"{role}.nii"
        )
    optional_inputs = {"phase_encoding_direction": code, "total_readout_time": readout}
    return (
        Realign(
            in_files=directory / "bold.nii",
            repetition_time=2,
            field_map={role: directory / f"{role}.nii" for role in images},
            field_map_metadata=sidecar,
            **{name: value for name, value in optional_inputs.items() if value},
        )
        .run(cwd=directory)
        .outputs
    )


def compute_residual_error(outputs):
    """Return the mean image's RMS error relative to that of the uncorrected image."""
    truth = heads.simulate_distortion(SCANNER, 0 * SHIFT)
    return (nib.load(outputs.mean_image).get_fdata() - truth).std() / (
        heads.simulate_distortion(SCANNER, SHIFT) - truth
    ).std()


@pytest.mark.parametrize(
    "kind", ["Hz", "T", "rad/s without magnitude", "phasediff", "phases", "reverse", "pair"]
)
def test_each_field_map_type_corrects_distortion(kind, tmp_path):
    outputs = run_realign(tmp_path, *make_field_map(kind))
    assert compute_residual_error(outputs) < 0.25
    assert outputs.facts["distortion"] and 1 < outputs.facts["distortion_mm"] < 6


@pytest.mark.parametrize("has_forward", [True, False])
def test_pepolar_supports_different_readout_time(has_forward, tmp_path):
    signs = PAIR if has_forward else {"reverse": -1}
    images = {
        role: add_noise(heads.simulate_distortion(SCANNER, sign * SHIFT / 2), 3)
        for role, sign in signs.items()
    }
    assert compute_residual_error(run_realign(tmp_path, images, {"TotalReadoutTime": READOUT / 2})) < 0.25


def test_pepolar_supports_different_voxel_size(tmp_path):
    """With the same readout time, voxels of half the length are shifted by half as many millimetres."""
    fine = heads.Scanner((40, 96, 24), (5, 2.5, 6))
    halved = {
        role: add_noise(heads.simulate_distortion(SCANNER, sign * SHIFT / 2), 3)
        for role, sign in PAIR.items()
    }
    upsample = partial(ndimage.zoom, zoom=(1, 2, 1), mode="nearest", grid_mode=True)
    images = {role: upsample(image) for role, image in halved.items()}
    assert (
        compute_residual_error(
            run_realign(tmp_path, images, {"TotalReadoutTime": READOUT}, affine=fine.affine)
        )
        < 0.25
    )


def test_phase_difference_in_radians_may_span_several_cycles(tmp_path):
    images = make_field_map("phasediff")[0] | {"phasediff": (2 * np.pi * HERTZ * 0.01).astype(np.float32)}
    echoes = {"EchoTime1": 0.005, "EchoTime2": 0.015}
    assert np.ptp(images["phasediff"]) > 3 * np.pi
    assert compute_residual_error(run_realign(tmp_path, images, echoes)) < 0.25


def test_phase_encoding_direction_refers_to_stored_axes(tmp_path):
    order = ((1, 1), (0, -1), (2, 1))  # anterior is the first axis, reversed
    assert compute_residual_error(run_realign(tmp_path, *make_field_map("Hz"), order, "i-")) < 0.25
    assert compute_residual_error(run_realign(tmp_path, *make_field_map("Hz"), order, "i")) > 1


def test_pepolar_tolerates_motion_between_images(tmp_path):
    moved_affine = (
        make_rigid_transform(np.array([2.0, 0, 1.5]), np.array([0, 0, 0.03]), heads.CENTRE) @ SCANNER.affine
    )
    assert (
        compute_residual_error(run_realign(tmp_path, *make_field_map("reverse"), affine=moved_affine)) < 0.35
    )


@pytest.mark.parametrize("contrast", ["same", "inverted"])
def test_field_map_tolerates_motion_before_the_run(contrast, tmp_path):
    images, sidecar = make_field_map("phasediff")
    if contrast == "inverted":
        head = images["magnitude"]
        images["magnitude"] = np.minimum(head, 1200 - head)
    moved_affine = (
        make_rigid_transform(np.array([3.0, -4, 5]), np.array([0.06, 0, 0.03]), heads.CENTRE) @ SCANNER.affine
    )
    assert compute_residual_error(run_realign(tmp_path, images, sidecar, affine=moved_affine)) < 0.25


def test_head_motion_is_identity_for_unrelated_magnitude():
    blobs = 1000 + 30 * ndimage.gaussian_filter(add_noise(0 * HERTZ), 1)
    head = add_noise(heads.simulate_distortion(SCANNER, 0 * SHIFT))
    transform = estimate_head_motion(
        ImageVolume(blobs, SCANNER.affine), ImageVolume(head.copy("C"), SCANNER.affine)
    )
    np.testing.assert_array_equal(transform, np.eye(4))


@pytest.mark.skipif(not Path(sys.executable).with_name("niimath").exists(), reason="niimath is not installed")
def test_shift_sign_matches_niimath_fugue(tmp_path):
    outputs = run_realign(tmp_path, {"fieldmap": HERTZ * 2 * np.pi}, {"Units": "rad/s"})
    dwell = str(READOUT / SCANNER.shape[1])
    command = [
        Path(sys.executable).with_name("niimath"),
        "bold.nii",
        "-fugue",
        "fieldmap.nii",
        dwell,
        "y",
        "peer",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    corrected, raw = nib.load(outputs.mean_image).get_fdata(), nib.load(tmp_path / "bold.nii").dataobj[..., 0]
    peer = nib.load(next(tmp_path.glob("peer.nii*"))).dataobj[..., 0]
    assert ((corrected > 400) != (peer > 400)).sum() < ((corrected > 400) != (raw > 400)).sum() / 2


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("Hz", {"sidecar": {}}, "Units"),
        ("Hz", {"readout": None}, "TotalReadoutTime"),
        ("Hz", {"readout": 10.0}, "in seconds"),
        ("Hz", {"code": None}, "PhaseEncodingDirection"),
        ("Hz", {"affine": np.eye(4)}, "under half"),
        ("phasediff", {"sidecar": {"EchoTime1": 0.005}}, "EchoTime2"),
        ("reverse", {"sidecar": {"PhaseEncodingDirection": "j"}}, "not the opposite"),
        ("reverse", {"sidecar": {"TotalReadoutTime": 10}}, "in seconds"),
    ],
)
def test_invalid_field_map_raises_error_with_cause(kind, changes, message, tmp_path):
    images, sidecar = make_field_map(kind)
    with pytest.raises(ScanError, match=f"{message}.*realign.distortion"):
        run_realign(tmp_path, images, **{"sidecar": sidecar} | changes)


@given(st.lists(st.floats(-2.5, 2.5), min_size=3, max_size=3))
def test_unwrap_phase_recovers_linear_ramp(slopes):
    phase = np.tensordot(slopes, np.indices((5, 8, 9)), 1)
    assert np.ptp(unwrap_phase(np.angle(np.exp(1j * phase)), np.ones(phase.shape)) - phase) < 1e-9


@pytest.mark.parametrize("order", "CF")
def test_unwrap_phase_avoids_voxels_without_signal(order):
    rng = np.random.default_rng(0)
    phase = np.tensordot((1.5, -2, 0.7), np.indices((8, 12, 14)), 1)
    dark = np.zeros(phase.shape, bool)
    dark[:, 5:7, :11] = dark[3:5, 2:, 3] = True
    measured = np.where(dark, rng.uniform(-np.pi, np.pi, phase.shape), np.angle(np.exp(1j * phase)))
    unwrapped = unwrap_phase(measured.copy(order), np.where(dark, 0.05, 1))
    assert np.ptp((unwrapped - phase)[~dark]) < 1e-9


def test_pepolar_increases_correlation_of_real_rat_pair(test_data_directory):
    directory = test_data_directory / "rodent_raw_samples/rat_epi"
    forward, reverse = (open_run(directory / f"EPI_{name}0.nii.gz", "rat") for name in ("forward", "reverse"))
    brain = get_image_array(load_image(directory / "EPI_n4_mask.nii.gz")).ravel() > 0
    shift = PepolarPair(reverse).estimate_shift(forward.compute_mean(), forward.grid, AxisDirection(1, 1))

    def compute_correlation(shift):
        pairs = ((forward, shift), (reverse, -shift))
        return np.corrcoef(
            [next(RunCorrection(np.eye(4)[None], distortion=d).correct_run(r))[brain] for r, d in pairs]
        )[0, 1]

    assert compute_correlation(0 * shift) < 0.8 and compute_correlation(shift) > 0.86
    assert abs(np.gradient(shift, axis=1).ravel()[brain]).max() < 1  # the shift is invertible
