"""`boldgraph predict`: take new subjects through a finished study's preprocessing, and apply its model."""

import tempfile
from pathlib import Path

import click

from boldgraph.cli.launch import ExecutionOptions
from boldgraph.cli.supervisor import execute_request
from boldgraph.config.validation import Layer
from boldgraph.execution.prediction import create_prediction_request
from boldgraph.io.tsv import read_table


def print_predictions(output: Path, source: Path, layers: list[Layer], cores: int) -> None:
    """Write nothing to the study or beside the new subjects."""
    with tempfile.TemporaryDirectory(prefix="boldgraph-predict-") as scratch:
        execute_request(
            create_prediction_request(output, source, layers, Path(scratch)), ExecutionOptions(cores)
        )
        click.echo(Path(scratch, "predictions.tsv").read_text(), nl=False)
        for participant in read_table(Path(scratch, "group/participants.tsv")).itertuples():
            if not participant.included:
                click.echo(f"No prediction for {participant.participant_id}: {participant.reason}", err=True)
