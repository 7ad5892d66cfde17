import nibabel as nib
import numpy as np
import pytest

from boldgraph.cli.check import check_study
from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError


def write_series_study(root, subjects=16):
    (root / "timeseries").mkdir()
    random = np.random.default_rng(0)
    for subject in range(subjects):
        values = random.normal(size=(30 + subject, 3))
        np.savetxt(root / f"timeseries/{subject}.csv", values, delimiter=",", header="V1,M1,S1", comments="")
    rows = [f"{subject},{('sham', 'lesion')[subject % 2]}" for subject in range(subjects + 1)]
    (root / "participants.csv").write_text("\n".join(["id,group", *rows, ""]))


def test_check_prints_summary_and_exclusions(tmp_path, capsys):
    write_series_study(tmp_path)
    broken = tmp_path / "timeseries/3.csv"
    broken.write_text(broken.read_text()[:-40])
    before = sorted(tmp_path.rglob("*"))
    check_study(resolve_config({"input": tmp_path}))
    printed = capsys.readouterr().out
    expected = [
        "region series",
        "sham (8) and lesion (8); the control is sham",
        "30 to 45 volumes",
        "3: V1, M1 and S1",
    ]
    expected += ["sub-16: It has no scan", "3.csv looks truncated", "No problems found"]
    assert [text for text in expected if text not in printed] == []
    assert sorted(tmp_path.rglob("*")) == before


def test_series_that_a_run_would_exclude_for_their_regions_are_listed(tmp_path, capsys):
    write_series_study(tmp_path)
    for subject, header in {1: "V1,M1,CA1", 2: "v1,m1,s1", 3: "V1,M1,CA1"}.items():
        path = tmp_path / f"timeseries/{subject}.csv"
        path.write_text(path.read_text().replace("V1,M1,S1", header))
    check_study(resolve_config({"input": tmp_path, "quality": {"exclude": {"3": "woke up"}}}))
    exclusions = capsys.readouterr().out.partition("Excluded\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split(":")[0].strip() for line in exclusions] == ["sub-16", "sub-3", "sub-1"]
    assert "woke up" in exclusions[1]
    assert "it has CA1, but not S1" in exclusions[2]


def test_content_errors_are_reported_with_discovery_errors(tmp_path):
    write_series_study(tmp_path)
    (tmp_path / "events.tsv").write_text("onset\tduration\ttrial_type\n2\t4\tlight\n")
    (tmp_path / "priors.tsv").write_text("source\ttarget\tkind\nV1\tM11\trequired\n")
    settings = {"input": tmp_path, "glm": {"contrast": "ligth"}, "dag": {"priors": tmp_path / "priors.tsv"}}
    with pytest.raises(InputError, match=r"(?s)3 problems.*repetition_time.*ligth.*priors\.tsv.*M11"):
        check_study(resolve_config(settings))


def test_three_groups_require_a_pair_only_for_classification(tmp_path, capsys):
    write_series_study(tmp_path, 24)
    rows = [f"{subject},{('sham', 'lesion', 'drug')[subject % 3]}\n" for subject in range(24)]
    (tmp_path / "participants.csv").write_text("".join(["id,group\n", *rows]))
    check_study(resolve_config({"input": tmp_path}))
    assert "The classifier was skipped" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"Name two in groups\.compare"):
        check_study(resolve_config({"input": tmp_path, "analyses": ["classification"]}))
    check_study(resolve_config({"input": tmp_path, "analyses": ["dag"]}))
    check_study(resolve_config({"input": tmp_path, "groups": {"compare": ["sham", "drug"]}}))


def test_a_study_without_a_readable_scan_is_a_problem(tmp_path):
    write_series_study(tmp_path)
    for path in tmp_path.glob("timeseries/*"):
        np.savetxt(path, np.loadtxt(path, delimiter=",", skiprows=1).T)
    with pytest.raises(InputError, match="may be transposed"):
        check_study(resolve_config({"input": tmp_path}))


def test_regions_are_named_as_a_run_names_them(tmp_path, capsys):
    affine = np.diag([20.0, 20, 20, 1])
    (tmp_path / "study/contrasts").mkdir(parents=True)
    for name in ("atlas.nii", "study/contrasts/1.nii"):
        nib.save(
            nib.Nifti1Image(np.arange(512, dtype=np.int16).reshape(8, 8, 8) // 200, affine), tmp_path / name
        )
    (tmp_path / "priors.csv").write_text("source,target,kind\nlabel 1,label 3,required\n")
    settings = {"atlas": {"image": tmp_path / "atlas.nii"}, "dag": {"priors": tmp_path / "priors.csv"}}
    with pytest.raises(InputError, match="unknown region, 'label 3'"):
        check_study(resolve_config({"input": tmp_path / "study"} | settings))
    assert "2: label 1 and label 2" in capsys.readouterr().out


def test_single_volume_run_is_rejected(tmp_path):
    image = nib.Nifti1Image(np.ones((8, 8, 8), np.int16), np.diag([20.0, 20, 20, 1]))
    (tmp_path / "sub-01/func").mkdir(parents=True)
    for name in ("atlas.nii", "sub-01/func/sub-01_bold.nii"):
        nib.save(image, tmp_path / name)
    with pytest.raises(InputError, match="no time series"):
        check_study(resolve_config({"input": tmp_path, "atlas": {"image": tmp_path / "atlas.nii"}}))


def test_truncated_images_and_short_confounds_are_found(tmp_path, capsys):
    affine, random = np.diag([20.0, 20, 20, 1]), np.random.default_rng(0)
    nib.save(
        nib.Nifti1Image(np.arange(512, dtype=np.int16).reshape(8, 8, 8) // 200, affine),
        tmp_path / "atlas.nii",
    )
    for subject, (ending, rows) in enumerate(
        [(".nii", 9), (".nii.gz", 9), (".nii", 9), (".nii.gz", 9), (".nii", 7)]
    ):
        directory = tmp_path / f"study/s{subject}"
        directory.mkdir(parents=True)
        image = directory / f"wrun{ending}"
        nib.save(nib.Nifti1Image(random.normal(size=(8, 8, 8, 9)), affine), image)
        np.savetxt(directory / "rp_run.txt", np.zeros((rows, 6)))
        if subject in (2, 3):
            image.write_bytes(image.read_bytes()[:-3000])
    references = {key: {"image": tmp_path / "atlas.nii"} for key in ("atlas", "template")}
    check_study(resolve_config({"input": tmp_path / "study", "repetition_time": 2} | references))
    exclusions = capsys.readouterr().out.partition("Excluded\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split(":")[0].strip() for line in exclusions] == ["sub-s2", "sub-s3", "sub-s4"]
    assert "7 rows, but the series has 9 volumes" in exclusions[2]


def test_check_states_the_design_and_terms_that_are_not_testable(tmp_path, capsys):
    write_series_study(tmp_path)
    rows = [f"{subject},{('sham,Oslo', 'lesion,Rome')[subject % 2]}\n" for subject in range(16)]
    (tmp_path / "participants.csv").write_text("".join(["id,group,site\n", *rows]))
    check_study(resolve_config({"input": tmp_path}))
    design = capsys.readouterr().out.partition("Design\n")[2]
    assert "16 subjects with 16 scans; formula: group." in design
    assert "not testable. group and site cannot be separated" in design


def test_cohort_past_the_size_limit_is_a_problem(tmp_path, monkeypatch):
    write_series_study(tmp_path)
    monkeypatch.setattr("boldgraph.classify.features.MAX_CORRELATION_COUNT", 1000)
    with pytest.raises(InputError, match="16 subjects with 4 windows of 3 regions are too many"):
        check_study(resolve_config({"input": tmp_path}))
    check_study(resolve_config({"input": tmp_path, "analyses": ["dag"]}))
