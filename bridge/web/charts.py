"""The geometry of the context window's chart, in per cent of its box."""

import math
from dataclasses import dataclass

from bridge.history.analysis.types import ContextUsage, Reading, grouped

MOST_COLUMNS = 100
FEWEST_PLACES = 8  # keeps a short chat's columns from becoming slabs


@dataclass(frozen=True, slots=True)
class Column:
    reading: Reading
    x: float
    width: float
    height: float
    is_summarized: bool


@dataclass(frozen=True, slots=True)
class Plot:
    columns: list[Column]
    scale: list[str]  # top, middle, bottom
    top: int  # tokens
    peak: Reading


def plot(usage: ContextUsage) -> Plot | None:
    if not usage.timeline:
        return None
    peak = max(usage.timeline, key=lambda reading: reading.tokens)
    unit = 10 ** max(1, len(str(peak.tokens)) - 1)
    unit //= 5 if unit >= 100 and peak.tokens < 3 * unit else 1
    top = max(1, math.ceil(peak.tokens / unit)) * unit
    summarized = {(reading.session_id, reading.message_index) for reading in usage.summaries}
    groups = grouped(usage.timeline, MOST_COLUMNS)
    place = 100 / max(len(groups), FEWEST_PLACES)
    columns = []
    for at, group in enumerate(groups):
        highest = max(group, key=lambda reading: reading.tokens)
        is_summarized = any((reading.session_id, reading.message_index) in summarized for reading in group)
        sizes = (at + 0.1) * place, 0.8 * place, max(1, 100 * highest.tokens / top)
        columns.append(Column(highest, round(sizes[0], 2), round(sizes[1], 2), round(sizes[2], 2), is_summarized))
    return Plot(columns, [f"{n / 1000:g}k" if n >= 1000 else str(n) for n in (top, top // 2, 0)], top, peak)
