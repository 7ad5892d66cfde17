"""What the analysis requires of a feature, and the feature for any matrix of scans by measurements."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import pandas as pd

from boldgraph.errors import InputError
from boldgraph.stats.hypothesis import Hypothesis
from boldgraph.stats.resampling import SignFlips, run_feature_tests

type TableName = Literal["regions", "edges", "components", "networks", "measures"]


@dataclass(frozen=True, eq=False)
class FeatureResult:
    """One feature under one hypothesis. The arrays are None without sign flips."""

    tables: dict[TableName, pd.DataFrame]  # but for components, the rows do not depend on the hypothesis
    null_distribution: np.ndarray | None  # (resamples + 1,): the statistic of the feature's omnibus test
    region_scores: np.ndarray | None = None  # (resamples + 1, regions), from `combine_statistics`


class Feature(Protocol):
    """A family of measurements with its own family-wise correction, such as `connectivity`."""

    @property
    def name(self) -> str: ...

    @property
    def scan_count(self) -> int: ...

    def run_tests(self, hypothesis: Hypothesis, flips: SignFlips | None) -> FeatureResult: ...


@dataclass(frozen=True, eq=False)
class MatrixFeature:
    """Measurements that are tested one by one, with max-T correction: activations, directed edge weights."""

    name: str
    values: np.ndarray  # (scans, measurements); NaN where a scan lacks one
    labels: pd.DataFrame  # a row for each measurement: `region`, or `source` and `target`, or `measure`
    table: TableName = "regions"

    def __post_init__(self) -> None:
        if self.values.shape[1:] != (len(self.labels),):
            raise InputError(
                f"The feature {self.name} has values of shape {self.values.shape}, "
                f"but (scans, {len(self.labels)}) is expected from its labels."
            )

    @property
    def scan_count(self) -> int:
        return len(self.values)

    def run_tests(self, hypothesis: Hypothesis, flips: SignFlips | None) -> FeatureResult:
        """Test every measurement; the omnibus statistic is the largest F."""
        tests = run_feature_tests(self.values, hypothesis, flips)
        return FeatureResult({self.table: self.labels.reset_index(drop=True).join(tests.table)}, tests.maxima)
