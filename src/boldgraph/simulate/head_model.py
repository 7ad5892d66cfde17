"""The anatomy of the raw scan simulator: a head model around a template brain, and a synthetic atlas."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_gaussian_matrix
from boldgraph.preprocess.registration.template import Template, compute_signed_distance
from boldgraph.preprocess.registration.volume import ImageVolume

HEAD_MARGIN = 22.0  # the extent of the head beyond the brain, in template units


@dataclass(frozen=True, eq=False)
class HeadModel:
    """One head in template space, in both contrasts, scaled so that the brain is about 1."""

    structural: ImageVolume
    functional: ImageVolume


def build_head(template: Template, species: str, rng: np.random.Generator) -> HeadModel:
    """Add a dark skull, bright scalp and neck (human), or a thin skull and bright muscle (rodent)."""
    unit = template.unit
    distance = compute_signed_distance(template.mask, unit, HEAD_MARGIN * unit)
    grid, brain_distance = distance.grid, distance.data / np.float32(unit)
    brain = grid.get_world_points()[:, brain_distance < 0]
    centre, half_extent = (brain.max(axis=1) + brain.min(axis=1)) / 2, np.ptp(brain, axis=1) / 2
    x, y, z = (grid.get_world_points() - centre[:, None, None, None]) / half_extent[:, None, None, None]
    texture = 1 + 0.2 * sample_smooth_noise(grid.shape, 2.0, rng)

    if species == "human":
        neck = _apply_ramp(0.75 - np.hypot(x, y), 0.05) * _apply_ramp(-z - 0.3, 0.1)
        soft_tissue = (
            _apply_ramp(brain_distance - 3.5)
            * np.maximum(_apply_ramp(7 - brain_distance), 0.6 * neck)
            * texture
        )
        structural_intensity, functional_intensity = 1.1, 0.2
    else:
        muscle = _apply_ramp(1 - np.sqrt((x / 1.45) ** 2 + (y / 2) ** 2 + ((z + 0.3) / 1.55) ** 2), 0.03)
        soft_tissue = (
            _apply_ramp(brain_distance - 2) * np.maximum(_apply_ramp(5 - brain_distance), muscle) * texture
        )
        structural_intensity, functional_intensity = 0.7, 0.8
    soft_tissue *= _apply_ramp(HEAD_MARGIN - 2 - brain_distance)

    def add_soft_tissue(image: ImageVolume, tissue_intensity: float, gamma: float = 1.0) -> ImageVolume:
        values = np.maximum(image.smooth_and_downsample(unit / 2).resample_to_grid(grid, clamp=False), 0)
        values = (values / np.median(values[brain_distance < 0])) ** gamma
        return ImageVolume((values + tissue_intensity * soft_tissue).astype(np.float32), grid.affine)

    functional = add_soft_tissue(
        template.t2 or template.image, functional_intensity, 1.0 if template.t2 else 0.8
    )
    return HeadModel(add_soft_tissue(template.image, structural_intensity), functional)


def sample_smooth_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Sample unit-variance Gaussian noise, smoothed by `sigma` voxels along the last three axes."""
    step = max(int(sigma), 1)
    sizes = [n // step + 5 for n in shape[-3:]]
    kernels = [
        make_gaussian_matrix(size, sigma / step, 2 + np.arange(n) / step)
        for n, size in zip(shape[-3:], sizes, strict=True)
    ]
    white = rng.standard_normal((int(np.prod(shape[:-3])), *sizes), np.float32)
    noise = np.reshape([apply_separable_filter(volume, kernels) for volume in white], shape)
    return noise / noise.std()


def parcellate_grey_matter(
    grey: ImageVolume, n_regions: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[int, str]]:
    """Parcellate MNI152 grey matter by mirrored k-means of position; return labels and names by value.

    Labels are 1..n_regions. Odd labels are on the left, and the next even label is the right homologue.
    """
    if n_regions < 2 or n_regions % 2:
        raise ValueError(f"n_regions must be even and at least 2 (left and right pairs), got {n_regions}.")
    voxels = np.argwhere(grey.data > 0.35)
    points = apply_affine(grey.affine, voxels)
    voxels, points = voxels[points[:, 0] != 0], points[points[:, 0] != 0]
    mirrored = np.column_stack([abs(points[:, 0]), points[:, 1:]])
    sample = rng.choice(mirrored, max(4000, 40 * n_regions), replace=False)
    centres = sample[: n_regions // 2]
    for _ in range(25):
        nearest = _find_nearest_centres(sample, centres)
        # Each centre counts as a member of its cluster, so that no cluster is empty.
        sums = np.transpose([np.bincount(nearest, axis, len(centres)) for axis in sample.T])
        centres = (sums + centres) / (np.bincount(nearest, minlength=len(centres))[:, None] + 1)
    centres = np.array(sorted(centres, key=lambda centre: (_get_lobe_name(*centre), -centre[1])))

    labels = np.zeros(grey.data.shape, np.int16)
    labels[tuple(voxels.T)] = 2 * _find_nearest_centres(mirrored, centres) + 1 + (points[:, 0] > 0)
    counts: Counter[str] = Counter()
    names = []
    for lobe in (_get_lobe_name(*centre) for centre in centres):
        counts[lobe] += 1
        names += [f"{lobe}_{counts[lobe]}_{side}" for side in "LR"]
    return labels, dict(enumerate(names, start=1))


def sample_labels(
    labels: ImageVolume, grid: Grid, transform: np.ndarray, displacement: np.ndarray
) -> np.ndarray:
    """Sample `labels` at transform(x + displacement(x)) by nearest neighbour; zero outside the image."""
    to_voxels = np.linalg.inv(labels.affine) @ transform
    shift = np.tensordot(to_voxels[:3, :3].astype(np.float32), displacement, 1)
    voxels = np.rint(grid.get_world_points(to_voxels) + shift).astype(np.intp) + 1
    padded = np.pad(labels.data, 1)
    return padded.ravel()[np.ravel_multi_index(tuple(voxels), padded.shape, mode="clip")].astype(np.intp)


def _find_nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def _get_lobe_name(lateral: float, anterior: float, superior: float) -> str:
    """Return an approximate lobe for an MNI position. It serves as a name, not as an anatomical label."""
    if superior < -18 and anterior < -40:
        return "Cerebellar"
    if anterior < -68 and superior < 35:
        return "Occipital"
    if lateral < 27 and superior < 20 and -40 < anterior < 20:
        return "Deep"
    if superior < 10 and anterior < 15:
        return "Temporal"
    return "Frontal" if anterior > -18 else "Parietal"


def _apply_ramp(values: np.ndarray, width: float = 1.0) -> np.ndarray:
    """Apply a linear ramp from 0 to 1, centred on zero and `width` wide."""
    return np.clip(values / width + 0.5, 0, 1)
