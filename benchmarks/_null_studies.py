"""Studies without the tested effect, resampled from real cohorts, for validating any analysis.

Each kind has a feature that breaks a naive test. Confounds are real where the cohort has them (age, motion,
site), and are otherwise planted as signal that real series share.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata

ABIDE, UCLA = "abide1_aal116", "ucla_cnp_schizophrenia"
_UCLA_CONFOUNDS = ("X", "Y", "Z", "RotX", "RotY", "RotZ", "WhiteMatter")


@dataclass(frozen=True)
class Background:
    """Standardised (time, regions) series of real subjects, and a table with a row for each."""

    series: list[np.ndarray]
    participants: pd.DataFrame

    def select_rows(self, rows: np.ndarray) -> Background:
        return Background(
            [self.series[row] for row in rows], self.participants.iloc[rows].reset_index(drop=True)
        )

    def select_site(self, site: str) -> Background:
        return self.select_rows(np.flatnonzero(self.participants["site"] == site))


@dataclass(frozen=True)
class ResampledStudy:
    """`series` has a (time, regions) array for each row of `participants`. `term` is the one to judge."""

    series: list[np.ndarray]
    participants: pd.DataFrame
    formula: str = "group"
    term: str = "group"
    planted: tuple[int, ...] = ()  # the changed regions


@cache
def load_background(data_directory: Path, cohort: str) -> Background:
    """Load the subjects of `cohort` that have all regions. UCLA's raw series are denoised."""
    participants = pd.read_csv(data_directory / cohort / "participants.tsv", sep="\t").dropna()
    series = []
    for name in participants["participant_id"]:
        values = pd.read_csv(data_directory / cohort / f"timeseries/{name}.tsv.gz", sep="\t").to_numpy()
        if cohort == UCLA:
            confounds = pd.read_csv(data_directory / cohort / f"confounds/{name}.tsv.gz", sep="\t")
            trends = np.vander(np.linspace(-1, 1, len(values)), 3)
            regressors = np.hstack([confounds[list(_UCLA_CONFOUNDS)].to_numpy(), trends])
            values = values - regressors @ np.linalg.lstsq(regressors, values)[0]
        series.append(values)
    complete = np.flatnonzero([values.std(axis=0).min() > 1e-6 for values in series])
    selected = Background(series, participants).select_rows(complete)
    return Background([standardize_series(values) for values in selected.series], selected.participants)


def standardize_series(series: np.ndarray) -> np.ndarray:
    return (series - series.mean(axis=0)) / series.std(axis=0)


def draw_subjects(
    background: Background, subject_count: int, region_count: int, rng: np.random.Generator
) -> Background:
    """Draw subjects and regions without replacement."""
    sample = background.select_rows(rng.choice(len(background.series), subject_count, replace=False))
    regions = np.sort(rng.choice(sample.series[0].shape[1], region_count, replace=False))
    return Background([series[:, regions] for series in sample.series], sample.participants)


def build_study(sample: Background, is_case: np.ndarray, **columns: np.ndarray) -> ResampledStudy:
    """Label the subjects of `sample`, which keep their real site, age, sex and motion."""
    participants = sample.participants[["participant_id", "site", "age", "sex", "mean_fd"]]
    return ResampledStudy(
        sample.series, participants.assign(group=np.where(is_case, "case", "control"), **columns)
    )


def draw_confounded_labels(confound: pd.Series, rng: np.random.Generator) -> np.ndarray:
    """Draw labels whose log odds rise from -2.5 to 2.5 with the rank of `confound` (AUC near 0.8)."""
    return rng.random(len(confound)) < expit(5 * (rankdata(confound) / (len(confound) + 1) - 0.5))


def add_shared_signal(series: np.ndarray, loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add one white signal with `loadings` (regions,), which changes the connectivity among those regions."""
    return series + np.outer(rng.standard_normal(len(series)), loadings)


def draw_null_study(
    kind: str, data_directory: Path, rng: np.random.Generator, region_count: int = 20
) -> ResampledStudy:
    """Draw a study of one of NULL_STUDY_KINDS."""
    background, draw = _NULL_STUDIES[kind]
    cohort = load_background(data_directory, UCLA if background == UCLA else ABIDE)
    return draw(cohort.select_site("NYU") if background == "NYU" else cohort, region_count, rng)


def _draw_small(background: Background, region_count: int, rng: np.random.Generator) -> ResampledStudy:
    return build_study(draw_subjects(background, 10, region_count, rng), np.arange(10) >= 5)


def _draw_unequal_variance(
    background: Background, region_count: int, rng: np.random.Generator
) -> ResampledStudy:
    """8 against 16. The 16 deviate from the cohort's mean correlations 1.5 times less than the 8 do."""
    cohort = draw_subjects(background, len(background.series), region_count, rng)
    mean = np.mean([series.T @ series / len(series) for series in cohort.series], axis=0)
    sample = cohort.select_rows(np.arange(24))
    for index, series in enumerate(sample.series[8:], start=8):
        correlation = series.T @ series / len(series)
        target = mean + (correlation - mean) / 1.5
        sample.series[index] = series @ _raise_matrix(correlation, -0.5) @ _raise_matrix(target, 0.5)
    return build_study(sample, np.arange(24) >= 8)


def _raise_matrix(matrix: np.ndarray, power: float) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(eigenvalues, 1e-9) ** power) @ vectors.T


def _draw_age_confound(background: Background, region_count: int, rng: np.random.Generator) -> ResampledStudy:
    sample = draw_subjects(background, 60, region_count, rng)
    return build_study(sample, draw_confounded_labels(sample.participants["age"], rng))


def _draw_motion_confound(
    background: Background, region_count: int, rng: np.random.Generator
) -> ResampledStudy:
    sample = draw_subjects(background, 60, region_count, rng)
    return build_study(sample, draw_confounded_labels(sample.participants["mean_fd"], rng))


def _draw_site_confound(
    background: Background, region_count: int, rng: np.random.Generator
) -> ResampledStudy:
    """30 subjects from each of two sites, with 80% cases at one and 20% at the other."""
    sites = rng.choice(["NYU", "USM", "UCLA_1", "PITT"], 2, replace=False)
    rows = [rng.permutation(np.flatnonzero(background.participants["site"] == site))[:30] for site in sites]
    sample = background.select_rows(np.concatenate(rows))
    regions = np.sort(rng.choice(sample.series[0].shape[1], region_count, replace=False))
    sample = Background([series[:, regions] for series in sample.series], sample.participants)
    return build_study(sample, np.r_[np.arange(30) < 24, np.arange(30) < 6])


def _split_scans(study: ResampledStudy, counts: np.ndarray, part_count: int) -> ResampledStudy:
    """Cut each series into `part_count` equal scans, and keep the subject's first `counts`."""
    series = [
        part
        for values, count in zip(study.series, counts, strict=True)
        for part in np.split(values[: len(values) // part_count * part_count], part_count)[:count]
    ]
    participants = study.participants.loc[study.participants.index.repeat(counts)]
    return ResampledStudy(series, participants.reset_index(drop=True))


def _draw_repeated_scans(
    background: Background, region_count: int, rng: np.random.Generator
) -> ResampledStudy:
    """8 against 8 subjects with two or three scans each."""
    study = build_study(draw_subjects(background, 16, region_count, rng), np.arange(16) >= 8)
    return _split_scans(study, rng.integers(2, 4, 16), 3)


def _draw_litters(background: Background, region_count: int, rng: np.random.Generator) -> ResampledStudy:
    """Five against five litters of two to five subjects. Littermates share a pattern of connectivity."""
    litters = np.repeat(np.arange(10), rng.integers(2, 6, 10))
    sample = draw_subjects(background, len(litters), region_count, rng)
    loadings = rng.normal(0, 0.4, (10, region_count))
    series = [
        add_shared_signal(values, loadings[index], rng)
        for values, index in zip(sample.series, litters, strict=True)
    ]
    return build_study(Background(series, sample.participants), litters >= 5, litter=litters)


def _draw_null_interaction(
    background: Background, region_count: int, rng: np.random.Generator
) -> ResampledStudy:
    """10 against 14 subjects in two conditions. Group and condition each change regions of their own."""
    is_case = np.arange(24) >= 10
    study = build_study(draw_subjects(background, 24, region_count, rng), is_case)
    study = _split_scans(study, np.full(24, 2), 2)
    is_drug = rng.permuted(np.tile([False, True], (24, 1)), axis=1).ravel()
    series = [standardize_series(values) for values in study.series]
    group_regions, drug_regions = rng.choice(region_count, (2, 4), replace=False)
    for values, has_case, has_drug in zip(series, np.repeat(is_case, 2), is_drug, strict=True):
        for regions, is_changed in ((group_regions, has_case), (drug_regions, has_drug)):
            # Noise of equal variance in the unchanged scans keeps the two effects additive.
            values[:, regions] += 0.6 * rng.standard_normal((len(values), 1 if is_changed else 4))
    participants = study.participants.assign(condition=np.where(is_drug, "drug", "saline"))
    return ResampledStudy(series, participants, "group * condition", "group:condition")


_NULL_STUDIES: dict[str, tuple[str, Callable[[Background, int, np.random.Generator], ResampledStudy]]] = {
    "5 v 5": ("NYU", _draw_small),
    "8 v 16, SD ratio 1.5": ("NYU", _draw_unequal_variance),
    "age": ("NYU", _draw_age_confound),
    "motion": (UCLA, _draw_motion_confound),
    "site": (ABIDE, _draw_site_confound),
    "repeated scans": (UCLA, _draw_repeated_scans),
    "litters": ("NYU", _draw_litters),
    "interaction": (UCLA, _draw_null_interaction),
}
NULL_STUDY_KINDS = tuple(_NULL_STUDIES)
