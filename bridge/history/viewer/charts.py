"""The geometry of the context window's chart, in per cent of its box."""

import math
from dataclasses import dataclass

from bridge.history.analysis_types import ContextUsage, WindowReading, group_readings

MAX_COLUMNS = 100
MIN_SLOTS = 8  # keeps a short chat's columns from becoming slabs


@dataclass(frozen=True, slots=True)
class Column:
    """One bar of the chart, which shows the highest of its readings."""

    reading: WindowReading
    x: float
    width: float
    height: float
    is_summarized: bool


@dataclass(frozen=True, slots=True)
class Plot:
    """The chart's bars and its scale."""

    columns: list[Column]
    scale: list[str]  # top, middle, bottom
    top: int  # tokens
    peak: WindowReading


def plot_window(usage: ContextUsage) -> Plot | None:
    """Lay out the chart of the context window, or return None if there are no readings."""
    if not usage.timeline:
        return None
    peak = max(usage.timeline, key=lambda reading: reading.tokens)
    unit = 10 ** max(1, len(str(peak.tokens)) - 1)
    if unit >= 100 and peak.tokens < 3 * unit:
        unit //= 5
    top = max(1, math.ceil(peak.tokens / unit)) * unit
    summarized = {(reading.session_id, reading.message_index) for reading in usage.summaries}
    groups = group_readings(usage.timeline, MAX_COLUMNS)
    place = 100 / max(len(groups), MIN_SLOTS)
    columns = []
    for at, group in enumerate(groups):
        highest = max(group, key=lambda reading: reading.tokens)
        is_summarized = any((reading.session_id, reading.message_index) in summarized for reading in group)
        x, width = (at + 0.1) * place, 0.8 * place
        height = max(1, 100 * highest.tokens / top)
        columns.append(Column(highest, round(x, 2), round(width, 2), round(height, 2), is_summarized))
    return Plot(columns, [f"{n / 1000:g}k" if n >= 1000 else str(n) for n in (top, top // 2, 0)], top, peak)
