"""A whole study on a real Slurm, in which one job is killed for memory and another is cancelled."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs root and Debian's Slurm packages"
)

FAULT_INJECTION_SCRIPT = """
if step:
    with open({journal!r}, 'a') as journal:
        print(step, os.popen('squeue -h -j $SLURM_JOB_ID -o %m').read(), file=journal)
    first = open({journal!r}).read().split().count(step) == 1
if step == 'ingest':
    ballast = b'x' * 900 * 2**20
    time.sleep(30 if first else 2)
    del ballast
if step == 'describe' and first:
    os.system('scancel $SLURM_JOB_ID')
    time.sleep(30)
"""


def test_study_resumes_after_memory_kill_and_cancellation(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    journal = workspace.root / "journal"
    polling = ["--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "2"]
    site = ["--default-resources", "slurm_account=lab", "slurm_partition=test"]
    command = workspace.build_command("--profile", "slurm", "--", *polling, *site)
    environment = workspace.make_fault_injection_env(FAULT_INJECTION_SCRIPT.format(journal=str(journal)))
    workspace.run_command([Path(__file__).with_name("slurm.sh"), *command], env=environment, timeout=900)

    assert workspace.hash_results() == completed_workspace.hash_results()
    assert re.findall(r"ingest (\d+)", journal.read_text()) == ["700", "1400"]  # one job for ten scans, twice
    assert journal.read_text().count("describe") == 2
    assert all(json.loads(record)["slurm_job"] for record in workspace.read_records().values())
    workspace.run_audit()
