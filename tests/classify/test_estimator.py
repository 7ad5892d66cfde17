import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from boldgraph.classify.estimator import SARNClassifier
from boldgraph.errors import InputError
from boldgraph.simulate.series import simulate_series

SIMULATED = simulate_series("static", 0, 10, 10, 240, 24, n_planted=2, strength=0.6)
GROUPS = np.array(["control", "treated"])[SIMULATED.labels]


def test_estimator_supports_pipeline_and_grid_search():
    pipeline = make_pipeline(FunctionTransformer(lambda x: x[:, 10:]), SARNClassifier(random_state=0))
    assert cross_val_score(pipeline, SIMULATED.series, GROUPS, cv=2, scoring="roc_auc").mean() > 0.9
    ragged = [values[: 200 + index % 5 * 10] for index, values in enumerate(SIMULATED.series)]
    search = GridSearchCV(SARNClassifier("ensemble", random_state=0), {"windows": [1, 3]}, cv=2)
    assert search.fit(ragged, GROUPS).cv_results_["mean_test_score"].min() > 0.8


def test_estimator_predicts_new_subjects_and_ranks_regions():
    model = SARNClassifier(window_length=60, window_step=30, random_state=0).fit(
        SIMULATED.series[::2], GROUPS[::2]
    )
    probabilities = model.predict_proba(SIMULATED.series[1::2])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(model.predict(SIMULATED.series[1::2]) == GROUPS[1::2]) >= 0.9
    assert sorted(np.argsort(-model.region_scores_)[:2]) == SIMULATED.planted.tolist()
    refitted = clone(model).fit(SIMULATED.series[::2], GROUPS[::2])
    np.testing.assert_array_equal(refitted.predict_proba(SIMULATED.series[1::2]), probabilities)


def test_prediction_is_invariant_to_column_order_and_scale():
    tables = [pd.DataFrame(values).add_prefix("r") for values in SIMULATED.series]
    model = SARNClassifier("ensemble", epochs=5, random_state=0).fit(tables, GROUPS)
    shuffled = [table.iloc[:, ::-1] * np.arange(1, 25) + 100 for table in tables[:3]]
    np.testing.assert_allclose(
        model.decision_function(shuffled), model.decision_function(SIMULATED.series[:3]), atol=1e-3
    )
    with pytest.raises(InputError, match="r3"):
        model.predict([tables[0].drop(columns="r3")])
    with pytest.raises(InputError, match="time in the rows"):
        model.predict([SIMULATED.series[0].T])


@pytest.mark.parametrize(
    ("series", "groups", "message"),
    [
        (SIMULATED.series, np.zeros(20), "two classes"),
        (SIMULATED.series, GROUPS[1:], "19 labels"),
        (SIMULATED.series[:, 0], GROUPS, "for each subject"),
        (SIMULATED.series[:, :9], GROUPS, "too few"),
        (np.tile(SIMULATED.series[:, :16], 200), GROUPS, "coarser atlas"),
        (SIMULATED.series * 0, GROUPS, "fewer than two regions"),
    ],
)
def test_fit_rejects_invalid_input(series, groups, message):
    with pytest.raises(InputError, match=message):
        SARNClassifier().fit(series, groups)


def test_fit_rejects_single_table_and_negative_epochs():
    with pytest.raises(InputError, match="Pass a list"):
        SARNClassifier().fit(SIMULATED.series[0], SIMULATED.labels)
    with pytest.raises(InputError, match="epochs"):
        SARNClassifier(epochs=-1).fit(SIMULATED.series, SIMULATED.labels)


def test_fit_rejects_nan_labels():
    with pytest.raises(ValueError, match="y contains NaN"):
        SARNClassifier().fit(SIMULATED.series, np.where(SIMULATED.labels, np.nan, 0))


@pytest.mark.parametrize("model", ["sarn_bfs", "sarn_bfs_paper", "dgi"])
def test_fit_ignores_torch_default_dtype_and_grad_mode(model, request):
    def compute_log_odds():
        fitted = SARNClassifier(model, epochs=2, random_state=0).fit(SIMULATED.series, GROUPS)
        return fitted.decision_function(SIMULATED.series[:3])

    expected = compute_log_odds()
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    with torch.no_grad():
        actual = compute_log_odds()
    assert np.isfinite(actual).all()
    if model != "dgi":  # torch draws different initial weights in float64
        np.testing.assert_array_equal(actual, expected)


def test_torch_geometric_modules_import_without_future_warning():
    code = "import boldgraph.classify.models.graph_baselines, boldgraph.classify.message_passing"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "FutureWarning" not in process.stderr


def test_predict_raises_before_fit():
    with pytest.raises(NotFittedError):
        SARNClassifier().predict(SIMULATED.series)
