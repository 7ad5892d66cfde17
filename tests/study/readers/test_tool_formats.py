"""Confounds, label tables and series as other tools write them."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from boldgraph.errors import InputError
from boldgraph.preprocess.registration.atlas import convert_to_labels, number_regions
from boldgraph.preprocess.registration.label_check import check_label_table
from boldgraph.preprocess.regression.strategies import (
    MOTION_COLUMNS,
    DenoisingStrategy,
    build_nuisance_regressors,
)
from boldgraph.study.readers.confounds import read_confounds
from boldgraph.study.readers.labels import read_labels
from boldgraph.study.readers.series import read_series

MOTION = np.random.default_rng(0).normal(size=(50, 6)) * np.repeat([0.02, 0.0003], 3)
AFNI_MOTION = np.hstack([np.degrees(MOTION[:, [5, 3, 4]]), MOTION[:, [2, 0, 1]]])


@pytest.mark.parametrize(
    ("name", "values", "header"),
    [
        ("dfile_rall.1D", AFNI_MOTION, ""),
        ("dfile.txt", np.column_stack([np.arange(50), AFNI_MOTION, np.ones((50, 2))]), ""),
        ("motion.txt", AFNI_MOTION, "roll pitch yaw dS dL dP"),
    ],
)
def test_afni_motion_is_converted(tmp_path, name, values, header):
    np.savetxt(tmp_path / name, values, header=header)
    np.testing.assert_allclose(read_confounds(tmp_path / name)[MOTION_COLUMNS], MOTION)


def test_ambiguous_motion_names_the_remedy(tmp_path):
    np.savetxt(tmp_path / "motion.txt", AFNI_MOTION)
    with pytest.raises(InputError, match=r"\.1D if it is AFNI's"):
        read_confounds(tmp_path / "motion.txt")
    names = ["mov1", "mov2", "mov3", "rot1", "rot2", "rot3"]
    pd.DataFrame(AFNI_MOTION, columns=names).assign(WM_signal=1.5).to_csv(tmp_path / "rabies.csv")
    with pytest.raises(InputError, match="these values fit both"):
        read_confounds(tmp_path / "rabies.csv")


def test_acompcor_uses_combined_mask_and_cosines(write_file):
    masks = {f"a_comp_cor_{index:02}": ("CSF", "WM", "combined")[index // 6] for index in range(18)}
    columns = [*MOTION_COLUMNS, *masks, "cosine00"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 25)), columns=columns)
    write_file("confounds.json", {name: {"Mask": mask} for name, mask in masks.items()})
    confounds = read_confounds(write_file("confounds.tsv", table.to_csv(sep="\t", index=False)))
    kinds = DenoisingStrategy.from_name("acompcor", band=[]).regressors
    regressors = np.column_stack(list(build_nuisance_regressors(confounds, kinds).values()))
    np.testing.assert_array_equal(regressors[:, 6:], table[[*list(masks)[12:17], "cosine00"]])
    assert "cosines" not in DenoisingStrategy.from_name("acompcor").regressors  # the band includes them


@pytest.mark.parametrize(("atlas_type", "first_value"), [("Probabilistic", 2), ("Label", 1)])
def test_fsl_xml_labels(write_file, atlas_type, first_value):
    entries = '<label index="1" x="4">Frontal Pole</label><label index="2" x="5">Insula</label>'
    xml = f"<atlas><header><type>{atlas_type}</type></header><data>{entries}</data></atlas>"
    assert read_labels(write_file("a.xml", xml)) == {first_value: "Frontal Pole", first_value + 1: "Insula"}
    with pytest.raises(InputError, match="not valid XML"):
        read_labels(write_file("a.xml", xml[:-9]))


def test_fsleyes_lookup_table(write_file):
    path = write_file("a.lut", "1 0.47 0.07 0.51 LH_Vis_1\n2 0 1 0.52 Area 17\n")
    assert read_labels(path) == {1: "LH_Vis_1", 2: "Area 17"}


def test_rat_label_tables(test_data_directory):
    directory = test_data_directory / "rat_label_tables"
    waxholm = read_labels(directory / "WHS_SD_rat_atlas_v4.label", [1, 3, 5])
    assert (waxholm[3], waxholm[5], len(waxholm)) == ("Subthalamic nucleus", "Cerebellum, unspecified", 222)
    sigma = read_labels(directory / "SIGMA_InVivo_Anatomical_Brain_Atlas_ListOfStructures.csv", [71, 72])
    assert (sigma[71], sigma[72]) == ("Cornu Ammonis 1-L", "Cornu Ammonis 1-R")


@pytest.mark.parametrize(
    ("indices", "values"), [([0, 1, 3], [1, 2, 3, 4]), ([0, 1, 2], [1, 2, 3, 4]), ([0, 1, 2, 3], [1, 2, 3])]
)
def test_table_counting_from_zero_is_rejected(write_file, indices, values):
    names = ["Precentral_L", "Precentral_R", "Insula_L", "Insula_R"]
    path = write_file("a.csv", "index,name\n" + "".join(f"{index},{names[index]}\n" for index in indices))
    with pytest.raises(InputError, match="counts its regions from 0"):
        read_labels(path, values)


def test_label_table_is_checked_against_hemispheres(test_data_directory):
    def check_atlas(image_name, table_name, keep=lambda labels: labels):
        image = nib.load(test_data_directory / "atlases" / image_name)
        labels = keep(convert_to_labels(np.asanyarray(image.dataobj)))
        names = read_labels(test_data_directory / "atlases" / table_name, np.unique(labels).tolist())
        return check_label_table(number_regions(labels, image.affine, names)[1], names)

    aal = ("aal116/aal116_3mm_spmcodes.nii.gz", "aal116/labels.tsv")
    assert check_atlas(*aal) == []
    assert check_atlas("sigma_rat/sigma_anat_atlas.nii.gz", "sigma_rat/sigma_anat_labels.tsv") == []
    (note,) = check_atlas(*aal, lambda labels: labels * (labels < 9000))
    assert note.startswith("26 of the label table's 116 names")
    with pytest.raises(InputError, match="116 names for 59 labels"):
        check_atlas("sigma_rat/sigma_epi_atlas.nii.gz", aal[1])


def test_conn_roi_file(tmp_path):
    rng = np.random.default_rng(0)
    widths = {
        "Grey Matter": 1,
        "CSF": 16,
        "atlas.FP r": 1,
        "atlas.FP l": 1,
        "realignment": 6,
        "Effect of rest": 1,
    }
    cells = np.empty((1, len(widths)), object)
    cells[0] = [rng.normal(size=(30, width)) for width in widths.values()]
    savemat(tmp_path / "roi.mat", {"data": cells, "names": np.array([list(widths)], object)})
    expected = pd.DataFrame(np.hstack(list(cells[0, 2:4])), columns=["atlas.FP r", "atlas.FP l"])
    pd.testing.assert_frame_equal(read_series(tmp_path / "roi.mat"), expected)


def test_parcellated_cifti(test_data_directory, write_file, load_test_study):
    content = next(test_data_directory.glob("pipeline_outputs/cifti/*.ptseries.nii")).read_bytes()
    path = write_file("study/timeseries/sub-01_run-2.ptseries.nii", content)
    image, series = nib.load(path), read_series(path)
    np.testing.assert_array_equal(series, image.get_fdata())
    assert list(series) == list(image.header.get_axis(1).name)
    assert [scan.name for scan in load_test_study().scans] == ["sub-01_run-2"]
    with pytest.raises(InputError, match="truncated"):
        read_series(write_file("cut.ptseries.nii", content[:2000]))
