"""Ranks chats by how rare each of a query's terms is, where it stands, and how close they stand.

The index alone gives a first order. The best chats are then read, since a long chat has nearly any word somewhere,
and the one that is meant has them close together or in one turn.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest
from itertools import chain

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
_MAX_TOTAL = sum(_WEIGHTS.values())  # so that many subagents count for no more than one chat can
_CLOSE_BONUS, _SAME_TURN_BONUS = 1.5, 2.0  # what having every term there adds, as a multiple of the first score
_CHATS_READ, _NEAR_MISSES_READ = 20, 5
_MANY_CHATS, _MAX_CLOSE_BLOCKS = 1000, 2000
_BLOCKS_READ = 3  # for each term of a chat
_FORGIVING_TERMS = 4  # of so many remembered words, up to a third may well be wrong
_KIND_BITS = BLOCK_BITS - KIND_SHIFT
_KIND_MASK = (1 << _KIND_BITS) - 1
_SUBAGENT_WEIGHTS = {kind: min(weight, _SUBAGENT_WEIGHT) for kind, weight in _WEIGHTS.items()}

Member = tuple[StoredChat, StoredChat]  # a chat to search, and the chat that a hit in it leads to


class Ranking:
    """The chats that have a query's terms, themselves or in a subagent. `is_nearest` if none has them all.

    A chat is named by its number in the index, and a term by its place in the query. Thousands of chats can have a
    common word, so each gets only a score, and blocks are looked at for the few that are read.
    """

    def __init__(self, index: WordIndex, lookups: Sequence[TermLookup], members: Mapping[int, Member]) -> None:
        self._index, self._lookups, self._members = index, lookups, members
        self._leaders = _number_leaders(index, members)
        self._term_weights = [self._weigh_term(lookup) for lookup in lookups]
        self._rarities = [self._rarity(len(weights)) for weights in self._term_weights]
        self._term_counts = Counter(chain.from_iterable(self._term_weights))
        self.is_nearest = len(lookups) not in self._term_counts.values()
        self.scores = self._first_scores()
        self._close_blocks = self._find_close_blocks()
        self._stretches: dict[int, list[Stretch]] = {}  # of the chats that have been read
        self._subagents: dict[int, set[int]] = defaultdict(set)
        for subagent, leader in self._leaders.items():
            self._subagents[leader].add(subagent)

    def _weigh_term(self, lookup: TermLookup) -> dict[int, float]:
        """Return how well each chat has a term: its best place, and a little for its others."""
        best: dict[int, float] = defaultdict(float)
        totals: dict[int, float] = defaultdict(float)
        leaders, members = self._leaders, self._members
        for place, strength in lookup.measure_places().items():
            chat = place >> _KIND_BITS
            if chat in leaders:
                chat, weight = leaders[chat], strength * _SUBAGENT_WEIGHTS[place & _KIND_MASK]
            elif chat in members:
                weight = strength * _WEIGHTS[place & _KIND_MASK]
            else:
                continue
            totals[chat] += weight
            if weight > best[chat]:
                best[chat] = weight
        for chat in totals.keys() & leaders.values():
            totals[chat] = min(totals[chat], len(PassageKind) * best[chat], _MAX_TOTAL)
        return {chat: weight + _LESSER_PLACES * (totals[chat] - weight) for chat, weight in best.items()}

    def _rarity(self, holders: int) -> float:
        return math.log(1 + (len(self._members) - holders + 0.5) / (holders + 0.5))

    def _first_scores(self) -> dict[int, float]:
        totals = dict.fromkeys(self._term_counts, 0.0)
        for rarity, weights in zip(self._rarities, self._term_weights, strict=True):
            for chat, weight in weights.items():
                totals[chat] += rarity * weight
        wanted = len(self._lookups)
        return {chat: totals[chat] * count / wanted for chat, count in self._term_counts.items()}

    def _find_close_blocks(self) -> dict[int, int]:
        """Return one block of each chat that seems to have the terms together.

        Among very many chats, terms that are together in very many blocks single out none, and are slow to find.
        """
        held = [lookup for lookup, weights in zip(self._lookups, self._term_weights, strict=True) if weights]
        if len(held) < 2:
            return {}
        limit = _MAX_CLOSE_BLOCKS if len(self.scores) > _MANY_CHATS else -1
        block_ids = self._index.together([lookup.loose_phrase for lookup in held], limit)
        if len(block_ids) == limit:
            return {}
        close: dict[int, int] = {}
        for block_id in block_ids:
            number = block_id >> BLOCK_BITS
            if (chat := self._leaders.get(number, number)) in self.scores:
                close.setdefault(chat, block_id)
        return close

    def stored_chat(self, chat: int) -> StoredChat:
        """Return the chat that a number of `best_first` stands for."""
        return self._members[chat][1]

    def best_first(self) -> list[int]:
        """Return the chats with every term, best first, or if there is none, those with any.

        With a long query, a chat that lacks a few terms comes first if it is a better match than all that lack none.
        """
        counts, wanted = self._term_counts.items(), len(self._lookups)
        if self.is_nearest:
            return self._ordered(list(self.scores), _CHATS_READ)
        whole = self._ordered([chat for chat, count in counts if count == wanted], _CHATS_READ)
        if wanted < _FORGIVING_TERMS:
            return whole
        min_terms = wanted - wanted // 3
        near = self._ordered([chat for chat, count in counts if min_terms <= count < wanted], _NEAR_MISSES_READ)
        return [chat for chat in near[:1] if self.scores[chat] > self.scores[whole[0]]] + whole

    def _ordered(self, chats: list[int], max_read: int) -> list[int]:
        """Sort chats by score, then newest first. The `max_read` most promising are read for their closeness."""
        heads = {chat: self._members[chat][1].head for chat in chats}
        chats = sorted(chats, key=lambda chat: heads[chat].id)
        chats.sort(key=lambda chat: last_active(heads[chat]), reverse=True)
        if len(self._lookups) > 1:
            promises = self.scores | {chat: self.scores[chat] * (1 + _CLOSE_BONUS) for chat in self._close_blocks}
            for chat in nlargest(max_read, chats, key=promises.__getitem__):
                self.scores[chat] *= 1 + self._closeness(self._read(chat))
        return sorted(chats, key=self.scores.__getitem__, reverse=True)

    def _closeness(self, stretches: Sequence[Stretch]) -> float:
        turns: dict[tuple[int, int], set[int]] = defaultdict(set)
        for stretch in stretches:
            turns[stretch.block_id >> BLOCK_BITS, stretch.turn] |= stretch.passage_terms

        def share(terms: int) -> float:
            return (terms - 1) / (len(self._lookups) - 1)

        close_terms = max((len(stretch.terms) for stretch in stretches), default=1)
        return _CLOSE_BONUS * share(close_terms) + _SAME_TURN_BONUS * share(max(map(len, turns.values()), default=1))

    def _terms_of(self, chat: int) -> dict[int, TermLookup]:
        return {term: lookup for term, lookup in enumerate(self._lookups) if chat in self._term_weights[term]}

    def _blocks_with(self, lookup: TermLookup, chat: int) -> list[BlockScore]:
        """Return the blocks in which a chat and its subagents have a term, the weightiest first."""
        numbers = {chat, *self._subagents.get(chat, ())}
        blocks = (block for number in numbers for block in lookup.blocks_in(number))
        return sorted(((strength * self._weight(block_id), block_id) for strength, block_id in blocks), reverse=True)

    def _weight(self, block_id: int) -> float:
        weights = _SUBAGENT_WEIGHTS if block_id >> BLOCK_BITS in self._leaders else _WEIGHTS
        return weights[kind_of_block(block_id)]

    def _read(self, chat: int) -> list[Stretch]:
        """Return the stretches of a chat's best few blocks for each term, each from another kind of passage."""
        if chat not in self._stretches:
            lookups = self._terms_of(chat)
            block_ids = {self._close_blocks[chat]} if chat in self._close_blocks else set()
            for lookup in lookups.values():
                best_of_place: dict[int, int] = {}
                for _, block_id in self._blocks_with(lookup, chat):
                    best_of_place.setdefault(block_id >> KIND_SHIFT, block_id)
                block_ids.update(list(best_of_place.values())[:_BLOCKS_READ])
            self._stretches[chat] = list(read_stretches(self._index, sorted(block_ids), lookups))
        return self._stretches[chat]

    def best_stretches(self, chat: int) -> list[Stretch]:
        """Choose a chat's excerpts: the best stretch, then those that show other terms, then the next best."""
        left, chosen, shown = self._read(chat), list[Stretch](), set[int]()

        def priority(stretch: Stretch) -> tuple[int, float]:
            rarity = sum(self._rarities[term] for term in stretch.terms)
            return len(stretch.terms - shown), rarity * self._weight(stretch.block_id)

        while left and len(chosen) < MAX_EXCERPTS:
            chosen.append(best := max(left, key=priority))
            shown |= best.terms
            left = [stretch for stretch in left if stretch.passage != best.passage]
        return chosen

    def all_stretches(self, chat: int) -> list[Stretch]:
        """Return a stretch of each passage that has any term, in the order of the messages, subagents' last."""
        lookups = self._terms_of(chat)
        block_ids = {block_id for lookup in lookups.values() for _, block_id in self._blocks_with(lookup, chat)}

        def position(stretch: Stretch) -> tuple[bool, int, int]:
            number = stretch.block_id >> BLOCK_BITS
            return number in self._leaders, number, -1 if stretch.message_index is None else stretch.message_index

        return sorted(read_stretches(self._index, sorted(block_ids), lookups, is_complete=True), key=position)

    def missing(self, chat: int) -> list[str]:
        """Return the terms that the chat lacks, as they were typed."""
        held = self._terms_of(chat)
        return [lookup.term.typed for term, lookup in enumerate(self._lookups) if term not in held]


def _number_leaders(index: WordIndex, members: Mapping[int, Member]) -> dict[int, int]:
    """Map each subagent's number to that of the chat that it leads to.

    A chat that is not searched itself, such as an empty one, goes by the number of its first subagent, which so maps
    to itself.
    """
    leaders: dict[int, int] = {}
    stand_ins: dict[str, int] = {}
    for number, (chat, lead) in members.items():
        if chat is lead:
            continue
        state = index.states.get(lead.head.id)
        if state and state.number in members and members[state.number][1] is lead:
            leaders[number] = state.number
        else:
            leaders[number] = stand_ins.setdefault(lead.head.id, number)
    return leaders
