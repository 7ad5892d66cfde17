"""Recognize a training scan from a short fingerprint, which tolerates rounding and a change of units."""

from collections.abc import Iterable

import numpy as np

_BIT_COUNT = 512
_MAX_DIFFERING_BITS = 10  # unrelated scans differ in about half of the bits


def compute_fingerprint(series: np.ndarray) -> str:
    """Return, in hexadecimal, the signs of evenly spaced first differences of `series` (time, regions)."""
    differences = np.diff(series, axis=0).ravel(order="F")
    indices = np.linspace(0, len(differences) - 1, _BIT_COUNT).astype(int)
    return np.packbits(differences[indices] > 0).tobytes().hex()


def has_fingerprint(series: np.ndarray, fingerprints: Iterable[str]) -> bool:
    """Return whether the fingerprint of `series` matches one of `fingerprints`."""
    bits = int(compute_fingerprint(series), 16)
    return any((bits ^ int(other, 16)).bit_count() <= _MAX_DIFFERING_BITS for other in fingerprints)
