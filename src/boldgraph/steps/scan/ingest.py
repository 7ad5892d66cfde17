"""Convert user-supplied ROI time series and confounds to the standard regions and confounds tables."""

from collections.abc import Sequence

from boldgraph.errors import ScanError
from boldgraph.io.tsv import write_table
from boldgraph.preprocess.extraction.confounds import count_flagged_non_steady, summarise_confounds
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.study.model import raise_scan_errors
from boldgraph.study.readers.censoring import attach_motion
from boldgraph.study.readers.series import read_signals

MIN_VOLUMES = 3
# Enough significant digits to preserve input values that have a large baseline.
SIGNIFICANT_DIGITS = 10


class Settings(StepSettings):
    repetition_time: int | float | None  # seconds; an integer is recorded as an integer
    head_radius: float  # mm
    part: str | None = None  # selects this scan's series in a file that holds several
    is_denoised: bool = False  # by another tool, which may have censored volumes
    errors: Sequence[str] = ()  # faults that discovery found in the scan's sidecars


def run_step(context: TaskContext[Settings]) -> None:
    raise_scan_errors(context.settings.errors)
    series, confounds = read_signals(
        context.inputs["series"],
        None if context.settings.is_denoised else context.inputs.get("confounds"),
        context.settings.head_radius,
        context.inputs.get("labels"),
        context.settings.part,
    )
    if context.settings.is_denoised:
        series, confounds = attach_motion(
            series,
            context.inputs.get("confounds"),
            context.inputs.get("outliers"),
            context.settings.head_radius,
        )
    if len(series) < MIN_VOLUMES:
        raise ScanError(f"{context.inputs['series'].name} has only {len(series)} volumes. Copy it again.")
    write_table(context.prepare_output("regions"), series, SIGNIFICANT_DIGITS)
    context.scan_metadata.update(
        ingested=True, volumes=len(series), repetition_time=context.settings.repetition_time
    )
    if confounds is not None:
        if len(confounds) == len(series):  # else a tool removed volumes without flagging them
            write_table(context.prepare_output("confounds"), confounds.astype(float), SIGNIFICANT_DIGITS)
        non_steady = count_flagged_non_steady(confounds) or 0
        context.scan_metadata.update(summarise_confounds(confounds, non_steady), non_steady=non_steady)
