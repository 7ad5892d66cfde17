"""From a run's file to motion estimates and region series, beside niimath, SimpleITK, SciPy and nilearn."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from nilearn.maskers import NiftiLabelsMasker
from scipy.spatial.transform import Rotation

from benchmarks import _moving_head as heads
from benchmarks._scan_steps import (
    FWHM,
    benchmark_rats,
    reset_peak_memory,
    run_boldgraph_pipeline,
    run_niimath,
    run_peer_pipeline,
    write_template_space,
)
from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    measure_cpu_time,
    register_speed_case,
    register_validation_case,
)
from boldgraph.imaging.grid import Grid, get_image_array
from boldgraph.imaging.run import AxisDirection, BoldRun
from boldgraph.imaging.smoothing import FWHM_PER_SIGMA, apply_separable_filter, make_spm_matrices
from boldgraph.interfaces.extraction import AtlasExtract, TemplateImages
from boldgraph.interfaces.motion import Realign, Smooth
from boldgraph.io.nifti import load_image, open_run, save_image, save_run
from boldgraph.io.tsv import read_table
from boldgraph.preprocess.distortion.displacement import MeasuredFieldMap, PepolarPair
from boldgraph.preprocess.distortion.fieldmap import convert_to_radians
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.motion.estimate import CorrectionOptions, estimate_correction
from boldgraph.preprocess.motion.realign import realign
from boldgraph.preprocess.motion.rigid import make_rigid_transform
from boldgraph.preprocess.motion.slice_timing import compute_slice_shifts, shift_slices

POSE_COUNT = 24
MAX_FILE_VOLUMES = (
    800  # volumes of a file: a longer run is that file several times over, and no peer reads it
)
LENGTHS = {"small": {"volumes": 80}, "paper": {"volumes": 800}, "tenfold": {"volumes": 8000}}
ECHO_GAP, READOUT, ALONG_Y = 0.00246, 0.02, AxisDirection(1, 1)


@register_speed_case(**LENGTHS)
def time_runs(seed: int, volumes: int) -> Iterator[Measurement]:
    """A moving head of 64x64x30."""
    rng = np.random.default_rng(seed)
    scan = heads.simulate_scan(
        heads.HUMAN, heads.simulate_poses(POSE_COUNT, rng), rng, min(volumes, MAX_FILE_VOLUMES)
    )
    copies, repeats = max(volumes // MAX_FILE_VOLUMES, 1), {80: 3, 800: 2}.get(volumes, 1)
    with _make_temporary_directory() as directory:
        plain_file, gzip_file = (
            directory / "plain.nii",
            directory / "packed.nii.gz",
        )  # ITK would open a namesake .nii
        for file in (plain_file, gzip_file):
            save_image(file, scan.image)
        scan = replace(scan, image=None)  # so that the peaks of memory are the tools' own
        write_template_space(directory)
        save_image(directory / "short.nii", nib.load(plain_file).slicer[..., :POSE_COUNT])
        run_boldgraph_pipeline(directory, [directory / "short.nii"])  # loads the kernels
        reset_peak_memory()

        yield from _benchmark_reading([gzip_file] * copies, repeats)
        yield from _benchmark_motion(
            "Motion estimates", [plain_file] * copies, scan.motion, scan.brain, repeats
        )
        result, seconds = measure_cpu_time(
            lambda: estimate_correction(open_run([plain_file] * copies), CorrectionOptions()), repeats
        )
        verdict = "applied, wrongly" if result.correction.unwarp is not None else "rightly not applied"
        yield Measurement("Motion, unwarp and mean image", "boldgraph", seconds, f"unwarp {verdict}")
        yield from _benchmark_smoothing(directory, [plain_file] * copies, repeats)
        yield from _benchmark_extraction(directory, [plain_file] * copies, repeats)
        yield from _benchmark_pipeline(directory, [gzip_file] * copies, repeats)


@register_speed_case(**LENGTHS)
def time_slice_timing(seed: int, volumes: int) -> Iterator[Measurement]:
    """Sines of up to 0.15 Hz in interleaved slices of 64x64x30 at a TR of 2 s, from file to file."""
    rng, length = np.random.default_rng(seed), min(volumes, MAX_FILE_VOLUMES)
    times = np.r_[0:30:2, 1:30:2].argsort() * 2 / 30
    phases, hertz = rng.uniform(0, 7, (64, 30, 1)), rng.uniform(0.01, 0.15, (64, 30, 1))
    acquired, truth = (
        np.sin(2 * np.pi * hertz * (2 * np.arange(length) + delay) + phases).astype(np.float32)
        for delay in (times[:, None], 1)
    )
    with _make_temporary_directory() as directory:
        file, out = directory / "bold.nii", directory / "out.nii"
        image = nib.Nifti1Image(np.broadcast_to(acquired, (64, *acquired.shape)), heads.HUMAN.affine)
        image.header["pixdim"][4] = 2
        image.header.set_xyzt_units("mm", "sec")
        image.to_filename(file)
        run, listed = open_run([file] * (volumes // length)), ",".join(map(str, times))
        shifted = replace(run, read_volumes=lambda: shift_slices(run, compute_slice_shifts(times, 2, 30), 0))
        tools = {"boldgraph": lambda: save_run(out, shifted)}
        if volumes <= MAX_FILE_VOLUMES:
            tools["niimath"] = lambda: run_niimath(file, "-stc", "--slicetiming", listed, "-tzero", 1, out)
        for tool, call in tools.items():
            seconds = measure_cpu_time(call, 2 if tool == "boldgraph" and volumes <= MAX_FILE_VOLUMES else 1)[
                1
            ]
            error = (nib.load(out).dataobj[0, ..., :length] - truth)[..., 5:-5].std() / truth.std()
            yield Measurement("Slice timing", tool, seconds, f"error {error:.2%} of the signal")


@register_speed_case(small={"volumes": 4}, paper={"volumes": 40}, tenfold={"volumes": 400})
def time_images(seed: int, volumes: int) -> Iterator[Measurement]:
    """The run in template space at 2 mm, whose 800 volumes would be 2.6 GB, and gzip files of float32."""
    rng = np.random.default_rng(seed)
    with _make_temporary_directory() as directory:
        file, out = directory / "bold.nii", directory / "out.nii.gz"
        save_image(file, heads.simulate_scan(heads.HUMAN, heads.simulate_poses(4, rng), rng, volumes).image)
        write_template_space(directory)
        first = Realign(in_files=file, write_realigned=True).run(cwd=directory).outputs
        transform_files = {"motion_file": first.motion_file, "mean_image": first.mean_image}
        interface = TemplateImages(
            in_files=file, mapping_file=directory / "mapping.nii.gz", fwhm=FWHM, **transform_files
        )
        reset_peak_memory()
        seconds = measure_cpu_time(lambda: interface.run(cwd=directory), 1 + (volumes < 400))[1]
        yield Measurement("A run written in template space", "boldgraph", seconds)

        image = nib.load(first.realigned_file)
        image = nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
        itk_image = sitk.GetImageFromArray(image.dataobj.T, isVector=False)
        tools = {"boldgraph": lambda: save_image(out, image)}
        if volumes < 400:
            tools["nibabel"] = lambda: image.to_filename(out)
            tools["SimpleITK"] = lambda: sitk.WriteImage(itk_image, out, compressionLevel=1)
        for tool, call in tools.items():
            seconds = measure_cpu_time(call, 2)[1]
            yield Measurement("Write gzipped NIfTI", tool, seconds, f"{out.stat().st_size / 1e6:.3g} MB")


@register_speed_case(small={"scans": 1}, paper={"scans": 2}, tenfold={"scans": 20})
def time_distortion(seed: int, scans: int) -> Iterator[Measurement]:
    """64x64x30 with up to 12 mm of shift. The head moves by 5 mm and 2 degrees after the field map."""
    rng, scanner = np.random.default_rng(seed), heads.HUMAN
    shift, head = heads.make_sinus_shift(scanner), heads.sample_head(scanner, scanner.points)
    noise = rng.normal(0, 15, (4, *shift.shape))
    forward, reverse = (heads.simulate_distortion(scanner, sign * shift) + noise[sign] for sign in (1, -1))
    signal = head * np.exp(2j * np.pi * ECHO_GAP * shift / READOUT) + noise[0] + 1j * noise[2]
    earlier = (
        make_rigid_transform(np.array([0, 3.0, 4]), np.radians([2, 0, 0]), heads.CENTRE) @ scanner.affine
    )
    grid = Grid.from_image(nib.Nifti1Image(shift, scanner.affine))
    mean = forward.T.astype(np.float32, order="C")

    def make_row(feature: str, tool: str, call: Callable[[], np.ndarray]) -> Measurement:
        reset_peak_memory()
        result = call()
        seconds = measure_cpu_time(lambda: [call() for _ in range(scans)], 2 if scans < 20 else 1)[1]
        before, after = (3 * each[head > 400].std() for each in (shift, result - shift))
        return Measurement(feature, tool, seconds, f"a shift of {before:.2f} mm SD down to {after:.3f}")

    with _make_temporary_directory() as directory:
        files = {
            name: directory / f"{name}.nii" for name in ("phase", "magnitude", "masked", "reverse", "field")
        }
        stored = np.floor(np.angle(signal) / np.pi * 2048 + 2048).astype(np.int16)  # as Siemens does
        for name, values in (("phase", stored), ("magnitude", abs(signal)), ("masked", head * (head > 150))):
            nib.Nifti1Image(values, earlier).to_filename(files[name])
        nib.Nifti1Image(reverse, scanner.affine).to_filename(files["reverse"])

        def read_field_map() -> MeasuredFieldMap:
            phase, magnitude = open_run(files["phase"]), open_run(files["magnitude"])
            return MeasuredFieldMap(
                convert_to_radians(phase.compute_mean()), phase.grid, magnitude, READOUT, ECHO_GAP
            )

        def run_boldgraph() -> np.ndarray:
            field = read_field_map()
            return field.compute_field_hz(field.magnitude.compute_mean()).T * READOUT

        def run_peer() -> np.ndarray:
            run_niimath(files["phase"], "-fmapprep", files["masked"], 1000 * ECHO_GAP, files["field"])
            return nib.load(files["field"]).get_fdata() / (2 * np.pi) * READOUT

        def estimate_shift(field: MeasuredFieldMap | PepolarPair) -> np.ndarray:
            return field.estimate_shift(mean, grid, ALONG_Y).T

        yield make_row("Field from a phase difference", "boldgraph", run_boldgraph)
        yield make_row("Field from a phase difference", "niimath", run_peer)
        yield make_row(
            "Field map, registered to the run", "boldgraph", lambda: estimate_shift(read_field_map())
        )
        pair = PepolarPair(open_run(files["reverse"]))
        yield make_row("Reversed phase-encoding pair", "boldgraph", lambda: estimate_shift(pair))


@register_validation_case
def validate_motion(seed: int) -> Iterator[Measurement]:
    rng = np.random.default_rng(seed)
    with _make_temporary_directory() as directory:
        for name, scanner in (("human", heads.HUMAN), ("rat scale", heads.RAT_SCALE)):
            scan = heads.simulate_scan(scanner, heads.simulate_poses(100, rng), rng)
            scan.image.to_filename(directory / "bold.nii")
            yield from _benchmark_motion(
                f"motion, {name}", [directory / "bold.nii"], scan.motion, scan.brain, 3
            )
    if root := get_test_data_directory():
        study = root / "bids_moae_auditory"
        file = study / "sub-01/func/sub-01_task-auditory_bold.nii.gz"
        spm = heads.convert_spm_parameters(
            np.loadtxt(study / "derivatives/spm12_reference/rp_fM00223_016.txt")
        )
        first = nib.load(file).slicer[..., 0]
        head = apply_affine(first.affine, np.argwhere(first.get_fdata() > first.get_fdata().mean()))
        yield from _benchmark_motion("motion, the auditory run against SPM", [file], spm, head, 3)


@register_validation_case
def validate_rat(seed: int) -> Iterator[Measurement]:
    """Simulated rats of 800 volumes, with an independent signal in each of SIGMA's regions."""
    if root := get_test_data_directory():
        sigma = root / "atlases/sigma_rat"
        for family, template in (("anat", "T2w_brain"), ("epi", "template")):
            with tempfile.TemporaryDirectory() as directory:
                files = (sigma / f"sigma_{family}_{name}.nii.gz" for name in (template, "atlas"))
                yield from benchmark_rats(Path(directory), *files, seed)


@register_validation_case
def validate_unwarp(seed: int) -> Iterator[Measurement]:
    """Whether `auto` finds motion by susceptibility, and leaves runs without it alone."""
    for name, scanner in (("human", heads.HUMAN), ("rat scale", heads.RAT_SCALE)):
        for susceptibility in (1.0, 0.0):
            rng = np.random.default_rng(seed)
            poses = heads.simulate_poses(100, rng)
            poses[:, 3] *= 0.75 / poses[:, 3].std()
            scan = heads.simulate_scan(scanner, poses, rng, susceptibility=susceptibility)
            run = BoldRun.from_images([scan.image])
            for setting in ("auto", False):
                result, seconds = measure_cpu_time(
                    partial(estimate_correction, run, CorrectionOptions(unwarp=setting))
                )
                error = heads.compute_displacement_error(result.correction, run.grid, scan)
                applied = "applied" if result.correction.unwarp is not None else "not applied"
                case = f"unwarp, {name}, {'with' if susceptibility else 'without'} a field"
                yield Measurement(
                    case, f"boldgraph, unwarp {setting}", seconds, f"{applied}; error {error:.4f} mm"
                )
    applied, seconds = 0, 0.0
    for trial in range(20):
        rng = np.random.default_rng([seed, trial])
        scan = heads.simulate_scan(
            (heads.HUMAN, heads.RAT_SCALE)[trial % 2], heads.simulate_poses(40, rng) * rng.uniform(1, 3), rng
        )
        result, more = measure_cpu_time(
            partial(estimate_correction, BoldRun.from_images([scan.image]), CorrectionOptions())
        )
        applied, seconds = applied + (result.correction.unwarp is not None), seconds + more
    yield Measurement(
        "unwarp, 20 more runs without a field", "boldgraph, unwarp auto", seconds, f"applied to {applied}"
    )


@register_validation_case
def validate_real_pair(seed: int) -> Iterator[Measurement]:
    if root := get_test_data_directory():
        directory = root / "rodent_raw_samples/rat_epi"
        forward, reverse = (
            open_run(directory / f"EPI_{name}0.nii.gz", "rat") for name in ("forward", "reverse")
        )
        mask = get_image_array(load_image(directory / "EPI_n4_mask.nii.gz")).ravel() > 0
        result, seconds = measure_cpu_time(
            lambda: PepolarPair(reverse).estimate_shift(forward.compute_mean(), forward.grid, ALONG_Y), 2
        )

        def compute_correlation(shift: np.ndarray) -> float:
            pairs = ((forward, shift), (reverse, -shift))
            images = [
                next(RunCorrection(np.eye(4)[None], distortion=d).correct_run(run))[mask] for run, d in pairs
            ]
            return np.corrcoef(images)[0, 1]

        before, after = compute_correlation(0 * result), compute_correlation(result)
        accuracy = f"r between the two in the brain {before:.2f}, then {after:.2f}"
        yield Measurement("distortion from the real rat pair", "boldgraph", seconds, accuracy)


@contextmanager
def _make_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def _benchmark_reading(files: list[Path], repeats: int) -> Iterator[Measurement]:
    tools = {"boldgraph": lambda: sum(1 for _ in open_run(files))}
    if len(files) == 1:
        tools["nibabel"] = lambda: np.asanyarray(nib.load(files[0]).dataobj).shape[3]
        tools["SimpleITK"] = lambda: sitk.ReadImage(files[0]).GetSize()[3]
    for tool, call in tools.items():
        yield Measurement("Read gzipped NIfTI", tool, measure_cpu_time(call, repeats)[1])


def _benchmark_motion(
    feature: str, files: list[Path], truth: np.ndarray, points: np.ndarray, repeats: int
) -> Iterator[Measurement]:
    def make_row(tool: str, seconds: float, result: np.ndarray) -> Measurement:
        return Measurement(
            feature,
            tool,
            seconds,
            f"{heads.compute_rms_distance(result[: len(truth)], truth, points):.4f} mm",
        )

    result, seconds = measure_cpu_time(lambda: realign(open_run(files)).transforms, repeats)
    yield make_row("boldgraph", seconds, result)
    if len(files) > 1:
        return
    with _make_temporary_directory() as directory:
        seconds = measure_cpu_time(
            lambda: run_niimath(files[0], "-moco", "-estimate", directory / "p.1D"), repeats - 1
        )[1]
        rows = np.loadtxt(directory / "p.1D")
    # Roll, pitch and yaw in degrees about the grid's centre, then mm to the superior, left and posterior.
    centre = Grid.from_image(nib.load(files[0])).centre
    rotations = Rotation.from_euler("zxy", rows[:, :3] * (1, -1, -1), degrees=True).as_matrix()
    shifts = rows[:, [4, 5, 3]] * (-1, -1, 1) + centre - rotations @ centre
    yield make_row("niimath", seconds, np.linalg.inv(list(map(from_matvec, rotations, shifts, strict=False))))


def _benchmark_smoothing(directory: Path, files: list[Path], repeats: int) -> Iterator[Measurement]:
    seconds = measure_cpu_time(lambda: Smooth(in_files=files, fwhm=FWHM).run(cwd=directory), repeats)[1]
    yield Measurement("Smoothing", "boldgraph", seconds, _describe_spm_smoothing_error())
    out = directory / "smoothed.nii"
    if len(files) == 1:
        seconds = measure_cpu_time(lambda: run_niimath(files[0], "-s", FWHM / FWHM_PER_SIGMA, out), repeats)[
            1
        ]
        yield Measurement("Smoothing", "niimath", seconds)
    out.unlink()


def _benchmark_extraction(directory: Path, files: list[Path], repeats: int) -> Iterator[Measurement]:
    """The run is taken to be in template space already."""
    feature, atlas = "Region series of a preprocessed run", directory / "atlas.nii.gz"
    interface = AtlasExtract(in_files=files, atlas_file=atlas, fwhm=FWHM, head_radius=50)
    result, seconds = measure_cpu_time(lambda: interface.run(cwd=directory), repeats)
    yield Measurement(feature, "boldgraph", seconds, "with confounds and quality figures")
    if len(files) == 1:
        masker = NiftiLabelsMasker(atlas, smoothing_fwhm=FWHM, standardize=None, reports=False)
        peer_series, seconds = measure_cpu_time(lambda: masker.fit_transform(files[0]))
        series = read_table(result.outputs.regions_file)[[f"label {n:.0f}" for n in _get_labels(masker)]]
        yield Measurement(feature, "nilearn", seconds, _describe_agreement(series.to_numpy(), peer_series))


def _get_labels(masker: NiftiLabelsMasker) -> list[float]:
    return [label for column, label in masker.region_ids_.items() if column != "background"]


def _benchmark_pipeline(directory: Path, files: list[Path], repeats: int) -> Iterator[Measurement]:
    feature = "Raw gzipped run to region series"
    series, seconds = measure_cpu_time(lambda: run_boldgraph_pipeline(directory, files), repeats)
    yield Measurement(feature, "boldgraph", seconds, "with the unwarp test, confounds and quality figures")
    if len(files) == 1:
        stages, peer_series = run_peer_pipeline(directory, files[0])
        yield Measurement(
            feature,
            "niimath + SciPy + nilearn",
            sum(stages.values()),
            _describe_agreement(series, peer_series),
        )


def _describe_agreement(series: np.ndarray, peer_series: np.ndarray) -> str:
    pairs = [pair for pair in zip(series.T, peer_series.T, strict=True) if np.std(pair, axis=1).min() > 0]
    return f"median r with boldgraph's series {np.median([np.corrcoef(pair)[0, 1] for pair in pairs]):.3f}"


def _describe_spm_smoothing_error() -> str:
    if not (root := get_test_data_directory()):
        return ""
    run = open_run(root / "spm_reference/human.nii.gz")
    spm = get_image_array(nib.load(root / "spm_reference/human_vol0_smooth10.nii.gz"))
    smoothed = apply_separable_filter(run.compute_mean(1), make_spm_matrices(run.grid, 10))
    return f"{abs(smoothed - spm).max():.4f} from SPM at most"
