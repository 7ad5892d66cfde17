# Input, param and cost functions of dag.smk.

from itertools import pairwise

DAG_ROWS = capabilities.get_dag_rows(study)
DAG_TASK_COUNT = 12  # of subsamples and of permutations; fixed, so that tasks do not depend on the cores


def split_draws(kind, draw_count):
    bounds = sorted({draw_count * index // DAG_TASK_COUNT for index in range(DAG_TASK_COUNT + 1)})
    return {f"{kind}-{number:02d}": pair for number, pair in enumerate(pairwise(bounds), 1)}


DAG_DRAWS = split_draws("subsamples", settings.dag.subsamples)
DAG_DRAWS |= split_draws("permutations", settings.dag.permutations)


def list_dag_draws(kind):
    return [f"work/dag/{name}.npz" for name in DAG_DRAWS if name.startswith(kind)]


def get_screen_files(wildcards):
    """Return the contrast images whose voxels `dag.screen` tests, and what maps them to regions."""
    if DAG_ROWS != "contrasts":
        return {}
    return {
        "atlas": rules.atlas.output.atlas,
        "region_table": rules.atlas.output.regions,
        "scans": rules.cohort.output.scans,
    } | {
        f"image/{scan.name}": (
            format_scan_path(rules.images.output.contrast_image, scan) if HAS_IMAGES else scan.files[0]
        )
        for scan in SCANS_WITH_BETAS
    }


def estimate_dag_seconds(fit_count):
    """Scale the time of one fit of about 100 regions."""
    seconds = (
        15 if settings.dag.solver == "lagrangian" else 2 if settings.dag.score == "least_squares" else 0.05
    )
    return fit_count * seconds * max(get_dimensions().region_count / 100, 1) ** 2


def estimate_dag_memory(wildcards):
    dimensions = get_dimensions()
    return 1500 + 2 * dimensions.series_megabytes + 8 * dimensions.connectome_megabytes
