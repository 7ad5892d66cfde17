import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from boldgraph.stats.design import build_design
from boldgraph.stats.multiple_testing import adjust_holm, combine_null_distributions, compute_tail_p
from boldgraph.stats.resampling import draw_sign_flips, run_feature_tests

COVARIATES = ["age", "site"]


def build_table(seed=0, subject_count=36):
    rng, index = np.random.default_rng(seed), np.arange(subject_count)
    return pd.DataFrame(
        {
            "participant_id": [f"s{i:02}" for i in index],
            "group": (index >= subject_count // 3).astype(int),
            "arm": rng.permutation(index % 3),
            "drug": index % 2,
            "score": rng.normal(size=subject_count),
            "age": rng.normal(30, 5, subject_count),
            "site": rng.permutation(index % 3),
            "y": rng.normal(size=subject_count) * (1 + index / 10),
        }
    )


def build_repeated_table(level_count):
    table = build_table().merge(pd.DataFrame({"ses": range(level_count)}), how="cross")
    return table.assign(y=table["y"] + np.random.default_rng(1).normal(size=len(table)))


def estimate_term(table, formula, covariates=()):
    hypothesis = build_design(table, formula, covariates).terms[-1].main
    return run_feature_tests(table[["y"]].to_numpy(), hypothesis, None).table.iloc[0]


def collect_statistics(values, hypothesis, flips):
    chunks = []
    run_feature_tests(values, hypothesis, flips, lambda statistics, _: chunks.append(statistics))
    return np.vstack(chunks)


@pytest.mark.parametrize("formula", ["group", "score", "group * drug", "group * score"])
def test_estimate_and_hc2_t_equal_statsmodels(formula):
    table, name = build_table(), formula.replace(" * ", ":")
    expected = smf.ols(f"y ~ {formula} + age + C(site)", table).fit(cov_type="HC2")
    result = estimate_term(table, formula, COVARIATES)
    assert result["estimate"] == pytest.approx(expected.params[name])
    assert result["statistic"] == pytest.approx(expected.tvalues[name])
    scale = table["score"].std() if "score" in formula else 1
    assert result["effect_size"] == pytest.approx(expected.params[name] * scale / expected.scale**0.5)


def test_cluster_t_equals_statsmodels():
    table = build_table().assign(litter=np.arange(36) // 3)
    model = smf.ols("y ~ group + age + C(site)", table)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": table["litter"]})
    assert estimate_term(table, "group", COVARIATES)["statistic"] == pytest.approx(expected.tvalues["group"])


def test_wald_f_equals_statsmodels():
    table = build_table()
    fit = smf.ols("y ~ C(arm) + age", table).fit(cov_type="HC2")
    expected = fit.f_test("C(arm)[T.1] = 0, C(arm)[T.2] = 0").fvalue
    assert estimate_term(table, "arm", ["age"])["statistic"] == pytest.approx(expected)


def test_paired_design_equals_the_paired_t_test():
    table = build_repeated_table(2)
    before, after = table["y"].to_numpy().reshape(-1, 2).T
    expected, result = stats.ttest_rel(after, before), estimate_term(table, "ses")
    assert result["statistic"] == pytest.approx(expected.statistic)
    assert [result["ci_low"], result["ci_high"]] == pytest.approx(list(expected.confidence_interval()))


def test_mixed_interaction_equals_welch_t_on_the_changes():
    table = build_repeated_table(2)
    changes = np.diff(table["y"].to_numpy().reshape(-1, 2))[:, 0]
    expected = stats.ttest_ind(changes[12:], changes[:12], equal_var=False).statistic
    assert estimate_term(table, "group * ses")["statistic"] == pytest.approx(expected)


def test_three_sessions_equal_hotelling_t_squared():
    table = build_repeated_table(3)
    changes = np.diff(table["y"].to_numpy().reshape(-1, 3))
    expected = len(changes) * changes.mean(0) @ np.linalg.solve(np.cov(changes.T), changes.mean(0))
    assert 2 * estimate_term(table, "ses")["statistic"] == pytest.approx(expected)


def test_within_subject_slope_is_the_mean_of_the_subjects_slopes():
    table = build_repeated_table(3).assign(dose=np.random.default_rng(2).random(108))
    slopes = [np.polyfit(rows["dose"], rows["y"], 1)[0] for _, rows in table.groupby("participant_id")]
    assert estimate_term(table, "dose")["estimate"] == pytest.approx(np.mean(slopes))


def test_dropout_does_not_turn_a_session_effect_into_a_group_effect():
    table = build_repeated_table(2).drop(index=[1, 3, 5, 7])
    shifted = table.assign(y=table["y"] + 100 * table["ses"])
    assert estimate_term(shifted, "ses + group")["estimate"] == pytest.approx(
        estimate_term(table, "ses + group")["estimate"]
    )


@pytest.mark.parametrize(
    ("table", "formula"),
    [
        (build_table(), "group"),
        (build_table(), "arm"),
        (build_table().assign(litter=np.arange(36) // 3), "group"),
        (build_repeated_table(4), "group * ses"),
    ],
    ids=["t", "F", "clusters", "repeated F"],
)
def test_fast_kernel_equals_refitting_each_resample(table, formula):
    hypothesis = build_design(table, formula, COVARIATES).terms[-1].main
    rng = np.random.default_rng(3)
    values = rng.normal(size=(len(table), 3))
    flips = draw_sign_flips(hypothesis.unit_count, 40, rng)

    nuisance, count = hypothesis.nuisance, hypothesis.predictors.shape[1]
    matrix = np.hstack([nuisance, hypothesis.predictors])
    inverse, units = np.linalg.pinv(matrix), np.unique(hypothesis.units, return_inverse=True)[1]
    factors = 1 / (1 - np.diag(matrix @ inverse))
    if hypothesis.is_clustered:
        factors = 12 / 11 * 35 / (36 - matrix.shape[1])
    reduced = hypothesis.weights @ values
    null_residuals = reduced - nuisance @ np.linalg.lstsq(nuisance, reduced)[0]
    expected = np.empty((41, 3))
    for resample, feature in np.ndindex(expected.shape):
        response = flips.signs[resample, units] * null_residuals[:, feature]
        coefficients = inverse @ response
        residuals = (response - matrix @ coefficients) * np.sqrt(factors)
        scores = (inverse[-count:] * residuals) @ np.eye(units.max() + 1)[units]
        tested = coefficients[-count:]
        expected[resample, feature] = tested @ np.linalg.solve(scores @ scores.T, tested) / count
    np.testing.assert_allclose(collect_statistics(values, hypothesis, flips), expected, rtol=1e-3, atol=1e-5)


def test_few_pairs_are_enumerated_exactly():
    table = build_repeated_table(2).iloc[:16]
    flips = draw_sign_flips(8, 9999, np.random.default_rng(0))
    result = run_feature_tests(table[["y"]].to_numpy(), build_design(table, "ses", []).terms[0].main, flips)
    changes = np.diff(table["y"].to_numpy().reshape(-1, 2))[:, 0]
    expected = stats.permutation_test([changes], np.mean, permutation_type="samples").pvalue
    assert flips.signs.shape == (128, 8)
    assert result.table["p_value"][0] == pytest.approx(expected)


def test_feature_with_gaps_is_tested_on_its_known_subjects():
    table, rng = build_table(), np.random.default_rng(0)
    values = np.column_stack([table["y"]] * 3 + [np.ones(36), np.full(36, np.nan)])
    values[:4, 1] = values[:10, 2] = np.nan
    hypothesis = build_design(table, "group", COVARIATES).terms[0].main
    result = run_feature_tests(values, hypothesis, draw_sign_flips(36, 99, rng)).table
    assert result["statistic"][1] == pytest.approx(estimate_term(table[4:], "group", COVARIATES)["statistic"])
    assert result["subject_count"].tolist() == [36, 32, 26, 36, 0]
    assert result["p_fwer"].notna().tolist() == [True, True, False, False, False]


def test_error_rate_holds_under_unequal_variances():
    table, rng = build_table(subject_count=24), np.random.default_rng(0)
    values = rng.normal(size=(24, 4000)) * np.where(table["group"], 1, 2)[:, None]
    hypothesis = build_design(table, "group", []).terms[0].main
    result = run_feature_tests(values, hypothesis, draw_sign_flips(24, 999, rng)).table
    assert 0.035 < (result["p_value"] <= 0.05).mean() < 0.065
    assert 0.935 < (result["ci_low"] * result["ci_high"] < 0).mean() < 0.965


def test_resampled_evidence_varies_as_much_as_the_observed_with_covariates():
    rng, chunks = np.random.default_rng(0), []
    hypothesis = build_design(build_table(subject_count=18), "drug", [*COVARIATES, "score"]).terms[0].main
    flips = draw_sign_flips(18, 99, rng)
    run_feature_tests(rng.normal(size=(18, 8000)), hypothesis, flips, lambda _, chunk: chunks.append(chunk))
    deviations = np.vstack(chunks).std(axis=1)
    assert deviations[0] == pytest.approx(deviations[1:].mean(), rel=0.1)


@given(st.integers(0, 99), st.floats(1e-3, 1e3), st.floats(-10, 10))
def test_result_ignores_units_covariate_effects_and_row_order(seed, scale, slope):
    table, rng = build_table(seed), np.random.default_rng(seed)
    values, flips, order = rng.normal(size=(36, 4)), draw_sign_flips(36, 99, rng), rng.permutation(36)
    changed = (scale * (values + slope * table[["age"]].to_numpy()))[order]
    first, second = (
        run_feature_tests(features, build_design(rows, "group", ["age"]).terms[0].main, flips).table
        for features, rows in ((values, table), (changed, table.iloc[order]))
    )
    np.testing.assert_allclose(second["estimate"], scale * first["estimate"], rtol=1e-6)
    np.testing.assert_allclose(second[["p_value", "p_fwer"]], first[["p_value", "p_fwer"]], atol=0.011)
    assert (first["p_value"] <= first["p_fwer"]).all()


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_equals_statsmodels_and_skips_nan(p_values):
    expected = [np.nan, *multipletests(p_values, method="holm")[1]]
    np.testing.assert_allclose(adjust_holm(np.array([np.nan, *p_values])), expected)


@given(st.integers(0, 99), st.integers(1, 8))
def test_tippett_combination_is_uniform_over_the_resamples(seed, family_count):
    combined = combine_null_distributions(np.random.default_rng(seed).normal(size=(family_count, 40)))
    np.testing.assert_allclose(np.sort(compute_tail_p(combined, combined)), np.arange(1, 41) / 40)
