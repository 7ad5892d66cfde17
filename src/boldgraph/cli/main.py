"""The commands and their options. Each imports its work when it is called, so that `--help` is quick."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boldgraph import __version__
from boldgraph.errors import InputError

if TYPE_CHECKING:
    from boldgraph.config.models import Config

EXISTING = click.Path(exists=True, path_type=Path, resolve_path=True)
PATH = click.Path(path_type=Path, resolve_path=True)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _combine_options(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _count_usable_cores() -> int:
    return os.process_cpu_count() or 1


config_options = _combine_options(
    click.option("--config", "config_file", type=EXISTING, metavar="FILE", help="Settings in YAML."),
    click.option(
        "--set", "settings", multiple=True, metavar="KEY=VALUE", help="One setting; may be repeated."
    ),
)
cores_option = click.option(
    "--cores",
    type=click.IntRange(1),
    default=_count_usable_cores,
    metavar="N",
    help="By default all that may be used.",
)
execution_options = _combine_options(
    cores_option,
    click.option(
        "--profile", default="local", metavar="NAME|DIR", help="local, slurm, or a Snakemake profile."
    ),
    click.option("--conda", is_flag=True, help="Run each rule in its pinned conda environment."),
)


class RunCommand(click.Command):
    """BIDS apps list several labels after one flag, and `--` starts Snakemake's arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["snakemake"] = tuple(args[end + 1 :])
        expanded: list[str] = []
        for argument in args[:end]:
            if (
                expanded[-2:-1] == ["--participant-label"]
                and argument[:1] != "-"
                and argument not in ("participant", "group")
            ):
                expanded.append("--participant-label")
            expanded.append(argument.replace("--participant_label", "--participant-label"))
        return super().parse_args(ctx, expanded)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def boldgraph() -> None:
    """Test whether fMRI groups or conditions differ, in which regions, and in which connections.

    \b
    boldgraph demo
    boldgraph check my-study --set atlas.name=aal
    boldgraph run my-study results --set atlas.name=aal
    """


@boldgraph.command(cls=RunCommand)
@click.argument("source", metavar="INPUT", type=EXISTING)
@click.argument("output", type=PATH)
@click.argument("level", type=click.Choice(["participant", "group"]), default="group", required=False)
@config_options
@click.option("--participant-label", "labels", multiple=True, metavar="ID...", help="Only these subjects.")
@execution_options
@click.option("--dry-run", is_flag=True, help="Say what would run, and why.")
def run(
    source: Path,
    output: Path,
    level: str,
    config_file: Path | None,
    settings: tuple[str, ...],
    labels: tuple[str, ...],
    dry_run: bool,
    **options: Any,
) -> None:
    """Take a study to its report, computing only what is out of date.

    \b
    boldgraph run bids results --set atlas.name=aal
    boldgraph run rats results --config rats.yaml --profile slurm -- --jobs 20
    """
    from boldgraph.cli.launch import ExecutionOptions
    from boldgraph.cli.run import run_study

    selection = {"participants": list(labels)} if labels else {}
    config = _load_config(
        config_file, settings, input=str(source), output=str(output), level=level, **selection
    )
    run_study(
        config, ExecutionOptions(**options, arguments=click.get_current_context().meta["snakemake"]), dry_run
    )


@boldgraph.command()
@click.argument("output", type=PATH, default="boldgraph-demo", required=False)
@execution_options
def demo(output: Path, **options: Any) -> None:
    """Simulate a small raw study, run all of it, and compare with the ground truth."""
    from boldgraph.cli.demo import run_demo
    from boldgraph.cli.launch import ExecutionOptions

    run_demo(output, ExecutionOptions(**options))


@boldgraph.command()
@click.argument("source", metavar="INPUT", type=EXISTING)
@config_options
def check(source: Path, config_file: Path | None, settings: tuple[str, ...]) -> None:
    """Show what was found, and every problem at once, without computing."""
    from boldgraph.cli.check import check_study

    check_study(_load_config(config_file, settings, input=str(source)))


@boldgraph.command()
@click.argument("source", metavar="[INPUT]", type=EXISTING, required=False)
def init(source: Path | None) -> None:
    """Print a commented config that fits the data.

    \b
    boldgraph init my-study > my-study.yaml
    """
    from boldgraph.cli.init import build_config_template

    click.echo(build_config_template(source), nl=False)


@boldgraph.command()
@click.argument("directory", metavar="DIR", type=PATH)
@click.option(
    "--kind", type=click.Choice(["raw", "timeseries", "betas"]), default="timeseries", show_default=True
)
@click.option("--effect", type=click.Choice(["static", "dynamic", "directed", "none"]))
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--controls", type=click.IntRange(1), help="Subjects in the control group.")
@click.option("--cases", type=click.IntRange(0), help="Subjects in the case group.")
@click.option("--volumes", type=click.IntRange(20))
@click.option("--regions", type=click.IntRange(8), help="Where no atlas sets their number.")
@click.option("--species", type=click.Choice(["human", "rat", "mouse"]), default="human")
@click.option("--template", type=EXISTING, help="Raw scans from this brain image, not the bundled MNI152.")
@click.option("--atlas", type=EXISTING, help="A label image in the template's space.")
@click.option("--labels", type=EXISTING, help="The atlas's table of names.")
@cores_option
def simulate(directory: Path, cores: int, **design: Any) -> None:
    """Write a study with planted effects, and its truth in code/truth.json.

    \b
    boldgraph simulate study --kind timeseries --effect dynamic --seed 1
    boldgraph simulate rats --kind raw --species rat --template T2w.nii.gz --atlas atlas.nii.gz
    """
    from boldgraph.simulate.study import SimulationSpec, write_study

    source = write_study(directory, SimulationSpec.from_options(**design), cores)
    click.echo(f"Wrote {directory}. Next: boldgraph run {shlex.quote(str(source))} results")


@boldgraph.command()
@click.argument("output", type=EXISTING)
@click.argument("source", metavar="NEW_INPUT", type=EXISTING)
@config_options
@cores_option
def predict(
    output: Path, source: Path, config_file: Path | None, settings: tuple[str, ...], cores: int
) -> None:
    """Print a TSV of new subjects' probabilities from a finished study's models.

    \b
    boldgraph predict results new-subjects > probabilities.tsv
    """
    from boldgraph.cli.predict import print_predictions

    print_predictions(output, source, _read_layers(config_file, settings), cores)


@boldgraph.command()
@click.argument("output", type=EXISTING)
@click.option("--input", "source", type=EXISTING, help="The study, if it has moved.")
@click.option(
    "--explain", "file", type=click.Path(path_type=Path), metavar="FILE", help="Show a file's lineage."
)
@click.option("--rerun", is_flag=True, help="Compute everything again in a scratch directory, and compare.")
@cores_option
def audit(output: Path, source: Path | None, file: Path | None, rerun: bool, cores: int) -> None:
    """Check that no result was edited, is missing or is out of date.

    \b
    boldgraph audit results
    boldgraph audit results --explain group/dag/edges.tsv
    """
    from boldgraph.cli.audit import audit_output, print_lineage

    if file:
        return print_lineage(output, file)
    sys.exit(audit_output(output, source, rerun, cores))


def _read_layers(config_file: Path | None, settings: tuple[str, ...]) -> list[dict[str, Any]]:
    from boldgraph.config.loading import parse_setting, read_config

    return [*([read_config(config_file)] if config_file else []), *map(parse_setting, settings)]


def _load_config(config_file: Path | None, settings: tuple[str, ...], **arguments: Any) -> Config:
    from boldgraph.config.loading import resolve_config

    return resolve_config(*_read_layers(config_file, settings), arguments)


def main() -> None:
    try:
        boldgraph()
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except OSError as error:
        click.echo(f"Error: {error}. Finished work is kept; fix that, then repeat the command.", err=True)
        sys.exit(1)
