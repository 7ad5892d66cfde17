import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from boldgraph.quality.balance import compare_groups


def compute_p_value(samples):
    names = [f"group_{index}" for index in range(len(samples))]
    groups = pd.Series(np.repeat(names, [len(sample) for sample in samples]))
    return compare_groups("covariate", pd.Series(np.concatenate(samples)), groups, names)["p_value"]


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=9), min_size=2, max_size=3))
def test_numeric_covariate_uses_kruskal_wallis(samples):
    assume(len(set(np.concatenate(samples))) > 1)
    statistic = max(stats.kruskal(*samples).statistic, 0)
    assert compute_p_value(samples) == pytest.approx(stats.chi2.sf(statistic, len(samples) - 1))


@given(st.integers(0, 99), st.integers(2, 3), st.integers(2, 4))
def test_categorical_covariate_uses_chi_square(seed, group_count, level_count):
    counts = np.random.default_rng(seed).integers(1, 20, (group_count, level_count))
    samples = [np.repeat(list("abcd")[:level_count], row) for row in counts]
    assert compute_p_value(samples) == pytest.approx(stats.chi2_contingency(counts).pvalue)


def test_exactly_matched_groups_have_p_value_one():
    # At this size, SciPy's H rounds to -1e-13.
    assert compute_p_value([np.arange(104) % 7] * 3) == pytest.approx(1)


def test_summary_reports_covariate_imbalance(study):
    study.participants = study.participants.assign(
        site=["a"] * 6 + ["b"] * 6, sex=["M", "F"] * 6, age=[20, 30, 40] * 4
    )
    for number, name in enumerate(study.series):
        study.series[name] = study.sample_noise(60 + number)
        study.scan_metadata[name] = {"mean_fd": 0.1 + number / 100, "smoothing_correlation": 0.5}
    result = study.run_steps()
    balance = {check["variable"]: check for check in result.quality["balance"]}
    assert [name for name, check in balance.items() if check["differs"]] == ["site", "motion", "length"]
    assert balance["sex"]["groups"]["case"] == {"F": 3, "M": 3}
    assert balance["motion"]["groups"]["control"]["mean"] == pytest.approx(0.125)
    text = " ".join(result.quality["warnings"])
    assert all(word in text for word in ("in site", "in motion", "in scan length", "by 0.50"))
    assert [len(run) for (run,) in result.series.runs] == list(range(60, 72))
