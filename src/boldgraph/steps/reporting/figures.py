"""Write one stage's figures as SVG files, with their source data as TSV files."""

from pathlib import Path

import numpy as np

from boldgraph.cohort import ScanArray, SeriesCohort
from boldgraph.config.types import Species
from boldgraph.io.files import write_json
from boldgraph.io.nifti import load_image
from boldgraph.io.tsv import read_table
from boldgraph.report.figures import classification, dag, export, quality, statistics
from boldgraph.report.figures.brain import BrainAtlas, SampledImage
from boldgraph.report.figures.scan_values import ScanValues
from boldgraph.report.results import StageResults
from boldgraph.stats.edge_measures import measure_matrices, measure_series
from boldgraph.stats.scan_checks import find_volume_limit
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.design import load_design
from boldgraph.study.readers.networks import find_networks

_STAGE_MODULES = {"cohort": quality, "classification": classification, "dag": dag}


class Settings(StepSettings):
    species: Species


def run_step(context: TaskContext[Settings]) -> None:
    results = StageResults(context.get_inputs("results"))
    brain = _load_brain_atlas(context) if "atlas" in context.inputs else None
    if context.name == "statistics":
        figures = statistics.plot_figures(results, brain, _load_scan_values(context))
    else:
        figures = _STAGE_MODULES[context.name].plot_figures(results, brain)
    index = export.save_figures(figures, context.prepare_output("figures"))
    directory = context.outputs["figures"]
    write_json(
        context.prepare_output("index"),
        {entry["name"]: entry | {"path": directory + entry["name"]} for entry in index},
    )


def _load_scan_values(context: TaskContext[Settings]) -> ScanValues:
    """Load the values that the statistics tested, with the same truncation of the series."""
    design = load_design(context)[1]
    if "betas" in context.inputs:
        betas = ScanArray.load(context.inputs["betas"])
        return ScanValues(design, betas.regions, {}, None, betas.values)
    if "matrices" in context.inputs:
        matrices = ScanArray.load(context.inputs["matrices"])
        regions, measures = matrices.regions, measure_matrices(matrices.values)
    else:
        cohort = SeriesCohort.load(context.inputs["series"])
        scans = [[run] for runs in cohort.runs for run in runs]
        volume_limit = find_volume_limit(design, np.array([len(run) for (run,) in scans]))
        regions, measures = cohort.regions, measure_series(scans, 1, volume_limit)
    networks = find_networks(regions, context.inputs.get("network_table"), context.inputs.get("label_table"))
    return ScanValues(design, regions, networks, measures.fisher_z)


def _load_brain_atlas(context: TaskContext[Settings]) -> BrainAtlas:
    def load_sampled_image(file: Path) -> SampledImage:
        image = load_image(file, context.settings.species)
        return SampledImage(np.asarray(image.dataobj), image.affine)

    regions = read_table(context.inputs["region_table"])
    underlay = (
        context.inputs["template"] / "template.nii.gz"
        if "template" in context.inputs
        else context.inputs.get("underlay")
    )
    centroids = regions[["x", "y", "z"]].to_numpy(float)
    return BrainAtlas.from_images(
        list(regions["region"]),
        centroids,
        load_sampled_image(context.inputs["atlas"]),
        load_sampled_image(underlay) if underlay else None,
    )
