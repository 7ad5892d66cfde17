"""The request that applies a finished study's model to new subjects."""

from dataclasses import replace
from pathlib import Path

from boldgraph.config.loading import read_config, resolve_config
from boldgraph.config.validation import Layer
from boldgraph.errors import InputError
from boldgraph.execution.request import RunRequest
from boldgraph.io.files import read_json
from boldgraph.io.tsv import read_table
from boldgraph.provenance.output_directory import CONFIG, OutputDirectory
from boldgraph.study.capabilities import has_series
from boldgraph.study.discover import load_study

_MODEL = "group/classification/model.json"
_QUALITY = "group/quality.json"


def create_prediction_request(
    model_directory: Path, source: Path, layers: list[Layer], output: Path
) -> RunRequest:
    """Process `source` with the stored settings, except those for the old subjects or later steps."""
    if not (model_directory / _MODEL).exists():
        raise InputError(
            f"{model_directory} has no {_MODEL}. Finish a run with the classification analysis first."
        )
    stored = read_config(model_directory / CONFIG)
    for key in ("participants", "groups", "design", "images", "glm", "dag"):
        stored.pop(key, None)
    # A default strategy follows the confounds at hand, but new scans must be denoised like the study's.
    if stored["denoise"].get("strategy") is None and _list_strategies(model_directory) == {"detrend"}:
        stored["denoise"]["strategy"] = "detrend"
    stored["quality"] |= {"include": [], "exclude": {}}
    study = load_study(
        resolve_config(stored, *layers, {"input": str(source), "analyses": [], "level": "group"})
    )
    if not has_series(study):
        raise InputError(f"{study.root} holds {study.entry}, and the model needs scans or ROI time series.")
    if study.entry == "matrices" and "matrices" not in read_json(model_directory / _QUALITY):
        raise InputError(
            f"{study.root} holds connectivity matrices, but the model was fitted to time series. "
            "Give time series, or fit a model to matrices."
        )
    scanned = {scan.participant for scan in study.scans}
    participants = tuple(replace(p, group=None, excluded=None) for p in study.participants if p.id in scanned)
    scans = tuple(replace(scan, events=None) for scan in study.scans)
    study = replace(study, participants=participants, groups=(), scans=scans, design=None)
    return RunRequest(study, OutputDirectory(output), model_directory=model_directory)


def _list_strategies(model_directory: Path) -> set[str]:
    return set(read_table(model_directory / "group/scans.tsv")["strategy"].dropna())
