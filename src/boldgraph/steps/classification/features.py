"""Select the classifier's samples from the study design, and compute the features of their series."""

from itertools import chain

import numpy as np
import pandas as pd

from boldgraph.classify.evaluation.confounds import check_removable_covariates
from boldgraph.classify.evaluation.samples import SampleDesign
from boldgraph.classify.evaluation.target import build_sample_design, group_scans, list_conditioned_variables
from boldgraph.classify.features import FeatureExtractor, WindowSpec, join_runs
from boldgraph.classify.fingerprints import compute_fingerprint
from boldgraph.classify.models.registry import check_group_sizes
from boldgraph.cohort import SeriesCohort
from boldgraph.common.formatting import format_count, format_list
from boldgraph.io.files import write_arrays, write_json
from boldgraph.io.tsv import read_table, write_table
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.hypothesis import TermStatus
from boldgraph.stats.terms import DesignTerm
from boldgraph.steps.classification._formats import FeatureMetadata, TargetMetadata
from boldgraph.steps.classification._settings import CohortSettings
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.design import load_design


class WindowSettings(StepSettings):
    count: int
    length: int | None
    step: int | None


class Settings(CohortSettings):
    windows: WindowSettings
    folds: int
    factor: str  # the two-level factor of the design that is classified


def run_step(context: TaskContext[Settings]) -> None:
    settings, (observations, design) = context.settings, load_design(context)
    term = design.get_term(settings.factor)
    levels = term.levels[term.name]
    sample_scans = group_scans(design, term, observations["participant_id"].to_numpy(str))
    is_harmonised = "site" in settings.remove
    samples = build_sample_design(design, term, sample_scans, is_harmonised)
    cluster_counts = dict(zip(levels, samples.count_by_class(samples.clusters), strict=True))
    check_group_sizes(cluster_counts, settings.folds, "clusters" if design.cluster_column else "subjects")
    table = _build_sample_table(context, observations.iloc[[scans[0] for scans in sample_scans]], samples)
    check_removable_covariates(table[settings.remove])
    write_table(
        context.prepare_output("samples"), table.assign(group=np.where(samples.labels, *levels[::-1]))
    )
    write_arrays(context.prepare_output("sample_design"), vars(samples))

    cohort = SeriesCohort.load(context.inputs["series"])
    runs = list(chain.from_iterable(cohort.runs))
    series = [join_runs([runs[scan] for scan in scans]) for scans in sample_scans]
    windows = WindowSpec(settings.windows.count, settings.windows.length, settings.windows.step)
    windows.check_series(dict(zip(table["scan" if term.within else "participant_id"], series, strict=True)))
    extractor = FeatureExtractor.from_cohort(
        series, samples.labels, table["site"].fillna("n/a").to_numpy(str), windows
    )
    _write_features(context, extractor, series, cohort.regions)

    target = TargetMetadata(
        term=term.name,
        status=term.status.value,
        is_testable=term.status is TermStatus.TESTABLE,
        adjusted_for=list_conditioned_variables(design, term, is_harmonised),
        units=len(set(samples.clusters if term.main.is_clustered else samples.subjects)),
        within_subject=bool(term.within),
        sample_scans=[scans.tolist() for scans in sample_scans],
        fingerprints=[
            compute_fingerprint(runs[scan][:, extractor.region_indices]) for scan in chain(*sample_scans)
        ],
        notes=_describe_target(design, term),
    )
    write_json(context.prepare_output("target"), target.model_dump())


def _build_sample_table(
    context: TaskContext[Settings], observations: pd.DataFrame, samples: SampleDesign
) -> pd.DataFrame:
    """Return the labels table's row for each sample, given the `observations` of the samples' first scans."""
    table = read_table(context.inputs["labels"]).set_index("participant_id")
    table = table.loc[observations["participant_id"], list(dict.fromkeys(["site", *context.settings.remove]))]
    table = table.reset_index()
    if samples.is_within_subject:
        for name in observations.columns.intersection(["scan", *context.settings.remove]):
            table[name] = observations[name].replace("", None).to_numpy()
    return table


def _describe_target(design: StudyDesign, term: DesignTerm) -> list[str]:
    notes = []
    within = dict.fromkeys(name for other in design.terms for name in other.within)
    if term.within:
        notes.append(f"The classifiers label each scan by {term.name}, which varies within subjects.")
    elif within:
        notes.append(
            f"To classify {term.name}, each participant's scans are joined over {format_list(within)}."
        )
    if subjects := term.main.incomplete_subjects:
        count = format_count(len(subjects), "subject")
        notes.append(f"The classifiers left out {count} for lack of a level: {format_list(subjects, 3)}.")
    if design.cluster_column:
        notes.append(f"The folds keep each {design.cluster_column} together.")
    if inseparable := term.main.inseparable:
        names = format_list([term.name, *inseparable])
        notes.append(f"The AUC has no p-value and may reflect a confound: {names} cannot be separated.")
    elif term.status is not TermStatus.TESTABLE:
        notes.append(f"The AUC has no p-value: the status of {term.name} is '{term.status}'.")
    return notes


def _write_features(
    context: TaskContext[Settings],
    extractor: FeatureExtractor,
    series: list[np.ndarray],
    all_regions: list[str],
) -> None:
    for name, values in extractor.extract_features(series).items():
        np.save(context.prepare_output("features") / f"{name}.npy", values)
    regions = [all_regions[index] for index in extractor.region_indices]
    metadata = FeatureMetadata(
        regions=regions,
        dropped_regions=[name for name in all_regions if name not in regions],
        windows=extractor.windows,
        cropped_to=extractor.max_volumes,
        shortest=min(map(len, series)),
    )
    write_json(context.prepare_output("preparation"), metadata.model_dump())
