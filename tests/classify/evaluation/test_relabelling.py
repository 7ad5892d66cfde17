from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from boldgraph.classify.evaluation.metrics import compute_auc
from boldgraph.classify.evaluation.relabelling import draw_conditional_bernoulli, draw_permuted_labels
from boldgraph.classify.evaluation.samples import SampleDesign
from boldgraph.classify.evaluation.target import build_sample_design, group_scans
from boldgraph.stats.design import build_design

LABELS = np.arange(24) >= 8


def make_design(labels, subjects=None, strata=None, covariate=None):
    subjects = np.arange(len(labels)) if subjects is None else subjects
    strata = np.zeros(len(labels), int) if strata is None else np.array(strata)
    covariates = np.empty((len(labels), 0)) if covariate is None else covariate[:, None]
    return SampleDesign(labels, subjects, subjects, strata, covariates)


def draw_labellings(design, count):
    return np.array(draw_permuted_labels(design, 0, range(count)))


def draw_table_labellings(columns, formula, count, **options):
    table = pd.DataFrame(columns)
    design = build_design(table, formula, **options)
    term = design.terms[0]
    samples = build_sample_design(
        design, term, group_scans(design, term, table["participant_id"].to_numpy(str))
    )
    return samples, draw_labellings(samples, count)


@given(st.lists(st.integers(0, 2), min_size=24, max_size=24), st.sampled_from([None, np.arange(24.0)]))
def test_permutations_preserve_case_count_per_stratum(strata, covariate):
    design = make_design(LABELS, strata=strata, covariate=covariate)
    (labels,) = draw_labellings(design, 1)
    assert sorted(design.strata[labels]) == sorted(design.strata[LABELS])


def test_permutations_without_covariates_are_uniform():
    np.testing.assert_allclose(draw_labellings(make_design(LABELS), 1000).mean(axis=0), 2 / 3, atol=0.06)


def test_permutation_depends_only_on_seed_and_index():
    design = make_design(LABELS, covariate=np.arange(24.0) % 7)
    np.testing.assert_array_equal(draw_permuted_labels(design, 0, [4])[0], draw_labellings(design, 5)[4])


def test_conditional_bernoulli_matches_enumeration():
    log_odds, rng = np.array([-1.0, 0, 0.5, 2]), np.random.default_rng(0)
    subsets = list(combinations(range(4), 2))
    draws = [tuple(np.flatnonzero(draw_conditional_bernoulli(log_odds, 2, rng))) for _ in range(3000)]
    expected = softmax([log_odds[list(subset)].sum() for subset in subsets])
    np.testing.assert_allclose([draws.count(subset) / 3000 for subset in subsets], expected, atol=0.03)


def test_score_that_reads_only_a_covariate_keeps_the_error_rate():
    rng, rejection_counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(100):
        age = rng.normal(size=40)
        labels, score = rng.random(40) < expit(1.5 * age), age + rng.normal(size=40)
        for index, covariate in enumerate([age, None]):
            labellings = np.vstack([labels, draw_labellings(make_design(labels, covariate=covariate), 19)])
            aucs = compute_auc(labellings, np.tile(score, (20, 1)))
            rejection_counts[index] += aucs[0] > aucs[1:].max()
    conditional_count, unconditional_count = rejection_counts
    assert conditional_count <= 9
    assert unconditional_count > 50


def test_swaps_within_subjects_keep_the_association_with_motion():
    rng, subjects, labels = np.random.default_rng(0), np.arange(90) // 3, np.arange(90) % 3 == 0
    motion = rng.normal(size=90) + 1.5 * labels
    design = make_design(labels, subjects, covariate=motion)
    labellings = draw_labellings(design, 200)
    is_swapped = (labellings != labels).reshape(200, 30, 3)
    assert (is_swapped == is_swapped[..., :1]).all()
    aucs = compute_auc(labellings, np.tile(motion, (200, 1)), design.weights)
    assert aucs.mean() == pytest.approx(compute_auc(labels, motion), abs=0.05)
    assert np.mean(draw_labellings(make_design(labels, subjects), 200) != labels) == pytest.approx(
        0.5, abs=0.03
    )


def test_whole_litters_are_permuted_and_a_mixed_litter_within_itself():
    litters = np.arange(33) // 3
    columns = {"participant_id": range(33), "litter": litters, "group": np.arange(33) >= 16}
    _, labellings = draw_table_labellings(columns, "group", 50)
    case_counts = labellings.reshape(50, 11, 3).sum(axis=2)
    assert set(case_counts[:, 5]) == {2}
    assert (np.sort(np.delete(case_counts, 5, axis=1)) == np.repeat([0, 3], 5)).all()
    assert (labellings.std(axis=0) > 0).all()


def test_scans_of_one_animal_share_their_permuted_label():
    columns = {"participant_id": range(24), "animal": np.arange(24) // 3, "group": np.arange(24) >= 12}
    samples, labellings = draw_table_labellings(columns, "group", 20)
    assert samples.count_by_class(samples.subjects) == (4, 4)
    assert set(labellings.reshape(20, 8, 3).sum(axis=2).ravel()) == {0, 3}


@pytest.mark.parametrize(
    ("formula", "covariates", "column", "is_preserved"),
    [("group", "auto", "site", True), ("group", [], "site", False), ("group * diet", [], "diet", True)],
)
def test_sites_and_other_factors_keep_their_class_counts(formula, covariates, column, is_preserved):
    columns = {"participant_id": range(24), "group": LABELS, column: np.where(np.arange(24) % 3, "a", "b")}
    _, labellings = draw_table_labellings(columns, formula, 30, covariates=covariates)
    assert (set(labellings[:, ::3].sum(axis=1)) == {5}) == is_preserved
