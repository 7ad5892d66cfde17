"""Read .xlsx workbooks with openpyxl."""

import io
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from boldgraph.common import limits
from boldgraph.errors import InputError
from boldgraph.io.files import read_bytes
from boldgraph.io.tables.sheet import Sheet, clean_cell, make_size_error


def read_workbook(path: Path) -> list[Sheet]:
    """Return a sheet for each visible worksheet of `path`, with the cached values of formulas."""
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > limits.MAX_TABLE_BYTES:
            raise make_size_error(path)
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheets = []
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # the stored dimensions are often wrong
                sheets.append(_read_worksheet(path, sheet.title, sheet.iter_rows(values_only=True)))
        return sheets
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"{path} is not a whole .xlsx workbook ({error}). Save it again.") from None


def _read_worksheet(path: Path, name: str, values: Iterator[tuple[object, ...]]) -> Sheet:
    rows: list[list[str]] = []
    line_numbers, width = [], 0
    for line_number, cells in enumerate(values, start=1):
        width = max(width, len(cells))
        if line_number > limits.MAX_TABLE_ROWS or len(rows) * width > limits.MAX_TABLE_CELLS:
            raise make_size_error(path)
        row = ["" if cell is None else clean_cell(unicodedata.normalize("NFC", str(cell))) for cell in cells]
        if any(row):
            rows.append(row)
            line_numbers.append(line_number)
    return Sheet([row + [""] * (width - len(row)) for row in rows], line_numbers, name=name)
