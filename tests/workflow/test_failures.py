"""Whatever stops a run, the same command carries on."""

import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest


def start_run(workspace, *arguments, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(workspace.build_command(*arguments), start_new_session=True, **quiet, **options)


def wait_until_exists(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_kills_at_random_times_resume_to_the_same_bytes(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    rng = random.Random(0)
    for kills_group in (True, False, True, True):
        process = start_run(workspace)
        time.sleep(rng.uniform(0.2, 6))
        if kills_group:
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
        process.wait()
    workspace.run_study()
    assert workspace.hash_results() == completed_workspace.hash_results()
    workspace.run_audit()


def test_lock_refuses_second_run_and_sigterm_stops_jobs(workspace):
    marker = workspace.root / "job"
    stall = f"if step == 'features': print(os.getpid(), file=open({str(marker)!r}, 'w')); time.sleep(100)"
    first = start_run(workspace, "--set", "windows.count=2", env=workspace.make_fault_injection_env(stall))
    wait_until_exists(marker)
    assert "locked by another process" in workspace.run_study(status=2)
    assert not (workspace.output / "report.html").exists()
    assert not (workspace.output / "group/classification/summary.tsv").exists()
    assert (workspace.output / "group/dag/edges.tsv").exists()

    job = psutil.Process(int(marker.read_text()))
    first.terminate()
    assert first.wait(60) == 130
    assert psutil.wait_procs([job], timeout=10)[1] == []
    workspace.run_study()  # the old setting again: its withdrawn results come back
    assert "reused" in "".join(
        log.read_text() for log in (workspace.output / "logs/cross_validate").iterdir()
    )


def test_crash_is_reported_and_other_tasks_finish(workspace):
    crash = """
if step == 'denoise':
    import boldgraph.steps.scan.denoise as module
    real = module.run_step
    module.run_step = lambda job: 1 / 0 if job.name == 'sub-03' else real(job)
"""
    shutil.rmtree(workspace.output)
    stdout = workspace.run_study("participant", status=1, env=workspace.make_fault_injection_env(crash))
    assert "denoise/sub-03 failed: ZeroDivisionError" in stdout
    assert "logs/denoise/" in stdout
    assert len(list(workspace.output.glob("sub-*/func/*denoised*"))) == 9
    assert {task for task in workspace.run_and_list_recomputed_tasks("participant") if "denoise" in task} == {
        "denoise/sub-03"
    }


def test_failed_write_is_retried_without_exclusion(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    file_size_limit = "if step == 'ingest': from resource import *; setrlimit(RLIMIT_FSIZE, (4000, 4000))"
    assert "File too large" in workspace.run_study(
        "participant", status=1, env=workspace.make_fault_injection_env(file_size_limit)
    )
    assert not list(workspace.output.glob("sub-*/func/*"))
    workspace.run_study("participant")
    outputs = {name: digest for name, digest in workspace.hash_results().items() if name.startswith("sub-")}
    assert len(outputs) >= 30
    assert outputs.items() <= completed_workspace.hash_results().items()


@pytest.mark.parametrize("output_path", [".", "timeseries/out", ".."])
def test_output_overlapping_input_is_refused(workspace, output_path):
    before = sorted(workspace.root.rglob("*"))
    assert "overlaps the input" in workspace.run_study(output=workspace.study / output_path, status=2)
    assert sorted(workspace.root.rglob("*")) == before


def test_output_with_unrelated_files_is_refused(workspace):
    (workspace.root / "thesis").mkdir()
    (workspace.root / "thesis/report.html").write_text("mine")
    assert "report.html" in workspace.run_study(output=workspace.root / "thesis", status=2)
    assert [file.read_text() for file in (workspace.root / "thesis").iterdir()] == ["mine"]


def test_bad_settings_stop_before_anything_is_written(workspace):
    output = workspace.root / "new"
    assert "folds" in workspace.run_study(
        "--set", "classification.folds=9", "--set", "analyses=classification", output=output, status=2
    )
    assert "sub-99" in workspace.run_study("--participant-label", "99", output=output, status=2)
    assert not output.exists()


def test_invalid_launch_unpublishes_nothing(workspace):
    change = ["--set", "windows.count=2"]
    assert "pbs" in workspace.run_study(*change, "--profile", "pbs", status=2)
    assert "no step realing" in workspace.run_study(*change, "--", "--forcerun", "realing", status=2)
    assert "with --set" in workspace.run_study(*change, "--", "--config", "seed=1", status=2)
    assert "would run" in workspace.run_study(*change, "--", "-np")
    assert "needs conda" in workspace.run_study(*change, "--conda", status=2, env=os.environ | {"PATH": ""})
    assert (workspace.output / "report.html").exists()


def test_partial_run_is_reported(workspace):
    assert "did not run every job" in workspace.run_study(
        "--set", "windows.count=2", "--", "--until", "describe"
    )


def test_every_job_uses_one_thread(workspace):
    journal = workspace.root / "journal"
    count = f"""
if step:
    def record_and_exit(status, real=os._exit):
        with open({str(journal)!r}, 'a') as journal:
            print(step, len(os.listdir('/proc/self/task')), file=journal)
        real(status)
    os._exit = record_and_exit
"""
    thread_variables = {f"{library}_NUM_THREADS": "2" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
    workspace.run_study("--", "--forceall", env=workspace.make_fault_injection_env(count) | thread_variables)
    jobs = [line.split() for line in journal.read_text().splitlines()]
    assert {step for step, _ in jobs} == {task.partition("/")[0] for task in workspace.read_records()}
    assert [step for step, threads in jobs if threads != "1"] == []


def test_too_few_subjects_after_exclusions_is_bad_input(workspace):
    dropped = "quality.exclude={sub-01: a, sub-02: b, sub-03: c, sub-04: d}"
    assert "control" in workspace.run_study("--set", dropped, status=2)
    assert not (workspace.output / "report.html").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
def test_signal_leaves_no_orphan(workspace, signal_number):
    marker = workspace.root / "started"
    stall = f"if step == 'connectivity': pathlib.Path({str(marker)!r}).touch(); time.sleep(100)"
    process = start_run(workspace, "--set", "windows.count=2", env=workspace.make_fault_injection_env(stall))
    wait_until_exists(marker)
    descendants = psutil.Process(process.pid).children(recursive=True)
    assert len(descendants) >= 2
    process.send_signal(signal_number)
    process.wait(60)
    _, alive = psutil.wait_procs(descendants, timeout=30)
    assert [orphan for orphan in alive if orphan.status() != psutil.STATUS_ZOMBIE] == []


def test_participant_runs_share_output_directory(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    # Each run's job waits for the other two, so the test passes only if all three are running at once.
    barrier = f"""
if step == 'denoise':
    pathlib.Path({str(workspace.root)!r}, f'arrived-{{os.getpid()}}').touch()
    for _ in range(1200):
        if len(list(pathlib.Path({str(workspace.root)!r}).glob('arrived-*'))) == 3:
            break
        time.sleep(0.1)
    else:
        os._exit(1)
"""
    environment = workspace.make_fault_injection_env(barrier)
    processes = [
        start_run(workspace, "participant", "--participant-label", label, "--cores", "1", env=environment)
        for label in ("01", "02", "03")
    ]
    assert [process.wait(300) for process in processes] == [0, 0, 0]
    results = workspace.hash_results()
    assert {"config.yaml", "sub-01/sub-01.html", "sub-02/sub-02.html", "sub-03/sub-03.html"} <= set(results)
    assert results.items() <= completed_workspace.hash_results().items()
    assert not (workspace.output / ".boldgraph/set-aside").exists()
