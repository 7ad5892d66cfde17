"""Inspect the files that discovery does not read: time series, matrices, events, confounds and images."""

import math
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from boldgraph.common import limits
from boldgraph.common.diagnostics import Diagnostics
from boldgraph.errors import InputError
from boldgraph.interfaces.validation import validate_raw_scan, validate_references
from boldgraph.io import nifti
from boldgraph.preprocess.event_units import check_event_units
from boldgraph.preprocess.extraction.confounds import validate_confounds
from boldgraph.preprocess.registration.atlas import convert_to_labels, number_regions
from boldgraph.preprocess.registration.label_check import check_label_table
from boldgraph.quality.inclusion import CohortSelection, InclusionPolicy, select_cohort
from boldgraph.quality.scans import QualityLimits, ScanRecord
from boldgraph.study.matrix_scales import infer_scales
from boldgraph.study.model import Scan, Study, raise_scan_errors
from boldgraph.study.readers.betas import read_betas
from boldgraph.study.readers.censoring import attach_motion
from boldgraph.study.readers.confounds import read_confounds
from boldgraph.study.readers.events import read_events
from boldgraph.study.readers.labels import read_labels
from boldgraph.study.readers.matrices import read_connectivity
from boldgraph.study.readers.networks import find_networks
from boldgraph.study.readers.priors import read_prior_edges
from boldgraph.study.readers.series import read_signals
from boldgraph.study.readers.subject_table import get_descriptive_columns


@dataclass
class StudyContents:
    regions: list[str] = field(default_factory=list)
    volume_counts: dict[str, int] = field(default_factory=dict)  # by scan
    trial_types: set[str] = field(default_factory=set)
    scan_errors: dict[str, str] = field(default_factory=dict)  # scan -> why a run would exclude it


def inspect_study(study: Study, diagnostics: Diagnostics) -> StudyContents:
    """Read the files of `study`. Study-wide errors go to `diagnostics`; per-scan errors are returned."""
    contents, config = StudyContents(), study.config
    with diagnostics.collect_errors():
        contents.regions = _read_atlas_regions(study, diagnostics)
    if study.entry in ("raw", "preprocessed") and not diagnostics.problems:
        with diagnostics.collect_errors():
            validate_references(config)
    for path in _filter_existing(*dict(config.template).values()):
        with diagnostics.collect_errors():
            nifti.load_image(path, config.species)
    if study.entry == "betas":
        with diagnostics.collect_errors():
            contents.regions = list(read_betas(study.root, get_descriptive_columns(config)))
    records, labels = [], next(iter(_filter_existing(config.atlas.labels)), None)
    read_events_cached = cache(read_events)  # one file may serve every scan
    for scan in study.scans:
        if not all(path.is_file() for path in scan.files):  # discovery has reported it
            continue
        try:
            raise_scan_errors(scan.errors)
            if study.entry == "series":
                series, _ = read_signals(scan.files[0], labels=labels, part=scan.metadata.get("Part"))
                if scan.is_denoised:
                    series, _ = attach_motion(series, scan.confounds, scan.outliers, 0.0)
                contents.volume_counts[scan.name] = len(series)
                records.append(_build_region_record(scan, series))
            elif study.entry == "matrices":
                matrix = read_connectivity(scan.files[0], labels, scan.metadata.get("Part"))
                values = matrix.to_numpy(np.float32)
                records.append(ScanRecord(scan.name, scan.participant, regions=list(matrix), matrix=values))
            else:
                contents.volume_counts[scan.name] = _count_volumes(scan, study, diagnostics)
            if scan.confounds and not scan.is_denoised:
                validate_confounds(read_confounds(scan.confounds), contents.volume_counts[scan.name])
            if scan.events and (study.entry != "series" or config.glm.contrast):
                events = read_events_cached(scan.events)
                contents.trial_types.update(events["trial_type"])
                if seconds := scan.metadata.get("RepetitionTime"):
                    volume_count = contents.volume_counts[scan.name] + scan.dropped_volumes
                    for note in check_event_units(events, volume_count, seconds):
                        diagnostics.add_note(note)
        except InputError as error:
            contents.scan_errors[scan.name] = str(error)
    if records and study.participants:
        selection = _select_scans(study, records, contents.scan_errors)
        contents.regions = selection.regions
        with diagnostics.collect_errors():
            for note in infer_scales(selection.included_matrices, config.matrices.scale).notes:
                diagnostics.add_note(note)
    if contents.regions and not diagnostics.problems:  # discovery knew fewer of the names
        for path in _filter_existing(config.dag.priors if "dag" in config.analyses else None):
            with diagnostics.collect_errors():
                read_prior_edges(path, contents.regions)
        with diagnostics.collect_errors():
            if "statistics" in config.analyses:
                find_networks(contents.regions, config.atlas.networks, labels)
    return contents


def _filter_existing(*paths: Path | None) -> list[Path]:
    """Return the `paths` that are files; discovery has reported the others."""
    return [path for path in paths if path and path.is_file()]


def _read_atlas_regions(study: Study, diagnostics: Diagnostics) -> list[str]:
    """Return the region names of the atlas, as a run assigns them."""
    atlas = study.config.atlas
    table = next(iter(_filter_existing(atlas.labels)), None)
    if atlas.image is None or not atlas.image.is_file():
        return list(read_labels(table).values()) if table else []
    image = nifti.load_image(atlas.image, study.config.species)
    try:
        labels = convert_to_labels(np.asanyarray(image.dataobj))
        values = np.unique(labels[labels > 0]).tolist()
        if len(values) > limits.MAX_REGIONS:
            raise InputError(
                f"it has {len(values):,} labels; an atlas may have {limits.MAX_REGIONS:,} regions."
            )
        names = read_labels(table, values) if table else None
        regions = number_regions(labels, image.affine, names)[1]
        notes = check_label_table(regions, names)
    except InputError as error:
        raise InputError(f"The atlas {atlas.image}: {error}") from None
    for note in notes:
        diagnostics.add_note(note)
    return regions["region"].tolist()


def _count_volumes(scan: Scan, study: Study, diagnostics: Diagnostics) -> int:
    species, seconds = study.config.species, scan.metadata.get("RepetitionTime")
    auxiliary_images = [
        *([scan.anatomy.image] if scan.anatomy else []),
        *(scan.field_map.files.values() if scan.field_map else []),
    ]
    for path in auxiliary_images:
        if _may_be_truncated(path):
            nifti.open_run(path, species).compute_mean()
    if study.entry == "contrasts":
        run = nifti.open_run(scan.files, species)
    else:  # discovery has reported a missing repetition time
        run = nifti.open_bold(scan.files, species, seconds or 1.0)
    if any(map(_may_be_truncated, scan.files)):
        run.compute_mean()
    if study.entry == "raw":
        validate_raw_scan(scan, run, study.config)
    for note in run.notes:
        diagnostics.add_note(note.replace(scan.files[0].name, "A scan"))
    return run.volume_count


def _may_be_truncated(path: Path) -> bool:
    """Return whether the file size, or the size in the gzip trailer, disagrees with the header."""
    nifti.open_run(path)
    proxy = nib.load(path).dataobj
    expected = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
    if path.suffix.lower() != ".gz":
        return path.stat().st_size < expected
    with path.open("rb") as file:
        file.seek(-4, 2)
        return int.from_bytes(file.read(), "little") != expected % 2**32


def _build_region_record(scan: Scan, series: pd.DataFrame) -> ScanRecord:
    """Return a record of the regions in `series` that have variance, without their data."""
    has_variance = (series.max() > series.min()).to_numpy()
    return ScanRecord(
        scan.name, scan.participant, regions=list(series), series=np.where(has_variance, 0.0, np.nan)[None]
    )


def _select_scans(study: Study, records: list[ScanRecord], scan_errors: dict[str, str]) -> CohortSelection:
    """Match the regions of `records`, and add the scans excluded for their regions to `scan_errors`."""
    quality = study.config.quality
    excluded_ids = {
        *scan_errors,
        *quality.exclude,
        *(participant.id for participant in study.participants if participant.excluded),
    }
    records = [scan for scan in records if excluded_ids.isdisjoint((scan.name, scan.participant))]
    selection = select_cohort(
        list(study.participants),
        records,
        InclusionPolicy(QualityLimits.from_options(quality.model_dump()), quality.include),
        [],
    )
    scan_errors |= {scan.name: scan.reason for scan in records if scan.reason}
    return selection
