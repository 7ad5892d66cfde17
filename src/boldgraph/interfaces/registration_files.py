"""Read and write the intermediate files of registration: the prepared template and the mappings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np

from boldgraph.errors import InputError
from boldgraph.io.nifti import load_image, save_image
from boldgraph.preprocess.registration import mapping
from boldgraph.preprocess.registration.mni152 import load_mni152
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.study.bundled_template import find_bundled_template

TEMPLATE_ROLES = ("image", "mask", "white_matter", "csf")


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, which names a file, to an InputError from code that handles only arrays."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{prefix}: {error}") from error


def write_template(
    directory: Path, files: Mapping[str, Path], species: str, bundled_files: Mapping[str, Path] | None = None
) -> list[str]:
    """Prepare the template in `directory`, and return the notes on the input headers.

    `files` has the roles in `TEMPLATE_ROLES`. Without the role `image`, the template is MNI152, read from
    `bundled_files` or, if that is None, from the installed nilearn.
    """
    images = {role: load_image(path, species) for role, path in files.items()}
    volumes = {role: ImageVolume.from_image(image) for role, image in images.items()}
    tissues = {}
    with prefix_errors(f"The template {files.get('image', 'MNI152, which is the default')}"):
        if "image" in volumes:
            template = Template.from_image(volumes["image"], volumes.get("mask"))
        else:
            mni_files = find_bundled_template() if bundled_files is None else bundled_files
            mni = load_mni152(mni_files, volumes.get("mask"))
            template, tissues = mni.template, {"wm": mni.white, "csf": mni.csf}
        template.check_species(species)
    for name, role in (("wm", "white_matter"), ("csf", "csf")):
        if role in volumes:
            with prefix_errors(f"The tissue map {files[role]}"):
                tissues[name] = template.resample_tissue_map(volumes[role])

    outputs = {"template": template.image, "distance": template.distance, "t2": template.t2} | tissues
    for name, volume in outputs.items():
        if volume is not None:
            save_image(directory / f"{name}.nii.gz", volume.to_image())
    save_image(directory / "mask.nii.gz", template.mask.to_image(np.uint8))
    return [note for image in images.values() for note in image.extra["notes"]]


def read_template(directory: Path) -> Template:
    paths = [directory / f"{name}.nii.gz" for name in ("template", "mask", "distance", "t2")]
    image, mask, distance, *t2 = (ImageVolume.from_image(load_image(path)) for path in paths if path.exists())
    return Template(image, mask, distance, *t2)


def write_normalisation(path: Path, spatial_mapping: mapping.SpatialMapping) -> None:
    np.savez(
        path,
        transform=spatial_mapping.transform,
        field=spatial_mapping.field.vectors,
        field_affine=spatial_mapping.field.affine,
    )


def read_normalisation(path: Path) -> mapping.SpatialMapping:
    with np.load(path) as arrays:
        return mapping.SpatialMapping(
            arrays["transform"], mapping.DisplacementField(arrays["field"], arrays["field_affine"])
        )


def write_positions(path: Path, spatial_mapping: mapping.SpatialMapping, template: Template) -> None:
    """Write an (X, Y, Z, 3) image in template space of each point's world position (mm) in the scan."""
    grid = template.grid
    save_image(path, nib.Nifti1Image(np.moveaxis(spatial_mapping.get_positions(grid), 0, -1), grid.affine))
