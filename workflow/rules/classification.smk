# Classification: features once, each model in each fold, label permutations, and the published tables.


include: "../functions/classification.smk"


rule features:
    """Select the samples that the design gives the classifiers, and compute their features."""
    input:
        series=rules.cohort.output.series,
        labels=rules.cohort.output.labels,
        observations=rules.cohort.output.observations,
        design=rules.cohort.output.design,
    output:
        samples="work/classification/samples.tsv",
        sample_design="work/classification/samples.npz",
        target="work/classification/target.json",
        features=directory("work/classification/features"),
        preparation="work/classification/preparation.json",
    log:
        "logs/features/study.log",
    conda:
        "../../envs/classify.yaml"
    resources:
        mem_mb=request_memory(estimate_classifier_memory),
        runtime=request_runtime(estimate_table_seconds),
    params:
        factor=lambda wildcards: get_classified_factor(study),
        windows=settings.windows,
        folds=settings.classification.folds,
        remove_=REMOVED_COVARIATES,
    shell:
        pipeline.command


rule cross_validate:
    """Train and test in each fold."""
    input:
        features=rules.features.output.features,
        preparation=rules.features.output.preparation,
        samples=rules.features.output.samples,
        sample_design=rules.features.output.sample_design,
    output:
        result="work/classification/cross_validate/{fit}.npz",
    log:
        "logs/cross_validate/{fit}.log",
    conda:
        "../../envs/classify.yaml"
    resources:
        **({"gpu": 1} if settings.classification.device == "cuda" else {}),
        mem_mb=request_memory(estimate_classifier_memory),
        runtime=request_runtime(estimate_cross_validation_seconds),
    params:
        seed=settings.seed,
        remove_=REMOVED_COVARIATES,
        epochs=settings.classification.epochs,
        device=settings.classification.device,
        experiment=lambda wildcards: list_fits()[wildcards.fit].experiment,
        model=lambda wildcards: list_fits()[wildcards.fit].model,
        fold_indices=lambda wildcards: list_fits()[wildcards.fit].fold_indices,
        folds=settings.classification.folds,
        repeats=settings.classification.repeats,
    shell:
        pipeline.command


rule permute:
    """Permute the labels, conditional on the covariates.

    Each wave reads the earlier ones, and does nothing once they have decided the test.
    """
    input:
        unpack(get_earlier_permutations),
        features=rules.features.output.features,
        preparation=rules.features.output.preparation,
        samples=rules.features.output.samples,
        sample_design=rules.features.output.sample_design,
        target=rules.features.output.target,
    output:
        result="work/classification/permute/{permutations}.npz",
    log:
        "logs/permute/{permutations}.log",
    conda:
        "../../envs/classify.yaml"
    resources:
        **({"gpu": 1} if settings.classification.device == "cuda" else {}),
        mem_mb=request_memory(estimate_classifier_memory),
        runtime=request_runtime(estimate_permutation_seconds),
    params:
        seed=settings.seed,
        remove_=REMOVED_COVARIATES,
        epochs=settings.classification.epochs,
        device=settings.classification.device,
        models=TESTED_MODELS,
        folds=settings.classification.folds,
        first=lambda wildcards: get_permutation_range(wildcards)[0],
        last=lambda wildcards: get_permutation_range(wildcards)[-1],
        planned=get_planned_permutation_count,
    shell:
        pipeline.command


rule store_model:
    """Fit the model for new subjects."""
    input:
        features=rules.features.output.features,
        preparation=rules.features.output.preparation,
        samples=rules.features.output.samples,
        sample_design=rules.features.output.sample_design,
        target=rules.features.output.target,
        scans=rules.cohort.output.scans,
    output:
        model="group/classification/model.json",
        weights="group/classification/model.npz",
    log:
        "logs/store_model/study.log",
    conda:
        "../../envs/classify.yaml"
    resources:
        **({"gpu": 1} if settings.classification.device == "cuda" else {}),
        mem_mb=request_memory(estimate_classifier_memory),
        runtime=request_runtime(lambda wildcards: estimate_training_seconds([HEADLINE_MODEL], 1)),
    params:
        seed=settings.seed,
        remove_=REMOVED_COVARIATES,
        epochs=settings.classification.epochs,
        device=settings.classification.device,
        model=HEADLINE_MODEL,
    shell:
        pipeline.command


rule classification:
    """Compute metrics and biomarkers."""
    input:
        unpack(get_all_fits),
        preparation=rules.features.output.preparation,
        samples=rules.features.output.samples,
        sample_design=rules.features.output.sample_design,
        target=rules.features.output.target,
        series=rules.cohort.output.series,
        covariates=rules.cohort.output.covariates,
        observations=rules.cohort.output.observations,
        region_tests=rules.statistics.output.regions,
    output:
        summary="group/classification/summary.tsv",
        folds="group/classification/folds.tsv",
        predictions="group/classification/predictions.tsv",
        biomarkers="group/classification/biomarkers.tsv",
        dynamics="group/classification/dynamics.tsv",
        confounds="group/classification/confounds.tsv",
        permutations="group/classification/permutations.tsv",
        signals="group/classification/signals.tsv",
        signal_courses="group/classification/signal_courses.tsv",
        signal_tests="group/classification/signal_tests.tsv",
        windows="group/classification/windows.tsv",
        sites="group/classification/sites.tsv",
        verdict="group/classification/summary.json",
    log:
        "logs/classification/study.log",
    conda:
        "../../envs/classify.yaml"
    resources:
        mem_mb=request_memory(estimate_classifier_memory),
        runtime=request_runtime(estimate_table_seconds),
    params:
        models=settings.classification.models,
        folds=settings.classification.folds,
        repeats=settings.classification.repeats,
        permutations=settings.classification.permutations,
        covariates=settings.classification.covariates,
        harmonise=settings.classification.harmonise,
        seed=settings.seed,
        remove_=REMOVED_COVARIATES,
    shell:
        pipeline.command


rule predict:
    """Apply a stored model to new subjects."""
    input:
        model=lambda wildcards: MODEL_DIRECTORY / rules.store_model.output.model,
        weights=lambda wildcards: MODEL_DIRECTORY / rules.store_model.output.weights,
        series=rules.cohort.output.series,
        labels=rules.cohort.output.labels,
        scans=rules.cohort.output.scans,
    output:
        predictions="predictions.tsv",
    log:
        "logs/predict/study.log",
    conda:
        "../../envs/classify.yaml"
    resources:
        mem_mb=request_memory(estimate_classifier_memory),
        runtime=request_runtime(estimate_table_seconds),
    params:
        device="cpu",
    shell:
        pipeline.command
