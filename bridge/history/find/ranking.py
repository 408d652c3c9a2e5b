"""Puts chats in order: by how rare each term is, where a chat has it, and how close together it has them.

The index alone gives a first order. The best chats are then read, since a long chat has nearly any word somewhere,
and the one that is meant has them in one breath or in one turn.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from bridge.cursor.heads import last_active
from bridge.cursor.stored import StoredChat
from bridge.history.find.index import WordIndex
from bridge.history.find.lookup import Lookup
from bridge.history.find.passages import KIND_SHIFT, Kind, kind_of
from bridge.history.find.stretches import Stretch, read_stretches
from bridge.history.index import BLOCK_BITS

MOST_EXCERPTS = 3
_WEIGHTS: dict[int, float] = {
    Kind.TITLE: 3,
    Kind.OPENING: 2.4,
    Kind.PROMPT: 1.8,
    Kind.CHANGE: 1.3,
    Kind.PROSE: 1,
    Kind.COMMAND: 0.9,
    Kind.FILE: 0.6,
}
_SUBAGENT_WEIGHT = 0.8  # at most, since nobody typed a subagent's title or prompt
_LESSER_PLACES = 0.1  # what a term's other places add to its best
_MOST_PLACES = len(Kind)  # so that many subagents count for no more than one chat can
_IN_ONE_BREATH, _IN_ONE_TURN = 1.5, 2.0  # what having every term there adds, as a multiple of the first score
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
        self.places: dict[int, list[tuple[float, int]]] = {}  # for each term's place in the query, worths and block ids
        self.close_block: int | None = None  # one that seems to have the terms together
        self.stretches: list[Stretch] | None = None  # once it has been read
        self.score = 0.0


class Ranking:
    def __init__(self, index: WordIndex, lookups: Sequence[Lookup], owners: Owners) -> None:
        self._index, self._lookups, self._owners = index, lookups, owners
        self._found: dict[str, Candidate] = {}
        self._rarities = [self._gather(term, lookup) for term, lookup in enumerate(lookups)]
        self.is_nearest = all(len(candidate.places) < len(lookups) for candidate in self._found.values())

    def _gather(self, term: int, lookup: Lookup) -> float:
        """Note which chats have a term. Returns how rare it is among them."""
        found, owners, places, holders, last_number = self._found, self._owners, list[tuple[float, int]](), 0, -1
        for key, (strength, block_id) in lookup.hits.items():
            number = key >> _KIND_BITS
            if not (owner := owners.get(number)):
                continue
            if number != last_number:  # a chat's hits mostly come together, and a common word has thousands
                chat_id, last_number = owner[0].head.id, number
                terms = (found.get(chat_id) or found.setdefault(chat_id, Candidate(owner[0]))).places
                holders += term not in terms
                places = terms.setdefault(term, [])
            places.append((strength * _WEIGHTS_BY_OWNERSHIP[owner[1]][key & _KIND_MASK], block_id))
        return math.log(1 + (len(self._owners) - holders + 0.5) / (holders + 0.5))

    def _weight(self, block_id: int) -> float:
        return _WEIGHTS_BY_OWNERSHIP[self._owners[block_id >> BLOCK_BITS][1]][kind_of(block_id)]

    def best_first(self) -> list[Candidate]:
        """The chats with every term, or if there is none, those with any.

        With a long query, a chat that lacks a few terms comes first if it is a better match than all that lack none.
        """
        self._note_close_blocks()
        count = len(self._lookups)
        if self.is_nearest:
            return self._ordered(list(self._found.values()), _CHATS_READ)
        whole = self._ordered([found for found in self._found.values() if len(found.places) == count], _CHATS_READ)
        if count < _FORGIVING_TERMS:
            return whole
        fewest = count - count // 3
        near = self._ordered(
            [found for found in self._found.values() if fewest <= len(found.places) < count], _NEAR_MISSES_READ
        )
        return [found for found in near[:1] if found.score > whole[0].score] + whole

    def _note_close_blocks(self) -> None:
        held = {term for candidate in self._found.values() for term in candidate.places}
        if len(held) > 1:
            for block_id in self._index.together([self._lookups[term].loose_phrase for term in held]):
                if (owner := self._owners.get(block_id >> BLOCK_BITS)) and (found := self._found.get(owner[0].head.id)):
                    found.close_block = found.close_block or block_id

    def _ordered(self, candidates: list[Candidate], most_read: int) -> list[Candidate]:
        for candidate in candidates:
            candidate.score = self._first_score(candidate)
        if len(self._lookups) > 1:
            hopeful = sorted(candidates, key=lambda found: _order(found, 1 + _IN_ONE_BREATH * bool(found.close_block)))
            for candidate in hopeful[:most_read]:
                candidate.score *= 1 + self._closeness(self._read(candidate))
        return sorted(candidates, key=_order)

    def _first_score(self, candidate: Candidate) -> float:
        score = 0.0
        for term, places in candidate.places.items():
            places.sort(reverse=True)
            worth = places[0][0]
            for lesser, _ in places[1:_MOST_PLACES]:
                worth += _LESSER_PLACES * lesser
            score += self._rarities[term] * worth
        return score * len(candidate.places) / len(self._lookups)

    def _closeness(self, stretches: Sequence[Stretch]) -> float:
        turns: dict[tuple[int, int], set[int]] = defaultdict(set)
        for stretch in stretches:
            turns[stretch.block_id >> BLOCK_BITS, stretch.turn] |= stretch.passage_terms

        def share(terms: int) -> float:
            return (terms - 1) / (len(self._lookups) - 1)

        in_breath = max((len(stretch.terms) for stretch in stretches), default=1)
        return _IN_ONE_BREATH * share(in_breath) + _IN_ONE_TURN * share(max(map(len, turns.values()), default=1))

    def _read(self, candidate: Candidate) -> list[Stretch]:
        if candidate.stretches is None:
            block_ids = {block_id for places in candidate.places.values() for _, block_id in places[:_BLOCKS_READ]}
            block_ids.update(filter(None, [candidate.close_block]))
            lookups = {term: self._lookups[term] for term in candidate.places}
            candidate.stretches = list(read_stretches(self._index, sorted(block_ids), lookups))
        return candidate.stretches

    def best_stretches(self, candidate: Candidate) -> list[Stretch]:
        """The best, then those that show other terms, then the next best."""
        left, chosen, shown = self._read(candidate), list[Stretch](), set[int]()

        def merit(stretch: Stretch) -> tuple[int, float]:
            rarity = sum(self._rarities[term] for term in stretch.terms)
            return len(stretch.terms - shown), rarity * self._weight(stretch.block_id)

        while left and len(chosen) < MOST_EXCERPTS:
            chosen.append(best := max(left, key=merit))
            shown |= best.terms
            left = [stretch for stretch in left if stretch.passage != best.passage]
        return chosen

    def missing(self, candidate: Candidate) -> list[str]:
        return [lookup.term.typed for term, lookup in enumerate(self._lookups) if term not in candidate.places]


def _order(candidate: Candidate, boost: float = 1) -> tuple[float, float, str]:
    return -candidate.score * boost, -candidate.active_at, candidate.chat.head.id
