"""`boldgraph init`: config.yaml with every setting commented out, except those inferred from the data."""

import json
import math
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boldgraph.common import package_resources
from boldgraph.common.diagnostics import format_problems
from boldgraph.common.formatting import format_list, normalize_whitespace
from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError
from boldgraph.study.discover import DiscoveryResult, discover_study
from boldgraph.study.requirements import MAX_HUMAN_FOV_MM, estimate_field_of_view

COMMAND_LINE_KEYS = ("input", "output", "level", "participants")  # the command line gives these
MAX_MOUSE_FOV_MM = 25.0

_SETTING = re.compile(r"(?P<indent> *)(?P<key>\w+):(?P<value>.*?)(?P<comment> #.*)?")


def build_config_template(input_path: Path | None) -> str:
    """Return the config text. Defaults stay comments, so that they override no species or preset."""
    lines = [
        "# Settings for `boldgraph run INPUT OUTPUT --config THIS_FILE`. Remove a # to change a default."
    ]
    inferred: dict[str, Any] = {}
    questions: dict[str, list[str]] = {}
    if input_path is not None:
        result = discover_study(resolve_config({"input": input_path}))
        if result.study is None:
            raise InputError(format_problems(result.diagnostics.problems))
        questions = result.diagnostics.questions
        if "species" in questions:
            inferred["species"] = (
                "mouse" if estimate_field_of_view(list(result.study.scans)) < MAX_MOUSE_FOV_MM else "rat"
            )
            result = discover_study(resolve_config({"input": input_path} | inferred))
            questions |= result.diagnostics.questions
        inferred |= _infer_settings(result, questions)
        lines += _format_discovery_comments(result)
    return "\n".join([*lines, *_format_settings(inferred, questions)]) + "\n"


def _infer_settings(result: DiscoveryResult, questions: dict[str, list[str]]) -> dict[str, Any]:
    """Return the inferred settings by dotted key, and add the undetermined ones to `questions`."""
    assert result.study is not None
    study, inferred = result.study, dict[str, Any]()
    if study.groups:
        inferred["groups.column"] = study.config.groups.column
        if "groups.control" not in questions:
            inferred["groups.control"] = study.groups[0]
    if len(study.groups) > 2 and study.entry not in ("betas", "contrasts"):
        questions["groups.compare"] = list(study.groups)
    if (
        study.entry not in ("series", "matrices")
        and study.scans
        and MAX_HUMAN_FOV_MM < estimate_field_of_view(list(study.scans)) < math.inf
    ):
        questions["species"] = ["human", "rat", "mouse"]
    return inferred


def _format_discovery_comments(result: DiscoveryResult) -> Iterator[str]:
    assert result.study is not None
    study = result.study
    groups = f"the groups {format_list(study.groups)}" if study.groups else "no groups"
    sentences = [
        f"Found {result.layout} with {groups}. "
        f"Subjects: {len(study.participants)}. Scans: {len(study.scans)}.",
        *([f"The design's formula is {study.design.formula}.", *study.design.notes] if study.design else []),
        *result.diagnostics.notes,
        *(f"TO DO: {problem}" for problem in result.diagnostics.problems),
    ]
    for sentence in sentences:
        yield from textwrap.wrap(
            normalize_whitespace(sentence), 110, initial_indent="# ", subsequent_indent="#   "
        )


def _format_settings(inferred: dict[str, Any], questions: dict[str, list[str]]) -> Iterator[str]:
    lines = (package_resources.ROOT / "config.yaml").read_text(encoding="utf-8").splitlines()
    section = ""
    for line in lines[lines.index("") + 1 :]:
        if not (match := _SETTING.fullmatch(line)):
            yield line
            continue
        indent, name, comment = match["indent"], match["key"], match["comment"] or ""
        section = section if indent else name
        key = f"{section}.{name}" if indent else name
        for setting in (s for s in questions if s == key or (key == "select" and s.startswith("select."))):
            choices = f" from {format_list(questions[setting], 20, 'or')}" if questions[setting] else ""
            yield f"{indent}# CHOOSE {setting}{choices}"
        if key in inferred:
            yield f"{indent}{name}: {_quote_scalar(inferred[key])}{comment}"
        elif not match["value"]:
            yield line
        elif key not in COMMAND_LINE_KEYS:
            yield f"{indent}# {line.lstrip()}"


def _quote_scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\w+", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
