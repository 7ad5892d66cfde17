"""Display names for the identifiers in the result tables."""

MODELS = {
    "ensemble": "Ensemble",
    "sarn_bfs": "SARN + BFS",
    "sarn": "SARN",
    "gat_bfs": "GAT + BFS",
    "gat": "GAT",
    "gcn": "GCN",
    "dgi": "DGI",
    "gated_linear": "Gated linear",
    "sarn_bfs_paper": "SARN + BFS as published",
    "logistic": "Logistic regression",
    "tangent": "Tangent ridge",
}
METRICS = {
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
MEASURES = {
    "density": "Density",
    "clustering": "Clustering",
    "global_efficiency": "Global efficiency",
    "local_efficiency": "Local efficiency",
}
_FEATURES = {
    "all": "all features",
    "connectivity": "functional connectivity",
    "dynamic_connectivity": "dynamic functional connectivity",
}
_VARIABLES = {"length": "scan length", "all": "all of these"}


def format_variable(name: str) -> str:
    """Return the display name of the confound or graph measure `name`, for use within a sentence."""
    return _VARIABLES.get(name, name.replace("_", " "))


def format_feature(name: str) -> str:
    """Return the display name of the statistics' feature `name`, for use within a sentence."""
    return _FEATURES.get(name, name.replace("_", " "))


def format_term(name: str) -> str:
    """Return the term `name`, such as `group:ses`, with multiplication signs."""
    return name.replace(":", " \N{MULTIPLICATION SIGN} ")


def describe_region_measure(feature: str, measure: object) -> str:
    """Return what the estimate measures in a row of regions.tsv with this `feature` and `measure`."""
    if feature == "dynamic_connectivity":
        return f"{measure} of its connectivity"
    return "mean of its edges" if feature == "connectivity" else format_feature(feature)
