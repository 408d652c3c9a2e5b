"""Single values that outlive a restart."""

from collections.abc import Callable

from bridge.daemon.store.database import StoreDatabase, Transaction

FIRST_START = "first_start"
STORE_ID = "store_id"  # keeps a new store's nonces apart from a lost one's
AWAY = "away"
PASTE_PAUSED = "paste_paused"
HAS_ADOPTED = "has_adopted"
LATE_ENDINGS = "late_endings"
ASKED_TO_STOP = "asked_to_stop:"  # before a chat's id; its value is the prompt of that turn
LAST_PRESS = "last_press:"  # before a chat's id: the key of the request that a button last settled, and when
HANDOVERS = "handovers"
ALLOWED_AFTER = "allowed_after"
ORIGINS = "origins"
PROMPT_TAKEN_BACK = "prompt_taken_back:"  # before a chat's id
REPLIES_TAKEN_BACK = "replies_taken_back:"  # before a chat's id; its value lists prompts' ids and hashes
TITLE_TAKEN_BACK = "title_taken_back:"  # before a title's key; its value is the title to show instead
HAD_RIVAL = "had_rival:"  # before the id of a channel in which another machine's overview was seen
HAS_UNQUOTED_NOTES = "has_unquoted_notes"
LEARNT = "learnt"  # of each version of Cursor, as `daemon/agents/editor/learnt.py` writes it


class Facts:
    """The table of named text values. Reads come from memory."""

    def __init__(self, database: StoreDatabase) -> None:
        self._database = database
        self._values: dict[str, str] = {}

    async def load(self) -> None:
        """Read every stored fact into memory."""
        self._values = dict(await self._database.read("SELECT name, value FROM facts"))

    def get(self, name: str) -> str:
        """Return a fact's committed value, or the empty string if it is unset."""
        return self._values.get(name, "")

    def find_all(self, prefix: str) -> dict[str, str]:
        """Return the facts whose names begin with `prefix`, by the rest of their names."""
        return {name.removeprefix(prefix): value for name, value in self._values.items() if name.startswith(prefix)}

    async def read(self, transaction: Transaction, name: str) -> str:
        """Return a fact as this transaction has left it, which `get` does only after the commit."""
        rows = await transaction.read("SELECT value FROM facts WHERE name = ?", name)
        return str(rows[0][0]) if rows else ""

    async def set(self, name: str, value: str) -> None:
        """Store a fact, in a transaction of its own."""
        await self.change(name, lambda _: value)

    async def change(self, name: str, change: Callable[[str], str]) -> None:
        """Replace a fact with what `change` makes of its latest value."""
        async with self._database.transaction() as transaction:
            await self.save(transaction, name, change(self.get(name)))

    async def save(self, transaction: Transaction, name: str, value: str) -> None:
        """Write a fact as part of a transaction, if it has changed."""
        if value != self.get(name):
            await transaction.write("REPLACE INTO facts VALUES (?, ?)", name, value)
            transaction.on_commit.append(lambda: self._values.update({name: value}))
