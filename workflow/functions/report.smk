# Input and param functions of report.smk.

from boldgraph.execution import published_config
from boldgraph.provenance.digests import hash_json

STAGES = ["cohort", *ANALYSES]
COPY_PATHS = {f"given/{key}": path for key, path in published_config.get_copy_paths(settings).items()}


def get_configured_files(wildcards):
    return {
        f"given/{key}": file for key, file in settings.get_files().items() if f"given/{key}" in COPY_PATHS
    }


def get_published_config(wildcards):
    return published_config.build_published_config(settings)


def hash_study_config(wildcards):
    """Let the audit detect a change to the study's own config file."""
    return hash_json(published_config.read_study_settings(study.root))


def get_scan_metadata_files(scan):
    """Return the facts of the steps that hold all earlier ones. The role lets excluded scans through."""
    steps = optional(["ingest_matrix" if HAS_MATRICES else "denoise"], HAS_SERIES)
    if not HAS_SERIES or capabilities.has_glm(study, scan):
        steps.append("glm" if HAS_SERIES else "contrast")
    return {
        f"scan_metadata/{step}": format_scan_path(getattr(rules, step).output.facts, scan) for step in steps
    }


def get_overlay_file(scan):
    return format_scan_path((rules.coregister if IS_RAW else rules.extract).output.overlay, scan)


def get_scan_page_files(wildcards):
    scan = get_scan(wildcards)
    files = get_scan_metadata_files(scan)
    if HAS_SERIES and not HAS_MATRICES:
        files["confounds"] = format_scan_path(series_rule.output.confounds, scan)
        files["denoised"] = format_scan_path(rules.denoise.output.denoised, scan)
    if not HAS_SERIES or capabilities.has_glm(study, scan):
        files["betas"] = format_scan_path(betas_rule.output.betas, scan)
    if HAS_IMAGES:
        files["overlay"] = get_overlay_file(scan)
        files["carpet"] = format_scan_path(rules.extract.output.carpet, scan)
    if anatomy := get_anatomy(wildcards):
        files["anatomy_overlay"] = format_scan_path(rules.normalise.output.overlay, anatomy)
    return files


def get_stage_tables(stage):
    """Return the published tables and summary of `stage`, by the name that the report knows them under."""
    if stage == "cohort":
        return {
            "summary.json": rules.cohort.output.quality,
            "participants.tsv": rules.cohort.output.participants,
            "scans.tsv": rules.cohort.output.scans,
            # Nothing says that the values in a table of betas are responses to a task.
            "contrasts.tsv": optional(rules.cohort.output.contrasts, study.entry != "betas"),
            "regions.tsv": optional(rules.atlas.output.regions, HAS_ATLAS),
        }
    files = {
        "statistics": rules.statistics.output,
        "classification": rules.classification.output,
        "dag": [rules.dag_fit.output.penalties, rules.dag_effects.output.effects, *rules.dag_tables.output],
    }
    return {Path(file).name: file for file in files[stage] if Path(file).suffix}


def get_figure_tables(wildcards):
    return {f"results/{name}": file for name, file in get_stage_tables(wildcards.stage).items()}


def get_scan_values(wildcards):
    """The statistics' figures also show each subject's values, so they read that rule's inputs."""
    if wildcards.stage != "statistics":
        return {}
    cohort = rules.cohort.output
    return {
        "observations": cohort.observations,
        "design": cohort.design,
        **get_tested_data(wildcards),
        "network_table": settings.atlas.networks or [],
        "label_table": settings.atlas.labels or [],
    }


def estimate_figure_memory(wildcards):
    dimensions = get_dimensions()
    scans = 2 * dimensions.series_megabytes + 4 * dimensions.connectome_megabytes
    return 1000 + 100 * dimensions.matrix_megabytes + scans * (wildcards.stage == "statistics")


def describe_skipped_analyses(wildcards):
    """Return a sentence for each reason why a configured analysis does not apply."""
    if settings.analyses and not capabilities.has_tested_terms(study):
        return [
            "No group analysis ran: there are no groups to compare, and no design.formula whose variables vary."
        ]
    notes = [*capabilities.describe_skipped_classification(study), *capabilities.describe_skipped_dag(study)]
    if "classification" in settings.analyses and not HAS_SERIES:
        notes.append(
            "The classifier was skipped: it needs connectivity, and the input has only regional values."
        )
    return notes


def get_report_files(wildcards):
    files = {f"{stage}/{name}": file for stage in STAGES for name, file in get_stage_tables(stage).items()}
    for scan in study.scans:
        files |= {f"{role}/{scan.name}": file for role, file in get_scan_metadata_files(scan).items()}
        if HAS_IMAGES:
            files[f"overlay/{scan.name}"] = get_overlay_file(scan)
    return files


def list_remaining_results(wildcards):
    """List a file of each task that the report records without reading its outputs."""
    model = optional([rules.store_model.output.model], "classification" in ANALYSES)
    return [rules.describe.output.config, *model, *list_scan_results(study.scans)]
