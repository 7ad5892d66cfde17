"""A progress bar for each step; plain lines where there is no terminal."""

import os
import time
from contextlib import suppress
from typing import Self

import click
from rich import progress
from rich.console import Console

from boldgraph.execution.request import RunRequest
from boldgraph.execution.schedule import Schedule
from boldgraph.provenance.record import RECORD_DIRECTORY

_LINE_INTERVAL_SECONDS = 60  # between plain lines about a step that is still running


class Progress:
    """A due task has no record until it finishes, so counting records works wherever the jobs run."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self._record_names: dict[str, set[str]] = {}  # by step
        self._last_line_time = time.monotonic()
        console = Console(stderr=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(compact=True),
            console=console,
            auto_refresh=False,
            speed_estimate_period=3600,
            disable=not console.is_terminal,
        )

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def update(self) -> None:
        if not self._record_names and (schedule := Schedule.load(self._request)):
            for step, task_names in schedule.task_names.items():
                self._record_names[step] = {f"{name}.json" for name in task_names}
                self._bars.add_task(schedule.titles[step], total=len(task_names))
        for (step, names), bar in zip(self._record_names.items(), self._bars.tasks, strict=True):
            if not bar.finished:
                with suppress(FileNotFoundError):
                    files = os.scandir(self._request.output_directory.root / RECORD_DIRECTORY / step)
                    self._advance_bar(bar, sum(file.name in names for file in files))
        self._bars.refresh()

    def _advance_bar(self, bar: progress.Task, finished_count: int) -> None:
        if finished_count == bar.completed:
            return
        self._bars.update(bar.id, completed=finished_count)
        is_overdue = time.monotonic() - self._last_line_time > _LINE_INTERVAL_SECONDS
        if self._bars.disable and (bar.finished or is_overdue):
            click.echo(f"{bar.description}: {finished_count} of {bar.total}", err=True)
            self._last_line_time = time.monotonic()
