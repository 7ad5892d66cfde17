"""The named denoising strategies, and their nuisance regressors from an fMRIPrep-style confounds table."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boldgraph.errors import InputError, ScanError
from boldgraph.preprocess.denoise import Band

MOTION_COLUMNS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
RESTING_STATE_BAND = (0.01, 0.1)
COMPCOR_COMPONENT_COUNT = 5
COMPCOR_HIGH_PASS = 1 / 128  # Hz; fMRIPrep applies it before it computes the components
MIN_DEFAULT_BAND_DURATION = 150.0  # seconds; in a shorter run, the band leaves under 20 degrees of freedom

# The regressor kinds of each strategy. All but `none` detrend, and those with regressors also band-pass.
STRATEGIES: dict[str, tuple[str, ...]] = {
    "none": (),
    "detrend": (),
    "motion6": ("motion",),
    "motion24": ("motion", "motion_expansion"),
    "tissue": ("motion", "tissue"),
    "acompcor": ("motion", "components"),
    "global": ("motion", "tissue_if_known", "global"),
    "scrub": ("motion",),
}


@dataclass(frozen=True)
class DenoisingStrategy:
    """Denoising options. `band` is in Hz, and `censor` is the framewise displacement threshold in mm."""

    name: str
    detrend: bool
    regressors: tuple[str, ...]
    band: Band | None
    censor: float | None

    @classmethod
    def from_name(
        cls,
        name: str,
        spike: float = 0.5,
        band: list[float | None] | None = None,
        censor: float | None = None,
    ) -> DenoisingStrategy:
        """Build the strategy `name`: a key of `STRATEGIES`, or several joined by `+`.

        `scrub` censors at `spike` mm. `band` and `censor` override the strategy's defaults; `band=[]`
        disables the filter, and `censor=0` disables censoring.
        """
        parts = [part.strip() for part in name.split("+")]
        if not set(parts) <= set(STRATEGIES):
            raise InputError(f"denoise.strategy {name!r} is unknown. Choose from {', '.join(STRATEGIES)}.")
        regressors = tuple(dict.fromkeys(kind for part in parts for kind in STRATEGIES[part]))
        strategy = cls(
            name,
            detrend=set(parts) != {"none"},
            regressors=regressors,
            band=RESTING_STATE_BAND if regressors else None,
            censor=spike if "scrub" in parts else None,
        )
        if band is not None:
            strategy = replace(strategy, band=_validate_band(band))
        if "components" in regressors and ((strategy.band or (0,))[0] or 0) < COMPCOR_HIGH_PASS:
            strategy = replace(strategy, regressors=(*regressors, "cosines"))
        return strategy if censor is None else replace(strategy, censor=censor or None)


def select_supported_strategy(confounds: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the first of the strategies `names` whose regressors are all in `confounds`, or None."""
    for name in names:
        with suppress(ScanError):
            build_nuisance_regressors(confounds, STRATEGIES[name])
            return name
    return None


def _validate_band(cutoffs: list[float | None]) -> Band | None:
    if not any(cutoffs):
        return None
    if len(cutoffs) != 2 or not 0 <= (cutoffs[0] or 0) < (cutoffs[1] or np.inf):
        raise InputError(f"denoise.band {cutoffs} is not a band. Give [low, high] in Hz, as in [0.01, 0.1].")
    return cutoffs[0], cutoffs[1]


def build_nuisance_regressors(confounds: pd.DataFrame, kinds: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return the regressors of the given `kinds` by column name, each of shape (volumes,)."""
    tissues = ["white_matter", "csf"]
    components = [f"a_comp_cor_{index:02}" for index in range(COMPCOR_COMPONENT_COUNT)]
    columns = {
        "motion": MOTION_COLUMNS,
        "motion_expansion": MOTION_COLUMNS,
        "tissue": tissues,
        "tissue_if_known": get_available_columns(confounds, tissues),
        "components": get_available_columns(confounds, components) or components[:1],
        "cosines": [name for name in confounds if name.startswith("cosine")],
        "global": ["global_signal"],
    }
    names = list(dict.fromkeys(name for kind in kinds for name in columns[kind]))
    regressors = dict(zip(names, get_required_columns(confounds, names).T, strict=True))
    if "motion_expansion" in kinds:
        # Friston et al. (1996), in fMRIPrep's form: the parameters, their differences, and the squares.
        for name in MOTION_COLUMNS:
            derivative = np.diff(regressors[name], prepend=regressors[name][0])
            regressors[f"{name}_power2"] = regressors[name] ** 2
            regressors[f"{name}_derivative1"] = derivative
            regressors[f"{name}_derivative1_power2"] = derivative**2
    return regressors


def compute_sample_mask(confounds: pd.DataFrame, censor: float | None = None) -> np.ndarray:
    """Return a mask (volumes,) that is false for dummy scans and for displacement over `censor` mm."""
    outlier_columns = [name for name in confounds if name.startswith("non_steady_state_outlier")]
    kept = (
        ~(confounds[outlier_columns].to_numpy(float) > 0).any(axis=1)
        if outlier_columns
        else np.ones(len(confounds), bool)
    )
    if censor is not None:
        kept &= ~(get_required_columns(confounds, ["framewise_displacement"])[:, 0] > censor)
    return kept


def compute_framewise_displacement(motion: np.ndarray, head_radius: float) -> np.ndarray:
    """Return Power's framewise displacement (volumes,) in mm.

    `motion` (volumes, 6) holds three translations in mm and three rotations in radians; `head_radius` is in
    mm.
    """
    return np.abs(np.diff(motion, axis=0, prepend=motion[:1])) @ np.repeat([1.0, head_radius], 3)


def get_available_columns(confounds: pd.DataFrame, names: list[str]) -> list[str]:
    """Return the `names` that are columns of `confounds` and not entirely NaN."""
    return [name for name in names if name in confounds and not np.isnan(confounds[name].to_numpy()).all()]


def get_required_columns(confounds: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Return the columns `names` as (volumes, k), or raise `ScanError` if one is unavailable.

    Non-finite values take the previous (or else the next) value; non-finite displacement becomes 0.
    """
    if missing := [name for name in names if name not in get_available_columns(confounds, names)]:
        remedy = "Supply confounds with these columns"
        if set(missing) & {"white_matter", "csf", "a_comp_cor_00"}:
            remedy += " or, for images, set template.white_matter and template.csf"
        raise ScanError(
            f"Denoising needs the confounds {', '.join(missing)}, which this scan lacks. "
            f"{remedy}; or choose another denoise.strategy."
        )
    if not names:
        return np.empty((len(confounds), 0))
    columns = confounds[names].replace([np.inf, -np.inf], np.nan)
    return columns.fillna({"framewise_displacement": 0.0}).ffill().bfill().to_numpy(float)
