import numpy as np
import pandas as pd
import pytest

from boldgraph.errors import InputError
from boldgraph.stats.analysis import analyze_study
from boldgraph.stats.design import build_design
from boldgraph.stats.features import MatrixFeature

REGIONS = pd.DataFrame({"region": list("abcde")})


def test_three_groups_get_an_f_test_and_corrected_pairwise_contrasts():
    table = pd.DataFrame({"group": np.repeat(["control", "high", "low"], 12)})
    values = np.random.default_rng(0).normal(size=(36, 5))
    values[12:24, 0] += 3
    regions = analyze_study(build_design(table), [MatrixFeature("activation", values, REGIONS)], 999).regions
    findings = regions[regions["p_fwer"] <= 0.05]
    assert findings["region"].tolist() == ["a"] * 3
    assert findings["contrast"].tolist()[1:] == ["high - control", "low - high"]
    np.testing.assert_allclose(findings["estimate"], [np.nan, 3, -3], atol=0.7)
    assert findings["p_fwer"].tolist()[1] == pytest.approx(3 / 1000)


def test_interaction_is_shown_as_simple_effects_and_corrected_over_terms():
    table = pd.DataFrame(
        {"animal": np.arange(48) // 2, "group": np.repeat(["wt", "ko"], 24), "acq": ["saline", "drug"] * 24}
    )
    rng = np.random.default_rng(0)
    values = rng.normal(size=(48, 5))
    values[25::2, 0] += 4
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    features = [
        MatrixFeature("activation", values, REGIONS),
        MatrixFeature("effective_connectivity", rng.normal(size=(48, 1)), edges, "edges"),
    ]
    design = build_design(table, "group * acq")
    tables = analyze_study(design, features, 999)

    simple = tables.regions.query("kind == 'simple' and p_fwer <= 0.05")
    assert simple["contrast"].tolist() == ["ko - wt at acq=drug", "drug - saline at group=ko"]
    headline = tables.omnibus.query("feature == 'all'")
    assert headline["p_study"].min() == pytest.approx(3 * headline["p_value"].min())
    assert set(tables.edges["feature"]) == {"effective_connectivity"}
    pd.testing.assert_frame_equal(analyze_study(design, features[:1], 999).regions, tables.regions)


def test_confound_is_significant_only_before_adjustment():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"group": np.repeat([0, 1], 40), "age": np.repeat([0, 1.5], 40) + rng.normal(size=80)}
    )
    feature = MatrixFeature("amplitude", rng.normal(size=(80, 5)) + table[["age"]].to_numpy(), REGIONS)
    tables = analyze_study(build_design(table), [feature], 999)
    assert (tables.omnibus["p_unadjusted"] < 0.01).all()
    assert (tables.omnibus["p_value"] > 0.05).all()
    assert (tables.regions["estimate_unadjusted"] > tables.regions["estimate"] + 1).all()


def test_feature_with_another_scan_count_is_refused():
    design = build_design(pd.DataFrame({"group": [0, 1] * 5}))
    with pytest.raises(InputError, match="9 scans, but the design has 10"):
        analyze_study(design, [MatrixFeature("activation", np.zeros((9, 5)), REGIONS)])
