import numpy as np

from boldgraph.classify.fingerprints import compute_fingerprint, has_fingerprint


def test_fingerprint_matches_a_rounded_copy_and_no_similar_scan():
    series, noise = np.random.default_rng(0).normal(size=(2, 100, 10))
    fingerprints = [compute_fingerprint(series)]
    assert has_fingerprint(np.round(100 * series + 1000, 1), fingerprints)
    assert not has_fingerprint(series + 0.3 * noise, fingerprints)
