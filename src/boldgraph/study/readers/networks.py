"""Find each region's network: from a table of networks, the atlas's label table, or Schaefer's names."""

import re
from collections.abc import Sequence
from pathlib import Path

from boldgraph.common.formatting import format_list
from boldgraph.common.text import canonicalize_labels, normalize_text
from boldgraph.errors import InputError
from boldgraph.io.tables.loading import read_sheets
from boldgraph.io.tables.table import TextTable, find_table, read_text_table
from boldgraph.study.readers.labels import REGION_NAMES

NETWORK_NAMES = ("network", "networks", "network_name", "network_label", "system")

_SCHAEFER_NAME = re.compile(r"(?:7|17)Networks_[LR]H_([A-Za-z]+)_\w+")
_LABEL_SUFFIX = re.compile(r"(-[LR])?( \(\d+\))?$")  # as `read_labels` appends it


def find_networks(regions: Sequence[str], table: Path | None, labels: Path | None) -> dict[str, str]:
    """Return the networks of those `regions` that have one. `table` is the setting `atlas.networks`."""
    if table is not None:
        if not (networks := _match_regions(regions, read_text_table(table, NETWORK_NAMES))):
            raise InputError(
                f"{table} (atlas.networks) gives a network for none of the regions, which are "
                f"{format_list(regions, 3)}. Use these names in its column `name`."
            )
        return networks
    label_table = labels and find_table(labels, read_sheets(labels), NETWORK_NAMES)
    if label_table and label_table.find_column(REGION_NAMES) is not None:
        return _match_regions(regions, label_table)
    return {region: match[1] for region in regions if (match := _SCHAEFER_NAME.fullmatch(region))}


def _match_regions(regions: Sequence[str], table: TextTable) -> dict[str, str]:
    networks = canonicalize_labels(table.get_column(table.require_column(NETWORK_NAMES)))
    columns = [column for name in REGION_NAMES if (column := table.find_column([name])) is not None]
    candidates: dict[str, set[str]] = {}
    for column in columns or [table.require_column(REGION_NAMES)]:
        for name, network in zip(table.get_column(column), networks, strict=True):
            candidates.setdefault(normalize_text(name), set()).add(network)
    # A name that the table gives to several networks identifies none.
    known = {name: values.pop() for name, values in candidates.items() if len(values) == 1}
    matches = {
        region: known.get(normalize_text(region)) or known.get(normalize_text(_LABEL_SUFFIX.sub("", region)))
        for region in regions
    }
    return {region: network for region, network in matches.items() if network}
