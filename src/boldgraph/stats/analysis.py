"""Test every term of a study design on every feature, and correct over contrasts, features and terms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from boldgraph.errors import InputError
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.features import Feature, FeatureResult, TableName
from boldgraph.stats.hypothesis import Hypothesis, TermStatus
from boldgraph.stats.multiple_testing import (
    adjust_fdr,
    adjust_holm,
    combine_null_distributions,
    compute_observed_p,
    compute_tail_p,
)
from boldgraph.stats.resampling import draw_sign_flips
from boldgraph.stats.tables import (
    OMNIBUS_COLUMNS,
    TABLE_COLUMNS,
    UNADJUSTED_COLUMNS,
    StatisticsTables,
    concatenate_tables,
)
from boldgraph.stats.terms import DesignTerm

DEFAULT_RESAMPLE_COUNT = 9999

type _Tables = dict[tuple[TableName, str], pd.DataFrame]  # by table and feature


def analyze_study(
    design: StudyDesign,
    features: Sequence[Feature],
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
    seed: int = 0,
) -> StatisticsTables:
    """Return all tables. A feature has a row for each row of the table that `design` was built from.

    `resample_count=0` gives estimates without tests. The sign flips depend on `seed` and the design alone,
    so a feature's own p-values do not change when other features are added.
    """
    for feature in features:
        if feature.scan_count != len(design.subjects):
            raise InputError(
                f"The feature {feature.name} has {feature.scan_count} scans, but the design has "
                f"{len(design.subjects)}. Give one for each row of the participants table."
            )
    omnibus_parts = []
    parts: dict[TableName, list[pd.DataFrame]] = defaultdict(list)
    for term in design.terms:
        tables, omnibus = _run_hypothesis(term.main, features, resample_count, seed)
        omnibus_parts.append(omnibus.assign(term=term.name))
        for family in (_correct_family([tables], 1), _run_follow_ups(term, features, resample_count, seed)):
            for (name, feature_name), table in family:
                parts[name].append(table.assign(term=term.name, feature=feature_name))
    omnibus = pd.concat(omnibus_parts, ignore_index=True)
    omnibus["p_study"] = adjust_holm(omnibus["p_value"].where(omnibus["feature"] == "all").to_numpy())
    return StatisticsTables(
        omnibus=omnibus[list(OMNIBUS_COLUMNS)],
        design=design.matrix,
        **{name: concatenate_tables(name, parts[name]) for name in TABLE_COLUMNS},
    )


def _run_follow_ups(
    term: DesignTerm, features: Sequence[Feature], resample_count: int, seed: int
) -> Iterator[tuple[tuple[TableName, str], pd.DataFrame]]:
    results = [_run_hypothesis(each, features, resample_count, seed)[0] for each in term.follow_ups]
    return _correct_family(results, sum(each.status is TermStatus.TESTABLE for each in term.follow_ups))


def _correct_family(
    results: list[_Tables], test_count: int
) -> Iterator[tuple[tuple[TableName, str], pd.DataFrame]]:
    """Join the hypotheses' tables: the FDR is over all their rows, the FWER by Bonferroni over hypotheses."""
    for key in dict.fromkeys(key for tables in results for key in tables):
        table = pd.concat([tables[key] for tables in results if key in tables], ignore_index=True)
        if "p_value" in table:
            table["p_fdr"] = adjust_fdr(table["p_value"].to_numpy())
        for column in table.columns[table.columns.str.startswith("p_fwer")]:
            table[column] = np.minimum(table[column] * test_count, 1)
        yield key, table


def _run_hypothesis(
    hypothesis: Hypothesis, features: Sequence[Feature], resample_count: int, seed: int
) -> tuple[_Tables, pd.DataFrame]:
    """Return the features' tables with the unadjusted results beside them, and the omnibus rows."""
    flips = None
    if resample_count and hypothesis.status is TermStatus.TESTABLE:
        flips = draw_sign_flips(hypothesis.unit_count, resample_count, np.random.default_rng(seed))
    adjusted = unadjusted = [feature.run_tests(hypothesis, flips) for feature in features]
    if hypothesis.covariates:
        unadjusted = [feature.run_tests(replace(hypothesis, covariates={}), flips) for feature in features]
    _add_combined_region_p(adjusted)
    tables: _Tables = {}
    for feature, result, plain in zip(features, adjusted, unadjusted, strict=True):
        for name, table in result.tables.items():
            if name != "components":
                table = table.assign(
                    **{new: plain.tables[name][old] for old, new in UNADJUSTED_COLUMNS.items()}
                )
            if len(table):
                tables[name, feature.name] = table.assign(contrast=hypothesis.contrast, kind=hypothesis.kind)
    omnibus = {
        "feature": [*(feature.name for feature in features), "all"],
        "p_value": _compute_omnibus_p(adjusted),
        "p_unadjusted": _compute_omnibus_p(unadjusted),
        "contrast": hypothesis.contrast,
        "status": hypothesis.status.value,
        "subject_count": hypothesis.subject_count,
    }
    return tables, pd.DataFrame(omnibus)


def _compute_omnibus_p(results: list[FeatureResult]) -> list[float]:
    """Return each feature's p-value, and that of their minimum under the same sign flips."""
    distributions = [result.null_distribution for result in results]
    tested = [distribution for distribution in distributions if distribution is not None]
    distributions.append(combine_null_distributions(tested) if tested else None)
    return [np.nan if each is None else compute_observed_p(each) for each in distributions]


def _add_combined_region_p(results: list[FeatureResult]) -> None:
    """Add `p_fwer_combined`: each region's p-value, corrected over regions and connectivity features."""
    scored = [
        (result.tables["regions"], result.region_scores)
        for result in results
        if result.region_scores is not None
    ]
    if scored:
        scores = np.max([region_scores for _, region_scores in scored], axis=0)
        p_values = compute_tail_p(scores.max(axis=1), scores[0])
        for table, _ in scored:
            table["p_fwer_combined"] = np.where(table["p_fwer"].notna(), p_values, np.nan)
