from dataclasses import replace

import numpy as np
import pytest
import torch

from boldgraph.classify.evaluation import cross_validation
from boldgraph.classify.evaluation.cross_validation import cross_validate
from boldgraph.classify.evaluation.folds import TrainTestSplit, make_fold_splits
from boldgraph.classify.evaluation.metrics import compute_auc, compute_metrics
from boldgraph.classify.features import FeatureExtractor, WindowSpec, compute_features, join_runs
from boldgraph.classify.models import layers, registry, sarn, training
from boldgraph.classify.models.factory import build_model, select_device
from boldgraph.classify.models.sample import SubjectSubset, TrainingSet
from boldgraph.errors import InputError
from boldgraph.simulate.series import simulate_series
from boldgraph.simulate.series_spatial import simulate_spatial_series

MEMBER_MODELS = registry.get_member_models(registry.MODELS)


def make_splits(labels):
    return make_fold_splits(list(map(str, range(len(labels)))), labels, 4, 0, 0)


def compute_mean_auc(model, features, labels, **options):
    return np.mean(
        [
            compute_auc(labels, row)
            for row in cross_validate(model, features, make_splits(labels), **options).log_odds
        ]
    )


@pytest.fixture(scope="module")
def small_cohort():
    """21 subjects, so that the folds differ in size; one lacks a region."""
    simulated = simulate_series("static", 0, 8, 13, 120, 14, n_planted=2, strength=0.8)
    simulated.series[3, :, 5] = np.nan
    return compute_features(simulated.series, WindowSpec()), simulated.labels == 1


@pytest.mark.parametrize(
    ("simulate", "effect", "channel"),
    [
        (simulate_series, "static", 0),
        (simulate_series, "dynamic", 1),
        (simulate_spatial_series, "switching", 2),
    ],
)
def test_sarn_bfs_recovers_ground_truth_regions(simulate, effect, channel):
    simulated = simulate(effect, 5, n_regions=80)
    labels = simulated.labels == 1
    result = cross_validate("sarn_bfs", compute_features(simulated.series, WindowSpec()), make_splits(labels))
    scores = [compute_metrics(labels, row) for row in result.log_odds]
    assert np.mean([score["auc"] for score in scores]) >= 0.95
    assert np.mean([score["balanced_accuracy"] for score in scores]) >= 0.85
    top_regions = np.argsort(-result.gates.mean(axis=0).max(axis=0))[:5]
    assert np.isin(top_regions, simulated.planted).sum() >= 4
    assert result.gates.mean(axis=0)[:, top_regions[0]].argmax() == channel


def test_graph_branch_learns_without_linear_path():
    class BranchAlone(sarn.SarnNetwork):
        def _compute_scores(self, weights, inputs, gates):
            return super()._compute_scores(weights, inputs | {"rows": 0 * inputs["rows"]}, gates)

        def fit_output_calibration(self, weights, inputs, trainings):
            return {}

    simulated = simulate_series("dynamic", 5, 20, 20, 400, 30)
    features, labels = compute_features(simulated.series, WindowSpec()), simulated.labels == 1
    train, test = (SubjectSubset(features, np.arange(start, 40, 2), np.empty((20, 0))) for start in (0, 1))
    states = BranchAlone().fit([TrainingSet(train, labels[::2], (0,))], "cpu")
    assert compute_auc(labels[1::2], BranchAlone().predict_log_odds(states, [test], "cpu")[0]) > 0.9


@pytest.mark.parametrize("model", MEMBER_MODELS)
def test_prediction_ignores_test_labels_and_other_test_subjects(model, small_cohort):
    features, labels = small_cohort
    split, confounds = make_splits(labels)[0], np.random.default_rng(0).normal(size=(len(labels), 1))
    first, *others = np.flatnonzero(split.test)
    before = cross_validate(model, features, [split], confounds, epochs=3).log_odds[0]
    changed = {name: values.copy() for name, values in features.items()}
    for values in (*changed.values(), confounds):
        values[others] = values[-1]
    after = cross_validate(
        model, changed, [replace(split, labels=labels ^ split.test)], confounds, epochs=3
    ).log_odds[0]
    assert np.isfinite(before[split.test]).all()
    assert after[first] == pytest.approx(before[first], abs=1e-5)
    assert after[others[0]] != before[others[0]]


@pytest.mark.parametrize("model", ["sarn_bfs", "gat", "sarn_bfs_paper"])
def test_stacked_fits_match_single_fits(model, small_cohort, monkeypatch):
    features, labels = small_cohort
    splits = [
        *make_splits(labels)[:2],
        *make_splits(labels[::-1])[:1],
        TrainTestSplit(labels, np.arange(21) == 2, (7,)),
    ]
    assert cross_validation.STACK_VALUES["cpu"] > 16 * len(splits) * features["windows"].size
    stacked = cross_validate(model, features, splits, epochs=8)
    monkeypatch.setitem(cross_validation.STACK_VALUES, "cpu", 1)
    single = cross_validate(model, features, splits, epochs=8)
    np.testing.assert_allclose(stacked.log_odds, single.log_odds, atol=1e-2)
    np.testing.assert_allclose(stacked.gates, single.gates, atol=1e-4)


@pytest.mark.parametrize("model", ["sarn_bfs", "gat_bfs", "sarn_bfs_paper"])
def test_torch_layers_train_like_compiled_kernels(model, small_cohort, monkeypatch):
    features, labels = small_cohort
    compiled = cross_validate(model, features, make_splits(labels), epochs=8)
    monkeypatch.setattr(layers, "apply_spatial_attention", layers.apply_torch_spatial_attention)
    monkeypatch.setattr(layers, "apply_recurrence", layers.apply_torch_recurrence)
    torch_result = cross_validate(model, features, make_splits(labels), epochs=8)
    np.testing.assert_allclose(torch_result.log_odds, compiled.log_odds, atol=5e-3)


@pytest.mark.parametrize("model", ["sarn_bfs", "gat_bfs", "sarn_bfs_paper"])
def test_training_keeps_all_tensors_on_device(model, small_cohort):
    """torch's `meta` device computes nothing, but like a GPU it raises if mixed with CPU tensors."""
    features, labels = small_cohort
    subset = SubjectSubset(features, np.arange(21), np.empty((21, 0)))
    network_model = build_model(model, epochs=1)
    weights = network_model.train_weights(
        network_model._build_device_inputs([subset], [{}], "meta", fit=True),
        [TrainingSet(subset, labels, (0,))],
    )
    assert {weight.device.type for weight in weights.values()} == {"meta"}


def test_neighbours_are_self_and_most_correlated_regions(small_cohort):
    features, labels = small_cohort
    subset = SubjectSubset(features, np.arange(4, 21), np.empty((17, 0)))
    (state,) = build_model("sarn_bfs", epochs=1).fit([TrainingSet(subset, labels[4:], (0,))], "cpu")
    strength = np.abs(features["windows"][4:].mean(axis=(0, 1)))
    np.testing.assert_array_equal(state["neighbours"], torch.tensor(strength).topk(11).indices)


def test_gates_stay_closed_on_large_null_cohort():
    labels = np.arange(240) % 2 == 0
    features = compute_features(np.random.default_rng(0).normal(size=(240, 40, 60)), WindowSpec())
    gates = cross_validate("gated_linear", features, make_splits(labels)[:1]).gates
    assert gates.max() < 0.5


def test_ensemble_averages_member_log_odds():
    assert (
        cross_validation.average_member_log_odds(
            "ensemble", {"sarn_bfs": 1.0, "tangent": 4.0, "logistic": 9.0}
        )
        == 2.5
    )


def test_adam_matches_torch():
    torch.manual_seed(0)
    weight = torch.randn(2, 5, requires_grad=True)
    reference_weight = weight.detach().clone().requires_grad_()
    optimizer = training.RowWiseAdam({"w": weight}, build_model("sarn_bfs_paper").hyperparameters)
    reference = torch.optim.Adam([reference_weight], lr=0.001, weight_decay=0.01)
    for _ in range(20):
        optimizer.step((weight * 40).sin().sum())
        reference.zero_grad()
        (reference_weight * 40).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(weight, reference_weight)


@pytest.mark.parametrize("model", ["gcn", "dgi", "sarn_bfs_paper"])
def test_baselines_learn_global_group_difference(model):
    labels, rng = np.arange(16) >= 8, np.random.default_rng(0)
    response = np.sin(np.arange(64) / 2)[:, None]
    series = rng.normal(size=(16, 64, 8)) + 2 * labels[:, None, None] * response
    assert compute_mean_auc(model, compute_features(series, WindowSpec()), labels, epochs=60) > 0.9


@pytest.mark.parametrize("confound", ["length", "gaps"])
def test_feature_extractor_prevents_label_leakage(confound):
    filtered_aucs, unfiltered_aucs = [], []
    for seed in range(6):
        rng, labels = np.random.default_rng(seed), np.arange(60) >= 30
        series = rng.normal(size=(60, 360, 24)) @ rng.normal(size=(24, 24))
        if confound == "gaps":
            series[labels, :, :4] = 1
        lengths = np.where(labels & (confound == "length"), 24, 360)
        series = [join_runs([values[:length]]) for values, length in zip(series, lengths, strict=True)]
        features = FeatureExtractor.from_cohort(series, labels, np.zeros(60), WindowSpec()).extract_features(
            series
        )
        filtered_aucs.append(compute_mean_auc("gated_linear", features, labels))
        unfiltered_aucs.append(
            compute_mean_auc("gated_linear", compute_features(series, WindowSpec()), labels)
        )
    assert abs(np.mean(filtered_aucs) - 0.5) < 0.1
    assert np.mean(unfiltered_aucs) > 0.7


@pytest.mark.parametrize("model", ["gated_linear", "tangent"])
def test_confound_regression_removes_only_confounded_effect(model):
    simulated = simulate_series("static", 0, 40, 40, 200, 12, n_planted=2, strength=0.6)
    features, affected = compute_features(simulated.series, WindowSpec()), simulated.labels == 1
    correlated_labels = affected ^ (np.arange(80) % 10 == 0)
    assert compute_mean_auc(model, features, correlated_labels) > 0.8
    assert compute_mean_auc(model, features, correlated_labels, confounds=affected[:, None] * 1.0) < 0.65
    assert compute_mean_auc(model, features, affected, confounds=np.arange(80.0)[:, None] % 2) > 0.95


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_select_device_raises_only_for_explicit_cuda_without_gpu():
    assert select_device("sarn_bfs", "auto") == "cpu"
    with pytest.raises(InputError, match="no GPU"):
        select_device("sarn_bfs", "cuda")
