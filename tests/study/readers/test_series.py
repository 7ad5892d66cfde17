import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.io import loadmat, savemat
from scipy.signal import lfilter

from boldgraph.common import limits
from boldgraph.errors import InputError
from boldgraph.study.readers.series import read_series

NAMES = ["V1", "M1 left", "TR", "CA1"]
VALUES = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(40, 4)), axis=0)
FRAME = pd.DataFrame(VALUES, columns=NAMES)
TIME_INDEXED_FRAME = FRAME.set_axis(pd.Index(np.arange(40) * 0.72, name="Time (s)"))
FIXTURE_REUSE_SETTINGS = {"suppress_health_check": [HealthCheck.function_scoped_fixture]}

NAMED_WRITERS = {
    "s.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "s.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "indexed.csv": lambda path: FRAME.to_csv(path),
    "timed.csv": lambda path: TIME_INDEXED_FRAME.to_csv(path),
    "european.csv": lambda path: TIME_INDEXED_FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "r.txt": lambda path: FRAME.set_axis(range(1, 41)).to_csv(path, sep=" ", index_label=False),
    "title.csv": lambda path: path.write_text("Rat 12\nTR,2\n\n" + FRAME.to_csv(index=False) + ",,,\n"),
    "remarks.csv": lambda path: FRAME.assign(Remarks="checked").to_csv(path, index=False),
    "s.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "savetxt.csv": lambda path: np.savetxt(path, VALUES, delimiter=",", header=",".join(NAMES)),
    "s.1D": lambda path: FRAME.add_prefix("#").to_csv(path, sep="\t", index=False),
}
UNNAMED_WRITERS = {
    "s.txt": lambda path: np.savetxt(path, VALUES),
    "commented.1D": lambda path: np.savetxt(path, VALUES, header="written by a script on Monday"),
    "s.csv": lambda path: np.savetxt(path, VALUES, delimiter=","),
    "indexed.tsv": lambda path: FRAME.to_csv(path, sep="\t", header=False),
    "positions.csv": lambda path: pd.DataFrame(VALUES).to_csv(path),
    "counted.csv": lambda path: pd.DataFrame(VALUES, columns=[1, 2, 3, 4]).to_csv(path, index=False),
    "s.npy": lambda path: np.save(path, np.asfortranarray(VALUES.astype(">f8"))),
    "s.mat": lambda path: savemat(path, {"ts": VALUES, "tr": 2, "name": "rat"}, do_compression=True),
    "struct.mat": lambda path: savemat(path, {"result": {"signals": VALUES, "order": [1, 2, 3, 4]}}),
}


@pytest.mark.parametrize("name", NAMED_WRITERS)
def test_read_series_accepts_named_variants(tmp_path, name):
    NAMED_WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(read_series(tmp_path / name), FRAME, rtol=1e-14)


@pytest.mark.parametrize("name", UNNAMED_WRITERS)
def test_read_series_names_unnamed_columns_from_atlas(tmp_path, write_file, name):
    UNNAMED_WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(read_series(tmp_path / name), pd.DataFrame(VALUES), check_exact=True)
    labels = write_file("labels.tsv", "index\tname\n90\tCA1\n0\tnothing\n10\tV1\n20\tM1 left\n30\tTR\n")
    pd.testing.assert_frame_equal(read_series(tmp_path / name, labels), FRAME, check_exact=True)


def test_read_series_maps_header_to_atlas_names(write_file):
    labels = write_file("labels.txt", "1 V1 2001\n2 V2 2002\n3 M1 2101\n4 M2 2102\n")
    body = "\n1.5,2.5,3.5,4.5\n2.5,1.5,0.5,3.5\n"
    for header in ("#2101,#2001,#2002,#2102", "2101,2001,2002,2102", "3,1,2,4", "m1,v1,V2,m2"):
        series = read_series(write_file("s.csv", header + body), labels)
        assert series.to_dict("list") == {
            "M1": [1.5, 2.5],
            "V1": [2.5, 1.5],
            "V2": [3.5, 0.5],
            "M2": [4.5, 3.5],
        }


def test_read_series_preserves_missing_value_positions(write_file):
    series = read_series(write_file("s.tsv", "A\tB\tC\nn/a\tn/a\tn/a\n1\t\t\n2\t3\tNaN\n"))
    np.testing.assert_array_equal(series, [[np.nan] * 3, [1, np.nan, np.nan], [2, 3, np.nan]])


def test_read_series_keeps_integer_or_sparse_first_row(write_file):
    assert read_series(write_file("s.csv", "0,0\n1.5,2\n2,1\n0.5,1\n")).shape == (4, 2)
    assert read_series(write_file("s.csv", "512,498,700,650\n510,499,702,649\n" * 10)).shape == (20, 4)
    assert read_series(write_file("s.csv", ",,\n1.5,,\n1.5,2,\n2,1,1\n0.5,1,2\n1,1,1\n")).shape == (5, 3)


def test_read_series_rejects_transposed_tables(tmp_path, write_file):
    FRAME.T.to_csv(tmp_path / "named.csv")
    FRAME.T.to_csv(tmp_path / "bare.csv", header=False)
    np.save(tmp_path / "wide.npy", VALUES.T)
    autocorrelated = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(60, 100)), axis=0)
    np.save(tmp_path / "tall.npy", autocorrelated.T)
    for name in ("named.csv", "bare.csv", "wide.npy", "tall.npy"):
        with pytest.raises(InputError, match="transposed"):
            read_series(tmp_path / name)
    np.save(tmp_path / "short.npy", autocorrelated)
    assert read_series(tmp_path / "short.npy").shape == (60, 100)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("A,B,C\n1,2,3\n4,5", "truncated: its last line, 3, has 2 values where 3"),
        ("A,B,C\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 values where 3"),
        ("A,B,C\nabout 1,x,3\n4,5,6\n", "could both be the header"),
        ("A,B,C\nau,au,au\n4,5,6\n", "lines 1 and 2 could both be the header"),
        ("A,B,C\n-,-,-\n4,5,6\n", "lines 1 and 2 could both be the header"),
        ("A,B,C\n#DIV/0!,2,3\n4,5,6\n", "line 2, column A: '#DIV/0!' is not"),
        ('A,B,C\n"1,234.5",2,3\n', "line 2, column A: '1,234.5' is not"),
        ("A,B\n1.5,2,3\n0.5,5,6\n", "line 2: 3 values where 2"),
        (",B,C\n1.5,2,3\n0.5,5,6\n", "column 1 has no name"),
        ("A,B,A\n1,2,3\n", "several columns named A"),
        ("A,B,C\n", "no rows of numbers"),
        ("A\n1\n2\n", "1 columns of numbers"),
        ("1.5,2.5,3.5,4.5\n1,2,3\n1,2,3\n", "line 2: 3 values where 4"),
        ("A,B,C\n" + "1,2,3\n" * 3 + "Mean,2,3\n", "line 5, column A: 'Mean' is not a finite number"),
        (",".join(f"r{n}" for n in range(2001)) + "\n" + ",".join(["1.5"] * 2001), "2,000 regions"),
    ],
    ids=range(15),
)
def test_read_series_error_names_cause(write_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_series(write_file("s.csv", content))


def test_read_series_rejects_invalid_array_files(tmp_path, write_file):
    np.save(tmp_path / "objects.npy", np.array([[{}, {}], [{}, {}]]), allow_pickle=True)
    np.save(tmp_path / "cube.npy", np.zeros((3, 3, 3)))
    np.save(tmp_path / "whole.npy", VALUES)
    savemat(tmp_path / "whole.mat", {"ts": VALUES})
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 99)}
        )
    write_file("cut.npy", (tmp_path / "whole.npy").read_bytes()[:-50])
    write_file("cut.mat", (tmp_path / "whole.mat").read_bytes()[:-50])
    write_file("new.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))
    causes = {"objects.npy": "never loaded", "cube.npy": "shape", "huge.npy": "limit", "new.mat": "-v7"}
    for name, cause in (causes | {"cut.npy": "truncated", "cut.mat": "truncated"}).items():
        with pytest.raises(InputError, match=cause):
            read_series(tmp_path / name)


def test_read_series_drops_time_and_run_columns(write_file):
    series = read_series(write_file("s.csv", "V1,run,TR,time\n.1,1,.5,0\n.3,1,n/a,2\n.2,1,.4,4\n"))
    assert series.fillna(0).to_dict("list") == {"V1": [0.1, 0.3, 0.2], "TR": [0.5, 0, 0.4]}
    for header in ("time", "session"):
        with pytest.raises(InputError, match=f"column {header}, the rows are not one run"):
            read_series(write_file("s.csv", f"{header},V1,M1\n1,.1,.5\n2,.3,.2\n1,.2,.4\n"))


def test_read_series_selects_participant_from_stacked_table(write_file):
    path = write_file("timeseries.csv", "participant_id,group,A,B\n007,x,1,2\n7,y,5,6\n007,x,3,4\n")
    assert read_series(path, part="007").to_dict("list") == {"A": [1, 3], "B": [2, 4]}


@settings(**FIXTURE_REUSE_SETTINGS)
@given(
    arrays(float, (5, 3), elements=st.floats(-1e9, 1e9)),
    st.sampled_from(["\t.", ",.", ";,", " ."]),
    st.booleans(),
)
def test_read_series_round_trips_floats_exactly(tmp_path, values, separators, index):
    frame = pd.DataFrame(values, columns=list("ABC"))
    frame.to_csv(
        tmp_path / "s.txt", sep=separators[0], decimal=separators[1], index=index, index_label="volume"
    )
    pd.testing.assert_frame_equal(read_series(tmp_path / "s.txt"), frame, check_exact=True)


@settings(max_examples=300, **FIXTURE_REUSE_SETTINGS)
@given(
    st.lists(st.sampled_from([*'\t\t,;\n\n\n "#0123', "A", "B", "time", "1.5", "-2,5", "n/a"]), max_size=40)
)
def test_read_series_returns_finite_values_or_raises_input_error(write_file, tokens):
    try:
        series = read_series(write_file("s.txt", "".join(tokens)))
    except InputError as error:
        assert "s.txt" in str(error)
    else:
        assert not np.isinf(series.to_numpy()).any()


def test_read_series_rejects_oversized_table_without_truncating(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 20)
    with pytest.raises(InputError, match="past the limit"):
        read_series(write_file("s.csv", "A,B\n" + "1.5,2.5\n" * 100))
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 1000)
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 100)
    assert len(read_series(write_file("s.csv", "A,B\n" + "1.5,2.5\n\n" * 40))) == 40


def test_read_series_reads_abide_files(test_data_directory):
    abide = test_data_directory / "abide1_aal116"
    for path in sorted(abide.glob("original/*.1D")):
        expected = pd.read_csv(abide / f"timeseries/sub-{path.name.split('_')[-3]}.tsv.gz", sep="\t")
        for labels in ("labels.tsv", "original/aal.nii.txt"):
            series = read_series(path, test_data_directory / "atlases/aal116" / labels)
            pd.testing.assert_frame_equal(series, expected, rtol=1e-4, check_dtype=False)
    with pytest.raises(InputError, match="truncated: its last line, 76, has 40 values where 116"):
        read_series(abide / "original/truncated/Pitt_0050060_rois_aal.1D")


def test_read_series_detects_orientation_of_short_scan(test_data_directory, tmp_path):
    table = pd.read_csv(test_data_directory / "abide1_aal116/participants.tsv", sep="\t")
    name = table.query("site == 'OHSU'")["participant_id"].iloc[0]
    with gzip.open(test_data_directory / f"abide1_aal116/timeseries/{name}.tsv.gz") as file:
        values = np.loadtxt(file, skiprows=1)
    np.savetxt(tmp_path / "right.txt", values)
    np.savetxt(tmp_path / "wrong.txt", values.T)
    assert read_series(tmp_path / "right.txt").shape == (77, 116)
    with pytest.raises(InputError, match="transposed"):
        read_series(tmp_path / "wrong.txt")


def test_read_series_reads_published_mat_files(test_data_directory):
    for animal in ("TPH2", "WT1"):
        path = test_data_directory / f"mouse_opto_drn/original/{animal}_main_preprocessed.mat"
        with pytest.raises(InputError, match=r"\{1\} \(680 x 28\).*series.variable"):
            read_series(path)
        expected = pd.read_csv(
            test_data_directory / f"mouse_opto_drn/timeseries/sub-{animal.lower()}.tsv.gz", sep="\t"
        )
        np.testing.assert_allclose(read_series(path, part="{2}"), expected, rtol=1e-5)
    path = test_data_directory / "netsim/original/sim1.mat"
    np.testing.assert_array_equal(read_series(path), loadmat(path)["ts"])
