"""Cuts a passage down to one highlighted line."""

import re
from collections.abc import Iterable, Sequence

from bridge.history.find.words import Span

WIDTH = 160  # characters of an excerpt, about
_LEAD = 30  # characters shown before the first match, at least
_GAPS = re.compile(r"\s+")


def cut_excerpt(passage: str, spans: Sequence[Span]) -> tuple[str, list[Span]]:
    """Return one line around the first of `spans`, and where the spans are in it."""
    first = spans[0][0]
    line_start = passage.rfind("\n", 0, first) + 1
    start = max(line_start, min(first - _LEAD, len(passage) - WIDTH))
    if start > line_start:
        start = passage.find(" ", start, first) + 1 or start
    end = start + WIDTH
    last = max(min(stop, end) for begin, stop in spans if begin < end)
    if (line_end := passage.find("\n", last, end + 1)) >= 0:
        end = line_end
    elif end < len(passage):
        end = max(passage.rfind(" ", max(last, end - _LEAD), end), 0) or end

    text, highlights, done = "…" * (start > line_start), list[Span](), start
    for begin, stop in _merge_spans(span for span in spans if span[0] < end):
        gap = _GAPS.sub(" ", passage[done:begin])
        text += gap if highlights else gap.lstrip()
        marked = _GAPS.sub(" ", passage[begin : min(stop, end)])
        highlights.append((len(text), len(text) + len(marked)))
        text, done = text + marked, stop
    is_cut = end < len(passage) and passage[end] != "\n"
    return text + _GAPS.sub(" ", passage[done:end]).rstrip() + "…" * is_cut, highlights


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
