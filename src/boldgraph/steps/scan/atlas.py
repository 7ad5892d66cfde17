"""Number the atlas's regions, name them by label value, and check their overlap with the template."""

import nibabel as nib
import numpy as np

from boldgraph.common import limits
from boldgraph.config.types import Species
from boldgraph.errors import InputError
from boldgraph.interfaces.registration_files import prefix_errors, read_template
from boldgraph.io.nifti import load_image, save_image
from boldgraph.io.tsv import write_table
from boldgraph.preprocess.registration.atlas import check_overlap, convert_to_labels, number_regions
from boldgraph.preprocess.registration.label_check import check_label_table
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.study.readers.labels import read_labels


class Settings(StepSettings):
    species: Species


def run_step(context: TaskContext[Settings]) -> None:
    image = load_image(context.inputs["image"], context.settings.species)
    error_prefix = f"The atlas {context.inputs['image']}"
    with prefix_errors(error_prefix):
        labels = convert_to_labels(np.asanyarray(image.dataobj))
        label_values = np.unique(labels[labels > 0]).tolist()
        if len(label_values) > limits.MAX_REGIONS:
            raise InputError(
                f"it has {len(label_values):,} labels, and the limit is {limits.MAX_REGIONS:,}. "
                "Give a coarser atlas."
            )
    names = read_labels(context.inputs["labels"], label_values) if "labels" in context.inputs else None
    with prefix_errors(error_prefix):
        if "template" in context.inputs:
            check_overlap(labels, image.affine, read_template(context.inputs["template"]))
        numbered_labels, regions = number_regions(labels, image.affine, names)
        label_notes = check_label_table(regions, names)
    save_image(context.prepare_output("atlas"), nib.Nifti1Image(numbered_labels, image.affine))
    write_table(context.prepare_output("regions"), regions)
    context.scan_metadata["notes"] = [*image.extra["notes"], *label_notes]
