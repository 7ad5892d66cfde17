"""The wheel carries the whole workflow, and importing the package does no work."""

import os
import subprocess
import sys
import zipfile

from boldgraph.common.package_resources import ROOT


def test_wheel_reuses_checkout_results_and_runs_job(workspace):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", workspace.root / "dist", ROOT]
    workspace.run_command(build)  # by way of the source distribution
    with zipfile.ZipFile(next(workspace.root.glob("dist/*.whl"))) as wheel:
        assert "boldgraph/py.typed" in wheel.namelist()
        wheel.extractall(workspace.root / "site")
    installed = {"env": os.environ | {"PYTHONPATH": str(workspace.root / "site")}, "cwd": workspace.root}
    where = workspace.run_command(
        [sys.executable, "-c", "from boldgraph.common.package_resources import ROOT; print(ROOT)"],
        **installed,
    )
    assert where.strip() == str(workspace.root / "site/boldgraph/_bundle")

    (workspace.output / "report.html").unlink()
    assert workspace.run_and_list_recomputed_tasks(**installed) == {"report/study", "crate/study"}


def test_import_is_light_and_makes_no_network_request():
    program = """
import sys
import boldgraph, boldgraph.cli.main
assert not {"numpy", "pandas", "torch", "nipype", "snakemake"} & set(sys.modules)
asked = []
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        asked.append(event)
        raise OSError
sys.addaudithook(refuse)
from boldgraph.interfaces.motion import Realign
Realign()
assert not asked
"""
    plain = {key: value for key, value in os.environ.items() if not key.endswith("NO_ET")}
    assert subprocess.run([sys.executable, "-c", program], env=plain).returncode == 0
