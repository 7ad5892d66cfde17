"""The features `connectivity` and `dynamic_connectivity`: tests of edges, regions, networks and the brain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from boldgraph.stats.edge_measures import EdgeMeasures, average_edges
from boldgraph.stats.features import Feature, FeatureResult, MatrixFeature, TableName
from boldgraph.stats.hypothesis import Hypothesis
from boldgraph.stats.multiple_testing import (
    combine_null_distributions,
    combine_statistics,
    compute_observed_p,
    compute_tail_p,
)
from boldgraph.stats.nbs import DEFAULT_THRESHOLD, ComponentAccumulator, convert_threshold
from boldgraph.stats.region_scores import RegionAccumulator
from boldgraph.stats.resampling import FeatureTests, SignFlips, run_feature_tests
from boldgraph.stats.significance import ALPHA

# The shares of the error rate in a region's test: the sum and the maximum on Fisher's z, then on the
# logarithm, which has more power; and the sum and the maximum of each dynamic measure.
STATIC_WEIGHTS = (0.25, 0.25, 1.0, 0.5)
DYNAMIC_WEIGHTS = (0.5, 0.25)


def build_connectivity_features(
    measures: EdgeMeasures,
    regions: Sequence[str],
    networks: Mapping[str, str] | None = None,
    nbs_threshold: float = DEFAULT_THRESHOLD,
) -> list[Feature]:
    """Return `connectivity`, and `dynamic_connectivity` if `measures` has windows.

    `networks` maps regions to their networks; a region without an entry belongs to none.
    """
    sources, targets = np.triu_indices(len(regions), 1)
    edges = np.arange(len(sources))
    incidence = csr_array((np.ones(2 * len(edges)), (np.r_[sources, targets], np.r_[edges, edges])))
    features: list[Feature] = [
        StaticConnectivity(
            measures=measures,
            regions=regions,
            region_means=average_edges(measures.fisher_z, incidence),
            brain_means=average_edges(measures.fisher_z, csr_array(np.ones((1, len(edges))))),
            networks=_build_network_feature(measures, regions, networks or {}),
            nbs_threshold=nbs_threshold,
        )
    ]
    if measures.dynamic:
        means = {name: average_edges(values, incidence) for name, values in measures.dynamic.items()}
        features.append(DynamicConnectivity(measures.dynamic, regions, means))
    return features


@dataclass(frozen=True, eq=False)
class StaticConnectivity:
    """Whole-run connectivity. Estimates are in Fisher's z; the regions' tests also use the logarithm."""

    measures: EdgeMeasures
    regions: Sequence[str]
    region_means: np.ndarray  # (scans, regions)
    brain_means: np.ndarray  # (scans, 1)
    networks: MatrixFeature | None
    nbs_threshold: float
    name: str = "connectivity"

    @property
    def scan_count(self) -> int:
        return len(self.region_means)

    def run_tests(self, hypothesis: Hypothesis, flips: SignFlips | None) -> FeatureResult:
        """Run all levels under the same sign flips; the omnibus statistic is their Tippett combination."""
        region_count = len(self.regions)
        accumulators = [RegionAccumulator(region_count), RegionAccumulator(region_count)]
        threshold = convert_threshold(self.nbs_threshold, hypothesis.predictors.shape[1])
        components = ComponentAccumulator(region_count, threshold)

        def add_chunk(statistics: np.ndarray, evidence: np.ndarray) -> None:
            accumulators[0].add_chunk(statistics, evidence)
            components.add_chunk(statistics)

        edges = run_feature_tests(self.measures.fisher_z, hypothesis, flips, add_chunk)
        brain = run_feature_tests(self.brain_means, hypothesis, flips)
        networks = self.networks.run_tests(hypothesis, flips) if self.networks else FeatureResult({}, None)
        names, (sources, targets) = np.array(self.regions, object), np.triu_indices(region_count, 1)
        tables: dict[TableName, pd.DataFrame] = {
            "regions": _describe_regions(self.regions, self.region_means, edges, hypothesis),
            "edges": edges.table.assign(source=names[sources], target=names[targets]),
            "measures": brain.table.reindex([0, 1]).assign(measure=["mean_connectivity", "all_edges"]),
            **networks.tables,
        }
        tables["measures"].loc[1, "subject_count"] = hypothesis.subject_count
        if edges.maxima is None or brain.maxima is None:
            return FeatureResult(tables, None)

        run_feature_tests(self.measures.logarithm, hypothesis, flips, accumulators[1].add_chunk)
        tables["edges"]["component"], tables["components"] = components.build_tables(
            edges.table["estimate"].to_numpy(), self.regions
        )
        families = [family for each in accumulators for family in each.get_region_statistics()]
        scores = _add_region_tests(tables["regions"], families, STATIC_WEIGHTS)
        totals = [accumulator.get_total_evidence() for accumulator in accumulators]
        _add_brain_tests(tables["measures"], brain.maxima, combine_null_distributions(totals))
        distributions = [family.max(axis=1) for family in families]
        distributions += [*totals, edges.maxima, components.get_largest_sizes(), brain.maxima]
        if networks.null_distribution is not None:
            distributions.append(networks.null_distribution)
        return FeatureResult(tables, combine_null_distributions(distributions), scores)


@dataclass(frozen=True, eq=False)
class DynamicConnectivity:
    """The trend and the variability of connectivity over windows, tested for each region."""

    measures: dict[str, np.ndarray]  # name -> (scans, edges)
    regions: Sequence[str]
    region_means: dict[str, np.ndarray]  # name -> (scans, regions)
    name: str = "dynamic_connectivity"

    @property
    def scan_count(self) -> int:
        return len(next(iter(self.measures.values())))

    def run_tests(self, hypothesis: Hypothesis, flips: SignFlips | None) -> FeatureResult:
        """Test each region on both measures. Its estimates are those of the measure with more evidence."""
        accumulators, tables = [], []
        for name, values in self.measures.items():
            accumulators.append(RegionAccumulator(len(self.regions)))
            edges = run_feature_tests(values, hypothesis, flips, accumulators[-1].add_chunk)
            table = _describe_regions(self.regions, self.region_means[name], edges, hypothesis)
            tables.append(table.assign(measure=name))
        if flips is None:
            return FeatureResult(
                {"regions": _select_rows(tables, [t["peak_statistic"].abs() for t in tables])}, None
            )
        statistics = [accumulator.get_region_statistics() for accumulator in accumulators]
        table = _select_rows(tables, [_scale_to_threshold(list(pair)) for pair in statistics])
        families = [family for pair in statistics for family in pair]
        scores = _add_region_tests(table, families, DYNAMIC_WEIGHTS * len(statistics))
        distributions = [family.max(axis=1) for family in families]
        distributions += [accumulator.get_total_evidence() for accumulator in accumulators]
        return FeatureResult({"regions": table}, combine_null_distributions(distributions), scores)


def _build_network_feature(
    measures: EdgeMeasures, regions: Sequence[str], networks: Mapping[str, str]
) -> MatrixFeature | None:
    """Return the mean Fisher's z within each network and between each pair, or None without networks."""
    names = list(dict.fromkeys(networks[region] for region in regions if region in networks))
    codes = np.array([names.index(networks[region]) if region in networks else -1 for region in regions])
    first, second = np.sort(codes[np.array(np.triu_indices(len(regions), 1))], axis=0)
    members = {
        (names[j], names[k]): edges
        for j, k in combinations_with_replacement(range(len(names)), 2)
        if len(edges := np.flatnonzero((first == j) & (second == k)))
    }
    if not members:
        return None
    counts = [len(edges) for edges in members.values()]
    membership = csr_array(
        (np.ones(sum(counts)), np.concatenate([*members.values()]), np.cumsum([0, *counts])),
        (len(members), len(first)),
    )
    labels = pd.DataFrame(list(members), columns=["source", "target"]).assign(edge_count=counts)
    return MatrixFeature("connectivity", average_edges(measures.fisher_z, membership), labels, "networks")


def _describe_regions(
    regions: Sequence[str], means: np.ndarray, edges: FeatureTests, hypothesis: Hypothesis
) -> pd.DataFrame:
    """Return the estimates for the mean of each region's edges, and its edge of the largest statistic."""
    table = run_feature_tests(means, hypothesis, None).table
    sources, targets = np.triu_indices(len(regions), 1)
    edge_indices = np.full((len(regions), len(regions)), -1)
    edge_indices[sources, targets] = edge_indices[targets, sources] = np.arange(len(sources))
    magnitudes = np.append(edges.table["statistic"].abs().fillna(-1), -2)  # the last is for the diagonal
    partners = magnitudes[edge_indices].argmax(axis=1)
    peaks = edges.table.iloc[edge_indices[np.arange(len(regions)), partners]].reset_index(drop=True)
    # A region is tested if any of its edges is; `_add_region_tests` replaces the placeholder.
    is_tested = np.append(edges.table["p_value"].notna(), False)[edge_indices].any(axis=1)
    return table.assign(
        region=regions,
        statistic=np.nan,
        p_value=np.where(is_tested, 1.0, np.nan),
        peak_partner=pd.Series(np.array(regions, object)[partners]).where(peaks["statistic"].notna()),
        peak_estimate=peaks["estimate"],
        peak_statistic=peaks["statistic"],
    )


def _add_region_tests(
    table: pd.DataFrame, families: list[np.ndarray], weights: Sequence[float]
) -> np.ndarray:
    """Write the tests of the combined `families`, each (resamples, regions), to `table`. Return scores."""
    scores = combine_statistics(families, weights)
    is_tested = table["p_value"].notna()
    table["statistic"] = np.where(is_tested, _scale_to_threshold(families), np.nan)
    table["p_value"] = np.where(is_tested, (scores >= scores[0]).mean(axis=0), np.nan)
    table["p_fwer"] = np.where(is_tested, compute_tail_p(scores.max(axis=1), scores[0]), np.nan)
    return scores


def _scale_to_threshold(families: list[np.ndarray]) -> np.ndarray:
    """Return each region's largest ratio of an observed statistic to its family-wise critical value."""
    ratios = [family[0] / max(np.quantile(family.max(axis=1), 1 - ALPHA), 1e-30) for family in families]
    return np.max(ratios, axis=0).astype(float)


def _add_brain_tests(table: pd.DataFrame, mean_statistics: np.ndarray, edge_scores: np.ndarray) -> None:
    """Write the test of all edges to row 1 of `table`, and correct both rows for each other."""
    table.loc[1, "p_value"] = compute_observed_p(edge_scores)
    scores = np.hstack([combine_statistics([each[:, None]]) for each in (mean_statistics, edge_scores)])
    table["p_fwer"] = np.where(
        table["p_value"].notna(), compute_tail_p(scores.max(axis=1), scores[0]), np.nan
    )


def _select_rows(tables: list[pd.DataFrame], scores: Sequence[np.ndarray]) -> pd.DataFrame:
    """Return each region's row from the table in which its score is highest."""
    best = np.nan_to_num(scores, nan=-1).argmax(axis=0)
    return pd.concat(tables).iloc[best * len(best) + np.arange(len(best))].reset_index(drop=True)
