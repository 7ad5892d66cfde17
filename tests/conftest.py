import json
import os
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from boldgraph.steps.context import TaskContext, execute_step  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With BOLDGRAPH_REQUIRE_ALL set, a test that lacks data, Slurm, conda or Chromium fails."""
    report = yield
    if (
        report.skipped
        and os.environ.get("BOLDGRAPH_REQUIRE_ALL")
        and "niimath" not in str(report.longrepr[-1])
    ):
        report.outcome, report.longrepr = "failed", f"BOLDGRAPH_REQUIRE_ALL is set. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def test_data_directory():
    """The directory of real data sets, which the project may not redistribute."""
    directory = os.environ.get("BOLDGRAPH_TEST_DATA")
    if not directory:
        pytest.skip("BOLDGRAPH_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture
def run_step(tmp_path_factory):
    """Run one step in this process, and return its context. `outputs` maps roles to file names."""

    def run_in_process(step, settings, inputs, outputs, scan_metadata=None, name="sub-01"):
        scratch, settings = tmp_path_factory.mktemp(step), json.loads(json.dumps(settings))
        context = TaskContext(name, settings, inputs, outputs, scratch, dict(scan_metadata or {}))
        execute_step(step, context)
        return context

    return run_in_process
