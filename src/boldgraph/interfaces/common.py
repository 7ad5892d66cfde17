"""Input specifications shared by the image interfaces, and the file format of a run's corrections."""

from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np
from nipype.interfaces.base import BaseInterfaceInputSpec, InputMultiObject, traits

from boldgraph.config.types import Species
from boldgraph.interfaces.input_file import InputFile
from boldgraph.preprocess.motion.correction import RunCorrection


class SpeciesInputSpec(BaseInterfaceInputSpec):
    species = traits.Enum(*get_args(Species), usedefault=True, desc="corrects rodents' tenfold voxel sizes")


class RunInputSpec(SpeciesInputSpec):
    in_files = InputMultiObject(InputFile(), mandatory=True, desc="a 4D image, or 3D images in order")
    repetition_time = traits.Float(desc="seconds; by default the header's")


def save_correction(path: Path, correction: RunCorrection) -> None:
    np.savez(path, **{name: value for name, value in vars(correction).items() if value is not None})


def load_correction(path: str) -> RunCorrection:
    with np.load(path) as stored:
        arrays = {field.name: stored[field.name] for field in fields(RunCorrection) if field.name in stored}
    return RunCorrection(**{name: array if array.ndim else array.item() for name, array in arrays.items()})
