"""Locate the workflow's files: inside the package in a wheel, or at the root of a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
ROOT = PACKAGE / "_bundle" if (PACKAGE / "_bundle").is_dir() else PACKAGE.parents[1]
