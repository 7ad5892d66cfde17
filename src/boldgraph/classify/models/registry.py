"""The model names and their roles. It imports no numerical library, so planning stays fast."""

import math
from collections.abc import Iterable, Mapping, Sequence

from boldgraph.errors import InputError

MODELS = (
    *("ensemble", "sarn_bfs", "sarn", "gat_bfs", "gat", "gated_linear", "sarn_bfs_paper"),
    *("gcn", "dgi", "logistic", "tangent"),
)
GATED_MODELS = ("sarn_bfs", "gat_bfs", "gated_linear", "sarn_bfs_paper")
LINEAR_MODELS = ("logistic", "tangent")
# The gated linear path on each set of features, to test whether dynamic connectivity adds information.
FEATURE_SETS = {"static": "gated_static", "dynamic": "gated_dynamic", "both": "gated_linear"}


def get_member_models(models: Iterable[str]) -> list[str]:
    """Return the member models to train for `models`. A model's log odds are its members' mean."""
    parts = (("sarn_bfs", "tangent") if model == "ensemble" else (model,) for model in models)
    return list(dict.fromkeys(member for part in parts for member in part))


def get_primary_model(models: Sequence[str]) -> str:
    """Return the model that is summarized and stored: `ensemble` if listed, otherwise the first."""
    return "ensemble" if "ensemble" in models else models[0]


def get_region_model(models: Sequence[str]) -> str:
    """Return the model whose gates are published."""
    return next(
        (model for model in get_member_models([get_primary_model(models), *models]) if model in GATED_MODELS),
        "gated_linear",
    )


def get_tested_models(models: Sequence[str]) -> list[str]:
    """Return those of `models` that get a permutation test: the primary, gated and linear ones."""
    candidates = [get_primary_model(models), get_region_model(models), *LINEAR_MODELS]
    return [model for model in dict.fromkeys(candidates) if model in models]


def get_permuted_members(models: Sequence[str]) -> list[str]:
    """Return the member models to train on each permutation."""
    return get_member_models(get_tested_models(models))


def check_group_sizes(group_sizes: Mapping[str, int], fold_count: int, unit: str = "subjects") -> None:
    """Raise InputError unless every fold tests both groups and trains on two of each.

    `group_sizes` counts what a fold keeps together, and `unit` is its plural name.
    """
    description = ", ".join(f"{size} in {group!r}" for group, size in group_sizes.items())
    min_size = min(group_sizes.values()) if len(group_sizes) == 2 else 0
    if min_size < fold_count or min_size - math.ceil(min_size / fold_count) < 2:
        remedy = f"Set classification.folds to {min_size}, or leave" if min_size >= 3 else "Leave"
        raise InputError(
            f"Too few {unit} for {fold_count} folds: there are {description or 'none'}, "
            f"and each of two groups needs at least {4 if fold_count == 2 else fold_count}. "
            f"{remedy} classification out of `analyses`."
        )
