"""Which chats there are, and which of them may leave this machine."""

from bridge.model import ChatHead
from bridge.ports import KnownChats
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync.binding import Binding


class Directory(KnownChats):
    """Every chat that a source has told of. The daemon applies `include` and `exclude` here, and nowhere else."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self.heads: dict[str, ChatHead] = {}  # those that are left out too
        self.source_names: dict[str, str] = {}  # by chat
        self.awaited_sources: set[str] = set()  # that have not had their first look yet

    def add(self, source_name: str, head: ChatHead) -> None:
        self.heads[head.id], self.source_names[head.id] = head, source_name

    def remove(self, chat_id: str) -> None:
        self.heads.pop(chat_id, None)
        self.source_names.pop(chat_id, None)

    def find_workspace(self, chat_id: str) -> str | None:
        records = self.heads.get(chat_id), self._store.bindings.get(chat_id)
        return next((record.workspace for record in records if record and record.workspace), None)

    def allows(self, workspace: str | None) -> bool:
        return self._settings.mirrors(workspace)

    def includes(self, chat_id: str) -> bool:
        return self.allows(self.find_workspace(chat_id))

    def list_heads(self) -> list[ChatHead]:
        allowed = set(filter(self.allows, {head.workspace for head in self.heads.values()}))
        return [head for head in self.heads.values() if head.workspace in allowed]

    def list_bindings(self) -> list[Binding]:
        return [binding for binding in self._store.bindings.all() if self.allows(binding.workspace)]

    def list_followed(self) -> dict[str, str]:
        bindings = self._store.bindings.all()
        return {binding.chat_id: binding.mirror.fingerprint for binding in bindings if not binding.is_chat_deleted}

    def find_last_prompt(self, chat_id: str) -> str | None:
        binding = self._store.bindings.get(chat_id)
        return binding.mirror.prompt_id if binding else None

    def has_queued_reply(self, chat_id: str) -> bool:
        return bool(self._store.inbox.open(chat_id))

    def could_get_reply(self, chat_id: str) -> bool:
        head = self.heads.get(chat_id)
        if head is None:
            return self._store.bindings.get(chat_id) is not None or bool(self.awaited_sources)
        return not head.is_subagent and self.includes(chat_id)
