"""The samples that the classifier labels, and the dependence between them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class SampleDesign:
    """Each array has a row for each sample: a participant, or a scan if the factor varies within subjects."""

    labels: np.ndarray  # true for the positive class
    subjects: np.ndarray  # text
    clusters: np.ndarray  # text: what a fold keeps together; the subject if there are no clusters
    strata: np.ndarray  # integers: the sites and other factors whose class counts a permutation preserves
    covariates: np.ndarray  # (samples, columns), finite: what the permutations are conditional on

    @property
    def is_within_subject(self) -> bool:
        return bool(find_mixed_samples(self.labels, self.subjects).any())

    @property
    def weights(self) -> np.ndarray:
        """Each sample's weight in the tested AUC: within subjects, every subject and level counts equally.

        A swap of labels would otherwise change the class sizes, and with them the AUC of a confound.
        """
        if not self.is_within_subject:
            return np.ones(len(self.labels))
        cells = 2 * np.unique(self.subjects, return_inverse=True)[1] + self.labels
        return 1 / np.bincount(cells)[cells]

    def count_by_class(self, identifiers: np.ndarray) -> tuple[int, int]:
        """Return the number of distinct `identifiers` (samples,) in the control and the positive class."""
        return len(set(identifiers[~self.labels])), len(set(identifiers[self.labels]))


def find_mixed_samples(labels: np.ndarray, identifiers: np.ndarray) -> np.ndarray:
    """Return whether each sample's value of `identifiers` occurs in both classes of `labels`."""
    return np.isin(identifiers, np.intersect1d(identifiers[labels], identifiers[~labels]))
