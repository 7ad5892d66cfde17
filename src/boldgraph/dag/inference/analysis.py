"""Fit the observed labels, subsamples and permutations with settings that were chosen without labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from boldgraph.dag.equivalence import compute_cpdag
from boldgraph.dag.fit import fit_dags, regress_on_parents
from boldgraph.dag.inference.measures import compute_degrees, compute_group_measures
from boldgraph.dag.model import DagSettings
from boldgraph.dag.observations import Observations
from boldgraph.dag.priors import Priors
from boldgraph.dag.undirected import estimate_partial_correlations

type Arrays = dict[str, np.ndarray]


class RandomStream(IntEnum):
    """Each source of randomness has its own generator, so results do not depend on execution order."""

    SHARED_SIGNAL = 0
    PENALTIES = 1
    POOLED = 2
    OBSERVED = 3
    SUBSAMPLE = 4
    PERMUTATION = 5

    def create_generator(self, seed: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([seed, self.value, index])


def fit_pooled_graph(
    observations: Observations, settings: DagSettings, priors: Priors, seed: int
) -> np.ndarray:
    """Fit all subjects as one group, and return the edges, (d, d) boolean.

    The shared penalty is halved, because pooling dilutes an edge that only one group has.
    """
    per_group, shared = settings.effective_penalties
    pooled_settings = replace(settings, penalties=(per_group, shared / 2))
    return (
        fit_dags(
            observations.compute_pooled_moments(),
            pooled_settings,
            priors,
            RandomStream.POOLED.create_generator(seed),
        ).weights[0]
        != 0
    )


@dataclass(frozen=True)
class DagAnalysis:
    """The weights of `pooled_edges` are tested. With `undirected`, every fit adds a graphical lasso."""

    observations: Observations
    settings: DagSettings
    priors: Priors
    pooled_edges: np.ndarray
    seed: int
    undirected: bool = False

    def fit_observed(self) -> Arrays:
        """Fit the observed labels. `tested_weights` are refitted on `pooled_edges`, without the screen."""
        labels = self.observations.labels
        covariance = self.observations.compute_moments(labels, screened=False).covariance
        return self._fit_labelling(labels, RandomStream.OBSERVED.create_generator(self.seed)) | {
            "tested_weights": regress_on_parents(covariance, self.pooled_edges)[:, self.pooled_edges]
        }

    def fit_subsamples(self, indices: Iterable[int]) -> Arrays:
        """Fit the subsamples of `indices`, and return a row of statistics for each.

        The arrays `joined` and `compelled`, (groups, d, d), count the subsamples in which two regions are
        adjacent, and those in which the edge is directed.
        """
        shape = (self.observations.group_count, *self.pooled_edges.shape)
        adjacency_counts, compelled_counts, statistics = (
            np.zeros(shape, np.int32),
            np.zeros(shape, np.int32),
            [],
        )
        for draw in self._iterate_draws(RandomStream.SUBSAMPLE, self.observations.subsample_labels, indices):
            adjacency_counts += draw["pattern"] | draw["pattern"].mT
            compelled_counts += draw["pattern"] & ~draw["pattern"].mT
            statistics.append(_select_statistics(draw))
        return (
            _stack_draws(statistics) | {"joined": adjacency_counts, "compelled": compelled_counts}
            if statistics
            else {}
        )

    def fit_permutations(self, indices: Iterable[int]) -> Arrays:
        """Fit the permutations of `indices`, and return a row of every tested statistic for each."""
        return _stack_draws(
            [
                _select_statistics(draw)
                for draw in self._iterate_draws(
                    RandomStream.PERMUTATION, self.observations.permute_labels, indices
                )
            ]
        )

    def _iterate_draws(
        self,
        stream: RandomStream,
        relabel: Callable[[np.random.Generator], np.ndarray],
        indices: Iterable[int],
    ) -> Iterable[Arrays]:
        for index in indices:
            rng = stream.create_generator(self.seed, index)
            yield self._fit_labelling(relabel(rng), rng)

    def _fit_labelling(self, labels: np.ndarray, rng: np.random.Generator) -> Arrays:
        """Compute everything that depends on `labels`, from a cold start."""
        moments = self.observations.compute_moments(labels)
        weights = fit_dags(moments, self.settings, self.priors, rng).weights
        known_directions = self.priors.known_directions
        cpdags = np.array([compute_cpdag(group_weights != 0, known_directions) for group_weights in weights])
        arrays = {
            "weights": weights,
            "pattern": cpdags,
            "largest_changes": compute_structural_changes(weights, self.pooled_edges).max(axis=(1, 2)),
            "directed_measures": compute_group_measures(cpdags, weights),
            "directed_degrees": compute_degrees(cpdags),
        }
        if self.undirected:
            arrays["partial"] = partial = estimate_partial_correlations(moments)
            arrays["undirected_measures"] = compute_group_measures(partial != 0, partial)
            arrays["undirected_degrees"] = compute_degrees(partial != 0)[:, 2:]
        return arrays


def compute_structural_changes(weights: np.ndarray, pooled_graph: np.ndarray) -> np.ndarray:
    """Return the range of `weights` over the groups for edges outside `pooled_graph`, (2, d, d).

    Index 0 covers pairs that are not adjacent in `pooled_graph`. Index 1 covers edges that reverse one of its
    edges while another group has the original direction.
    """
    weight_range, is_present = np.ptp(weights, axis=0), weights.any(axis=0)
    return np.array(
        [weight_range * ~(pooled_graph | pooled_graph.T), weight_range * (pooled_graph.T & is_present.T)]
    )


def merge_batches(batches: list[Arrays]) -> Arrays:
    """Merge `batches` of subsamples or of permutations: add the counts and concatenate the rows."""
    return {
        key: (np.sum if key in ("joined", "compelled") else np.concatenate)(
            [batch[key] for batch in batches], axis=0
        )
        for key in (batches[0] if batches else ())
    }


def _select_statistics(draw: Arrays) -> Arrays:
    return {key: value for key, value in draw.items() if key not in ("weights", "pattern", "partial")}


def _stack_draws(draws: list[Arrays]) -> Arrays:
    return {key: np.array([draw[key] for draw in draws]) for key in (draws[0] if draws else ())}
