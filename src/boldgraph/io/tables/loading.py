"""Select the reader of a user's table by its file extension."""

from pathlib import Path

from boldgraph.errors import InputError
from boldgraph.io.files import SPREADSHEET_FORMATS, TABLE_FORMATS, split_name
from boldgraph.io.tables.delimited import read_delimited
from boldgraph.io.tables.sheet import Sheet
from boldgraph.io.tables.workbook import read_workbook


def read_sheets(path: Path) -> list[Sheet]:
    """Return the non-empty sheets of `path`: one for a text file, one or more for a workbook."""
    extension = split_name(path.name)[1]
    if extension in SPREADSHEET_FORMATS and extension not in TABLE_FORMATS:
        raise InputError(f"{path}: {extension} files are not read. Save it as .xlsx, .csv or .tsv.")
    sheets = read_workbook(path) if extension == ".xlsx" else [read_delimited(path)]
    if not (nonempty_sheets := [sheet for sheet in sheets if sheet.rows]):
        raise InputError(f"{path} is empty. Export or copy it again.")
    return nonempty_sheets
