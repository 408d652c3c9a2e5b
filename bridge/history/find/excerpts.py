"""Finds the stretches of a chat that best show its terms, and cuts them into highlighted lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bridge.history.find.index import WordIndex
from bridge.history.find.ranking import Candidate, Ranking
from bridge.history.find.words import Span, fold, unfold

WIDTH = 160  # characters of an excerpt, about
MOST_EXCERPTS = 3
_REACH = 110  # terms within this many characters are together
_LEAD = 30  # characters shown before the first match, at least
_BLOCKS_PER_TERM, _SPANS_PER_TERM = 3, 12  # looked at in one chat, and in one passage
_GAPS = re.compile(r"\s+")


class Stretch(NamedTuple):
    """The part of one passage where most of the terms are together."""

    worth: float
    terms: frozenset[int]  # their positions in the query
    block_id: int
    message_index: int | None
    passage: str
    spans: list[Span]  # in the folded passage, from the stretch's start on


def stretches(candidate: Candidate, ranking: Ranking, index: WordIndex) -> list[Stretch]:
    """The best first, then those that show other terms, then the next best."""
    block_ids = {block_id for places in candidate.places.values() for _, block_id in places[:_BLOCKS_PER_TERM]}
    found = [stretch for block_id in sorted(block_ids) for stretch in _in_block(block_id, candidate, ranking, index)]
    chosen: list[Stretch] = []
    shown: frozenset[int] = frozenset()
    while found and len(chosen) < MOST_EXCERPTS:
        best = max(found, key=lambda stretch: (len(stretch.terms - shown), stretch.worth))
        found = [stretch for stretch in found if stretch.passage != best.passage]
        chosen.append(best)
        shown |= best.terms
    return chosen


def _in_block(block_id: int, candidate: Candidate, ranking: Ranking, index: WordIndex) -> Iterator[Stretch]:
    complete = 0
    for message_index, passage in index.passages(block_id):
        folded = fold(passage)
        lowered = folded.lower()
        marks = sorted(
            (span, position)
            for position in candidate.places
            for span in islice(ranking.lookups[position].spans(folded, lowered), _SPANS_PER_TERM)
        )
        if marks:
            first, terms = _densest(marks)
            worth = ranking.weight(block_id) * sum(ranking.rarities[position] for position in terms)
            yield Stretch(worth, terms, block_id, message_index, passage, [span for span, _ in marks[first:]])
            complete += len(terms) == len(candidate.places)
            if complete == MOST_EXCERPTS:
                return


def _densest(marks: Sequence[tuple[Span, int]]) -> tuple[int, frozenset[int]]:
    """The mark from which most different terms are within reach, and those terms."""
    best, last = (0, frozenset[int]()), 0
    for first, ((start, _), _) in enumerate(marks):
        while last < len(marks) and marks[last][0][0] <= start + _REACH:
            last += 1
        if len(terms := frozenset(position for _, position in marks[first:last])) > len(best[1]):
            best = first, terms
    return best


def to_line(stretch: Stretch) -> tuple[str, list[Span]]:
    return cut(stretch.passage, unfold(stretch.passage, stretch.spans))


def cut(passage: str, spans: Sequence[Span]) -> tuple[str, list[Span]]:
    """One line around the first of `spans`, and where in it they are."""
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
    for begin, stop in _merged(span for span in spans if span[0] < end):
        gap = _GAPS.sub(" ", passage[done:begin])
        text += gap if highlights else gap.lstrip()
        marked = _GAPS.sub(" ", passage[begin : min(stop, end)])
        highlights.append((len(text), len(text) + len(marked)))
        text, done = text + marked, stop
    is_cut = end < len(passage) and passage[end] != "\n"
    return text + _GAPS.sub(" ", passage[done:end]).rstrip() + "…" * is_cut, highlights


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
