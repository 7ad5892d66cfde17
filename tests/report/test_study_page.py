import json
import re
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from boldgraph.config.loading import resolve_config
from boldgraph.io.tsv import read_table, write_table
from boldgraph.study.discover import load_study
from tests.report.conftest import add_group_effect, make_describe_record
from tests.support import list_tasks, run_tasks


def read_findings(output):
    return json.loads((output / "work/findings.json").read_text())


def read_page(output, name="report.html"):
    return (output / name).read_text(encoding="utf-8")


def read_heading(output):
    return unescape(re.search("<h1>(.*)</h1>", read_page(output))[1])


def test_summaries_report_estimates_with_uncertainty(full_report):
    headline, classification_summary, regions, connections = read_findings(full_report)["answers"]
    assert headline == read_heading(full_report)
    assert (
        headline
        == "The groups are classified above chance, 2 regions carry the difference and 2 connections differ."
    )
    for part in (
        "Yes.",
        "AUC 0.88",
        "0.70 to 0.97",
        "chance 0.56 given age",
        "p = 0.010 (uncorrected)",
        "99 permutations",
        "scan length (AUC 0.71 alone)",
    ):
        assert part in classification_summary
    assert "2 regions: Front_L and Front_R. p = 0.010" in regions
    assert "Front_L → Front_R (stronger in case)" in connections
    assert "Front_R — Top_L" in connections
    assert "The positive class is case." in read_findings(full_report)["notes"]


@pytest.mark.parametrize(
    ("classification", "dag", "headline"),
    [
        ("null", "null", "No significant difference between control and case."),
        (None, "null", "No significant difference between control and case."),
        ("null", "untested", "No significant difference between control and case."),
        ("untested", "untested", "Nothing was tested for significance: the permutations are switched off."),
        ("significant", None, "The groups are classified above chance and 2 regions carry the difference."),
        (
            "null",
            "significant",
            "The classifier is not significantly above chance, no single region is significant and "
            "2 connections differ.",
        ),
        (None, None, "12 of 12 scans are usable; no groups were compared."),
    ],
)
def test_headline_claims_only_significant_results(make_report, classification, dag, headline):
    output = make_report(classification, dag, figures=False)
    assert read_heading(output) == read_findings(output)["answers"][0] == headline
    assert read_page(output).count('class="summary significant"') == 2 * (classification == "significant") + (
        dag == "significant"
    )


def test_headline_names_significant_graph_measure(make_report):
    def add_density_difference(output):
        path = output / "group/dag/summary.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"different_measures": ["density"]}))

    assert read_heading(make_report(None, "null", figures=False, edit_results=add_density_difference)) == (
        "The graphs of control and case differ in density, but no single connection differs significantly."
    )


def test_every_figure_has_svg_and_source_data(full_report):
    figures = {file.stem: file for file in full_report.glob("report/*/*.svg")}
    assert set(figures) >= {
        *(
            "evidence",
            "models",
            "confounds",
            "dynamics",
            "windows",
            "biomarkers",
            "biomarkers_brain",
            "signals",
        ),
        *("graphs_brain", "graphs_circle", "differences", "measures", "hubs", "penalties"),
    }
    assert set(re.findall(r'id="figure-(\w+)"', read_page(full_report))) == set(figures)
    for file in figures.values():
        assert len(read_table(file.with_suffix(".tsv")))
    plotted_edges = read_table(figures["graphs_circle"].with_suffix(".tsv"))
    assert plotted_edges.groupby("panel", sort=False).size().tolist() == [
        6,
        6,
        2,
    ]  # without the unstable edge


def test_every_link_resolves(full_report):
    for name in ("report.html", "sub-01/sub-01.html"):
        for link in re.findall(r'<a [^>]*href="([^"]*)"', read_page(full_report, name)):
            path, _, anchor = link.partition("#")
            target = (full_report / name).parent / path if path else full_report / name
            assert target.is_file(), link
            assert anchor in ("", "top") or f'id="{anchor}"' in target.read_text(encoding="utf-8")


def test_report_is_byte_reproducible(make_report, full_report):
    second_report = make_report("significant", "significant", atlas=True)
    for file in [*second_report.glob("report/**/*.*"), *second_report.glob("**/*.html")]:
        assert file.read_bytes() == (full_report / file.relative_to(second_report)).read_bytes(), file.name


def test_three_groups_without_atlas_have_circular_graphs(make_report):
    output = make_report(None, "significant", groups=("sham", "high", "low"), group_size=4)
    assert {file.stem for file in output.glob("report/dag/graphs*.svg")} == {"graphs_circle"}
    svg = read_page(output, "report/dag/graphs_circle.svg")
    assert all(f"{group}: 6 edges" in svg for group in ("sham", "high", "low"))


def test_untested_results_are_plotted_without_p_values(make_report):
    output = make_report("untested", "untested", atlas=True)
    assert not (output / "report/dag/differences.svg").exists()
    assert "Difference" not in read_page(output, "report/dag/graphs_brain.svg")
    assert "not tested" in read_page(output, "report/classification/biomarkers_brain.svg")
    assert not any("p = nan" in file.read_text(encoding="utf-8") for file in output.glob("report/*/*.svg"))


def test_single_subject_without_group_has_report(make_report):
    output = make_report(groups=(), group_size=1)
    assert read_heading(output) == "The scan is usable; no groups were compared."
    assert "ROI time series, after nuisance regression" in read_page(output, "sub-01/sub-01.html")


def test_excluded_scans_are_listed_first_and_have_pages(make_report):
    def truncate_series(source):
        (source / "timeseries/sub-09.tsv").write_bytes(b"")

    output = make_report(
        None, "null", edit_input=truncate_series, figures=False, quality={"exclude": {"sub-03": "Slept"}}
    )
    manual_exclusion, error_exclusion = read_findings(output)["exclusions"]
    assert manual_exclusion.startswith("sub-03 was excluded") and "Slept" in manual_exclusion
    assert error_exclusion.startswith("sub-09 was excluded")
    top, rest = unescape(read_page(output)).split('<h2 id="cohort">')
    assert manual_exclusion in top and error_exclusion in top
    assert set(re.findall(r'href="(sub-\d+)/', rest)[:2]) == {"sub-03", "sub-09"}
    assert "This scan could not be used" in read_page(output, "sub-09/sub-09.html")
    assert "Slept" in read_page(output, "report/methods.md")


def test_markup_in_names_is_escaped(markup_report, markup_names):
    texts = [
        element.text or ""
        for file in markup_report.glob("report/*/*.svg")
        for element in ElementTree.parse(file).iter("{http://www.w3.org/2000/svg}text")
    ]
    for name in (*markup_names["regions"], *markup_names["groups"]):
        assert any(name in text for text in texts), name
    html = read_page(markup_report)
    assert "<img src=x" not in html and "</script><b>" not in html and "<i>$x" not in html
    assert r"\<i\>\$x\^\$\</i\>" in read_page(markup_report, "report/methods.md")


def test_caption_lists_regions_missing_from_atlas(make_report):
    def rename_region(output):
        regions = read_table(output / "group/regions.tsv")
        write_table(output / "group/regions.tsv", regions.replace({"Front_L": "Another"}))

    html = read_page(make_report(None, "significant", atlas=True, edit_results=rename_region))
    assert "Not in the atlas, and so not drawn: Front_L." in html


def test_statistics_alone_decide_the_headline(make_report):
    output = make_report("significant", "significant", has_statistics=True, figures=False)
    headline, term, classification, connections = read_findings(output)["answers"]
    assert headline == "No significant difference between control and case."
    assert term.startswith("group (case - control): Not significant. p = ")
    assert "(exploratory)" in classification and "Front_L" not in connections
    assert not re.search('class="(summary|term) significant"', read_page(output))


def test_statistics_section_has_every_figure_and_escapes_names(statistics_report):
    output = statistics_report
    html = read_page(output)
    assert read_heading(output) == "Functional connectivity differs between control and <i>$x^$</i>."
    assert "<img src=x" not in html and "</script><b>" not in html and "<i>$x" not in html
    kinds = ("matrices", "edges", "edges_brain", "regions", "regions_brain", "subjects")
    figures = {file.stem for file in output.glob("report/statistics/*.svg")}
    assert figures == {f"{kind}_1" for kind in kinds} <= set(re.findall(r'id="figure-(\w+)"', html))
    assert "199 random sign flips" in read_page(output, "report/methods.md")


def test_formula_without_groups_has_report(make_report):
    output = make_report(
        has_statistics=True,
        groups=(),
        group_size=20,
        edit_input=add_group_effect,
        design={"formula": "score"},
    )
    assert read_heading(output) == "Functional connectivity depends on score."
    assert "20 subjects with 20 scans and the formula score: score (continuous)" in read_page(output)


def test_betas_report_activation_and_the_skipped_classifier(tmp_path):
    betas = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=list("ABCD"))
    betas.loc[10:, "B"] -= 4
    betas.insert(0, "group", ["control"] * 10 + ["case"] * 10)
    betas.insert(0, "participant_id", [f"sub-{number:02}" for number in range(20)])
    write_table(tmp_path / "betas.tsv", betas)
    settings = {"input": str(tmp_path / "betas.tsv"), "analyses": ["statistics", "classification"]}
    study, output = load_study(resolve_config(settings)), tmp_path / "output"
    tasks = [task for task in list_tasks(study) if task.step not in ("describe", "crate")]
    run_tasks(tasks, output, [make_describe_record(study)])
    findings = read_findings(output)
    assert findings["answers"][0] == "Activation differs between control and case."
    assert "Strongest: B (activation): -" in findings["answers"][1]
    assert any(note.startswith("The classifier was skipped: ") for note in findings["notes"])
    assert {file.stem for file in output.glob("report/statistics/*.svg")} == {"regions_1", "subjects_1"}
