"""Complete registrations: normalisation, coregistration, and head motion between two images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boldgraph.imaging.grid import IDENTITY
from boldgraph.preprocess.registration.affine import refine_transform
from boldgraph.preprocess.registration.align import AlignmentModel, align_images
from boldgraph.preprocess.registration.mapping import SpatialMapping
from boldgraph.preprocess.registration.pyramid import MIN_AXIS_VOXELS, ImagePyramid, RegistrationReference
from boldgraph.preprocess.registration.template import (
    RIM_WIDTH,
    Template,
    compute_brain_mask,
    compute_length_unit,
    compute_signed_distance,
)
from boldgraph.preprocess.registration.verification import (
    MIN_HEAD_PEAK_MARGIN,
    RegistrationMetrics,
    Verdict,
    classify_fit,
    compute_peak_margin,
)
from boldgraph.preprocess.registration.volume import ImageVolume, extract_rigid_transform
from boldgraph.preprocess.registration.warp import WARP_PRESETS, estimate_warp


@dataclass(frozen=True, eq=False)
class RegistrationResult:
    """A mapping and its verdict. `jacobian` is the minimum and maximum Jacobian determinant of the warp."""

    mapping: SpatialMapping
    verdict: Verdict
    reason: str
    metrics: RegistrationMetrics
    warp: str = "none"
    jacobian: tuple[float, float] = (1.0, 1.0)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the rounded metrics as JSON-serialisable values."""
        metrics, ratio = self.metrics, self.metrics.orientation_ratio
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "margin": round(metrics.margin, 3),
            "score": round(metrics.score, 3),
            "squared": metrics.squared,
            "coverage": round(metrics.coverage, 3),
            "scales": [round(scale, 3) for scale in metrics.scales],
            "reoriented": metrics.reoriented,
            "orientation_lead": None if ratio is None else round(float(ratio), 2),
            "warp": self.warp,
            "jacobian": [round(determinant, 2) for determinant in self.jacobian],
        }


def normalise_image(
    image: ImageVolume,
    template: Template,
    contrast: str = "T1w",
    species: str = "human",
    warp: str = "full",
) -> RegistrationResult:
    """Register a whole-head `image` of `contrast` T1w, T2w or bold to `template`: affine, then nonlinear.

    `warp` is full, stiff or none. A full warp requires an anatomical image with the template's contrast, and
    is otherwise reduced to stiff: it would pull tissue into EPI signal dropout, and under r^2 a gyrus can
    match a sulcus.
    """
    reference, moving = template.make_reference(contrast), ImagePyramid(image)
    transform, metrics = align_images(reference, moving, AlignmentModel(mixed=species == "mouse"), IDENTITY)
    verifiable = species == "human" or (species == "rat" and contrast != "bold")
    verdict, reason = classify_fit(metrics, verifiable)

    if warp == "full" and (contrast == "bold" or metrics.squared):
        warp = "stiff"
    field = estimate_warp(reference, moving, transform, WARP_PRESETS[warp], metrics.squared)
    determinants = field.compute_jacobian().sample_points(reference.brain.T)
    if determinants.min() <= 0 and verdict != "failed":
        verdict, reason = "failed", "the warp folds the brain: set registration.warp to stiff or none"
    jacobian = float(determinants.min()), float(determinants.max())
    return RegistrationResult(SpatialMapping(transform, field), verdict, reason, metrics, warp, jacobian)


def coregister_images(
    mean: ImageVolume,
    anatomy: ImageVolume,
    normalisation: SpatialMapping,
    template: Template,
    contrast: str = "T1w",
    species: str = "human",
) -> RegistrationResult:
    """Register the `mean` functional image rigidly to `anatomy`, whose `contrast` is T1w or T2w.

    The result maps the template to the functional image. Only the brain is compared: `normalisation` maps the
    template's mask onto the anatomical image.
    """
    # The search varies pitch only, so the anatomical image is first rotated to the template's axes.
    upright = extract_rigid_transform(normalisation.transform, np.zeros(3))
    to_upright = np.linalg.inv(upright)
    grid = template.distance.grid  # -D inverts the warp to first order, which is enough for a mask
    distance = template.distance.resample_to_grid(
        grid, displacement=-normalisation.field.resample_to_grid(grid)
    )
    reference = RegistrationReference(
        ImageVolume(anatomy.data, to_upright @ anatomy.affine),
        ImageVolume(distance, to_upright @ normalisation.transform @ grid.affine),
        template.unit,
        RIM_WIDTH,
    )
    transform, metrics = align_images(
        reference, ImagePyramid(mean), AlignmentModel(rigid=True, inverted=contrast == "T1w"), upright
    )
    mapping = SpatialMapping(transform @ to_upright @ normalisation.transform, normalisation.field)
    return RegistrationResult(mapping, *classify_fit(metrics, verifiable=species == "human"), metrics)


def estimate_head_motion(fixed_image: ImageVolume, moving_image: ImageVolume) -> np.ndarray:
    """Return the small rigid transform (4, 4) between two images of one session, of any contrast and grid.

    If the fit is not verified, return the identity, which keeps the alignment of the headers.
    """
    if min(*fixed_image.data.shape, *moving_image.data.shape) < MIN_AXIS_VOXELS:
        return IDENTITY
    head = ImageVolume(compute_brain_mask(fixed_image).astype(np.float32), fixed_image.affine)
    unit = compute_length_unit(head.data, head.grid)
    reference = RegistrationReference(
        fixed_image, compute_signed_distance(head, 2 * unit, 4 * unit), unit, RIM_WIDTH
    )
    moving, transform = ImagePyramid(moving_image), IDENTITY
    for level in (2, 1):
        fit = refine_transform(reference, moving, transform, level, 6, squared=True)
        transform = fit.transform
    _, margin = compute_peak_margin(reference, moving, fit, squared=True)
    return transform if margin >= MIN_HEAD_PEAK_MARGIN else IDENTITY
