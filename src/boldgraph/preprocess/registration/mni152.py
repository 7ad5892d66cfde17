"""The default human template: ICBM 152 (2009a, symmetric; Fonov et al. 2011), as nilearn ships it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np

from boldgraph.imaging.smoothing import apply_separable_filter, make_gaussian_matrix
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume

T2_GREY, T2_WHITE = 0.8, 0.62  # intensities relative to CSF


@dataclass(frozen=True, eq=False)
class Mni152:
    """The template at 2 mm, and each tissue's fraction per voxel. `csf` excludes the brain's surface."""

    template: Template
    grey: ImageVolume
    white: ImageVolume
    csf: ImageVolume


def load_mni152(files: Mapping[str, Path], mask: ImageVolume | None = None) -> Mni152:
    """Prepare the template from `files`, with the roles t1, gm and wm. `mask` overrides its brain mask."""

    t1, grey, white = (_load_downsampled(files[role]) for role in ("t1", "gm", "wm"))
    template = Template.from_image(t1, mask)
    csf = np.clip(template.mask.data - grey.data - white.data, 0, 1)
    # Near the surface, the remainder after grey and white matter is partly skull, which is dark.
    depth = -template.distance.resample_to_grid(t1.grid)
    csf_intensity = np.interp(depth, (2, 8), (0.5, 1)).astype(np.float32)
    t2 = (T2_GREY * grey.data + T2_WHITE * white.data + csf_intensity * csf) * template.mask.data
    return Mni152(
        replace(template, t2=ImageVolume(t2, t1.affine)),
        grey,
        white,
        ImageVolume(csf * (depth > 8), t1.affine),
    )


def _load_downsampled(path: Path) -> ImageVolume:
    """Load a 1 mm image at 2 mm, scaled to 0..1. Importing nilearn's loader is slower than registering."""
    full_resolution = ImageVolume.from_image(nib.load(path))
    downsampling = [make_gaussian_matrix(n, 0.6, np.arange(0, n, 2)) for n in full_resolution.data.shape]
    return ImageVolume(
        apply_separable_filter(full_resolution.data, downsampling) / full_resolution.data.max(),
        full_resolution.affine @ np.diag([2, 2, 2, 1]),
    )
