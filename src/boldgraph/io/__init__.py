"""File formats: NIfTI, tables, arrays, JSON and graphs."""
