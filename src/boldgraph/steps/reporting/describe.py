"""Write the resolved config, the files that it names, and the BIDS description of the output directory."""

import json
import shutil

import yaml
from pydantic import JsonValue

from boldgraph import __version__
from boldgraph.steps.context import StepSettings, TaskContext

# BIDS has no names yet for these.
BIDSIGNORE = (
    *("/config.yaml", "/ro-crate-metadata.json", "/group", "/logs", "/provenance", "/report", "/work"),
    *("*.html", "figures", "rp_*.txt", "*_timeseries.tsv", "*_betas.tsv", "*_relmat.*"),
    *("*_boldref.nii.gz", "*_statmap.nii.gz", "*_space-template_*"),
)


class Settings(StepSettings):
    config: dict[str, JsonValue]  # written as it is
    study_config: str  # digest of the study's own config file, for the audit


def run_step(context: TaskContext[Settings]) -> None:
    for key, file in context.get_inputs("given").items():
        shutil.copyfile(file, context.prepare_output(f"given/{key}"))
    context.prepare_output("config").write_text(yaml.safe_dump(context.settings.config, sort_keys=False))
    context.prepare_output("ignore").write_text("\n".join(BIDSIGNORE) + "\n")
    description = {
        "Name": "boldgraph results",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [
            {
                "Name": "boldgraph",
                "Version": __version__,
                "Description": "Settings are in config.yaml, and each file's sources in provenance/.",
            }
        ],
    }
    context.prepare_output("description").write_text(json.dumps(description, indent=2) + "\n")
