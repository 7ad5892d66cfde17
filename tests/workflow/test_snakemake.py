"""What a Snakemake user expects of the workflow."""

import re
import shutil

from boldgraph.common.package_resources import ROOT

DOWNSTREAM_RULE = """
rule copy_edges:
    input: {edges}
    output: "my_edges.tsv"
    shell: "cp {{input:q}} {{output}}"
"""


def relabel_subject(workspace):
    workspace.edit_participants(lambda rows: [row.replace("sub-10\tcase", "sub-10\tcontrol") for row in rows])


def test_file_target_computes_only_its_ancestors(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    workspace.run_snakemake("sub-03/func/sub-03_desc-denoised_timeseries.tsv")
    assert set(workspace.read_records()) == {"ingest/sub-03", "denoise/sub-03"}
    workspace.run_snakemake("group/dag/edges.tsv")
    assert not (workspace.output / "group/classification").exists()
    assert "group/dag/edges.tsv" in workspace.hash_results()
    assert workspace.hash_results().items() <= completed_workspace.hash_results().items()
    assert "no result group/betas.tsv" in workspace.run_snakemake("group/betas.tsv", status=2)


def test_downstream_rule_follows_the_study(workspace):
    snakefile = workspace.root / "mine.smk"
    settings = {"input": "the study", "output": "the results", "analyses": ["dag"]}
    rule = DOWNSTREAM_RULE.format(edges='"group/dag/edges.tsv"')
    snakefile.write_text(f"config['boldgraph'] = {settings}\ninclude: {str(ROOT / 'Snakefile')!r}\n{rule}")
    shutil.rmtree(workspace.output)
    copies = []
    for _ in range(2):
        workspace.run_snakemake("copy_edges", snakefile=snakefile)
        copies.append((workspace.output / "my_edges.tsv").read_text())
        assert copies[-1] == (workspace.output / "group/dag/edges.tsv").read_text()
        assert (workspace.output / "report.html").exists()
        workspace.run_audit()
        assert "Nothing to be done" in workspace.run_snakemake("copy_edges", snakefile=snakefile)
        relabel_subject(workspace)
    assert copies[0] != copies[1]


def test_workflow_runs_as_module(workspace):
    snakefile = workspace.root / "mine.smk"
    settings = {"input": "the study", "output": "the results", "analyses": ["dag"]}
    snakefile.write_text(
        f"module boldgraph:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n    config: {settings}\n"
        "use rule * from boldgraph as fmri_*\n"
        "use rule dag_fit from boldgraph as fmri_dag_fit with:\n    resources: mem_mb=4321\n"
        + DOWNSTREAM_RULE.format(edges="rules.fmri_dag_tables.output.edges")
    )
    relabel_subject(workspace)
    assert "mem_mb=4321" in workspace.run_snakemake("copy_edges", snakefile=snakefile)
    assert (workspace.root / "my_edges.tsv").read_text() == (
        workspace.output / "group/dag/edges.tsv"
    ).read_text()
    workspace.run_audit()


def test_finished_study_can_be_inspected(workspace):
    before = workspace.read_records()
    steps = {task.partition("/")[0] for task in before}
    labels = re.findall(r'label = "(\w+)', workspace.run_snakemake("--dag"))
    assert sorted(labels) == sorted(["all", *(task.partition("/")[0] for task in before)])
    assert set(re.findall(r'label = "(\w+)"', workspace.run_snakemake("--rulegraph"))) == {"all", *steps}
    summary = workspace.run_snakemake("--summary")
    assert re.search(r"^group/dag/edges.tsv\t.*\tdag_tables\t.*\tok\tno update$", summary, re.MULTILINE)
    assert "update pending" not in summary
    assert "Missing metadata" not in workspace.run_snakemake("--report", workspace.root / "workflow.html")
    assert "dag_tables" in (workspace.root / "workflow.html").read_text()
    assert "good condition" in workspace.run_snakemake("--lint")
    assert workspace.read_records() == before


def test_forcerun_and_set_resources_take_rule_names(workspace):
    before = workspace.read_records()
    stdout = workspace.run_snakemake(
        "--forcerun", "connectivity", "--set-resources", "connectivity:mem_mb=1234"
    )
    assert re.search(r"rule connectivity:(\n .*)*mem_mb=1234", stdout)
    recomputed = {
        task.partition("/")[0] for task, record in workspace.read_records().items() if record != before[task]
    }
    assert recomputed == {"connectivity", "report", "crate"}


def test_dry_run_writes_nothing(workspace):
    shutil.rmtree(workspace.output)
    assert re.search(r"^denoise +1$", workspace.run_snakemake("--dry-run"), re.MULTILINE)
    assert not workspace.output.exists()
    assert "modification times" in workspace.run_snakemake("--touch", status=2)


def test_memory_request_grows_with_regions(workspace):
    def get_requested_megabytes():
        stdout = workspace.run_snakemake("--dry-run", "--forceall")
        return int(re.search(r"rule features:(?:\n .*)*?mem_mb=(\d+)", stdout)[1])

    small = get_requested_megabytes()
    for file in workspace.study.glob("timeseries/*.tsv"):
        _, *rows = file.read_text().splitlines()
        header = "\t".join(f"region{index}" for index in range(1200))
        file.write_text("\n".join([header, *("\t".join([row] * 100) for row in rows)]))
    assert get_requested_megabytes() > small + 1000
