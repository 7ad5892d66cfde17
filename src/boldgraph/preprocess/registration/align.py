"""Linear registration from any initial position: global search, refinement and orientation check."""

from dataclasses import dataclass, replace

import numpy as np

from boldgraph.errors import ScanError
from boldgraph.preprocess.registration.affine import AffineFit, refine_transform
from boldgraph.preprocess.registration.pyramid import ImagePyramid, RegistrationReference
from boldgraph.preprocess.registration.search import (
    TranslationSearch,
    list_axis_rotations,
    make_pitch_rotation,
)
from boldgraph.preprocess.registration.verification import (
    MIN_PEAK_MARGIN,
    MIN_SQUARED_PEAK_MARGIN,
    RegistrationMetrics,
    compute_peak_margin,
)
from boldgraph.preprocess.registration.volume import extract_rigid_transform

FIELD_OF_VIEW_RANGE = (0.3, 6.0)  # a scan's longest side divided by the brain's length


@dataclass(frozen=True)
class AlignmentModel:
    """The transform type (`rigid` or affine) and the relation between two images' contrasts.

    `inverted`: the contrast is known to be inverted (T1w and EPI), so the score is always r^2. `mixed`: it
    may be inverted in some tissues, so an unverified fit is finished with r^2.
    """

    rigid: bool = False
    inverted: bool = False
    mixed: bool = False


def align_images(
    reference: RegistrationReference,
    moving: ImagePyramid,
    model: AlignmentModel,
    header_transform: np.ndarray,
) -> tuple[np.ndarray, RegistrationMetrics]:
    """Return the transform from `reference` to `moving`, and its quality metrics.

    `header_transform` is the transform implied by the headers. Other orientations are searched only if the
    fit in that orientation is not verified. Reflections are excluded: they would fit equally well.
    """
    _check_field_of_view(reference, moving)
    aligner = _Aligner(reference, moving, model)
    rotation = header_transform[:3, :3]
    fit = aligner.fit_orientation(rotation, [header_transform] if model.rigid else [])
    transform, metrics = aligner.verify_fit(fit)
    if not metrics.has_sharp_peak:
        best, orientation_ratio = aligner.search_orientations(rotation, fit)
        if best is not fit:
            transform, metrics = aligner.verify_fit(best)
        metrics = replace(metrics, orientation_ratio=orientation_ratio)
    return transform, replace(metrics, reoriented=_find_axis_rotation(transform, rotation) != 0)


class _Aligner:
    def __init__(self, reference: RegistrationReference, moving: ImagePyramid, model: AlignmentModel) -> None:
        self.reference, self.moving, self.model = reference, moving, model
        self.search = TranslationSearch(reference, moving)
        self.signs = (-1, 1) if model.inverted else (1,)

    def fit_orientation(self, rotation: np.ndarray, initial_transforms: list[np.ndarray]) -> AffineFit:
        """Return the best fit within about 40 degrees of `rotation`."""
        poses = self._list_poses(rotation, (-30, -15, 0, 15, 30), (0.85, 0.93, 1.02))
        starts = [*initial_transforms, *self.search.find_initial_transforms(poses, self.signs, 4)]
        return self._fit_fine(max(map(self._fit_coarse, starts), key=_get_weighted_score))

    def search_orientations(self, rotation: np.ndarray, current_fit: AffineFit) -> tuple[AffineFit, float]:
        """Return the best fit over all axis rotations, and its score ratio to the next best orientation."""
        coarse_fits = []
        for axis_rotation in list_axis_rotations():
            poses = self._list_poses(axis_rotation @ rotation, (-20, 0, 20), (0.87, 1.0))
            coarse_fits.append(self._fit_coarse(self.search.find_initial_transforms(poses, self.signs, 1)[0]))
        # Different starts can converge to the same orientation: keep the best fit of each.
        by_orientation = {
            _find_axis_rotation(fit.transform, rotation): fit
            for fit in sorted(coarse_fits, key=_get_weighted_score)
        }
        candidates = [
            current_fit,
            *map(self._fit_fine, sorted(by_orientation.values(), key=_get_weighted_score)[-4:]),
        ]
        best = max(candidates, key=_get_weighted_score)
        best_index = _find_axis_rotation(best.transform, rotation)
        if best_index != _find_axis_rotation(current_fit.transform, rotation):
            best = max(
                best,
                self.fit_orientation(list_axis_rotations()[best_index] @ rotation, []),
                key=_get_weighted_score,
            )
        other_scores = [
            fit.weighted_score
            for fit in candidates
            if _find_axis_rotation(fit.transform, rotation) != best_index
        ]
        return best, best.weighted_score / max([*other_scores, 0.01])

    def verify_fit(self, fit: AffineFit) -> tuple[np.ndarray, RegistrationMetrics]:
        """Return the transform and metrics of `fit`. Without a sharp peak, retry with r^2 as the score."""
        metrics = self._compute_metrics(fit, self.model.inverted)
        if metrics.has_sharp_peak or self.model.inverted:
            return fit.transform, metrics
        squared_fit = fit
        for level in (2, 1.5, 1):
            squared_fit = self._refine_transform(squared_fit.transform, level, 12, 30, squared=True)
        if (squared_metrics := self._compute_metrics(squared_fit, squared=True)).has_sharp_peak:
            return squared_fit.transform, squared_metrics
        if self.model.mixed:  # the signed score remains the better test of a mismatch
            return squared_fit.transform, replace(metrics, scales=squared_metrics.scales)
        return fit.transform, metrics

    def _compute_metrics(self, fit: AffineFit, squared: bool) -> RegistrationMetrics:
        score, margin = compute_peak_margin(self.reference, self.moving, fit, squared)
        required_margin = MIN_SQUARED_PEAK_MARGIN if squared and not self.model.rigid else MIN_PEAK_MARGIN
        scales = tuple(np.linalg.svd(fit.transform[:3, :3], compute_uv=False).tolist())
        return RegistrationMetrics(score, squared, margin, required_margin, fit.coverage, scales)

    def _list_poses(
        self, rotation: np.ndarray, pitches: tuple[int, ...], scales: tuple[float, ...]
    ) -> list[np.ndarray]:
        sizes = (1.0,) if self.model.rigid else scales
        return [size * rotation @ make_pitch_rotation(pitch) for pitch in pitches for size in sizes]

    def _fit_coarse(self, start: np.ndarray) -> AffineFit:
        coarse = self._refine_transform(start, 3, 7, 12, self.model.inverted)
        return self._refine_transform(coarse.transform, 2, 12, 15, self.model.inverted)

    def _fit_fine(self, fit: AffineFit) -> AffineFit:
        return self._refine_transform(fit.transform, 1, 12, 25, self.model.inverted)

    def _refine_transform(
        self, start: np.ndarray, level: float, degrees_of_freedom: int, iterations: int, squared: bool
    ) -> AffineFit:
        degrees_of_freedom = 6 if self.model.rigid else degrees_of_freedom
        return refine_transform(
            self.reference, self.moving, start, level, degrees_of_freedom, squared, iterations
        )


def _get_weighted_score(fit: AffineFit) -> float:
    return fit.weighted_score


def _find_axis_rotation(transform: np.ndarray, header_rotation: np.ndarray) -> int:
    """Return the index of the axis rotation nearest to `transform` relative to `header_rotation`."""
    relative_rotation = extract_rigid_transform(transform, np.zeros(3))[:3, :3] @ header_rotation.T
    return int((np.array(list_axis_rotations()) * relative_rotation).sum(axis=(1, 2)).argmax())


def _check_field_of_view(reference: RegistrationReference, moving: ImagePyramid) -> None:
    field_of_view, brain_length = moving.grid.extent.max(), np.ptp(reference.brain, axis=0).max()
    if not FIELD_OF_VIEW_RANGE[0] <= field_of_view / brain_length <= FIELD_OF_VIEW_RANGE[1]:
        raise ScanError(
            f"registration failed: the image spans {field_of_view:.0f} mm, but the brain to find in it is "
            f"{brain_length:.0f} mm long. Check species, template.image and the image's voxel sizes."
        )
