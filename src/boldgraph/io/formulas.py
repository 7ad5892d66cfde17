"""Escape TSV cells that a spreadsheet would evaluate as formulas (CSV injection).

These functions are separate from `io.tsv` so that discovery can unescape cells without importing pandas.
"""

import re

# A formula after any number of apostrophes. A genotype such as -/- does not match.
_FORMULA = re.compile(r"'*(=|[-+@].*[(|])", re.DOTALL)


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
