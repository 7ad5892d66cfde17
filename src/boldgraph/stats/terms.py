"""A tested term: its main hypothesis, and the pairwise contrasts and simple effects that explain it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from boldgraph.common.formatting import format_count, format_list
from boldgraph.stats.adjustment import adjust_hypothesis, is_advancing
from boldgraph.stats.formula import TermVariables
from boldgraph.stats.hypothesis import Hypothesis, HypothesisKind, TermStatus
from boldgraph.stats.reduction import ScanModel, reduce_term
from boldgraph.stats.variables import Variable


@dataclass(frozen=True, eq=False)
class DesignTerm:
    """One term of the formula, such as `group` or `group:ses`."""

    levels: dict[str, tuple[str, ...]]  # variable -> its levels, the reference first; () if continuous
    within: tuple[str, ...]  # the variables that vary within subjects
    main: Hypothesis
    follow_ups: tuple[Hypothesis, ...]
    cluster_column: str | None

    @property
    def name(self) -> str:
        return ":".join(self.levels)

    @property
    def between(self) -> tuple[str, ...]:
        return tuple(name for name in self.levels if name not in self.within)

    @property
    def scope(self) -> str:
        """`between`, `within` or, for an interaction of both kinds, `mixed`."""
        return "mixed" if self.within and self.between else "within" if self.within else "between"

    @property
    def status(self) -> TermStatus:
        return self.main.status

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the covariates that the main hypothesis is adjusted for."""
        return tuple(self.main.covariates)

    def describe(self) -> str:
        """Return the term in words."""
        main = self.main
        scope = "between and within" if self.scope == "mixed" else self.scope
        sample = format_count(main.subject_count, "subject")
        if self.cluster_column:
            sample += f" in {format_count(main.unit_count, 'cluster')} ({self.cluster_column})"
        outcome = self.status.value
        if self.status is TermStatus.TESTABLE:
            outcome = f"adjusted for {format_list(self.covariates)}" if self.covariates else "no covariates"
        sentences = [f"{self.name} ({main.contrast}): {scope} subjects, {sample}, {outcome}."]
        for subjects, reason in (
            (main.incomplete_subjects, "for lack of a level"),
            (main.leverage_subjects, "with leverage 1 (alone in a site, level or pattern of scans)"),
        ):
            if subjects:
                count = format_count(len(subjects), "subject")
                sentences.append(f"{count} left out {reason}: {format_list(subjects, 3)}.")
        return " ".join([*sentences, *main.notes])

    def to_dict(self) -> dict[str, Any]:
        """Return a summary of plain JSON types."""
        return {
            "name": self.name,
            "scope": self.scope,
            "levels": {name: list(levels) for name, levels in self.levels.items()},
            "within": list(self.within),
            "cluster_column": self.cluster_column,
            **self.main.to_dict(),
            "follow_ups": [hypothesis.to_dict() for hypothesis in self.follow_ups],
            "description": self.describe(),
        }


def build_term(model: ScanModel, term: TermVariables, is_automatic: bool) -> DesignTerm:
    """Build the hypotheses of `term`. `is_automatic` says whether the covariates were chosen by default."""
    variables = [model.variables[name] for name in term]
    follow_ups = tuple(_build_follow_ups(model, variables, is_automatic))
    # A covariate that separates two levels also invalidates the test of all levels.
    pairwise = [hypothesis for hypothesis in follow_ups if hypothesis.kind == "pairwise"]
    inseparable = [name for pair in pairwise if len(pair.inseparable) == 1 for name in pair.inseparable]
    main = _build_hypothesis(model, term, "main", "", is_automatic, inseparable)
    return DesignTerm(
        levels={variable.name: variable.levels for variable in variables},
        within=tuple(variable.name for variable in variables if variable.is_within),
        main=main,
        follow_ups=follow_ups,
        cluster_column=model.clustering.column if model.clustering and main.is_clustered else None,
    )


def _build_follow_ups(
    model: ScanModel, variables: list[Variable], is_automatic: bool
) -> Iterator[Hypothesis]:
    """Yield the pairwise contrasts of a factor, or one variable's effects at each level of the others."""
    if len(variables) == 1 and len(variables[0].levels) <= 2:
        return
    ranked = sorted(variables, key=lambda variable: len(variable.levels))  # continuous variables first
    is_two_by_two = [len(variable.levels) for variable in variables] == [2, 2]
    for focus in ranked[: 2 if is_two_by_two else 1]:
        moderators = [variable for variable in variables if variable is not focus]
        if not all(moderator.levels for moderator in moderators):
            continue
        for combination in product(*(moderator.levels for moderator in moderators)):
            fixed = {moderator.name: level for moderator, level in zip(moderators, combination, strict=True)}
            suffix = " at " + ", ".join(f"{name}={level}" for name, level in fixed.items()) if fixed else ""
            pairs = [{focus.name: pair} for pair in combinations(focus.levels, 2)] if focus.levels else [{}]
            for pair in pairs:
                subset = model.select_levels({name: [level] for name, level in fixed.items()} | pair)
                if len(np.unique(subset.variables[focus.name].values)) > 1:
                    kind: HypothesisKind = "simple" if fixed else "pairwise"
                    yield _build_hypothesis(subset, (focus.name,), kind, suffix, is_automatic, [])


def _build_hypothesis(
    model: ScanModel,
    term: TermVariables,
    kind: HypothesisKind,
    suffix: str,
    is_automatic: bool,
    inseparable: list[str],
) -> Hypothesis:
    labels = [_format_contrast(model.variables[name]) for name in term]
    contrast = labels[0] if len(labels) == 1 else " x ".join(f"({label})" for label in labels)
    hypothesis = reduce_term(model, term, contrast + suffix, kind)
    is_within = any(model.variables[name].is_within for name in term)
    return adjust_hypothesis(
        hypothesis,
        ":".join(term),
        is_automatic=is_automatic,
        is_main_effect=len(term) == 1,
        studied=["age"] if is_within and is_advancing(hypothesis, "age") else [],
        inseparable=inseparable,
    )


def _format_contrast(variable: Variable) -> str:
    match variable.levels:
        case ():
            return f"per unit of {variable.name}"
        case (reference, level):
            return f"{level} - {reference}"
        case levels:
            return f"any difference among {format_list(levels, None)}"
