"""The config as it is published: without this machine's paths, and with copies of the files it names."""

from pathlib import Path
from typing import Any

from boldgraph.config.loading import STUDY_CONFIG, read_config
from boldgraph.config.models import PATH_KEYS, Config
from boldgraph.provenance.output_directory import FILE_COPY_DIRECTORY


def get_copy_paths(config: Config) -> dict[str, str]:
    """Return where each file that `config` names is copied to in the output directory, by dotted key."""
    return {
        key: f"{FILE_COPY_DIRECTORY}{key.replace('.', '-')}/{file.name}"
        for key, file in sorted(config.get_files().items())
        if key != "groups.table"  # it may hold more than the study should publish
    }


def build_published_config(config: Config) -> dict[str, Any]:
    published = config.model_dump(mode="json", exclude={"input", "output"})
    if config.level == "participant":  # one part of the study's work, not another study
        published |= {"level": "group", "participants": []}
    copy_paths = get_copy_paths(config)
    for key, file in config.get_files().items():
        section, name = key.split(".")
        published[section][name] = copy_paths.get(key, file.name)
    return published


def read_study_settings(root: Path) -> dict[str, Any]:
    """Return the settings in the study's own config file, with file names in place of paths."""
    settings = read_config(root / STUDY_CONFIG) if (root / STUDY_CONFIG).is_file() else {}
    for section, _, name in (key.partition(".") for key in PATH_KEYS):
        if name and settings.get(section, {}).get(name):
            settings[section][name] = Path(settings[section][name]).name
    return settings
