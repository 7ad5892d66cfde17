"""Read confounds from fMRIPrep, XCP-D, RABIES, SPM, FSL or AFNI, under fMRIPrep's names."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from boldgraph.common.text import normalize_key, normalize_text
from boldgraph.errors import InputError
from boldgraph.io.files import read_json, split_name
from boldgraph.io.tables.matrix import convert_to_matrix, read_numeric_table
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS

TRANSLATIONS, ROTATIONS = MOTION_COLUMNS[:3], MOTION_COLUMNS[3:]
SIGNALS = ["framewise_displacement", "dvars", "std_dvars", "global_signal", "white_matter", "csf"]

MAX_ROTATION_STEP = 0.004  # radians per volume and axis: alone, a human's mean FD of 0.6 mm
MIN_RABIES_STEP_RATIO = 1.5

# 3dvolreg's columns: degrees about the I-S, R-L and A-P axes, then mm towards superior, left and posterior.
_AFNI_MOTION = {
    **{"roll": "rot_z", "pitch": "rot_x", "yaw": "rot_y"},
    **{"ds": "trans_z", "dl": "trans_x", "dp": "trans_y"},
}
_DEGREES = re.compile(r"[(\[]\s*(deg|°)", re.IGNORECASE)
_COMPONENT_PREFIXES = {"combined": "a", "csf": "c", "wm": "w"}
_RABIES_MOTION = ["mov1", "mov2", "mov3", "rot1", "rot2", "rot3"]
_STANDARD_NAMES = {
    **{normalize_key(name): name for name in MOTION_COLUMNS + SIGNALS},
    **dict(zip(["x", "y", "z", "pitch", "roll", "yaw"], MOTION_COLUMNS, strict=True)),  # early fMRIPrep, SPM
    **dict(zip(_RABIES_MOTION, MOTION_COLUMNS, strict=True)),
    "fd": "framewise_displacement",
    "wmsignal": "white_matter",
    "csfsignal": "csf",
}
_NUMBERED_PREFIXES = {"acompcor": "a_comp_cor_", "nonsteadystateoutlier": "non_steady_state_outlier"}
_DIFFERENCE = re.compile(r"derivative|_der\b|displacement|dvars|rmsd")


def read_confounds(path: Path) -> pd.DataFrame:
    """Return a row for each volume, with translations in the file's millimetres and rotations in radians.

    A missing value in the first row of a temporal difference, such as framewise displacement, becomes 0.
    """
    table = read_numeric_table(path)
    if any(table.header):
        matrix = convert_to_matrix(table)
        values, names = matrix.values, matrix.names
    else:  # a linear drift along x must not be dropped as an index column
        values, names = np.asarray(table.parse_numbers(range(len(table.header)))), None
    if names is None:
        values, names = _parse_unnamed_columns(path, values)
    else:
        is_afni = set(_AFNI_MOTION) <= set(map(normalize_key, names))
        in_degrees = [bool(_DEGREES.search(name)) for name in names]
        names = _standardize_names(names, is_afni, _is_rabies_order_swapped(path, names, values))
        rotations = np.isin(names, ROTATIONS) & (np.array(in_degrees) | is_afni)
        values[:, rotations] = np.radians(values[:, rotations])
        names = _rename_components_by_mask(path, names)
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has two columns for {duplicates[0]}. Keep one.")
    values[0, np.isnan(values[0]) & [bool(_DIFFERENCE.search(name)) for name in names]] = 0.0
    return pd.DataFrame(values, columns=names, copy=False)


def _parse_unnamed_columns(path: Path, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the motion parameters of a table without a header, whose file name identifies its tool."""
    stem, extension = split_name(path.name)
    if values.shape[1] == 1 and "fdpower" in stem.lower():  # C-PAC
        return values, ["framewise_displacement"]
    if values.shape[1] == 9 and np.array_equal(values[:, 0], np.arange(len(values))):
        values, extension = values[:, 1:7], ".1d"  # 3dvolreg -dfile adds an index and two RMS errors
    if values.shape[1] != len(MOTION_COLUMNS):
        raise InputError(
            f"{path} has {values.shape[1]} unnamed columns, so it is not SPM's six motion parameters. "
            "Add a header with fMRIPrep's names: trans_x, rot_x, white_matter and so on."
        )
    if extension == ".1d":
        return np.hstack([np.radians(values[:, :3]), values[:, 3:]]), list(_AFNI_MOTION.values())
    if extension == ".par":
        return values, ROTATIONS + TRANSLATIONS
    translation_step, rotation_step = _compute_mean_step(values[:, :3]), _compute_mean_step(values[:, 3:])
    if not stem.startswith("rp_") and rotation_step > max(MAX_ROTATION_STEP, translation_step / 4):
        raise InputError(
            f"{path}: the last three columns are too large for SPM's rotations in radians. Give the file the "
            "extension .1D if it is AFNI's (degrees, rotations first), or .par if it is FSL's."
        )
    return values, MOTION_COLUMNS


def _compute_mean_step(values: np.ndarray) -> float:
    """Return the mean absolute change of `values` (volumes, k) between volumes."""
    steps = abs(np.diff(values, axis=0))
    return float(np.nansum(steps) / max(steps.size, 1))


def _is_rabies_order_swapped(path: Path, names: list[str], values: np.ndarray) -> bool:
    """Return whether RABIES's `mov` columns hold the rotations, as they do before version 0.4.8.

    The header of 0.4.8 is the same, so magnitudes decide: millimetres are several times the radians.
    """
    if not {"WM_signal", *_RABIES_MOTION} <= set(names):
        return False
    motion = values[:, [names.index(name) for name in _RABIES_MOTION]]
    mov_step, rot_step = _compute_mean_step(motion[:, :3]), _compute_mean_step(motion[:, 3:])
    if max(mov_step, rot_step) < MIN_RABIES_STEP_RATIO * min(mov_step, rot_step):
        raise InputError(
            f"{path}: RABIES's versions differ in whether mov1 to mov3 are translations or rotations, and "
            "these values fit both. Rename the columns trans_x to rot_z; before 0.4.8, mov1 is rot_x."
        )
    return rot_step > mov_step


def _rename_components_by_mask(path: Path, names: list[str]) -> list[str]:
    """Number the aCompCor components within each mask, if the sidecar lists a single tissue's first.

    fMRIPrep 20.2 numbers the CSF, white matter and combined components in one sequence.
    """
    sidecar_path = path.with_name(f"{split_name(path.name)[0]}.json")
    if "a_comp_cor_00" not in names or "c_comp_cor_00" in names or not sidecar_path.is_file():
        return names
    masks = {
        name: str(entry.get("Mask")).lower()
        for name, entry in read_json(sidecar_path).items()
        if name.startswith("a_comp_cor_") and isinstance(entry, dict)
    }
    if masks.get("a_comp_cor_00", "combined") == "combined" or "combined" not in masks.values():
        return names
    renamed, counts = list(names), Counter[str]()
    for index, name in enumerate(names):
        if prefix := _COMPONENT_PREFIXES.get(masks.get(name, "")):
            renamed[index] = f"{prefix}_comp_cor_{counts[prefix]:02d}"
            counts[prefix] += 1
    return renamed


def _standardize_names(names: list[str], is_afni: bool, is_rabies_order_swapped: bool) -> list[str]:
    is_one_based = "aCompCor1" in names and "aCompCor0" not in names  # RABIES
    name_by_key = _STANDARD_NAMES | (_AFNI_MOTION if is_afni else {})
    if is_rabies_order_swapped:
        name_by_key |= dict(zip(_RABIES_MOTION, ROTATIONS + TRANSLATIONS, strict=True))
    standard_names = []
    for name in names:
        key = normalize_key(name)
        stem = key.rstrip("0123456789")
        if stem in _NUMBERED_PREFIXES and stem != key:
            number = int(key[len(stem) :]) - (is_one_based and stem == "acompcor")
            standard_names.append(f"{_NUMBERED_PREFIXES[stem]}{number:02d}")
        else:
            standard_names.append(name_by_key.get(key, normalize_text(name).replace(" ", "_")))
    return standard_names
