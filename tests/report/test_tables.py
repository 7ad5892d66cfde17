import numpy as np
import pandas as pd

from boldgraph.report.tables import build_table


def test_build_table_aligns_decimals_and_omits_empty_columns():
    frame = pd.DataFrame(
        {"w": [0.5, -0.0759, np.nan], "n": [1200, 3, 0], "none": np.nan, "ok": [True, False, True]}
    )
    html_table = build_table(frame, max_rows=2)
    assert html_table.headings == ["w", "n", "ok"] and html_table.omitted_row_count == 1
    assert [[cell.text for cell in row] for row in html_table.rows] == [
        ["0.500", "1,200", "yes"],
        ["-0.076", "3", "no"],
    ]
