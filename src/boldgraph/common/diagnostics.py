"""Collect validation errors and notes on inferred settings during dataset discovery."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from boldgraph.common.formatting import format_list, truncate_items
from boldgraph.errors import InputError

MAX_LISTED_PROBLEMS = 40


@dataclass
class Diagnostics:
    notes: list[str] = field(default_factory=list)  # published, so they must not contain paths
    questions: dict[str, list[str]] = field(default_factory=dict)  # setting -> allowed values
    _problems: dict[str, dict[str, None]] = field(default_factory=dict)

    def add_problem(self, message: str, location: object = None) -> None:
        """Record an error `message`. Equal messages are reported once, with all their `location` values."""
        locations = self._problems.setdefault(message, {})
        if location is not None:
            locations[str(location)] = None

    def add_question(self, setting: str, choices: list[str], message: str) -> None:
        """Record an error that the user resolves by giving `setting` one of `choices`."""
        self.questions[setting] = choices
        self.add_problem(message)

    def add_note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record an InputError from the block as a problem, and continue after the block."""
        try:
            yield
        except InputError as error:
            self.add_problem(str(error))

    @property
    def problems(self) -> list[str]:
        return [
            f"{format_list(locations, 3)}: {message}" if locations else message
            for message, locations in self._problems.items()
        ]

    def raise_problems(self) -> None:
        """Raise one InputError that lists all recorded problems, if there are any."""
        if problems := self.problems:
            raise InputError(format_problems(problems))


def format_problems(problems: list[str]) -> str:
    if len(problems) == 1:
        return problems[0]
    numbered_problems = (f"{number}. {problem}" for number, problem in enumerate(problems, start=1))
    return "\n".join([f"{len(problems)} problems:", *truncate_items(numbered_problems, MAX_LISTED_PROBLEMS)])
