"""Arrange five real cohorts as study directories: `python -m benchmarks.cohorts DIRECTORY`.

The data come from $BOLDGRAPH_TEST_DATA. Each study gets its scans, a participants table, and a config file
with at most three settings, so `boldgraph run DIRECTORY/NAME OUTPUT` analyses it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import pandas as pd
import yaml

from boldgraph.config.loading import STUDY_CONFIG


@dataclass(frozen=True)
class CohortStudy:
    """`files` maps paths in the study directory to their sources."""

    files: dict[str, Path]
    participants: pd.DataFrame
    settings: dict[str, Any]

    def write(self, directory: Path) -> None:
        for name, source in self.files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            source.copy(directory / name)
        self.participants.to_csv(directory / "participants.tsv", sep="\t", index=False)
        (directory / STUDY_CONFIG).parent.mkdir(exist_ok=True)
        (directory / STUDY_CONFIG).write_text(yaml.safe_dump(self.settings))


def gather_mice(source: Path) -> CohortStudy:
    """Genotype by light by session. The main directory has the blue light of session 1."""
    files = _list_scans(source, "timeseries", "_ses-1_acq-blue", "other_runs")
    settings = {"species": "mouse", "design": {"references": {"acq": "yellow"}}}
    return CohortStudy(files, _read_table(source / "participants.tsv"), settings)


def gather_stressed_rats(source: Path) -> CohortStudy:
    """Alcohol by stress over four sessions. The main directory has session T3."""
    main = _read_table(source / "participants.tsv").assign(session="ses-T3")
    scans = pd.concat([main, _read_table(source / "other_sessions/scans.tsv")])
    return CohortStudy(
        _list_scans(source, "connectivity", "_ses-T3", "other_sessions"),
        scans[["participant_id", "group", "stress", "batch", "sex"]].drop_duplicates(),
        {"species": "rat", "design": {"formula": "group * stress * ses", "covariates": ["batch", "sex"]}},
    )


def gather_schizophrenia(source: Path) -> CohortStudy:
    """Two groups that also differ in scanner, age, sex and motion. The series are not denoised."""
    files = _list_scans(source, "timeseries") | _list_scans(source, "confounds")
    files["timeseries.json"] = source / "timeseries.json"
    return CohortStudy(files, _read_table(source / "participants.tsv"), {})


def gather_children_and_adults(source: Path) -> CohortStudy:
    settings = {"groups": {"control": "adult"}}
    return CohortStudy(
        _list_scans(source, "connectivity"), _read_table(source / "participants.tsv"), settings
    )


def gather_children(source: Path) -> CohortStudy:
    """Age among the children."""
    settings = {"groups": {"compare": ["child"]}, "design": {"formula": "age"}}
    return CohortStudy(
        _list_scans(source, "connectivity"), _read_table(source / "participants.tsv"), settings
    )


def gather_developing_rats(source: Path) -> CohortStudy:
    """Juvenile against adult, which motion alone separates."""
    files = _list_scans(source, "timeseries") | {"timeseries.json": source / "timeseries.json"}
    settings = {"species": "rat", "groups": {"control": "adult"}}
    return CohortStudy(files, _read_table(source / "participants.tsv"), settings)


STUDIES = {
    "mouse_opto_drn": ("mouse_opto_drn", gather_mice),
    "rat_alcohol_stress": ("rat_alcohol_stress", gather_stressed_rats),
    "ucla_cnp_schizophrenia": ("ucla_cnp_schizophrenia", gather_schizophrenia),
    "pixar_child_adult": ("pixar_child_adult", gather_children_and_adults),
    "pixar_child_age": ("pixar_child_adult", gather_children),
    "rat_development_seeds": ("rat_development_seeds", gather_developing_rats),
}


def _read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def _list_scans(
    source: Path, directory: str, entities: str = "", other: str | None = None
) -> dict[str, Path]:
    """Return the files of `directory`, with `entities` added to their names, and those of `other`."""
    files = {
        f"{directory}/{file.name.replace('.', f'{entities}.', 1)}": file
        for file in (source / directory).glob("sub-*")
    }
    return files | {f"{directory}/{file.name}": file for file in source.glob(f"{other}/sub-*") if other}


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.option("--data", envvar="BOLDGRAPH_TEST_DATA", required=True, type=click.Path(True, path_type=Path))
def main(directory: Path, data: Path) -> None:
    for name, (cohort, gather) in STUDIES.items():
        gather(data / cohort).write(directory / name)
        click.echo(directory / name)


if __name__ == "__main__":
    main()
