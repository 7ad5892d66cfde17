"""Simulated EPI runs with known motion and distortion, built on SciPy's splines instead of boldgraph's.

Not modelled: motion within a volume, spin history and signal loss.
"""

from dataclasses import dataclass
from functools import cache

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

CENTRE = np.array([0.0, -17.0, 10.0])  # of the brain, in MNI space


@dataclass(frozen=True)
class Scanner:
    shape: tuple[int, int, int] = (64, 64, 30)
    voxel: tuple[float, float, float] = (3, 3, 4)
    snr: float = 50
    coil: float = 0  # the log attenuation of a receive field that is fixed to the scanner
    scale: float = 1  # of all lengths in the header

    @property
    def affine(self):
        return from_matvec(
            np.diag(np.array(self.voxel, float)), CENTRE - (np.array(self.shape) - 1) / 2 * self.voxel
        )

    @property
    def points(self):
        return apply_affine(self.affine, np.moveaxis(np.indices(self.shape), 0, -1))


HUMAN = Scanner()
RAT_SCALE = Scanner((64, 64, 25), (3, 3, 6), snr=20, coil=0.8, scale=1 / 8)  # a rat's size, not its anatomy
SMALL = Scanner((32, 36, 20), (6, 6, 7), snr=100)


@dataclass(frozen=True)
class SimulatedScan:
    image: nib.Nifti1Image
    motion: np.ndarray  # (volumes, 4, 4): from world coordinates in volume 0 to those in each volume
    brain: np.ndarray  # (n, 3) world points
    susceptibility_shift: np.ndarray  # (volumes, n): the displacement of `brain` along y

    def compute_error(self, transforms):
        """Return the RMS position error of `transforms` over the brain, averaged over volumes."""
        return compute_rms_distance(transforms, self.motion, self.brain)


def compute_rms_distance(transforms, others, points):
    points = np.column_stack([points, np.ones(len(points))])
    difference = (transforms - others)[:, :3]
    return float(
        np.sqrt(np.einsum("tij,jk,tik->t", difference, points.T @ points / len(points), difference)).mean()
    )


def convert_spm_parameters(parameters):
    """Convert the rows of an rp_*.txt to world transforms (volumes, 4, 4)."""
    rotations = Rotation.from_euler("XYZ", parameters[:, 3:] * (-1, 1, -1)).as_matrix()
    return np.linalg.inv(
        [from_matvec(rotation, row[:3]) for rotation, row in zip(rotations, parameters, strict=True)]
    )


@cache
def load_head_model(voxel):
    """Return the spline coefficients, brain mask and affine of a T2*-like MNI152, smoothed for `voxel`."""
    from nilearn import datasets

    t1 = datasets.load_mni152_template(1)
    maps = (t1, datasets.load_mni152_gm_template(1), datasets.load_mni152_wm_template(1))
    image, grey, white = (tissue_map.get_fdata(dtype=np.float32) for tissue_map in maps)
    brain = ndimage.binary_fill_holes(image[::2, ::2, ::2] > 0.2)
    tissue = ndimage.uniform_filter(1100 * (image > 0.2) - 300 * grey - 480 * white, 3)[::2, ::2, ::2]
    tissue = np.where(ndimage.binary_erosion(brain) & (tissue < 500), 1100, tissue.clip(0))
    blurred = ndimage.gaussian_filter(tissue.astype(np.float32), np.array(voxel) * 0.3 / 2)
    return ndimage.spline_filter(blurred, 4, np.float32), brain, t1.affine @ np.diag([2, 2, 2, 1])


def sample_head(scanner, points):
    """Return the head's intensity at the world `points` (..., 3)."""
    coefficients, _, affine = load_head_model(scanner.voxel)
    indices = np.moveaxis(apply_affine(np.linalg.inv(affine), points), -1, 0)
    return ndimage.map_coordinates(coefficients, indices, order=4, prefilter=False)


def compute_gaussian_field(points, centre=(0, 45, -5), width=28):
    """Return a Gaussian field at `points` with a peak of 1, by default above the sinuses."""
    return np.exp(-((points - centre) ** 2).sum(-1) / (2 * width**2))


def simulate_poses(volume_count, rng):
    """Return poses (volumes, 6) in mm and degrees: drift, jumps and jitter."""
    jerks = rng.normal(0, 0.5, (volume_count, 6)) * (rng.random((volume_count, 1)) < 0.06)
    path = np.cumsum(rng.normal(0, 0.04, (volume_count, 6)) + jerks, 0) + rng.normal(
        0, 0.03, (volume_count, 6)
    )
    return path - path[0]


def simulate_scan(scanner, poses, rng, volume_count=None, susceptibility=0.0):
    """Simulate a run of `volume_count` volumes that cycles back and forth through `poses` (n, 6).

    `susceptibility` is the peak displacement along y, in mm per degree of pitch.
    """
    rotations = Rotation.from_euler("xyz", poses[:, 3:], degrees=True).as_matrix()
    motion = np.array(
        [
            from_matvec(rotation, pose[:3] + CENTRE - rotation @ CENTRE)
            for rotation, pose in zip(rotations, poses, strict=True)
        ]
    )
    points, noiseless = scanner.points, []
    for transform, pitch in zip(motion, poses[:, 3] - poses[:, 3].mean(), strict=True):
        head_points = apply_affine(np.linalg.inv(transform), points)
        head_points[..., 1] -= susceptibility * pitch * compute_gaussian_field(head_points)
        noiseless.append(
            sample_head(scanner, head_points)
            * np.exp(scanner.coil * np.linspace(-0.5, 0.5, scanner.shape[1]))[:, None]
        )
    order = np.resize([*range(len(poses)), *reversed(range(len(poses)))], volume_count or len(poses))
    data = np.empty((*scanner.shape, len(order)), np.int16, order="F")
    for t, pose in enumerate(order):
        real, imaginary = rng.standard_normal((2, *scanner.shape), np.float32) * (750 / scanner.snr)
        data[..., t] = np.rint(np.hypot(noiseless[pose] * (1 - 0.02 * t / len(order)) + real, imaginary))

    scaling = np.diag([scanner.scale] * 3 + [1])
    image = nib.Nifti1Image(data, scaling @ scanner.affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2
    brain = points[sample_head(scanner, points) > 400][::7]
    susceptibility_shift = np.outer(
        poses[order, 3] - poses[:, 3].mean(), susceptibility * scanner.scale * compute_gaussian_field(brain)
    )
    return SimulatedScan(
        image, scaling @ motion[order] @ np.linalg.inv(scaling), brain * scanner.scale, susceptibility_shift
    )


def compute_displacement_error(correction, grid, scan):
    """Return the RMS residual displacement in mm after `correction`, over brain and time."""
    indices = apply_affine(grid.inverse, scan.brain)
    errors = []
    for t, (estimated, true) in enumerate(zip(correction.transforms, scan.motion, strict=True)):
        sample_indices = indices.copy()
        if correction.unwarp is not None:
            fields = correction.unwarp[:, *indices.round().astype(int).T]
            sample_indices[:, correction.phase_axis] += correction.angles[t] @ fields
        displaced = scan.brain + np.outer(scan.susceptibility_shift[t], (0, 1, 0))
        errors.append(apply_affine(estimated @ grid.affine, sample_indices) - apply_affine(true, displaced))
    return float(np.sqrt(np.var(errors, axis=0).sum(1).mean()))


def make_sinus_shift(scanner):
    """Return a static shift in voxels along y: 12 mm at the sinuses, and -8 mm above an ear."""
    points = scanner.points
    return (
        12 * compute_gaussian_field(points, width=20) - 8 * compute_gaussian_field(points, (50, -15, -25), 16)
    ) / scanner.voxel[1]


def simulate_distortion(scanner, shift):
    """Return the stationary head, displaced by `shift` voxels along y with its total signal conserved."""
    rows = np.arange(scanner.shape[1], dtype=float)
    origin = np.apply_along_axis(lambda line: np.interp(rows, rows + line, rows), 1, shift)
    points = scanner.points
    points[..., 1] += (origin - rows[:, None]) * scanner.voxel[1]
    return (sample_head(scanner, points) * np.gradient(origin, axis=1)).astype(np.float32)
