"""Test the weights of the pooled graph under every term of the study design."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.sparse import eye_array

from boldgraph.dag.fit import regress_on_parents
from boldgraph.dag.observations import CovarianceTransform, standardise_runs
from boldgraph.stats.analysis import analyze_study
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.exceedances import compute_fdr
from boldgraph.stats.features import FeatureResult
from boldgraph.stats.hypothesis import Hypothesis, TermStatus, compute_basis, compute_partial_basis
from boldgraph.stats.multiple_testing import compute_tail_p
from boldgraph.stats.resampling import SignFlips, run_feature_tests
from boldgraph.stats.variables import multiply_columns

FEATURE_NAME = "effective_connectivity"
POOLED_FDR_COLUMN = "p_fdr_pooled"
_MIN_ROWS_PER_COLUMN = 3  # of a child's regression, for its other parents to have interactions too

type _Model = tuple[np.ndarray, Hypothesis]  # the responses, (scans, edges), and their hypothesis


@dataclass(frozen=True, eq=False)
class _EdgeFeature:
    """The edges of `graph`, (d, d) boolean, as a `Feature` whose `source` and `target` are region indices."""

    graph: np.ndarray
    values: np.ndarray
    name = FEATURE_NAME

    @property
    def scan_count(self) -> int:
        return len(self.values)

    def run_tests(self, hypothesis: Hypothesis, flips: SignFlips | None) -> FeatureResult:
        """Test every edge. The FWER and the pooled FDR compare all edges under the same sign flips."""
        tables, blocks = [], []
        for responses, model in self._iterate_models(hypothesis):
            chunks: list[np.ndarray] = []
            tests = run_feature_tests(responses, model, flips, lambda wald, _: chunks.append(wald))  # noqa: B023
            tables.append(tests.table)
            blocks += [np.vstack(chunks)] if chunks else []
        sources, targets = np.nonzero(self.graph)
        table = pd.concat(tables, ignore_index=True).assign(
            source=sources, target=targets, **{POOLED_FDR_COLUMN: np.nan}
        )
        if not (is_tested := table["p_value"].notna().to_numpy()).any():
            return FeatureResult({"edges": table}, None)
        statistics = np.hstack(blocks)[:, is_tested]
        maxima = statistics.max(axis=1)
        table.loc[is_tested, "p_fwer"] = compute_tail_p(maxima, statistics[0])
        table.loc[is_tested, POOLED_FDR_COLUMN] = compute_fdr(statistics[0], statistics[1:])
        return FeatureResult({"edges": table}, maxima)

    def _iterate_models(self, hypothesis: Hypothesis) -> Iterator[_Model]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class WeightFeature(_EdgeFeature):
    """`values` holds each scan's own weights, (scans, edges)."""

    @classmethod
    def from_series(
        cls, series: Sequence[np.ndarray], graph: np.ndarray, transform: CovarianceTransform | None
    ) -> WeightFeature:
        """Refit each of `series`, (time, d). A weight is NaN if the scan lacks its target or any parent."""
        weights = np.empty((len(series), graph.sum()))
        for index, scan_series in enumerate(series):
            standardised = standardise_runs([scan_series])
            is_missing = ~standardised.any(axis=0)
            correlation = standardised.T @ standardised / len(standardised) + np.diag(is_missing)
            scan_weights = regress_on_parents(
                (transform(correlation) if transform else correlation)[None], graph
            )[0]
            scan_weights[:, is_missing | graph[is_missing].any(axis=0)] = np.nan
            weights[index] = scan_weights[graph]
        return cls(graph, weights)

    def _iterate_models(self, hypothesis: Hypothesis) -> Iterator[_Model]:
        yield self.values, hypothesis


@dataclass(frozen=True, eq=False)
class InteractionFeature(_EdgeFeature):
    """`values` holds betas, (scans, d). An edge's effect is its source's interaction with the term."""

    design: StudyDesign

    @classmethod
    def from_betas(
        cls, betas: np.ndarray, graph: np.ndarray, transform: CovarianceTransform | None, design: StudyDesign
    ) -> InteractionFeature:
        """Centre `betas`, in which NaN is a missing value, and apply the filter of `transform`."""
        centred = np.nan_to_num(betas - pd.DataFrame(betas).mean().to_numpy())
        filtered = centred @ transform.filter if transform else centred
        return cls(graph, np.where(np.isfinite(betas), filtered, np.nan), design)

    def _iterate_models(self, hypothesis: Hypothesis) -> Iterator[_Model]:
        """Yield the target's regression on its parents, with slopes that depend on the whole design."""
        if np.any(hypothesis.weights.data < 0):
            hypothesis = _expand_to_scans(hypothesis, self.design)
        nuisance = compute_basis(hypothesis.nuisance)
        moderators = np.hstack([nuisance, hypothesis.predictors])
        for source, target in np.argwhere(self.graph):
            parents = np.flatnonzero(self.graph[:, target])
            is_known = np.isfinite(self.values[:, [target, *parents]]).all(axis=1)
            responses = np.where(is_known, self.values[:, target], np.nan)
            regressors = hypothesis.weights @ np.nan_to_num(self.values[:, parents])
            tested, others = regressors[:, parents == source], regressors[:, parents != source]
            if len(moderators) >= _MIN_ROWS_PER_COLUMN * (len(parents) + 1) * moderators.shape[1]:
                others = multiply_columns(others, moderators)
            yield (
                responses[:, None],
                replace(
                    hypothesis,
                    predictors=tested * hypothesis.predictors,
                    design_nuisance=np.hstack([moderators, tested * nuisance, others]),
                    covariates={},
                ),
            )


def estimate_edge_effects(
    feature: WeightFeature | InteractionFeature, design: StudyDesign, resample_count: int, seed: int
) -> pd.DataFrame:
    """Return the statistics analysis's edge table for `feature`, with POOLED_FDR_COLUMN as a last column."""
    table = analyze_study(design, [feature] if feature.graph.any() else [], resample_count, seed).edges
    return table.reindex(columns=[*table.columns.drop(POOLED_FDR_COLUMN, errors="ignore"), POOLED_FDR_COLUMN])


def add_covariates(design: StudyDesign, covariates: dict[str, np.ndarray]) -> StudyDesign:
    """Adjust every testable hypothesis for `covariates` too, each (scans, columns)."""

    def adjust_hypothesis(hypothesis: Hypothesis) -> Hypothesis:
        if hypothesis.status is not TermStatus.TESTABLE:
            return hypothesis
        added = {
            name: (hypothesis.weights @ (columns - columns.mean(axis=0))).round(9)
            for name, columns in covariates.items()
            if name not in design.values
        }
        added = {name: columns for name, columns in added.items() if columns.any()}
        return replace(hypothesis, covariates=added | hypothesis.covariates)

    terms = (
        replace(
            term, main=adjust_hypothesis(term.main), follow_ups=tuple(map(adjust_hypothesis, term.follow_ups))
        )
        for term in design.terms
    )
    return replace(design, terms=tuple(terms))


def _expand_to_scans(hypothesis: Hypothesis, design: StudyDesign) -> Hypothesis:
    """Restate a within-subject `hypothesis` with a row for each scan and a cluster for each unit.

    A slope is no linear function of one scan, so it has no contrast within a subject.
    """
    nuisance = compute_basis(hypothesis.design_nuisance)
    if compute_partial_basis(hypothesis.predictors, nuisance).shape != hypothesis.predictors.shape:
        return hypothesis  # not estimable
    scans = hypothesis.scans
    weights = hypothesis.weights[:, scans].toarray()
    covariate_count = sum(columns.shape[1] for columns in design.covariates.values())
    terms = design.matrix.loc[scans].iloc[:, 1 : design.matrix.shape[1] - covariate_count].to_numpy(float)
    # Row j maps coefficients of the formula's columns to the coefficient of predictor j.
    model = np.hstack([hypothesis.predictors, nuisance])
    contrasts = np.linalg.lstsq(model, weights @ terms)[0][: hypothesis.predictors.shape[1]]
    rows = np.abs(weights).argmax(axis=0)
    return replace(
        hypothesis,
        weights=eye_array(len(design.subjects), format="csr")[scans],
        predictors=terms @ np.linalg.pinv(contrasts),
        design_nuisance=(terms @ null_space(contrasts)).round(9),
        covariates={name: weights.T @ columns for name, columns in hypothesis.covariates.items()},
        subjects=hypothesis.subjects[rows],
        units=hypothesis.units[rows],
        cells=hypothesis.cells[rows],
        is_clustered=True,
    )
