"""The manual's commands, settings, Python and links work."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from boldgraph.cli.main import boldgraph
from boldgraph.common.package_resources import ROOT
from boldgraph.config.loading import parse_setting, read_config
from boldgraph.io.tsv import read_table
from boldgraph.simulate.study import SimulationSpec, write_study

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
QUICK = {
    "classification": {"models": ["tangent", "gated_linear"], "folds": 2, "repeats": 1, "permutations": 0},
    "dag": {"subsamples": 0, "permutations": 0},
    "registration": {"warp": "none"},
}


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_doc_commands(page, directory, **variables):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | variables
    script = "".join(read_code_blocks(ROOT / page, "sh"))
    process = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def write_raw_study(directory, **design):
    """Its atlas is left for the manual's own settings to name."""
    write_study(
        directory,
        SimulationSpec.from_options("raw", controls=4, cases=4, volumes=100, regions=8, **design),
        cores=2,
    )
    (directory / "code/boldgraph.yaml").write_text(yaml.safe_dump(QUICK))
    return directory / "code"


def test_human_guide_runs(tmp_path):
    code = write_raw_study(tmp_path / "bids")
    (tmp_path / "cache/atlases").mkdir(parents=True)
    shutil.copy(code / "atlas.nii.gz", tmp_path / "cache/atlases/aal.nii.gz")
    shutil.copy(code / "labels.tsv", tmp_path / "cache/atlases/aal.tsv")
    shutil.copytree(tmp_path / "bids/sub-06", tmp_path / "new-subjects/sub-06")
    shutil.copy(tmp_path / "bids/task-rest_bold.json", tmp_path / "new-subjects")

    assert "The audit passed" in run_doc_commands(
        "docs/human.md", tmp_path, BOLDGRAPH_CACHE=str(tmp_path / "cache")
    )
    assert read_table(tmp_path / "results/group/participants.tsv")["included"].all()
    predicted = read_table(tmp_path / "probabilities.tsv")
    assert predicted[["participant_id", "predicted_group"]].to_numpy().tolist() == [["sub-06", "case"]]
    validator = [Path(sys.executable).with_name("bids-validator-deno"), tmp_path / "results"]
    assert subprocess.run(validator, capture_output=True).returncode == 0


def test_rat_guide_runs(test_data_directory, tmp_path):
    sigma, files = (
        test_data_directory / "atlases/sigma_rat",
        {"template.nii.gz": "sigma_anat_T2w_brain.nii.gz"},
    )
    files |= {"atlas.nii.gz": "sigma_anat_atlas.nii.gz"}
    files |= {"labels.txt": "original/SIGMA_InVivo_Anatomical_Brain_Atlas_Labels.txt"}
    (tmp_path / "sigma").mkdir()
    template, atlas, _ = (
        shutil.copy(sigma / theirs, tmp_path / "sigma" / ours) for ours, theirs in files.items()
    )
    write_raw_study(tmp_path / "rats", species="rat", template=template, atlas=atlas)
    (tmp_path / "rats.yaml").write_text(read_code_blocks(ROOT / "docs/rat.md", "yaml")[0])

    stdout = run_doc_commands("docs/rat.md", tmp_path)
    assert "`quality.exclude.sub-03` changed" in stdout
    assert read_table(tmp_path / "rats-results/group/participants.tsv")["included"].all()
    assert len(list(tmp_path.glob("trial/sub-*/func/*_bold.nii.gz"))) == 8


def test_python_examples_run(tmp_path):
    program = "".join(read_code_blocks(ROOT / "docs/python.md", "python"))
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_options_settings_and_links_exist(page, tmp_path):
    for line in "".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line.partition(" -- ")[0], comments=True)
        if "boldgraph" in words:
            name, *rest = words[words.index("boldgraph") + 1 :]
            command = boldgraph.commands[name]
            options, _, _ = command.make_parser(click.Context(command)).parse_args(rest)
            for setting in options["settings"] if "--set" in rest else ():
                assert parse_setting(setting)
    for text in read_code_blocks(page, "yaml"):
        (tmp_path / "config.yaml").write_text(text)
        assert read_config(tmp_path / "config.yaml")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w\- ]", "", title).replace(" ", "-").lower() for title in titles
        ]
