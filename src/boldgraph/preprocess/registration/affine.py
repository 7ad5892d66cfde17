"""Rigid and affine registration that maximises the mean correlation in small blocks.

A correlation over a few voxels is insensitive to a coil's bias field, and its square is insensitive to
contrast inversion.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.optimize import minimize

from boldgraph.imaging.grid import make_translation, transform_points
from boldgraph.preprocess.registration.block_correlation import (
    BLOCK_SIZE,
    VARIANCE_FLOOR,
    compute_block_correlation,
)
from boldgraph.preprocess.registration.pyramid import ImagePyramid, RegistrationReference
from boldgraph.preprocess.registration.volume import extract_rigid_transform

SHAPE_PRIOR = 0.5
EYE = np.eye(3)
_PAIRS = [np.outer(EYE[i], EYE[j]) for i, j in ((2, 1), (0, 2), (1, 0))]
ROTATION_GENERATORS = np.array([pair - pair.T for pair in _PAIRS])
STRETCH_BASES = {  # by degrees of freedom: a basis of the symmetric matrices that may be added
    6: np.zeros((0, 3, 3)),
    7: EYE[None],
    12: np.array([*map(np.diag, EYE), *(pair + pair.T for pair in _PAIRS)]),
}


@dataclass(frozen=True, eq=False)
class AffineFit:
    """A transform, its mean block correlation, and the fraction of the brain in the moving field of view."""

    transform: np.ndarray
    score: float
    coverage: float

    @property
    def weighted_score(self) -> float:
        """The score weighted by coverage, so that matching a small part of the brain does not rank first."""
        return self.score * np.sqrt(self.coverage)


class BlockCorrelation:
    """The similarity metric over the reference points that `transform` maps into the moving image."""

    def __init__(
        self,
        reference: RegistrationReference,
        moving: ImagePyramid,
        transform: np.ndarray,
        level: float,
        squared: bool,
    ) -> None:
        blocks = reference.get_blocks(level)
        to_voxels = moving.grid.inverse @ transform @ make_translation(reference.centre)
        in_view = moving.grid.contains_indices(transform_points(to_voxels, blocks.points.T))
        self.coverage = float(in_view.mean())
        point_indices = np.flatnonzero(
            in_view & (np.bincount(blocks.block_indices, in_view) >= BLOCK_SIZE**3 / 4)[blocks.block_indices]
        )
        starts = np.flatnonzero(np.diff(blocks.block_indices[point_indices], prepend=-1))
        sizes = np.diff(starts, append=len(point_indices))
        values = blocks.values[point_indices].astype(float)
        values -= np.repeat(np.add.reduceat(values, starts) / sizes, sizes)
        values /= np.repeat(np.sqrt(np.add.reduceat(values**2, starts) / sizes + VARIANCE_FLOOR), sizes)
        volume = moving.get_smoothed(level * reference.unit)
        self._inputs = blocks.points.take(point_indices, axis=0), values, starts + sizes, volume.data
        self._to_voxels = np.linalg.inv(volume.affine)
        self._squared = squared
        self._point_count = max(len(point_indices), 1)

    def __call__(self, centred: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the score and its gradient (3, 4) for `centred`, a transform about the brain's centre."""
        scratch, gradient = np.empty((BLOCK_SIZE**3, 4)), np.zeros((3, 4))
        total = compute_block_correlation(
            *self._inputs, self._to_voxels @ centred, self._squared, scratch, gradient
        )
        return total / self._point_count, self._to_voxels[:3, :3].T @ gradient / self._point_count


def refine_transform(
    reference: RegistrationReference,
    moving: ImagePyramid,
    start: np.ndarray,
    level: float,
    degrees_of_freedom: int,
    squared: bool,
    iterations: int = 20,
) -> AffineFit:
    """Maximise the score locally from `start`, with 6, 7 or 12 `degrees_of_freedom`.

    The linear part is a rotation (Cayley parameters) times a symmetric S. With m = trace(S) / 3, the score is
    reduced by SHAPE_PRIOR (|S - m I|^2 + (m - 1)^2). A unit change of a parameter moves the brain by one
    cell.
    """
    compute_score = BlockCorrelation(reference, moving, start, level, squared)
    cell_size = level * reference.unit
    generators = ROTATION_GENERATORS * cell_size / reference.radius / 2
    stretches = STRETCH_BASES[degrees_of_freedom] * cell_size / reference.radius
    generators, stretches = generators.reshape(-1, 9), stretches.reshape(-1, 9)
    initial_rotation = extract_rigid_transform(start, reference.centre)[:3, :3]
    initial_stretch = initial_rotation.T @ start[:3, :3]
    initial_centre = apply_affine(start, reference.centre)

    def decompose_parameters(parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        cayley = np.linalg.inv(EYE - (parameters[3:6] @ generators).reshape(3, 3))
        rotation = initial_rotation @ (2 * cayley - EYE)
        stretch = initial_stretch + (parameters[6:] @ stretches).reshape(3, 3)
        centred = from_matvec(rotation @ stretch, initial_centre + cell_size * parameters[:3])
        return centred, cayley, rotation, stretch

    def compute_cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        centred, cayley, rotation, stretch = decompose_parameters(parameters)
        score, score_gradient = compute_score(centred)
        scale = np.trace(stretch) / 3
        shear = stretch - scale * EYE
        rotation_gradient = 2 * cayley.T @ initial_rotation.T @ score_gradient[:, :3] @ stretch @ cayley.T
        stretch_gradient = rotation.T @ score_gradient[:, :3] - 2 * SHAPE_PRIOR * (
            shear + (scale - 1) / 3 * EYE
        )
        gradient = np.concatenate(
            [
                cell_size * score_gradient[:, 3],
                generators @ rotation_gradient.ravel(),
                stretches @ stretch_gradient.ravel(),
            ]
        )
        return SHAPE_PRIOR * ((shear**2).sum() + (scale - 1) ** 2) - score, -gradient

    options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-5}
    result = minimize(
        compute_cost,
        np.zeros(degrees_of_freedom),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-4, 4)] * degrees_of_freedom,
        options=options,
    )
    return AffineFit(
        decompose_parameters(result.x)[0] @ make_translation(-reference.centre),
        -float(result.fun),
        compute_score.coverage,
    )
