"""Template preparation: the brain mask, its signed distance map, and an image for each contrast."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from boldgraph.errors import InputError
from boldgraph.imaging.grid import Grid, make_translation
from boldgraph.preprocess.registration.pyramid import RegistrationReference
from boldgraph.preprocess.registration.volume import ImageVolume

UNITS_PER_BRAIN = 60  # u = the cube root of the brain's volume / UNITS_PER_BRAIN
RIM_WIDTH = 2.0  # u
DISTANCE_MARGIN = 12  # u around the brain in the distance map
MAPPING_MARGIN = 6  # u around the brain in a mapping's grid
BRAIN_VOLUME_RANGES = {"human": (3e5, 2.6e6), "rat": (600.0, 3600.0), "mouse": (150.0, 900.0)}  # mm^3


@dataclass(frozen=True, eq=False)
class Template:
    """A prepared template. `image` and `mask` share a grid; `distance` is in mm, negative inside the brain.

    `t2` is set if `image` is known to be T1-weighted: the same brain with the contrast of T2w and EPI.
    """

    image: ImageVolume
    mask: ImageVolume
    distance: ImageVolume
    t2: ImageVolume | None = None

    @classmethod
    def from_image(cls, image: ImageVolume, mask: ImageVolume | None = None) -> Template:
        """Build a template from `image` and its brain `mask`. Without one, `image` must be brain-only."""
        brain = compute_brain_mask(image) if mask is None else _resample_mask(mask, image.grid)
        if not (image.data[brain] > 0).any():
            raise InputError("template.mask covers none of it. Give a mask in the template's space.")
        unit = compute_length_unit(brain, image.grid)
        if unit > 3 * image.grid.spacing.min():  # finer than any pyramid level
            fine_mask, image = (
                ImageVolume(brain.astype(np.float32), image.affine),
                image.smooth_and_downsample(unit / 2),
            )
            brain = fine_mask.resample_to_grid(image.grid) > 0.5
        image = ImageVolume(image.data * ndimage.binary_dilation(brain), image.affine)
        mask = ImageVolume(brain.astype(np.float32), image.affine)
        return cls(image, mask, compute_signed_distance(mask, unit, DISTANCE_MARGIN * unit))

    @property
    def unit(self) -> float:
        """The length unit u, in mm."""
        return compute_length_unit(self.mask.data, self.mask.grid)

    @property
    def grid(self) -> Grid:
        """The axis-aligned grid of spacing u around the brain, with a margin for the smoothing kernel."""
        shape, inset = np.array(self.distance.data.shape), DISTANCE_MARGIN - MAPPING_MARGIN
        return Grid(
            tuple((shape - 2 * inset).tolist()), self.distance.affine @ make_translation(np.full(3, inset))
        )

    def resample_tissue_map(self, tissue: ImageVolume) -> ImageVolume:
        """Return the map or mask `tissue`, of any scale, as fractions from 0 to 1 on the template's grid."""
        values = tissue.resample_to_grid(self.image.grid, clamp=False) * self.mask.data
        if values.max() <= 0:
            raise InputError("it covers none of the brain. Give a map in the template's space.")
        return ImageVolume(np.maximum(values, 0) / tissue.data.max(), self.image.affine)

    def make_reference(self, contrast: str) -> RegistrationReference:
        """Return the fixed image for registering a scan whose `contrast` is T1w, T2w or bold."""
        image = self.image if self.t2 is None or contrast == "T1w" else self.t2
        return RegistrationReference(image, self.distance, self.unit, RIM_WIDTH)

    def check_species(self, species: str) -> None:
        """Raise InputError if the brain volume is outside the range for `species`."""
        volume, (min_volume, max_volume) = (UNITS_PER_BRAIN * self.unit) ** 3, BRAIN_VOLUME_RANGES[species]
        if not min_volume <= volume <= max_volume:
            raise InputError(
                f"its brain has {volume / 1000:.4g} ml, but a {species}'s has {min_volume / 1000:g} to "
                f"{max_volume / 1000:g} ml. Set species, or template.image to a template of that species; "
                "one that shows the whole head also needs template.mask."
            )


def compute_length_unit(brain: np.ndarray, grid: Grid) -> float:
    """Return the length unit u in mm for the mask `brain` on `grid`."""
    return float(np.cbrt(np.count_nonzero(brain) * grid.voxel_volume)) / UNITS_PER_BRAIN


def compute_brain_mask(image: ImageVolume) -> np.ndarray:
    """Return the largest bright connected component of the brain-only `image`, with holes filled."""
    bright = image.data[image.data > max(image.data.mean(), 0)]
    if bright.size == 0:
        raise InputError("it is blank. Give an image of the brain.")
    components, _ = ndimage.label(image.data > 0.3 * np.median(bright))
    return ndimage.binary_fill_holes(components == np.bincount(components.ravel())[1:].argmax() + 1)


def compute_signed_distance(mask: ImageVolume, spacing: float, margin: float) -> ImageVolume:
    """Return the distance (mm) to the surface of `mask`, negative inside, on a grid padded by `margin` mm."""
    grid = Grid.from_points(apply_affine(mask.affine, np.argwhere(mask.data)), spacing, margin)
    inside = mask.resample_to_grid(grid, clamp=False) > 0.5
    cells = np.where(
        inside, 0.5 - ndimage.distance_transform_edt(inside), ndimage.distance_transform_edt(~inside) - 0.5
    )
    return ImageVolume((spacing * cells).astype(np.float32), grid.affine)


def _resample_mask(mask: ImageVolume, grid: Grid) -> np.ndarray:
    inside = mask.data > min(0.5, mask.data.max() / 2)
    return ImageVolume(inside.astype(np.float32), mask.affine).resample_to_grid(grid, clamp=False) > 0.5
