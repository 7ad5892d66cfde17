"""Read layers of settings from files and `--set`, and merge them over the defaults into a `Config`."""

import os
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from boldgraph.common import limits, package_resources
from boldgraph.common.formatting import format_list
from boldgraph.common.text import suggest_choice
from boldgraph.config.models import PATH_KEYS, Config
from boldgraph.config.validation import Layer, validate_layer
from boldgraph.config.yaml_parser import parse_yaml
from boldgraph.errors import InputError
from boldgraph.io.files import read_text

STUDY_CONFIG = Path("code", "boldgraph.yaml")
# A downloaded study must not be able to write or fetch anything.
FORBIDDEN_STUDY_KEYS = ("input", "output", "atlas.name")


def read_config(path: Path) -> Layer:
    """Read and validate one layer. Its relative paths start at the directory of `path`."""
    settings = parse_yaml(read_text(path, limits.MAX_CONFIG_BYTES), str(path))
    if not isinstance(settings, dict | None):
        raise InputError(f"{path} should hold settings, one on a line, as in `species: rat`.")
    return _build_layer(settings or {}, str(path), path.parent)


def parse_setting(text: str) -> Layer:
    """Parse `a.b=value` into a layer. The value is YAML; a relative path starts at the working directory."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set {text}: write KEY=VALUE, as in --set smoothing.fwhm=0.6.")
    source = f"--set {text}"
    # A path such as `[old] atlas #2.nii` and a cell index such as `{2}` mean something else in YAML.
    is_verbatim = key in (*PATH_KEYS, "series.variable") and not re.fullmatch(r"null|~|['\"].*|", value)
    return _build_layer({key: value if is_verbatim else parse_yaml(value, source)}, source, Path.cwd())


def resolve_config(*layers: Mapping[str, Any] | Config) -> Config:
    """Merge, in rising precedence: the defaults, the species, the preset, the study's file and `layers`."""
    defaults = _read_bundled_layer("config.yaml")
    user_layers = [
        _build_layer(layer.model_dump() if isinstance(layer, Config) else layer, "The config", Path.cwd())
        for layer in layers
    ]
    root = _merge_layers(defaults, *user_layers)["input"]
    if root and (Path(root) / STUDY_CONFIG).is_file():
        user_layers.insert(0, _read_study_config(Path(root) / STUDY_CONFIG))
    preset = _read_preset(_merge_layers(defaults, *user_layers)["preset"])
    species = _merge_layers(defaults, preset, *user_layers)["species"]
    species_layer = _read_bundled_layer("resources/species.yaml", species)
    merged = _merge_layers(defaults, species_layer, preset, *user_layers)
    for section, settings in species_layer.items():  # a null takes its value from the species
        merged[section] |= {key: value for key, value in settings.items() if merged[section][key] is None}
    return Config.model_validate(merged)


def list_presets() -> list[str]:
    return sorted(path.stem for path in (package_resources.ROOT / "resources" / "presets").glob("*.yaml"))


def get_setting(layer: Mapping[str, Any], key: str) -> Any:
    """Return the value of the dotted `key` in `layer`, or None if it is not set."""
    value: Any = layer
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def _read_bundled_layer(name: str, section: str | None = None) -> Layer:
    settings = parse_yaml(read_text(package_resources.ROOT / name), name)
    # In a wheel the defaults are in site-packages, where the default `output` must not point.
    return _build_layer(settings[section] if section else settings, name, Path.cwd())


def _read_preset(name: str | None) -> Layer:
    if name is None:
        return {}
    if name not in list_presets():
        raise InputError(f"There is no preset {name}. {suggest_choice(name, list_presets())}")
    return read_config(package_resources.ROOT / "resources" / "presets" / f"{name}.yaml")


def _read_study_config(path: Path) -> Layer:
    layer = read_config(path)
    if forbidden_keys := [key for key in FORBIDDEN_STUDY_KEYS if get_setting(layer, key) is not None]:
        raise InputError(
            f"{path} sets {format_list(forbidden_keys)}, which a study's own file may not. "
            "Use --set or --config."
        )
    # The files that a config names are copied into the output directory, which users publish.
    root = path.parents[1].resolve()
    files = {key: Path(file).resolve() for key in PATH_KEYS if (file := get_setting(layer, key))}
    if external_keys := [key for key, file in files.items() if not file.is_relative_to(root)]:
        raise InputError(
            f"{path}: {format_list(external_keys)} is outside the study, which a study's own file may not "
            "name. Copy it into the study, or use --set or --config."
        )
    return layer


def _build_layer(settings: Mapping[str, Any], source: str, base_directory: Path) -> Layer:
    """Validate `settings`, and make their paths absolute from `base_directory`."""
    layer = validate_layer(settings, source)
    for key in PATH_KEYS:
        if (path := get_setting(layer, key)) is not None:
            section, _, name = key.rpartition(".")
            # Symbolic links are not resolved: in a DataLad study their targets are named by hash.
            path = os.path.abspath(base_directory / os.path.expanduser(path))  # noqa: PTH100, PTH111
            (layer[section] if section else layer)[name] = path
    return layer


def _merge_layers(*layers: Layer) -> Layer:
    merged: Layer = {}
    for layer in layers:
        # A named atlas and the user's own image replace each other.
        atlas_name = get_setting(layer, "atlas.name")
        if atlas_name or (get_setting(layer, "atlas.image") and get_setting(merged, "atlas.name")):
            resets_labels = atlas_name or get_setting(merged, "atlas.image")
            cleared_keys = ("name", "image", "labels") if resets_labels else ("name", "image")
            _update_recursively(merged, {"atlas": dict.fromkeys(cleared_keys)})
        _update_recursively(merged, layer)
    return merged


def _update_recursively(target: Layer, layer: Layer) -> None:
    for key, value in layer.items():
        if isinstance(value, dict):
            _update_recursively(target.setdefault(key, {}), value)
        else:
            target[key] = deepcopy(value)
