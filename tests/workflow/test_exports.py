"""The exports pass their own communities' validators."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

TOOLS = Path(sys.executable).parent


def validate_crate(output):
    """The validator would fetch the JSON-LD context, so this copy of the crate carries it inline."""
    crate = json.loads((output / "ro-crate-metadata.json").read_text())
    crate["@context"][0] = json.loads(files("rocrate").joinpath("data/ro-crate.jsonld").read_text())[
        "@context"
    ]
    (output / "ro-crate-metadata.json").write_text(json.dumps(crate))
    command = [
        TOOLS / "rocrate-validator",
        "-y",
        "validate",
        "--offline",
        "-v",
        "-p",
        "workflow-run-crate-0.5",
        output,
    ]
    return subprocess.run(command, capture_output=True, text=True)


def test_crate_passes_validator(workspace):
    output = workspace.output.rename(
        workspace.root / "crate"
    )  # the validator cannot read a path with a space
    original = (output / "ro-crate-metadata.json").read_text()
    process = validate_crate(output)
    assert process.returncode == 0, process.stdout + process.stderr

    (output / "ro-crate-metadata.json").write_text(original.replace('"instrument"', '"about"'))
    assert validate_crate(output).returncode != 0


def test_output_passes_bids_validator(completed_workspace):
    process = subprocess.run(
        [TOOLS / "bids-validator-deno", completed_workspace.output], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
