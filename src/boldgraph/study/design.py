"""Resolve the `design` settings against a study's tables and scan names, without NumPy or pandas."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_count, format_list
from boldgraph.common.text import normalize_key, suggest_choice
from boldgraph.config.models import Config
from boldgraph.errors import InputError
from boldgraph.stats import columns
from boldgraph.stats.formula import list_formula_variables
from boldgraph.study.conditions import (
    add_default_factors,
    build_default_formula,
    describe_untested_conditions,
)
from boldgraph.study.groups import CONTROL_NAMES, GROUP_TERM, find_group_variable
from boldgraph.study.ids import ID_NAMES
from boldgraph.study.model import DesignSpecification, Factor
from boldgraph.study.participants import ParticipantTable
from boldgraph.study.units import find_cluster_column, find_subject_column, read_subjects
from boldgraph.study.variables import (
    ABSENT_ENTITY_LEVEL,
    Values,
    VariableSources,
    count_varying,
    get_standard_name,
)

# The cohort step measures these, where the scans allow it.
MEASURED_VARIABLES = ("motion", "length", "repetition_time")


def resolve_design(
    table: ParticipantTable, has_scans: bool, config: Config, diagnostics: Diagnostics
) -> DesignSpecification | None:
    """Return the design of the participants in `table` who have data, or None if it tests no term."""
    excluded_ids = {participant.id for participant in table.participants if participant.excluded}
    participants = {
        each.name: each.participant
        for each in table.sources.observations
        if each.participant not in excluded_ids and each.name not in table.ids_without_data
    }
    builder = _DesignBuilder(table, config, diagnostics, participants, has_scans)
    return builder.build_specification() if participants else None


@dataclass
class _DesignBuilder:
    table: ParticipantTable
    config: Config
    diagnostics: Diagnostics
    participants: dict[str, str]  # scan -> participant id, for the scans that remain
    has_scans: bool
    excluded: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def sources(self) -> VariableSources:
        return self.table.sources

    def build_specification(self) -> DesignSpecification | None:
        settings = self.config.design
        subject_column, subjects = self._read_subjects()
        group_variable, tested = self._read_tested_variables(subjects)
        subjects = {scan: subjects[scan] for scan in self.participants}
        if not tested or not subjects:
            return None
        tested = {name: self._select_remaining(values) for name, values in tested.items()}
        if (formula := settings.formula) is None:
            formula, formula_notes = build_default_formula(tested, subjects)
            self.notes += formula_notes
        self.notes += self._describe_absent_entities(tested)
        references = self._resolve_references(tested, group_variable)
        factors = {name: _build_factor(name, tested[name], subjects, references.get(name)) for name in tested}

        tested_keys = {get_standard_name(name) for name in tested if name != group_variable}
        if group_variable:
            tested_keys.add(get_standard_name(self.config.groups.column))
        variables = tested | self._read_covariates(tested, tested_keys)
        cluster = settings.cluster or find_cluster_column(
            self.sources, subjects, tested.values(), tested_keys
        )
        if cluster:
            self._require_variable(cluster, "design.cluster")
            variables.setdefault(cluster, self.sources.read_labels(cluster))
        if subject_column != ID_NAMES[0]:
            variables[subject_column] = subjects
        self.notes += describe_untested_conditions(
            self.sources, subjects, tested, tested_keys | set(map(get_standard_name, variables))
        )
        return DesignSpecification(
            formula=formula,
            covariates="auto" if settings.covariates == "auto" else tuple(settings.covariates),
            subject=subject_column,
            cluster=cluster,
            references=references,
            variables={
                scan: {name: values[scan] for name, values in variables.items() if scan in values}
                for scan in self.participants
            },
            factors=factors,
            group_variable=group_variable,
            measured=self._list_measured(tested, tested_keys),
            excluded=self.excluded,
            notes=tuple(self.notes),
        )

    def _read_subjects(self) -> tuple[str, Values]:
        if column := self.config.design.subject:
            if normalize_key(column) == normalize_key(ID_NAMES[0]):
                return ID_NAMES[0], dict(self.participants)
            self._require_variable(column, "design.subject")
            return column, read_subjects(self.sources, column, self.participants)
        if (column := find_subject_column(self.sources, self.participants)) is None:
            return ID_NAMES[0], dict(self.participants)
        subjects = read_subjects(self.sources, column, self.participants)
        self.notes.append(
            f"The column {column} joins {len(set(self.participants.values()))} ids into "
            f"{format_count(len(set(subjects.values())), 'subject')}. "
            "If each id is a subject of its own, set design.subject to participant_id."
        )
        return column, subjects

    def _read_tested_variables(self, subjects: Values) -> tuple[str | None, dict[str, Values]]:
        """Return the name of the variable that holds the groups, and the formula's variables."""
        groups, formula = self.table.scan_groups, self.config.design.formula
        for scan, group in groups.items():
            if scan in self.participants and self.table.levels and group not in self.table.levels:
                self._exclude_scan(scan, f"Its group {group} is not compared.")
        if formula is not None:
            names = list_formula_variables(formula)
            group_variable = find_group_variable(self.config) if self.table.group_column else None
            tested = {name: groups if name == group_variable else self._read_tested(name) for name in names}
        else:
            is_within = count_varying(self._select_remaining(groups), subjects) > 0
            group_variable = _get_term_name(self.config.groups.column) if is_within else GROUP_TERM
            tested = {group_variable: groups} if len(self.table.levels) > 1 else {}
            add_default_factors(self.sources, {scan: subjects[scan] for scan in self.participants}, tested)
        for name, values in tested.items():
            if name in MEASURED_VARIABLES and not values:
                continue
            for scan in [scan for scan in self.participants if scan not in values]:
                self._exclude_scan(scan, f"It has no value of {name}, which the design tests.")
            if not self.participants:
                raise InputError(
                    f"No scan has a value of {format_list(tested)}, which design.formula names. "
                    "Fill in the table, and spell its ids and sessions as the file names do."
                )
        return group_variable if group_variable in tested else None, tested

    def _read_tested(self, name: str) -> Values:
        if name in MEASURED_VARIABLES and self.has_scans and not self.sources.has_variable(name):
            return {}
        self._require_variable(name, "design.formula")
        return self.sources.read_variable(name, self.diagnostics)

    def _describe_absent_entities(self, tested: dict[str, Values]) -> Iterator[str]:
        for name, values in tested.items():
            if (key := get_standard_name(name)) in self.sources.entity_keys and (
                scans := [
                    s for s, level in values.items() if level == ABSENT_ENTITY_LEVEL and f"_{key}-" not in s
                ]
            ):
                yield (
                    f"Scans without {key} in their names have the level {ABSENT_ENTITY_LEVEL}: "
                    f"{format_list(scans, 3)}. Rename them if they belong to another level."
                )

    def _resolve_references(self, tested: dict[str, Values], group_variable: str | None) -> dict[str, str]:
        references = {group_variable: self._choose_control(tested[group_variable])} if group_variable else {}
        names = {get_standard_name(name): name for name in tested}
        for key, level in self.config.design.references.items():
            if (name := names.get(get_standard_name(key))) is None:
                raise InputError(
                    f"design.references names {key}, which the formula does not test. "
                    f"{suggest_choice(key, tested)}"
                )
            if name == group_variable:
                raise InputError(f"design.references names {key}, the group column. Use groups.control.")
            references[name] = level.removeprefix(f"{get_standard_name(name)}-")
        return references

    def _choose_control(self, groups: Values) -> str:
        """Return the control. Groups that vary within subjects need none, and may start with a baseline."""
        levels = columns.sort_levels(groups.values())
        control = next(iter(self.table.levels), "")
        is_control = (
            self.table.groups or self.config.groups.control or normalize_key(control) in CONTROL_NAMES
        )
        return control if is_control and control in levels else levels[0]

    def _read_covariates(self, tested: dict[str, Values], tested_keys: set[str]) -> dict[str, Values]:
        """Return the covariates that the tables give, and the site, which resampling respects."""
        setting = self.config.design.covariates
        automatic = columns.COVARIATE_ALIASES if setting == "auto" else ["site"]
        requested = [] if setting == "auto" else [name for name in setting if name not in tested]
        covariates = {}
        for name in requested:
            if name not in MEASURED_VARIABLES or not self.has_scans:
                self._require_variable(name, "design.covariates")
            covariates[name] = self.sources.read_variable(name, self.diagnostics)
        used_keys = tested_keys | set(map(get_standard_name, requested))
        for name in automatic:
            if name not in used_keys:
                covariates[name] = self.sources.read_variable(name, self.diagnostics, is_requested=False)
        return covariates

    def _list_measured(self, tested: dict[str, Values], tested_keys: set[str]) -> tuple[str, ...]:
        setting = self.config.design.covariates
        covariates = {"motion", "repetition_time"} - tested_keys if setting == "auto" else setting
        return tuple(name for name in MEASURED_VARIABLES if name in tested or name in covariates)

    def _require_variable(self, name: str, setting: str) -> None:
        if not self.sources.has_variable(name):
            choices = [*self.sources.list_columns(), *self.sources.entity_keys]
            hint = suggest_choice(name, choices) if choices else "Add a participants table."
            raise InputError(
                f"{setting} names {name}, which is neither a column of the participants, sessions or scans "
                f"tables nor an entity of the scan names. {hint}"
            )

    def _select_remaining(self, values: Values) -> Values:
        return {scan: values[scan] for scan in self.participants if scan in values}

    def _exclude_scan(self, scan: str, reason: str) -> None:
        self.excluded[scan] = reason
        del self.participants[scan]


def _get_term_name(column: str) -> str:
    """Return `column` without the characters that a formula cannot hold."""
    return column if column.isidentifier() and column != ID_NAMES[0] else GROUP_TERM


def _build_factor(name: str, values: Values, subjects: Values, reference: str | None) -> Factor:
    if not values:  # a measured variable
        return Factor((), len(subjects) > 1.5 * len(set(subjects.values())))
    labels = columns.canonicalize_levels(values.values())
    levels: list[str] = []
    if reference is not None or not columns.is_continuous(name, labels):
        levels = columns.sort_levels(labels)
        columns.check_level_count(name, levels)
        if reference is not None:
            levels = columns.move_reference_first(name, levels, reference)
        if len(levels) < 2:
            raise InputError(
                f"design.formula names {name}, but every analysed scan has the value {levels[0]}. "
                "Remove it from the formula, or widen select and groups.compare."
            )
    varying_fraction = count_varying(values, subjects) / len(set(subjects.values()))
    return Factor(tuple(levels), columns.is_within_subjects(varying_fraction, bool(levels)))
