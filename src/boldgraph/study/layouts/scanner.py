"""Recognise a scanner's own formats, which must be converted to BIDS first."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

MAX_DIRECTORY_COUNT = 300
MAX_OPENED_FILE_COUNT = 3  # in each directory

_DICOM = "DICOM files. Convert them to BIDS with dcm2niix, through dcm2bids or HeuDiConv"
_BRUKER = "Bruker ParaVision data. Convert them to BIDS with brkraw"
_PHILIPS = "Philips PAR/REC files. Convert them to BIDS with dcm2niix"
_FORMAT_BY_NAME = {"2dseq": _BRUKER, "acqp": _BRUKER, "visu_pars": _BRUKER, "dicomdir": _DICOM}
_FORMAT_BY_EXTENSION = {".pvdatasets": _BRUKER, ".dcm": _DICOM, ".ima": _DICOM, ".rec": _PHILIPS}


def describe_scanner_format(root: Path) -> str | None:
    """Return a message that names the converter for the scanner files at or under `root`, or None."""
    listings = [(str(root.parent), [], [root.name])] if root.is_file() else os.walk(root)
    for directory, subdirectories, names in islice(listings, MAX_DIRECTORY_COUNT):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for index, path in enumerate(Path(directory, name) for name in sorted(names)):
            description = _FORMAT_BY_NAME.get(path.name.lower()) or _FORMAT_BY_EXTENSION.get(
                path.suffix.lower()
            )
            if description or (
                (index < MAX_OPENED_FILE_COUNT or index == len(names) - 1) and _is_dicom(path)
            ):
                return f"{root} holds {description or _DICOM}, and give the converted directory."
    return None


def _is_dicom(path: Path) -> bool:
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    return False
