import getpass
import shutil
import socket
import sys
from dataclasses import replace
from pathlib import Path

from boldgraph.cli.audit import audit_output
from boldgraph.provenance.digests import hash_file, list_files
from boldgraph.provenance.output_directory import OutputDirectory


def list_published_files(workspace):
    return [*list_files(workspace.output), workspace.output / ".bidsignore"]


def test_audit_names_every_edited_or_deleted_file(workspace, capsys):
    assert audit_output(workspace.output, None, False, 1) == 0
    files = [file for file in list_published_files(workspace) if "logs" not in file.parts]
    assert len(files) > 100
    for file in files:
        content, name = file.read_bytes(), str(file.relative_to(workspace.output))
        for modify in (lambda: file.write_bytes(content + b" "), file.unlink):  # noqa: B023
            modify()
            assert audit_output(workspace.output, None, False, 1) == 1, name
            assert name in capsys.readouterr().out or name == "provenance/crate/study.json"
        file.write_bytes(content)


def test_audit_detects_changed_scan_and_label(workspace):
    scan = workspace.study / "timeseries/sub-05.tsv"
    original = scan.read_text()
    scan.write_text(original.replace("1", "2", 9))
    stdout = workspace.run_audit(status=1)
    assert "timeseries/sub-05.tsv has changed" in stdout
    assert "sub-05_desc-regions_timeseries.tsv is out of date" in stdout

    scan.write_text(original)
    workspace.edit_participants(lambda rows: [row.replace("sub-10\tcase", "sub-10\tcontrol") for row in rows])
    assert "group/participants.tsv is out of date" in workspace.run_audit(status=1)


def test_audit_without_input_lists_unchecked_files(workspace):
    shutil.rmtree(workspace.output / ".boldgraph")
    assert "Not checked: 10 input files" in workspace.run_audit()
    assert "Not checked" not in workspace.run_audit("--input", workspace.study)
    assert "--input" in workspace.run_audit("--rerun", status=2)


def test_audit_accepts_configured_file_inside_study(workspace):
    priors = workspace.study / "code/priors.tsv"
    priors.write_text("source\ttarget\tkind\nregion_001\tregion_002\tforbidden\n")
    workspace.run_study("--set", f"dag.priors={priors}")
    assert "Not checked" not in workspace.run_audit()
    assert workspace.run_and_list_recomputed_tasks("--config", workspace.output / "config.yaml") == set()
    priors.write_text(priors.read_text().replace("002", "003"))
    assert "code/priors.tsv has changed" in workspace.run_audit(status=1)


def test_lineage_reaches_raw_files(completed_workspace):
    stdout = completed_workspace.run_audit("--explain", "group/dag/edges.tsv")
    assert stdout.startswith("group/dag/edges.tsv")
    assert all(f"bids:raw:timeseries/sub-{number:02}.tsv" in stdout for number in range(1, 11))
    assert "cross_validate" not in stdout


def test_published_files_omit_machine_and_user(completed_workspace):
    machine_names = [
        str(completed_workspace.root.parent),
        f"{Path.home()}/",
        sys.prefix,
        f"ser: {getpass.getuser()}",
    ]
    machine_names.append(f"ost: {socket.gethostname()}")
    leaks = [
        (file, name)
        for file in list_published_files(completed_workspace)
        for name in machine_names
        if name.encode() in file.read_bytes()
    ]
    assert leaks == []


def test_changed_study_fails_audit_under_other_code(workspace):
    environment = workspace.copy_package("\nUNUSED = 1\n")
    assert "Not checked: the code of" in workspace.run_audit(env=environment)
    changes = {
        "participants.tsv": (
            lambda text: text.replace("sub-10\tcase", "sub-10\tcontrol"),
            "group/participants.tsv is out of date",
        ),
        "code/boldgraph.yaml": (lambda text: text + "seed: 5\n", "`study_config`"),
    }
    for name, (change, expected) in changes.items():
        file = workspace.study / name
        original = file.read_text()
        file.write_text(change(original))
        assert expected in workspace.run_audit(status=1, env=environment)
        file.write_text(original)


def test_rerun_detects_forged_result(workspace):
    directory = OutputDirectory(workspace.output)
    path = "group/dag/networks/differences.edge"
    (workspace.output / path).write_text("0\n")
    record = directory.read_record("dag_tables/study")
    replace(record, outputs=record.outputs | {path: hash_file(workspace.output / path)}).write(
        workspace.output
    )
    workspace.run_study()  # the report takes in the forged record
    workspace.run_audit()
    stdout = workspace.run_audit("--rerun", status=1)
    assert f"{path} came out differently" in stdout
    assert "failed for 1 files" in stdout  # every other file has the same bytes


def test_run_and_audit_name_mixed_library_versions(workspace):
    record = OutputDirectory(workspace.output).read_record("denoise/sub-03")
    replace(record, versions=record.versions | {"numpy": "1.0"}).write(workspace.output)
    assert "1.0 for denoise/sub-03" in workspace.run_study()
    assert "different versions of numpy" in workspace.run_audit()
