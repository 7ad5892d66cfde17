import numpy as np

from boldgraph.classify import leakage

LABELS = np.arange(24) >= 8
ONE_SITE = np.zeros(24)


def test_truncation_is_limited_to_label_associated_length():
    assert leakage.select_volume_limit(np.where(LABELS, 360, 120), LABELS, ONE_SITE) == 120
    assert leakage.select_volume_limit(np.tile([100, 300], 12), LABELS, ONE_SITE) is None
    assert leakage.select_volume_limit(np.where(LABELS, 235, 231), LABELS, ONE_SITE) is None
    lengths = np.tile([80, 200, 200, 200], 6) * np.where(LABELS, np.tile([1, 2, 2, 2], 6), 1)
    assert leakage.select_volume_limit(lengths, LABELS, ONE_SITE) == 200


def test_truncation_detects_within_site_length_difference():
    sizes = [15, 5, 5, 15]
    labels, sites = np.repeat([False, True, False, True], sizes), np.repeat([0, 0, 1, 1], sizes)
    lengths = np.repeat([300, 400, 100, 150], sizes)
    assert leakage.select_volume_limit(lengths, labels, np.zeros(40)) is None
    assert leakage.select_volume_limit(lengths, labels, sites) == 100


def test_regions_with_label_associated_missingness_are_dropped():
    missing = np.zeros((24, 12), dtype=bool)
    missing[[0, 9, 10], 11] = True
    assert len(leakage.select_regions(missing, LABELS, ONE_SITE)) == 12
    missing[:4, 10] = True
    assert leakage.select_regions(missing, LABELS, ONE_SITE).tolist() == [*range(10), 11]
    missing[range(8), range(8)] = True  # each control lacks another region
    assert missing[:8, leakage.select_regions(missing, LABELS, ONE_SITE)].sum() <= 2
