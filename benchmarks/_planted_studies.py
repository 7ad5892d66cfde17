"""Studies with a known effect, planted in the series of real subjects."""

from dataclasses import replace

import numpy as np

from benchmarks._null_studies import (
    Background,
    ResampledStudy,
    build_study,
    draw_confounded_labels,
    draw_subjects,
    standardize_series,
)

# name -> effect, controls, cases, strength, and whether the groups differ in age
PLANTED_STUDIES = {
    "three edges, 8 v 16": ("edges", 8, 16, 0.5, False),
    "three edges, 30 v 30": ("edges", 30, 30, 0.25, False),
    "three edges, 60 subjects, age confound": ("edges", 30, 30, 0.3, True),
    "three regions decouple, 8 v 16": ("decoupling", 8, 16, 0.95, False),
    "three regions decouple, 30 v 30": ("decoupling", 30, 30, 0.75, False),
    "three regions decouple, 60 subjects, age confound": ("decoupling", 30, 30, 0.85, True),
}
DIFFUSE_STUDIES = {
    "diffuse, mixed signs, 20 v 20": ("diffuse", 20, 20, 0.2, False),
    "diffuse, a third of the regions, 20 v 20": ("subnetwork", 20, 20, 0.27, False),
}


def draw_planted_study(
    name: str, background: Background, rng: np.random.Generator, region_count: int
) -> ResampledStudy:
    """Draw one of PLANTED_STUDIES or DIFFUSE_STUDIES. The effect is in the cases."""
    effect, control_count, case_count, strength, is_confounded = (PLANTED_STUDIES | DIFFUSE_STUDIES)[name]
    sample = draw_subjects(background, control_count + case_count, region_count, rng)
    is_case = np.arange(control_count + case_count) >= control_count
    if is_confounded:
        is_case = draw_confounded_labels(sample.participants["age"], rng)
    planted_count = {"edges": 6, "decoupling": 3, "diffuse": region_count, "subnetwork": region_count // 3}[
        effect
    ]
    planted = rng.choice(region_count, planted_count, replace=False)
    loadings = strength * (
        rng.choice([-1, 1], planted_count) if effect == "diffuse" else np.ones(planted_count)
    )
    series = [
        _plant_effect(values, effect, planted, loadings, rng) if is_changed else values
        for values, is_changed in zip(sample.series, is_case, strict=True)
    ]
    return replace(build_study(sample, is_case), series=series, planted=tuple(planted.tolist()))


def _plant_effect(
    series: np.ndarray, effect: str, planted: np.ndarray, loadings: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Mix surrogate signals into the `planted` regions. Surrogates keep the series' autocorrelation."""
    spectra = np.fft.rfft(series[:, planted], axis=0)
    phases = np.exp(2j * np.pi * rng.random(spectra.shape))
    surrogates = standardize_series(np.fft.irfft(spectra * phases, len(series), axis=0))
    if effect == "edges":  # each pair of regions shares one signal
        surrogates, loadings = np.repeat(surrogates[:, ::2], 2, axis=1), np.sqrt(loadings / 2)
    elif effect != "decoupling":  # all regions share one signal
        surrogates = surrogates[:, :1]
    changed = series.copy()
    changed[:, planted] = np.sqrt(1 - loadings**2) * series[:, planted] + loadings * surrogates
    return changed
