"""Puts chats in order: by how rare each term is, where a chat has it, and how close together it has them."""

import math
from collections.abc import Collection, Mapping, Sequence

from bridge.cursor.heads import last_active
from bridge.cursor.stored import StoredChat
from bridge.history.find.lookup import Lookup
from bridge.history.find.passages import KIND_SHIFT, Kind, kind_of
from bridge.history.index import BLOCK_BITS

WEIGHTS: dict[int, float] = {
    Kind.TITLE: 4,
    Kind.OPENING: 3,
    Kind.PROMPT: 2,
    Kind.CHANGE: 1.5,
    Kind.PROSE: 1,
    Kind.COMMAND: 0.8,
    Kind.FILE: 0.6,
}
_SUBAGENT_WEIGHT = 0.8  # at most, since nobody typed a subagent's title or prompt
_LESSER_PLACES = 0.3  # what a term's other places add to its best
_KIND_BITS = BLOCK_BITS - KIND_SHIFT


class Candidate:
    """A chat that has some of the terms, itself or in a subagent."""

    __slots__ = ("chat", "places", "score")

    def __init__(self, chat: StoredChat) -> None:
        self.chat = chat
        self.places: dict[int, list[tuple[float, int]]] = {}  # for each term's position, worths and block ids
        self.score = 0.0

    @property
    def order(self) -> tuple[float, float, str]:
        return -self.score, -last_active(self.chat.head), self.chat.head.id


class Ranking:
    """`owners` has the chat that each of the index's numbers leads to, and whether it is that chat's own."""

    def __init__(self, lookups: Sequence[Lookup], owners: Mapping[int, tuple[StoredChat, bool]]) -> None:
        self.lookups = lookups
        self._owners = owners
        self.rarities: list[float] = []
        found: dict[str, Candidate] = {}
        for position, lookup in enumerate(lookups):
            holders = 0
            for key, (strength, block_id) in lookup.hits.items():
                if owner := owners.get(key >> _KIND_BITS):
                    chat_id = owner[0].head.id
                    candidate = found.get(chat_id) or found.setdefault(chat_id, Candidate(owner[0]))
                    holders += position not in candidate.places
                    candidate.places.setdefault(position, []).append((strength * self.weight(block_id), block_id))
            self.rarities.append(math.log(1 + (len(owners) - holders + 0.5) / (holders + 0.5)))
        whole = [candidate for candidate in found.values() if len(candidate.places) == len(lookups)]
        self.is_whole = bool(whole)
        self.candidates = whole or list(found.values())
        for candidate in self.candidates:
            candidate.score = self._score(candidate)
        self.candidates.sort(key=lambda candidate: candidate.order)

    def weight(self, block_id: int) -> float:
        weight = WEIGHTS[kind_of(block_id)]
        return weight if self._owners[block_id >> BLOCK_BITS][1] else min(weight, _SUBAGENT_WEIGHT)

    def _score(self, candidate: Candidate) -> float:
        score = 0.0
        for position, places in candidate.places.items():
            places.sort(reverse=True)
            lesser = sum([worth for worth, _ in places[1 : len(Kind)]])
            score += self.rarities[position] * (places[0][0] + _LESSER_PLACES * lesser)
        return score * len(candidate.places) / len(self.lookups)

    def reward_closeness(self, candidate: Candidate, together: Collection[int], block_id: int) -> None:
        """Those terms are in one breath in that block."""
        share = (len(together) - 1) / (len(self.lookups) - 1)
        candidate.score += share * math.sqrt(self.weight(block_id)) * sum(self.rarities[at] for at in together)

    def missing(self, candidate: Candidate) -> list[str]:
        return [lookup.term.typed for at, lookup in enumerate(self.lookups) if at not in candidate.places]
