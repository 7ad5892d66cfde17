# Input, param and cost functions of classification.smk.

from collections import namedtuple

from boldgraph.classify.models import registry
from boldgraph.study.classification import get_classified_factor

Fit = namedtuple("Fit", ["experiment", "model", "fold_indices"])

REMOVED_COVARIATES = sorted(
    {*settings.classification.covariates, *optional(["site"], settings.classification.harmonise)}
)
HEADLINE_MODEL = registry.get_primary_model(settings.classification.models)
TESTED_MODELS = registry.get_tested_models(settings.classification.models)
FIRST_WAVE_SIZE = 20  # permutations; each later wave reaches five times as far
# Milliseconds of one fit for each subject, at 150 regions.
FIT_MILLISECONDS = {
    "sarn_bfs": 10,
    "sarn": 10,
    "gat_bfs": 10,
    "gat": 10,
    "gcn": 25,
    "dgi": 25,
    "sarn_bfs_paper": 700,
}


@cache
def list_fits():
    """Return the tasks of `cross_validate` by name. A GPU gets all folds in one task, to stack them."""
    options = settings.classification
    folds = list(range(options.folds))
    fold_sets = [folds] if options.device == "cuda" else [[fold] for fold in folds]
    gated_model = registry.get_region_model(options.models)
    is_dynamic = settings.windows.length or settings.windows.count > 1
    models = [*options.models, gated_model, *optional(registry.FEATURE_SETS.values(), is_dynamic)]
    fits = {
        f"{model}_fold-{indices[0] + 1}": Fit("folds", model, indices)
        for model in registry.get_member_models(models)
        for indices in fold_sets
    }
    for indices in optional(fold_sets, options.single_windows):
        fits[f"{gated_model}_windows-{indices[0] + 1}"] = Fit("windows", gated_model, indices)
    for model in optional(registry.get_member_models(options.models), options.leave_one_site_out):
        fits[f"{model}_sites"] = Fit("sites", model, [])
    return fits


@cache
def list_permutation_waves():
    """Return the tasks of `permute`, named `<first>-<last>`, with the permutation count before each wave."""
    planned_count = settings.classification.permutations
    task_size = max(100 if settings.classification.device == "cuda" else 10, planned_count // 50)
    waves, start = {}, 0
    while start < planned_count:
        stop = min(max(5 * start, FIRST_WAVE_SIZE), planned_count)
        for first in range(start, stop, task_size):
            waves[f"{first + 1}-{min(first + task_size, stop)}"] = start
        start = stop
    return waves


def get_permutation_range(wildcards):
    first, last = map(int, wildcards.permutations.split("-"))
    return range(first, last + 1)


def get_planned_permutation_count(wildcards):
    """The first wave always runs, so its results do not depend on this count."""
    return settings.classification.permutations if list_permutation_waves()[wildcards.permutations] else None


def get_fit_files(fits, permutation_tasks):
    return {
        f"{fit.experiment}/{fit.model}/{name}": str(rules.cross_validate.output.result).format(fit=name)
        for name, fit in fits.items()
    } | {
        f"permuted/{name}": str(rules.permute.output.result).format(permutations=name)
        for name in permutation_tasks
    }


def get_all_fits(wildcards):
    return get_fit_files(list_fits(), list_permutation_waves())


def get_earlier_permutations(wildcards):
    waves, models = list_permutation_waves(), registry.get_permuted_members(TESTED_MODELS)
    earlier = [name for name, start in waves.items() if start < waves[wildcards.permutations]]
    observed = {
        name: fit for name, fit in list_fits().items() if fit.experiment == "folds" and fit.model in models
    }
    return get_fit_files(observed, earlier) if earlier else {}


def estimate_training_seconds(models, fit_count):
    dimensions = get_dimensions()
    milliseconds = (
        sum(FIT_MILLISECONDS.get(model, 2) for model in models) * fit_count * dimensions.subject_count
    )
    return 0.1 + milliseconds / 1000 * max(dimensions.region_count / 150, 1) ** 2.5


def estimate_cross_validation_seconds(wildcards):
    fit = list_fits()[wildcards.fit]
    fit_count = settings.classification.repeats * len(fit.fold_indices) or len(capabilities.list_sites(study))
    return estimate_training_seconds([fit.model], fit_count)


def estimate_permutation_seconds(wildcards):
    fit_count = settings.classification.folds * len(get_permutation_range(wildcards))
    return estimate_training_seconds(registry.get_permuted_members(TESTED_MODELS), fit_count)


def estimate_table_seconds(wildcards):
    return 1 + get_dimensions().subject_count / 50 + get_dimensions().connectome_megabytes / 2


def estimate_classifier_memory(wildcards):
    dimensions = get_dimensions()
    matrix_count = 20 + 2 * settings.windows.count  # for each subject: its windows, channels and temporaries
    return 1500 + 2 * dimensions.series_megabytes + matrix_count * dimensions.connectome_megabytes
