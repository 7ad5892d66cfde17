"""Read and validate prior constraints on the edges of the joint DAG."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from boldgraph.common.formatting import format_list, normalize_whitespace
from boldgraph.common.text import normalize_key, normalize_text
from boldgraph.dag.priors import PRIOR_KINDS, Priors
from boldgraph.errors import InputError
from boldgraph.io.tables.table import read_text_table
from boldgraph.study.model import Study
from boldgraph.study.readers.betas import read_betas
from boldgraph.study.readers.labels import read_labels
from boldgraph.study.readers.matrices import read_connectivity
from boldgraph.study.readers.series import read_signals
from boldgraph.study.readers.subject_table import get_descriptive_columns

SOURCE_NAMES = ("source", "from", "parent")
TARGET_NAMES = ("target", "to", "child")
KIND_NAMES = ("kind", "prior", "type", "constraint")

_GENERATED_NAME = re.compile(r"label \d+|.* \(\d+\)", re.IGNORECASE)  # depends on the atlas image

PriorEdge = tuple[str, str, str]  # source, target, and one of KINDS


def read_prior_edges(path: Path, regions: Sequence[str]) -> list[PriorEdge]:
    """Return the unique edges in `path`, with names spelled as in `regions`.

    Raise InputError if an edge names an unknown region or the constraints contradict each other.
    """
    region_by_key = {normalize_text(region): region for region in regions} | {
        region: region for region in regions
    }

    def resolve_region(name: str) -> str:
        return region_by_key.get(name) or region_by_key.get(normalize_text(name), name)

    edges = list(
        dict.fromkeys(
            (resolve_region(source), resolve_region(target), kind)
            for source, target, kind in _read_edges(path)
        )
    )
    try:
        Priors.from_rows(edges, regions)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return edges


def check_priors(path: Path, study: Study) -> None:
    """Validate the priors in `path` against the region names in the tables of `study`, before any step.

    The cohort step validates them again, against the final regions.
    """
    edge_regions = list(dict.fromkeys(name for edge in _read_edges(path) for name in edge[:2]))
    regions: dict[str, None] = {}
    for names in _iterate_region_names(study):
        regions |= dict.fromkeys(names)
        if set(map(normalize_text, edge_regions)) <= set(map(normalize_text, regions)):
            break
    if regions and study.entry not in ("series", "matrices", "betas"):
        regions |= dict.fromkeys(filter(_GENERATED_NAME.fullmatch, edge_regions))
    read_prior_edges(path, list(regions or edge_regions))


def _iterate_region_names(study: Study) -> Iterator[Iterable[str]]:
    """Yield the region names of each table. Invalid tables are left for their steps to report."""
    labels = study.config.atlas.labels
    if study.entry in ("series", "matrices"):
        for scan in study.scans:
            path, part = scan.files[0], scan.metadata.get("Part")
            with suppress(InputError):
                if study.entry == "matrices":
                    yield read_connectivity(path, labels, part).columns
                else:
                    yield read_signals(path, labels=labels, part=part)[0].columns
        return
    with suppress(InputError):
        if study.entry == "betas":
            yield read_betas(study.root, get_descriptive_columns(study.config)).columns
        elif labels:
            yield read_labels(labels).values()


def _read_edges(path: Path) -> list[PriorEdge]:
    table = read_text_table(path, SOURCE_NAMES)
    columns = [table.require_column(names) for names in (SOURCE_NAMES, TARGET_NAMES, KIND_NAMES)]
    edges: dict[tuple[str, str], str] = {}
    for row_index, row in enumerate(table.rows):
        source, target, kind_text = (normalize_whitespace(row[column]) for column in columns)
        location = f"{path}, line {table.lines[row_index]}"
        if not source or not target:
            raise InputError(f"{location}: an edge needs a source and a target. Name both regions.")
        if (kind := normalize_key(kind_text)) not in PRIOR_KINDS:
            raise InputError(
                f"{location}: the kind '{kind_text[:40]}' is not known. "
                f"Write {format_list(PRIOR_KINDS, last='or')}."
            )
        if edges.setdefault((source, target), kind) != kind:
            raise InputError(
                f"{location}: {source} -> {target} is both {edges[source, target]} and {kind}. Keep one."
            )
    return [(*edge, kind) for edge, kind in edges.items()]
