"""Prior knowledge: required edges, forbidden edges and known directions."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter

import numpy as np

PRIOR_KINDS = ("required", "forbidden", "direction")


@dataclass(frozen=True)
class Priors:
    """Two (d, d) boolean matrices in which [i, j] is the edge i -> j. They apply to every group."""

    required: np.ndarray
    forbidden: np.ndarray

    @classmethod
    def create_empty(cls, region_count: int) -> Priors:
        return cls(np.zeros((region_count, region_count), bool), np.zeros((region_count, region_count), bool))

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence], regions: Sequence[Hashable]) -> Priors:
        """Build priors from (source, target, kind) `rows` that name `regions`.

        The kind `direction` forbids the reverse edge. Raise ValueError for an unknown region or kind, a cycle
        or a contradiction.
        """
        region_indices = {name: index for index, name in enumerate(regions)}
        priors = cls.create_empty(len(regions))
        sorter: TopologicalSorter = TopologicalSorter()
        for source, target, kind in rows:
            for name in (source, target):
                if name not in region_indices:
                    close_matches = get_close_matches(str(name), [str(region) for region in regions], n=1)
                    hint = (
                        f"Did you mean {close_matches[0]!r}?"
                        if close_matches
                        else "Use the names of the data's regions."
                    )
                    raise ValueError(f"The priors name an unknown region, {name!r}. {hint}")
            if kind not in PRIOR_KINDS:
                raise ValueError(
                    f"The kind of a prior must be one of {', '.join(PRIOR_KINDS)}, not {kind!r}."
                )
            i, j = region_indices[source], region_indices[target]
            if kind == "forbidden":
                priors.forbidden[i, j] = True
            else:
                priors.required[i, j] |= kind == "required"
                priors.forbidden[j, i] = True
                sorter.add(target, source)
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise ValueError(f"The priors form a cycle, {cycle}. Remove one of these edges.") from None
        for i, j in np.argwhere(priors.required & priors.forbidden):
            raise ValueError(f"The priors both require and forbid {regions[i]} -> {regions[j]}. Remove one.")
        return priors

    @property
    def known_directions(self) -> np.ndarray:
        """(d, d) boolean: [i, j] is true where i -> j is the only permitted direction between the two."""
        return self.required | (self.forbidden.T & ~self.forbidden)

    def reorder_regions(self, order: np.ndarray) -> Priors:
        return Priors(self.required[order][:, order], self.forbidden[order][:, order])
