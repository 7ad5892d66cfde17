"""Nipype interfaces that prepare a template and register anatomical and functional images to it."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, SimpleInterface, TraitedSpec, isdefined, traits

from boldgraph.common.package_resources import ROOT
from boldgraph.interfaces import registration_files as files
from boldgraph.interfaces.common import SpeciesInputSpec
from boldgraph.interfaces.input_file import InputFile
from boldgraph.io.nifti import load_image, save_image
from boldgraph.preprocess.registration.overlay import render_overlay
from boldgraph.preprocess.registration.pipelines import RegistrationResult, coregister_images, normalise_image
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume


class _PrepareTemplateInputSpec(SpeciesInputSpec):
    image = InputFile(desc="the template; by default nilearn's MNI152")
    mask = InputFile(desc="its brain; needed if it shows the whole head")
    white_matter = InputFile(desc="a tissue map")
    csf = InputFile(desc="a tissue map")


class _PrepareTemplateOutputSpec(TraitedSpec):
    template_dir = Directory(exists=True, desc="template.nii.gz, mask.nii.gz and what registration needs")
    notes = traits.List(traits.Str, desc="corrections made to the image headers")


class PrepareTemplate(SimpleInterface):
    """Compute a template's mask, distance map and tissue maps, once for all registrations."""

    input_spec = _PrepareTemplateInputSpec
    output_spec = _PrepareTemplateOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        # Nipype hashes a directory by its name only, so the name must change with the content.
        directory = Path(runtime.cwd) / f"template_{self.inputs.get_hashval('content')[1]}"
        directory.mkdir(exist_ok=True)
        values = {role: getattr(self.inputs, role) for role in files.TEMPLATE_ROLES}
        paths = {role: Path(path) for role, path in values.items() if isdefined(path)}
        notes = files.write_template(directory, paths, self.inputs.species)
        self._results.update(template_dir=str(directory), notes=notes)
        return runtime


class _RegistrationInputSpec(SpeciesInputSpec):
    template_dir = Directory(exists=True, resolve=True, mandatory=True, desc="from PrepareTemplate")
    contrast = traits.Enum("T1w", "T2w", usedefault=True, desc="of the anatomical image")
    warp = traits.Enum("full", "stiff", "none", desc="by default full, for rats stiff, and for mice none")
    resample = traits.Bool(False, usedefault=True, desc="also write the image in template space")


class _RegistrationOutputSpec(TraitedSpec):
    overlay_file = File(exists=True, desc="a PNG of the image under the template's outlines")
    resampled_file = File(desc="the image in template space")
    check = traits.Dict(desc="the verdict (passed, unverified or failed), its reason and the measurements")
    notes = traits.List(traits.Str, desc="corrections made to the image headers")


class _NormaliseInputSpec(_RegistrationInputSpec):
    anatomy_file = InputFile(mandatory=True, desc="a whole-head or brain-only image")


class _NormaliseOutputSpec(_RegistrationOutputSpec):
    normalisation_file = File(exists=True, desc="the affine transform and the warp, for Coregister")


class Normalise(SimpleInterface):
    """Register an anatomical image to the template: an affine fit, its verification, and a warp."""

    input_spec = _NormaliseInputSpec
    output_spec = _NormaliseOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, directory = self.inputs, Path(runtime.cwd)
        template, name = files.read_template(Path(inputs.template_dir)), Path(inputs.anatomy_file).name
        image = load_image(inputs.anatomy_file, inputs.species)
        anatomy = ImageVolume.from_image(image)
        with files.prefix_errors(name):
            result = normalise_image(anatomy, template, inputs.contrast, inputs.species, _get_warp(inputs))
        files.write_normalisation(directory / "normalisation.npz", result.mapping)
        self._results.update(
            _write_common_outputs(directory, anatomy, template, result, inputs.resample),
            normalisation_file=str(directory / "normalisation.npz"),
            notes=[*image.extra["notes"], *_build_orientation_notes(result, name)],
        )
        return runtime


class _CoregisterInputSpec(_RegistrationInputSpec):
    mean_file = InputFile(mandatory=True, desc="the mean functional image")
    anatomy_file = InputFile(requires=["normalisation_file"])
    normalisation_file = InputFile(requires=["anatomy_file"], desc="from Normalise")


class _CoregisterOutputSpec(_RegistrationOutputSpec):
    mapping_file = File(
        exists=True, desc="(X, Y, Z, 3): each template point's position (mm) in the mean image"
    )


class Coregister(SimpleInterface):
    """Map the template into a mean functional image, through the anatomical image if there is one."""

    input_spec = _CoregisterInputSpec
    output_spec = _CoregisterOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        inputs, directory = self.inputs, Path(runtime.cwd)
        template = files.read_template(Path(inputs.template_dir))
        image = load_image(inputs.mean_file, inputs.species)
        mean = ImageVolume.from_image(image)
        has_anatomy = isdefined(inputs.anatomy_file)
        with files.prefix_errors(Path(inputs.mean_file).name):
            if has_anatomy:
                anatomy = ImageVolume.from_image(load_image(inputs.anatomy_file, inputs.species))
                normalisation = files.read_normalisation(Path(inputs.normalisation_file))
                result = coregister_images(
                    mean, anatomy, normalisation, template, inputs.contrast, inputs.species
                )
            else:
                result = normalise_image(mean, template, "bold", inputs.species, _get_warp(inputs))
        files.write_positions(directory / "mapping.nii.gz", result.mapping, template)
        self._results.update(
            _write_common_outputs(directory, mean, template, result, inputs.resample),
            mapping_file=str(directory / "mapping.nii.gz"),
            notes=[*image.extra["notes"], *_build_orientation_notes(result, "the functional run")],
        )
        self._results["check"]["target"] = inputs.contrast if has_anatomy else "template"
        return runtime


def read_default_warp(species: str) -> str:
    """Return the default of `registration.warp` for `species`."""
    import yaml  # the steps always set `warp`, so their environment needs no YAML parser

    return yaml.safe_load((ROOT / "resources/species.yaml").read_text())[species]["registration"]["warp"]


def _get_warp(inputs: Any) -> str:
    return inputs.warp if isdefined(inputs.warp) else read_default_warp(inputs.species)


def _write_common_outputs(
    directory: Path, scan: ImageVolume, template: Template, result: RegistrationResult, resample: bool
) -> dict[str, Any]:
    render_overlay(scan, template, result.mapping).save(directory / "overlay.png")
    outputs = {"overlay_file": str(directory / "overlay.png"), "check": result.to_dict()}
    if resample:
        save_image(
            directory / "resampled.nii.gz", result.mapping.resample_scan(scan, template.image.grid).to_image()
        )
        outputs["resampled_file"] = str(directory / "resampled.nii.gz")
    return outputs


def _build_orientation_notes(result: RegistrationResult, image_name: str) -> list[str]:
    if not result.metrics.reoriented or result.verdict == "failed":
        return []
    return [
        f"The axis labels of {image_name} did not fit, so it was rotated, never mirrored. "
        "Left and right are unverified."
    ]
