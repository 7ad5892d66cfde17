import pytest

from boldgraph.cli.launch import ExecutionOptions
from boldgraph.errors import InputError


@pytest.mark.parametrize(
    ("profile", "arguments", "expected"),
    [
        ("local", "", (False, False, [], True)),
        ("local", "-npF", (True, True, [], True)),
        ("local", "--forcerun=glm", (False, False, ["glm"], True)),
        ("local", "-R glm denoise -k", (False, False, ["denoise", "glm"], True)),
        ("local", "--executor slurm -j 7", (False, False, [], False)),
        ("slurm", "", (False, False, [], False)),
    ],
)
def test_arguments_are_read_as_snakemake_reads_them(profile, arguments, expected):
    options = ExecutionOptions(3, profile, arguments=tuple(arguments.split()))
    is_local = "--cores" in options.build_arguments()
    assert (options.is_dry_run, options.forces_all, sorted(options.forced_steps), is_local) == expected


@pytest.mark.parametrize("name", ["config.yaml", "profile.yaml", "config.v8+.yaml"])
def test_site_profile_is_found_under_each_snakemake_file_name(tmp_path, name):
    (tmp_path / name).write_text("executor: slurm\njobs: 5\n")
    assert "--cores" not in ExecutionOptions(3, str(tmp_path)).build_arguments()


@pytest.mark.parametrize(("arguments", "message"), [("--jbos", "--jbos"), ("--config a=1", "with --set")])
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(InputError, match=message):
        ExecutionOptions(3, arguments=tuple(arguments.split())).build_arguments()
