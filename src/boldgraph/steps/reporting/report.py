"""Write the study page, the methods text with its references, and the findings for the terminal."""

from collections import defaultdict

from boldgraph.config.types import Entry
from boldgraph.io.files import read_json, write_json
from boldgraph.report import citations, study_page
from boldgraph.report.methods import build_methods
from boldgraph.report.rendering import embed_image
from boldgraph.report.report_data import ReportData
from boldgraph.report.results import StageResults, load_scan_metadata
from boldgraph.steps.context import StepSettings, TaskContext


class Settings(StepSettings):
    entry: Entry
    pages: dict[str, str]  # by scan name, relative to the output directory
    skipped_analyses: list[str]  # sentences that say why configured analyses do not apply


def run_step(context: TaskContext[Settings]) -> None:
    metadata_files = defaultdict(list)
    for role, file in context.get_inputs("scan_metadata").items():
        metadata_files[role.partition("/")[2]].append(file)
    scan_metadata = {scan: load_scan_metadata(files) for scan, files in metadata_files.items()}
    statistics, classification, dag = (
        StageResults(files) if files else None
        for files in map(context.get_inputs, ("statistics", "classification", "dag"))
    )
    report_data = ReportData(
        context.settings.entry,
        StageResults(context.get_inputs("cohort")),
        classification,
        dag,
        scan_metadata,
        context.records,
        statistics,
        context.settings.skipped_analyses,
    )

    figures = {
        name: entry | {"image": embed_image(context.inputs[f"figures/{stage}"] / f"{name}.svg")}
        for stage, index in context.get_inputs("index").items()
        for name, entry in read_json(index).items()
    }
    files = context.get_inputs("overlay")
    overlays = {
        scan: embed_image(files[scan])
        for scan in study_page.select_overlay_scans(report_data)
        if scan in files
    }
    context.prepare_output("page").write_bytes(
        study_page.render_study_page(report_data, context.settings.pages, figures, overlays)
    )
    write_json(context.prepare_output("findings"), study_page.collect_findings(report_data))
    paragraphs = build_methods(report_data)
    context.prepare_output("methods").write_bytes(citations.format_markdown(paragraphs).encode())
    context.prepare_output("references").write_bytes(citations.format_bibtex(paragraphs).encode())
