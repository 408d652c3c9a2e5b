"""Looks a query's terms up, and ranks chats by how rare each term is, where it stands, and how close they stand.

The index alone gives a first order. The best chats are then read, since a long chat has nearly any word somewhere,
and the one that is meant has them close together or in one turn.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from heapq import nsmallest
from itertools import islice, product
from typing import NamedTuple

from bridge.cursor.heads import StoredChat, last_active
from bridge.history.find.index import KIND_SHIFT, PassageKind, Phrase, WordIndex, kind_of_block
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
        self.hits: dict[int, BlockScore] = {}  # the best of each chat and kind, by the part of its id that says those
        self._block_lists: list[list[tuple[int, float]]] = []
        for spelling in term.spellings:
            if sum(self._add_hits(index.look_up(phrase), weight) for phrase, weight in self._variants(spelling, index)):
                self._found.append(spelling)
        for halves in split_in_two(term):
            if self._add_hits(index.look_up(Phrase(halves)), _BY_STEM):
                self._found.append(halves)

    def _variants(self, spelling: tuple[str, ...], index: WordIndex) -> Iterator[tuple[Phrase, float]]:
        for words in islice(product(*(self._forms[word] for word in spelling)), _MAX_FORMS):
            yield Phrase(words), 1 if words == spelling else _BY_STEM
        known = self._forms[spelling[-1]]
        if self._is_prefix and set(index.words_from(spelling[-1], len(known) + 1)).difference(known):
            yield Phrase(spelling, is_prefix=True), _BY_PREFIX

    def _add_hits(self, blocks: list[tuple[int, float]], weight: float) -> int:
        """Keep the best of the blocks for each chat and kind, and return how many there were."""
        self._block_lists.append(blocks)
        hits = self.hits
        for block_id, density in blocks:
            key, hit = block_id >> KIND_SHIFT, (weight * (1 + density) / 2, block_id)
            if hit > hits.get(key, (0, 0)):
                hits[key] = hit
        return len(blocks)

    @cached_property
    def blocks_by_chat(self) -> dict[int, set[int]]:
        """Every block that has the term, by the number of its chat."""
        grouped: dict[int, set[int]] = defaultdict(set)
        for blocks in self._block_lists:
            for block_id, _ in blocks:
                grouped[block_id >> BLOCK_BITS].add(block_id)
        return grouped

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


def look_up_terms(terms: Sequence[Term], index: WordIndex) -> list[TermLookup]:
    """Look each term up in the index, with its other forms."""
    forms = find_forms({word for term in terms for spelling in term.spellings for word in spelling}, index.words_from)
    return [TermLookup(term, forms, index) for term in terms]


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


MAX_EXCERPTS = 3
_WEIGHTS: dict[int, float] = {
    PassageKind.TITLE: 3,
    PassageKind.OPENING: 2.4,
    PassageKind.PROMPT: 1.8,
    PassageKind.PROJECT: 1.8,
    PassageKind.CHANGE: 1.3,
    PassageKind.PROSE: 1,
    PassageKind.COMMAND: 0.9,
    PassageKind.CODE: 0.7,
    PassageKind.FILE: 0.6,
}
_SUBAGENT_WEIGHT = 0.8  # at most, since nobody typed a subagent's title or prompt
_LESSER_PLACES = 0.1  # what a term's other places add to its best
_MAX_PLACES = len(PassageKind)  # so that many subagents count for no more than one chat can
_CLOSE_BONUS, _SAME_TURN_BONUS = 1.5, 2.0  # what having every term there adds, as a multiple of the first score
_CHATS_READ, _NEAR_MISSES_READ = 20, 5
_BLOCKS_READ = 3  # for each term of a chat
_FORGIVING_TERMS = 4  # of so many remembered words, up to a third may well be wrong
_KIND_BITS = BLOCK_BITS - KIND_SHIFT
_KIND_MASK = (1 << _KIND_BITS) - 1
_WEIGHTS_BY_OWNERSHIP = {True: _WEIGHTS, False: {kind: min(each, _SUBAGENT_WEIGHT) for kind, each in _WEIGHTS.items()}}

Owners = Mapping[int, tuple[StoredChat, bool]]  # where each of the index's numbers leads, and whether it is that chat


class Candidate:
    """A chat that has some of the terms, itself or in a subagent."""

    __slots__ = ("active_at", "chat", "close_block", "places", "score", "stretches")

    def __init__(self, chat: StoredChat) -> None:
        self.chat = chat
        self.active_at = last_active(chat.head)
        self.places: dict[
            int, list[tuple[float, int]]
        ] = {}  # for each term's place in the query, weights and block ids
        self.close_block: int | None = None  # one that seems to have the terms together
        self.stretches: list[Stretch] | None = None  # once it has been read
        self.score = 0.0


class Ranking:
    """The chats that have a query's terms, with their scores. `is_nearest` if none has them all."""

    def __init__(self, index: WordIndex, lookups: Sequence[TermLookup], owners: Owners) -> None:
        self._index, self._lookups, self._owners = index, lookups, owners
        self._found: dict[str, Candidate] = {}
        self._rarities = [self._gather(term, lookup) for term, lookup in enumerate(lookups)]
        self.is_nearest = all(len(candidate.places) < len(lookups) for candidate in self._found.values())

    def _gather(self, term: int, lookup: TermLookup) -> float:
        """Record which chats have a term, and return how rare it is among them."""
        found, owners = self._found, self._owners
        places: list[tuple[float, int]] = []
        holders, last_number = 0, -1
        for key, (strength, block_id) in lookup.hits.items():
            number = key >> _KIND_BITS
            if not (owner := owners.get(number)):
                continue
            if number != last_number:  # a chat's hits mostly come together, and a common word has thousands
                chat_id, last_number = owner[0].head.id, number
                if chat_id not in found:
                    found[chat_id] = Candidate(owner[0])
                terms = found[chat_id].places
                holders += term not in terms
                places = terms.setdefault(term, [])
            places.append((strength * _WEIGHTS_BY_OWNERSHIP[owner[1]][key & _KIND_MASK], block_id))
        return math.log(1 + (len(self._owners) - holders + 0.5) / (holders + 0.5))

    def _weight(self, block_id: int) -> float:
        return _WEIGHTS_BY_OWNERSHIP[self._owners[block_id >> BLOCK_BITS][1]][kind_of_block(block_id)]

    def best_first(self) -> list[Candidate]:
        """Return the chats with every term, best first, or if there is none, those with any.

        With a long query, a chat that lacks a few terms comes first if it is a better match than all that lack none.
        """
        self._note_close_blocks()
        count = len(self._lookups)
        if self.is_nearest:
            return self._ordered(list(self._found.values()), _CHATS_READ)
        whole = self._ordered([found for found in self._found.values() if len(found.places) == count], _CHATS_READ)
        if count < _FORGIVING_TERMS:
            return whole
        min_terms = count - count // 3
        near = self._ordered(
            [found for found in self._found.values() if min_terms <= len(found.places) < count], _NEAR_MISSES_READ
        )
        return [found for found in near[:1] if found.score > whole[0].score] + whole

    def _note_close_blocks(self) -> None:
        held = {term for candidate in self._found.values() for term in candidate.places}
        if len(held) > 1:
            for block_id in self._index.together([self._lookups[term].loose_phrase for term in held]):
                owner = self._owners.get(block_id >> BLOCK_BITS)
                if owner and (found := self._found.get(owner[0].head.id)):
                    found.close_block = found.close_block or block_id

    def _ordered(self, candidates: list[Candidate], max_read: int) -> list[Candidate]:
        """Score and sort the candidates, reading the `max_read` most promising for how close their terms are."""
        for candidate in candidates:
            candidate.score = self._first_score(candidate)
        if len(self._lookups) > 1:
            promising = nsmallest(max_read, candidates, key=_reading_key)
            for candidate in promising:
                candidate.score *= 1 + self._closeness(self._read(candidate))
        return sorted(candidates, key=_rank_key)

    def _first_score(self, candidate: Candidate) -> float:
        score = 0.0
        for term, places in candidate.places.items():
            lesser = 0.0
            if len(places) > 1:
                places.sort(reverse=True)
                for weight, _ in places[1:_MAX_PLACES]:
                    lesser += weight
            score += self._rarities[term] * (places[0][0] + _LESSER_PLACES * lesser)
        return score * len(candidate.places) / len(self._lookups)

    def _closeness(self, stretches: Sequence[Stretch]) -> float:
        turns: dict[tuple[int, int], set[int]] = defaultdict(set)
        for stretch in stretches:
            turns[stretch.block_id >> BLOCK_BITS, stretch.turn] |= stretch.passage_terms

        def share(terms: int) -> float:
            return (terms - 1) / (len(self._lookups) - 1)

        close_terms = max((len(stretch.terms) for stretch in stretches), default=1)
        return _CLOSE_BONUS * share(close_terms) + _SAME_TURN_BONUS * share(max(map(len, turns.values()), default=1))

    def _read(self, candidate: Candidate) -> list[Stretch]:
        if candidate.stretches is None:
            block_ids = {block_id for places in candidate.places.values() for _, block_id in places[:_BLOCKS_READ]}
            block_ids.update(filter(None, [candidate.close_block]))
            lookups = {term: self._lookups[term] for term in candidate.places}
            candidate.stretches = list(read_stretches(self._index, sorted(block_ids), lookups))
        return candidate.stretches

    def best_stretches(self, candidate: Candidate) -> list[Stretch]:
        """Choose a chat's excerpts: the best stretch, then those that show other terms, then the next best."""
        left, chosen, shown = self._read(candidate), list[Stretch](), set[int]()

        def priority(stretch: Stretch) -> tuple[int, float]:
            rarity = sum(self._rarities[term] for term in stretch.terms)
            return len(stretch.terms - shown), rarity * self._weight(stretch.block_id)

        while left and len(chosen) < MAX_EXCERPTS:
            chosen.append(best := max(left, key=priority))
            shown |= best.terms
            left = [stretch for stretch in left if stretch.passage != best.passage]
        return chosen

    def all_stretches(self, candidate: Candidate) -> list[Stretch]:
        """Return a stretch of each passage that has any term, in the order of the messages, subagents' last."""
        lookups = {term: self._lookups[term] for term in candidate.places}
        block_ids: set[int] = set()
        for term, places in candidate.places.items():
            for _, block_id in places:
                block_ids |= lookups[term].blocks_by_chat[block_id >> BLOCK_BITS]

        def position(stretch: Stretch) -> tuple[bool, int, int]:
            number = stretch.block_id >> BLOCK_BITS
            return not self._owners[number][1], number, -1 if stretch.message_index is None else stretch.message_index

        return sorted(read_stretches(self._index, sorted(block_ids), lookups, is_complete=True), key=position)

    def missing(self, candidate: Candidate) -> list[str]:
        """Return the terms that the chat lacks, as they were typed."""
        return [lookup.term.typed for term, lookup in enumerate(self._lookups) if term not in candidate.places]


def _reading_key(candidate: Candidate) -> tuple[float, float, str]:
    """Order chats by their first scores, raised where the index has the terms close together."""
    boost = _CLOSE_BONUS if candidate.close_block else 0
    return -candidate.score * (1 + boost), -candidate.active_at, candidate.chat.head.id


def _rank_key(candidate: Candidate) -> tuple[float, float, str]:
    return -candidate.score, -candidate.active_at, candidate.chat.head.id
