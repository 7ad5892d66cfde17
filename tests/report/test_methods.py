import re

import pandas as pd

from boldgraph.config.loading import resolve_config
from boldgraph.report import citations
from boldgraph.report.methods import build_methods
from boldgraph.report.report_data import ReportData
from boldgraph.report.results import StageResults
from boldgraph.report.study_page import render_study_page


def make_raw_report_data(output, verdict="passed"):
    """Return the twelve subjects of `output` as raw scans, three of them without an anatomical image."""
    group = output / "group"
    cohort = StageResults(
        {"summary.json": group / "quality.json"} | {file.name: file for file in group.glob("*.tsv")}
    )
    scans = cohort["scans"]
    scans["registration"] = pd.Series(["passed"] * 11 + [verdict])
    check = {"verdict": "passed", "warp": "full"}
    scan_metadata = {
        name: {
            "registration": {"functional": check | {"warp": "none"}}
            | ({"anatomy": check} if index > 2 else {}),
            "non_steady": index % 3,
            "slice_timing": "to the middle",
            "unwarp": None,
            "mean_fd": 0.1,
            "denoise": {
                "detrend": True,
                "regressors": ["trans_x", "rot_x"],
                "band": [0.01, 0.1],
                "censor": None,
            },
            "kept_volumes": 60 - index % 3,
            "degrees_of_freedom": 20,
        }
        for index, name in enumerate(scans["scan"])
    }
    record = {
        "step": "describe",
        "settings": {"config": resolve_config({"species": "human"}).model_dump(mode="json")},
        "code": "0",
        "outputs": {},
    }
    record["versions"] = {"boldgraph": "0.1.0", "python": "3.11.2", "nipype": "1.11.0"}
    return ReportData("raw", cohort, None, None, scan_metadata, [record])


def test_methods_describe_applied_steps_with_scan_counts(full_report):
    text = citations.format_markdown(build_methods(make_raw_report_data(full_report)))
    for part in (
        "Dummy scans (1 to 2 non-steady-state volumes) were dropped in 8 of 12 scans.",
        "Slice timing was corrected.",
        "and a nonlinear warp, maximising local correlation in 9 of 12 scans",
        "MNI152 template by an affine transform, maximising local correlation in 3 of 12 scans",
        "6 mm FWHM",
        "a linear trend, 2 motion regressors and frequencies outside 0.01 to 0.1 Hz",
        "58 to 60 volumes",
        "nipype 1.11.0",
    ):
        assert part in text
    for absent in ("susceptibility", "distortion", "censored", "general linear", "andersson", "gong2023"):
        assert absent not in text


def test_bibliography_contains_exactly_the_cited_entries(full_report):
    text, bibliography = (
        (full_report / "report" / name).read_text("utf-8") for name in ("methods.md", "references.bib")
    )
    cited = set(re.findall(r"@(\w+)", text))
    assert cited == set(re.findall(r"^@\w+\{(\w+),", bibliography, re.MULTILINE)) >= {"gong2023", "zhang2022"}
    assert citations.format_reference("rubinov2010").startswith(
        "Rubinov, M.; Sporns, O. (2010). Complex network"
    )


def test_unverified_registration_precedes_summaries(full_report):
    report_data = make_raw_report_data(full_report, "unverified")
    page = render_study_page(
        report_data, dict.fromkeys(report_data.scan_metadata, "scan.html"), {}, {"sub-12": "data:overlay"}
    ).decode()
    assert page.index("data:overlay") < page.index('class="summaries"')
    passed = render_study_page(
        make_raw_report_data(full_report), dict.fromkeys(report_data.scan_metadata, "scan.html"), {}, {}
    ).decode()
    assert "Look at the registration" in page and "Look at the registration" not in passed
