"""The steps template, atlas, normalise and coregister, from files to files."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from PIL import Image
from scipy import ndimage

from boldgraph.errors import InputError, ScanError
from boldgraph.interfaces.registration_files import write_template
from boldgraph.io.nifti import save_image
from boldgraph.io.tsv import read_table
from boldgraph.simulate.raw import Phantom
from boldgraph.study.bundled_template import find_bundled_template

HUMAN = {"species": "human"}
BUNDLED = {f"bundled/{role}": path for role, path in find_bundled_template().items()}
ATLAS = {"atlas": "atlas.nii.gz", "regions": "regions.tsv"}
NORMALISE = {"normalisation": "normalisation.npz", "overlay": "overlay.png"}
COREGISTER = {"mapping": "mapping.nii.gz", "overlay": "overlay.png"}
SETTINGS = HUMAN | {"contrast": "T1w", "warp": "stiff"}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    write_template(directory, {}, "human")
    return directory


@pytest.fixture(scope="module")
def scan():
    return Phantom.human(2).scan(np.zeros((1, 2)), seed=3)


def write_image(path, test_data_directory, affine):
    save_image(path, nib.Nifti1Image(test_data_directory, affine))
    return path


def write_cube_atlas(tmp_path, values, dtype=np.float32, shift=0):
    """Write an atlas of 4 mm voxels with a cube for each of `values`, from left to right."""
    test_data_directory = np.zeros((40, 40, 40), dtype)
    for index, value in enumerate(values):
        test_data_directory[12 + 4 * index : 14 + 4 * index, 18:20, 22:24] = value
    affine = nib.affines.from_matvec(4 * np.eye(3), [-80 + shift, -90, -70])
    return write_image(tmp_path / "atlas.nii.gz", test_data_directory, affine)


def compute_mapping_error(context, scan, template):
    """Return the mapping's RMS error in mm over the brain, relative to the ground truth."""
    mapping, mask = nib.load(context.prepare_output("mapping")), nib.load(template / "mask.nii.gz")
    points = apply_affine(mask.affine, np.argwhere(mask.get_fdata())[::17])
    voxels = apply_affine(np.linalg.inv(mapping.affine), points).T
    assert voxels.min() > 4 and (voxels.max(axis=1) < np.array(mapping.shape[:3]) - 5).all()
    positions = [
        ndimage.map_coordinates(mapping.get_fdata()[..., axis], voxels, order=1) for axis in range(3)
    ]
    return np.sqrt(
        ((scan.to_template.transform_points(np.transpose(positions)) - points) ** 2).sum(axis=1).mean()
    )


def test_default_template_has_mask_and_deep_tissue_maps(template):
    images = {name: nib.load(template / f"{name}.nii.gz") for name in ("template", "mask", "wm", "csf")}
    assert len({image.shape for image in images.values()}) == 1

    def get_value(name, point):
        voxel = apply_affine(np.linalg.inv(images[name].affine), point).round().astype(int)
        return images[name].get_fdata()[tuple(voxel)]

    assert get_value("wm", (26, -12, 34)) > 0.9 and get_value("csf", (26, -12, 34)) < 0.1  # centrum semiovale
    assert get_value("csf", (8, 6, 18)) > 0.8  # lateral ventricle
    assert 1800 < images["mask"].get_fdata().sum() * 8 / 1000 < 1950


def test_template_step_reads_bundled_files_from_its_inputs(run_step, template, tmp_path):
    white_matter = nib.load(BUNDLED["bundled/wm"])
    values = np.array(white_matter.dataobj.get_unscaled())
    values[: len(values) // 2] = 0
    inputs = BUNDLED | {"bundled/wm": write_image(tmp_path / "wm.nii", values, white_matter.affine)}
    directory = run_step("template", HUMAN, inputs, {"template": "template/"}).prepare_output("template")
    actual, default = (nib.load(path / "wm.nii.gz").get_fdata().sum() for path in (directory, template))
    assert actual / default == pytest.approx(0.5, abs=0.02)
    assert (directory / "template.nii.gz").read_bytes() == (template / "template.nii.gz").read_bytes()


def test_human_template_is_rejected_for_rat(run_step):
    with pytest.raises(InputError, match=r"MNI152.*rat's has.*template\.image"):
        run_step("template", {"species": "rat"}, BUNDLED, {"template": "template/"})


def test_tenfold_template_and_atlas_are_noted(run_step, template, tmp_path):
    rat = {"species": "rat"}
    first = run_step("template", rat, {"image": template / "template.nii.gz"}, {"template": "template/"})
    second = run_step(
        "atlas",
        rat,
        {"image": write_cube_atlas(tmp_path, [1, 2]), "template": first.prepare_output("template")},
        ATLAS,
    )
    for context, name in ((first, "template"), (second, "atlas")):
        (note,) = context.scan_metadata["notes"]
        assert note.startswith(f"{name}.nii.gz spans") and "divided by ten" in note


def test_whole_head_template_requires_mask(run_step, template, tmp_path):
    brain = nib.load(template / "template.nii.gz")
    scalp = ndimage.binary_dilation(brain.get_fdata() > 0.2, iterations=9)
    inputs = {"image": write_image(tmp_path / "head.nii.gz", brain.get_fdata() + 0.5 * scalp, brain.affine)}
    with pytest.raises(InputError, match=r"head\.nii\.gz.*template\.mask"):
        run_step("template", HUMAN, inputs, {"template": "template/"})

    mask = nib.load(template / "mask.nii.gz")
    flipped = mask.as_reoriented([[1, -1], [0, 1], [2, -1]])
    inputs["mask"] = write_image(tmp_path / "mask.nii", 255 * flipped.get_fdata(), flipped.affine)
    inputs["white_matter"] = write_image(tmp_path / "wm.nii", 100 * mask.get_fdata(), mask.affine)
    directory = run_step("template", HUMAN, inputs, {"template": "template/"}).prepare_output("template")
    assert np.array_equal(nib.load(directory / "mask.nii.gz").get_fdata(), mask.get_fdata())
    assert np.allclose(nib.load(directory / "wm.nii.gz").get_fdata(), mask.get_fdata(), atol=1e-4)
    assert not (directory / "csf.nii.gz").exists()


def test_region_names_are_joined_by_label_value(run_step, template, tmp_path):
    table = tmp_path / "labels.tsv"
    table.write_text("index\tname\n900\tfar\n0\tBackground\n55\tunused\n7\tnear\n20\tmiddle\n")
    inputs = {
        "image": write_cube_atlas(tmp_path, [900, 7.0001, 20, 21]),
        "labels": table,
        "template": template,
    }
    context = run_step("atlas", HUMAN, inputs, ATLAS)
    regions, image = read_table(context.prepare_output("regions")), nib.load(context.prepare_output("atlas"))
    assert regions["region"].tolist() == ["near", "middle", "label 21", "far"]
    assert regions["label"].tolist() == [7, 20, 21, 900]
    assert regions["x"].tolist() == [-14, 2, 18, -30]
    assert regions["voxels"].tolist() == [8] * 4
    assert image.get_fdata()[12:28:4, 18, 22].tolist() == [4, 1, 2, 3]


def test_atlas_without_table_treats_nan_as_background(run_step, tmp_path):
    context = run_step("atlas", HUMAN, {"image": write_cube_atlas(tmp_path, [12, np.nan, 3])}, ATLAS)
    assert read_table(context.prepare_output("regions"))["region"].tolist() == ["label 3", "label 12"]


@pytest.mark.parametrize(
    ("values", "shift", "message"),
    [([1, 2.5], 0, "not labels"), ([0], 0, "no regions"), ([1, 2], 150, "on the template's brain")],
)
def test_invalid_atlas_error_names_the_file(run_step, template, tmp_path, values, shift, message):
    with pytest.raises(InputError, match=rf"atlas\.nii\.gz.*{message}"):
        run_step(
            "atlas",
            HUMAN,
            {"image": write_cube_atlas(tmp_path, values, shift=shift), "template": template},
            ATLAS,
        )


def test_label_table_of_another_atlas_is_rejected(run_step, tmp_path):
    (tmp_path / "labels.csv").write_text("index,name\n1,one\n2,two\n")
    inputs = {"image": write_cube_atlas(tmp_path, [1, 30, 40]), "labels": tmp_path / "labels.csv"}
    with pytest.raises(InputError, match="names only 1 of its 3"):
        run_step("atlas", HUMAN, inputs, ATLAS)


def test_real_atlases_are_accepted_only_for_their_species(run_step, template, test_data_directory, tmp_path):
    aal, sigma = test_data_directory / "atlases/aal116", test_data_directory / "atlases/sigma_rat"
    write_template(tmp_path, {"image": sigma / "sigma_anat_T2w_brain.nii.gz"}, "rat")
    human = {"image": aal / "aal116_3mm_spmcodes.nii.gz", "labels": aal / "labels.tsv"}
    rat = {
        "image": sigma / "sigma_anat_atlas.nii.gz",
        "labels": sigma / "original/SIGMA_InVivo_Anatomical_Brain_Atlas_Labels.txt",
    }
    regions = read_table(
        run_step("atlas", HUMAN, human | {"template": template}, ATLAS).prepare_output("regions")
    )
    assert len(regions) == 116
    assert (regions["x"][regions["region"].str.endswith("_L")] < 0).all()
    context = run_step("atlas", {"species": "rat"}, rat | {"template": tmp_path}, ATLAS)
    assert len(read_table(context.prepare_output("regions"))) == 234

    mouse = {"image": test_data_directory / "atlases/allen_mouse/mouse_atlas.nii.gz"}
    for species, atlas, directory in (
        ("rat", human, tmp_path),
        ("human", rat, template),
        ("rat", mouse, tmp_path),
    ):
        with pytest.raises(InputError, match="atlas's own template"):
            run_step("atlas", {"species": species}, atlas | {"template": directory}, ATLAS)


def test_coregister_maps_template_with_and_without_anatomy(run_step, template, scan, tmp_path):
    anatomy = {"anatomy": write_image(tmp_path / "T1w.nii.gz", scan.anatomy.dataobj, scan.anatomy.affine)}
    mean = {
        "mean": write_image(tmp_path / "mean.nii", scan.bold.dataobj, scan.bold.affine),
        "template": template,
    }
    first = run_step("normalise", SETTINGS | {"warp": "full"}, anatomy | {"template": template}, NORMALISE)
    inputs = mean | anatomy | {"normalisation": first.prepare_output("normalisation")}
    with_anatomy = run_step("coregister", SETTINGS, inputs, COREGISTER, first.scan_metadata)
    without_anatomy = run_step("coregister", SETTINGS | {"contrast": None}, mean, COREGISTER)

    checks = with_anatomy.scan_metadata["registration"]
    assert (checks["anatomy"]["verdict"], checks["functional"]["verdict"]) == ("passed", "passed")
    assert list(without_anatomy.scan_metadata["registration"]) == ["functional"]
    assert with_anatomy.scan_metadata["notes"] == []
    assert compute_mapping_error(with_anatomy, scan, template) < 1.0
    assert compute_mapping_error(without_anatomy, scan, template) < 2.25  # half a functional voxel
    assert Image.open(with_anatomy.prepare_output("overlay")).width > 500
    assert with_anatomy.prepare_output("overlay").stat().st_size < 120_000


def test_normalisation_is_invariant_to_voxel_order(run_step, template, scan, tmp_path):
    contexts = []
    for name, image in (
        ("ras", scan.anatomy),
        ("pil", scan.anatomy.as_reoriented([[2, -1], [0, -1], [1, -1]])),
    ):
        anatomy = write_image(tmp_path / f"{name}.nii", np.asarray(image.dataobj), image.affine)
        contexts.append(
            run_step("normalise", SETTINGS, {"anatomy": anatomy, "template": template}, NORMALISE)
        )
    first, second = (context.prepare_output("normalisation").read_bytes() for context in contexts)
    assert first == second


def test_normalisation_is_deterministic(run_step, template, scan, tmp_path):
    inputs = {"anatomy": write_image(tmp_path / "T1w.nii", scan.anatomy.dataobj, scan.anatomy.affine)}
    first, second = (
        run_step("normalise", SETTINGS, inputs | {"template": template}, NORMALISE) for _ in "12"
    )
    assert first.scan_metadata == second.scan_metadata
    assert all(
        first.prepare_output(role).read_bytes() == second.prepare_output(role).read_bytes()
        for role in NORMALISE
    )


def test_wrong_axis_labels_are_reported(run_step, template, scan, tmp_path):
    supine = nib.affines.from_matvec(np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]))
    inputs = {
        "anatomy": write_image(tmp_path / "T1w.nii", scan.anatomy.dataobj, supine @ scan.anatomy.affine)
    }
    metadata = run_step("normalise", SETTINGS, inputs | {"template": template}, NORMALISE).scan_metadata
    assert metadata["registration"]["anatomy"]["verdict"] == "passed"
    assert "Left and right are unverified" in metadata["notes"][0]


@pytest.mark.parametrize(
    ("shape", "voxel", "level", "message"),
    [((40, 40, 40), 5, 0, "blank"), ((60, 60, 1), 4, 1, "too thin"), ((40, 40, 40), 0.5, 1, "spans 20 mm")],
)
def test_invalid_anatomical_image_excludes_the_scan(
    run_step, template, tmp_path, shape, voxel, level, message
):
    noise = level * np.random.default_rng(0).random(shape)
    inputs = {"anatomy": write_image(tmp_path / "T1w.nii", noise, np.diag([voxel, voxel, voxel, 1.0]))}
    with pytest.raises(ScanError, match=rf"T1w\.nii.*{message}"):
        run_step("normalise", SETTINGS, inputs | {"template": template}, NORMALISE)
