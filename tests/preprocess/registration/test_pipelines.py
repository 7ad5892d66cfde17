"""Complete registrations, compared with a phantom's ground truth, with SPM, and with real rodent masks."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from boldgraph.io.nifti import load_image, open_run
from boldgraph.preprocess.motion.rigid import make_rigid_transform
from boldgraph.preprocess.registration import pipelines
from boldgraph.preprocess.registration.mapping import DisplacementField, SpatialMapping
from boldgraph.preprocess.registration.mni152 import load_mni152
from boldgraph.preprocess.registration.overlay import BRAIN_COLOUR, render_overlay
from boldgraph.preprocess.registration.pipelines import (
    coregister_images,
    estimate_head_motion,
    normalise_image,
)
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.verification import RegistrationMetrics, classify_fit
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.simulate.head_model import sample_smooth_noise
from boldgraph.simulate.raw import Phantom
from boldgraph.study.bundled_template import find_bundled_template

SUPINE = from_matvec(np.array([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]]))  # dorsal and anterior swapped


@pytest.fixture(scope="module")
def mni():
    return load_mni152(find_bundled_template()).template


@pytest.fixture(scope="module")
def scan():
    phantom = Phantom.human(2)
    return phantom.scan(np.zeros((1, 2)), 11, replace(phantom.protocol, warp=2.0, coil=1.2))


@pytest.fixture(scope="module")
def normalised(scan, mni):
    return normalise_image(ImageVolume.from_image(scan.anatomy), mni)


@pytest.fixture(scope="module")
def sigma(test_data_directory):
    return Template.from_image(
        load_mean_volume(test_data_directory / "atlases/sigma_rat/sigma_anat_T2w_brain.nii.gz")
    )


def load_mean_volume(path, species=None):
    run = open_run(path, species)
    return ImageVolume.from_image(run.grid.to_image(run.compute_mean()))


def compute_rms_distance(points, others):
    return np.sqrt(((points - others) ** 2).sum(axis=1).mean())


def compute_mapping_error(result, scan, template, header):
    """Return the RMS error in mm from the ground truth, for an image transformed by `header`."""
    brain = template.make_reference("T1w").brain
    return compute_rms_distance(
        scan.to_template.transform_points(
            apply_affine(np.linalg.inv(header), result.mapping.transform_points(brain))
        ),
        brain,
    )


def compute_mask_overlap(result, template, mask):
    """Return the fraction of the template's brain that maps into `mask`, which is in scan space."""
    return mask.sample_points(
        result.mapping.transform_points(template.make_reference("bold").brain).T, clamp=False
    ).mean()


def test_normalise_recovers_known_warp_under_strong_bias(scan, mni, normalised):
    affine_alone = normalise_image(ImageVolume.from_image(scan.anatomy), mni, warp="none")
    assert compute_mapping_error(affine_alone, scan, mni, scan.header) > 3
    assert compute_mapping_error(normalised, scan, mni, scan.header) < 1.25
    assert normalised.verdict == "passed"
    assert 0 < normalised.jacobian[0] < 1 < normalised.jacobian[1]


def test_coregister_aligns_partial_volume_with_wrong_axis_labels(scan, mni, normalised):
    slab = ImageVolume.from_image(scan.bold.slicer[:, :, 14:28, 0])
    result = coregister_images(
        ImageVolume(slab.data, SUPINE @ slab.affine),
        ImageVolume.from_image(scan.anatomy),
        normalised.mapping,
        mni,
    )
    assert (result.verdict, result.metrics.reoriented) == ("passed", True)
    assert 0.4 < result.metrics.coverage < 0.7
    assert compute_mapping_error(result, scan, mni, SUPINE) < 1.3


def test_normalise_flags_mirrored_header_without_reflecting(scan, mni):
    anatomy = ImageVolume.from_image(scan.anatomy)
    result = normalise_image(
        ImageVolume(anatomy.data, np.diag([1, 1, -1, 1]) @ anatomy.affine), mni, warp="none"
    )
    assert result.metrics.reoriented
    assert np.linalg.det(result.mapping.transform) > 0


def test_normalise_fails_if_warp_folds(mni, monkeypatch):
    grid = mni.make_reference("T1w").get_grid(6)
    folded = DisplacementField(20 * np.sin(grid.get_world_points() / 12), grid.affine)
    monkeypatch.setattr(pipelines, "estimate_warp", lambda *_: folded)
    result = normalise_image(mni.image, mni)
    assert result.verdict == "failed" and "folds" in result.reason


def test_coregister_places_brain_mask_by_normalisation(mni, monkeypatch):
    references, align = [], pipelines.align_images
    monkeypatch.setattr(
        pipelines, "align_images", lambda fixed, *rest: references.append(fixed) or align(fixed, *rest)
    )
    anatomy = ImageVolume(mni.image.data, from_matvec(np.eye(3), [0, 8, 0]) @ mni.image.affine)
    forwards = DisplacementField(np.float32([0, 8, 0]).repeat(8).reshape(3, 2, 2, 2), np.eye(4))
    coregister_images(anatomy, anatomy, SpatialMapping(np.eye(4), forwards), mni, "T2w")
    np.testing.assert_allclose(
        references[0].centre - mni.make_reference("T1w").centre, [0, 8, 0], atol=mni.unit
    )


def test_normalise_accepts_template_of_inverted_contrast(scan, mni):
    result = normalise_image(ImageVolume.from_image(scan.anatomy), mni, contrast="T2w")
    assert (result.verdict, result.metrics.squared, result.warp) == ("passed", True, "stiff")
    assert compute_mapping_error(result, scan, mni, scan.header) < 2.7  # 3.8 with the affine transform only


@pytest.mark.parametrize("species", ["human", "rat"])
def test_normalise_fails_on_noise(mni, species):
    noise = ImageVolume(
        abs(3 + sample_smooth_noise((50, 56, 50), 1.5, np.random.default_rng(0))), np.diag([4.0, 4, 4, 1])
    )
    assert normalise_image(noise, mni, "bold", species, "none").verdict == "failed"


@pytest.mark.parametrize(
    ("changes", "verifiable", "verdict", "reason"),
    [
        ({}, True, "passed", "margin 0.200"),
        ({"scales": (0.67, 0.6, 0.55)}, True, "failed", "0.55 to 0.67 times"),
        ({"coverage": 0.1}, True, "failed", "only 10%"),
        ({"margin": 0.05, "orientation_ratio": 1.5}, True, "failed", "do not match"),
        ({"margin": 0.06, "orientation_ratio": 2.5}, True, "failed", "do not match"),
        ({"margin": 0.1, "orientation_ratio": 2.5}, True, "unverified", "overlay"),
        ({"margin": 0.05, "orientation_ratio": 1.02}, False, "unverified", "overlay"),
        ({"margin": 0.05, "orientation_ratio": 1.3, "reoriented": True}, False, "unverified", "overlay"),
        ({"margin": 0.05, "orientation_ratio": 1.02, "reoriented": True}, False, "failed", "no orientation"),
        ({"margin": 0.03, "orientation_ratio": 1.3, "score": 0.12}, False, "failed", "do not match"),
    ],
)
def test_classify_fit_returns_expected_verdict(changes, verifiable, verdict, reason):
    passing = RegistrationMetrics(
        score=0.4, squared=False, margin=0.2, required_margin=0.12, coverage=1, scales=(1, 1, 0.9)
    )
    classification = classify_fit(replace(passing, **changes), verifiable)
    assert classification[0] == verdict and reason in classification[1]


def test_overlay_shows_left_on_the_left_with_contour(mni):
    left = ImageVolume(mni.image.data * (mni.image.grid.get_world_points()[0] < 0), mni.image.affine)
    pixels = np.asarray(render_overlay(left, mni).convert("RGB")).astype(int)
    width = pixels.shape[1] // 4
    axial = pixels[:width, 2 * width : 3 * width]
    grey = np.where(np.ptp(axial, axis=2) == 0, axial[..., 0], 0)
    assert grey[:, : width // 2].sum() > 20 * grey[:, width // 2 :].sum()
    assert (axial == BRAIN_COLOUR).all(axis=2).sum() > 300


def test_coregister_matches_spm_within_1_mm_on_auditory_run(test_data_directory, mni):
    study = test_data_directory / "bids_moae_auditory"
    anatomy = load_mean_volume(study / "sub-01/anat/sub-01_T1w.nii.gz")
    normalisation = normalise_image(anatomy, mni)
    result = coregister_images(
        load_mean_volume(study / "sub-01/func/sub-01_task-auditory_bold.nii.gz"),
        anatomy,
        normalisation.mapping,
        mni,
    )
    coregistered_affine = np.loadtxt(
        study / "derivatives/spm12_reference/T1w_affine_after_coregistration.txt"
    )
    spm = coregistered_affine @ np.linalg.inv(nib.load(study / "sub-01/anat/sub-01_T1w.nii.gz").affine)
    brain = mni.make_reference("T1w").brain
    assert (normalisation.verdict, result.verdict) == ("passed", "passed")
    assert (
        compute_rms_distance(
            result.mapping.transform_points(brain),
            apply_affine(spm, normalisation.mapping.transform_points(brain)),
        )
        < 1
    )

    other = load_mean_volume(
        test_data_directory / "bids_studyforrest_localizer/sub-02/func/sub-02_task-oneback_run-1_bold.nii.gz"
    )
    assert coregister_images(other, anatomy, normalisation.mapping, mni).verdict == "failed"


def test_head_motion_is_recovered_across_contrasts_and_resolutions(test_data_directory):
    study = test_data_directory / "bids_moae_auditory"
    file = study / "sub-01/anat/sub-01_T1w.nii.gz"
    coregistered_affine = np.loadtxt(
        study / "derivatives/spm12_reference/T1w_affine_after_coregistration.txt"
    )
    coarse = load_mean_volume(file).smooth_and_downsample(2.5)
    mean = load_mean_volume(study / "sub-01/func/sub-01_task-auditory_bold.nii.gz")
    head = apply_affine(mean.affine, np.argwhere(mean.data > 2 * mean.data.mean()))
    true_motion = make_rigid_transform(np.array([3.0, -4, 5]), np.array([0.05, 0, -0.03]), head.mean(0))
    earlier = ImageVolume(
        coarse.data, true_motion @ coregistered_affine @ np.linalg.inv(nib.load(file).affine) @ coarse.affine
    )
    assert (
        compute_rms_distance(apply_affine(estimate_head_motion(earlier, mean) @ true_motion, head), head)
        < 1.2
    )  # mm from SPM's


def test_real_rat_t2w_passes_with_any_axis_labels(test_data_directory, sigma):
    image = load_mean_volume(test_data_directory / "rodent_raw_samples/rat_T2w/sub-15_T2w.nii.gz")
    original = normalise_image(image, sigma, "T2w", "rat", "stiff")
    rotated = normalise_image(ImageVolume(image.data, SUPINE @ image.affine), sigma, "T2w", "rat", "stiff")
    assert (original.verdict, original.metrics.reoriented) == ("passed", False)
    assert (rotated.verdict, rotated.metrics.reoriented) == ("passed", True)
    brain = sigma.make_reference("T2w").brain
    assert (
        compute_rms_distance(
            rotated.mapping.transform_points(brain),
            apply_affine(SUPINE, original.mapping.transform_points(brain)),
        )
        < sigma.unit / 2
    )


def test_real_rat_epi_overlaps_published_mask(test_data_directory, sigma):
    directory = test_data_directory / "rodent_raw_samples/rat_epi"
    result = normalise_image(
        load_mean_volume(directory / "EPI_forward0.nii.gz", "rat"), sigma, "bold", "rat", "stiff"
    )
    assert (result.verdict, result.metrics.reoriented) == ("unverified", False)
    assert (
        compute_mask_overlap(result, sigma, load_mean_volume(directory / "EPI_n4_mask.nii.gz", "rat")) > 0.85
    )


def test_real_mouse_overlaps_published_mask(test_data_directory):
    files = [
        test_data_directory / f"atlases/allen_mouse/mouse_{name}.nii.gz" for name in ("T2w_template", "mask")
    ]
    template, directory = (
        Template.from_image(*map(load_mean_volume, files)),
        test_data_directory / "rodent_raw_samples/mouse",
    )
    result = normalise_image(load_mean_volume(directory / "anat.nii.gz"), template, "T2w", "mouse", "none")
    assert (result.verdict, result.metrics.reoriented) == ("unverified", False)
    published_mask = (
        result.mapping.resample_scan(load_mean_volume(directory / "mask.nii.gz"), template.mask.grid).data
        > 0.5
    )
    assert template.mask.data[published_mask].mean() > 0.95  # the published mask omits the ventral brain


def test_rat_fails_on_human_template_of_equal_size(test_data_directory, mni):
    """As when headers ten times too large meet the default species, or a human template is shrunk to fit."""
    image = ImageVolume.from_image(
        load_image(test_data_directory / "rodent_raw_samples/rat_epi/EPI_forward0.nii.gz")
    )
    assert normalise_image(image, mni, "bold", "rat", "none").verdict == "failed"
