"""Remembers which messages became which prompts and titles, and takes their words out once one is taken back.

That is recorded as facts, which `Bindings.save` and `Outbox.put` obey, so that no later write brings the words back.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import msgspec

from bridge.base.head import ChatHead
from bridge.daemon.mirror.binding import Binding, thread_title
from bridge.daemon.replies.notes import CONTINUED_SUFFIX, TakenBack, hash_title, identify_prompt, make_title_key
from bridge.daemon.replies.states import Reply
from bridge.daemon.store.database import (
    HANDOVERS,
    ORIGINS,
    PROMPT_TAKEN_BACK,
    REPLIES_TAKEN_BACK,
    TITLE_TAKEN_BACK,
    Bindings,
    Facts,
    StoreDatabase,
    Transaction,
)
from bridge.daemon.store.outbox import Outbox

MAX_ORIGINS = 200


@dataclass(frozen=True, slots=True)
class Origin:
    """A message outside any chat's thread with which a chat was started. Stored by field name."""

    message_id: int
    channel_id: int
    chat_id: str
    title_hash: str  # of the title that its words give
    edited_at: float  # as it was last read


@dataclass(frozen=True, slots=True)
class _Handover:
    """The fields that matter here of what `daemon/replies/continuations.py` stores."""

    reply_ids: tuple[int, ...]
    new_id: str = ""


def collect_taken_back(find_facts: Callable[[str], dict[str, str]]) -> TakenBack:
    """Return all that has been taken back. `find_facts` gives the facts with a prefix, by the rest of their names."""
    replies = find_facts(REPLIES_TAKEN_BACK)
    return TakenBack(
        frozenset(find_facts(PROMPT_TAKEN_BACK)),
        {chat_id: frozenset(prompts.split()) for chat_id, prompts in replies.items()},
        find_facts(TITLE_TAKEN_BACK),
    )


class TakeBacks:
    """The record of prompts and titles whose messages the user has edited or deleted."""

    def __init__(self, database: StoreDatabase, facts: Facts, bindings: Bindings, outbox: Outbox) -> None:
        self._database, self._facts, self._bindings, self._outbox = database, facts, bindings, outbox
        self.launching: dict[int, bool] = {}  # by message whose chat is being started: whether it has changed since

    @contextmanager
    def watch_launch(self, message_id: int) -> Iterator[None]:
        """List a message in `launching` while the chat that it asks for is being started."""
        self.launching.setdefault(message_id, False)
        try:
            yield
        finally:
            self.launching.pop(message_id, None)

    def collect(self) -> TakenBack:
        """Return all that has been taken back so far."""
        return collect_taken_back(self._facts.find_all)

    async def take_back_batches(self, transaction: Transaction, chat_id: str, firsts: Sequence[Reply]) -> None:
        """Record that the prompts which these batches became are taken back. Each is given by its first reply."""
        known = set((await self._facts.read(transaction, REPLIES_TAKEN_BACK + chat_id)).split())
        for first in firsts:
            known |= identify_prompt(first)
            if first.prompt:  # a chat with no name is titled after a prompt
                head = ChatHead(chat_id)
                title_hash = hash_title(thread_title(head, first.prompt))
                await self._save_title(transaction, chat_id, title_hash, thread_title(head))
        await self._facts.save(transaction, REPLIES_TAKEN_BACK + chat_id, " ".join(sorted(known)))

    def list_origins(self) -> list[Origin]:
        """Return the messages that started chats and still exist, oldest first."""
        return msgspec.json.decode(self._facts.get(ORIGINS) or "[]", type=list[Origin])

    async def add_origin(self, origin: Origin) -> None:
        """Remember the message that started a chat, and forget the oldest beyond `MAX_ORIGINS`."""
        async with self._database.transaction() as transaction:
            await self._save_origins(transaction, [*self.list_origins(), origin][-MAX_ORIGINS:])

    async def take_back_origin(self, origin: Origin, title: str, edited_at: float | None) -> None:
        """Hide a chat's first prompt, and put `title` for any made from it. `edited_at` is None after a deletion."""
        async with self._database.transaction() as transaction:
            origins = [each for each in self.list_origins() if each.message_id != origin.message_id]
            if edited_at is not None:
                origins.append(replace(origin, edited_at=edited_at))
            await self._save_origins(transaction, origins)
            await self._hide_prompt(transaction, origin.chat_id)
            await self._replace_title(transaction, origin, title)

    async def take_back_continued(self, transaction: Transaction, reply_id: int) -> None:
        """Hide the first prompt of the chat that Continue began with this reply."""
        for handover in msgspec.json.decode(self._facts.get(HANDOVERS) or "[]", type=list[_Handover]):
            if handover.new_id and reply_id in handover.reply_ids:
                await self._hide_prompt(transaction, handover.new_id)

    async def _save_origins(self, transaction: Transaction, origins: list[Origin]) -> None:
        await self._facts.save(transaction, ORIGINS, msgspec.json.encode(origins).decode())

    async def _hide_prompt(self, transaction: Transaction, chat_id: str) -> None:
        await self._facts.save(transaction, PROMPT_TAKEN_BACK + chat_id, "yes")
        await self._outbox.hide_first_prompt(transaction, chat_id)

    async def _save_title(self, transaction: Transaction, scope: str, title_hash: str, replacement: str) -> None:
        await self._facts.save(transaction, TITLE_TAKEN_BACK + make_title_key(scope, title_hash), replacement)

    async def _replace_title(self, transaction: Transaction, origin: Origin, title: str) -> None:
        hashes = {origin.title_hash}
        if after_last_edit := self._facts.get(TITLE_TAKEN_BACK + make_title_key(origin.chat_id, origin.title_hash)):
            hashes.add(hash_title(after_last_edit))
        await self._save_title(transaction, origin.chat_id, origin.title_hash, title)
        await self._save_title(transaction, CONTINUED_SUFFIX, origin.title_hash, title)
        for binding in self._bindings.all():
            if binding.chat_id == origin.chat_id or binding.title.endswith(CONTINUED_SUFFIX):
                await self._retitle(transaction, binding, hashes, title)

    async def _retitle(self, transaction: Transaction, binding: Binding, hashes: set[str], title: str) -> None:
        """Mark the binding's titles that have these hashes as stale, and put `title` in their place."""
        had = dict.fromkeys([*binding.names, binding.title])
        old = tuple(each for each in had if hash_title(each) in hashes and each != title)
        if not old:
            return
        new = title if binding.title in old else binding.title
        stale = tuple(each for each in dict.fromkeys([*binding.stale_titles, *old]) if each != new)
        binding = replace(binding, title=new, stale_titles=stale, shows_stale_titles=True)
        await self._bindings.write(transaction, binding)
        await self._outbox.replace_titles(transaction, binding)
