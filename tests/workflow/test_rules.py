"""The rules, the steps, the conda environments and the documented rule graph agree."""

import re
import sys
from dataclasses import replace
from importlib import import_module
from importlib.metadata import packages_distributions

import grimp
import pytest
import yaml

from boldgraph.common.package_resources import PACKAGE, ROOT
from boldgraph.steps.context import find_step_module
from scripts.rule_graph import build_example_study, format_rule_graph
from tests.support import list_tasks

RULES = "".join(file.read_text() for file in ROOT.glob("workflow/rules/*.smk"))
ENVIRONMENTS = dict(re.findall(r"^rule (\w+):.*?(envs/\w+\.yaml)", RULES, re.DOTALL | re.MULTILINE))
CONDA_TO_PYPI = {"matplotlib-base": "matplotlib", "pytorch-cpu": "torch"}
INSTALLED_WITH = {
    "contourpy": "matplotlib",
    "llvmlite": "numba",
    "markupsafe": "jinja2",
    "pydantic-core": "pydantic",
}


def read_pins(environment):
    *conda, pip = yaml.safe_load((ROOT / environment).read_text())["dependencies"]
    pins = [re.split("==?", pin) for pin in [*conda, *pip["pip"]] if pin != "pip"]
    return {CONDA_TO_PYPI.get(name, name): version for name, version in pins}


def test_every_step_has_a_rule():
    assert {file.stem for file in PACKAGE.glob("steps/*/[a-z]*.py")} == set(ENVIRONMENTS)


def test_each_environment_holds_what_its_steps_import():
    imports = grimp.build_graph(
        "boldgraph", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    distributions = packages_distributions()
    for step, environment in ENVIRONMENTS.items():
        for start in ("boldgraph.execution.runner", find_step_module(step)):
            modules = {module.partition(".")[0] for module in imports.find_upstream_modules(start)}
            external = modules - {"boldgraph", *sys.stdlib_module_names}
            names = {distributions[module][0].lower().replace("_", "-") for module in external}
            missing = {INSTALLED_WITH.get(name, name) for name in names} - set(read_pins(environment))
            assert not missing, f"{step} in {environment}"


@pytest.mark.parametrize("environment", sorted(set(ENVIRONMENTS.values())))
def test_environment_pins_equal_constraints(environment):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    expected = dict(line.split("==") for line in lines if not line.startswith("#"))
    expected["python"] = (ROOT / ".python-version").read_text().strip()
    pins = read_pins(environment)
    pins.pop("torch", None)  # conda-forge's CPU build lags behind PyPI
    assert pins == {name: expected[name] for name in pins}


def test_documented_rule_graph_is_current():
    assert f"```mermaid\n{format_rule_graph()}```" in (ROOT / "docs/snakemake.md").read_text()


@pytest.mark.parametrize("entry", ["raw", "preprocessed", "series", "contrasts", "betas"])
def test_rule_params_are_valid_step_settings(entry):
    study = build_example_study()
    tasks = list_tasks(replace(study, entry=entry, scans=() if entry == "betas" else study.scans))
    for task in tasks:
        import_module(find_step_module(task.step)).Settings.model_validate(task.settings)
    assert tasks[-1].id == "crate/study"
