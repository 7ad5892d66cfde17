"""Write a scan's quality control page: metrics, registration overlays, motion and carpet plots."""

from boldgraph.io.tsv import read_numbers, read_table
from boldgraph.report.rendering import embed_image
from boldgraph.report.results import load_scan_metadata
from boldgraph.report.scan_page import render_scan_page
from boldgraph.steps.context import StepSettings, TaskContext


class Settings(StepSettings):
    home: str  # the study page's URL, relative to the scan's page
    spike: float  # the framewise displacement threshold, in mm


def run_step(context: TaskContext[Settings]) -> None:
    readers = {"confounds": read_numbers, "denoised": read_numbers, "betas": read_table}
    frames = {role: read(context.inputs[role]) for role, read in readers.items() if role in context.inputs}
    images = {role: embed_image(file) for role, file in context.inputs.items() if file.suffix == ".png"}
    scan_metadata = load_scan_metadata(context.get_inputs("scan_metadata").values())
    page = render_scan_page(
        context.name, context.settings.home, scan_metadata, frames, images, context.settings.spike
    )
    context.prepare_output("page").write_bytes(page)
