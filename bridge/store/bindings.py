"""Which chat has which thread. All are held in memory, and written through."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from bridge.store.database import Database, Transaction
from bridge.store.facts import TITLE_TAKEN_BACK, Facts
from bridge.sync.binding import Binding
from bridge.sync.take_backs import find_title_key

Change = Callable[[Binding], Binding]


class Bindings:
    def __init__(self, database: Database, facts: Facts, changed: Callable[[str], None]) -> None:
        self._database, self._facts, self._changed = database, facts, changed
        self._by_chat: dict[str, Binding] = {}
        self._by_thread: dict[int, str] = {}

    async def load(self) -> None:
        for (record,) in await self._database.read("SELECT record FROM bindings"):
            self._remember(msgspec.json.decode(record, type=Binding))

    def __getitem__(self, chat_id: str) -> Binding:
        return self._by_chat[chat_id]

    def get(self, chat_id: str) -> Binding | None:
        return self._by_chat.get(chat_id)

    def get_bound(self, chat_id: str) -> Binding | None:
        """None also for a chat whose thread was deleted."""
        binding = self.get(chat_id)
        return binding if binding and not binding.is_unbound else None

    def of_thread(self, thread_id: int | None) -> Binding | None:
        return self._by_chat[self._by_thread[thread_id]] if thread_id in self._by_thread else None

    def all(self) -> list[Binding]:
        return list(self._by_chat.values())

    async def add(self, binding: Binding) -> Binding:
        """Keeps the chat's binding if it has a live one."""
        async with self._database.transaction() as transaction:
            if self.get_bound(binding.chat_id) is None:
                await self.save(transaction, binding)
        return self[binding.chat_id]

    async def change(self, chat_id: str, change: Change) -> Binding:
        """`change` sees the latest binding, so tasks that change different fields undo nothing of each other's."""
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
