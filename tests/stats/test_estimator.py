import numpy as np
import pandas as pd
import pytest

from boldgraph import GroupComparison
from boldgraph.errors import InputError
from boldgraph.simulate.series import simulate_series

PARTICIPANTS = pd.DataFrame({"participant_id": range(20), "group": ["control"] * 10 + ["case"] * 10})
NAMES = list("abcdefgh")


@pytest.fixture
def series():
    """Twenty scans in which the cases have a stronger edge a-b."""
    values = np.random.default_rng(0).normal(size=(20, 120, 8))
    values[10:, :, 0] += 0.6 * values[10:, :, 1]
    return [pd.DataFrame(scan, columns=NAMES) for scan in values]


def fit_comparison(series, participants=PARTICIPANTS, **parameters):
    return GroupComparison(**{"resample_count": 499} | parameters).fit(series, participants)


def test_planted_edge_is_found_at_every_level(series):
    comparison = fit_comparison(series, networks=dict(zip(NAMES, "xxyyyzzz", strict=True)))
    edges = comparison.edges_.query("p_fwer <= 0.05")
    assert edges[["source", "target"]].to_numpy().tolist() == [["a", "b"]]
    assert edges["ci_low"].item() < np.arcsinh(0.6) < edges["ci_high"].item()
    assert edges["p_fdr"].item() < 1e-4
    regions = comparison.regions_.query("feature == 'connectivity' and p_fwer_combined <= 0.05")
    assert regions[["region", "peak_partner"]].to_numpy().tolist() == [["a", "b"], ["b", "a"]]
    assert comparison.networks_.query("p_fwer <= 0.05")[["source", "target"]].to_numpy().tolist() == [
        ["x", "x"]
    ]
    assert comparison.omnibus_["feature"].tolist() == ["connectivity", "dynamic_connectivity", "all"]
    assert comparison.omnibus_["p_study"].iloc[-1] < 0.01


def test_tables_start_with_the_documented_columns(series):
    comparison = fit_comparison(series)
    results = ["estimate", "ci_low", "ci_high", "effect_size", "statistic", "p_value", "p_fdr", "p_fwer"]
    assert list(comparison.omnibus_)[:3] == ["term", "feature", "p_value"]
    assert list(comparison.regions_)[:11] == ["term", "feature", "region", *results]
    assert list(comparison.edges_)[:13] == ["term", "feature", "source", "target", *results, "component"]


@pytest.mark.parametrize("effect", ["dynamic", "unlocked"])
def test_dynamic_effect_is_found_in_the_planted_regions(effect):
    study = simulate_series(effect, 0, n_regions=60)
    regions = fit_comparison(study.series, pd.DataFrame({"group": study.labels})).regions_
    dynamic = regions.query("feature == 'dynamic_connectivity'")
    significant = np.flatnonzero(dynamic["p_fwer_combined"] <= 0.05)
    assert set(significant) <= set(study.planted)
    assert len(significant) >= 4


def test_matrices_runs_and_reordered_columns_give_the_same_edges(series):
    expected = fit_comparison(series).edges_
    reordered = [series[0], *(scan[NAMES[::-1]] for scan in series[1:])]
    for scans in (reordered, [scan.corr() for scan in reordered], [[scan, 3 * scan + 1] for scan in series]):
        pd.testing.assert_frame_equal(fit_comparison(scans).edges_, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("participants", "parameters", "status"),
    [
        (PARTICIPANTS, {"resample_count": 0}, "testable"),
        (PARTICIPANTS.assign(site=PARTICIPANTS["group"]), {}, "not testable"),
        (PARTICIPANTS.assign(cage=np.arange(20) // 5), {}, "too few to test"),
    ],
)
def test_untested_term_has_estimates_without_p_values(series, participants, parameters, status):
    comparison = fit_comparison(series, participants, **parameters)
    assert set(comparison.omnibus_["status"]) == {status}
    assert comparison.edges_["estimate_unadjusted"].iloc[0] > 0.4
    for table in (comparison.omnibus_, comparison.regions_, comparison.edges_, comparison.measures_):
        assert table.filter(regex="^p_").isna().all(axis=None)


@pytest.mark.parametrize(
    "participants",
    [
        PARTICIPANTS.assign(group="case"),
        PARTICIPANTS.assign(group=["a"] + ["b"] * 19),
        PARTICIPANTS.assign(
            participant_id=np.arange(20).clip(0, 9) + (np.arange(20) > 15), group=[0, 1] * 10
        ),
    ],
    ids=["one level", "one subject in a level", "few complete subjects"],
)
def test_degenerate_design_gives_no_test(series, participants):
    assert fit_comparison(series, participants).omnibus_["p_value"].isna().all()


def test_region_missing_in_one_group_is_not_tested(series):
    for scan in series[10:]:
        scan["h"] = 0.0
    regions = fit_comparison(series).regions_
    assert set(regions.loc[regions["p_fwer"].isna(), "region"]) == {"h"}


def test_length_that_depends_on_the_group_is_equalized(series):
    series[:10] = [scan[:60] for scan in series[:10]]
    comparison = fit_comparison(series)
    assert "first 60 volumes" in comparison.design_.notes[-1]
    pd.testing.assert_frame_equal(
        comparison.regions_, fit_comparison([s[:60] for s in series]).regions_, atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda series: series[0], "one DataFrame"),
        (lambda series: series[1:], "19 scans, but participants has 20"),
        (lambda series: [2 * series[5] + 1, *series[1:]], "same data: 0 = 5"),
        (lambda series: [series[0].corr(), *series[1:]], r"series\[0\] is a symmetric matrix"),
        (lambda series: [3 * scan.corr() for scan in series], "Pearson correlations are expected"),
        (lambda series: [*series[:19], series[19].rename(columns={"a": "z"})], r"series\[19\].*a and z"),
        (lambda series: [*series[:19], series[19].to_numpy().T], r"series\[19\] has shape \(8, 120\)"),
        (lambda series: [*series[:19], series[19].assign(a="text")], "only numbers"),
        (lambda series: [*series[:19], series[19][:3]], "3 volumes"),
        (lambda series: [*series[:19], 0 * series[19]], "fewer than two regions"),
    ],
)
def test_invalid_series_are_refused(series, change, message):
    with pytest.raises(InputError, match=message):
        fit_comparison(change(series))


@pytest.mark.parametrize(
    "parameters", [{"resample_count": -1}, {"windows": 0}, {"networks": ["x"]}, {"networks": {"q": "x"}}]
)
def test_invalid_parameter_is_named(series, parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        fit_comparison(series, **parameters)
