"""Build a model by name and select its device. torch is imported only for the models that use it."""

from dataclasses import replace
from typing import Any

from boldgraph.classify.models.linear import LogisticModel, TangentModel
from boldgraph.classify.models.registry import LINEAR_MODELS
from boldgraph.classify.models.sample import ClassifierModel
from boldgraph.errors import InputError

_NETWORK_OPTIONS: dict[str, dict[str, Any]] = {
    "sarn_bfs": {},
    "sarn": {"gated": False},
    "gat_bfs": {"encoder": "gat"},
    "gat": {"encoder": "gat", "gated": False},
    "gated_linear": {"encoder": None},
    "gated_static": {"encoder": None, "channels": ("static",)},
    "gated_dynamic": {"encoder": None, "channels": ("trend", "variability")},
}


def build_model(model_name: str, epochs: int | None = None) -> ClassifierModel:
    """Build the member model `model_name`. `epochs` overrides its default epoch count."""
    model: Any
    if model_name in LINEAR_MODELS:
        return LogisticModel() if model_name == "logistic" else TangentModel()
    if model_name in _NETWORK_OPTIONS:
        from boldgraph.classify.models.sarn import SarnNetwork

        model = SarnNetwork(**_NETWORK_OPTIONS[model_name])
    elif model_name == "sarn_bfs_paper":
        from boldgraph.classify.models.sarn_reference import ReferenceSarnNetwork

        model = ReferenceSarnNetwork()
    else:
        from boldgraph.classify.models.graph_baselines import DGI, GCN

        model = {"gcn": GCN, "dgi": DGI}[model_name]()
    return model if epochs is None else replace(model, epochs=epochs)


def select_device(model_name: str, device: str) -> str:
    """Resolve `device` (`auto`, `cpu` or `cuda`) to `cpu` or `cuda` for `model_name`."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"Unknown device={device!r}: choose auto, cpu or cuda.")
    if device == "cpu" or model_name in LINEAR_MODELS:
        return "cpu"
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("device='cuda', but torch finds no GPU: set device to auto or cpu.")
    return "cuda" if torch.cuda.is_available() else "cpu"
