"""The study design as the joint DAG's steps use it: every array has a row for each scan."""

import numpy as np
import pandas as pd

from boldgraph.cohort import BetaCohort, SeriesCohort
from boldgraph.errors import InputError


def list_scan_series(cohort: SeriesCohort) -> list[np.ndarray]:
    return [run for runs in cohort.runs for run in runs]


def get_scan_betas(cohort: BetaCohort, scans: pd.DataFrame) -> np.ndarray:
    """Return the betas of each scan's participant, (scans, regions)."""
    return pd.DataFrame(cohort.betas, cohort.subjects).reindex(scans["participant_id"]).to_numpy()


def encode_covariates(
    participants: pd.DataFrame, scans: pd.DataFrame, names: list[str]
) -> dict[str, np.ndarray]:
    """Encode the columns `names`: a numeric one as a mean-imputed regressor, any other as dummies."""
    rows = pd.Index(participants["participant_id"]).get_indexer(scans["participant_id"])
    covariates = {}
    for name in names:
        if name not in participants or participants[name].isna().all():
            raise InputError(
                f"dag.covariates: the participants table has no values for '{name}'. Remove that covariate."
            )
        numbers = pd.to_numeric(participants[name], errors="coerce").astype(float)
        if name != "site" and numbers.count() == participants[name].count():
            covariates[name] = numbers.fillna(numbers.mean()).to_numpy()[rows, None]
        else:
            codes, values = pd.factorize(participants[name], sort=True, use_na_sentinel=False)
            covariates[name] = np.eye(len(values))[codes[rows]]
    return covariates
