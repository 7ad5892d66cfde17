"""Enumerations shared by the configuration, the study model and the steps' settings."""

from typing import Literal

Species = Literal["human", "rat", "mouse"]
# The kind of data in the input directory, which determines the first step.
Entry = Literal["raw", "preprocessed", "series", "matrices", "contrasts", "betas"]
MatrixScale = Literal["auto", "r", "z"]
AnalysisLevel = Literal["participant", "group"]
Analysis = Literal["statistics", "classification", "dag"]
Warp = Literal["full", "stiff", "none"]
ModelName = Literal[
    "ensemble", "sarn_bfs", "logistic", "tangent", "sarn", "gat_bfs", "gat", "gcn", "dgi", "gated_linear",
    "sarn_bfs_paper",
]  # fmt: skip
Device = Literal["auto", "cpu", "cuda"]
DagScore = Literal["bic", "least_squares"]
DagSolver = Literal["order", "lagrangian"]
DagRows = Literal["auto", "betas", "series"]
PenaltySelection = Literal["fixed", "cv"]
GlobalSignalMode = Literal["auto", "remove", "keep"]
