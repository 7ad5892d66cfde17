"""How the user wants the jobs run, and the Snakemake arguments that say so."""

import io
import os
import shutil
from argparse import Namespace
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cached_property

from boldgraph.common.package_resources import ROOT
from boldgraph.errors import InputError
from boldgraph.study.atlases import get_cache_directory


@dataclass(frozen=True)
class ExecutionOptions:
    cores: int
    profile: str = "local"
    conda: bool = False
    arguments: tuple[str, ...] = ()  # Snakemake's own

    @property
    def is_dry_run(self) -> bool:
        return bool(self._parsed and (self._parsed.dryrun or self._parsed.executor == "dryrun"))

    @property
    def forces_all(self) -> bool:
        return bool(self._parsed and self._parsed.forceall)

    @property
    def forced_steps(self) -> list[str]:
        return list(self._parsed.forcerun or ()) if self._parsed else []

    def build_arguments(self) -> list[str]:
        """Return Snakemake's arguments, or raise InputError if they cannot work."""
        arguments = [*self._list_workflow_arguments(), "--nocolor"]
        if self._parsed is None or self._parsed.executor in (None, "local"):
            arguments += ["--cores", str(self.cores)]
        if self.conda:
            if not shutil.which("conda"):
                raise InputError("--conda needs conda 24.7.1 or newer on PATH; micromamba cannot replace it.")
            prefix = os.environ.get("SNAKEMAKE_CONDA_PREFIX") or get_cache_directory() / "conda"
            arguments += ["--software-deployment-method", "conda", "--conda-prefix", str(prefix)]
        return [*arguments, *self.arguments]

    @cached_property
    def _parsed(self) -> Namespace | None:
        """The profile and arguments as Snakemake reads them; None for the defaults, to skip its import."""
        if self.profile == "local" and not self.arguments:
            return None
        from snakemake.cli import parse_args

        try:
            with redirect_stderr(io.StringIO()) as stderr_buffer:
                _, parsed = parse_args([*self._list_workflow_arguments(), *self.arguments])
        except SystemExit:
            cause = stderr_buffer.getvalue().strip().rpartition("\n")[2]
            raise InputError(f"Snakemake rejects its arguments or profile. {cause}") from None
        if parsed.config or parsed.configfile:
            raise InputError("Settings go before `--`, with --set or --config, and not to Snakemake.")
        return parsed

    def _list_workflow_arguments(self) -> list[str]:
        is_bundled = self.profile in ("local", "slurm")
        profile = ROOT / "workflow/profiles" / self.profile if is_bundled else self.profile
        return ["--snakefile", str(ROOT / "Snakefile"), "--profile", str(profile)]
