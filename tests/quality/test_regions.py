import numpy as np
import pytest
from scipy.io import savemat

from boldgraph.quality.regions import match_regions
from boldgraph.quality.scans import QualityLimits, ScanRecord


@pytest.mark.parametrize("value", [0.0, 5.5, np.nan])
def test_region_is_dropped_or_nan_by_missing_fraction(study, value):
    study.series["sub-01"][["A", "B"]] = study.series["sub-02"]["B"] = value
    result = study.run_steps()
    assert not result.excluded and result.series.regions == list("ACDEFGHIJ")
    assert result.series.dropped == ["B"]
    is_missing = np.array([np.isnan(run) for (run,) in result.series.runs])
    assert is_missing[0, :, 0].all() and is_missing.sum() == 80
    assert result.quality["regions"] == {
        "analysed": 9,
        "dropped": [{"region": "B", "subjects": 2}],
        "missing": [{"region": "A", "subjects": 1}],
    }


def test_missing_regions_are_relative_to_study_coverage(study):
    for series in study.series.values():
        series[list("ABCD")] = 0.0
    study.series["sub-05"][["E", "F"]] = np.nan
    result = study.run_steps()
    assert list(result.excluded) == ["sub-05"] and "2 of the study's 6 regions" in result.excluded["sub-05"]
    assert result.series.regions == list("EFGHIJ")


def test_region_missing_in_one_run_is_missing_in_subject(study):
    study.series["sub-01_run-1"], study.series["sub-01_run-2"] = (
        study.series.pop("sub-01"),
        study.sample_noise(),
    )
    study.series["sub-01_run-2"]["C"] = 0.0
    assert [np.isnan(run).all(axis=0).nonzero()[0].tolist() for run in study.run_steps().series.runs[0]] == [
        [2],
        [2],
    ]


def test_cohort_is_invariant_to_format_order_and_case(study):
    expected = study.run_steps().analysis_input_bytes
    tables = study.series.copy()
    writers = {
        "sub-01.tsv": lambda table, path: table.iloc[:, ::-1].to_csv(path, sep="\t", index=False),
        "sub-02.csv": lambda table, path: table.rename(columns=str.lower).to_csv(path),
        "sub-03.1D": lambda table, path: np.savetxt(path, table, "%.4f", "\t", header="\t".join(table)),
        "sub-04.txt": lambda table, path: np.savetxt(path, table, "%.4f"),
        "sub-05.npy": lambda table, path: np.save(path, table),
        "sub-06.mat": lambda table, path: savemat(path, {"series": table.to_numpy()}),
    }
    for names in (list(writers)[:3], list(writers)[1:]):
        study.series, study.files = tables.copy(), {}
        for name in names:
            table = study.series.pop(name[:6])
            study.files[f"timeseries/{name}"] = lambda path, table=table, name=name: writers[name](
                table, path
            )
        assert study.run_steps().analysis_input_bytes == expected


def test_ambiguous_headerless_file_is_excluded(study):
    study.files["timeseries/sub-02.tsv"] = lambda path: np.savetxt(path, study.sample_noise().iloc[:, 1:])
    assert "9 unnamed columns" in study.run_steps(quality={"include": ["sub-02"]}).excluded["sub-02"]
    study.files["timeseries/sub-02.tsv"] = lambda path: np.savetxt(path, study.sample_noise())
    study.series["sub-03"] = study.series["sub-03"].iloc[:, ::-1]
    assert "10 unnamed columns" in study.run_steps().excluded["sub-02"]


def test_unknown_region_names_exclude_scan(study):
    study.series["sub-01"] = study.series["sub-01"].rename(columns={"C": "Amygdla"})
    study.series["sub-02"] = study.series["sub-02"].drop(columns="D")
    study.series["sub-03"] = study.series["sub-03"].assign(csf=study.sample_noise()["A"])
    result = study.run_steps()
    assert list(result.excluded) == ["sub-01"] and "has Amygdla, but not C" in result.excluded["sub-01"]
    assert result.series.regions == list("ABCDEFGHIJ")
    assert result.quality["regions"]["missing"] == [{"region": "D", "subjects": 1}]
    assert any("sub-03" in note and "csf" in note for note in result.quality["notes"])


def test_regions_follow_majority_and_atlas_order():
    headers = ["AB", "AB", "BCA", "CAB", "ACB"]
    scans = [ScanRecord("s", "s", regions=list(names), series=np.ones((2, len(names)))) for names in headers]
    assert match_regions(scans, QualityLimits(1, 1, 0.5), list("CBA")) == list("CBA")


def test_excluded_scans_do_not_affect_study_coverage():
    series = [[[1, 1, 1]]] * 2 + [[[1, 1, np.nan]]] * 4
    scans = [ScanRecord("s", "s", regions=list("ABC"), series=np.array(values)) for values in series]
    for scan in scans[3:]:
        scan.blocking_reason = "It moved."
    match_regions(scans, QualityLimits(1, 1, 0.25), [])
    assert [scan.included for scan in scans[:3]] == [True, True, False]


def test_keep_regions_takes_union_without_exclusions(study):
    study.series["sub-01"] = study.series["sub-01"].rename(columns={"C": "K"})
    study.series["sub-02"][list("ABCD")] = 0.0
    study.cohort_settings = {"keep_regions": True}
    result = study.run_steps()
    assert not result.excluded and sorted(result.series.regions) == list("ABCDEFGHIJK")
    assert [np.isnan(run[0]).sum() for (run,) in result.series.runs[:3]] == [1, 5, 1]
