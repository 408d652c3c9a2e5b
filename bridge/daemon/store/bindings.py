"""Which chat has which thread. All are held in memory, and written through."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from bridge.daemon.mirror.binding import Binding
from bridge.daemon.replies.notes import find_title_key
from bridge.daemon.store.database import TITLE_TAKEN_BACK, Facts, StoreDatabase, Transaction

Change = Callable[[Binding], Binding]


class Bindings:
    """The table of chats' threads, by chat id. Reads come from memory."""

    def __init__(self, database: StoreDatabase, facts: Facts, changed: Callable[[str], None]) -> None:
        self._database, self._facts, self._changed = database, facts, changed
        self._by_chat: dict[str, Binding] = {}
        self._by_thread: dict[int, str] = {}

    async def load(self) -> None:
        """Read every stored binding into memory."""
        for (record,) in await self._database.read("SELECT record FROM bindings"):
            self._remember(msgspec.json.decode(record, type=Binding))

    def __getitem__(self, chat_id: str) -> Binding:
        return self._by_chat[chat_id]

    def get(self, chat_id: str) -> Binding | None:
        """Return the chat's binding, even if its thread was deleted, or None if it has none."""
        return self._by_chat.get(chat_id)

    def get_bound(self, chat_id: str) -> Binding | None:
        """Return the chat's binding, or None if it has none or its thread was deleted."""
        binding = self.get(chat_id)
        return binding if binding and not binding.is_unbound else None

    def of_thread(self, thread_id: int | None) -> Binding | None:
        """Return the binding of a thread, or None if the thread is no chat's."""
        return self._by_chat[self._by_thread[thread_id]] if thread_id in self._by_thread else None

    def all(self) -> list[Binding]:
        """Return every binding, including those whose threads were deleted."""
        return list(self._by_chat.values())

    async def add(self, binding: Binding) -> Binding:
        """Store a binding unless its chat already has a live one, and return the one that it then has."""
        async with self._database.transaction() as transaction:
            if self.get_bound(binding.chat_id) is None:
                await self.save(transaction, binding)
        return self[binding.chat_id]

    async def change(self, chat_id: str, change: Change) -> Binding:
        """Apply `change` to the latest binding and return the result, so that no task undoes another's change."""
        async with self._database.transaction() as transaction:
            await self.save(transaction, change(self[chat_id]))
        return self[chat_id]

    async def save(self, transaction: Transaction, binding: Binding) -> None:
        """Write a binding, but not a title that was taken back, which its chat still has as its name."""
        await self.write(transaction, replace(binding, title=self.screen_title(binding.chat_id, binding.title)))

    def screen_title(self, chat_id: str, title: str) -> str:
        """Return a chat's title, or its replacement if it was made from words that were taken back."""
        return self._facts.get(TITLE_TAKEN_BACK + find_title_key(chat_id, title)) or title

    async def write(self, transaction: Transaction, binding: Binding) -> None:
        """Write a binding as it is, if it has changed. Memory and listeners follow at the commit."""
        if binding != self.get(binding.chat_id):
            record = msgspec.json.encode(binding).decode()
            await transaction.write("REPLACE INTO bindings VALUES (?, ?)", binding.chat_id, record)
            transaction.on_commit += [lambda: self._remember(binding), lambda: self._changed(binding.chat_id)]

    def _remember(self, binding: Binding) -> None:
        before = self.get(binding.chat_id)
        if before and before.thread_id:
            self._by_thread.pop(before.thread_id, None)
        if binding.thread_id:
            self._by_thread[binding.thread_id] = binding.chat_id
        self._by_chat[binding.chat_id] = binding
