"""Ranks chats by how rare each of a query's terms is, where it stands, and how close they stand.

The index alone gives a first order. The best chats are then read, since a long chat has nearly any word somewhere,
and the one that is meant has them close together or in one turn.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import nsmallest

from bridge.cursor.heads import StoredChat, last_active
from bridge.history.find.index import KIND_SHIFT, PassageKind, WordIndex, kind_of_block
from bridge.history.find.lookup import BlockScore, Stretch, TermLookup, read_stretches
from bridge.history.index import BLOCK_BITS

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
_SUBAGENT_WEIGHTS = {kind: min(weight, _SUBAGENT_WEIGHT) for kind, weight in _WEIGHTS.items()}

Member = tuple[StoredChat, StoredChat]  # a chat to search, and the chat that a hit in it leads to


class Ranking:
    """The chats that have a query's terms, themselves or in a subagent. `is_nearest` if none has them all.

    A chat is named by its id, and a term by its place in the query. Thousands of chats can have a common word, so
    each gets only a score, and blocks are looked at for the few that are read.
    """

    def __init__(self, index: WordIndex, lookups: Sequence[TermLookup], members: Mapping[int, Member]) -> None:
        self._index, self._lookups, self._members = index, lookups, members
        self.chats: dict[str, StoredChat] = {}
        self._term_weights = [self._weigh_term(lookup) for lookup in lookups]
        self._rarities = [self._rarity(len(weights)) for weights in self._term_weights]
        self._term_counts: Counter[str] = Counter()
        for weights in self._term_weights:
            self._term_counts.update(weights.keys())
        self.is_nearest = len(lookups) not in self._term_counts.values()
        self.scores = self._first_scores()
        self._close_blocks = self._find_close_blocks()
        self._stretches: dict[str, list[Stretch]] = {}  # of the chats that have been read
        self._subagents: dict[str, list[int]] = defaultdict(list)  # their numbers, by the chat that they lead to
        for number, (chat, lead) in members.items():
            if chat is not lead:
                self._subagents[lead.head.id].append(number)

    def _weigh_term(self, lookup: TermLookup) -> dict[str, float]:
        """Return how well each chat has a term: its best place, and a little for its others."""
        by_chat: dict[str, list[float]] = defaultdict(list)
        places: list[float] = []
        weights, last_number = _WEIGHTS, -1
        for place, strength in lookup.measure_places().items():
            if place >> _KIND_BITS != last_number:  # a chat's places mostly come together
                member = self._members.get(place >> _KIND_BITS)
                if member is None:
                    continue
                chat, lead = member
                self.chats[lead.head.id] = lead
                places, last_number = by_chat[lead.head.id], place >> _KIND_BITS
                weights = _WEIGHTS if chat is lead else _SUBAGENT_WEIGHTS
            places.append(strength * weights[place & _KIND_MASK])
        for places in by_chat.values():
            places.sort(reverse=True)
        return {chat_id: each[0] + _LESSER_PLACES * sum(each[1:_MAX_PLACES]) for chat_id, each in by_chat.items()}

    def _rarity(self, holders: int) -> float:
        return math.log(1 + (len(self._members) - holders + 0.5) / (holders + 0.5))

    def _first_scores(self) -> dict[str, float]:
        totals = dict.fromkeys(self.chats, 0.0)
        for rarity, weights in zip(self._rarities, self._term_weights, strict=True):
            for chat_id, weight in weights.items():
                totals[chat_id] += rarity * weight
        counts, wanted = self._term_counts, len(self._lookups)
        return {chat_id: total * counts[chat_id] / wanted for chat_id, total in totals.items()}

    def _find_close_blocks(self) -> dict[str, int]:
        """Return one block of each chat that seems to have the terms together."""
        held = [lookup for lookup, weights in zip(self._lookups, self._term_weights, strict=True) if weights]
        close: dict[str, int] = {}
        if len(held) > 1:
            for block_id in self._index.together([lookup.loose_phrase for lookup in held]):
                if member := self._members.get(block_id >> BLOCK_BITS):
                    close.setdefault(member[1].head.id, block_id)
        return close

    def best_first(self) -> list[str]:
        """Return the chats with every term, best first, or if there is none, those with any.

        With a long query, a chat that lacks a few terms comes first if it is a better match than all that lack none.
        """
        counts, wanted = self._term_counts.items(), len(self._lookups)
        if self.is_nearest:
            return self._ordered(list(self.chats), _CHATS_READ)
        whole = self._ordered([chat_id for chat_id, count in counts if count == wanted], _CHATS_READ)
        if wanted < _FORGIVING_TERMS:
            return whole
        min_terms = wanted - wanted // 3
        near = self._ordered([chat_id for chat_id, count in counts if min_terms <= count < wanted], _NEAR_MISSES_READ)
        return [chat_id for chat_id in near[:1] if self.scores[chat_id] > self.scores[whole[0]]] + whole

    def _ordered(self, chat_ids: list[str], max_read: int) -> list[str]:
        """Sort chats by score and then newest first, reading the `max_read` most promising for closeness."""
        chat_ids.sort()
        chat_ids.sort(key=lambda chat_id: last_active(self.chats[chat_id].head), reverse=True)
        if len(self._lookups) > 1:
            for chat_id in nsmallest(max_read, chat_ids, key=lambda chat_id: -self._promise(chat_id)):
                self.scores[chat_id] *= 1 + self._closeness(self._read(chat_id))
        return sorted(chat_ids, key=self.scores.__getitem__, reverse=True)

    def _promise(self, chat_id: str) -> float:
        """Return a chat's first score, raised if the index has its terms close together."""
        return self.scores[chat_id] * (1 + _CLOSE_BONUS * (chat_id in self._close_blocks))

    def _closeness(self, stretches: Sequence[Stretch]) -> float:
        turns: dict[tuple[int, int], set[int]] = defaultdict(set)
        for stretch in stretches:
            turns[stretch.block_id >> BLOCK_BITS, stretch.turn] |= stretch.passage_terms

        def share(terms: int) -> float:
            return (terms - 1) / (len(self._lookups) - 1)

        close_terms = max((len(stretch.terms) for stretch in stretches), default=1)
        return _CLOSE_BONUS * share(close_terms) + _SAME_TURN_BONUS * share(max(map(len, turns.values()), default=1))

    def _terms_of(self, chat_id: str) -> dict[int, TermLookup]:
        return {term: lookup for term, lookup in enumerate(self._lookups) if chat_id in self._term_weights[term]}

    def _blocks_with(self, lookup: TermLookup, chat_id: str) -> list[BlockScore]:
        """Return the blocks in which a chat and its subagents have a term, the weightiest first."""
        numbers = list(self._subagents.get(chat_id, ()))
        if (state := self._index.states.get(chat_id)) and state.number in self._members:
            numbers.append(state.number)
        blocks = (block for number in numbers for block in lookup.blocks_in(number))
        return sorted(((strength * self._weight(block_id), block_id) for strength, block_id in blocks), reverse=True)

    def _weight(self, block_id: int) -> float:
        chat, lead = self._members[block_id >> BLOCK_BITS]
        return (_WEIGHTS if chat is lead else _SUBAGENT_WEIGHTS)[kind_of_block(block_id)]

    def _read(self, chat_id: str) -> list[Stretch]:
        """Return the stretches of a chat's best few blocks for each term, each from another kind of passage."""
        if chat_id not in self._stretches:
            lookups = self._terms_of(chat_id)
            block_ids = {self._close_blocks[chat_id]} if chat_id in self._close_blocks else set()
            for lookup in lookups.values():
                best_of_place: dict[int, int] = {}
                for _, block_id in self._blocks_with(lookup, chat_id):
                    best_of_place.setdefault(block_id >> KIND_SHIFT, block_id)
                block_ids.update(list(best_of_place.values())[:_BLOCKS_READ])
            self._stretches[chat_id] = list(read_stretches(self._index, sorted(block_ids), lookups))
        return self._stretches[chat_id]

    def best_stretches(self, chat_id: str) -> list[Stretch]:
        """Choose a chat's excerpts: the best stretch, then those that show other terms, then the next best."""
        left, chosen, shown = self._read(chat_id), list[Stretch](), set[int]()

        def priority(stretch: Stretch) -> tuple[int, float]:
            rarity = sum(self._rarities[term] for term in stretch.terms)
            return len(stretch.terms - shown), rarity * self._weight(stretch.block_id)

        while left and len(chosen) < MAX_EXCERPTS:
            chosen.append(best := max(left, key=priority))
            shown |= best.terms
            left = [stretch for stretch in left if stretch.passage != best.passage]
        return chosen

    def all_stretches(self, chat_id: str) -> list[Stretch]:
        """Return a stretch of each passage that has any term, in the order of the messages, subagents' last."""
        lookups = self._terms_of(chat_id)
        block_ids = {block_id for lookup in lookups.values() for _, block_id in self._blocks_with(lookup, chat_id)}

        def position(stretch: Stretch) -> tuple[bool, int, int]:
            number = stretch.block_id >> BLOCK_BITS
            chat, lead = self._members[number]
            return chat is not lead, number, -1 if stretch.message_index is None else stretch.message_index

        return sorted(read_stretches(self._index, sorted(block_ids), lookups, is_complete=True), key=position)

    def missing(self, chat_id: str) -> list[str]:
        """Return the terms that the chat lacks, as they were typed."""
        held = self._terms_of(chat_id)
        return [lookup.term.typed for term, lookup in enumerate(self._lookups) if term not in held]
