"""Find the columns that join scans into subjects, and subjects into litters, cages or families."""

import re
from collections.abc import Collection, Mapping

from boldgraph.common.text import normalize_key
from boldgraph.stats.columns import CLUSTER_COLUMNS, MIN_UNIFORM_CLUSTER_FRACTION, SUBJECT_COLUMNS
from boldgraph.study.variables import Values, VariableSources, collect_values, count_varying

_INVARIANT_COLUMNS = ("sex", "genotype", "strain")
_FRACTION = re.compile(r"-\d.*|0[.,]\d+|\d+[.,]\d{3,}")


def read_subjects(sources: VariableSources, column: str, participants: Mapping[str, str]) -> Values:
    """Return each scan's subject in `column`, or its id in `participants` where the cell is empty."""
    labels = sources.read_labels(column)
    known = collect_values(labels, participants)
    return {
        scan: labels.get(scan) or min(known.get(participant, [participant]))
        for scan, participant in participants.items()
    }


def find_subject_column(sources: VariableSources, participants: Mapping[str, str]) -> str | None:
    """Return the column with a usual name that joins the most `participants` (scan -> id), or None."""
    counts = {}
    for column in filter(sources.has_variable, SUBJECT_COLUMNS[1:]):
        subjects = read_subjects(sources, column, participants)
        labels = set(subjects.values())
        if (
            2 < len(labels) < len(set(participants.values()))  # `animal` may hold the species
            and not any(map(_FRACTION.fullmatch, labels))  # `SUB` may be the subiculum's betas
            # Numbers that restart in each site or group would join animals that differ in these.
            and not any(count_varying(sources.read_labels(name), subjects) for name in _INVARIANT_COLUMNS)
        ):
            counts[column] = len(labels)
    return min(counts, key=counts.__getitem__, default=None)


def find_cluster_column(
    sources: VariableSources, subjects: Values, tested: Collection[Values], ignored_keys: Collection[str]
) -> str | None:
    """Return the coarsest column of clusters to which one of the `tested` variables is assigned, or None."""
    counts = {}
    for column in filter(sources.has_variable, CLUSTER_COLUMNS):
        labels = sources.read_labels(column)
        clusters = {scan: labels[scan] for scan in subjects if scan in labels}
        members = collect_values(subjects, clusters)
        shared = {scan: cluster for scan, cluster in clusters.items() if len(members[cluster]) > 1}
        count = len(set(shared.values()))
        uniform_count = count - min(count_varying(values, shared) for values in tested)
        is_assigned = count > 0 and uniform_count / count >= MIN_UNIFORM_CLUSTER_FRACTION
        if is_assigned and normalize_key(column) not in ignored_keys:
            counts[column] = len(members)
    return min(counts, key=counts.__getitem__, default=None)
