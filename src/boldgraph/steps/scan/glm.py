"""Fit the first-level GLM to one scan, and write its ROI betas and per-volume contrast weights."""

from boldgraph.interfaces.signals import TaskGLM
from boldgraph.preprocess.regression.strategies import DenoisingStrategy
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import get_outlier_options, run_interface


class Settings(StepSettings):
    contrast: str | list[str] | None  # contrast expressions; None compares all stimuli with rest
    high_pass: float  # cutoff period in seconds
    derivative: bool
    motion: bool
    start_time: float | None  # BIDS StartTime, in seconds
    acquisition_time: float | None = None  # of one volume in a sparse acquisition, in seconds
    dropped_volumes: int = 0  # leading volumes that the onsets count, but another tool removed
    # The denoising settings that determine the censoring threshold.
    strategy: str
    spike: float
    censor: float | None


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    contrasts = settings.contrast or []
    start_time = settings.start_time
    if start_time is None and settings.acquisition_time:
        start_time = settings.acquisition_time / 2
    run_interface(
        context,
        TaskGLM,
        {"betas_file": "betas", "weights_file": "weights"},
        metadata_key="glm",
        regions_file=context.inputs["regions"],
        confounds_file=context.inputs.get("confounds"),
        events_file=context.inputs["events"],
        own_tables=True,
        repetition_time=context.scan_metadata.get("repetition_time"),
        contrasts=contrasts if isinstance(contrasts, list) else [contrasts],
        censor=DenoisingStrategy.from_name(settings.strategy, settings.spike, censor=settings.censor).censor,
        high_pass=settings.high_pass,
        derivative=settings.derivative,
        motion=settings.motion,
        start_time=start_time,
        dropped_volumes=settings.dropped_volumes,
        **get_outlier_options(context),
    )
