"""Which factor of the study design the classifier takes, and whether the study is large enough for it."""

from boldgraph.classify.models.registry import check_group_sizes
from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError
from boldgraph.stats.columns import MIN_UNIFORM_CLUSTER_FRACTION, canonicalize_levels
from boldgraph.stats.formula import parse_formula
from boldgraph.study.model import DesignSpecification, Study
from boldgraph.study.variables import Values, collect_values, count_varying


def get_classified_factor(study: Study) -> str | None:
    """Return the two-level main term that is classified: the groups, or else the formula's first."""
    if (design := study.design) is None:
        return None
    main_terms = [term[0] for term in parse_formula(design.formula) if len(term) == 1]
    names = [name for name in main_terms if len(design.factors[name].levels) == 2]
    return min(names, key=lambda name: name != design.group_variable, default=None)


def check_classified_factor(study: Study) -> None:
    """Raise InputError unless the design has a two-level factor with enough units for the folds."""
    design, factor = study.design, get_classified_factor(study)
    assert design is not None
    if factor is None:
        if len(study.groups) > 2:
            raise InputError(
                f"Classification compares two groups, but there are {format_list(study.groups)}. "
                "Name two in groups.compare."
            )
        raise InputError(f"Classification needs a term of two levels, and {design.formula} has none.")

    scans = [scan for scan in study.scans if scan.name in design.variables]
    subjects = {
        scan.name: design.variables[scan.name].get(design.subject, scan.participant) for scan in scans
    }
    labels = _read_levels(design, factor, subjects)
    clusters = _read_clusters(design, subjects)
    if design.factors[factor].is_within:
        levels_by_subject = collect_values(labels, subjects)
        subjects = {
            scan: subject for scan, subject in subjects.items() if len(levels_by_subject[subject]) > 1
        }
    units = collect_values(clusters or subjects, {scan: labels[scan] for scan in subjects})
    counts = {level: len(units.get(level, ())) for level in design.factors[factor].levels}
    check_group_sizes(counts, study.config.classification.folds, "clusters" if clusters else "subjects")


def _read_levels(design: DesignSpecification, name: str, subjects: Values) -> Values:
    levels = canonicalize_levels(design.variables[scan].get(name, "") for scan in subjects)
    return dict(zip(subjects, levels, strict=True))


def _read_clusters(design: DesignSpecification, subjects: Values) -> Values:
    """Return each scan's cluster, or nothing if no tested variable is assigned to whole clusters."""
    if (column := design.cluster) is None:
        return {}
    clusters = {scan: design.variables[scan].get(column, f"subject {subjects[scan]}") for scan in subjects}
    members = collect_values(subjects, clusters)
    shared = {scan: cluster for scan, cluster in clusters.items() if len(members[cluster]) > 1}
    count = len(set(shared.values()))
    varying_count = min(
        count_varying(_read_levels(design, name, subjects), shared) for name in design.factors
    )
    return clusters if count and (count - varying_count) / count >= MIN_UNIFORM_CLUSTER_FRACTION else {}
