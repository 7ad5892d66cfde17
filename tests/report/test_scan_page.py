import base64
import io
import re

import numpy as np
import pandas as pd
from PIL import Image

from boldgraph.report.scan_page import render_carpet_plot, render_scan_page


def test_carpet_plot_has_one_pixel_per_volume_and_region():
    series = np.random.default_rng(0).normal(size=(40, 3))
    series[7], series[:, 2], series[20, 0] = np.nan, np.nan, 50
    pixels = np.asarray(
        Image.open(io.BytesIO(base64.b64decode(render_carpet_plot(series).split(",")[1]))).convert("RGB")
    )
    is_colored = pixels[..., 0] != pixels[..., 2]
    np.testing.assert_array_equal(is_colored, np.isnan(series).T)
    assert pixels[0, 20].tolist() == [255, 255, 255]


def test_spike_is_plotted_at_its_volume_above_threshold():
    displacement = np.r_[np.nan, np.full(99, 0.1)]
    displacement[74] = 1.0
    frames = {"confounds": pd.DataFrame({"framewise_displacement": displacement})}
    page = render_scan_page(
        "sub-01", "../report.html", {"mean_fd": 0.109}, frames, {}, spike_threshold=0.5
    ).decode()
    threshold, trace = re.findall(r'<path d="M([^"]*)"', page)
    points = np.array(trace.split(), float).reshape(-1, 2)
    (spike,) = points[points[:, 1] < float(threshold.split()[1].split("h")[0])]
    assert round(spike[0] / 940 * 100 - 0.5) == 74
    assert "0.109 mm" in page
