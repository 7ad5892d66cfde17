"""Workflow tests really run: the command line, Snakemake, and every step."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from boldgraph.common.package_resources import PACKAGE, ROOT
from boldgraph.provenance.digests import hash_file, list_files
from boldgraph.simulate.study import SimulationSpec, write_study

QUICK = {
    "repetition_time": 2,
    "classification": {
        "models": ["sarn_bfs", "logistic"],
        "folds": 2,
        "repeats": 1,
        "permutations": 0,
        "epochs": 5,
    },
    "dag": {"subsamples": 4, "permutations": 9, "undirected": False},
}


@dataclass
class Workspace:
    """A small study of region series, and its output directory."""

    root: Path

    def __post_init__(self):
        self.study, self.output = self.root / "the study", self.root / "the results"

    def build_command(self, *arguments, output=None):
        return [sys.executable, "-m", "boldgraph", "run", self.study, output or self.output, *arguments]

    def run_study(self, *arguments, output=None, status=0, **options):
        return self.run_command(self.build_command(*arguments, output=output), status, **options)

    def run_audit(self, *arguments, status=0, **options):
        return self.run_command(
            [sys.executable, "-m", "boldgraph", "audit", self.output, *arguments], status, **options
        )

    def run_command(self, command, status=0, **options):
        process = subprocess.run(
            command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        assert process.returncode == status, process.stdout
        assert "Traceback" not in process.stdout
        return process.stdout

    def read_records(self):
        directory = self.output / "provenance"
        return {f"{file.parent.name}/{file.stem}": file.read_text() for file in directory.glob("*/*.json")}

    def run_and_list_recomputed_tasks(self, *arguments, **options):
        """Run, and return the tasks that were really computed: each record holds its own times."""
        before = self.read_records()
        self.run_study(*arguments, **options)
        return {task for task, record in self.read_records().items() if before.get(task) != record}

    def hash_results(self, output=None):
        """The digest of every file that does not record when it was made."""
        output = output or self.output
        files = {str(file.relative_to(output)): file for file in list_files(output)}
        timed = ("logs/", "provenance/", "ro-crate", "report.html")
        return {name: hash_file(file) for name, file in files.items() if not name.startswith(timed)}

    def run_snakemake(self, *arguments, snakefile=ROOT / "Snakefile", status=0):
        settings = ["--config", "input=the study", "output=the results"] if snakefile.parent == ROOT else []
        command = [sys.executable, "-m", "snakemake", *arguments, "-s", snakefile, "--cores", "2", *settings]
        return self.run_command(command, status, cwd=self.root)

    def copy_package(self, edit=""):
        """Return an environment with a copy of the package, in which `edit` is appended to every step."""
        checkout = self.root / "checkout"
        shutil.copytree(PACKAGE, checkout / "src/boldgraph")
        for name in ("Snakefile", "config.yaml", "workflow", "envs", "resources"):
            (checkout / name).symlink_to(ROOT / name)
        for module in checkout.glob("src/boldgraph/steps/*/[a-z]*.py"):
            module.write_text(module.read_text() + edit)
        return os.environ | {"PYTHONPATH": str(checkout / "src")}

    def edit_participants(self, change):
        file = self.study / "participants.tsv"
        file.write_text("\n".join(change(file.read_text().splitlines())) + "\n")

    def make_fault_injection_env(self, code):
        """An environment in which each job first runs this code, with `step` set to its own."""
        (self.root / "site").mkdir(exist_ok=True)
        preamble = "import os, sys, time, pathlib\nstep = sys.argv[-1].split('/')[-2] if sys.argv[0].endswith('_launch.py') else None\n"  # noqa: E501
        (self.root / "site/sitecustomize.py").write_text(preamble + code)
        return os.environ | {"PYTHONPATH": f"{self.root / 'site'}:{PACKAGE.parent}"}


@pytest.fixture(scope="session")
def completed_workspace(tmp_path_factory, worker_id):
    """Run once for all workers, and never changed."""
    base = tmp_path_factory.getbasetemp()
    workspace = Workspace((base if worker_id == "master" else base.parent) / "completed")
    with FileLock(f"{workspace.root}.lock"):
        if not workspace.study.exists():
            write_study(
                workspace.study,
                SimulationSpec.from_options("timeseries", controls=5, cases=5, regions=12, volumes=80),
            )
            (workspace.study / "code/boldgraph.yaml").write_text(yaml.safe_dump(QUICK))
        workspace.run_study("--cores", "2")
    return workspace


@pytest.fixture
def workspace(completed_workspace, tmp_path):
    """A copy at another path, with new modification times: nothing in it may count as changed."""
    shutil.copytree(completed_workspace.root, tmp_path / "copy", copy_function=shutil.copy)
    copy = Workspace(tmp_path / "copy")
    (copy.output / ".boldgraph/input").write_text(str(copy.study))
    return copy
