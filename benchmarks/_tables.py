"""Format benchmark results as Markdown tables, by measurement and by feature."""

from collections import defaultdict
from collections.abc import Iterable

from benchmarks.harness import BenchmarkCase, Measurement

SIZES = ("small", "paper", "tenfold")


def _format_line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _format_header(*cells: str) -> str:
    return f"{_format_line(*cells)}\n{_format_line(*['---'] * len(cells))}"


HEADER = _format_header("Feature", "Input", "Tool", "Time", "Against the first", "Peak MiB", "Accuracy")


def format_last_row(case: BenchmarkCase, rows: list[Measurement]) -> str:
    """Format the last of `rows`, with its time relative to the first tool of the same feature."""
    row = rows[-1]
    baseline = next(other for other in rows if other.feature == row.feature)
    shape = ", ".join(f"{name} {value}" for name, value in case.shape.items())
    ratio = "" if row is baseline else _format_ratio(row, baseline)
    return _format_line(
        row.feature, shape, row.tool, _format_duration(row), ratio, f"{row.megabytes:.0f}", row.accuracy
    )


def format_summary(results: Iterable[tuple[BenchmarkCase, list[Measurement]]]) -> str:
    """Format each feature's time at each size, with the time ratio of the fastest peer."""
    features: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for case, rows in results:
        for row in rows:
            features[row.feature][case.size].append(row)
    lines = [_format_header("Feature", "Small", "Paper", "Tenfold", "Growth", "MiB", "Fastest peer")]
    for feature, sizes in features.items():
        baselines = {size: rows[0] for size, rows in sizes.items()}
        peers = {size: min(rows[1:], key=lambda row: row.seconds) for size, rows in sizes.items() if rows[1:]}
        cells = {size: _format_duration(row) for size, row in baselines.items()}
        cells |= {
            size: f"{cells[size]} ({_format_ratio(peer, baselines[size])})" for size, peer in peers.items()
        }
        growth = (
            _format_ratio(baselines["tenfold"], baselines["paper"])
            if {"paper", "tenfold"} <= baselines.keys()
            else ""
        )
        memory = max(row.megabytes or 0 for row in baselines.values())
        tools = ", ".join(dict.fromkeys(peer.tool for peer in peers.values()))
        lines.append(
            _format_line(feature, *(cells.get(size, "") for size in SIZES), growth, f"{memory:.0f}", tools)
        )
    return "\n".join(lines)


def _format_duration(row: Measurement) -> str:
    value, unit = (row.seconds, "s") if row.seconds >= 0.1 else (1000 * row.seconds, "ms")
    return f"{value:.0f} {unit}" if value >= 10 else f"{value:.2g} {unit}"


def _format_ratio(row: Measurement, other: Measurement) -> str:
    ratio = row.seconds / max(other.seconds, 1e-9)
    return f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.1f}x"
