"""The realign, extract and images steps, from files to files."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine, from_matvec
from nilearn.maskers import NiftiLabelsMasker
from nipype import Node, Workflow
from scipy import ndimage

from benchmarks import _moving_head as heads
from boldgraph.errors import ScanError
from boldgraph.interfaces.extraction import AtlasExtract
from boldgraph.interfaces.motion import Realign, Smooth
from boldgraph.interfaces.registration_files import write_template
from boldgraph.io.tsv import read_table, write_table
from boldgraph.preprocess.motion.rigid import make_rigid_transform

NAMES = ["left", "right", "above the scan"]
VOLUMES = 40
SIGNAL = np.sin(np.arange(VOLUMES) / 1.5)
GRID = (50, 60, 56), from_matvec(4 * np.eye(3), (-98, -134, -74))
POINTS = apply_affine(GRID[1], np.moveaxis(np.indices(GRID[0]), 0, -1))
IMAGE_SETTINGS = {"species": "human", "fwhm": 6, "repetition_time": 2}
SETTINGS = IMAGE_SETTINGS | {"head_radius": 50, "min_coverage": 0.5}
TABLES = {"regions": "regions.tsv", "confounds": "confounds.tsv", "carpet": "carpet.png"}


def make_sphere_mask(points, centre, radius=18):
    return np.linalg.norm(points - centre, axis=-1) < radius


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A moving head in template space, with a 3% signal in its left hemisphere and two dummy scans."""
    directory, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    scan = heads.simulate_scan(heads.SMALL, heads.simulate_poses(VOLUMES, rng), rng)
    values = scan.image.get_fdata() * (
        1 + 0.03 * make_sphere_mask(heads.SMALL.points, (-35, -20, 20), 26)[..., None] * SIGNAL
    )
    values[..., :2] *= (1.3, 1.1)
    atlas = sum(
        n * make_sphere_mask(POINTS, centre)
        for n, centre in enumerate([(-35, -20, 20), (35, -20, 20), (0, -20, 120)], 1)
    )
    images = {"bold": nib.Nifti1Image(values.astype(np.int16), scan.image.affine)}
    images |= {
        "atlas": nib.Nifti1Image(atlas.astype(np.int16), GRID[1]),
        "mapping": nib.Nifti1Image(POINTS, GRID[1]),
    }
    for name, image in images.items():
        image.to_filename(directory / f"{name}.nii.gz")
    (directory / "template").mkdir()
    write_template(directory / "template", {}, "human")
    write_table(directory / "regions.tsv", pd.DataFrame({"region": NAMES}))
    files = {name: directory / f"{name}.nii.gz" for name in ("atlas", "mapping")}
    return scan, files | {
        "bold/0": directory / "bold.nii.gz",
        "template": directory / "template",
        "region_table": directory / "regions.tsv",
    }


@pytest.fixture
def run_extraction(run_step):
    def run_extraction(inputs, sidecar=None, **settings):
        settings = SETTINGS | settings
        realign_settings = {
            "species": settings["species"],
            "distortion": True,
            "metadata": {"RepetitionTime": 2} | (sidecar or {}),
            "slice_timing": True,
            "unwarp": "auto",
            "non_steady": "auto",
        }
        realignment = run_step(
            "realign", realign_settings, inputs, {"mean": "m.nii.gz", "motion": "m.npz", "rp": "rp.txt"}
        )
        inputs = inputs | {role: realignment.prepare_output(role) for role in realignment.outputs}
        return run_step("extract", settings, inputs, TABLES, realignment.scan_metadata)

    return run_extraction


def read_series(context):
    return read_table(context.prepare_output("regions"))


def write_modified_inputs(inputs, directory, edits):
    """Return `inputs` after applying `edits`, a function for each role, to copies of its images."""
    for role, edit in edits.items():
        edit(nib.load(inputs[role])).to_filename(directory / inputs[role].name)
    return inputs | {role: directory / inputs[role].name for role in edits}


def test_extract_preserves_laterality_and_measures_confounds(study, run_extraction):
    scan, inputs = study
    context = run_extraction(inputs)
    regions = read_series(context)[2:]
    confounds = read_table(context.prepare_output("confounds"))
    metadata = context.scan_metadata
    assert np.corrcoef(regions["left"], SIGNAL[2:])[0, 1] > 0.9
    assert abs(np.polyfit(SIGNAL[2:], regions["right"] / regions["right"].mean(), 1)[0]) < 0.003
    assert regions["above the scan"].isna().all()
    assert metadata["coverage"] == {"left": 1, "right": 1, "above the scan": 0}
    assert (metadata["volumes"], metadata["non_steady"], metadata["unwarp"]) == (VOLUMES, 2, None)
    assert scan.compute_error(heads.convert_spm_parameters(np.loadtxt(context.inputs["rp"]))) < 0.1
    assert confounds.filter(like="non_steady").to_numpy().argmax(0).tolist() == [0, 1]
    assert (confounds["white_matter"] < confounds["global_signal"]).all()
    assert (confounds["csf"] > 1.2 * confounds["white_matter"]).all() and "a_comp_cor_05" in confounds
    assert metadata["mean_fd"] == pytest.approx(confounds["framewise_displacement"][3:].mean(), abs=1e-4)
    assert 70 < metadata["tsnr"] < 130

    repeated = run_extraction(inputs)
    assert all(
        repeated.prepare_output(role).read_bytes() == context.prepare_output(role).read_bytes()
        for role in TABLES
    )
    assert all(
        repeated.inputs[role].read_bytes() == context.inputs[role].read_bytes()
        for role in ("mean", "motion", "rp")
    )


def test_series_are_invariant_to_voxel_order(study, run_extraction, tmp_path):
    times = np.arange(20) / 10
    expected = read_series(run_extraction(study[1], {"SliceTiming": times.tolist()}))
    orders = {
        "bold/0": [[1, -1], [2, 1], [0, -1]],
        "atlas": [[0, -1], [1, -1], [2, 1]],
        "mapping": [[2, 1], [0, -1], [1, 1]],
    }
    changes = {
        role: lambda image, order=order: image.as_reoriented(np.array(order))
        for role, order in orders.items()
    }
    context = run_extraction(
        write_modified_inputs(study[1], tmp_path, changes),
        {"SliceTiming": times.tolist(), "SliceEncodingDirection": "i-"},
    )
    pd.testing.assert_frame_equal(read_series(context), expected, rtol=1e-6)
    reversed_order = read_series(run_extraction(study[1], {"SliceTiming": times[::-1].tolist()}))
    downwards = run_extraction(
        study[1], {"SliceTiming": times[::-1].tolist(), "SliceEncodingDirection": "k-"}
    )
    pd.testing.assert_frame_equal(read_series(downwards), expected)
    assert abs(reversed_order - expected)["left"].max() > 1 and context.scan_metadata["slice_timing"]


def test_slice_axis_defaults_to_header_slice_dim(study, run_extraction, tmp_path):
    def move_slice_axis_first(image):
        image = image.as_reoriented(np.array([[1, 1], [2, 1], [0, 1]]))
        image.header.set_dim_info(slice=0)
        return image

    sidecar = {"SliceTiming": (np.arange(20) / 10).tolist()}
    context = run_extraction(
        write_modified_inputs(study[1], tmp_path, {"bold/0": move_slice_axis_first}), sidecar
    )
    pd.testing.assert_frame_equal(
        read_series(context), read_series(run_extraction(study[1], sidecar)), rtol=1e-6
    )


def test_node_keeps_name_of_relative_symlink(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "SHA256-key").write_bytes(nib.Nifti1Image(np.ones((5, 5, 5)), np.eye(4)).to_bytes())
    (tmp_path / "annexed.nii").symlink_to("SHA256-key")
    node = Node(Smooth(in_files="annexed.nii", fwhm=0), "smooth", base_dir=tmp_path)
    assert nib.load(node.run().outputs.smoothed_file).get_fdata().sum() == 125


def test_series_are_invariant_to_oblique_header(study, run_extraction, tmp_path):
    tilt = make_rigid_transform(np.array([30.0, -8, 12]), np.array([0.4, 0.1, -0.2]), np.zeros(3))
    changes = {
        "bold/0": lambda image: nib.Nifti1Image(np.asarray(image.dataobj), tilt @ image.affine),
        "mapping": lambda image: nib.Nifti1Image(apply_affine(tilt, POINTS), image.affine),
    }
    oblique = run_extraction(write_modified_inputs(study[1], tmp_path, changes))
    axis_aligned = run_extraction(study[1])
    pd.testing.assert_frame_equal(read_series(oblique), read_series(axis_aligned), rtol=1e-4)


@pytest.mark.parametrize(("shift", "verdict"), [(0, "passed"), (20, "failed")])
def test_preprocessed_run_is_checked_against_template_space(study, run_step, shift, verdict, tmp_path):
    head = heads.simulate_scan(heads.HUMAN, np.zeros((1, 6)), np.random.default_rng(0), 4).image
    moved = nib.Nifti1Image(np.asarray(head.dataobj), from_matvec(np.eye(3), [0, shift, 0]) @ head.affine)
    inputs = write_modified_inputs(study[1], tmp_path, {"bold/0": lambda _: moved})
    del inputs["mapping"]
    context = run_step("extract", SETTINGS, inputs, TABLES | {"overlay": "o.png"})
    assert context.scan_metadata["registration"]["functional"]["verdict"] == verdict
    assert context.scan_metadata["mean_fd"] is None


def test_tenfold_rat_header_gives_same_series_and_motion(study, run_extraction, tmp_path):
    def make_rescaler(factor):
        return lambda image: nib.Nifti1Image(
            np.asarray(image.dataobj), np.diag([factor, factor, factor, 1]) @ image.affine
        )

    space = {
        "atlas": make_rescaler(0.1),
        "mapping": lambda image: make_rescaler(0.1)(nib.Nifti1Image(POINTS / 10, GRID[1])),
    }
    inputs = write_modified_inputs(study[1], tmp_path, space) | {"template": tmp_path}
    rat = {"species": "rat", "fwhm": 0.6, "head_radius": 5}
    tenfold = run_extraction(inputs, **rat)
    true = run_extraction(write_modified_inputs(inputs, tmp_path, {"bold/0": make_rescaler(0.1)}), **rat)
    pd.testing.assert_frame_equal(read_series(tenfold), read_series(true), rtol=1e-4)
    assert tenfold.scan_metadata["mean_fd"] == pytest.approx(true.scan_metadata["mean_fd"], rel=0.02)
    assert tenfold.scan_metadata["mean_fd"] == pytest.approx(
        run_extraction(study[1]).scan_metadata["mean_fd"] / 10, rel=0.02
    )
    assert len(tenfold.scan_metadata["notes"]) == 1 and true.scan_metadata["notes"] == []


def test_template_images_match_series_and_round_trip(study, run_extraction, run_step, tmp_path):
    context = run_extraction(study[1])
    weights = np.where(np.arange(VOLUMES) < 2, 0, SIGNAL - SIGNAL[2:].mean())
    weights /= weights @ SIGNAL
    write_table(tmp_path / "weights.tsv", pd.DataFrame({"up": weights, "down": -weights}), digits=15)
    outputs = {"bold_image": "bold.nii.gz", "contrast_image": "contrast.nii.gz"}
    images = run_step(
        "images",
        IMAGE_SETTINGS | {"bold": True, "contrast": True},
        context.inputs | {"weights": tmp_path / "weights.tsv"},
        outputs,
    )
    masker = NiftiLabelsMasker(study[1]["atlas"], standardize=None)
    expected = read_series(context).to_numpy()[:, :2]
    np.testing.assert_allclose(
        masker.fit_transform(images.prepare_output("bold_image"))[:, :2], expected, rtol=1e-5
    )

    contrast, atlas = (
        nib.load(file).get_fdata() for file in (images.prepare_output("contrast_image"), study[1]["atlas"])
    )
    betas = 100 * weights @ expected / expected[2:].mean(0)
    np.testing.assert_allclose(ndimage.mean(contrast[..., 0], atlas, [1, 2]), betas, atol=0.02)
    assert betas[0] == pytest.approx(3, abs=0.3) and np.isnan(contrast[atlas == 3]).all()
    np.testing.assert_array_equal(contrast[..., 1], -contrast[..., 0])

    inputs = {role: study[1][role] for role in ("atlas", "template", "region_table")}
    inputs |= {"bold/0": images.prepare_output("bold_image"), "confounds": context.inputs["rp"]}
    repeated = run_step(
        "extract", SETTINGS | {"fwhm": 0, "non_steady": "auto"}, inputs, TABLES | {"overlay": "o.png"}
    )
    pd.testing.assert_frame_equal(read_series(repeated), read_series(context), rtol=1e-5)
    assert (
        repeated.scan_metadata["non_steady"] == 2
        and repeated.scan_metadata["mean_fd"] > 0
        and repeated.prepare_output("overlay").exists()
    )

    np.savetxt(tmp_path / "rp_short.txt", np.loadtxt(context.inputs["rp"])[3:])
    with pytest.raises(ScanError, match=r"37 rows.* 40 volumes"):
        run_step("extract", SETTINGS, inputs | {"confounds": tmp_path / "rp_short.txt"}, TABLES)


def test_scan_outside_atlas_is_excluded(study, run_extraction, tmp_path):
    outside_atlas = {"mapping": lambda image: nib.Nifti1Image(POINTS + 500, image.affine)}
    with pytest.raises(ScanError, match="covers no region"):
        run_extraction(write_modified_inputs(study[1], tmp_path, outside_atlas))


def test_interfaces_connect_in_nipype_workflow(study, run_extraction, tmp_path):
    inputs = study[1]
    gaps = {"atlas": lambda image: nib.Nifti1Image(image.get_fdata() ** 2 * 10, image.affine)}
    (tmp_path / "labels.csv").write_text(
        "index,name\n90,above the scan\n0,background\n40,right\n55,unused\n10,left\n"
    )
    run = {"in_files": inputs["bold/0"], "repetition_time": 2}
    realign, smooth = Node(Realign(**run, write_realigned=True), "realign"), Node(Smooth(fwhm=8), "smooth")
    atlas = {
        "atlas_file": write_modified_inputs(inputs, tmp_path, gaps)["atlas"],
        "labels_file": tmp_path / "labels.csv",
    }
    extract = Node(
        AtlasExtract(**run, **atlas, mapping_file=inputs["mapping"], fwhm=6, head_radius=50), "extract"
    )
    workflow = Workflow("mine", base_dir=str(tmp_path))
    workflow.config["execution"]["crashdump_dir"] = str(tmp_path)
    workflow.connect(realign, "realigned_file", smooth, "in_files")
    workflow.connect([(realign, extract, [("motion_file", "motion_file"), ("mean_image", "mean_image")])])
    results = {node.name: node.result.outputs for node in workflow.run().nodes}
    pd.testing.assert_frame_equal(
        read_table(results["extract"].regions_file), read_series(run_extraction(inputs)), rtol=1e-6
    )
    smoothed = nib.load(results["smooth"].smoothed_file)
    assert smoothed.shape == study[0].image.shape and smoothed.header.get_zooms() == (6, 6, 7, 2)
