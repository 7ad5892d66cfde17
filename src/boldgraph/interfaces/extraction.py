"""Nipype interfaces that take a run to template space, as ROI time series or as images."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nipype.interfaces.base import File, SimpleInterface, TraitedSpec, traits
from PIL import Image

from boldgraph.errors import InputError
from boldgraph.imaging.grid import Grid, get_image_array
from boldgraph.interfaces.common import RunInputSpec, load_correction
from boldgraph.interfaces.input_file import InputFile
from boldgraph.interfaces.registration_files import prefix_errors
from boldgraph.io.nifti import load_image, open_bold, save_image, save_run
from boldgraph.io.tsv import read_table, write_table
from boldgraph.preprocess.extraction import confounds
from boldgraph.preprocess.extraction.extract import GridImage, RegisteredRun, extract_region_series
from boldgraph.preprocess.motion.rigid import compute_motion_parameters
from boldgraph.preprocess.motion.steady_state import count_non_steady
from boldgraph.preprocess.registration.atlas import convert_to_labels, number_regions
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS
from boldgraph.study.readers.confounds import read_confounds
from boldgraph.study.readers.labels import read_labels


class _RegisteredRunInputSpec(RunInputSpec):
    fwhm = traits.Range(low=0.0, mandatory=True, desc="smoothing in template space, true millimetres")
    mapping_file = InputFile(
        requires=["motion_file", "mean_image"],
        desc="from Coregister; without it, the run is in template space already",
    )
    motion_file = InputFile(requires=["mapping_file"], desc="from Realign")
    mean_image = InputFile(desc="from Realign")


class _AtlasExtractInputSpec(_RegisteredRunInputSpec):
    atlas_file = InputFile(mandatory=True, desc="a label image in template space")
    labels_file = InputFile(
        xor=["regions"], desc="the label table; by default regions are named by label value"
    )
    regions = traits.List(traits.Str, xor=["labels_file"], desc="or the names of the labels 1, 2, 3...")
    mask_file = InputFile(desc="the template's brain; by default the atlas")
    white_matter_file = InputFile(desc="probabilities in template space")
    csf_file = InputFile(desc="probabilities in template space")
    confounds_file = InputFile(desc="of a preprocessed run: fMRIPrep, RABIES or rp_*.txt")
    non_steady = traits.Int(desc="of a preprocessed run; by default from its confounds, else detected")
    head_radius = traits.Float(mandatory=True, desc="mm; converts rotation to framewise displacement")
    min_coverage = traits.Range(0.0, 1.0, 0.5, usedefault=True, desc="a region with less is n/a")


class _AtlasExtractOutputSpec(TraitedSpec):
    regions_file = File(exists=True, desc="a row for each volume and a column for each region")
    confounds_file = File(exists=True, desc="under fMRIPrep's names")
    carpet_file = File(exists=True, desc="PNG: brain voxels against time")
    facts = traits.Dict(desc="quality metrics, and each region's coverage")
    notes = traits.List(traits.Str)


class AtlasExtract(SimpleInterface):
    """Correct, normalise, smooth and average a run in one pass, without writing a 4D image."""

    input_spec = _AtlasExtractInputSpec
    output_spec = _AtlasExtractOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, directory = self.inputs.get_traitsfree(), Path(runtime.cwd)
        registered = _load_registered_run(inputs)
        run, correction = registered.run, registered.correction
        if correction:
            parameters = compute_motion_parameters(correction.transforms, run.grid.centre)
            supplied, non_steady = pd.DataFrame(parameters, columns=MOTION_COLUMNS), correction.non_steady
        else:
            file = inputs.get("confounds_file")
            supplied = confounds.validate_confounds(
                read_confounds(Path(file)) if file else None, run.volume_count
            )
            supplied = confounds.rescale_lengths(supplied, run.scale)
            non_steady_setting = inputs.get("non_steady", confounds.count_flagged_non_steady(supplied))
            non_steady = count_non_steady(run, run.volume_count, non_steady_setting)

        atlas, names = _load_atlas(inputs)
        maps = {
            name: _load_probability_map(file, inputs["species"])
            for name in ("mask", "white_matter", "csf")
            if (file := inputs.get(f"{name}_file"))
        }
        brain = maps.pop("mask", None)
        result = extract_region_series(
            registered, atlas, len(names), brain, maps, non_steady, inputs["min_coverage"]
        )
        confound_table = confounds.merge_confounds(
            supplied, result.confounds, non_steady, inputs["head_radius"]
        )

        write_table(directory / "regions.tsv", pd.DataFrame(result.series, columns=names))
        write_table(directory / "confounds.tsv", confound_table)
        Image.fromarray(result.carpet).save(directory / "carpet.png", compress_level=3)
        scan_metadata = {
            "volumes": run.volume_count,
            "repetition_time": run.repetition_time,
            "non_steady": non_steady,
            **confounds.summarise_confounds(confound_table, non_steady),
            "tsnr": round(result.tsnr, 2),
            "smoothing_correlation": round(result.smoothing_correlation, 4),
            "coverage": dict(zip(names, result.coverage.round(3).tolist(), strict=True)),
        }
        self._results.update(
            regions_file=str(directory / "regions.tsv"),
            confounds_file=str(directory / "confounds.tsv"),
            carpet_file=str(directory / "carpet.png"),
            facts=scan_metadata,
            notes=list(run.notes),
        )
        return runtime


class _TemplateImagesInputSpec(_RegisteredRunInputSpec):
    write_bold = traits.Bool(True, usedefault=True, desc="write the smoothed 4D image")
    weights_file = InputFile(desc="from TaskGLM: each volume's weight in each contrast")
    percent = traits.Bool(True, usedefault=True, desc="contrasts in percent of each voxel's mean")


class _TemplateImagesOutputSpec(TraitedSpec):
    bold_file = File(exists=True, desc="zero where the run has no data")
    contrast_file = File(exists=True, desc="a volume for each contrast; NaN where there are no data")


class TemplateImages(SimpleInterface):
    """Write the run or its voxelwise contrasts in template space. AtlasExtract computes region means."""

    input_spec = _TemplateImagesInputSpec
    output_spec = _TemplateImagesOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, directory = self.inputs.get_traitsfree(), Path(runtime.cwd)
        registered = _load_registered_run(inputs)
        if inputs["write_bold"]:
            self._results["bold_file"] = str(directory / "bold.nii.gz")
            save_run(directory / "bold.nii.gz", registered.get_normalised_run())
        if file := inputs.get("weights_file"):
            effects = registered.compute_contrasts(read_table(file).to_numpy(float), inputs["percent"])
            self._results["contrast_file"] = str(directory / "contrast.nii.gz")
            image = registered.resampler.grid.to_image(effects[0] if len(effects) == 1 else effects)
            save_image(directory / "contrast.nii.gz", image)
        return runtime


def _load_registered_run(inputs: dict[str, Any]) -> RegisteredRun:
    run = open_bold(inputs["in_files"], inputs["species"], inputs.get("repetition_time"))
    if "mapping_file" not in inputs:
        return RegisteredRun.from_preprocessed(run, inputs["fwhm"])
    correction = load_correction(inputs["motion_file"])
    mean = get_image_array(load_image(inputs["mean_image"]))
    if len(correction.transforms) != run.volume_count or mean.shape != run.grid.shape:
        raise InputError(
            f"motion_file={inputs['motion_file']} or mean_image={inputs['mean_image']} does not match the "
            f"{run.volume_count} volumes and grid of in_files. Use the outputs of Realign for this run."
        )
    mapping = nib.as_closest_canonical(nib.load(inputs["mapping_file"]))
    return RegisteredRun.from_raw(
        run, correction, mean, get_image_array(mapping), Grid.from_image(mapping), inputs["fwhm"]
    )


def _load_probability_map(file: str, species: str) -> GridImage:
    """Load a mask or probability map, rescaled to 0..1 if it is stored in percent or as bytes."""
    image = load_image(file, species)
    values = np.nan_to_num(get_image_array(image), copy=False)
    return values / max(values.max(), 1), Grid.from_image(image)


def _load_atlas(inputs: dict[str, Any]) -> tuple[GridImage, list[str]]:
    """Return the atlas with labels 1..R, and the region names."""
    image = load_image(inputs["atlas_file"], inputs["species"])
    values, names = np.asanyarray(image.dataobj), inputs.get("regions")
    if names is None:
        with prefix_errors(f"The atlas {inputs['atlas_file']}"):
            labels, file = convert_to_labels(values), inputs.get("labels_file")
            table = read_labels(Path(file), np.unique(labels).tolist()) if file else None
            values, regions = number_regions(labels, image.affine, table)
        names = regions["region"].tolist()
    return (values.T, Grid.from_image(image)), names
