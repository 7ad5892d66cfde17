"""Nipype interfaces for motion correction and smoothing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, SimpleInterface, TraitedSpec, traits

from boldgraph.imaging.run import BoldRun
from boldgraph.imaging.smoothing import apply_separable_filter, make_spm_matrices
from boldgraph.interfaces.common import RunInputSpec, save_correction
from boldgraph.interfaces.input_file import InputFile
from boldgraph.io.nifti import open_bold, open_run, save_image, save_run
from boldgraph.preprocess.motion.estimate import CorrectionEstimate, CorrectionOptions, estimate_correction
from boldgraph.preprocess.motion.rigid import MIN_SLICES_3D, compute_motion_parameters

_DIRECTIONS = ("i", "i-", "j", "j-", "k", "k-")
_FIELD_ROLES = ("fieldmap", "phasediff", "phase1", "phase2", "magnitude", "reverse", "forward")
_FIELD_KIND_BY_ROLE = {
    "reverse": "pepolar",
    "fieldmap": "fieldmap",
    "phasediff": "phasediff",
    "phase2": "phases",
}


class _RealignInputSpec(RunInputSpec):
    non_steady = traits.Int(desc="the number of dummy scans; by default detected")
    slice_timing = traits.List(traits.Float, desc="BIDS SliceTiming; without it, no correction")
    acquisition_time = traits.Float(desc="seconds for one volume of a sparse acquisition")
    slice_encoding_direction = traits.Enum(*_DIRECTIONS, desc="by default the header's slice_dim, or k")
    phase_encoding_direction = traits.Enum(*_DIRECTIONS)
    total_readout_time = traits.Float(desc="seconds")
    unwarp = traits.Enum(
        "auto", True, False, usedefault=True, desc="auto: applied if cross-validation detects it"
    )
    field_map = traits.Dict(traits.Enum(*_FIELD_ROLES), InputFile(), desc="its images, by role")
    field_map_metadata = traits.Dict(desc="its sidecar: Units, echo times, or direction and readout time")
    write_realigned = traits.Bool(False, usedefault=True, desc="also write the corrected 4D image")


class _RealignOutputSpec(TraitedSpec):
    mean_image = File(exists=True, desc="corrected, in the head position of the first volume")
    motion_file = File(exists=True, desc="every correction, for AtlasExtract and TemplateImages")
    realignment_parameters = File(exists=True, desc="as SPM's rp_*.txt, in true millimetres")
    realigned_file = File(exists=True)
    facts = traits.Dict(desc="the measurements and the corrections applied")
    notes = traits.List(traits.Str)


class Realign(SimpleInterface):
    """Estimate motion, unwarp and distortion. The run is resampled only if `write_realigned` is set."""

    input_spec = _RealignInputSpec
    output_spec = _RealignOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, directory = self.inputs.get_traitsfree(), Path(runtime.cwd)
        run = open_bold(inputs["in_files"], inputs["species"], inputs.get("repetition_time"))
        codes = (inputs.get(f"{kind}_encoding_direction") for kind in ("slice", "phase"))
        slice_direction, phase_direction = (run.parse_direction(code) if code else None for code in codes)
        options = CorrectionOptions(
            inputs.get("non_steady"),
            inputs["unwarp"],
            tuple(inputs.get("slice_timing", ())),
            slice_direction,
            phase_direction,
            inputs.get("acquisition_time"),
        )
        files, field = inputs.get("field_map", {}), None
        if files:
            from boldgraph.interfaces.field_maps import read_field_map  # its solvers are slow to import

            sidecar, readout = inputs.get("field_map_metadata", {}), inputs.get("total_readout_time")
            field = read_field_map(files, sidecar, inputs["species"], run.grid, phase_direction, readout)
        estimate = estimate_correction(run, options, field)
        correction = estimate.correction

        mean = directory / "mean.nii.gz"
        motion = directory / "motion.npz"
        parameters = directory / "rp_bold.txt"
        save_image(mean, run.grid.to_image(estimate.mean))
        save_correction(motion, correction)
        np.savetxt(parameters, compute_motion_parameters(correction.transforms) + 0.0, fmt="%15.7e")
        if inputs["write_realigned"]:
            self._results["realigned_file"] = str(directory / "realigned.nii")
            save_run(
                directory / "realigned.nii", replace(run, read_volumes=lambda: correction.correct_run(run))
            )
        self._results.update(
            mean_image=str(mean),
            motion_file=str(motion),
            realignment_parameters=str(parameters),
            facts=_build_scan_metadata(
                run, estimate, next((kind for role, kind in _FIELD_KIND_BY_ROLE.items() if role in files), "")
            ),
            notes=_build_notes(run, estimate, options),
        )
        if options.acquisition_time and correction.slice_shifts is not None:
            self._results["facts"]["slice_timing"] = "to the middle of the acquisition"
        return runtime


class _SmoothInputSpec(RunInputSpec):
    fwhm = traits.Range(low=0.0, mandatory=True, desc="true millimetres")


class _SmoothOutputSpec(TraitedSpec):
    smoothed_file = File(exists=True, desc="float32, in the input's voxel order")


class Smooth(SimpleInterface):
    """Smooth a 3D or 4D image as SPM does. AtlasExtract smooths internally, and needs no smoothed file."""

    input_spec = _SmoothInputSpec
    output_spec = _SmoothOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, smoothed = self.inputs.get_traitsfree(), Path(runtime.cwd) / "smoothed.nii"
        run = open_run(inputs["in_files"], inputs["species"], inputs.get("repetition_time"), reorient=False)
        matrices = make_spm_matrices(run.grid, inputs["fwhm"])
        save_run(
            smoothed,
            replace(run, read_volumes=lambda: (apply_separable_filter(volume, matrices) for volume in run)),
        )
        self._results["smoothed_file"] = str(smoothed)
        return runtime


def _build_scan_metadata(run: BoldRun, estimate: CorrectionEstimate, field_kind: str) -> dict[str, Any]:
    correction, unwarp = estimate.correction, estimate.unwarp
    metadata: dict[str, Any] = {"volumes": run.volume_count, "repetition_time": run.repetition_time}
    metadata |= {
        "non_steady": correction.non_steady,
        "slice_timing": None,
        "unwarp": None,
        "distortion": None,
    }
    if correction.slice_shifts is not None:
        metadata["slice_timing"] = "to the middle of the repetition time"
    if unwarp:
        metadata["unwarp_evidence"] = {
            "phase": round(unwarp.explained, 4),
            "readout": round(unwarp.readout_explained, 4),
        }
    if correction.unwarp is not None:
        stored_axis = [direction.axis for direction in run.stored_axes].index(correction.phase_axis)
        metadata["unwarp"] = f"along {'ijk'[stored_axis]}"
    if correction.distortion is not None:
        head_shifts = abs(correction.distortion[estimate.mean > estimate.mean.mean()])
        shift_mm = np.percentile(head_shifts, 95) * run.grid.spacing[correction.phase_axis]
        metadata |= {"distortion": field_kind, "distortion_mm": round(float(shift_mm), 3)}
    return metadata


def _build_notes(run: BoldRun, estimate: CorrectionEstimate, options: CorrectionOptions) -> list[str]:
    notes = list(run.notes)
    if estimate.unconverged_count:
        notes.append(
            f"Realignment did not converge in {estimate.unconverged_count} of {run.volume_count} volumes."
        )
    if min(run.grid.shape) < MIN_SLICES_3D:
        notes.append(f"With fewer than {MIN_SLICES_3D} slices, only motion within their plane was corrected.")
    if options.unwarp is True and not estimate.unwarp:
        notes.append("Unwarp was not applied: the run has too few volumes or slices, or too little rotation.")
    return notes
