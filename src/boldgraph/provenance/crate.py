"""The records as JSON-LD: a Workflow Run RO-Crate 0.5 with one action for the run and one for each task."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from boldgraph import __version__
from boldgraph.provenance.record import CONFIG_FILE_PREFIX, RAW_PREFIX, RECORD_DIRECTORY, get_record_path

Entity = dict[str, Any]

_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": ("Process Run Crate", "0.5"),
    "https://w3id.org/ro/wfrun/workflow/0.5": ("Workflow Run Crate", "0.5"),
    "https://w3id.org/workflowhub/workflow-ro-crate/1.0": ("Workflow RO-Crate", "1.0"),
}
_SNAKEMAKE = "https://w3id.org/workflowhub/workflow-ro-crate#snakemake"
_CONTEXT = [
    "https://w3id.org/ro/crate/1.1/context",
    {"sha256": "https://w3id.org/ro/terms/workflow-run#sha256"},
]


def build_workflow_run_crate(records: list[dict[str, Any]], snakefile: str) -> Entity:
    written = {path: digest for record in records for path, digest in record["outputs"].items()}
    read = {entry["path"]: entry["sha256"] for record in records for entry in record["inputs"].values()}
    sources = {
        path: digest for path, digest in read.items() if path.startswith((RAW_PREFIX, CONFIG_FILE_PREFIX))
    }
    directories = [path for path in read if path.endswith("/")]
    ended = max(record["ended"] for record in records)
    actions = [_build_action(record) for record in records]
    run = {
        "@id": "#run",
        "@type": "CreateAction",
        "name": "boldgraph run",
        "instrument": _make_reference(snakefile),
        "object": _make_references(sources),
        "result": _make_references(written),
        "startTime": min(record["started"] for record in records),
        "endTime": ended,
    }
    graph = [
        {
            "@id": "ro-crate-metadata.json",
            "@type": "CreativeWork",
            "about": {"@id": "./"},
            "conformsTo": [{"@id": "https://w3id.org/ro/crate/1.1"}, {"@id": list(_PROFILES)[-1]}],
        },
        {
            "@id": "./",
            "@type": "Dataset",
            "name": "boldgraph results",
            "description": "An fMRI study's results, with the inputs, settings and code behind each file.",
            "datePublished": ended,
            "license": "Not stated: ask the study's authors.",
            "conformsTo": [{"@id": profile} for profile in _PROFILES],
            "mainEntity": _make_reference(snakefile),
            "hasPart": _make_references([snakefile, *written, *directories]),
            "mentions": [{"@id": action["@id"]} for action in [run, *actions]],
        },
        {
            **_make_reference(snakefile),
            "@type": ["File", "SoftwareSourceCode", "ComputationalWorkflow"],
            "name": "boldgraph",
            "version": __version__,
            "programmingLanguage": {"@id": _SNAKEMAKE},
        },
        {"@id": _SNAKEMAKE, "@type": "ComputerLanguage", "name": "Snakemake"},
        *(
            {"@id": id, "@type": "CreativeWork", "name": name, "version": v}
            for id, (name, v) in _PROFILES.items()
        ),
        *{
            _build_software_entity(record)["@id"]: _build_software_entity(record) for record in records
        }.values(),
        *({**_make_reference(path), "@type": "File", "sha256": digest} for path, digest in written.items()),
        *({**_make_reference(path), "@type": "Dataset"} for path in directories),
        # The inputs are not in the crate, so they are described and not listed among its parts.
        *(
            {**_make_reference(path), "@type": "CreativeWork", "name": path, "sha256": sha}
            for path, sha in sources.items()
        ),
        run,
        *actions,
    ]
    return {"@context": _CONTEXT, "@graph": graph}


def _build_action(record: dict[str, Any]) -> Entity:
    task = f"{record['step']}/{record['name']}"
    inputs = [entry["path"] for entry in record["inputs"].values()]
    return {
        "@id": f"#{quote(task)}",
        "@type": "CreateAction",
        "name": task,
        "description": f"Its settings, seed and package versions are in {get_record_path(task)}.",
        "instrument": {"@id": _build_software_entity(record)["@id"]},
        "object": _make_references(path for path in inputs if not path.startswith(f"{RECORD_DIRECTORY}/")),
        "result": _make_references(record["outputs"]),
        "startTime": record["started"],
        "endTime": record["ended"],
    }


def _build_software_entity(record: dict[str, Any]) -> Entity:
    return {
        "@id": f"#{record['step']}-{record['code'][:12]}",
        "@type": "SoftwareApplication",
        "name": f"boldgraph {record['step']}",
        "softwareVersion": record["versions"]["boldgraph"],
        "sha256": record["code"],
    }


def _make_reference(path: str) -> Entity:
    return {"@id": f"#{quote(path)}" if path.startswith((RAW_PREFIX, CONFIG_FILE_PREFIX)) else quote(path)}


def _make_references(paths: Iterable[str]) -> list[Entity]:
    return [_make_reference(path) for path in dict.fromkeys(paths)]
