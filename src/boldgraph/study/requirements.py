"""Validate the settings against the study: its atlas, template, species, events and confounds."""

import math
from collections.abc import Sequence
from copy import replace
from statistics import median

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import suggest_choice
from boldgraph.config.models import Config
from boldgraph.config.types import Entry
from boldgraph.io.nifti_header import read_header
from boldgraph.preprocess.regression.contrasts import parse_contrast
from boldgraph.study.atlases import fetch_atlas, get_atlas_image_name
from boldgraph.study.ids import match_ids, parse_participant_id
from boldgraph.study.layouts.runs import LayoutMatch
from boldgraph.study.layouts.tree import parse_file_name
from boldgraph.study.model import Scan
from boldgraph.study.readers.trials import read_trial_types

MIN_HUMAN_FOV_MM = 100.0  # no image of a human brain is smaller, and few of a rat's head are larger
MAX_HUMAN_FOV_MM = 290.0  # no human template is wider; a rat's is, with its voxel sizes multiplied by ten
MIN_ADULT_ATLAS_FOV_MM = 150.0
HEADER_SAMPLE_COUNT = 5
RESTING_TASK_WORDS = ("rest", "rsfmri")


def resolve_named_atlas(config: Config, diagnostics: Diagnostics) -> Config:
    """Return `config` with `atlas.image` and `atlas.labels` set to the files of `atlas.name`."""
    atlas = config.atlas
    if atlas.name is None:
        return config
    if config.species != "human":
        diagnostics.add_problem(
            f"atlas.name {atlas.name} is a human atlas, and the species is {config.species}. "
            "Set atlas.image and atlas.labels instead."
        )
    elif atlas.image is not None:  # as in the config of an earlier run, unless it is another atlas
        if atlas.image.name != get_atlas_image_name(atlas.name):
            diagnostics.add_problem("Both atlas.name and atlas.image are set. Keep one.")
    else:
        with diagnostics.collect_errors():
            image, labels = fetch_atlas(atlas.name)
            return replace(config, atlas=replace(atlas, image=image, labels=labels))
    return config


def check_files(config: Config, diagnostics: Diagnostics) -> None:
    """Report each path setting that is not an existing file."""
    for key, path in config.get_files().items():
        if not path.is_file():
            diagnostics.add_problem(f"{key} is {path}, which is not a file. Correct the path.")


def check_references(match: LayoutMatch, config: Config, diagnostics: Diagnostics) -> None:
    """Check that the field of view fits the species, images have an atlas, and rodents a template."""
    is_human = config.species == "human"
    if match.entry in ("series", "matrices", "betas"):
        return
    checks_size = is_human and match.entry != "contrasts"  # smoothing and motion limits depend on the species
    if checks_size and (fov_mm := estimate_field_of_view(match.scans)) < MIN_HUMAN_FOV_MM:
        message = f"The scans span {fov_mm:.0f} mm, too little for a human. Set species to rat or mouse."
        diagnostics.add_question("species", ["rat", "mouse"], message)
        return
    if checks_size and MAX_HUMAN_FOV_MM < fov_mm < math.inf:
        diagnostics.add_note(
            f"The scans span {fov_mm:.0f} mm, wide for a human. For a rat with tenfold voxels, set species."
        )
    if not config.atlas.image and not config.atlas.name:
        named_atlas_hint = "atlas.name (such as aal or schaefer200), or " if is_human else ""
        diagnostics.add_question(
            "atlas", [], f"Images need an atlas. Set {named_atlas_hint}atlas.image and atlas.labels."
        )
    if not is_human and match.entry != "contrasts" and not config.template.image:
        message = (
            f"A {config.species} study needs the template that its atlas is drawn on. Set template.image."
        )
        diagnostics.add_question("template", [], message)
    if checks_size and config.atlas.image and (header := read_header(config.atlas.image)):
        _check_human_atlas(header.field_of_view, diagnostics)


def _check_human_atlas(fov_mm: float, diagnostics: Diagnostics) -> None:
    """Check the species by the atlas's length: a rodent brain scaled tenfold has a human's volume."""
    extent_text = f"The atlas spans {fov_mm:.0f} mm"
    if fov_mm < MIN_HUMAN_FOV_MM / 2:
        diagnostics.add_question(
            "species", ["rat", "mouse"], f"{extent_text}, too little for a human. Set species."
        )
    elif fov_mm > MAX_HUMAN_FOV_MM:
        message = (
            f"{extent_text}, as a rat's does with voxel sizes multiplied by ten. "
            "Set species, or crop the atlas."
        )
        diagnostics.add_question("species", ["rat", "mouse"], message)
    elif fov_mm < MIN_ADULT_ATLAS_FOV_MM:
        diagnostics.add_note(
            f"{extent_text} and is taken for an infant's. For a mouse with tenfold voxel sizes, set species."
        )


def estimate_field_of_view(scans: list[Scan]) -> float:
    """Return the field of view in header mm: a median over sampled scans, robust to one bad header."""
    headers = [read_header(scan.files[0]) for scan in scans[:: max(1, len(scans) // HEADER_SAMPLE_COUNT)]]
    return median([header.field_of_view for header in headers if header] or [float("inf")])


def check_events_and_confounds(match: LayoutMatch, config: Config, diagnostics: Diagnostics) -> None:
    """Check that at least one scan has the events or confounds that the settings require."""
    scans = match.scans
    if match.entry in ("matrices", "contrasts", "betas") or not scans:
        return
    if (contrasts := config.glm.contrast) is not None:
        _check_contrasts(contrasts if isinstance(contrasts, list) else [contrasts], scans, diagnostics)
    default_strategy = "detrend" if match.entry == "series" else "motion6"
    strategy = config.denoise.strategy or default_strategy
    if match.entry != "raw" and strategy not in ("none", "detrend") and not any(s.confounds for s in scans):
        diagnostics.add_problem(
            f"denoise.strategy {strategy} needs confounds, and no scan has any. "
            "Add them, or set it to detrend."
        )
    if get_default_strategy(match.entry, scans, config):
        diagnostics.add_note(
            "The series are denoised with their confounds: motion, and the tissue and global signals where "
            "given. If they were denoised before, set denoise.strategy to detrend."
        )
    elif (
        match.entry == "series"
        and not config.denoise.strategy
        and any(s.confounds and not s.is_denoised for s in scans)
    ):
        diagnostics.add_note(
            f"{sum(not scan.confounds for scan in scans)} of {len(scans)} scans have no confounds, so "
            "all are only detrended. Add them, or set denoise.strategy to exclude those scans."
        )
    tasks = {parse_file_name(f"{scan.name}.nii").entities.get("task", "rest") for scan in scans}
    has_task = not any(word in task.lower() for task in tasks for word in RESTING_TASK_WORDS)
    if match.entry != "series" and has_task and not any(scan.events for scan in scans):
        diagnostics.add_note(
            f"task-{format_list(sorted(tasks))} has no events, so it is analysed as a resting run. "
            "For a task model, put its events.tsv beside the images or in the raw study."
        )


def get_default_strategy(entry: Entry, scans: Sequence[Scan], config: Config) -> str | None:
    """Return the strategy for ROI series that come with confounds, or None if it does not apply.

    All scans must have confounds: a difference in denoising would be a difference in connectivity.
    """
    is_applicable = entry == "series" and config.denoise.strategy is None and bool(scans)
    return "global" if is_applicable and all(s.confounds and not s.is_denoised for s in scans) else None


def _check_contrasts(expressions: list[str], scans: list[Scan], diagnostics: Diagnostics) -> None:
    """Parse `expressions` against the trial types, so that a typo fails before preprocessing."""
    if not (events := [scan.events for scan in scans if scan.events]):
        diagnostics.add_problem(
            "glm.contrast is set, but no scan has events. Add an events.tsv, or remove the setting."
        )
    elif type_names := read_trial_types(events):
        spellings = {
            name.casefold(): name for name in sorted(type_names)
        }  # one file's Face is another's face
        for expression in expressions:
            with diagnostics.collect_errors():
                parse_contrast(expression, spellings.values())


def normalize_override_ids(
    config: Config, participant_ids: list[str], scans: list[Scan], diagnostics: Diagnostics
) -> Config:
    """Return `config` with the study's ids in `quality.include` and `quality.exclude`.

    An id that matches no participant or scan is reported as a problem.
    """
    known_ids = {*participant_ids, *(scan.name for scan in scans)}

    def resolve_id(setting: str, name: str) -> str:
        with diagnostics.collect_errors():
            name = parse_participant_id(name)
            if match := match_ids([name], known_ids).get(name):
                return match
            hint = suggest_choice(name, sorted(known_ids))
            diagnostics.add_problem(f"quality.{setting} names {name}, which is not in the study. {hint}")
        return name

    include = [resolve_id("include", name) for name in config.quality.include]
    exclude = {resolve_id("exclude", name): reason for name, reason in config.quality.exclude.items()}
    return replace(config, quality=replace(config.quality, include=include, exclude=exclude))
