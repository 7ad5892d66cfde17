"""`boldgraph audit`: check a finished study, explain one file, or compute it all again."""

import tempfile
from dataclasses import replace
from pathlib import Path

import click

from boldgraph.cli.launch import ExecutionOptions
from boldgraph.cli.supervisor import execute_request
from boldgraph.errors import InputError
from boldgraph.execution.study_audit import check_against_study, compare_with_rerun, load_published_request
from boldgraph.provenance.audit import check_hash_chain, format_lineage, read_records
from boldgraph.provenance.digests import DigestCache
from boldgraph.provenance.output_directory import RAW_DATA, OutputDirectory
from boldgraph.provenance.versions import describe_mixed_versions


def print_lineage(output: Path, file: Path) -> None:
    is_inside = file.resolve().is_relative_to(output) and file.exists()
    path = file.resolve().relative_to(output) if is_inside else file
    click.echo("\n".join(format_lineage(read_records(OutputDirectory(output)).records, str(path))))


def audit_output(output: Path, source: Path | None, rerun: bool, cores: int) -> int:
    """Print the audit, and return the exit status."""
    directory = OutputDirectory(output)
    candidates = (source, output / RAW_DATA, directory.load_source_path("input"))
    source = next((path for path in candidates if path and path.exists()), None)
    if rerun and source is None:
        raise InputError("--rerun needs the study's input, which was not found. Give it with --input.")

    digests = DigestCache()  # empty: an audit reads every byte
    result = check_hash_chain(directory, source, digests, cores)
    if source and not result.faults and (request := load_published_request(result, directory, source)):
        check_against_study(result, request, digests)
        if rerun and not result.faults:
            with tempfile.TemporaryDirectory(prefix="boldgraph-audit-") as scratch:
                rerun_directory = OutputDirectory(Path(scratch))
                execute_request(replace(request, output_directory=rerun_directory), ExecutionOptions(cores))
                click.echo(f"Computed {compare_with_rerun(result, rerun_directory)} files again.")

    for path, fault in result.faults.items():
        click.echo(f"{path} {fault}")
    for item in result.unchecked:
        click.echo(f"Not checked: {item}.")
    for message in describe_mixed_versions(result.records):
        click.echo(message)
    file_count = sum(len(record.outputs) for record in result.records)
    verdict = f"failed for {len(result.faults)} files" if result.faults else "passed"
    click.echo(f"The audit {verdict}: {len(result.records)} tasks wrote {file_count} files.")
    return 1 if result.faults else 0
