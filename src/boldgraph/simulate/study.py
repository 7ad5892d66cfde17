"""Write a simulated study in an input layout of the pipeline, with its ground truth in code/truth.json."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import yaml

from boldgraph.config.loading import STUDY_CONFIG
from boldgraph.errors import InputError
from boldgraph.io.tsv import write_table
from boldgraph.simulate.networks import simulate_network_series, simulate_networks
from boldgraph.simulate.series import simulate_series

if TYPE_CHECKING:
    from boldgraph.simulate.raw import Phantom

GROUND_TRUTH_PATH = "code/truth.json"
GROUPS = ("control", "case")
REPETITION_TIME = 2.0
# Series have the size of Gong et al.'s study, and betas that of Zhang et al.'s.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "raw": {"effect": "directed", "controls": 12, "cases": 12, "volumes": 200, "regions": 32},
    "timeseries": {"effect": "static", "controls": 8, "cases": 16, "volumes": 800, "regions": 150},
    "betas": {"effect": "directed", "controls": 116, "cases": 92, "volumes": 1, "regions": 116},
}


@dataclass(frozen=True)
class SimulationSpec:
    kind: str
    effect: str
    controls: int
    cases: int
    volumes: int
    regions: int
    seed: int = 0
    species: str = "human"
    template: Path | None = None
    atlas: Path | None = None
    labels: Path | None = None

    @classmethod
    def from_options(cls, kind: str, **options: Any) -> SimulationSpec:
        """Build and validate a specification. Options that are None take the default for `kind`."""
        spec = cls(
            kind, **_DEFAULTS[kind] | {key: value for key, value in options.items() if value is not None}
        )
        if kind == "betas" and spec.effect in ("static", "dynamic"):
            raise InputError(
                f"--kind betas has no time course for --effect {spec.effect}. Use directed or none."
            )
        has_files = spec.template or spec.atlas or spec.labels
        if has_files and kind != "raw":
            raise InputError("--template, --atlas and --labels apply only to raw scans. Add --kind raw.")
        if kind == "raw" and (has_files or spec.species != "human") and not (spec.template and spec.atlas):
            raise InputError("Only a human template is bundled. Otherwise, set both --template and --atlas.")
        return spec


def write_study(directory: Path, spec: SimulationSpec, cores: int = 1) -> Path:
    """Write the study to `directory` through a staging directory; return the input for `boldgraph run`."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is not empty. Nothing was changed; choose a new or empty directory.")
    staging = directory.with_name(f".{directory.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "code").mkdir(parents=True)
    try:
        _write_files(staging, spec, cores)
        if directory.exists():  # it may be the working directory or a mount point, so do not replace it
            for entry in staging.iterdir():
                shutil.move(entry, directory)
        else:
            staging.replace(directory)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return directory / "betas.tsv" if spec.kind == "betas" else directory


def _write_files(directory: Path, spec: SimulationSpec, cores: int) -> None:
    config: dict[str, Any] = {"species": spec.species, "repetition_time": REPETITION_TIME}
    phantom = _create_phantom(directory, spec, config) if spec.kind == "raw" else None
    regions = list(phantom.names.values()) if phantom else [f"region_{n + 1:03}" for n in range(spec.regions)]
    data, truth = _simulate_signals(spec, regions)
    ids = [f"sub-{number + 1:02}" for number in range(len(data))]
    table = pd.DataFrame({"participant_id": ids, "group": np.repeat(GROUPS, (spec.controls, spec.cases))})
    (directory / GROUND_TRUTH_PATH).write_text(
        json.dumps({"effect": spec.effect, "seed": spec.seed, **truth}, indent=1)
    )
    if spec.kind == "betas":
        return write_table(directory / "betas.tsv", table.join(pd.DataFrame(data, columns=regions)))

    write_table(directory / "participants.tsv", table)
    (directory / STUDY_CONFIG).write_text(yaml.safe_dump(config))
    if phantom:
        return _write_scans(directory, phantom, dict(zip(ids, data, strict=True)), spec.seed, cores)
    (directory / "timeseries").mkdir()
    for subject, series in zip(ids, data, strict=True):
        write_table(
            directory / "timeseries" / f"{subject}.tsv", pd.DataFrame(series, columns=regions), digits=5
        )


def _simulate_signals(spec: SimulationSpec, regions: list[str]) -> tuple[np.ndarray, dict[str, Any]]:
    """Return each subject's time series or betas, and the ground truth by region name."""
    sizes, region_count = (spec.controls, spec.cases), len(regions)
    if spec.kind == "betas":
        networks = simulate_networks(spec.effect, spec.seed, sizes, region_count)
        data, weights, changed = np.vstack(networks.rows), networks.weights, networks.changed_edges
    elif spec.effect == "directed":
        cohort = simulate_network_series(
            "directed", spec.seed, sizes, n_regions=region_count, n_volumes=spec.volumes, n_changed=2
        )
        data, weights, changed = cohort.series, cohort.weights, cohort.changed_edges
    else:
        factors = simulate_series(spec.effect, spec.seed, *sizes, spec.volumes, region_count)
        return factors.series, {"regions": [regions[index] for index in factors.planted]}
    return data, {
        "regions": sorted({regions[index] for edge in changed for index in edge}),
        "changed_edges": [[regions[i], regions[j]] for i, j in changed],
        "edges": {
            group: [[regions[i], regions[j]] for i, j in np.argwhere(graph)]
            for group, graph in zip(GROUPS, weights, strict=True)
        },
    }


def _create_phantom(directory: Path, spec: SimulationSpec, config: dict[str, Any]) -> Phantom:
    """Build the phantom, write its atlas and template to `directory`, and add their paths to `config`."""
    from boldgraph.io.nifti import load_image, save_image
    from boldgraph.simulate.raw import Phantom
    from boldgraph.study.readers.labels import read_labels

    if spec.template and spec.atlas:
        template, atlas = (load_image(file, spec.species) for file in (spec.template, spec.atlas))
        phantom = Phantom.from_images(template, atlas, spec.species)
        names = read_labels(spec.labels) if spec.labels else {}
        phantom.names = {value: names.get(value, name) for value, name in phantom.names.items()}
        save_image(directory / "code/template.nii.gz", template)
        config["template"] = {"image": "template.nii.gz"}
    else:
        phantom = Phantom.human(spec.regions + spec.regions % 2, spec.seed)
    save_image(directory / "code/atlas.nii.gz", phantom.atlas)
    write_table(directory / "code/labels.tsv", pd.DataFrame(phantom.names.items(), columns=["index", "name"]))
    config["atlas"] = {"image": "atlas.nii.gz", "labels": "labels.tsv"}
    return phantom


def _write_scans(
    directory: Path, phantom: Phantom, signals: dict[str, np.ndarray], seed: int, cores: int
) -> None:
    from boldgraph.io.nifti import save_image

    def write_subject(number: int, subject: str) -> None:
        scan = phantom.scan(signals[subject], seed=seed * 100_000 + number)
        for kind, name, image in (
            ("func", "task-rest_bold", scan.bold),
            ("anat", phantom.contrast, scan.anatomy),
        ):
            (directory / subject / kind).mkdir(parents=True)
            save_image(directory / subject / kind / f"{subject}_{name}.nii.gz", image)

    description = {"Name": "A simulated study", "BIDSVersion": "1.10.0", "DatasetType": "raw"}
    (directory / "dataset_description.json").write_text(json.dumps(description))
    (directory / "task-rest_bold.json").write_text(
        json.dumps({"TaskName": "rest", "RepetitionTime": REPETITION_TIME})
    )
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(write_subject, range(len(signals)), signals))
