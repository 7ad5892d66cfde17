# Input and param functions of cohort.smk.

from boldgraph.study.readers.subject_table import list_design_columns

SCANS_WITH_SERIES = optional(study.scans, HAS_SERIES)
SCANS_WITH_BETAS = [scan for scan in study.scans if not HAS_SERIES or capabilities.has_glm(study, scan)]


def get_reference_notes(wildcards):
    return {
        "notes/atlas": optional(rules.atlas.output.facts, HAS_ATLAS),
        "notes/template": optional(rules.template.output.facts, HAS_IMAGES),
    }


def get_min_group_size(wildcards):
    if "classification" in ANALYSES:
        return settings.classification.folds
    return 2 if "dag" in ANALYSES else int(bool(ANALYSES))


def get_design(wildcards):
    return study.design if capabilities.has_tested_terms(study) and MODEL_DIRECTORY is None else None
