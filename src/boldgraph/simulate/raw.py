"""Simulate raw scans with known head shape, head motion and ROI signals.

Not modelled: susceptibility distortion, motion within a volume, slice timing and spin history.
"""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import sparse

from boldgraph.errors import InputError
from boldgraph.imaging.grid import IDENTITY, Grid, make_translation
from boldgraph.imaging.smoothing import apply_separable_filter, make_gaussian_matrix
from boldgraph.preprocess.registration.mapping import DisplacementField, SpatialMapping
from boldgraph.preprocess.registration.mni152 import load_mni152
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.simulate.head_model import (
    build_head,
    parcellate_grey_matter,
    sample_labels,
    sample_smooth_noise,
)
from boldgraph.study.bundled_template import find_bundled_template

BRAIN_INTENSITY = 1000.0  # in stored int16 units


@dataclass(frozen=True)
class AcquisitionProtocol:
    """Acquisition parameters. Voxel sizes are in mm, other lengths in template units (2 mm in a human)."""

    bold_voxel: tuple[float, float, float]
    anatomy_voxel: tuple[float, float, float]
    snr: float  # the brain's signal over the thermal noise, in one functional volume
    coil: float  # the log ratio of coil sensitivity between the top and the base of the brain
    repetition_time: float = 2.0
    bold_change: float = 0.015  # the fractional signal change for a simulated signal of 1
    motion: float = 0.02  # the SD of the drift per volume and axis; spikes are twelve times as large
    warp: float = 1.0  # the RMS of a subject's nonlinear deformation
    header_error: float = 8.0  # the largest per-axis offset between the anatomical and BOLD headers


PROTOCOLS = {
    "human": AcquisitionProtocol((4.5, 4.5, 4.5), (2.0, 2.0, 2.0), snr=70, coil=0.3),
    "rat": AcquisitionProtocol((0.4, 0.5, 0.4), (0.2, 0.4, 0.2), snr=40, coil=0.9, warp=0.6),
    "mouse": AcquisitionProtocol((0.22, 0.3, 0.22), (0.12, 0.2, 0.12), snr=40, coil=0.9, warp=0.4),
}


@dataclass(frozen=True, eq=False)
class RawScan:
    """A simulated BOLD run and anatomical image, with their ground-truth transforms.

    Each transform maps world coordinates of volume 0: `motion` (volumes, 4, 4) to each volume, `header` to
    the anatomical image, and `to_template` to the template.
    """

    bold: nib.Nifti1Image
    anatomy: nib.Nifti1Image
    motion: np.ndarray
    header: np.ndarray
    to_template: SpatialMapping


class Phantom:
    """A digital head phantom with an atlas. `names` maps label values to region names, in signal order."""

    def __init__(
        self, template: Template, atlas: nib.Nifti1Image, names: dict[int, str], species: str
    ) -> None:
        self.atlas, self.names, self.species, self.protocol = atlas, names, species, PROTOCOLS[species]
        self.template = template.image.to_image()
        self.contrast = "T1w" if species == "human" else "T2w"
        self._unit, self._head = template.unit, build_head(template, species, np.random.default_rng(0))
        self._brain = template.make_reference(self.contrast).brain
        labels = ImageVolume.from_image(atlas)
        region_numbers = np.searchsorted(list(names), np.rint(labels.data), side="right")
        self._regions = ImageVolume(region_numbers.astype(np.float32), labels.affine)

    @classmethod
    def human(cls, n_regions: int = 32, seed: int = 0) -> Phantom:
        """Build an MNI152 phantom with a synthetic atlas of `n_regions` (even). Nothing is downloaded."""
        mni = load_mni152(find_bundled_template())
        labels, names = parcellate_grey_matter(mni.grey, n_regions, np.random.default_rng(seed))
        return cls(mni.template, nib.Nifti1Image(labels, mni.grey.affine), names, "human")

    @classmethod
    def from_images(cls, template: nib.Nifti1Image, atlas: nib.Nifti1Image, species: str) -> Phantom:
        """Build a phantom from `template` and `atlas`, in true mm. Regions are ordered by label value."""
        prepared = Template.from_image(ImageVolume.from_image(template))
        prepared.check_species(species)
        values = [int(value) for value in np.unique(np.rint(ImageVolume.from_image(atlas).data)) if value > 0]
        if not values:
            raise InputError("The atlas has no regions. Provide an image with positive integer labels.")
        return cls(prepared, atlas, {value: f"label {value}" for value in values}, species)

    def scan(self, signals: np.ndarray, seed: int, protocol: AcquisitionProtocol | None = None) -> RawScan:
        """Simulate a scan of the subject sampled with `seed`, with ROI `signals` (volumes, regions)."""
        if signals.ndim != 2 or signals.shape[1] != len(self.names):
            raise ValueError(f"signals must be (volumes, {len(self.names)}), not {signals.shape}")
        protocol, rng = protocol or self.protocol, np.random.default_rng(seed)
        to_template = self._sample_subject_mapping(protocol, rng)
        brain_points = apply_affine(np.linalg.inv(to_template.transform), self._brain)
        header = _make_rigid_transform(
            rng.uniform(-1, 1, 6) * protocol.header_error * self._unit, brain_points
        )
        anatomy = self._simulate_anatomy(to_template, brain_points, header, protocol, rng)
        motion = _sample_motion(len(signals), protocol.motion * self._unit, brain_points, rng)
        return RawScan(
            self._simulate_bold(to_template, brain_points, signals, motion, protocol, rng),
            anatomy,
            motion,
            header,
            to_template,
        )

    def _sample_subject_mapping(
        self, protocol: AcquisitionProtocol, rng: np.random.Generator
    ) -> SpatialMapping:
        scales = rng.uniform(0.98, 1.08) * rng.uniform(0.97, 1.03, 3)
        pose = _make_rigid_transform(rng.uniform(-1, 1, 6) * (8, 8, 8, 5, 2, 2) * self._unit, self._brain)
        linear = pose @ np.diag([*scales, 1.0])
        grid = Grid.from_points(
            apply_affine(np.linalg.inv(linear), self._brain), 3 * self._unit, 24 * self._unit
        )
        vectors = sample_smooth_noise((3, *grid.shape), 2.5, rng) * np.float32(
            protocol.warp * self._unit / np.sqrt(3)
        )
        return SpatialMapping(linear, DisplacementField(vectors, grid.affine))

    def _simulate_anatomy(
        self,
        to_template: SpatialMapping,
        brain_points: np.ndarray,
        header: np.ndarray,
        protocol: AcquisitionProtocol,
        rng: np.random.Generator,
    ) -> nib.Nifti1Image:
        grid = _make_field_of_view(brain_points, protocol.anatomy_voxel, 12 * self._unit)
        head = self._head.structural.smooth_and_downsample(0.35 * min(protocol.anatomy_voxel))
        values = to_template.resample_scan(head, grid).data * _compute_coil_sensitivity(
            grid, brain_points, protocol.coil
        )
        return _make_nifti_image(_add_rician_noise(values, protocol.snr / 2, rng), header @ grid.affine)

    def _simulate_bold(
        self,
        to_template: SpatialMapping,
        brain_points: np.ndarray,
        signals: np.ndarray,
        motion: np.ndarray,
        protocol: AcquisitionProtocol,
        rng: np.random.Generator,
    ) -> nib.Nifti1Image:
        """Simulate the BOLD run from a head at twice its resolution, so that resampling adds little blur."""
        grid = _make_field_of_view(brain_points, protocol.bold_voxel, 6 * self._unit)
        upsampling = from_matvec(np.eye(3) / 2, np.full(3, -0.25))
        fine_grid = Grid(tuple(2 * n for n in grid.shape), grid.affine @ upsampling)
        point_spread = [make_gaussian_matrix(n, 0.7) for n in fine_grid.shape]
        head = ImageVolume(
            apply_separable_filter(
                to_template.resample_scan(self._head.functional, fine_grid).data, point_spread
            ),
            fine_grid.affine,
        )

        regions = sample_labels(
            self._regions, fine_grid, to_template.transform, to_template.field.resample_to_grid(fine_grid)
        )
        inside = np.nonzero(regions)
        voxels = np.ravel_multi_index(tuple(index // 2 for index in inside), grid.shape)
        entries = np.full(len(voxels), protocol.bold_change / 8, np.float32), (voxels, regions[inside] - 1)
        region_weights = sparse.csr_array(entries, shape=(np.prod(grid.shape), signals.shape[1]))

        coil = _compute_coil_sensitivity(grid, brain_points, protocol.coil)  # fixed in scanner space
        data = np.empty((*grid.shape, len(signals)), np.int16, order="F")
        for volume_index, inverse_motion in enumerate(np.linalg.inv(motion)):
            change = ImageVolume(
                (region_weights @ signals[volume_index].astype(np.float32)).reshape(grid.shape), grid.affine
            )
            drift = 1 - 0.01 * volume_index / len(signals)
            values = (
                head.resample_to_grid(grid, inverse_motion)
                * (drift + change.resample_to_grid(grid, inverse_motion))
                * coil
            )
            data[..., volume_index] = _add_rician_noise(values, protocol.snr, rng)
        image = _make_nifti_image(data, grid.affine)
        image.header.set_zooms((*protocol.bold_voxel, protocol.repetition_time))
        return image


def _make_rigid_transform(parameters: np.ndarray, brain_points: np.ndarray) -> np.ndarray:
    """Return a rigid transform about the centroid of `brain_points`.

    `parameters` holds three translations, and three rotations as arc lengths at the RMS radius, all in mm.
    """
    centre, radius = brain_points.mean(axis=0), np.sqrt(brain_points.var(axis=0).sum())
    return from_matvec(euler2mat(*parameters[:2:-1] / radius), centre + parameters[:3]) @ make_translation(
        -centre
    )


def _sample_motion(
    volume_count: int, drift: float, brain_points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample transforms (volume_count, 4, 4) from a mean-reverting random walk with occasional spikes."""
    steps = drift * rng.normal(size=(volume_count, 6)) * np.where(rng.random((volume_count, 1)) < 0.03, 12, 1)
    transforms, parameters, sampled_points = (
        [IDENTITY],
        np.zeros(6),
        brain_points[:: len(brain_points) // 200 + 1],
    )
    for step in steps[1:]:
        parameters = 0.98 * parameters + step
        transforms.append(_make_rigid_transform(parameters, sampled_points))
    return np.array(transforms)


def _make_field_of_view(
    brain_points: np.ndarray, voxel_size: tuple[float, float, float], margin: float
) -> Grid:
    low, high = brain_points.min(axis=0) - margin, brain_points.max(axis=0) + margin
    return Grid(
        tuple(((high - low) // voxel_size + 1).astype(int).tolist()), from_matvec(np.diag(voxel_size), low)
    )


def _compute_coil_sensitivity(grid: Grid, brain_points: np.ndarray, log_falloff: float) -> np.ndarray:
    height = (grid.get_world_points()[2] - np.float32(brain_points[:, 2].mean())) / np.float32(
        np.ptp(brain_points[:, 2])
    )
    return np.exp(log_falloff * height)


def _add_rician_noise(values: np.ndarray, snr: float, rng: np.random.Generator) -> np.ndarray:
    """Return int16 magnitudes with thermal noise; the imaginary channel enters as its mean square."""
    noisy = values + rng.standard_normal(values.shape, np.float32) / np.float32(snr)
    return np.minimum(BRAIN_INTENSITY * np.sqrt(noisy**2 + snr**-2) + 0.5, 32767).astype(np.int16)


def _make_nifti_image(data: np.ndarray, affine: np.ndarray) -> nib.Nifti1Image:
    image = nib.Nifti1Image(data, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm", "sec")
    return image
