"""Render self-contained HTML from Jinja templates. Values are escaped, and pages load no resources."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from boldgraph import __version__
from boldgraph.common.formatting import format_count

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_MEDIA_TYPES = {".svg": "image/svg+xml", ".png": "image/png"}


def render_page(template_name: str, script_names: tuple[str, ...] = (), **values: Any) -> bytes:
    """Render `template_name` with `values`; the Content Security Policy allows only `script_names`."""
    script = "".join(_read_asset(name) for name in script_names)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _create_environment().get_template(template_name)
    return template.render(values, script=Markup(script), script_digest=digest).encode()


def embed_image(path: Path) -> str:
    """Return the SVG or PNG file at `path` as a data URI."""
    return encode_data_uri(path.read_bytes(), path.suffix)


def encode_data_uri(content: bytes, suffix: str) -> str:
    """Return `content` as a base64 data URI with the media type of the file extension `suffix`."""
    return f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"


@cache
def _read_asset(name: str) -> str:
    return (TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"style": Markup(_read_asset("style.css")), "version": __version__}
    environment.filters |= {"format_count": format_count}
    return environment
