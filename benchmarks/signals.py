"""Benchmark denoising, the first-level GLM and contrast image extraction against nilearn."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean
from scipy import signal, stats

from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    measure_cpu_time,
    register_speed_case,
    register_validation_case,
)
from boldgraph.preprocess.denoise import denoise
from boldgraph.preprocess.extraction.region_means import RegionMeans
from boldgraph.preprocess.task import TaskModel, fit_task

RUN_SIZES = {
    "small": {"volumes": 150, "regions": 116},
    "paper": {"volumes": 800, "regions": 150},
    "tenfold": {"volumes": 8000, "regions": 150},
}
TR = 2.0


def _sample_ar1_noise(rng: np.random.Generator, rho: float, volumes: int, columns: int) -> np.ndarray:
    return signal.lfilter([1], [1, -rho], rng.normal(size=(volumes + 100, columns)), axis=0)[100:]


def _sample_censoring_mask(
    rng: np.random.Generator, volumes: int, censored_fraction: float, block_length: int = 1
) -> np.ndarray:
    """Sample a mask of kept volumes, with `censored_fraction` censored in blocks of `block_length`."""
    return np.repeat(
        rng.permutation(volumes // block_length) >= censored_fraction * volumes / block_length, block_length
    )


def _simulate_resting_run(rng: np.random.Generator, kept: np.ndarray, regions: int) -> tuple[np.ndarray, ...]:
    """Return series, motion and the true in-band signal, with drift, fast noise, motion and spikes added."""
    volumes = len(kept)
    spectrum = np.fft.rfft(rng.normal(size=(2 * volumes, regions)), axis=0)
    spectrum[np.abs(np.fft.rfftfreq(2 * volumes, TR) - 0.055) > 0.035] = 0
    truth = stats.zscore(np.fft.irfft(spectrum, axis=0)[:volumes])
    motion = stats.zscore(_sample_ar1_noise(rng, 0.9, volumes, 6))
    fast = np.sin(2 * np.pi * 0.2 * TR * np.arange(volumes))
    shared = 1000 + np.linspace(-3, 3, volumes) + fast + 20 * ~kept
    return truth + motion @ rng.normal(size=(6, regions)) + shared[:, None], motion, truth


def _denoise_with_boldgraph(series: np.ndarray, motion: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return denoise(series, motion, kept=kept, band=(0.01, 0.1), repetition_time=TR).series[kept]


def _denoise_with_nilearn(series: np.ndarray, motion: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Use `butterworth__copy`, which filters all columns at once and is up to ten times as fast."""
    mask = None if kept.all() else np.flatnonzero(kept)
    band = {"low_pass": 0.1, "high_pass": 0.01, "t_r": TR, "butterworth__copy": True}
    with warnings.catch_warnings(action="ignore"):
        return clean(series, confounds=motion, sample_mask=mask, standardize=None, **band)


def _compare_denoising(
    feature: str, rng: np.random.Generator, masks: list, regions: int, repeats: int
) -> Iterator[Measurement]:
    runs = [(*_simulate_resting_run(rng, kept, regions), kept) for kept in masks]
    for tool, call in {"boldgraph": _denoise_with_boldgraph, "nilearn": _denoise_with_nilearn}.items():
        scores = []
        for series, motion, truth, kept in runs:
            result, seconds = measure_cpu_time(partial(call, series, motion, kept), repeats)
            result, truth, motion = map(stats.zscore, (result, truth[kept], motion[kept]))
            scores.append([seconds, np.mean(result * truth), np.abs(result.T @ motion).max() / kept.sum()])
        seconds, truth_correlation, motion_correlation = np.mean(scores, axis=0)
        yield Measurement(
            feature,
            tool,
            seconds,
            f"r with truth {truth_correlation:.3f}, with motion {motion_correlation:.3f}",
        )


@register_speed_case(**RUN_SIZES)
def time_denoising(seed: int, volumes: int, regions: int) -> Iterator[Measurement]:
    rng = np.random.default_rng(seed)
    for feature, censored_fraction in {"denoising": 0.0, "denoising, 5% censored": 0.05}.items():
        yield from _compare_denoising(
            feature, rng, [_sample_censoring_mask(rng, volumes, censored_fraction)], regions, repeats=7
        )


@register_validation_case
def validate_censoring(seed: int) -> Iterator[Measurement]:
    """Measure signal recovery in 20 five-minute runs, at several amounts of censoring."""
    rng = np.random.default_rng(seed)
    for censored_fraction, block_length in ((0, 1), (0.05, 1), (0.2, 1), (0.2, 5), (0.4, 5)):
        masks = [_sample_censoring_mask(rng, 150, censored_fraction, block_length) for _ in range(20)]
        yield from _compare_denoising(
            f"{censored_fraction:.0%} censored, {block_length} at a time", rng, masks, 116, repeats=1
        )


def _sample_block_events(rng: np.random.Generator, seconds: float) -> pd.DataFrame:
    period = rng.uniform(30, 60)
    onsets = np.arange(rng.uniform(0, period), seconds - 10, period)
    return pd.DataFrame({"onset": onsets, "duration": period / 2, "trial_type": "task"})


def _fit_glm_with_boldgraph(series: np.ndarray, events: pd.DataFrame, kept: np.ndarray) -> tuple:
    confounds = pd.DataFrame({"framewise_displacement": 1.0 - kept})
    fit = fit_task(series, events, confounds, TR, TaskModel(censor=None if kept.all() else 0.5)).fit
    return fit.betas[0], fit.betas[0] / fit.standard_errors[0], fit.degrees_of_freedom


def _fit_glm_with_nilearn(series: np.ndarray, events: pd.DataFrame, kept: np.ndarray) -> tuple:
    times = (np.arange(len(series)) + 0.5) * TR
    design = make_first_level_design_matrix(times, events, "spm + derivative", high_pass=1 / 128).to_numpy()
    contrast = compute_contrast(*run_glm(series[kept], design[kept]), np.eye(design.shape[1])[0])
    return contrast.effect_size(), contrast.stat(), contrast.dof


def _simulate_null_run(
    rng: np.random.Generator, volumes: int, regions: int, censored_fraction: float
) -> tuple:
    """Simulate noise whose autocorrelation differs by region, so that every true beta is zero."""
    slow = _sample_ar1_noise(rng, 0.7, volumes, regions) * rng.uniform(0, 1, regions)
    return (
        rng.normal(size=slow.shape) + slow,
        _sample_block_events(rng, volumes * TR),
        _sample_censoring_mask(rng, volumes, censored_fraction),
    )


def _compare_null_fits(feature: str, runs: list[tuple], repeats: int = 1) -> Iterator[Measurement]:
    models: dict[str, Callable] = {"boldgraph": _fit_glm_with_boldgraph, "nilearn": _fit_glm_with_nilearn}
    for tool, model in models.items():
        slow = tool == "nilearn" and len(runs[0][0]) > 1000
        fits, seconds = measure_cpu_time(
            lambda model=model: [model(*run) for run in runs], 1 if slow else repeats
        )
        error = np.sqrt(np.nanmean(np.square([betas for betas, _, _ in fits])))
        rate = np.mean(
            [np.abs(t) > stats.t.isf(0.025, degrees_of_freedom) for _, t, degrees_of_freedom in fits]
        )
        yield Measurement(
            feature, tool, seconds / len(runs), f"beta error {error:.3g}, {rate:.1%} significant at 5%"
        )


@register_speed_case(**RUN_SIZES)
def time_task_model(seed: int, volumes: int, regions: int) -> Iterator[Measurement]:
    """Time the design matrix, the fit and the contrast together."""
    rng = np.random.default_rng(seed)
    for feature, censored_fraction in {"task model": 0.0, "task model, 5% censored": 0.05}.items():
        runs = [
            _simulate_null_run(rng, volumes, regions, censored_fraction)
            for _ in range(10 if volumes < 1000 else 1)
        ]
        yield from _compare_null_fits(feature, runs, repeats=5)


@register_validation_case
def validate_false_positives(seed: int) -> Iterator[Measurement]:
    rng = np.random.default_rng(seed)
    for volumes, censored_fraction in ((150, 0), (150, 0.2), (800, 0), (800, 0.2)):
        runs = [_simulate_null_run(rng, volumes, 150, censored_fraction) for _ in range(40)]
        yield from _compare_null_fits(f"{volumes} volumes, {censored_fraction:.0%} censored", runs)
    if data_directory := get_test_data_directory():
        files = sorted((data_directory / "abide1_aal116/timeseries").glob("sub-00504*"))
        rest = [pd.read_csv(file, sep="\t").to_numpy() for file in files]
        runs = [
            (series, _sample_block_events(rng, len(series) * TR), np.ones(len(series), bool))
            for series in rest
        ]
        yield from _compare_null_fits("band-passed human rest", runs)


@register_speed_case(small={"subjects": 20}, paper={"subjects": 208}, tenfold={"subjects": 2080})
def time_contrast_images(seed: int, subjects: int) -> Iterator[Measurement]:
    """Time region means of 3 mm images in 116 regions of a 2 mm atlas, including the set-up."""
    rng = np.random.default_rng(seed)
    boxes = np.arange(5 * 6 * 4).reshape(5, 6, 4) % 117
    labels = np.pad(np.kron(boxes, np.ones((12, 12, 12))), [(15, 16), (18, 19), (21, 22)])
    atlas = nib.Nifti1Image(labels.astype(np.int16), np.diag([2.0, 2, 2, 1]))
    slopes = rng.normal(size=(min(subjects, 208), 3))
    grid = np.moveaxis(np.indices((61, 73, 61)), 0, -1) * 3.0
    images = [nib.Nifti1Image((grid @ slope).astype(np.float32), np.diag([3.0, 3, 3, 1])) for slope in slopes]
    truth = slopes @ np.array([2.0 * np.argwhere(labels == value).mean(axis=0) for value in range(1, 117)]).T

    passes = subjects // len(images)  # reusing the images saves 2 GiB

    def extract_with_boldgraph() -> np.ndarray:
        means = RegionMeans.from_atlas(atlas, 116, images[0].shape, images[0].affine)
        return np.array([means(np.asarray(image.dataobj))[0] for image in images * passes])[: len(images)]

    def extract_with_nilearn() -> np.ndarray:
        return NiftiLabelsMasker(atlas, standardize=None).fit_transform(images)

    tools = {"boldgraph": extract_with_boldgraph} | ({"nilearn": extract_with_nilearn} if passes == 1 else {})
    for tool, call in tools.items():
        result, seconds = measure_cpu_time(call, repeats=2)
        yield Measurement(
            "contrast images", tool, seconds, f"largest error {np.abs(result - truth).max():.1g}"
        )
