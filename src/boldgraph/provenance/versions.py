"""The library versions behind a study's results."""

import platform
import sys
from collections import defaultdict
from collections.abc import Iterable

from boldgraph import __version__
from boldgraph.common.formatting import format_list
from boldgraph.provenance.record import Record

# Those that can change a result, by import name.
_LIBRARIES = (
    *("matplotlib", "networkx", "nibabel", "nilearn", "nipype", "numba", "numpy"),
    *("pandas", "scipy", "sklearn", "torch", "torch_geometric"),
)


def get_loaded_versions() -> dict[str, str]:
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"boldgraph": __version__, "python": platform.python_version()} | loaded


def describe_mixed_versions(records: Iterable[Record]) -> list[str]:
    """Return a sentence for each library of which `records` name several versions."""
    tasks: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for library, version in record.versions.items():
            tasks[library][version].append(record.id)
    return [
        f"Results were computed under different versions of {library}: "
        + "; ".join(f"{version} for {format_list(task_ids, 2)}" for version, task_ids in by_version.items())
        + ". `-- --forceall` recomputes all with the installed one."
        for library, by_version in tasks.items()
        if len(by_version) > 1 and library != "snakemake"  # it only schedules
    ]
