"""Save captioned figures as SVG with their source data, in a common style."""

import io
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from boldgraph.io.tsv import write_table
from boldgraph.report import palette
from boldgraph.report.figures.drawing import PAGE_WIDTH

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a region or a group may have dollar signs in its name
    "svg.fonttype": "none",  # keep text searchable and editable
    "svg.hashsalt": "boldgraph",
    "font.family": "DejaVu Sans",  # bundled with matplotlib, so the layout is the same on every machine
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # skips automatic positioning, which measures every tick
    "axes.formatter.useoffset": False,  # offset text would overlap the title
    "axes.formatter.limits": (-12, 12),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": palette.GRAY,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": palette.BACKGROUND,
    "legend.frameon": False,
    "image.interpolation": "none",
    **dict.fromkeys(("xtick.color", "ytick.color"), palette.GRAY),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), palette.TEXT),
}
# Journals ask for Arial. It is narrower than DejaVu Sans, so the computed layout still fits.
_FONT_SUBSTITUTION = ("font-family: 'DejaVu Sans'", "font-family: Arial, Helvetica, sans-serif")


@dataclass(frozen=True)
class CaptionedFigure:
    name: str  # the stem of its SVG and TSV files
    title: str
    caption: str
    figure: Figure
    source_data: pd.DataFrame


def save_figures(figures: Iterable[CaptionedFigure], output_directory: Path) -> list[dict[str, Any]]:
    """Write `<name>.svg` and `<name>.tsv` of each of `figures` to `output_directory`.

    Return each figure's name, title, caption and width in percent of the page. Pass a generator, so that the
    figures are created under this module's rcParams instead of the user's matplotlibrc.
    """
    index = []
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer renders text with its own fonts
        for captioned in figures:
            svg = io.StringIO()
            # savefig would render a figure with constrained layout twice.
            FigureCanvasSVG(captioned.figure).print_svg(svg, metadata={"Date": None, "Creator": None})
            (output_directory / f"{captioned.name}.svg").write_bytes(
                svg.getvalue().replace(*_FONT_SUBSTITUTION).encode()
            )
            write_table(output_directory / f"{captioned.name}.tsv", captioned.source_data)
            width_percent = round(100 * captioned.figure.get_figwidth() / PAGE_WIDTH)
            index.append(
                {
                    "name": captioned.name,
                    "title": captioned.title,
                    "caption": captioned.caption,
                    "width": width_percent,
                }
            )
    return index
