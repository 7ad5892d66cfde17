"""SimpleITK, dipy and niimath, tuned for whole-head images and a brain-only template."""

import json
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from dipy.align import VerbosityLevels
from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
from dipy.align.metrics import CCMetric
from nibabel.affines import from_matvec

from benchmarks._scan_steps import run_niimath
from boldgraph.imaging.grid import make_translation
from boldgraph.preprocess.registration.mapping import DisplacementField, SpatialMapping
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume

sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)


def normalise_with_itk(image: ImageVolume, template: Template) -> SpatialMapping:
    """Register by mutual information in a dilated brain mask (similarity, then affine), then by masked SyN.

    Without the masks, the affine fits the scalp and SyN deforms the skull.
    """
    unit, grid = template.unit, template.grid
    fixed = ImageVolume(template.image.smooth_and_downsample(unit / 2).resample_to_grid(grid), grid.affine)
    image = image.smooth_and_downsample(unit / 2)  # spares ITK the smoothing of fine voxels, as it spares us
    distance = template.distance.resample_to_grid(grid) / unit
    mask = ImageVolume((distance < 2).astype(np.float32), grid.affine)
    similarity = _fit_transform(
        fixed, image, _initialise_transform(fixed, image, sitk.Similarity3DTransform()), mask
    )
    start = sitk.AffineTransform(similarity.GetMatrix(), similarity.GetTranslation(), similarity.GetCenter())
    transform = _convert_to_matrix(_fit_transform(fixed, image, start, mask))

    moving = image.resample_to_grid(grid, transform) * np.clip(1.5 - distance, 0, 1)
    syn = SymmetricDiffeomorphicRegistration(CCMetric(3, radius=3), level_iters=[40, 20, 3])
    syn.verbosity = VerbosityLevels.NONE
    cells = syn.optimize(fixed.data, moving).get_forward_field()
    return SpatialMapping(
        transform, DisplacementField(np.ascontiguousarray(unit * np.moveaxis(cells, -1, 0)), grid.affine)
    )


def coregister_with_itk(mean: ImageVolume, anatomy: ImageVolume) -> np.ndarray:
    """Return the rigid transform from `anatomy` to `mean`, by mutual information over the head."""
    anatomy = anatomy.smooth_and_downsample(1.0)
    return _convert_to_matrix(
        _fit_transform(anatomy, mean, _initialise_transform(anatomy, mean, sitk.Euler3DTransform()))
    )


def normalise_with_niimath(image: ImageVolume, template: Template) -> SpatialMapping:
    """Run niimath's fast affine registration (it has no rigid one) with its cheapest cost and reslicing."""
    with tempfile.TemporaryDirectory() as directory:
        base, source, matrix, out = (Path(directory, name) for name in ("a.nii", "b.nii", "m.json", "c.nii"))
        template.image.to_image().to_filename(base)
        image.to_image().to_filename(source)
        run_niimath(source, "-allineate", base, "-cost", "fastcr", "-final", "NN", "-savemat", matrix, out)
        transform = np.array(json.loads(matrix.read_text())["fixed_to_moving"])
    return SpatialMapping(transform, DisplacementField(np.zeros((3, 2, 2, 2), np.float32), np.eye(4)))


def _convert_to_itk(volume: ImageVolume) -> sitk.Image:
    """Convert `volume` without flipping to LPS: both images share the convention, so it has no effect."""
    image, spacing = sitk.GetImageFromArray(volume.data.T), volume.grid.spacing
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    image.SetDirection((volume.affine[:3, :3] / spacing).ravel().tolist())
    return image


def _initialise_transform(
    fixed: ImageVolume, moving: ImageVolume, transform: sitk.Transform
) -> sitk.Transform:
    by_mass = sitk.CenteredTransformInitializerFilter.MOMENTS
    return sitk.CenteredTransformInitializer(
        _convert_to_itk(fixed), _convert_to_itk(moving), transform, by_mass
    )


def _fit_transform(
    fixed: ImageVolume, moving: ImageVolume, transform: sitk.Transform, mask: ImageVolume | None = None
) -> sitk.Transform:
    cell = float(fixed.grid.spacing.min())
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([0.8, 0.2, 0.05], seed=1)
    if mask is not None:
        method.SetMetricFixedMask(sitk.Cast(_convert_to_itk(mask), sitk.sitkUInt8))
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(cell, cell / 500, 200, 0.7, 1e-12)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2 * cell, cell, 0])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(_convert_to_itk(fixed), _convert_to_itk(moving))
    return transform


def _convert_to_matrix(transform: sitk.Transform) -> np.ndarray:
    centre = np.array(transform.GetCenter())
    linear = np.reshape(transform.GetMatrix(), (3, 3))
    return from_matvec(linear, centre + transform.GetTranslation()) @ make_translation(-centre)
