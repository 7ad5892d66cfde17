# What a reader sees, and what makes the output directory a data set that others can check.


include: "../functions/report.smk"


rule describe:
    """Describe the study."""
    input:
        unpack(get_configured_files),
    output:
        **COPY_PATHS,
        config="config.yaml",
        description="dataset_description.json",
        ignore=".bidsignore",
    log:
        "logs/describe/study.log",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=request_memory(500),
        runtime=request_runtime(0.1),
    params:
        config=get_published_config,
        study_config=hash_study_config,
    shell:
        pipeline.command


rule scan_page:
    """Write the scans' pages."""
    input:
        unpack(get_scan_page_files),
    output:
        page="{directory}/{scan}.html",
    log:
        "logs/scan_page/{directory}/{scan}.log",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=request_memory(500),
        runtime=request_runtime(0.02),
    params:
        home=lambda wildcards: str(Path("report.html").relative_to(wildcards.directory, walk_up=True)),
        spike=settings.quality.spike,
    shell:
        pipeline.command


rule figures:
    """Draw the figures."""
    input:
        unpack(get_figure_tables),
        unpack(get_scan_values),
        atlas=optional(rules.atlas.output.atlas, HAS_ATLAS),
        region_table=optional(rules.atlas.output.regions, HAS_ATLAS),
        template=optional(rules.template.output.template, HAS_IMAGES),
        underlay=external(optional(settings.template.image, HAS_ATLAS and not HAS_IMAGES)),
    output:
        figures=directory("report/{stage}"),
        index_="work/figures/{stage}.json",
    log:
        "logs/figures/{stage}.log",
    wildcard_constraints:
        stage="cohort|statistics|classification|dag",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=request_memory(estimate_figure_memory),
        runtime=request_runtime(3),
    params:
        species=settings.species,
    shell:
        pipeline.command


rule report:
    """Write the report and the methods text."""
    input:
        unpack(get_report_files),
        figures=expand("report/{stage}", stage=STAGES),
        index_=expand("work/figures/{stage}.json", stage=STAGES),
        records=list_remaining_results,
    output:
        page=report("report.html", category="Report"),
        findings="work/findings.json",
        methods="report/methods.md",
        references="report/references.bib",
    log:
        "logs/report/study.log",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=request_memory(
            lambda wildcards: 1000 + len(study.scans) / 5 + 100 * get_dimensions().matrix_megabytes
        ),
        runtime=request_runtime(1 + len(study.scans) / 500),
    params:
        entry=study.entry,
        skipped_analyses=describe_skipped_analyses,
        pages=lambda wildcards: dict(zip(SCANS, expand_scans(rules.scan_page.output.page, study.scans))),
    shell:
        pipeline.command


rule crate:
    """Export the provenance as an RO-Crate."""
    input:
        records=[rules.report.output.page],
    output:
        crate="ro-crate-metadata.json",
        workflow=directory("code/workflow"),
        environments=directory("code/envs"),
        snakefile="code/Snakefile",
    log:
        "logs/crate/study.log",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=request_memory(1000 + len(study.scans) / 5),
        runtime=request_runtime(1 + len(study.scans) / 500),
    shell:
        pipeline.command
