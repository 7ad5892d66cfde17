"""Nipype interfaces for nuisance regression and the first-level GLM on ROI time series."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    File,
    InputMultiObject,
    SimpleInterface,
    TraitedSpec,
    traits,
)

from boldgraph.errors import InputError
from boldgraph.interfaces.input_file import InputFile
from boldgraph.io.tsv import read_numbers, write_table
from boldgraph.preprocess.denoise import denoise
from boldgraph.preprocess.extraction.confounds import validate_confounds
from boldgraph.preprocess.outliers import find_outlier_volumes
from boldgraph.preprocess.regression.strategies import (
    DenoisingStrategy,
    build_nuisance_regressors,
    compute_sample_mask,
)
from boldgraph.preprocess.task import TaskModel, build_betas_table, fit_task
from boldgraph.study.readers.events import read_events
from boldgraph.study.readers.series import read_signals

_MISSING_REPETITION_TIME = "needs the time between volumes. Set repetition_time, in seconds"


class _SeriesInputSpec(BaseInterfaceInputSpec):
    regions_file = InputFile(mandatory=True, desc="ROI time series, volumes by regions")
    confounds_file = InputFile(desc="confounds of fMRIPrep or RABIES, or rp_*.txt")
    own_tables = traits.Bool(
        False, usedefault=True, desc="both files are boldgraph TSVs: skip format detection"
    )
    repetition_time = traits.Union(None, traits.Float, usedefault=True, desc="seconds")
    head_radius = traits.Float(50.0, usedefault=True, desc="mm; converts rotations to displacement")
    censor = traits.Union(None, traits.Float, usedefault=True, desc="FD threshold in mm; 0 disables it")
    censor_outliers = traits.Bool(True, usedefault=True, desc="censor volumes with outlying intensities")
    outlier_margin = traits.Int(0, usedefault=True, desc="volumes also censored around a signal dropout")


class _DenoiseInputSpec(_SeriesInputSpec):
    strategy = traits.Str("motion6", usedefault=True, desc="a named strategy, or several joined by +")
    band = traits.Union(None, traits.List, usedefault=True, desc="[low, high] in Hz; [] for no filter")
    spike = traits.Float(0.5, usedefault=True, desc="FD threshold of the strategy `scrub`, in mm")


class _DenoiseOutputSpec(TraitedSpec):
    denoised_file = File(exists=True, desc="n/a in censored volumes and in missing regions")
    degrees_of_freedom = traits.Int()
    facts = traits.Dict(desc="metadata: regressors, volume counts and degrees of freedom")
    notes = traits.List(traits.Str)


class Denoise(SimpleInterface):
    """Apply detrending, nuisance regression, band-pass filtering and censoring as one linear model."""

    input_spec = _DenoiseInputSpec
    output_spec = _DenoiseOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, denoised_path = self.inputs, Path(runtime.cwd) / "denoised.tsv"
        strategy = DenoisingStrategy.from_name(inputs.strategy, inputs.spike, inputs.band, inputs.censor)
        if strategy.band and not inputs.repetition_time:
            raise InputError(
                f"The band-pass filter {_MISSING_REPETITION_TIME}, or switch it off with denoise.band: []."
            )
        regions, confounds = _read_tables(inputs)
        regressors = build_nuisance_regressors(confounds, strategy.regressors)
        sample_mask = compute_sample_mask(confounds, strategy.censor)
        outliers = np.zeros(len(regions), bool)
        if inputs.censor_outliers:
            outliers = find_outlier_volumes(regions.to_numpy(float), sample_mask, inputs.outlier_margin)
        result = denoise(
            regions.to_numpy(float),
            np.column_stack(list(regressors.values())) if regressors else None,
            kept=sample_mask & ~outliers,
            detrend=strategy.detrend,
            band=strategy.band,
            repetition_time=inputs.repetition_time,
        )
        write_table(denoised_path, pd.DataFrame(result.series, columns=regions.columns))
        metadata = {
            "strategy": strategy.name,
            "denoise": {
                "detrend": strategy.detrend,
                "regressors": list(regressors),
                "band": strategy.band and list(strategy.band),
                "censor": strategy.censor,
            },
            "kept_volumes": int(result.kept.sum()),
            "censored_volumes": int((compute_sample_mask(confounds) & ~result.kept).sum()),
            "outlier_volumes": np.flatnonzero(outliers).tolist(),
            "degrees_of_freedom": result.degrees_of_freedom,
            "missing_regions": regions.columns[np.isnan(result.series).all(axis=0)].tolist(),
        }
        self._results.update(
            denoised_file=str(denoised_path), degrees_of_freedom=result.degrees_of_freedom, facts=metadata
        )
        if outliers.any():
            self._results["notes"] = [
                "Outlier volumes, in which most regions jump, were censored "
                f"({outliers.sum()} of {len(outliers)})."
            ]
        return runtime


class _TaskGLMInputSpec(_SeriesInputSpec):
    events_file = InputFile(mandatory=True, desc="onset, duration and trial_type")
    contrasts = InputMultiObject(traits.Str, desc="expressions; by default all stimuli against rest")
    high_pass = traits.Float(TaskModel.high_pass, usedefault=True, desc="cutoff period in seconds")
    derivative = traits.Bool(TaskModel.derivative, usedefault=True, desc="model the time derivative")
    motion = traits.Bool(TaskModel.motion, usedefault=True, desc="regress the six motion parameters")
    start_time = traits.Union(None, traits.Float, usedefault=True, desc="sampling time within the TR, s")
    dropped_volumes = traits.Int(0, usedefault=True, desc="leading volumes that only the onsets count")


class _TaskGLMOutputSpec(TraitedSpec):
    betas_file = File(exists=True, desc="region, contrast, beta, t and standard_error")
    weights_file = File(exists=True, desc="each volume's weight in each contrast, for voxelwise images")
    facts = traits.Dict(desc="metadata of the fitted model")
    notes = traits.List(traits.Str)


class TaskGLM(SimpleInterface):
    """Fit the first-level GLM, with SPM's canonical HRF, to ROI time series."""

    input_spec = _TaskGLMInputSpec
    output_spec = _TaskGLMOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs = self.inputs
        if not inputs.repetition_time:
            raise InputError(f"The task model {_MISSING_REPETITION_TIME}.")
        model = TaskModel(
            tuple(inputs.contrasts or ()),
            inputs.high_pass,
            inputs.derivative,
            inputs.motion,
            inputs.censor or None,
            inputs.start_time,
        )
        (regions, confounds), events = _read_tables(inputs), read_events(Path(inputs.events_file))
        task_fit = fit_task(
            regions.to_numpy(float),
            events,
            confounds,
            inputs.repetition_time,
            model,
            dropped_volumes=inputs.dropped_volumes,
            outlier_margin=inputs.outlier_margin if inputs.censor_outliers else None,
        )
        fit, betas_path, weights_path = (
            task_fit.fit,
            Path(runtime.cwd) / "betas.tsv",
            Path(runtime.cwd) / "weights.tsv",
        )
        write_table(
            betas_path, build_betas_table(list(regions), task_fit.contrasts, fit.betas, fit.standard_errors)
        )
        # The weights cancel a baseline thousands of times the effect, so they need full precision.
        write_table(weights_path, pd.DataFrame(fit.weights.T, columns=task_fit.contrasts), digits=15)
        metadata = asdict(model) | {
            "contrasts": task_fit.contrasts,
            "trial_types": task_fit.trial_types,
            "motion": task_fit.motion,
            "autocorrelation": round(fit.autocorrelation, 4),
            "degrees_of_freedom": fit.degrees_of_freedom,
            "units": "percent" if fit.is_percent else "input",
        }
        notes = [*events.attrs.get("notes", ()), *task_fit.notes]
        self._results.update(
            betas_file=str(betas_path), weights_file=str(weights_path), facts=metadata, notes=notes
        )
        return runtime


def _read_tables(inputs: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    regions_file = Path(inputs.regions_file)
    confounds_file = Path(inputs.confounds_file) if inputs.confounds_file else None
    if inputs.own_tables:
        regions = read_numbers(regions_file)
        confounds = read_numbers(confounds_file) if confounds_file else None
    else:
        regions, confounds = read_signals(regions_file, confounds_file, inputs.head_radius)
    return regions, validate_confounds(confounds, len(regions))
