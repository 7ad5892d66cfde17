"""Read and write whole files: bytes, text, JSON and .npz archives.

Discovery imports this module, so NumPy is imported only by the functions that need it.
"""

import gzip
import json
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boldgraph.common import limits
from boldgraph.errors import InputError

if TYPE_CHECKING:
    import numpy as np

TEXT_FORMATS = (".tsv", ".csv", ".txt", ".1d", ".dat")
TABLE_FORMATS = (*TEXT_FORMATS, ".xlsx")
SPREADSHEET_FORMATS = (*TABLE_FORMATS, ".xls", ".xlsm", ".ods", ".numbers")  # recognized, but not read
_ACCESS_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


def split_name(name: str) -> tuple[str, str]:
    """Split a file name into stem and lower-case extension: `sub-01.TSV.gz` gives (`sub-01`, `.tsv`)."""
    stem, dot, extension = (name[:-3] if name.lower().endswith(".gz") else name).rpartition(".")
    return (stem, f".{extension.lower()}") if dot else (extension, "")


def read_bytes(path: Path, max_bytes: int = limits.MAX_TABLE_BYTES) -> bytes:
    """Return the content of `path`, decompressed if it ends in .gz. Raise InputError above `max_bytes`."""
    is_compressed = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if is_compressed else path.open("rb") as file:
            size = path.stat().st_size
            # read(max_bytes) would allocate that much memory for every small sidecar.
            content = None if size > max_bytes else file.read(max_bytes + 1 if is_compressed else size)
    except _ACCESS_ERRORS as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or is not gzip ({error}). Copy it again.") from None
    if content is None or len(content) > max_bytes:
        raise InputError(
            f"{path} is larger than the limit of {max_bytes // 2**20} MiB. Is it the right file?"
        )
    return content


def read_text(path: Path, max_bytes: int = limits.MAX_TABLE_BYTES) -> str:
    """Decode `path` as UTF-8, with or without a byte-order mark."""
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)."
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`. Raise InputError for invalid JSON or another top-level type."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Correct it."
        ) from None
    except RecursionError:
        content = None
    if not isinstance(content, dict):
        raise InputError(f'{path} should hold keys and values, as in {{"RepetitionTime": 2}}. Correct it.')
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    import numpy as np

    with np.load(path) as archive:
        return dict(archive)


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    import numpy as np

    np.savez(path, **arrays)
