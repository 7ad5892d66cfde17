"""A study as a lab keeps it gives the same tables, byte for byte, as its clean copy."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

WRITERS = [
    lambda frame, stem: frame.to_csv(f"{stem}.csv", sep=";", decimal=",", encoding="utf-8-sig"),
    lambda frame, stem: frame.to_excel(f"{stem}.xlsx", startrow=2),
    lambda frame, stem: frame.iloc[:, ::-1].rename(columns=str.lower).to_csv(f"{stem}.CSV", index=False),
    lambda frame, stem: frame.add_prefix("#").to_csv(f"{stem}.1D", sep="\t", index=False),
]


def run_and_read_tables(study, output, *settings):
    command = [Path(sys.executable).with_name("boldgraph"), "run", study, output, "--cores", "1", *settings]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {path.relative_to(output): path.read_bytes() for path in output.glob("group/**/*.tsv")}


def test_messy_copy_gives_identical_tables(tmp_path, write_file):
    clean, messy = tmp_path / "clean", tmp_path / "messy (copy 2)"
    (clean / "timeseries").mkdir(parents=True)
    (messy / "Timeseries").mkdir(parents=True)
    random = np.random.default_rng(0)
    for number in range(8):
        values = random.normal(size=(60, 4)).cumsum(axis=1).round(4)
        frame = pd.DataFrame(values, columns=["V1", "V2", "M1", "S1"])
        frame.to_csv(clean / f"timeseries/sub-{number:03}.tsv", sep="\t", index=False)
        WRITERS[number % 4](frame, messy / f"Timeseries/ROISignals_{number:03}")
    rows = [f"sub-{number:03}\t{('sham', 'lesion')[number % 2]}\n" for number in range(8)]
    write_file("clean/participants.tsv", "".join(["participant_id\tgroup\n", *rows]))
    messy_columns = {
        "Animal": range(8),
        "Condition": ["Sham", "lesion ", "sham", "LESION", *["sham", "lesion"] * 2],
    }
    pd.DataFrame(messy_columns)[::-1].to_excel(messy / "Participants.xlsx", startrow=3, index=False)

    clean_config = write_file("clean.yaml", "analyses: [dag]\ndag: {subsamples: 0, permutations: 0}\n")
    messy_config = write_file(
        "messy.yaml", "\ufeffAnalyses: DAG\r\ndag.subsamples: '0'\r\ndag.permutations: 0.0\r\n"
    )
    expected = run_and_read_tables(clean, tmp_path / "first", "--config", clean_config)
    assert len(expected[Path("group/dag/edges.tsv")].splitlines()) > 3
    assert run_and_read_tables(messy, tmp_path / "second", "--config", messy_config) == expected
