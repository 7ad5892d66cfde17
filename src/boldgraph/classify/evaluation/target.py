"""Derive the classifier's samples from a study design and one of its two-level factors."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from boldgraph.classify.evaluation.samples import SampleDesign
from boldgraph.common.text import normalize_key
from boldgraph.stats.columns import COLUMN_ALIASES
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.terms import DesignTerm

_SITE_KEYS = frozenset(map(normalize_key, COLUMN_ALIASES["site"]))


def group_scans(design: StudyDesign, term: DesignTerm, participant_ids: np.ndarray) -> list[np.ndarray]:
    """Return the scan indices of each sample, given each scan's entry in `participant_ids`.

    A sample is a participant's scans, or a single scan if `term` varies within subjects. Subjects that lack a
    level of such a term are left out.
    """
    scans = np.flatnonzero(design.is_included & ~np.isin(design.subjects, term.main.incomplete_subjects))
    if term.within:
        return list(scans[:, None])
    codes, keys = pd.MultiIndex.from_arrays([participant_ids[scans], design.subjects[scans]]).factorize()
    return [scans[codes == code] for code in range(len(keys))]


def build_sample_design(
    design: StudyDesign, term: DesignTerm, sample_scans: list[np.ndarray], is_harmonised: bool = False
) -> SampleDesign:
    """Return the design of the samples `sample_scans`, labelled by the two-level factor `term`.

    The strata are the formula's other between-subject factors, and the sites if the design has site as a
    covariate or `is_harmonised`. The formula's remaining variables join the covariates of `term`.
    """
    first_scans = [scans[0] for scans in sample_scans]
    is_site_stratum = is_harmonised or bool(find_site_names(design.covariates))
    strata = [design.sites if is_site_stratum else np.zeros(len(design.sites))]
    columns = [np.empty((len(design.sites), 0))]
    site_names = find_site_names(term.covariates)
    columns += [design.covariates[name] for name in term.covariates if name not in site_names]
    within = {name for other in design.terms for name in other.within}
    for name, values in design.values.drop(columns=term.name).items():
        if not isinstance(values.dtype, pd.CategoricalDtype):
            columns.append(values.to_numpy(float)[:, None])
        elif name in within:
            columns.append(pd.get_dummies(values, drop_first=True).to_numpy(float))
        else:
            strata.append(values.cat.codes.to_numpy())
    covariates = np.hstack(columns)
    return SampleDesign(
        labels=design.values[term.name].cat.codes.to_numpy()[first_scans] == 1,
        subjects=design.subjects[first_scans].astype(str),
        clusters=design.clusters[first_scans].astype(str),
        strata=pd.MultiIndex.from_arrays(strata)[first_scans].factorize(sort=True)[0],
        covariates=np.array([covariates[scans].mean(axis=0) for scans in sample_scans]),
    )


def list_conditioned_variables(design: StudyDesign, term: DesignTerm, is_harmonised: bool) -> list[str]:
    """Return the names of the variables that the permutations of `build_sample_design` are conditional on."""
    sites = find_site_names(design.covariates) or ["site"] * is_harmonised
    others = design.values.columns.drop(term.name)
    return list(dict.fromkeys([*sites, *term.covariates, *others]))


def find_site_names(names: Collection[str]) -> list[str]:
    """Return the first of `names` that means the site, as a list of at most one name."""
    return [name for name in names if normalize_key(name) in _SITE_KEYS][:1]
