import json

import nibabel as nib
import numpy as np
import pytest

from boldgraph.config.loading import resolve_config
from boldgraph.study.discover import load_study


@pytest.fixture
def write_file(tmp_path):
    """Write a file under tmp_path: text, bytes or a dict as JSON. An image's name gets a small image."""

    def write_file(name, content=None, volumes=6, voxel=30.0, step=2.0, unit="sec"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            shape = (6, 6, 5, volumes) if volumes > 1 else (6, 6, 5)
            image = nib.Nifti1Image(np.ones(shape, np.int16), np.diag([voxel, voxel, voxel, 1]))
            image.header.set_zooms((voxel, voxel, voxel, step)[: len(shape)])
            image.header.set_xyzt_units("mm", unit)
            nib.save(image, path)
        else:
            text = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write_file


@pytest.fixture
def load_test_study(tmp_path, write_file):
    """Load the study in tmp_path/study, with an atlas and a template at hand."""
    image = write_file("references/atlas.nii.gz", volumes=1)

    def load_test_study(settings=None, root="study"):
        references = {"atlas": {"image": image}, "template": {"image": image}}
        return load_study(resolve_config(references, settings or {}, {"input": tmp_path / root}))

    return load_test_study


@pytest.fixture
def write_series_study(write_file):
    """A directory of region series for these file names, and its participants table."""

    def write_series_study(names, table, table_name="participants.tsv"):
        for name in names:
            write_file(f"study/timeseries/{name}.tsv", "A\tB\n1.5\t2\n2.5\t1\n0.5\t3\n")
        write_file(f"study/{table_name}", table)

    return write_series_study
