"""Each scan's connectivity or activation, with its design variables, for the statistics' figures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from boldgraph.report.statistics_results import Finding, TermResults
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.edge_measures import average_edges


@dataclass(frozen=True, eq=False)
class ScanValues:
    """Arrays have a row for each scan of `design`."""

    design: StudyDesign
    regions: list[str]
    networks: dict[str, str]  # by region; empty if unknown
    fisher_z: np.ndarray | None  # (scans, edges of the upper triangle)
    betas: np.ndarray | None = None  # (scans, regions)

    @cached_property
    def region_networks(self) -> np.ndarray:
        """Each region's network, or "" if it has none."""
        return np.array([self.networks.get(region, "") for region in self.regions])

    @cached_property
    def network_order(self) -> np.ndarray:
        """The region indices, grouped by network in order of first appearance."""
        return np.argsort(pd.factorize(self.region_networks)[0], kind="stable")

    def get_finding_values(self, finding: Finding) -> np.ndarray | None:
        """Return each scan's value of `finding`, or None if its feature is not among the arrays."""
        row = finding.row
        if row["feature"] == "activation" and self.betas is not None:
            return self.betas[:, self.regions.index(row["region"])]
        if row["feature"] != "connectivity" or self.fisher_z is None:
            return None
        names = self.region_networks if finding.table == "networks" else np.array(self.regions)
        first, second = names[np.array(np.triu_indices(len(names), 1))]
        match finding.table:
            case "regions":
                is_member = (first == row["region"]) | (second == row["region"])
            case "measures":
                is_member = np.ones(len(first), bool)
            case _:
                is_member = (first == row["source"]) & (second == row["target"])
                is_member |= (first == row["target"]) & (second == row["source"])
        return average_edges(self.fisher_z[:, is_member], csr_array(np.ones((1, is_member.sum()))))[:, 0]

    def average_by_subject(self, term: TermResults, values: np.ndarray) -> pd.DataFrame:
        """Average `values` (scans, columns) over the scans that `term` uses, as its model does.

        The index levels are the subject and then the term's variables. Repeated scans are averaged first,
        so that each of a subject's conditions has the same weight.
        """
        scans = self.design.get_term(term.name).main.scans
        variables = self.design.values.iloc[scans].reset_index(drop=True)
        names = list(term.design["levels"])
        names += [name for name in variables if name not in names]
        keys = [self.design.subjects[scans], *(variables[name] for name in names)]
        conditions = pd.DataFrame(values[scans]).groupby(keys, observed=True).mean()
        return conditions.groupby(level=list(range(1 + len(term.design["levels"]))), observed=True).mean()
