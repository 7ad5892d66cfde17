"""Run the image steps' input checks without their computations, for `boldgraph check`."""

import tempfile
from pathlib import Path

import numpy as np

from boldgraph.config.models import Config
from boldgraph.imaging.run import BoldRun
from boldgraph.interfaces.field_maps import read_field_map
from boldgraph.interfaces.registration_files import prefix_errors, read_template, write_template
from boldgraph.io.nifti import load_image
from boldgraph.preprocess.motion.slice_timing import compute_slice_shifts
from boldgraph.preprocess.motion.steady_state import count_non_steady
from boldgraph.preprocess.registration.atlas import check_overlap, convert_to_labels
from boldgraph.study.layouts.sidecars import get_usable_slice_times
from boldgraph.study.model import Scan


def validate_references(config: Config) -> None:
    """Raise the InputError that the steps `template` and `atlas` would raise for their images."""
    with tempfile.TemporaryDirectory() as directory:
        write_template(
            Path(directory), {role: path for role, path in config.template if path}, config.species
        )
        template = read_template(Path(directory))
    if config.atlas.image:
        image = load_image(config.atlas.image, config.species)
        with prefix_errors(f"The atlas {config.atlas.image}"):
            check_overlap(convert_to_labels(np.asanyarray(image.dataobj)), image.affine, template)


def validate_raw_scan(scan: Scan, run: BoldRun, config: Config) -> None:
    """Raise the InputError that the step `realign` would raise for the sidecars of `scan`."""
    sidecar = scan.metadata
    codes = (sidecar.get(f"{kind}EncodingDirection") for kind in ("Slice", "Phase"))
    slice_direction, phase_direction = (run.parse_direction(code) if code else None for code in codes)
    if config.realign.non_steady != "auto":
        count_non_steady(run, run.volume_count, config.realign.non_steady)
    if (slice_times := get_usable_slice_times(sidecar.get("SliceTiming"))) and run.repetition_time:
        slice_count = run.grid.shape[(slice_direction or run.slice_direction).axis]
        compute_slice_shifts(slice_times, run.repetition_time, slice_count)
    if field_map := scan.field_map:
        files = {role: str(path) for role, path in field_map.files.items()}
        readout_time = sidecar.get("TotalReadoutTime")
        read_field_map(files, field_map.metadata, config.species, run.grid, phase_direction, readout_time)
