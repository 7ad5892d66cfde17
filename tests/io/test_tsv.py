import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from boldgraph.io.tsv import read_numbers, read_table, write_table

NAMES = ["nan", 'Area "n/a"', "#é", "region"]


@given(arrays(float, (3, 4)), st.sampled_from([7, 10, 15]))
def test_write_table_keeps_significant_digits(tmp_path_factory, values, digits):
    path, table = tmp_path_factory.mktemp("tsv") / "table.tsv", pd.DataFrame(values, columns=NAMES)
    write_table(path, table, digits)
    expected = pd.read_csv(path, sep="\t", dtype=str).astype(object).astype(float)
    pd.testing.assert_frame_equal(read_numbers(path), expected, check_exact=True)
    assert list(expected) == NAMES
    in_range = ~(np.abs(values) > 1e308)  # rounding may take these past the largest float
    np.testing.assert_allclose(
        expected.to_numpy()[in_range], values[in_range], rtol=0.6 * 10.0 ** (1 - digits), atol=1e-290
    )


def test_float_rounding_matches_printf(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(700, 100)) * 10.0 ** rng.integers(-9, 6, 100)
    values[3] = np.nan
    write_table(tmp_path / "table.tsv", pd.DataFrame(values))
    np.testing.assert_array_equal(
        read_numbers(tmp_path / "table.tsv"), np.char.mod("%.7g", values).astype(float)
    )
    assert (tmp_path / "table.tsv").read_text().splitlines()[4] == "\t".join(["n/a"] * 100)


def test_float_table_round_trips_exactly_in_row_major_order(tmp_path):
    values = np.array([[123456789.0, -0.0, 1.0], [1.2e-5, np.nan, 0.123456789012345]])
    write_table(tmp_path / "table.tsv", pd.DataFrame(values, columns=list("abc")), digits=15)
    lines = (tmp_path / "table.tsv").read_text().splitlines()
    assert lines == ["a\tb\tc", "123456789.0\t-0.0\t1.0", "1.2e-05\tn/a\t0.123456789012345"]
    actual = read_numbers(tmp_path / "table.tsv").to_numpy()
    assert actual.flags.c_contiguous
    assert actual.tobytes() == values.tobytes()


def test_mixed_table_matches_pandas_output(tmp_path):
    table = pd.DataFrame(
        {"a": ['x\t"y"', None, "z\n"], "b": [1, 2, 3], "c": [1 / 3, np.nan, np.inf], "d": [2.0, 1e-9, 1e9]}
    ).assign(e=pd.array([1, None, 3], "Int64"), f=None)
    for subset in (table, table[:0]):
        write_table(tmp_path / "table.tsv", subset)
        expected = subset.to_csv(
            sep="\t", index=False, na_rep="n/a", float_format="%.7g", lineterminator="\n"
        )
        assert (tmp_path / "table.tsv").read_bytes() == expected.encode()


def test_read_table_keeps_identifiers_as_strings(tmp_path):
    table = pd.DataFrame({"participant_id": ["007", "1e3"], "group": ["NA", None], "included": [True, False]})
    write_table(tmp_path / "table.tsv", table)
    assert (tmp_path / "table.tsv").read_text().splitlines()[1:] == ["007\tNA\ttrue", "1e3\tn/a\tfalse"]
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.tsv"), table, check_dtype=False)


def test_write_table_escapes_formulas(tmp_path):
    unsafe, safe = ["=1+1", "'=1+1", "+SUM(A1)", "@x|y", "-(a + b)"], ["-/-", "+/+", "'quoted", "a=(b)"]
    names, written = unsafe + safe, [f"'{name}" for name in unsafe] + safe
    path, text = tmp_path / "table.tsv", pd.DataFrame({"region": names, "=x": names, "value": -1.5})
    write_table(path, text)
    assert path.read_text().splitlines() == ["region\t'=x\tvalue", *(f"{n}\t{n}\t-1.5" for n in written)]
    pd.testing.assert_frame_equal(read_table(path), text, check_dtype=False)
    write_table(path, pd.DataFrame(np.ones((1, len(names))), columns=names))
    assert path.read_text().splitlines()[0].split("\t") == written
    assert list(read_numbers(path)) == list(read_table(path)) == names
