# Statistics: which edges, regions and networks differ under the study design.


include: "../functions/statistics.smk"


rule statistics:
    """Test the design's terms."""
    input:
        unpack(get_tested_data),
        observations=rules.cohort.output.observations,
        design=rules.cohort.output.design,
        network_table=external(settings.atlas.networks),
        label_table=external(settings.atlas.labels),
    output:
        omnibus="group/statistics/omnibus.tsv",
        regions="group/statistics/regions.tsv",
        edges="group/statistics/edges.tsv",
        components="group/statistics/components.tsv",
        networks="group/statistics/networks.tsv",
        measures="group/statistics/measures.tsv",
        design="group/statistics/design.tsv",
        summary="group/statistics/summary.json",
    log:
        "logs/statistics/study.log",
    conda:
        "../../envs/preprocess.yaml"
    resources:
        mem_mb=request_memory(estimate_statistics_memory),
        runtime=request_runtime(estimate_statistics_seconds),
    params:
        resamples=settings.statistics.resamples,
        seed=settings.seed,
        window_count=settings.windows.count,
    shell:
        pipeline.command
