"""Build the result tables from the observed fit, its subsamples and its permutations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from boldgraph.dag.inference import permutation
from boldgraph.dag.inference.analysis import Arrays, compute_structural_changes
from boldgraph.dag.inference.effects import POOLED_FDR_COLUMN
from boldgraph.dag.inference.measures import MEASURES, is_hub
from boldgraph.stats.significance import ALPHA

MIN_STABLE_FREQUENCY = 0.5  # of the subsamples, for an edge to be shown
MIN_DIRECTION_FREQUENCY = 0.8  # of the subsamples that have an edge, for it to count as directed
# The fraction of ALPHA that each of the three edge tests uses.
ALPHA_FRACTIONS = {"weight": 0.8, "presence": 0.1, "direction": 0.1}


@dataclass(frozen=True)
class DagResults:
    """The arrays of one analysis. `subsamples` and `permutations` may be empty.

    `pooled_edges`, and the directions set `by_prior` and `by_skew`, are (d, d) boolean. `effects` holds the
    tests of `term` from `estimate_edge_effects`, with a row for each of `pooled_edges`.
    """

    groups: np.ndarray
    regions: np.ndarray
    group_sizes: np.ndarray
    pooled_edges: np.ndarray
    by_prior: np.ndarray
    by_skew: np.ndarray
    observed: Arrays
    subsamples: Arrays
    permutations: Arrays
    term: str
    effects: pd.DataFrame

    @property
    def graph_types(self) -> list[str]:
        return ["directed", "undirected"] if "partial" in self.observed else ["directed"]

    def build_edge_table(self) -> pd.DataFrame:
        k, i, j = indices = np.nonzero(self.observed["weights"])
        directed = self._is_directed[indices]
        reason = np.select([self.by_prior[i, j], self.by_skew[i, j]], ["prior", "skew"], "structure")
        return self._build_edge_names(i, j, k).assign(
            weight=self.observed["weights"][indices],
            frequency=self._frequencies[0][indices],
            directed=directed,
            direction_frequency=self._frequencies[1][indices],
            decided_by=pd.Series(reason).where(directed),
        )

    def build_difference_table(self) -> pd.DataFrame:
        return self._differences.drop(columns=["strongest", "exclusive"])

    def build_characteristic_edge_table(self) -> pd.DataFrame:
        significant = self._differences[self._differences.p_corrected <= ALPHA].reset_index(drop=True)
        weights = significant[[f"weight_{group}" for group in self.groups]].to_numpy()
        significant = significant.assign(
            group=self.groups[significant.strongest], weight=weights[significant.index, significant.strongest]
        )
        return significant[["group", "source", "target", "weight", "exclusive", "directed", "p_corrected"]]

    def build_measure_table(self) -> pd.DataFrame:
        tables = []
        for graph_type in self.graph_types:
            key = f"{graph_type}_measures"
            values = self.observed[key]
            samples = self.subsamples.get(key, np.full((1, *values.shape), np.nan))
            # Subsamples give sparser graphs, so their distribution is recentred on the observed value.
            samples = values + samples - np.median(samples, axis=0)
            low, high = np.clip(np.percentile(samples, [2.5, 97.5], axis=0), 0, 1)
            m, k = np.indices(values.T.shape).reshape(2, -1)
            names, matched = map(np.array, zip(*MEASURES, strict=True))
            p_values, p_corrected = self._compute_max_t_p_values(key, min_std=1e-9)
            columns = {
                "graph": graph_type,
                "measure": names[m],
                "matched": matched[m],
                "group": self.groups[k],
            }
            columns |= {"value": values[k, m], "low": low[k, m], "high": high[k, m]}
            tables.append(pd.DataFrame(columns | {"p_value": p_values[m], "p_corrected": p_corrected[m]}))
        return pd.concat(tables, ignore_index=True)

    def build_hub_table(self) -> pd.DataFrame:
        tables = []
        for graph_type in self.graph_types:
            degree = self._get_degrees(graph_type)
            k, kind, region = indices = tuple(np.indices(degree.shape).reshape(3, -1))
            kinds = np.array(["in", "out", "sum"])[-degree.shape[1] :]
            # min_std keeps a region of nearly constant degree from dominating the maximum statistic.
            p_values, p_corrected = self._compute_max_t_p_values(f"{graph_type}_degrees", min_std=0.25)
            columns = {
                "graph": graph_type,
                "group": self.groups[k],
                "region": self.regions[region],
                "kind": kinds[kind],
            }
            columns |= {"degree": degree[indices], "hub": is_hub(degree)[indices]}
            tables.append(
                pd.DataFrame(
                    columns | {"p_value": p_values[kind, region], "p_corrected": p_corrected[kind, region]}
                )
            )
        return pd.concat(tables, ignore_index=True)

    def build_undirected_edge_table(self) -> pd.DataFrame:
        k, i, j = indices = np.nonzero(np.triu(self.observed["partial"]))
        return self._build_edge_names(i, j, k).assign(
            weight=self.observed["partial"][indices], in_directed=self._is_adjacent[indices]
        )

    def build_overlap_table(self) -> pd.DataFrame:
        directed, undirected = np.triu(self._is_adjacent), np.triu(self.observed["partial"] != 0)
        hubs = [is_hub(self._get_degrees(graph_type))[:, -1] for graph_type in self.graph_types]
        shared, union = (directed & undirected).sum(axis=(1, 2)), (directed | undirected).sum(axis=(1, 2))
        return pd.DataFrame(
            {
                "group": self.groups,
                "directed_edges": directed.sum(axis=(1, 2)),
                "undirected_edges": undirected.sum(axis=(1, 2)),
                "shared_edges": shared,
                "jaccard": shared / np.where(union > 0, union, np.nan),
                "directed_hubs": hubs[0].sum(axis=1),
                "undirected_hubs": hubs[1].sum(axis=1),
                "shared_hubs": (hubs[0] & hubs[1]).sum(axis=1),
            }
        )

    @cached_property
    def _differences(self) -> pd.DataFrame:
        tables = [self._build_weight_tests(), *map(self._build_structure_tests, ("presence", "direction"))]
        return pd.concat(tables).sort_values(["p_corrected", "p_value"], kind="stable", ignore_index=True)

    def _build_weight_tests(self) -> pd.DataFrame:
        weights, tests = self.observed["tested_weights"], self.effects.reset_index(drop=True)
        adjusted = weights
        if len(weights) == 2:  # a covariate can reverse the sign of the groups' unadjusted difference
            difference = tests["estimate"].fillna(pd.Series(weights[1] - weights[0])).to_numpy(float)
            adjusted = weights.mean(axis=0) + np.outer([-0.5, 0.5], difference)
        tests = tests.assign(p_corrected=tests[POOLED_FDR_COLUMN])
        return self._build_test_table("weight", self.pooled_edges, weights, adjusted, tests)

    def _build_structure_tests(self, test: str) -> pd.DataFrame:
        index = ("presence", "direction").index(test)
        changes = compute_structural_changes(self.observed["weights"], self.pooled_edges)[index]
        mask = changes > 0
        weights, p_values = self.observed["weights"][:, mask], np.full(mask.sum(), np.nan)
        if self.permutations:
            p_values = permutation.compute_fwer_p_values(
                changes[mask], self._stack_observed_and_null("largest_changes")[:, index]
            )
        tests = pd.DataFrame(dict.fromkeys(("p_value", "p_corrected", "p_fwer"), p_values)).assign(
            estimate=weights[1] - weights[0] if len(weights) == 2 else np.nan, ci_low=np.nan, ci_high=np.nan
        )
        return self._build_test_table(test, mask, weights, weights, tests)

    def _build_test_table(
        self, test: str, mask: np.ndarray, weights: np.ndarray, adjusted: np.ndarray, tests: pd.DataFrame
    ) -> pd.DataFrame:
        """`tests` has a row, and `weights` and the `adjusted` weights a column, for each edge of `mask`."""
        i, j = np.nonzero(mask)
        strongest = np.abs(adjusted).argmax(axis=0)
        present = (self.observed["weights"] != 0 if test == "direction" else self._is_adjacent)[:, i, j]
        return self._build_edge_names(i, j).assign(
            **{
                f"weight_{group}": group_weights
                for group, group_weights in zip(self.groups, weights, strict=True)
            },
            p_value=tests["p_value"],
            p_corrected=np.minimum(tests["p_corrected"] / ALPHA_FRACTIONS[test], 1.0),
            test=test,
            directed=self._is_directed[:, i, j].any(axis=0),
            term=self.term,
            **tests[["estimate", "ci_low", "ci_high", "p_fwer"]],
            strongest=strongest,
            exclusive=present.sum(axis=0) == present[strongest, np.arange(len(i))],
        )

    def _compute_max_t_p_values(self, key: str, min_std: float) -> tuple[np.ndarray, np.ndarray]:
        shape = self.observed[key].shape[1:]
        if key not in self.permutations:
            return np.full(shape, np.nan), np.full(shape, np.nan)
        values = self._stack_observed_and_null(key)
        statistics = permutation.compute_group_contrast(
            values.reshape(*values.shape[:2], -1), self.group_sizes, min_std
        )
        p_corrected = permutation.compute_fwer_p_values(statistics[0], statistics.max(axis=1))
        return permutation.compute_uncorrected_p_values(statistics).reshape(shape), p_corrected.reshape(shape)

    def _stack_observed_and_null(self, key: str) -> np.ndarray:
        return np.concatenate([self.observed[key][None], self.permutations[key]])

    def _get_degrees(self, graph_type: str) -> np.ndarray:
        key = f"{graph_type}_degrees"
        return self.subsamples[key].mean(axis=0) if key in self.subsamples else self.observed[key]

    @cached_property
    def _is_adjacent(self) -> np.ndarray:
        return self.observed["pattern"] | self.observed["pattern"].mT

    @cached_property
    def _frequencies(self) -> np.ndarray:
        """The frequency of each adjacency, and of each direction given the adjacency: (2, groups, d, d)."""
        if not self.subsamples:
            return np.full((2, *self._is_adjacent.shape), np.nan)
        adjacency_counts, subsample_count = (
            self.subsamples["joined"],
            len(self.subsamples["directed_measures"]),
        )
        return np.array(
            [
                adjacency_counts / subsample_count,
                self.subsamples["compelled"] / np.maximum(adjacency_counts, 1),
            ]
        )

    @cached_property
    def _is_directed(self) -> np.ndarray:
        compelled = self.observed["pattern"] & ~self.observed["pattern"].mT
        return compelled & (~(self._frequencies[1] < MIN_DIRECTION_FREQUENCY) | self.by_prior | self.by_skew)

    def _build_edge_names(self, i: np.ndarray, j: np.ndarray, k: np.ndarray | None = None) -> pd.DataFrame:
        group = {} if k is None else {"group": self.groups[k]}
        return pd.DataFrame(group | {"source": self.regions[i], "target": self.regions[j]})
