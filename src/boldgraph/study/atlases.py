"""Fetch published atlases by name. A cached atlas needs neither the network nor nilearn."""

import gzip
import os
import tempfile
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from boldgraph.common import package_resources
from boldgraph.common.formatting import format_list
from boldgraph.common.text import normalize_key
from boldgraph.errors import InputError
from boldgraph.study.readers.xml_labels import read_xml_labels


def read_atlas_registry() -> dict[str, dict[str, Any]]:
    """Return the nilearn fetcher and its options for each value of `atlas.name`."""
    return yaml.safe_load((package_resources.ROOT / "resources" / "atlases.yaml").read_text(encoding="utf-8"))


def get_cache_directory() -> Path:
    return Path(os.environ.get("BOLDGRAPH_CACHE") or platformdirs.user_cache_dir("boldgraph")).absolute()


def get_atlas_image_name(name: str) -> str:
    return f"{normalize_key(name)}.nii.gz"


def fetch_atlas(name: str) -> tuple[Path, Path]:
    """Return the cached label image and label table of atlas `name`, downloading them if missing."""
    atlases = read_atlas_registry()
    if (key := normalize_key(name)) not in atlases:
        raise InputError(
            f"atlas.name cannot be {name}. Use {format_list(atlases, 20, 'or')}; "
            "or set atlas.image and atlas.labels."
        )
    directory = get_cache_directory() / "atlases"
    image, labels = directory / get_atlas_image_name(name), directory / f"{key}.tsv"
    if not (image.is_file() and labels.is_file()):
        try:
            _download_atlas(atlases[key], image, labels)
        except (OSError, ValueError) as error:  # the errors of `requests` are OSErrors
            raise InputError(
                f"The atlas {key} is not in {directory} and could not be downloaded "
                f"({type(error).__name__}). "
                "Run `boldgraph check` once with network access, or set atlas.image and atlas.labels."
            ) from None
    return image, labels


def _fetch_source_files(entry: dict[str, Any]) -> tuple[Path, list[tuple[Any, str]]]:
    """Return the path of the atlas's image and its (label value, name) pairs, from its host or its mirror."""
    from nilearn import datasets

    directory = get_cache_directory() / "downloads"
    # A copy that nilearn has downloaded before needs no network.
    has_nilearn_data = "NILEARN_DATA" in os.environ or (Path.home() / "nilearn_data").is_dir()
    try:
        fetcher = getattr(datasets, entry["fetcher"])
        atlas = fetcher(**entry["options"], data_dir=None if has_nilearn_data else directory, verbose=0)
    except OSError:
        if (mirror := entry.get("mirror")) is None:
            raise
        directory.mkdir(parents=True, exist_ok=True)
        files = [(Path(name), mirror["url"], {"uncompress": True}) for name in mirror["files"]]
        image, table = datasets.atlas.fetch_files(directory, files, verbose=0)
        return Path(image), [(value, name) for value, name in read_xml_labels(Path(table)).rows]
    # The Schaefer fetcher numbers its regions by position, after the background.
    values = atlas.get("indices") or range(len(atlas.labels))
    return Path(atlas.maps), list(zip(values, atlas.labels, strict=True))


def _download_atlas(entry: dict[str, Any], image: Path, labels: Path) -> None:
    image.parent.mkdir(parents=True, exist_ok=True)
    source, entries = _fetch_source_files(entry)
    image_bytes = source.read_bytes()
    rows = [f"{value}\t{name}\n" for value, name in entries if int(value)]
    files = {
        image: image_bytes if source.suffix == ".gz" else gzip.compress(image_bytes, mtime=0),
        labels: "".join(["index\tname\n", *rows]).encode(),
    }
    with tempfile.TemporaryDirectory(
        dir=image.parent
    ) as temporary_directory:  # so that each file appears atomically
        for path, content in files.items():
            Path(temporary_directory, path.name).write_bytes(content)
            Path(temporary_directory, path.name).replace(path)
