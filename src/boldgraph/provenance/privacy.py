"""Keep this machine's paths out of the logs and exclusion reasons that users publish."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from boldgraph.common.package_resources import PACKAGE, ROOT


def redact_paths(text: str, source: Path, output: Path, other_directories: Iterable[Path] = ()) -> str:
    """Replace each known directory in `text` by a placeholder, the longest first."""
    placeholders = dict.fromkeys(other_directories, "EXTERNAL") | {
        Path.home(): "~",
        Path(sys.base_prefix): "PYTHON",
        ROOT: "BOLDGRAPH",
        Path(sys.prefix): "PYTHON",
        PACKAGE: "boldgraph",
        source if source.is_dir() else source.parent: "INPUT",
        output: "OUTPUT",
    }
    for path in sorted(placeholders, key=lambda path: -len(str(path))):
        if path != path.parent:
            text = re.sub(rf"(?<![\w.]){re.escape(str(path))}(?![\w-])", placeholders[path], text)
    return text
