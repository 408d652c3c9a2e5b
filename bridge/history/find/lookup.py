"""Looks a query's terms up in the index, and finds where a passage has them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product

import msgspec

from bridge.history.find.index import KIND_SHIFT, USUAL_DENSITY, Phrase, PhraseHits, WordIndex
from bridge.history.find.query import CAMEL_BOUNDARY, SEPARATOR, Span, Term, find_forms, fold_text, split_in_two
from bridge.history.index import BLOCK_BITS

_BY_STEM, _BY_PREFIX = 0.9, 0.6  # what such a match is worth, beside one with the very word
_MIN_PREFIX_LENGTH = 2
_MAX_FORMS = 24  # of one spelling; a phrase has one for each choice of its words' forms
# Where a word, or a part of a name in camelCase, can start or end.
_EDGE = re.compile(rf"(?<={SEPARATOR})|(?={SEPARATOR})|\A|\Z|{CAMEL_BOUNDARY.pattern}")

BlockScore = tuple[float, int]  # how well a block has a term, from 0 to 1, and the block's id


class TermLookup:
    """One term of a query, and the blocks that have it."""

    def __init__(self, term: Term, forms: dict[str, list[str]], index: WordIndex) -> None:
        self.term = term
        self._forms = forms
        self._is_prefix = not term.is_quoted and len(term.spellings[0][-1]) >= _MIN_PREFIX_LENGTH
        self._found: list[tuple[str, ...]] = []  # the spellings that some chat has
        self._hits: list[tuple[PhraseHits, float]] = []  # of each variant that some chat has, with its weight
        for spelling in term.spellings:
            if sum(self._add_hits(index.look_up(phrase), weight) for phrase, weight in self._variants(spelling, index)):
                self._found.append(spelling)
        for halves in split_in_two(term):
            if self._add_hits(index.look_up(Phrase(halves)), _BY_STEM):
                self._found.append(halves)

    def _variants(self, spelling: tuple[str, ...], index: WordIndex) -> Iterator[tuple[Phrase, float]]:
        for words in islice(product(*(self._forms[word] for word in spelling)), _MAX_FORMS):
            yield Phrase(words), 1 if words == spelling else _BY_STEM
        last = spelling[-1]
        known = self._forms[last]
        if self._is_prefix and set(index.other_words(last, last, len(known))).difference(known):
            yield Phrase(spelling, is_prefix=True), _BY_PREFIX

    def _add_hits(self, hits: PhraseHits, weight: float) -> int:
        """Keep a variant's hits, and return how many there were."""
        if hits.block_ids:
            self._hits.append((hits, weight))
        return len(hits.block_ids)

    def measure_places(self) -> dict[int, float]:
        """Return the best strength in each place: a chat and a kind of passage, as the top of a block's id.

        Of a variant that was too common to weigh, only each chat's weightiest place counts.
        """
        best: dict[int, float] = {}
        for hits, weight in sorted(self._hits, key=lambda pair: pair[1]):  # the stronger overwrite the weaker
            if not hits.densities:
                firsts = {block_id >> BLOCK_BITS: block_id for block_id in reversed(hits.block_ids)}
                places = [block_id >> KIND_SHIFT for block_id in firsts.values()]
                best.update(dict.fromkeys(places, _to_strength(USUAL_DENSITY, weight)))
        for hits, weight in self._hits:
            for block_id, density in hits.densities.items():
                place = block_id >> KIND_SHIFT
                best[place] = max(best.get(place, 0), _to_strength(density, weight))
        return best

    def blocks_in(self, number: int) -> Iterator[BlockScore]:
        """Yield the blocks that have the term in the chat with this number, once for each variant that they have."""
        for hits, weight in self._hits:
            start, end = (bisect_left(hits.block_ids, each << BLOCK_BITS) for each in (number, number + 1))
            for block_id in hits.block_ids[start:end]:
                yield _to_strength(hits.densities.get(block_id, USUAL_DENSITY), weight), block_id

    @property
    def loose_phrase(self) -> Phrase:
        """One phrase for most forms of the term, where FTS5 takes no choice of them. Only for a term with hits."""
        *first, last = self._found[0]
        while not all(form.startswith(last) for form in self._forms.get(self._found[0][-1], ())):
            last = last[:-1]
        return Phrase((*first, last), is_prefix=len(last) > _MIN_PREFIX_LENGTH or last != self._found[0][-1])

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        def any_form(word: str) -> str:
            longest_first = sorted(self._forms.get(word, [word]), key=len, reverse=True)
            return f"(?:{'|'.join(longest_first)})"  # a word has no punctuation to escape

        return re.compile("|".join(f"{SEPARATOR}*".join(map(any_form, words)) for words in self._found))

    def spans(self, folded: str, lowered: str) -> Iterator[Span]:
        """Yield where a passage has the term. `lowered` is `folded` in lower case."""
        for found in self._pattern.finditer(lowered):
            start, end = found.span()
            if not _EDGE.match(folded, start):
                continue
            edge = _EDGE.search(folded, end) if self._is_prefix else _EDGE.match(folded, end)
            if edge:
                yield start, edge.start()


def _to_strength(density: float, weight: float) -> float:
    return weight * (1 + density) / 2


def look_up_terms(terms: Sequence[Term], index: WordIndex) -> list[TermLookup]:
    """Look each term up in the index, with its other forms."""
    forms = find_forms({word for term in terms for spelling in term.spellings for word in spelling}, index.other_words)
    return [TermLookup(term, forms, index) for term in terms]


_CLOSE_DISTANCE = 110  # terms within this many characters are close together
_SPANS_PER_TERM = 12  # looked at in one passage
_ENOUGH_PASSAGES = 3  # passages of a block that have every term close together


class Stretch(msgspec.Struct, frozen=True):
    """The part of one passage where most of the terms are together. Terms are given by their place in the query."""

    terms: frozenset[int]
    passage_terms: frozenset[int]
    block_id: int
    turn: int
    message_index: int | None
    passage: str
    spans: list[Span]  # in the folded passage, from the stretch's start on


def read_stretches(
    index: WordIndex, block_ids: Iterable[int], lookups: Mapping[int, TermLookup], *, is_complete: bool = False
) -> Iterator[Stretch]:
    """Yield the best stretch of each passage with any of the terms, until enough of a block have them all.

    With `is_complete`, no passage is left out, and a stretch has all its passage's spans.
    """
    max_spans = None if is_complete else _SPANS_PER_TERM
    for block_id in block_ids:
        whole = 0
        for turn, message_index, passage in index.passages(block_id):
            folded = fold_text(passage)
            lowered = folded.lower()
            marks = sorted(
                (span, term)
                for term, lookup in lookups.items()
                for span in islice(lookup.spans(folded, lowered), max_spans)
            )
            if marks:
                passage_terms = frozenset(term for _, term in marks)
                first, terms = (0, passage_terms) if is_complete else _densest(marks, len(passage_terms))
                spans = [span for span, _ in marks[first:]]
                yield Stretch(terms, passage_terms, block_id, turn, message_index, passage, spans)
                whole += len(terms) == len(lookups)
                if whole == _ENOUGH_PASSAGES and not is_complete:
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
