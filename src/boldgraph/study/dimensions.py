"""A study's approximate size, from a few of its files, for the rules' memory and time requests."""

from contextlib import suppress
from dataclasses import dataclass

import nibabel as nib
import numpy as np

from boldgraph.connectivity.surrogate import get_observation_count
from boldgraph.errors import InputError
from boldgraph.io.nifti import load_image
from boldgraph.study.model import Study
from boldgraph.study.readers.betas import read_betas
from boldgraph.study.readers.matrices import read_connectivity
from boldgraph.study.readers.series import read_signals

_SAMPLE_SIZE = 3  # scans


@dataclass(frozen=True)
class Dimensions:
    subject_count: int
    scan_count: int
    region_count: int
    volume_count: int  # of one scan

    @property
    def matrix_megabytes(self) -> float:
        """Size of one float32 connectivity matrix."""
        return 4e-6 * self.region_count**2

    @property
    def connectome_megabytes(self) -> float:
        """Size of one such matrix for each subject."""
        return self.subject_count * self.matrix_megabytes

    @property
    def series_megabytes(self) -> float:
        """Size of all ROI time series as float32."""
        return 4e-6 * self.scan_count * self.volume_count * self.region_count


def estimate_dimensions(study: Study) -> Dimensions:
    """Read the atlas and the largest scans. Unreadable files are left for their steps to report."""
    region_count = volume_count = 0
    with suppress(InputError):
        if study.entry == "betas":
            region_count = read_betas(study.root, [study.config.groups.column]).shape[1]
        elif study.config.atlas.image:
            labels = load_image(study.config.atlas.image, study.config.species).dataobj
            region_count = len(np.unique(np.asanyarray(labels)))
    for scan in sorted(study.scans, key=lambda scan: -scan.files[0].stat().st_size)[:_SAMPLE_SIZE]:
        with suppress(InputError, OSError, EOFError, nib.filebasedimages.ImageFileError):
            if study.entry == "series":
                series, _ = read_signals(scan.files[0], part=scan.metadata.get("Part"))
                volume_count, region_count = (
                    max(volume_count, len(series)),
                    max(region_count, series.shape[1]),
                )
            elif study.entry == "matrices":
                matrix = read_connectivity(scan.files[0], variable=scan.metadata.get("Part"))
                region_count = max(region_count, len(matrix))
                volume_count = get_observation_count(region_count)
            else:
                volume_count = max(volume_count, len(scan.files), *nib.load(scan.files[0]).shape[3:4])
    return Dimensions(len(study.participants), len(study.scans), region_count, volume_count)
