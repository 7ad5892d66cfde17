"""Verify a linear fit: a correct one is at a sharp peak of the score and outscores other orientations.

Neither the score nor mask overlap is sufficient: incorrect fits reach the values of correct ones.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from boldgraph.imaging.grid import make_translation
from boldgraph.preprocess.registration.affine import AffineFit, BlockCorrelation
from boldgraph.preprocess.registration.pyramid import ImagePyramid, RegistrationReference

Verdict = Literal["passed", "unverified", "failed"]

PROBE_SHIFT = 4.0  # u
MIN_PEAK_MARGIN = 0.12  # the margin that verifies a fit
MIN_SQUARED_PEAK_MARGIN = 0.075  # for r^2 against a template, which is a different brain
MIN_HEAD_PEAK_MARGIN = 0.05  # for a whole head, much of which EPI lacks; incorrect fits reached 0.013
SCALE_RANGE = (0.7, 1.35)
MIN_COVERAGE = 0.15
MIN_CORRELATION = 0.17  # fits to noise and to other species' heads reach 0.11 to 0.16
MIN_REORIENTATION_RATIO = 1.1  # the orientation ratio that overrides the header's axis labels
MIN_BORDERLINE_RATIO = 1.8  # the orientation ratio that accepts a borderline margin as unverified
BORDERLINE_MARGIN_FRACTION = 0.75


@dataclass(frozen=True)
class RegistrationMetrics:
    """The quality metrics of a linear fit.

    `orientation_ratio` is its weighted score divided by that of the next best orientation, or None if no
    other was searched. `reoriented` is true if the fit contradicts the header's axis labels.
    """

    score: float
    squared: bool
    margin: float
    required_margin: float
    coverage: float
    scales: tuple[float, ...]
    reoriented: bool = False
    orientation_ratio: float | None = None

    @property
    def has_sharp_peak(self) -> bool:
        return self.margin >= self.required_margin


def compute_peak_margin(
    reference: RegistrationReference, moving: ImagePyramid, fit: AffineFit, squared: bool
) -> tuple[float, float]:
    """Return the score of `fit`, and its excess over the best of six axis shifts by `PROBE_SHIFT` u."""

    def compute_score(shift: np.ndarray) -> float:
        shifted = fit.transform @ make_translation(PROBE_SHIFT * reference.unit * shift)
        correlation = BlockCorrelation(reference, moving, shifted, 1, squared)
        return correlation(shifted @ make_translation(reference.centre))[0]

    peak = compute_score(np.zeros(3))
    return peak, peak - max(map(compute_score, [*np.eye(3), *-np.eye(3)]))


def classify_fit(metrics: RegistrationMetrics, verifiable: bool) -> tuple[Verdict, str]:
    """Return a verdict and its reason. If not `verifiable`, even a correct fit may lack a sharp peak."""
    min_scale = min(metrics.scales)
    max_scale = max(metrics.scales)
    orientation_ratio = metrics.orientation_ratio or 0.0
    margin_text = f"peak margin {metrics.margin:.3f}, where {metrics.required_margin} verifies a fit"
    if metrics.coverage < MIN_COVERAGE:
        return "failed", f"only {metrics.coverage:.0%} of the brain lies in the field of view"
    if min_scale < SCALE_RANGE[0] or max_scale > SCALE_RANGE[1]:
        return "failed", (
            f"the brain came out {min_scale:.2f} to {max_scale:.2f} times the template's size: "
            "check the species, the template and the voxel sizes"
        )
    if metrics.has_sharp_peak:
        return "passed", margin_text
    is_borderline = (
        metrics.margin >= BORDERLINE_MARGIN_FRACTION * metrics.required_margin
        and orientation_ratio >= MIN_BORDERLINE_RATIO
    )
    if metrics.score < MIN_CORRELATION or (verifiable and not is_borderline):
        return (
            "failed",
            f"the images do not match ({margin_text}): check the species, the template and the image",
        )
    if metrics.reoriented and orientation_ratio < MIN_REORIENTATION_RATIO:
        return (
            "failed",
            f"no orientation fits clearly best ({margin_text}): check the species and the axis labels",
        )
    return "unverified", f"no check can confirm this fit ({margin_text}): look at the overlay"
