"""Connectivity matrices: their file layouts and their scales."""

import numpy as np
import pandas as pd
import pytest

from boldgraph.errors import InputError
from boldgraph.study.matrix_scales import convert_to_correlations, infer_scales
from boldgraph.study.readers.matrices import read_connectivity
from boldgraph.study.readers.series import read_series

NAMES = list("ABCDE")
CORRELATIONS = np.eye(5) + np.array([0, 0.9, -0.3, 0.2, 0.1])[abs(np.arange(5) - np.arange(5)[:, None])]
TABLE = pd.DataFrame(CORRELATIONS, NAMES, NAMES)


def set_diagonal(values, diagonal):
    return np.where(np.eye(len(values), dtype=bool), diagonal, values)


FISHER_Z = np.arctanh(set_diagonal(CORRELATIONS, 0))


@pytest.mark.parametrize(
    "text",
    [
        TABLE.to_csv(index=False),
        TABLE.to_csv(),
        TABLE.to_csv(header=False),
        TABLE.to_csv(sep=";", decimal=",", index_label="Node"),
        TABLE.iloc[::-1].to_csv(),
        TABLE.set_axis(range(1, 6)).to_csv(),
        (TABLE * np.tri(5)).to_csv(),
        TABLE.where(np.tri(5).T > 0).to_csv(na_rep="n/a"),
    ],
)
def test_layouts_give_the_same_matrix(write_file, text):
    pd.testing.assert_frame_equal(read_connectivity(write_file("a.csv", text)), TABLE.reset_index(drop=True))


@pytest.mark.parametrize("extension", ["csv", "npy"])
@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (CORRELATIONS, "auto"),
        (set_diagonal(CORRELATIONS, 0), "r"),
        (set_diagonal(FISHER_Z, 1), "z"),
        *[
            (set_diagonal(FISHER_Z, value), "auto")
            for value in (0, np.nan, np.inf, 3.8, [np.inf] + [18.7] * 4)
        ],
    ],
)
def test_scales_give_the_same_correlations(tmp_path, values, scale, extension):
    np.save(tmp_path / "a.npy", values)
    np.savetxt(tmp_path / "a.csv", values, delimiter=",")
    matrix = read_connectivity(tmp_path / f"a.{extension}").to_numpy()
    is_fisher_z = "a" in infer_scales({"a": matrix}, scale).fisher_z
    np.testing.assert_allclose(convert_to_correlations(matrix, is_fisher_z), CORRELATIONS)


@pytest.mark.parametrize(
    ("values", "scale"),
    [(set_diagonal(CORRELATIONS, 0), "auto"), (set_diagonal(FISHER_Z, 1), "auto"), (FISHER_Z, "r")],
)
def test_ambiguous_scale_names_the_setting(values, scale):
    with pytest.raises(InputError, match=r"sub-1 .*matrices\.scale"):
        infer_scales({"sub-1": values}, scale)


def test_absolute_values_get_a_note():
    assert not infer_scales({"a": CORRELATIONS, "b": abs(CORRELATIONS)}).notes
    assert "absolute values" in infer_scales({"b": abs(CORRELATIONS)}).notes[0]


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_region_without_connections_is_missing(write_file, fill_value):
    table = TABLE.copy()
    table.loc["A"] = table["A"] = fill_value
    matrix = read_connectivity(write_file("a.csv", table.to_csv(na_rep="NA")))
    assert matrix.isna().all().tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.iloc[:3], "is square"),
        (TABLE.iloc[[1, 0, 2, 3, 4]], "not symmetric"),
        (TABLE * np.outer([1, 2, 1, 2, 1], [1, 2, 1, 2, 1]), "covariances"),
        (TABLE * 100, "neither a correlation"),
    ],
)
def test_other_tables_are_rejected(write_file, table, message):
    with pytest.raises(InputError, match=message):
        read_connectivity(write_file("a.csv", table.to_csv(index=False)))


@pytest.mark.parametrize("header", [True, False])
def test_matrix_is_not_read_as_a_series(write_file, header):
    with pytest.raises(InputError, match="directory named connectivity"):
        read_series(write_file("a.csv", TABLE.to_csv(index=False, header=header)))
