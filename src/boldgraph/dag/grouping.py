"""Pool a study's scans into the observations of each group's graph: one for each subject and level."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from boldgraph.dag.observations import DagDesign
from boldgraph.dag.resampling import ResamplingScheme, estimate_log_propensities
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.terms import DesignTerm


@dataclass(frozen=True)
class Grouping:
    """The levels of `factor` are the groups. `scans` holds each observation's scan indices."""

    design: StudyDesign
    factor: str
    scans: list[np.ndarray]

    @classmethod
    def from_design(cls, design: StudyDesign, factor: str) -> Self:
        included = np.flatnonzero(design.is_included)
        keys = _encode_combinations(design.subjects[included], design.values[factor].cat.codes[included])
        return cls(design, factor, [included[keys == key] for key in range(keys.max() + 1)])

    @property
    def groups(self) -> list[str]:
        return list(self.design.values[self.factor].cat.categories)

    @property
    def labels(self) -> np.ndarray:
        return self._select_first(self.design.values[self.factor].cat.codes.to_numpy(int))

    @property
    def term(self) -> DesignTerm:
        """The main effect of `factor`, or its lowest interaction if the formula has no main effect."""
        terms = [term for term in self.design.terms if self.factor in term.levels]
        return min(terms, key=lambda term: len(term.levels))

    def average_scans(self, values: np.ndarray) -> np.ndarray:
        """Return each observation's mean of `values`, (scans, columns), ignoring NaN."""
        indices = np.repeat(np.arange(len(self.scans)), [len(scans) for scans in self.scans])
        return pd.DataFrame(values[np.concatenate(self.scans)]).groupby(indices).mean().to_numpy(float)

    def build_dag_design(self, covariates: dict[str, np.ndarray]) -> DagDesign:
        """Return the design of graphs from which `covariates`, each (scans, columns), are regressed out."""
        columns = np.hstack([np.empty((len(self.design.subjects), 0)), *covariates.values()])
        return DagDesign(self.labels, self.average_scans(columns), self._build_scheme(covariates))

    def _build_scheme(self, covariates: dict[str, np.ndarray]) -> ResamplingScheme:
        """Permute within sites and other factors' levels, and by the propensity of all other variables."""
        design, labels = self.design, self.labels
        subjects, clusters, sites = (
            _encode_combinations(self._select_first(names))
            for names in (design.subjects, design.clusters, design.sites)
        )
        others = design.values.drop(columns=self.factor)
        if self.factor in self.term.within:
            units, strata = np.arange(len(labels)), subjects
        else:
            is_clustered = self.term.main.is_clustered
            units = _encode_combinations(clusters, labels) if is_clustered else subjects
            within = {name for term in design.terms for name in term.within}
            factors = others.select_dtypes("category")
            blocks = [
                self._select_first(factors[name].cat.codes.to_numpy())
                for name in factors
                if name not in within
            ]
            blocks += [sites] if "site" in map(str.lower, design.covariates | covariates) else []
            blocks += [clusters] if design.cluster_column and not is_clustered else []
            strata = _encode_combinations(np.zeros(len(labels)), *blocks)
        nuisance = [design.get_covariate_matrix(self.term), *covariates.values()]
        nuisance += [pd.get_dummies(others[[name]]).to_numpy(float) for name in others]
        unit_means = pd.DataFrame(self.average_scans(np.hstack(nuisance))).groupby(units).mean()
        first_indices = np.unique(units, return_index=True)[1]
        propensities = estimate_log_propensities(
            unit_means.to_numpy(float), labels[first_indices], _encode_combinations(strata[first_indices])
        )
        return ResamplingScheme(clusters, sites, units, strata, propensities)

    def _select_first(self, values: np.ndarray) -> np.ndarray:
        return values[[scans[0] for scans in self.scans]]


def _encode_combinations(*columns: np.ndarray | pd.Series) -> np.ndarray:
    """Return a code for each row's combination of values, counting from 0 in order of appearance."""
    return pd.MultiIndex.from_arrays(columns).factorize()[0]
