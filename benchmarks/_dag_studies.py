"""The joint DAG's steps on arrays in memory, and a label permutation test as a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Self

import numpy as np
import pandas as pd

from boldgraph.dag.fit import regress_on_parents
from boldgraph.dag.grouping import Grouping
from boldgraph.dag.inference.analysis import DagAnalysis, RandomStream, fit_pooled_graph, merge_batches
from boldgraph.dag.inference.effects import InteractionFeature, WeightFeature, estimate_edge_effects
from boldgraph.dag.inference.permutation import compute_group_contrast
from boldgraph.dag.inference.tables import ALPHA_FRACTIONS, DagResults
from boldgraph.dag.model import DagSettings
from boldgraph.dag.observations import (
    build_beta_observations,
    build_contrast_observations,
    build_series_observations,
    standardise_runs,
)
from boldgraph.dag.priors import Priors
from boldgraph.dag.shared_signal import estimate_shared_signal
from boldgraph.dag.skew import orient_edges_by_skew
from boldgraph.simulate.networks import simulate_networks
from boldgraph.stats.design import build_design
from boldgraph.stats.exceedances import compute_fdr
from boldgraph.stats.hypothesis import TermStatus
from boldgraph.stats.significance import ALPHA

NULL_BETA_KINDS = ("8 v 16, SD ratio 1.5", "site", "age", "litters", "pairs")


@dataclass(frozen=True)
class DagStudy:
    """A study with default settings, up to the pooled graph. The factor is `group`."""

    grouping: Grouping
    analysis: DagAnalysis
    feature: WeightFeature | InteractionFeature

    @classmethod
    def from_arrays(
        cls,
        values: Sequence[np.ndarray] | np.ndarray,
        participants: pd.DataFrame,
        seed: int,
        formula: str = "group",
        voxels: np.ndarray | None = None,
    ) -> Self:
        """`values` has a series or a row of betas for each scan. Column v of `voxels` is in region v % d."""
        design = build_design(participants, formula)
        grouping, d = Grouping.from_design(design, "group"), values[0].shape[-1]
        dag_design, is_series = grouping.build_dag_design({}), values[0].ndim == 2
        if is_series:
            runs = [[values[scan] for scan in scans] for scans in grouping.scans]
            observations = build_series_observations(runs, dag_design)
        elif voxels is None:
            observations = build_beta_observations(grouping.average_scans(np.array(values)), dag_design)
        else:
            regions = np.arange(voxels.shape[1]) % d
            observations = build_contrast_observations(voxels, regions, np.array(values), dag_design, 0.05)
        rng = RandomStream.SHARED_SIGNAL.create_generator(seed)
        shared = estimate_shared_signal(observations.compute_pooled_moments(), None, rng)
        observations = replace(observations, transform=shared.transform).rescale_regions(by_region=True)
        transform, settings, priors = observations.transform, DagSettings(), Priors.create_empty(d)
        assert transform is not None
        graph = fit_pooled_graph(observations, settings, priors, seed)
        feature: WeightFeature | InteractionFeature
        if is_series:
            series = (standardise_runs(subject_runs) @ transform.filter for subject_runs in runs)
            if (by_skew := orient_edges_by_skew(series, graph, priors)).any():
                priors = replace(priors, forbidden=by_skew.T)
                graph = fit_pooled_graph(observations, settings, priors, seed)
            feature = WeightFeature.from_series(list(values), graph, transform)
        else:
            feature = InteractionFeature.from_betas(np.array(values), graph, transform, design)
        return cls(grouping, DagAnalysis(observations, settings, priors, graph, seed), feature)

    def estimate_effects(self, resample_count: int) -> pd.DataFrame:
        return estimate_edge_effects(self.feature, self.grouping.design, resample_count, self.analysis.seed)

    def build_results(
        self, effects: pd.DataFrame, subsample_count: int, permutation_count: int
    ) -> DagResults:
        analysis, no_edges = self.analysis, self.analysis.priors.required
        is_testable = self.grouping.term.status is TermStatus.TESTABLE
        return DagResults(
            groups=np.array(self.grouping.groups),
            regions=np.arange(len(no_edges)),
            group_sizes=np.bincount(self.grouping.labels),
            pooled_edges=analysis.pooled_edges,
            by_prior=no_edges,
            by_skew=analysis.priors.known_directions,
            observed=analysis.fit_observed(),
            subsamples=analysis.fit_subsamples(range(subsample_count)),
            permutations=analysis.fit_permutations(range(permutation_count if is_testable else 0)),
            term="group",
            effects=effects.query("term == 'group' and kind == 'main'"),
        )

    def find_different_edges(self, effects: pd.DataFrame, permutation_count: int) -> pd.DataFrame:
        """Return the findings of differences.tsv, with no more refits than it takes to decide them."""
        results = self.build_results(effects, 0, 0)
        observed, batches = results.observed["largest_changes"], []
        limit = ALPHA * ALPHA_FRACTIONS["presence"] * (permutation_count + 1) + 1e-9
        counts = np.where((observed > 0) & (self.grouping.term.status is TermStatus.TESTABLE), 1, np.inf)
        for indices in batched(range(permutation_count), 5, strict=False):
            if (counts > limit).all():
                break
            batches.append(self.analysis.fit_permutations(indices))
            counts += np.sum(batches[-1]["largest_changes"] >= observed, axis=0)
        else:
            results = replace(results, permutations=merge_batches(batches))
        return results.build_difference_table().query("p_corrected <= @ALPHA")

    def find_edges_by_label_permutation(self, permutation_count: int) -> np.ndarray:
        """Return the edges, (findings, 2), whose group weights differ when the design is ignored."""
        observations, graph = self.analysis.observations, self.analysis.pooled_edges
        rng, labels = np.random.default_rng(self.analysis.seed), observations.labels
        labellings = [labels, *(rng.permutation(labels) for _ in range(permutation_count))]
        covariance = np.concatenate([observations.compute_moments(each).covariance for each in labellings])
        weights = regress_on_parents(covariance, graph)[:, graph].reshape(len(labellings), 2, graph.sum())
        statistics = compute_group_contrast(weights, np.bincount(labels))
        p_values = compute_fdr(statistics[0], statistics[1:], atol=1e-9)
        return np.argwhere(graph)[p_values <= ALPHA * ALPHA_FRACTIONS["weight"]]


def build_group_table(sizes: Sequence[int]) -> pd.DataFrame:
    return pd.DataFrame({"group": np.repeat(["control", "case"], sizes)})


def simulate_null_betas(kind: str, rng: np.random.Generator, d: int = 10) -> tuple[np.ndarray, pd.DataFrame]:
    """Return betas and participants of one of NULL_BETA_KINDS. Weights vary, but not with the group."""
    weights = simulate_networks("none", int(rng.integers(2**31)), (1,), d).weights[0]
    table = build_group_table((8, 16) if kind.startswith("8 v 16") else (30, 30))
    is_case, noise = (table["group"] == "case").to_numpy(), rng.standard_normal((len(table), d))
    moderator = np.zeros(len(table))
    if kind == "site":
        table["site"] = np.repeat(list("ABAB"), [24, 6, 6, 24])
        moderator = np.where(table["site"] == "A", -1.0, 1.0)
    elif kind == "age":
        table["age"] = moderator = is_case - 0.5 + 0.85 * rng.standard_normal(60)
    elif kind in ("litters", "pairs"):
        units = np.arange(60) // 5 if kind == "litters" else np.arange(60) % 30
        table["litter" if kind == "litters" else "participant_id"] = units
        moderator = rng.standard_normal(30)[units]
        noise += rng.standard_normal((30, d))[units]
    else:
        noise[~is_case] *= 1.5
    mixing = np.linalg.inv(np.eye(d) - weights * (1 + 0.4 * moderator)[:, None, None])
    return np.einsum("si,sij->sj", noise, mixing), table
