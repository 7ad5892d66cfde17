"""`GroupComparison`: the statistics analysis for arrays in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from boldgraph.errors import InputError
from boldgraph.stats.analysis import DEFAULT_RESAMPLE_COUNT, analyze_study
from boldgraph.stats.covariates import CovariateSetting
from boldgraph.stats.design import build_design
from boldgraph.stats.inputs import check_scan_kind, read_networks, read_scans
from boldgraph.stats.nbs import DEFAULT_THRESHOLD
from boldgraph.stats.scan_features import build_scan_features


@dataclass(eq=False)
class GroupComparison:
    """Test which connections, regions and networks differ under a study design.

    Parameters
    ----------
    formula : the tested terms: columns of `participants` joined by `+`, `*` and `:`.
    covariates : `auto` for site, age, sex and motion where known, or a list of columns.
    resample_count : the number of sign flips; 0 gives estimates without tests.
    random_state : the seed of the sign flips; None for a fresh one.
    subject, cluster : the columns that identify subjects, and litters or cages; None finds them by name.
    references : each factor's reference level, such as `{"group": "saline"}`.
    networks : each region's network, as a mapping by region name or as a list.
    windows : the number of windows for `dynamic_connectivity`; 1 leaves that feature out.
    nbs_threshold : the |t| above which an edge joins a component of the network-based statistic.

    Attributes
    ----------
    omnibus_, regions_, edges_, components_, networks_, measures_ : the result tables, as DataFrames.
    design_ : the `StudyDesign`; `design_.describe()` states it in words and `design_.matrix` is its matrix.
    """

    formula: str = "group"
    covariates: CovariateSetting = "auto"
    resample_count: int = DEFAULT_RESAMPLE_COUNT
    random_state: int | None = 0
    subject: str | None = field(default=None, kw_only=True)
    cluster: str | None = field(default=None, kw_only=True)
    references: Mapping[str, str] | None = field(default=None, kw_only=True)
    networks: Mapping[str, str] | Sequence[str] | None = field(default=None, kw_only=True)
    windows: int = field(default=4, kw_only=True)
    nbs_threshold: float = field(default=DEFAULT_THRESHOLD, kw_only=True)

    def fit(self, series: Any, participants: pd.DataFrame) -> Self:
        """Run the tests on `series`, which has one entry for each row of `participants`.

        An entry is a (time, regions) array or DataFrame, a list of such runs, or a symmetric matrix of
        Pearson correlations. A region that is constant or has a NaN is missing in that scan.
        """
        self._check_parameters()
        if not isinstance(participants, pd.DataFrame) or participants.empty:
            raise InputError("participants must be a pandas DataFrame with a row for each scan.")
        design = build_design(
            participants,
            self.formula,
            self.covariates,
            subject=self.subject,
            cluster=self.cluster,
            references=self.references,
        )
        scans, regions = read_scans(series, len(participants))
        measured = build_scan_features(
            design,
            scans,
            regions,
            read_networks(self.networks, regions),
            is_matrix=check_scan_kind(scans),
            window_count=self.windows,
            nbs_threshold=self.nbs_threshold,
        )
        seed = int(
            np.random.default_rng().integers(2**63) if self.random_state is None else self.random_state
        )
        tables = analyze_study(design, measured.features, int(self.resample_count), seed)
        self.design_ = replace(design, notes=(*design.notes, *measured.notes))
        self.omnibus_, self.regions_, self.edges_ = tables.omnibus, tables.regions, tables.edges
        self.components_, self.networks_, self.measures_ = tables.components, tables.networks, tables.measures
        return self

    def _check_parameters(self) -> None:
        for name, value, minimum in (
            ("resample_count", self.resample_count, 0),
            ("random_state", 0 if self.random_state is None else self.random_state, 0),
            ("windows", self.windows, 1),
        ):
            if not isinstance(value, int | np.integer) or value < minimum:
                raise InputError(f"{name}={value!r} must be an integer of at least {minimum}.")
        if not self.nbs_threshold > 0:
            raise InputError(f"nbs_threshold={self.nbs_threshold!r} must be a positive t value.")
