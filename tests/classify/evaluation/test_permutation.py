import numpy as np

from boldgraph.classify.evaluation import permutation


def test_p_values_count_ties():
    null = np.array([[0.9, 0.1], [0.5, 0.2], [0.4, 0.3]])
    assert permutation.compute_test_p_values(np.array([0.9, 0.8]), null).tolist() == [0.5, 0.25]


def test_early_stopping_preserves_decisions():
    rng, stop_count, rejection_count = np.random.default_rng(0), 0, 0
    for _ in range(300):
        aucs = rng.random((100, 2))
        is_significant = permutation.compute_test_p_values(aucs[0], aucs[1:]).min() <= 0.05
        stops = permutation.should_stop_early(aucs[0], aucs[1:21], 99)
        assert not (stops and is_significant)
        stop_count, rejection_count = stop_count + stops, rejection_count + is_significant
    assert stop_count > 120
    assert 15 < rejection_count < 45  # two tests at 5%
