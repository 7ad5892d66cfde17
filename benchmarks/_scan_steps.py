"""Run whole scans through boldgraph's steps, and through the equivalent stages of its peers."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from nilearn.image import resample_img
from nilearn.maskers import NiftiLabelsMasker
from scipy import ndimage
from scipy.signal import detrend
from scipy.stats import zscore

from benchmarks.harness import Measurement, measure_cpu_time
from boldgraph.imaging.smoothing import FWHM_PER_SIGMA
from boldgraph.interfaces.registration_files import read_template, write_template
from boldgraph.io.nifti import load_image, save_image
from boldgraph.io.tsv import read_table, write_table
from boldgraph.preprocess.registration.atlas import number_regions
from boldgraph.simulate.raw import Phantom
from boldgraph.steps.context import TaskContext, execute_step, find_step_module

FWHM = 10.0
TEMPLATE_3MM = (65, 77, 63), from_matvec(3 * np.eye(3), (-96, -132, -78))


def run_niimath(*arguments: object) -> None:
    program, (image, *rest) = Path(sys.executable).with_name("niimath"), map(str, arguments)
    subprocess.run([program, image, "-p", "1", "-gz", "0", *rest], check=True, capture_output=True)


def reset_peak_memory() -> None:
    """Reset the peak resident set size, so that the next row excludes the simulation (see proc(5))."""
    Path("/proc/self/clear_refs").write_text("5")


def _warp_points(points: np.ndarray) -> np.ndarray:
    """Map template `points` (..., 3) to the simulated subject's scan."""
    return 0.95 * points + 2 * np.sin(points[..., ::-1] / 25)


def write_template_space(directory: Path) -> None:
    (directory / "template").mkdir()
    write_template(directory / "template", {}, "human")
    grid, phantom = read_template(directory / "template").grid, Phantom.human(116)
    points = _warp_points(np.moveaxis(grid.get_world_points(), 0, -1)).astype(np.float32)
    save_image(directory / "mapping.nii.gz", nib.Nifti1Image(points, grid.affine))
    save_image(directory / "atlas.nii.gz", phantom.atlas)
    write_table(directory / "names.tsv", pd.DataFrame({"region": list(phantom.names.values())}))


def _make_context(directory: Path, inputs: dict[str, Path], **settings: object) -> TaskContext:
    """Return one context for all steps of a scan, so that each step's outputs are the next one's inputs."""
    files = ("mean.nii.gz", "motion.npz", "rp.txt", "normalisation.npz", "mapping.nii.gz", "regions.tsv")
    outputs = {
        file.partition(".")[0]: file for file in (*files, "confounds.tsv", "carpet.png", "overlay.png")
    }
    settings |= {"metadata": {}, "slice_timing": True, "unwarp": "auto", "min_coverage": 0.5}
    settings |= {"non_steady": "auto", "distortion": False}
    inputs = {"template": directory / "template", "atlas": directory / "atlas.nii.gz", **inputs}
    inputs["region_table"] = directory / "names.tsv"
    return TaskContext(
        "scan", settings | {"repetition_time": None}, inputs, outputs, Path(tempfile.mkdtemp(dir=directory))
    )


def _run_step(context: TaskContext, step: str, *results: str) -> None:
    outputs = {role: file for role, file in context.outputs.items() if (step, role) != ("extract", "overlay")}
    keys = import_module(find_step_module(step)).Settings.model_fields
    settings = {key: value for key, value in context.settings.items() if key in keys}
    execute_step(step, replace(context, settings=settings, outputs=outputs))
    context.inputs.update({role: context.prepare_output(role) for role in results})


def run_boldgraph_pipeline(directory: Path, files: list[Path]) -> np.ndarray:
    """Return the ROI time series of realign and extract, in the space of `write_template_space`."""
    inputs = {f"bold/{n}": file for n, file in enumerate(files)} | {"mapping": directory / "mapping.nii.gz"}
    context = _make_context(directory, inputs, species="human", fwhm=FWHM, head_radius=50)
    _run_step(context, "realign", "mean", "motion")
    _run_step(context, "extract")
    return read_table(context.prepare_output("regions")).to_numpy()


def run_peer_pipeline(directory: Path, file: Path) -> tuple[dict[str, float], np.ndarray]:
    """Time each stage with its fastest peer on a 3 mm grid, excluding file conversion between tools."""
    (shape, affine), seconds = TEMPLATE_3MM, {}
    seconds["realign"] = measure_cpu_time(lambda: run_niimath(file, "-moco", directory / "r.nii"))[1]
    realigned = nib.load(directory / "r.nii")
    volumes = np.asanyarray(realigned.dataobj)
    points = _warp_points(apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)))
    indices = np.moveaxis(apply_affine(np.linalg.inv(realigned.affine), points), -1, 0).copy()
    warped = np.empty((*shape, volumes.shape[3]), np.float32, order="F")

    def warp_volumes() -> None:
        for t in range(volumes.shape[3]):
            warped[..., t] = ndimage.map_coordinates(volumes[..., t], indices, order=1)

    seconds["warp"] = measure_cpu_time(warp_volumes)[1]
    nib.Nifti1Image(warped, affine).to_filename(directory / "w.nii")
    seconds["smooth"] = measure_cpu_time(
        lambda: run_niimath(directory / "w.nii", "-s", FWHM / FWHM_PER_SIGMA, directory / "s.nii")
    )[1]
    smoothed = nib.Nifti1Image(nib.load(directory / "s.nii").get_fdata(dtype=np.float32), affine)
    masker = NiftiLabelsMasker(
        resample_img(directory / "atlas.nii.gz", affine, shape, "nearest"), standardize=None, reports=False
    )
    series, seconds["regions"] = measure_cpu_time(lambda: masker.fit_transform(smoothed))
    return seconds, series


def benchmark_rats(directory: Path, template: Path, atlas: Path, seed: int) -> Iterator[Measurement]:
    phantom = Phantom.from_images(load_image(template), load_image(atlas), "rat")
    (directory / "template").mkdir()
    write_template(directory / "template", {"image": template}, "rat")
    numbers, regions = number_regions(np.asarray(phantom.atlas.dataobj), phantom.atlas.affine, None)
    save_image(directory / "atlas.nii.gz", nib.Nifti1Image(numbers, phantom.atlas.affine))
    write_table(directory / "names.tsv", regions)
    for animal in (1, 2):
        noise = np.random.default_rng([seed, animal]).normal(size=(800, len(regions)))
        signals = zscore(ndimage.gaussian_filter1d(noise, 1, axis=0))
        scan = phantom.scan(signals, seed + animal)
        inputs = {"bold/0": directory / "bold.nii.gz", "anatomy": directory / "T2w.nii.gz"}
        save_image(inputs["bold/0"], scan.bold)
        save_image(inputs["anatomy"], scan.anatomy)
        context = _make_context(
            directory, inputs, species="rat", fwhm=0.6, head_radius=7, contrast="T2w", warp="stiff"
        )
        steps = {
            "normalise": partial(_run_step, context, "normalise", "normalisation"),
            "realign": partial(_run_step, context, "realign", "mean", "motion"),
            "coregister": partial(_run_step, context, "coregister", "mapping"),
            "extract": partial(_run_step, context, "extract"),
        }
        seconds = {step: measure_cpu_time(call)[1] for step, call in steps.items()}
        parts = ", ".join(f"{step} {value:.1f} s" for step, value in seconds.items())
        case = f"rat {animal}, {'x'.join(map(str, scan.bold.shape))}, raw to {len(regions)} series"
        yield Measurement(
            case, "boldgraph", sum(seconds.values()), f"{_describe_recovery(context, signals)}; {parts}"
        )

        # The upper bound set by voxel size and smoothing, with perfect registration.
        mapping = nib.load(context.inputs["mapping"])
        points = mapping.get_fdata().reshape(-1, 3)
        target_points = apply_affine(mapping.affine, np.indices(mapping.shape[:3]).reshape(3, -1).T)
        for _ in range(12):
            points += (target_points - scan.to_template.transform_points(points)) @ np.linalg.inv(
                scan.to_template.transform[:3, :3]
            ).T
        save_image(context.inputs["mapping"], nib.Nifti1Image(points.reshape(mapping.shape), mapping.affine))
        yield Measurement(
            case,
            "extract alone, true mapping",
            measure_cpu_time(steps["extract"])[1],
            _describe_recovery(context, signals),
        )


def _describe_recovery(context: TaskContext, signals: np.ndarray) -> str:
    series = zscore(detrend(np.nan_to_num(read_table(context.prepare_output("regions")).to_numpy()), axis=0))
    r, region_indices = np.nan_to_num(series.T @ signals / len(signals)), np.arange(signals.shape[1])
    return (
        f"{np.mean(r.argmax(0) == region_indices):.1%} of signals show best in their own region, "
        f"{np.mean(r.argmax(1) == region_indices):.1%} of regions follow their own signal best"
    )
