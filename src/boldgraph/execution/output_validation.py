"""Refuse an output directory whose use would write to the input, or among unrelated files."""

import json
import os
from contextlib import suppress
from pathlib import Path

from boldgraph.errors import InputError
from boldgraph.provenance.output_directory import PRIVATE, RAW_DATA


def validate_output_directory(output: Path, source: Path) -> None:
    output, source = output.resolve(), source.resolve()
    is_within_input = output.is_relative_to(source) and source / "derivatives" not in output.parents
    contains_input = source.is_relative_to(output) and source != output / RAW_DATA
    if is_within_input or contains_input:
        raise InputError(
            f"The output directory {output} overlaps the input {source}, which is read-only. "
            "Choose a directory beside the input, or one inside its derivatives/."
        )
    existing_parent = next(path for path in (output, *output.parents) if path.exists())
    if not existing_parent.is_dir():
        raise InputError(f"{existing_parent} is a file. Choose a new or empty directory for the output.")
    if not os.access(existing_parent, os.W_OK):
        raise InputError(f"{existing_parent} is not writable. Choose another directory for the output.")
    unexpected_paths = [path for path in output.glob("[!.]*") if path not in source.parents]
    if unexpected_paths and not _is_boldgraph_output(output):
        raise InputError(
            f"{output} holds files that boldgraph did not write, such as {unexpected_paths[0].name}. "
            "Nothing was changed. Choose a new or empty directory for the output."
        )


def _is_boldgraph_output(output: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):  # a published copy lacks PRIVATE
        description = json.loads((output / "dataset_description.json").read_bytes())
        if description["GeneratedBy"][0]["Name"] == "boldgraph":
            return True
    return (output / PRIVATE).is_dir()
