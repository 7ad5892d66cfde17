"""Slice-timing correction by windowed-sinc interpolation, which needs only a few volumes at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

import numpy as np

from boldgraph.errors import ScanError

KERNEL_RADIUS = 5  # volumes on each side


def compute_slice_shifts(
    times: Sequence[float], repetition_time: float, slice_count: int, acquisition_time: float | None = None
) -> np.ndarray:
    """Return the delay from each slice's time in `times` (seconds) to mid-acquisition, in volumes.

    The acquisition takes `acquisition_time` seconds; by default, the whole `repetition_time`.
    """
    seconds = np.asarray(times, float)
    if len(seconds) != slice_count:
        raise ScanError(
            f"SliceTiming has {len(seconds)} entries, and the run has {slice_count} slices. "
            "Correct it or SliceEncodingDirection in the sidecar, or set realign.slice_timing to false."
        )
    if not (seconds.min() >= 0 and seconds.max() <= repetition_time * 1.001):
        raise ScanError(
            f"SliceTiming runs from {seconds.min():g} to {seconds.max():g}, outside the repetition time of "
            f"{repetition_time:g} s. Give it in seconds, or set realign.slice_timing to false."
        )
    return 0.5 * ((acquisition_time or repetition_time) / repetition_time) - seconds / repetition_time


def shift_slices(volumes: Iterable[np.ndarray], shifts: np.ndarray, axis: int) -> Iterator[np.ndarray]:
    """Yield `volumes` with slice s of volume t replaced by its Lanczos interpolation at t + shifts[s].

    Slices lie along `axis`. The run is padded by repeating its first and last volumes.
    """
    offsets = np.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1) - shifts[:, None]
    taps = np.sinc(offsets) * np.sinc(offsets / KERNEL_RADIUS) * (abs(offsets) < KERNEL_RADIUS)
    taps = (taps / taps.sum(1, keepdims=True)).astype(np.float32)[:, None]
    width = 2 * KERNEL_RADIUS + 1

    stream = (np.moveaxis(volume, axis, 0) for volume in volumes)
    first = next(stream)
    ring_buffer = np.repeat(first[:, None], width, axis=1)
    newest_index = 0
    for time_index, volume in enumerate(chain(stream, repeat(None, KERNEL_RADIUS)), start=1):
        previous_index, newest_index = newest_index, time_index % width
        ring_buffer[:, newest_index] = ring_buffer[:, previous_index] if volume is None else volume
        if time_index >= KERNEL_RADIUS:
            shifted = np.roll(taps, newest_index + 1, axis=2) @ ring_buffer.reshape(
                len(ring_buffer), width, -1
            )
            yield np.moveaxis(shifted.reshape(first.shape), 0, axis)
