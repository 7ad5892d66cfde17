"""Run Snakemake as a child process, with its output in a log and the progress on the terminal."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click

from boldgraph.cli.launch import ExecutionOptions
from boldgraph.cli.progress import Progress
from boldgraph.errors import InputError
from boldgraph.execution.exit_status import ERROR_PREFIX
from boldgraph.execution.request import RunRequest
from boldgraph.execution.runner import read_failures
from boldgraph.execution.schedule import Schedule, describe_run, get_spec_file, save_request

_MAX_LISTED_FAILURES = 10


def execute_request(request: RunRequest, options: ExecutionOptions) -> bool:
    """Bring the output directory up to date, and return whether any task was due."""
    command = [sys.executable, "-m", "boldgraph.execution.snakemake_process", *options.build_arguments()]
    command += ["--config", f"run_request={save_request(request)}"]
    log = request.run_directory / "snakemake.log"  # unpublished, since it names the machine and its paths
    with log.open("w") as log_file:
        # In a process group of its own, so that it receives no signal but the end of its input.
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file, process_group=0
        )
    is_interrupted = _wait_with_progress(child, request)
    schedule = Schedule.load(request)
    for message in describe_run(request) if schedule else ():
        click.echo(message, err=True)
    if is_interrupted:
        click.echo("Interrupted. The same command resumes the run.", err=True)
        sys.exit(130)
    if child.returncode:
        _raise_failures(request, schedule, log, child.returncode)
    if schedule is None or any(read_failures(get_spec_file(request, id)) is None for id in schedule.costs):
        click.echo(f"Snakemake did not run every job, as its arguments asked. Its output is in {log}.")
        sys.exit(0)
    return bool(schedule.costs)


def _wait_with_progress(child: subprocess.Popen[bytes], request: RunRequest) -> bool:
    """Wait for `child`, and return whether a signal interrupted it."""
    lifeline = child.stdin
    assert lifeline
    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    signals = [number for number in signals if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    handlers = {number: signal.signal(number, lambda *_: lifeline.close()) for number in signals}
    with lifeline, Progress(request) as progress:
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.25)
            progress.update()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return lifeline.closed


def _raise_failures(request: RunRequest, schedule: Schedule | None, log: Path, exit_status: int) -> None:
    input_errors, crashes = set(), []
    for batch_id, job_log in schedule.logs.items() if schedule else ():
        for failure in read_failures(get_spec_file(request, batch_id)) or ():
            if failure["is_input_error"]:
                input_errors.add(str(failure["cause"]))
            else:
                path = request.output_directory.root / job_log
                crashes.append(f"{failure['task']} failed: {failure['cause']}\n  Log: {path}")
    output = "\n" + log.read_text(errors="replace")
    if exit_status == 2 and f"\n{ERROR_PREFIX}" in output:
        raise InputError(output.rpartition(f"\n{ERROR_PREFIX}")[2].strip())
    if input_errors and not crashes:
        raise InputError("\n".join(sorted(input_errors)))
    lines = [*sorted(input_errors), *crashes[:_MAX_LISTED_FAILURES]]
    lines = lines or ["Snakemake stopped:", *output.splitlines()[-15:]]
    lines.append(f"Finished work is kept, and the same command resumes the run. Snakemake's log: {log}")
    raise click.ClickException("\n".join(lines))
