"""Each change reruns exactly what depends on it."""

import os
import shutil
import sys

import pytest

from boldgraph.common.package_resources import ROOT
from boldgraph.io.tsv import read_table
from boldgraph.provenance.digests import list_files

SUBJECTS = [f"sub-{number:02}" for number in range(1, 11)]
PER_SCAN = {"ingest", "denoise", "connectivity", "scan_page"}


def get_steps(tasks):
    return {task.partition("/")[0] for task in tasks}


def get_scan_names(tasks):
    return {task.partition("/")[2] for task in tasks if task.partition("/")[0] in PER_SCAN}


def get_refitted_analyses(tasks):
    """Which analyses fitted anything."""
    fits = {"cross_validate": "classification", "dag_fit": "dag"}
    return {fits[step] for step in get_steps(tasks) & set(fits)}


def touch_everything(workspace):
    for file in workspace.root.rglob("*"):
        os.utime(file)


def add_unused_column(workspace):
    workspace.edit_participants(lambda rows: [f"{rows[0]}\tcage", *(f"{row}\tB7" for row in rows[1:])])


def delete_caches(workspace):
    shutil.rmtree(workspace.output / ".boldgraph")
    shutil.rmtree(workspace.output / ".snakemake")


def add_subject(workspace, text=None):
    header, *rows = (workspace.study / "timeseries/sub-01.tsv").read_text().splitlines()
    rows = ["\t".join(reversed(row.split("\t"))) for row in rows]  # equal connectivity would count as a copy
    (workspace.study / "timeseries/sub-11.tsv").write_text(text or "\n".join([header, *rows]) + "\n")
    workspace.edit_participants(lambda rows: [*rows, "sub-11\tcase"])


def add_broken_subject(workspace):
    add_subject(workspace, text="region_001\tregion_002\n1\t2\n3\n")


def relabel_subject(workspace):
    workspace.edit_participants(lambda rows: [row.replace("sub-10\tcase", "sub-10\tcontrol") for row in rows])


def rewrite_with_old_mtime(workspace):
    workspace.run_study()  # so that the old digest is remembered
    file = workspace.study / "timeseries/sub-03.tsv"
    before, rows = file.stat(), file.read_text().splitlines(keepends=True)
    file.write_text("".join(rows[:1] + rows[:0:-1]))
    assert file.stat().st_size == before.st_size
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def delete_an_intermediate(workspace):
    next(workspace.output.glob("sub-04/func/*denoised*")).unlink()


@pytest.mark.parametrize("change", [touch_everything, add_unused_column, delete_caches])
def test_irrelevant_change_reruns_nothing(workspace, change):
    change(workspace)
    assert "Nothing to do" in workspace.run_study("--dry-run")
    assert workspace.run_and_list_recomputed_tasks() == set()


@pytest.mark.parametrize(
    ("change", "arguments", "rescanned", "refitted"),
    [
        (add_broken_subject, [], {"sub-11"}, set()),
        (relabel_subject, [], set(), {"classification", "dag"}),
        (rewrite_with_old_mtime, [], {"sub-03"}, {"classification", "dag"}),
        (delete_an_intermediate, [], {"sub-04"}, set()),
        (None, ["--set", "windows.count=2"], set(SUBJECTS), {"classification"}),
        (None, ["--set", "dag.penalties=[1, 2]"], set(), {"dag"}),
        (None, ["--set", "dag.permutations=19"], set(), set()),
        (None, ["--", "--forcerun", "dag_fit"], set(), {"dag"}),
    ],
)
def test_change_reruns_only_dependent_tasks(workspace, change, arguments, rescanned, refitted):
    if change:
        change(workspace)
    computed = workspace.run_and_list_recomputed_tasks(*arguments)
    assert "crate/study" in computed
    assert get_scan_names(computed - {f"scan_page/{subject}" for subject in SUBJECTS}) == rescanned
    assert get_refitted_analyses(computed) == refitted
    assert ("ingest" in get_steps(computed)) == (change in (add_broken_subject, rewrite_with_old_mtime))
    workspace.run_audit()


def test_added_subject_matches_fresh_single_core_run(workspace):
    add_subject(workspace)
    assert "sub-11: not computed yet" in workspace.run_study("--dry-run")
    computed = workspace.run_and_list_recomputed_tasks()
    assert get_scan_names(computed) == {"sub-11"}
    assert get_refitted_analyses(computed) == {"classification", "dag"}
    fresh = workspace.root / "fresh"
    workspace.run_study("--cores", "1", output=fresh)
    assert workspace.hash_results() == workspace.hash_results(fresh)


def test_removed_subject_is_in_no_published_file(workspace):
    (workspace.study / "timeseries/sub-02.tsv").unlink()
    workspace.edit_participants(lambda rows: [row for row in rows if "sub-02" not in row])
    assert get_scan_names(workspace.run_and_list_recomputed_tasks()) == set()
    published = [str(file.relative_to(workspace.output)) for file in list_files(workspace.output)]
    assert [
        name for name in published if b"sub-02" in name.encode() + (workspace.output / name).read_bytes()
    ] == []
    workspace.run_audit()


def test_code_change_reruns_step_but_comment_does_not(workspace):
    environment = workspace.copy_package()
    module = workspace.root / "checkout/src/boldgraph/steps/scan/ingest.py"

    module.write_text("# A remark.\n" + module.read_text())
    assert workspace.run_and_list_recomputed_tasks(env=environment) == set()

    module.write_text(module.read_text() + "\nUNUSED = 1\n")
    assert "the step's code changed" in workspace.run_study("--dry-run", env=environment)
    assert get_steps(workspace.run_and_list_recomputed_tasks(env=environment)) == {
        "ingest",
        "report",
        "crate",
    }


def test_dry_run_names_changed_setting(workspace):
    before = workspace.hash_results()
    stdout = workspace.run_study("--dry-run", "--set", "windows.count=2")
    assert "`count` changed from 4 to 2" in stdout
    assert "ingest" not in stdout
    assert workspace.hash_results() == before


def test_participant_run_keeps_other_participants_results(workspace):
    before, records = workspace.hash_results(), workspace.read_records()
    for subject in ("02", "03"):
        next(workspace.output.glob(f"sub-{subject}/func/*denoised*")).unlink()
    assert workspace.run_and_list_recomputed_tasks("participant", "--participant-label", "01", "sub-02") == {
        "denoise/sub-02"
    }
    assert not (workspace.output / "report.html").exists()
    workspace.run_study()
    changed = {task for task, record in workspace.read_records().items() if record != records[task]}
    assert changed == {"denoise/sub-02", "denoise/sub-03", "report/study", "crate/study"}
    assert workspace.run_and_list_recomputed_tasks("participant", "--participant-label", "04") == set()
    assert workspace.hash_results() == before


def test_plain_snakemake_matches_command_line(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    config = workspace.root / "my.yaml"
    config.write_text("input: the study\noutput: the results\n")
    snakemake = [
        sys.executable,
        "-m",
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "--cores",
        "2",
        "--configfile",
        config,
    ]
    workspace.run_command(snakemake, cwd=workspace.root)
    assert workspace.hash_results() == completed_workspace.hash_results()
    assert "Nothing to be done" in workspace.run_command(snakemake, cwd=workspace.root)
    assert "windows.count" in workspace.run_command(
        [*snakemake, "--config", "windows={cuont: 2}"], 2, cwd=workspace.root
    )


def test_published_config_reruns_nothing(workspace):
    assert workspace.run_and_list_recomputed_tasks("--config", workspace.output / "config.yaml") == set()


def test_subset_of_finished_study_keeps_full_results(workspace):
    before = workspace.hash_results()
    stdout = workspace.run_study("--participant-label", "01", "02", "03", "04", "06", "07", "08", "09")
    (subset,) = (workspace.output / "subsets").iterdir()
    assert str(subset) in stdout
    assert before.items() <= workspace.hash_results().items()
    assert "subset analysis of 8 of the 10 participants" in (subset / "report.html").read_text()
    participants = read_table(subset / "group/participants.tsv")
    assert participants["participant_id"][~participants["included"]].tolist() == ["sub-05", "sub-10"]
    assert "computed" not in "".join(log.read_text() for log in subset.glob("logs/denoise/**/*.log"))
    workspace.run_audit()
    workspace.run_command([sys.executable, "-m", "boldgraph", "audit", subset])


def test_subset_without_full_results_is_written_in_place(workspace):
    shutil.rmtree(workspace.output)
    workspace.run_study("participant")
    stdout = workspace.run_study("--participant-label", "01", "02", "06", "07", "--set", "analyses=[]")
    assert "subset analysis of 4 of the 10 participants" in stdout
    assert len(list(workspace.output.glob("sub-*/func/*denoised*"))) == 10
    workspace.run_audit()


def test_rerun_keeps_user_files_and_sets_edited_outputs_aside(workspace):
    added = [
        "NOTES.md",
        "code/my_statistics.R",
        "report/dag/figure3_final.svg",
        "group/dag/networks/view.png",
    ]
    for name in added:
        (workspace.output / name).write_text(name)
    assert "Nothing to do" in workspace.run_study("--dry-run")
    assert "4 files that no recorded task wrote" in workspace.run_audit()
    edited = ["config.yaml", "group/dag/edges.tsv", "group/dag/penalties.tsv", "report/methods.md"]
    for name in edited:  # no task wrote penalties.tsv, but one may
        (workspace.output / name).write_text(f"# {name}")
    relabel_subject(workspace)
    stdout = workspace.run_study()
    (backup,) = (workspace.output / ".boldgraph/set-aside").iterdir()
    assert f"Set aside 4 edited or unrecorded files in {backup}" in stdout
    assert [(workspace.output / name).read_text() for name in added] == added
    assert [file.read_text() for file in list_files(backup)] == [f"# {name}" for name in edited]
    workspace.run_audit()
