# Wildcards, and the helpers of all rules.

from functools import cache
from pathlib import Path

from boldgraph.study import capabilities

SCAN_PATTERN = r"sub-[^/]+(?<!_T[12]w)"


wildcard_constraints:
    directory=r"sub-[^/]+(/ses-[^/]+)?",
    scan=SCAN_PATTERN,
    anatomy=r"sub-[^/]+_T[12]w",


SCANS = {scan.name: scan for scan in study.scans}
ANALYSES = capabilities.list_analyses(study)
HAS_IMAGES = capabilities.has_images(study)
HAS_SERIES = capabilities.has_series(study)
HAS_ATLAS = settings.atlas.image is not None
MODEL_DIRECTORY = pipeline.request.model_directory
request_memory, request_runtime = pipeline.request_memory, pipeline.request_runtime


def match_scans_if(condition):
    """Constrain `scan` so that a rule applies only to studies that meet `condition`."""
    return SCAN_PATTERN if condition else "(?!)"


def optional(file, condition):
    return file if condition else []


def external(file):
    """Name a file of the user's as an input, or nothing if `file` is None."""
    return lambda wildcards: file or []


def format_scan_path(pattern, scan):
    return (
        str(pattern)
        .removeprefix(pipeline.prefix)
        .format(directory=scan.relative_directory, scan=scan.name, anatomy=scan.name)
    )


def expand_scans(pattern, scans):
    return [format_scan_path(pattern, scan) for scan in scans]


@cache
def get_dimensions():
    from boldgraph.study.dimensions import estimate_dimensions  # loads pandas, so only if a task is due

    return estimate_dimensions(study)


def get_final_output(wildcards):
    """Every task of the study leads to this file."""
    return rules.predict.output.predictions if MODEL_DIRECTORY else rules.crate.output.crate


def list_targets(wildcards):
    if settings.level == "group":
        return [get_final_output(wildcards)]
    scans = [scan for scan in study.scans if not pipeline.request.is_unselected(scan.participant)]
    return [rules.describe.output.config, *list_scan_results(scans)]
