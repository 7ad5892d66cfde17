import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.classify.evaluation.folds import assign_folds, make_site_splits

LABELS = np.arange(24) >= 8


@given(st.integers(4, 30), st.integers(4, 30), st.integers(2, 4), st.integers(0, 99))
def test_folds_are_stratified_and_independent_of_subject_order(controls, cases, folds, seed):
    labels = np.repeat([False, True], [controls, cases])
    ids = np.array([f"sub-{index}" for index in range(len(labels))])
    fold_indices = assign_folds(ids, labels, folds, seed, 0)
    for group_mask in labels, ~labels, slice(None):
        assert np.ptp(np.bincount(fold_indices[group_mask], minlength=folds)) <= 1
    order = np.random.default_rng(seed).permutation(len(ids))
    np.testing.assert_array_equal(
        assign_folds(ids[order], labels[order], folds, seed, 0), fold_indices[order]
    )


def test_folds_differ_by_seed_and_repeat():
    ids = list(map(str, range(24)))
    assert len({assign_folds(ids, LABELS, 4, *key).tobytes() for key in np.ndindex(3, 3)}) == 9


@given(st.integers(0, 3), st.integers(0, 99))
def test_folds_keep_clusters_together_and_have_both_classes(mixed_count, seed):
    rng, uniform_count = np.random.default_rng(seed), 4 - mixed_count
    patterns = [[False]] * uniform_count + [[False, True]] * mixed_count + [[True]] * uniform_count
    members = [np.repeat(pattern, rng.integers(1, 5, len(pattern))) for pattern in patterns]
    labels = np.concatenate(members)
    clusters = np.repeat(np.arange(len(members)), list(map(len, members))).astype(str)
    fold_indices = assign_folds(clusters, labels, 4, seed, 0)
    assert len(set(zip(clusters, fold_indices, strict=True))) == len(members)
    assert set(fold_indices[labels]) == set(fold_indices[~labels]) == {0, 1, 2, 3}


def test_site_splits_hold_out_a_subject_of_two_sites_whole():
    subjects, sites = np.arange(24) // 2, np.repeat(["a", "b"], [11, 13])
    splits = make_site_splits(subjects % 2 == 0, sites, 0, subjects)
    assert [split.test.sum() for split in splits.values()] == [12, 12]
