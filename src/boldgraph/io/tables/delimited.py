"""Read delimited text with the csv module, inferring the separator."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from boldgraph.common import limits
from boldgraph.errors import InputError
from boldgraph.io.files import read_text
from boldgraph.io.tables.sheet import Sheet, clean_cell, make_size_error

SEPARATORS = ("\t", ";", ",", " ")  # in order of priority; " " means any sequence of spaces and tabs

_LINE = re.compile(r"[^\r\n]+")


def read_delimited(path: Path) -> Sheet:
    """Read `path` into a sheet, skipping empty rows, Markdown fences and Excel's `sep=` line."""
    text = unicodedata.normalize("NFC", read_text(path)).replace("\0", "")
    separator = _infer_separator(text)
    if separator == " " and len(text) > limits.MAX_TABLE_CELLS:
        cell_count = sum(1 for _ in islice(re.finditer(r"\S+", text), limits.MAX_TABLE_CELLS + 1))
    else:
        cell_count = text.count(separator)
    if cell_count > limits.MAX_TABLE_CELLS or max(text.count("\n"), text.count("\r")) > limits.MAX_TABLE_ROWS:
        raise make_size_error(path)
    rows, line_numbers, start_line = [], [], 1
    reader = _make_reader(io.StringIO(text, newline=None), separator)
    clean = clean_cell if "'" in text else str.strip
    try:
        for cells in reader:
            row = list(map(clean, cells))
            if any(row) and not row[0].startswith(("```", "sep=")):
                rows.append(row)
                line_numbers.append(start_line)
            if reader.line_num - start_line > 20:
                raise csv.Error("a quotation mark is never closed")
            start_line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start_line}: {error}. Correct that line.") from None
    if rows and text.count('"') % 2 and separator in rows[-1][-1] and "\n" in rows[-1][-1]:
        raise InputError(
            f"{path}, line {line_numbers[-1]}: a quotation mark is never closed. Correct that line."
        )
    return Sheet(rows, line_numbers, separator, lacks_final_newline=not text.endswith(("\n", "\r")))


def _make_reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _infer_separator(text: str) -> str:
    """Return the separator that splits most of the first 40 lines into the most consistent widths."""
    lines = (match[0][:100_000] for match in _LINE.finditer(text))
    sample = list(islice((line for line in lines if line.strip() and not line.startswith("#")), 40))

    def score_separator(separator: str) -> int:
        widths = Counter(len(next(_make_reader([line], separator))) for line in sample if separator in line)
        del widths[1]
        return max(widths.values(), default=0) + widths.total() if 2 * widths.total() >= len(sample) else 0

    scores = {separator: score_separator(separator) for separator in SEPARATORS[:-1]}
    best = max(scores, key=lambda separator: scores[separator])
    return best if scores[best] else " "
