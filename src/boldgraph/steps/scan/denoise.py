"""Apply nuisance regression, band-pass filtering and censoring to one scan's ROI time series."""

from boldgraph.interfaces.signals import Denoise
from boldgraph.io.tsv import read_numbers
from boldgraph.preprocess.regression.strategies import MIN_DEFAULT_BAND_DURATION, select_supported_strategy
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import get_outlier_options, run_interface

FALLBACK_STRATEGIES = ("tissue", "motion6")


class Settings(StepSettings):
    strategy: str  # one strategy name, or several joined by "+"
    spike: float  # the framewise displacement threshold of the strategy `scrub`, in mm
    band: list[int | float | None] | None  # [low, high] in Hz; [] disables the filter, None is the default
    censor: float | None  # overrides the strategy's threshold, in mm; 0 disables censoring
    default_strategy: str | None = None  # replaces `strategy`, as far as the scan's confounds support it


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    strategy, band = settings.strategy, settings.band
    if settings.default_strategy and "confounds" in context.inputs:
        strategy, band = _resolve_default_strategy(context, settings.default_strategy)
    elif context.scan_metadata.get("ingested") and strategy == "none":
        strategy = "detrend"  # user-supplied series are always detrended
    run_interface(
        context,
        Denoise,
        {"denoised_file": "denoised"},
        regions_file=context.inputs["regions"],
        confounds_file=context.inputs.get("confounds"),
        own_tables=True,
        repetition_time=context.scan_metadata.get("repetition_time"),
        strategy=strategy,
        spike=settings.spike,
        band=band,
        censor=settings.censor,
        **get_outlier_options(context),
    )


def _resolve_default_strategy(
    context: TaskContext[Settings], preferred_strategy: str
) -> tuple[str, list[int | float | None] | None]:
    """Return the strategy and band that the scan supports, so that a default never excludes it."""
    settings, metadata = context.settings, context.scan_metadata
    confounds = read_numbers(context.inputs["confounds"])
    strategy = select_supported_strategy(confounds, (preferred_strategy, *FALLBACK_STRATEGIES))
    if strategy is None:
        metadata.setdefault("notes", []).append(
            "The confounds lack the six motion parameters, so no nuisance regression was applied."
        )
    can_filter = len(confounds) * (metadata.get("repetition_time") or 0) >= MIN_DEFAULT_BAND_DURATION
    return strategy or settings.strategy, [] if settings.band is None and not can_filter else settings.band
