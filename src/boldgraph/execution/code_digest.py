"""A digest of the code that a step runs, which ignores comments, docstrings and formatting."""

import ast
from pathlib import Path

from boldgraph.common.package_resources import PACKAGE
from boldgraph.provenance.digests import DigestCache, hash_json, list_files
from boldgraph.steps.context import find_step_module

_SCOPES = (ast.Module, ast.ClassDef, ast.FunctionDef)


def compute_code_digest(step: str, digests: DigestCache) -> str:
    """Hash the step's module, the modules of this package that it imports, and their `templates/`."""
    file_digests: dict[Path, str | None] = {}
    pending = [find_step_module(step)]
    while pending:
        file = PACKAGE.joinpath(*pending.pop().split(".")[1:]).with_suffix(".py")
        if file not in file_digests and file.is_file():
            file_digests[file], imports = digests.get_or_compute(file, _parse_module)
            pending += imports
    for package in {file.parent for file in file_digests} - {PACKAGE}:
        file_digests |= {file: digests.get_digest(file) for file in list_files(package / "templates")}
    return hash_json({str(file.relative_to(PACKAGE)): digest for file, digest in file_digests.items()})


def _parse_module(file: Path) -> tuple[str, list[str]]:
    """Return the module's digest, and the names that it imports from this package."""
    tree = ast.parse(file.read_bytes())
    imports = []
    tree.body = [
        n for n in tree.body if not (isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, _SCOPES) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return hash_json(ast.unparse(tree)), [name for name in imports if name.startswith("boldgraph.")]
