"""Reads a chat's best blocks, for the stretches in which it has a query's terms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from bridge.history.find.index import WordIndex
from bridge.history.find.lookup import TermLookup
from bridge.history.find.words import Span, fold_text

_CLOSE_DISTANCE = 110  # terms within this many characters are close together
_SPANS_PER_TERM = 12  # looked at in one passage
_ENOUGH_PASSAGES = 3  # passages of a block that have every term close together


class Stretch(NamedTuple):
    """The part of one passage where most of the terms are together. Terms are given by their place in the query."""

    terms: frozenset[int]
    passage_terms: frozenset[int]
    block_id: int
    turn: int
    message_index: int | None
    passage: str
    spans: list[Span]  # in the folded passage, from the stretch's start on


def read_stretches(index: WordIndex, block_ids: Iterable[int], lookups: Mapping[int, TermLookup]) -> Iterator[Stretch]:
    """Yield the best stretch of each passage in those blocks that has any of the terms."""
    for block_id in block_ids:
        whole = 0
        for turn, message_index, passage in index.passages(block_id):
            folded = fold_text(passage)
            lowered = folded.lower()
            marks = sorted(
                (span, term)
                for term, lookup in lookups.items()
                for span in islice(lookup.spans(folded, lowered), _SPANS_PER_TERM)
            )
            if marks:
                passage_terms = frozenset(term for _, term in marks)
                first, terms = _densest(marks, len(passage_terms))
                spans = [span for span, _ in marks[first:]]
                yield Stretch(terms, passage_terms, block_id, turn, message_index, passage, spans)
                whole += len(terms) == len(lookups)
                if whole == _ENOUGH_PASSAGES:
                    break


def _densest(marks: Sequence[tuple[Span, int]], term_count: int) -> tuple[int, frozenset[int]]:
    """Return the first mark that has the most different terms close after it, and those terms."""
    best, last = (0, frozenset[int]()), 0
    for first, ((start, _), _) in enumerate(marks):
        while last < len(marks) and marks[last][0][0] <= start + _CLOSE_DISTANCE:
            last += 1
        if len(terms := frozenset(term for _, term in marks[first:last])) > len(best[1]):
            best = first, terms
            if len(terms) == term_count:
                break
    return best
