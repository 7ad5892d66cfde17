"""Normalisation and coregistration beside their peers, and how far the search and its check hold."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import permutations, product
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nilearn import datasets
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks._registration_peers import (
    coregister_with_itk,
    normalise_with_itk,
    normalise_with_niimath,
)
from benchmarks._scan_steps import reset_peak_memory
from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    measure_cpu_time,
    register_speed_case,
    register_validation_case,
)
from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.interfaces.registration_files import write_template
from boldgraph.io.nifti import load_image, open_run, save_image
from boldgraph.preprocess.registration.mapping import DisplacementField, SpatialMapping
from boldgraph.preprocess.registration.mni152 import load_mni152
from boldgraph.preprocess.registration.overlay import render_overlay
from boldgraph.preprocess.registration.pipelines import coregister_images, normalise_image
from boldgraph.preprocess.registration.search import list_axis_rotations
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.simulate.head_model import sample_smooth_noise
from boldgraph.simulate.raw import Phantom
from boldgraph.steps.context import TaskContext
from boldgraph.steps.scan import atlas as atlas_step
from boldgraph.study.bundled_template import find_bundled_template

PEER = "SimpleITK + dipy SyN"
AUDITORY = "bids_moae_auditory/sub-01/"
FORREST = "bids_studyforrest_localizer/sub-02/"
SAMPLES = {  # file, species, contrast
    "auditory T1w": (AUDITORY + "anat/sub-01_T1w.nii.gz", "human", "T1w"),
    "auditory EPI": (AUDITORY + "func/sub-01_task-auditory_bold.nii.gz", "human", "bold"),
    "studyforrest T1w": (FORREST + "anat/sub-02_T1w.nii.gz", "human", "T1w"),
    "studyforrest EPI": (FORREST + "func/sub-02_task-oneback_run-1_bold.nii.gz", "human", "bold"),
    "rat T2w": ("rodent_raw_samples/rat_T2w/sub-15_T2w.nii.gz", "rat", "T2w"),
    "rat EPI": ("rodent_raw_samples/rat_epi/EPI_forward0.nii.gz", "rat", "bold"),
    "mouse anatomy": ("rodent_raw_samples/mouse/anat.nii.gz", "mouse", "T2w"),
    "mouse EPI": ("rodent_raw_samples/mouse/func.nii.gz", "mouse", "bold"),
}
TEMPLATES = {
    "rat": ["atlases/sigma_rat/sigma_anat_T2w_brain.nii.gz"],
    "mouse": ["atlases/allen_mouse/mouse_T2w_template.nii.gz", "atlases/allen_mouse/mouse_mask.nii.gz"],
}


@register_speed_case(
    small={"voxel": 2, "scans": 1}, paper={"voxel": 1, "scans": 1}, tenfold={"voxel": 1, "scans": 10}
)
def time_scans(seed: int, voxel: float, scans: int) -> Iterator[Measurement]:
    """A simulated head under a known affine and a 4 mm warp, with a T1w of `voxel` mm."""
    phantom, template = Phantom.human(2), _load_template("human")
    scan = phantom.scan(
        np.zeros((1, 2)), seed, replace(phantom.protocol, anatomy_voxel=(voxel,) * 3, warp=2.0)
    )
    anatomy = ImageVolume.from_image(scan.anatomy)
    mean = ImageVolume.from_image(scan.bold.slicer[..., 0])
    brain = _get_brain_points(template)
    normalisation, to_run = _compute_mapping(anatomy, template), np.linalg.inv(scan.header)

    def compute_mapping_error(mapping: SpatialMapping, header: np.ndarray = to_run) -> float:
        return _compute_rms_distance(
            scan.to_template.transform_points(apply_affine(header, mapping.transform_points(brain))), brain
        )

    def compute_rigid_error(transform: np.ndarray) -> float:
        return _compute_rms_distance(
            *(apply_affine(each, normalisation.transform_points(brain)) for each in (transform, to_run))
        )

    def make_rows(
        feature: str, error: Callable[[Any], float], tools: dict[str, Callable[[], Any]]
    ) -> Iterator[Measurement]:
        for tool, call in tools.items():
            if tool == "boldgraph" or scans == 1:
                repeats = 2 if scans == 1 and "ITK" not in tool else 1
                actual, seconds = measure_cpu_time(lambda call=call: [call() for _ in range(scans)], repeats)
                yield Measurement(feature, tool, seconds, f"{error(actual[0]):.2f} mm")

    reset_peak_memory()
    tools = {"boldgraph": _compute_mapping, PEER: normalise_with_itk}
    yield from make_rows("Normalisation", compute_mapping_error, _bind_arguments(tools, anatomy, template))
    tools = {"boldgraph": partial(_compute_mapping, warp="none"), "niimath": normalise_with_niimath}
    yield from make_rows(
        "Affine normalisation", compute_mapping_error, _bind_arguments(tools, anatomy, template)
    )
    tools = {"boldgraph": partial(_compute_mapping, contrast="bold"), PEER: _normalise_bold_with_itk}
    error = partial(compute_mapping_error, header=np.eye(4))
    yield from make_rows("Normalisation without anatomy", error, _bind_arguments(tools, mean, template))
    yield from make_rows(
        "Coregistration",
        compute_rigid_error,
        _bind_arguments(_make_coregistration_tools(normalisation, template), mean, anatomy),
    )
    seconds = measure_cpu_time(
        lambda: [render_overlay(anatomy, template, normalisation) for _ in range(scans)], 3
    )[1]
    yield Measurement("Registration overlay", "boldgraph", seconds)


@register_speed_case(small={"voxel": 2}, paper={"voxel": 1}, tenfold={"voxel": 0.465})
def time_references(seed: int, voxel: float) -> Iterator[Measurement]:
    """A template and an atlas of 116 regions, from file to file. The largest has ten times the voxels."""
    phantom = Phantom.human(116)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for role, image, order in (("template", phantom.template, 1), ("atlas", phantom.atlas, 0)):
            factors = np.array(image.header.get_zooms()) / voxel
            values = ndimage.zoom(np.asarray(image.dataobj), factors, order=order)
            scales = (np.array(image.shape) - 1) / (np.array(values.shape) - 1)
            save_image(directory / f"own_{role}.nii.gz", nib.Nifti1Image(values, image.affine * [*scales, 1]))
        del values
        reset_peak_memory()

        if voxel == 1:
            seconds = measure_cpu_time(lambda: write_template(directory, {}, "human"), 2)[1]
            yield Measurement("Default template and tissue maps", "boldgraph", seconds)
            kinds = "template", "brain_mask", "gm_template", "wm_template"
            seconds = measure_cpu_time(
                lambda: [getattr(datasets, f"load_mni152_{kind}")(2) for kind in kinds]
            )[1]
            yield Measurement("Default template and tissue maps", "nilearn", seconds)
        template_files, repeats = {"image": directory / "own_template.nii.gz"}, 2 if voxel >= 1 else 1
        seconds = measure_cpu_time(lambda: write_template(directory, template_files, "human"), repeats)[1]
        yield Measurement("Template preparation", "boldgraph", seconds)
        inputs = {"image": directory / "own_atlas.nii.gz", "template": directory}
        context = TaskContext(
            "",
            atlas_step.Settings(species="human"),
            inputs,
            {"atlas": "a.nii.gz", "regions": "r.tsv"},
            directory,
        )
        seconds = measure_cpu_time(lambda: atlas_step.run_step(context), repeats)[1]
        yield Measurement("Atlas preparation", "boldgraph", seconds)


@register_validation_case
def validate_known_warp(seed: int) -> Iterator[Measurement]:
    """A simulated head under a known affine and a 4 mm warp, at three voxel sizes."""
    phantom, template = Phantom.human(2), _load_template("human")
    for offset, voxel in enumerate((2.0, 1.0, 0.5)):
        protocol = replace(phantom.protocol, anatomy_voxel=(voxel,) * 3, warp=2.0)
        scan = phantom.scan(np.zeros((1, 2)), seed + offset, protocol)
        image, brain = ImageVolume.from_image(scan.anatomy), _get_brain_points(template)
        normalise_image(image.smooth_and_downsample(4), template, warp="none")  # loads the kernels
        for tool, register in (("boldgraph", _compute_mapping), (PEER, normalise_with_itk)):
            mapping, seconds = measure_cpu_time(partial(register, image, template))
            actual = scan.to_template.transform_points(
                apply_affine(np.linalg.inv(scan.header), mapping.transform_points(brain))
            )
            yield Measurement(
                f"normalise a phantom, {voxel:g} mm",
                tool,
                seconds,
                f"{_compute_rms_distance(actual, brain):.2f} mm",
            )


@register_validation_case
def validate_real_warp(seed: int) -> Iterator[Measurement]:
    """A real head, as it is and under three known 4 mm warps: how far the results disagree."""
    if not get_test_data_directory():
        return
    template, rng = _load_template("human"), np.random.default_rng(seed)
    for name in ("auditory T1w", "studyforrest T1w"):
        image, brain = _load_sample(name), _get_brain_points(template)
        grid = Grid.from_points(image.grid.corners, 6.0)
        fields = [
            DisplacementField(sample_smooth_noise((3, *grid.shape), 2.5, rng) * 4 / 3**0.5, grid.affine)
            for _ in range(3)
        ]
        warps = [SpatialMapping(np.eye(4), field) for field in fields]
        for tool, register in (("boldgraph", _compute_mapping), (PEER, normalise_with_itk)):
            plain, seconds = measure_cpu_time(partial(register, image, template))
            actual = [
                known_warp_mapping.transform_points(
                    register(known_warp_mapping.resample_scan(image, image.grid), template).transform_points(
                        brain
                    )
                )
                for known_warp_mapping in warps
            ]
            errors = np.linalg.norm(actual - plain.transform_points(brain), axis=2)
            accuracy = f"{np.sqrt((errors**2).mean()):.2f} mm; median {np.median(errors):.2f}"
            yield Measurement(f"normalise the {name}", tool, seconds, accuracy)


@register_validation_case
def validate_coregistration(seed: int) -> Iterator[Measurement]:
    template, scan = _load_template("human"), Phantom.human(2).scan(np.zeros((1, 2)), seed)
    cases = {
        "a phantom": (
            ImageVolume.from_image(scan.bold.slicer[..., 0]),
            ImageVolume.from_image(scan.anatomy),
            np.linalg.inv(scan.header),
        )
    }
    if directory := get_test_data_directory():
        after = np.loadtxt(
            directory / "bids_moae_auditory/derivatives/spm12_reference/T1w_affine_after_coregistration.txt"
        )
        spm = after @ np.linalg.inv(nib.load(directory / SAMPLES["auditory T1w"][0]).affine)
        cases["the auditory run (from SPM12)"] = (
            _load_sample("auditory EPI"),
            _load_sample("auditory T1w"),
            spm,
        )
    for name, (mean, anatomy, truth) in cases.items():
        normalisation = _compute_mapping(anatomy, template)
        brain = normalisation.transform_points(_get_brain_points(template))
        for tool, register in _make_coregistration_tools(normalisation, template).items():
            transform, seconds = measure_cpu_time(partial(register, mean, anatomy))
            error = _compute_rms_distance(apply_affine(transform, brain), apply_affine(truth, brain))
            yield Measurement(f"coregister {name}", tool, seconds, f"{error:.2f} mm")


@register_validation_case
def validate_robustness(seed: int, trials: int = 6) -> Iterator[Measurement]:
    """Real images with random axis labels, tilt, shift, bias and noise, against their untouched fits."""
    rng = np.random.default_rng(seed)
    for name, (_, species, contrast) in SAMPLES.items() if get_test_data_directory() else ():
        image, template = _load_sample(name), _load_template(species)
        register = partial(
            normalise_image, template=template, contrast=contrast, species=species, warp="none"
        )
        brain = _get_brain_points(template)
        expected = apply_affine(register(image).mapping.transform, brain)
        errors, verdicts, total = [], Counter(), 0.0
        for _ in range(trials):
            tilt = Rotation.from_euler("xyz", rng.uniform(-15, 15, 3), degrees=True).as_matrix()
            transform = from_matvec(
                rng.choice(list_axis_rotations()) @ tilt, rng.uniform(-40, 40, 3) * template.unit
            )
            result, seconds = measure_cpu_time(
                partial(register, ImageVolume(_degrade_image(image, rng), transform @ image.affine))
            )
            actual = apply_affine(result.mapping.transform, brain)
            errors.append(_compute_rms_distance(actual, apply_affine(transform, expected)) / template.unit)
            verdicts[result.verdict] += 1
            total += seconds
        yield Measurement(
            f"scrambled {name}",
            "boldgraph",
            total / trials,
            f"worst {max(errors):.1f} u; {_format_counts(verdicts)}",
        )


@register_validation_case
def validate_wrong_species(seed: int) -> Iterator[Measurement]:
    """Each real image, degraded and taken for each other species: as read, and rescaled to its size."""
    rng, species = np.random.default_rng(seed), ("human", "rat", "mouse") if get_test_data_directory() else ()
    for (claimed, actual), rescaled in product(permutations(species, 2), (False, True)):
        template, verdicts, total = _load_template(claimed), Counter(), 0.0
        scale = template.unit / _load_template(actual).unit if rescaled else 1
        for name in [name for name, sample in SAMPLES.items() if sample[1] == actual]:
            image = _load_sample(name, None if rescaled else claimed)
            image = ImageVolume(_degrade_image(image, rng), np.diag([scale, scale, scale, 1]) @ image.affine)
            verdict, seconds = measure_cpu_time(
                partial(_compute_verdict, image, template, SAMPLES[name][2], claimed)
            )
            verdicts[verdict] += 1
            total += seconds
        feature = f"a {actual} as a {claimed}, {'rescaled' if rescaled else 'as read'}"
        yield Measurement(feature, "boldgraph", total / verdicts.total(), _format_counts(verdicts))


@cache
def _load_template(species: str) -> Template:
    if species == "human":
        return load_mni152(find_bundled_template()).template
    return Template.from_image(
        *(
            ImageVolume.from_image(load_image(Path(get_test_data_directory(), file)))
            for file in TEMPLATES[species]
        )
    )


def _load_sample(name: str, species: str | None = None) -> ImageVolume:
    scan = open_run(Path(get_test_data_directory(), SAMPLES[name][0]), species or SAMPLES[name][1])
    return ImageVolume.from_image(scan.grid.to_image(scan.mean()))


def _degrade_image(image: ImageVolume, rng: np.random.Generator) -> np.ndarray:
    """Return `image` with a bias field that doubles across it, and noise of 4% of the bright tissue."""
    position = np.tensordot(rng.normal(size=3), image.grid.get_world_points(), 1)
    biased = image.data * 2 ** ((position - position.mean()) / np.ptp(position))
    noise = 0.04 * np.median(biased[biased > biased.mean()]) * rng.normal(size=biased.shape)
    return np.ascontiguousarray(abs(biased + noise), np.float32)


def _compute_mapping(image: ImageVolume, template: Template, **options: str) -> SpatialMapping:
    return normalise_image(image, template, **options).mapping


def _compute_verdict(image: ImageVolume, template: Template, contrast: str, species: str) -> str:
    try:
        return normalise_image(image, template, contrast, species, "none").verdict
    except ScanError:
        return "failed"


def _normalise_bold_with_itk(mean: ImageVolume, template: Template) -> SpatialMapping:
    return normalise_with_itk(mean, replace(template, image=template.t2))


def _make_coregistration_tools(
    normalisation: SpatialMapping, template: Template
) -> dict[str, Callable[[ImageVolume, ImageVolume], np.ndarray]]:
    """Return each tool's function that estimates the transform from the anatomy to the mean image."""

    def run_boldgraph(mean: ImageVolume, anatomy: ImageVolume) -> np.ndarray:
        return coregister_images(mean, anatomy, normalisation, template).mapping.transform @ np.linalg.inv(
            normalisation.transform
        )

    return {"boldgraph": run_boldgraph, "SimpleITK": coregister_with_itk}


def _bind_arguments(tools: dict[str, Callable[..., Any]], *arguments: object) -> dict[str, Callable[[], Any]]:
    return {tool: partial(call, *arguments) for tool, call in tools.items()}


def _get_brain_points(template: Template) -> np.ndarray:
    return template.make_reference("T1w").brain


def _compute_rms_distance(points: np.ndarray, others: np.ndarray) -> float:
    return float(np.sqrt(((points - others) ** 2).sum(axis=1).mean()))


def _format_counts(verdicts: Counter) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
