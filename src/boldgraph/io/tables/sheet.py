"""The rows of text cells that every table format is read into."""

from dataclasses import dataclass
from pathlib import Path

from boldgraph.common import limits
from boldgraph.errors import InputError
from boldgraph.io.formulas import unescape_formula


@dataclass(frozen=True)
class Sheet:
    """The non-empty rows of a file or worksheet as stripped strings, with their 1-based line numbers."""

    rows: list[list[str]]
    lines: list[int]
    separator: str | None = None  # None in a workbook
    lacks_final_newline: bool = False
    name: str = ""


def clean_cell(text: str) -> str:
    """Strip `text` and undo formula escaping, since boldgraph's own tables are valid input."""
    return unescape_formula(text.strip())


def make_size_error(path: Path) -> InputError:
    """Return the error for a table at `path` that exceeds the cell or row limit."""
    return InputError(
        f"{path} is past the limit of {limits.MAX_TABLE_CELLS:,} cells or {limits.MAX_TABLE_ROWS:,} rows. "
        "Keep only the rows and columns that the study needs."
    )
