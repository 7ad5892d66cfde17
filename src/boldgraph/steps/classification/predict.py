"""Predict new subjects' class probabilities from their ROI time series, with a stored model."""

import math
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy.special import expit

from boldgraph.classify.evaluation.confounds import encode_covariates
from boldgraph.classify.features import FeatureExtractor, join_runs
from boldgraph.classify.fingerprints import has_fingerprint
from boldgraph.classify.models.fitted import FittedModel
from boldgraph.cohort import SeriesCohort
from boldgraph.common.formatting import format_list
from boldgraph.config.types import Device
from boldgraph.errors import InputError
from boldgraph.io.files import read_arrays, read_json
from boldgraph.io.tsv import read_table, write_table
from boldgraph.steps.classification._formats import FORMAT_VERSION, FeatureMetadata, ModelMetadata
from boldgraph.steps.context import StepSettings, TaskContext

MAX_MISSING_FRACTION = 0.5  # of the model's regions
REPETITION_TIME_TOLERANCE = 0.02  # relative
_REFIT_REMEDY = "Run the study again to refit and store its model."


class Settings(StepSettings):
    device: Device


def run_step(context: TaskContext[Settings]) -> None:
    fitted, metadata, features = _read_model(context.inputs)
    cohort = SeriesCohort.load(context.inputs["series"])
    columns = _match_regions(features.regions, cohort.regions, context.inputs["model"])
    runs = [run[:, columns] for subject_runs in cohort.runs for run in subject_runs]
    table, scans = _read_samples(context.inputs, metadata)
    identifiers = table[["participant_id", "scan"] if metadata.within_subject else ["participant_id"]]
    names = identifiers.iloc[:, -1]
    sample_scans = [np.flatnonzero(scans[names.name] == name) for name in names]
    series = [join_runs([runs[scan] for scan in indices]) for indices in sample_scans]
    features.windows.check_series(dict(zip(names, series, strict=True)))
    extractor = FeatureExtractor(features.windows, features.cropped_to, list(range(len(columns))))

    log_odds, notes = np.full(len(series), np.nan), []
    covariates = encode_covariates(table, metadata.removed)
    for index, (values, indices) in enumerate(zip(series, sample_scans, strict=True)):
        if (missing_count := int(np.isnan(values[0]).sum())) > MAX_MISSING_FRACTION * len(columns):
            notes.append(f"No prediction: {missing_count} of the model's {len(columns)} regions are missing.")
            continue
        # One sample per call, so that a result cannot depend on the other samples.
        (log_odds[index],) = fitted.predict_log_odds(
            extractor.extract_features([values]), covariates[[index]], context.settings.device
        )
        sentences = [
            *_generate_scan_notes(metadata, [runs[scan] for scan in indices], scans.iloc[indices]),
            *_generate_notes(metadata, features.shortest, values, table.iloc[[index]]),
        ]
        notes.append(" ".join(sentences))
    groups = pd.Series(np.where(log_odds > 0, metadata.positive, metadata.control))
    predictions = identifiers.assign(
        probability=expit(log_odds),
        predicted_group=groups.mask(np.isnan(log_odds)),
        note=[note or None for note in notes],
    )
    write_table(context.prepare_output("predictions"), predictions)


def _match_regions(model_regions: list[str], regions: list[str], model_path: Path) -> list[int]:
    """Return the index in `regions` of each of `model_regions`: by exact name, or else in any letter case."""
    exact = {name: index for index, name in enumerate(regions)}
    folded = {name.casefold(): index for name, index in exact.items() if name not in model_regions}
    indices = {
        name: exact[name] if name in exact else folded.pop(name.casefold(), None) for name in model_regions
    }
    if missing := [name for name, index in indices.items() if index is None]:
        raise InputError(
            f"The new subjects lack {len(missing)} of the regions of {model_path}, "
            f"such as {', '.join(missing[:3])}. Use the study's atlas, with the same region names."
        )
    return [index for index in indices.values() if index is not None]


def _read_samples(inputs: dict[str, Path], metadata: ModelMetadata) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table with a row for each sample, and the included scans in the order of the cohort's runs."""
    table, scans = read_table(inputs["labels"]), read_table(inputs["scans"])
    scans = table[["participant_id"]].merge(scans[scans["included"]], on="participant_id")
    if metadata.within_subject:
        table = scans[["participant_id", "scan"]].merge(table, on="participant_id")
        if "motion" in table:
            table["motion"] = scans["mean_fd"].fillna(table["motion"])
    return table, scans


def _read_model(inputs: dict[str, Path]) -> tuple[FittedModel, ModelMetadata, FeatureMetadata]:
    model_path = inputs["model"]
    try:
        content = read_json(model_path)
        if (version := content["format_version"]) == FORMAT_VERSION:
            metadata = ModelMetadata.model_validate(content)
            fitted = FittedModel.from_arrays(metadata.model, read_arrays(inputs["weights"]))
            return fitted, metadata, FeatureMetadata.model_validate(content)
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{model_path} or its weights file is damaged or missing. {_REFIT_REMEDY}"
        ) from error
    raise InputError(
        f"{model_path} has format {version}, but this version reads format {FORMAT_VERSION}. {_REFIT_REMEDY}"
    )


def _generate_scan_notes(
    metadata: ModelMetadata, runs: list[np.ndarray], scans: pd.DataFrame
) -> Iterator[str]:
    """Yield notes on one sample's `runs`, whose rows of scans.tsv are `scans`."""
    if any(has_fingerprint(run, metadata.fingerprints) for run in runs):
        yield "The model was trained on this data, so the prediction is no test of it."
    expected = metadata.repetition_times
    for seconds in scans["repetition_time"].dropna().unique() if expected else ():
        if not any(math.isclose(seconds, other, rel_tol=REPETITION_TIME_TOLERANCE) for other in expected):
            expected_text = format_list([f"{other:g}" for other in expected], last="or")
            yield f"The repetition time is {seconds:g} s; the study's was {expected_text} s."


def _generate_notes(
    metadata: ModelMetadata, min_volume_count: int, series: np.ndarray, row: pd.DataFrame
) -> Iterator[str]:
    """Yield the ways in which one subject, with `series` and table `row`, differs from the training data."""
    for name, levels in metadata.removed.items():
        if np.isnan(encode_covariates(row, {name: levels})).any():
            adjustment = "harmonised" if name == "site" else "removed"
            yield f"The {name} is unknown to the model, and was not {adjustment}."
    site = row["site"].iloc[0]
    if "site" not in metadata.removed and pd.notna(site) and site not in metadata.sites:
        yield "The site is unknown to the model, and was not harmonised."
    if missing_count := int(np.isnan(series[0]).sum()):
        yield f"Missing regions: {missing_count}."
    if len(series) < min_volume_count:
        yield f"The scan has {len(series)} volumes; the study's shortest had {min_volume_count}."
