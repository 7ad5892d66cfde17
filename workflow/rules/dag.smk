# Effective connectivity: the joint DAG, its subsamples and its group differences.


include: "../functions/dag.smk"


rule dag_rows:
    """Prepare the DAG's observations.

    They are betas, contrast images or time points, without the covariates.
    """
    input:
        unpack(get_screen_files),
        labels=rules.cohort.output.labels,
        observations=rules.cohort.output.observations,
        design=rules.cohort.output.design,
        cohort=rules.cohort.output.series if DAG_ROWS == "series" else rules.cohort.output.betas,
    output:
        rows="work/dag/rows.npz",
    log:
        "logs/dag_rows/study.log",
    conda:
        "../../envs/dag.yaml"
    resources:
        mem_mb=request_memory(estimate_dag_memory),
        runtime=request_runtime(lambda wildcards: 1 + get_dimensions().connectome_megabytes / 20),
    params:
        rows=DAG_ROWS,
        factor=capabilities.get_dag_factor(study),
        unused_series=DAG_ROWS != "series" and HAS_SERIES,
        covariates=settings.dag.covariates,
        screen=settings.dag.screen,
        species=None if settings.dag.screen is None else settings.species,
    shell:
        pipeline.command


rule dag_shared:
    """Estimate the global signal."""
    input:
        rows=rules.dag_rows.output.rows,
    output:
        shared="work/dag/shared.npz",
    log:
        "logs/dag_shared/study.log",
    conda:
        "../../envs/dag.yaml"
    resources:
        mem_mb=request_memory(estimate_dag_memory),
        runtime=request_runtime(lambda wildcards: 5 + estimate_dag_seconds(20)),
    params:
        seed=settings.seed,
        global_signal=settings.dag.global_signal,
        score=settings.dag.score,
    shell:
        pipeline.command


rule dag_fit:
    """Fit the joint DAG."""
    input:
        rows=rules.dag_rows.output.rows,
        shared=rules.dag_shared.output.shared,
        priors=external(settings.dag.priors),
        series=optional(rules.cohort.output.series, DAG_ROWS == "series" and settings.dag.skew),
        observations=rules.cohort.output.observations,
        design=rules.cohort.output.design,
    output:
        fit="work/dag/fit.npz",
        penalties="group/dag/penalties.tsv",
    log:
        "logs/dag_fit/study.log",
    conda:
        "../../envs/dag.yaml"
    resources:
        mem_mb=request_memory(estimate_dag_memory),
        runtime=request_runtime(lambda wildcards: 5 + estimate_dag_seconds(50)),
    params:
        seed=settings.seed,
        score=settings.dag.score,
        solver=settings.dag.solver,
        threshold=settings.dag.threshold,
        penalties=settings.dag.penalties,
        undirected=settings.dag.undirected,
        blind=settings.dag.permutations > 0,
    shell:
        pipeline.command


rule dag_draws:
    """Refit the DAG on subsamples and permutations."""
    input:
        rows=rules.dag_rows.output.rows,
        shared=rules.dag_shared.output.shared,
        fit=rules.dag_fit.output.fit,
    output:
        draws="work/dag/{draws}.npz",
    log:
        "logs/dag_draws/{draws}.log",
    wildcard_constraints:
        draws=r"(subsamples|permutations)-\d+",
    conda:
        "../../envs/dag.yaml"
    resources:
        mem_mb=request_memory(estimate_dag_memory),
        runtime=request_runtime(
            lambda wildcards: estimate_dag_seconds(len(range(*DAG_DRAWS[wildcards.draws])))
        ),
    params:
        seed=settings.seed,
        draws=lambda wildcards: wildcards.draws.partition("-")[0],
        range=lambda wildcards: DAG_DRAWS[wildcards.draws],
        undirected=settings.dag.undirected == "tested",
    shell:
        pipeline.command


rule dag_effects:
    """Test the edges' weights under every term of the design."""
    input:
        labels=rules.cohort.output.labels,
        observations=rules.cohort.output.observations,
        design=rules.cohort.output.design,
        cohort=rules.cohort.output.series if DAG_ROWS == "series" else rules.cohort.output.betas,
        shared=rules.dag_shared.output.shared,
        fit=rules.dag_fit.output.fit,
    output:
        effects="group/dag/effects.tsv",
        tests="work/dag/tests.npz",
    log:
        "logs/dag_effects/study.log",
    conda:
        "../../envs/dag.yaml"
    resources:
        mem_mb=request_memory(estimate_dag_memory),
        runtime=request_runtime(lambda wildcards: 2 + get_dimensions().region_count / 20),
    params:
        seed=settings.seed,
        rows=DAG_ROWS,
        covariates=settings.dag.covariates,
        resamples=settings.dag.permutations,
    shell:
        pipeline.command


rule dag_tables:
    """Test the network differences."""
    input:
        fit=rules.dag_fit.output.fit,
        tests=rules.dag_effects.output.tests,
        subsamples=list_dag_draws("subsamples"),
        permutations=list_dag_draws("permutations"),
        region_table=optional(rules.atlas.output.regions, HAS_ATLAS),
    output:
        edges="group/dag/edges.tsv",
        differences="group/dag/differences.tsv",
        characteristic_edges="group/dag/characteristic_edges.tsv",
        measures="group/dag/measures.tsv",
        hubs="group/dag/hubs.tsv",
        undirected_edges="group/dag/undirected_edges.tsv",
        overlap="group/dag/overlap.tsv",
        summary="group/dag/summary.json",
        networks=directory("group/dag/networks"),
    log:
        "logs/dag_tables/study.log",
    conda:
        "../../envs/dag.yaml"
    resources:
        mem_mb=request_memory(estimate_dag_memory),
        runtime=request_runtime(lambda wildcards: 2 + estimate_dag_seconds(10)),
    shell:
        pipeline.command
