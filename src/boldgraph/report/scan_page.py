"""Render a scan's quality control page.

A study may have thousands of scans, so plots are written directly as SVG paths and PNG pixels.
"""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from boldgraph.common.formatting import format_number
from boldgraph.report import palette, tables
from boldgraph.report.rendering import encode_data_uri, render_page
from boldgraph.report.values import is_missing

_PLOT_WIDTH, _PLOT_HEIGHT = 940, 70  # of a trace's plotting area, in the units of templates/scan.html
_TRACE_COLORS = (palette.BLUE, palette.VERMILION, palette.GREEN)
_TRACE_COLUMNS = {
    "Framewise displacement (mm)": ["framewise_displacement"],
    "Translation (mm)": ["trans_x", "trans_y", "trans_z"],
    "Rotation (degrees)": ["rot_x", "rot_y", "rot_z"],
    "DVARS": ["dvars"],
    "Global signal": ["global_signal"],
}
_METRIC_LABELS = {
    "volumes": ("Volumes", ""),
    "non_steady": ("Dummy scans", ""),
    "censored_volumes": ("Censored", ""),
    "repetition_time": ("Repetition time", " s"),
    "mean_fd": ("Mean FD", " mm"),
    "max_fd": ("Max FD", " mm"),
    "mean_dvars": ("Mean DVARS", ""),
    "tsnr": ("Temporal SNR", ""),
    "degrees_of_freedom": ("Degrees of freedom", ""),
}
_BETA_HEADINGS = {
    "region": "Region",
    "contrast": "Contrast",
    "beta": "Beta",
    "standard_error": "Standard error",
    "t": "t",
}


@dataclass(frozen=True)
class Trace:
    title: str
    lines: list[tuple[str, str, str]]  # label, color, SVG path data
    min_label: str
    max_label: str
    threshold_y: float | None  # y coordinate of the dashed spike threshold


def render_scan_page(
    name: str,
    report_url: str,
    scan_metadata: dict[str, Any],
    frames: dict[str, pd.DataFrame],
    images: dict[str, str],
    spike_threshold: float,
) -> bytes:
    """Render the page of scan `name`.

    `frames` and `images` hold its tables and data URIs by input role. `report_url` is the study page's
    relative URL, and `spike_threshold` is the framewise displacement of a spike, in mm.
    """
    metrics = {
        title: format_number(scan_metadata[key]) + unit
        for key, (title, unit) in _METRIC_LABELS.items()
        if not is_missing(scan_metadata.get(key))
    }
    carpets = {"Voxels, before nuisance regression": images["carpet"]} if "carpet" in images else {}
    if "denoised" in frames:
        carpets[f"ROI time series, after nuisance regression ({scan_metadata['strategy']})"] = (
            render_carpet_plot(frames["denoised"].to_numpy(float))
        )
    coverage = pd.Series(scan_metadata.get("coverage", {}), dtype=float).sort_values(kind="stable")
    partial_coverage = coverage[coverage < 0.95].rename_axis("Region").reset_index(name="Fraction covered")
    betas = frames.get("betas")
    if betas is not None:
        betas = betas.sort_values(["t", "beta"], ascending=False, kind="stable")
    return render_page(
        "scan.html",
        ("tables.js",),
        name=name,
        report_url=report_url,
        scan_metadata=scan_metadata,
        metrics=metrics,
        images=images,
        traces=_build_traces(frames["confounds"], spike_threshold) if "confounds" in frames else [],
        carpets=carpets,
        coverage=tables.build_table(partial_coverage) if len(partial_coverage) else None,
        betas=None if betas is None else tables.build_table(betas, _BETA_HEADINGS),
    )


def render_carpet_plot(series: np.ndarray) -> str:
    """Return `series` (volumes, regions) as a PNG data URI: z-scores of ±2.5 in grey, NaN in orange."""
    is_finite = np.isfinite(series)
    counts = is_finite.sum(axis=0).clip(1)
    centered = np.where(is_finite, series - np.nansum(series, axis=0) / counts, 0)
    std = np.sqrt((centered**2).sum(axis=0) / counts)
    intensity = np.clip(centered / np.where(std > 0, std, 1) / 5 + 0.5, 0, 1)
    # Fifteen grey levels and one NaN colour fit a 4-bit palette, which halves the file size.
    image = Image.fromarray(np.where(is_finite, np.rint(14 * intensity), 15).astype(np.uint8).T.copy())
    image.putpalette([*np.repeat(np.linspace(0, 255, 15).astype(int), 3), 246, 214, 150])
    buffer = io.BytesIO()
    image.save(buffer, "PNG", bits=4, compress_level=1)
    return encode_data_uri(buffer.getvalue(), ".png")


def _build_traces(confounds: pd.DataFrame, spike_threshold: float) -> list[Trace]:
    traces = []
    for title, columns in _TRACE_COLUMNS.items():
        if not set(columns) <= set(confounds):
            continue
        values = np.column_stack([confounds[column].to_numpy(float) for column in columns])
        values = np.degrees(values) if columns[0].startswith("rot") else values
        if not np.isfinite(values).any():
            continue
        is_displacement = columns == ["framewise_displacement"]
        low, high = np.nanmin(values), np.nanmax(values)
        if is_displacement:
            low, high = 0, max(high, 1.1 * spike_threshold)
        y_coordinates = _PLOT_HEIGHT * (high - values) / ((high - low) or 1)
        lines = [
            (column[-1] if len(columns) > 1 else "", color, _format_svg_path(line))
            for column, color, line in zip(columns, _TRACE_COLORS, y_coordinates.T, strict=False)
        ]
        threshold_y = round(_PLOT_HEIGHT * (1 - spike_threshold / high), 1) if is_displacement else None
        traces.append(Trace(title, lines, format_number(low), format_number(high), threshold_y))
    return traces


def _format_svg_path(y_coordinates: np.ndarray) -> str:
    x_coordinates = _PLOT_WIDTH * (np.arange(len(y_coordinates)) + 0.5) / len(y_coordinates)
    points = np.column_stack([x_coordinates, y_coordinates])[np.isfinite(y_coordinates)]
    return "M" + ("%.1f %.1f " * len(points)) % tuple(points.ravel())
