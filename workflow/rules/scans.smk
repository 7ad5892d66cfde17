# From each scan to its ROI time series, connectivity and betas.
# `facts` passes what a scan's steps have measured, or the reason for its exclusion, along its chain.


include: "../functions/scans.smk"


rule template:
    """Prepare the template."""
    input:
        unpack(get_template_files),
    output:
        template=directory("work/template"),
        facts="work/template.json",
    log:
        "logs/template/study.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(5),
    params:
        species=settings.species,
    shell:
        pipeline.command


rule atlas:
    """Prepare the atlas."""
    input:
        image=external(settings.atlas.image),
        labels=external(settings.atlas.labels),
        template=optional(rules.template.output.template, HAS_IMAGES),
    output:
        atlas="work/atlas.nii.gz",
        regions="group/regions.tsv",
        facts="work/atlas.json",
    log:
        "logs/atlas/study.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(1000),
        runtime=request_runtime(1),
    params:
        species=settings.species,
    shell:
        pipeline.command


rule normalise:
    """Register anatomy to the template."""
    input:
        anatomy=lambda wildcards: ANATOMIES[wildcards.anatomy].image,
        template=rules.template.output.template,
    output:
        normalisation="work/{directory}/{anatomy}_normalisation.npz",
        overlay="{directory}/figures/{anatomy}_desc-registration.png",
        facts="work/{directory}/{anatomy}_normalise.json",
    log:
        "logs/normalise/{directory}/{anatomy}.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(2500),
        runtime=request_runtime(
            lambda wildcards: 3 + 2 * estimate_megabytes((ANATOMIES[wildcards.anatomy].image,))
        ),
    params:
        species=settings.species,
        contrast=lambda wildcards: ANATOMIES[wildcards.anatomy].contrast,
        warp=settings.registration.warp,
    shell:
        pipeline.command


rule realign:
    """Estimate motion and distortion."""
    input:
        unpack(get_field_map_files),
        bold=get_bold_files,
    output:
        mean="{directory}/func/{scan}_boldref.nii.gz",
        motion="work/{directory}/{scan}_motion.npz",
        rp="{directory}/func/rp_{scan}.txt",
        facts="work/{directory}/{scan}_realign.json",
    log:
        "logs/realign/{directory}/{scan}.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(1500, 1)),
        runtime=request_runtime(scale_with_scan(2, 0.06)),
    params:
        species=settings.species,
        non_steady=settings.realign.non_steady,
        slice_timing=settings.realign.slice_timing,
        unwarp=settings.realign.unwarp,
        distortion=settings.realign.distortion,
        metadata=lambda wildcards: get_scan(wildcards).metadata,
        field_map=get_field_map_settings,
        acquisition_time=get_scan_attribute("acquisition_time"),
        errors=get_scan_attribute("errors"),
    shell:
        pipeline.command


rule coregister:
    """Register the mean functional image.

    It is registered to the anatomy, or without one directly to the template.
    """
    input:
        unpack(get_anatomy_files),
        mean=rules.realign.output.mean,
        template=rules.template.output.template,
        facts=rules.realign.output.facts,
    output:
        mapping="work/{directory}/{scan}_mapping.nii.gz",
        overlay="{directory}/figures/{scan}_desc-registration.png",
        facts="work/{directory}/{scan}_coregister.json",
    log:
        "logs/coregister/{directory}/{scan}.log",
    wildcard_constraints:
        scan=match_scans_if(IS_RAW),
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(2000, 1)),
        runtime=request_runtime(scale_with_scan(2, 0.1)),
    params:
        species=settings.species,
        warp=settings.registration.warp,
        contrast=get_anatomy_contrast,
    shell:
        pipeline.command


rule extract:
    """Extract ROI time series.

    Reslicing, normalisation, smoothing and averaging are one linear operator.
    """
    input:
        bold=get_bold_files,
        confounds=get_source_confounds,
        confounds_sidecar=get_component_sidecar,
        mean=optional(rules.realign.output.mean, IS_RAW),
        motion=optional(rules.realign.output.motion, IS_RAW),
        mapping=optional(rules.coregister.output.mapping, IS_RAW),
        template=rules.template.output.template,
        atlas=rules.atlas.output.atlas,
        region_table=rules.atlas.output.regions,
        facts=optional(rules.coregister.output.facts, IS_RAW),
    output:
        regions="{directory}/func/{scan}_desc-regions_timeseries.tsv",
        confounds="{directory}/func/{scan}_desc-confounds_timeseries.tsv",
        carpet="{directory}/figures/{scan}_desc-carpet.png",
        overlay=optional("{directory}/figures/{scan}_desc-registration.png", not IS_RAW),
        facts="work/{directory}/{scan}_extract.json",
    log:
        "logs/extract/{directory}/{scan}.log",
    wildcard_constraints:
        scan=match_scans_if(HAS_IMAGES),
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(2000, 1)),
        runtime=request_runtime(scale_with_scan(2, 0.06)),
    params:
        species=settings.species,
        fwhm=settings.smoothing.fwhm,
        head_radius=settings.quality.head_radius,
        min_coverage=settings.quality.min_coverage,
        repetition_time=get_sidecar_value("RepetitionTime"),
        errors=get_scan_attribute("errors"),
        non_steady="auto" if IS_RAW else settings.realign.non_steady,
    shell:
        pipeline.command


rule ingest:
    """Read ROI time series."""
    input:
        series=lambda wildcards: get_scan(wildcards).files[0],
        confounds=get_source_confounds,
        confounds_sidecar=get_component_sidecar,
        outliers=lambda wildcards: get_scan(wildcards).outliers or [],
        labels=external(settings.atlas.labels),
        region_table=optional(rules.atlas.output.regions, HAS_ATLAS),
    output:
        regions="{directory}/func/{scan}_desc-regions_timeseries.tsv",
        confounds="{directory}/func/{scan}_desc-confounds_timeseries.tsv",
        facts="work/{directory}/{scan}_ingest.json",
    log:
        "logs/ingest/{directory}/{scan}.log",
    wildcard_constraints:
        scan=match_scans_if(study.entry == "series"),
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(700, 1)),
        runtime=request_runtime(scale_with_scan(0.05, 0.002)),
    params:
        repetition_time=get_sidecar_value("RepetitionTime"),
        head_radius=settings.quality.head_radius,
        part=get_sidecar_value("Part"),
        is_denoised=get_scan_attribute("is_denoised"),
        errors=get_scan_attribute("errors"),
    shell:
        pipeline.command


series_rule = rules.extract if HAS_IMAGES else rules.ingest


rule denoise:
    """Denoise.

    Nuisance regression, filtering and scrubbing are one linear model.
    """
    input:
        regions=series_rule.output.regions,
        confounds=series_rule.output.confounds,
        facts=series_rule.output.facts,
    output:
        denoised="{directory}/func/{scan}_desc-denoised_timeseries.tsv",
        facts="work/{directory}/{scan}_denoise.json",
    log:
        "logs/denoise/{directory}/{scan}.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(700, 1)),
        runtime=request_runtime(scale_with_scan(0.05, 0.002)),
    params:
        strategy=DENOISE_STRATEGY,
        censor=settings.denoise.censor,
        spike=settings.quality.spike,
        default_strategy=DEFAULT_STRATEGY,
        band=lambda wildcards: settings.denoise.band,
    shell:
        pipeline.command


rule ingest_matrix:
    """Read connectivity matrices."""
    input:
        matrix=lambda wildcards: get_scan(wildcards).files[0],
        labels=external(settings.atlas.labels),
    output:
        matrix="work/{directory}/{scan}_matrix.tsv",
        facts="work/{directory}/{scan}_ingest_matrix.json",
    log:
        "logs/ingest_matrix/{directory}/{scan}.log",
    wildcard_constraints:
        scan=match_scans_if(HAS_MATRICES),
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(700, 10)),
        runtime=request_runtime(scale_with_scan(0.05, 0.1)),
    params:
        part=get_sidecar_value("Part"),
        errors=get_scan_attribute("errors"),
    shell:
        pipeline.command


# The last step of a scan before the cohort.
signal_rule = rules.ingest_matrix if HAS_MATRICES else rules.denoise


rule connectivity:
    """Compute whole-run and windowed functional connectivity."""
    input:
        denoised=rules.denoise.output.denoised,
        facts=rules.denoise.output.facts,
    output:
        matrix="{directory}/func/{scan}_desc-pearson_relmat.tsv",
        connectivity="{directory}/func/{scan}_desc-windows_relmat.npz",
        facts="work/{directory}/{scan}_connectivity.json",
    log:
        "logs/connectivity/{directory}/{scan}.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(
            lambda wildcards: 700 + 20 * settings.windows.count * get_dimensions().matrix_megabytes
        ),
        runtime=request_runtime(scale_with_scan(0.05, 0.002)),
    params:
        count_=settings.windows.count,
        length=settings.windows.length,
        step=settings.windows.step,
    shell:
        pipeline.command


rule glm:
    """Fit the first-level GLM."""
    input:
        regions=series_rule.output.regions,
        confounds=series_rule.output.confounds,
        facts=series_rule.output.facts,
        events=lambda wildcards: get_scan(wildcards).events,
    output:
        betas="{directory}/func/{scan}_desc-regions_betas.tsv",
        weights="work/{directory}/{scan}_contrast-weights.tsv",
        facts="work/{directory}/{scan}_glm.json",
    log:
        "logs/glm/{directory}/{scan}.log",
    wildcard_constraints:
        scan=match_scans_if(HAS_SERIES),
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(700, 1)),
        runtime=request_runtime(scale_with_scan(0.05, 0.002)),
    params:
        contrast=lambda wildcards: settings.glm.contrast,
        high_pass=settings.glm.high_pass,
        derivative=settings.glm.derivative,
        motion=settings.glm.motion,
        strategy=DENOISE_STRATEGY,
        censor=settings.denoise.censor,
        spike=settings.quality.spike,
        start_time=get_sidecar_value("StartTime"),
        acquisition_time=get_scan_attribute("acquisition_time"),
        dropped_volumes=get_scan_attribute("dropped_volumes"),
    shell:
        pipeline.command


rule images:
    """Write images in template space."""
    input:
        unpack(get_image_model_files),
        bold=get_bold_files,
        mean=optional(rules.realign.output.mean, IS_RAW),
        motion=optional(rules.realign.output.motion, IS_RAW),
        mapping=optional(rules.coregister.output.mapping, IS_RAW),
        template=rules.template.output.template,
    output:
        bold_image="{directory}/func/{scan}_space-template_desc-preproc_bold.nii.gz",
        contrast_image="{directory}/func/{scan}_space-template_stat-effect_statmap.nii.gz",
        facts="work/{directory}/{scan}_images.json",
    log:
        "logs/images/{directory}/{scan}.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(2500, 1)),
        runtime=request_runtime(scale_with_scan(2, 0.5)),
    params:
        species=settings.species,
        fwhm=settings.smoothing.fwhm,
        repetition_time=get_sidecar_value("RepetitionTime"),
        bold=settings.images.bold,
        contrast=lambda wildcards: has_contrast_image(get_scan(wildcards)),
    shell:
        pipeline.command


rule contrast:
    """Average contrast images in regions."""
    input:
        image=lambda wildcards: get_scan(wildcards).files[0],
        atlas=rules.atlas.output.atlas,
        region_table=rules.atlas.output.regions,
    output:
        betas="{directory}/func/{scan}_desc-regions_betas.tsv",
        facts="work/{directory}/{scan}_contrast.json",
    log:
        "logs/contrast/{directory}/{scan}.log",
    wildcard_constraints:
        scan=match_scans_if(study.entry == "contrasts"),
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(scale_with_scan(700, 1)),
        runtime=request_runtime(scale_with_scan(0.05, 0.002)),
    params:
        species=settings.species,
        min_coverage=settings.quality.min_coverage,
    shell:
        pipeline.command


betas_rule = rules.glm if HAS_SERIES else rules.contrast
