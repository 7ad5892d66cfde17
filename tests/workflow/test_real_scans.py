"""Two public raw runs through the command line: the task must show up where it is known to."""

import subprocess
import sys

from boldgraph.io.tsv import read_table


def run_and_rank_regions(test_data_directory, study, output):
    atlas = test_data_directory / "atlases/aal116"
    settings = [
        "--set",
        f"atlas.image={atlas / 'aal116_1mm.nii.gz'}",
        "--set",
        f"atlas.labels={atlas / 'labels.tsv'}",
    ]
    command = [
        sys.executable,
        "-m",
        "boldgraph",
        "run",
        test_data_directory / study,
        output,
        "participant",
        "--cores",
        "1",
    ]
    process = subprocess.run([*command, *settings], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    (betas,) = output.glob("sub-*/func/*_desc-regions_betas.tsv")
    return read_table(betas).set_index("region")["t"].dropna().sort_values(ascending=False)


def test_spoken_words_drive_both_superior_temporal_gyri(test_data_directory, tmp_path):
    t = run_and_rank_regions(test_data_directory, "bids_moae_auditory", tmp_path / "results")
    # Heschl's gyrus is the superior temporal plane's primary auditory cortex.
    assert set(t.index[:3]) == {"Temporal_Sup_L", "Temporal_Sup_R", "Heschl_L"}
    assert t.iloc[2] > 1.5 * t.iloc[3]


def test_pictures_drive_occipital_and_fusiform_cortex_and_no_cerebellum(test_data_directory, tmp_path):
    """Without registration the fusiform gyrus still comes first here, but the cerebellum follows it."""
    top = run_and_rank_regions(
        test_data_directory, "bids_studyforrest_localizer", tmp_path / "results"
    ).index[:6]
    assert top.str.match("Occipital|Fusiform").all(), top
    assert top.str.match("Occipital").any() and top.str.match("Fusiform").any()
