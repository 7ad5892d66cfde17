"""State where the atlas, the template and the images are in different template spaces."""

import re
from pathlib import Path

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.text import normalize_key
from boldgraph.config.models import Config
from boldgraph.study.atlases import read_atlas_registry
from boldgraph.study.layouts.runs import LayoutMatch

BUNDLED_SPACE = "MNI152NLin2009aSym"

_SPACE_ENTITY = re.compile(r"(?:^|_)(?:space|tpl)-([A-Za-z0-9+]+)")


def check_spaces(match: LayoutMatch, config: Config, diagnostics: Diagnostics) -> None:
    """Add a note for each mismatch that the file names or the atlas registry show."""
    if match.entry not in ("raw", "preprocessed") or not match.scans:
        return
    template_space = _parse_space(config.template.image) if config.template.image else BUNDLED_SPACE
    data_space = template_space if match.entry == "raw" else _parse_space(match.scans[0].files[0])
    atlas_space = _parse_space(config.atlas.image)
    if config.atlas.name:
        atlas_space = read_atlas_registry().get(normalize_key(config.atlas.name), {}).get("space")
    if not data_space:
        return
    if config.species == "human" and not config.template.image and not _is_adult_mni(data_space):
        diagnostics.add_note(
            f"The images are in the space {data_space}, and the default template is the adult MNI152. "
            "Set template.image and atlas.image to files in the images' space."
        )
    if atlas_space and _get_family(atlas_space) != _get_family(data_space):
        is_adult = _is_adult_mni(atlas_space) and _is_adult_mni(data_space)
        effect = "by a few millimetres" if is_adult else "by an unknown distance"
        diagnostics.add_note(
            f"The atlas is in the space {atlas_space} and the images are analysed in {data_space}. It is not "
            f"warped, so region borders are off {effect}. To avoid that, use an atlas in the images' space."
        )


def _parse_space(path: Path | None) -> str | None:
    return match[1] if path and (match := _SPACE_ENTITY.search(path.name)) else None


def _is_adult_mni(space: str) -> bool:
    return space.lower().startswith(("mni152", "mnicolin", "ixi549")) or space.lower() == "mni"


def _get_family(space: str) -> str:
    """Return one key for the variants of ICBM 2009, which share their coordinates."""
    return re.sub(r"2009\w*", "2009", space.lower())
