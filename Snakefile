# boldgraph: from fMRI scans to classification, biomarkers and directed networks.
#
#   snakemake --cores 2 --config input=STUDY output=RESULTS
#   snakemake --cores 2 --configfile MY.yaml group/dag/edges.tsv
#
# Settings and their defaults are in config.yaml. Paths start at the output directory. Each rule runs the
# module of its name in src/boldgraph/steps/, which receives the inputs by name and the params as settings.

from boldgraph.execution.snakefile import open_study_workflow

pipeline = open_study_workflow(workflow)
study, settings = pipeline.study, pipeline.study.config


include: "workflow/functions/common.smk"


rule all:
    input:
        targets=list_targets,
    params:
        final_output=get_final_output,


include: "workflow/rules/scans.smk"  # realign, normalise, extract, denoise, windowed Pearson, GLM
include: "workflow/rules/cohort.smk"  # quality control, and the included subjects' data
include: "workflow/rules/statistics.smk"  # tests of edges, regions and networks under the study design
include: "workflow/rules/classification.smk"  # SARN+BFS in each fold, permutations, biomarkers
include: "workflow/rules/dag.smk"  # the joint DAG, its subsamples and its group differences
include: "workflow/rules/report.smk"  # figures, pages and the provenance exports
