# Quality control of the whole study. The analyses read only work/cohort/, whose bytes change only with the
# included data, so a new scan that is excluded reruns no model.


include: "../functions/cohort.smk"


rule cohort:
    """Select the scans and subjects to analyse."""
    input:
        unpack(get_reference_notes),
        facts=lambda wildcards: expand_scans(signal_rule.output.facts, SCANS_WITH_SERIES),
        denoised=lambda wildcards: expand_scans(
            rules.denoise.output.denoised, optional(SCANS_WITH_SERIES, not HAS_MATRICES)
        ),
        matrices=lambda wildcards: expand_scans(
            rules.ingest_matrix.output.matrix, optional(study.scans, HAS_MATRICES)
        ),
        betas_facts=lambda wildcards: expand_scans(betas_rule.output.facts, SCANS_WITH_BETAS),
        betas=lambda wildcards: expand_scans(betas_rule.output.betas, SCANS_WITH_BETAS),
        table=external(optional(study.root, study.entry == "betas")),
        region_table=optional(rules.atlas.output.regions, HAS_ATLAS),
        priors=external(optional(settings.dag.priors, "dag" in ANALYSES)),  # so that a mistyped region stops the run here
    output:
        participants="group/participants.tsv",
        scans="group/scans.tsv",
        contrasts="group/contrasts.tsv",
        quality="group/quality.json",
        betas_table="group/betas.tsv",
        series="work/cohort/series.npz",
        betas="work/cohort/betas.npz",
        scan_betas="work/cohort/scan_betas.npz",
        matrices="work/cohort/matrices.npz",
        labels="work/cohort/labels.tsv",
        covariates="work/cohort/covariates.tsv",
        observations="work/cohort/observations.tsv",
        design="work/cohort/design.json",
    log:
        "logs/cohort/study.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(
            lambda wildcards: 1000
            + 3 * get_dimensions().series_megabytes
            + 2 * get_dimensions().connectome_megabytes
        ),
        runtime=request_runtime(
            lambda wildcards: 1 + len(study.scans) / 50 + get_dimensions().series_megabytes / 10
        ),
    params:
        entry=study.entry,
        groups=study.groups,
        participants=study.participants,
        omitted=study.omitted,
        scans={scan.name: scan.participant for scan in study.scans},
        quality=settings.quality,
        group_column=lambda wildcards: settings.groups.column,
        needs_betas=capabilities.has_betas(study) and "dag" in ANALYSES and settings.dag.rows != "series",
        smallest_group=get_min_group_size,
        covariates=sorted({*settings.classification.covariates, *settings.dag.covariates}),
        notes=study.notes,
        matrix_scale=settings.matrices.scale,
        keep_regions=MODEL_DIRECTORY is not None,
        design=get_design,
        design_columns=lambda wildcards: list_design_columns(settings),
    shell:
        pipeline.command
