"""Which chats there are, and which of them may leave this machine."""

from collections.abc import Callable
from dataclasses import replace

from bridge.model import ChatHead, Worktree
from bridge.ports import KnownChats
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync.binding import Binding
from bridge.worktrees import Worktrees


class Directory(KnownChats):
    """Every chat that a source has told of. The daemon applies `include` and `exclude` here, and nowhere else."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self.heads: dict[str, ChatHead] = {}  # those that are left out too
        self.source_names: dict[str, str] = {}  # by chat
        self.awaited_sources: set[str] = set()  # that have not had their first look yet
        self._finders: list[Callable[[str], ChatHead | None]] = []

    def add(self, source_name: str, head: ChatHead) -> None:
        self.heads[head.id], self.source_names[head.id] = head, source_name

    def remove(self, chat_id: str) -> None:
        self.heads.pop(chat_id, None)
        self.source_names.pop(chat_id, None)

    def find_head(self, chat_id: str) -> ChatHead:
        """As listed, with whatever only its thread remembers."""
        head, binding = self.heads.get(chat_id) or ChatHead(chat_id), self._store.bindings.get(chat_id)
        if binding is None:
            return head
        workspace, worktree = head.workspace or binding.workspace, head.worktree or binding.worktree
        if worktree is None and head.workspace is None:  # an earlier version stored none
            worktree = Worktrees().find(workspace)
        return replace(head, name=head.name or binding.title, workspace=workspace, worktree=worktree)

    def allows(self, workspace: str | None, repository: str | None = None) -> bool:
        """Whether a chat in that folder would be mirrored."""
        worktree = Worktree(repository) if repository else Worktrees().find(workspace)
        return self._settings.mirrors_chat(ChatHead("", workspace=workspace, worktree=worktree))

    def includes(self, chat_id: str) -> bool:
        return self._settings.mirrors_chat(self.find_head(chat_id))

    def list_heads(self) -> list[ChatHead]:
        one_of_each = {(head.workspace, head.worktree): head for head in self.heads.values()}
        allowed = {place for place, head in one_of_each.items() if self._settings.mirrors_chat(head)}
        return [head for head in self.heads.values() if (head.workspace, head.worktree) in allowed]

    def list_bindings(self) -> list[Binding]:
        return list(filter(self._settings.mirrors_chat, self._store.bindings.all()))

    def list_followed(self) -> dict[str, str]:
        bindings = self._store.bindings.all()
        return {binding.chat_id: binding.mirror.fingerprint for binding in bindings if not binding.is_chat_deleted}

    def find_last_prompt(self, chat_id: str) -> str | None:
        binding = self._store.bindings.get(chat_id)
        return binding.mirror.prompt_id if binding else None

    def has_queued_reply(self, chat_id: str) -> bool:
        return bool(self._store.inbox.open(chat_id))

    def could_get_reply(self, chat_id: str) -> bool:
        if (head := self._find_any_head(chat_id)) is None:
            return self._store.bindings.get(chat_id) is not None or bool(self.awaited_sources)
        return not (head.is_subagent or head.is_headless) and self._settings.mirrors_chat(head)

    def is_unknown(self, chat_id: str) -> bool:
        head = self._find_any_head(chat_id)
        return head is None or not (head.workspace or head.is_subagent or head.is_headless)

    def _find_any_head(self, chat_id: str) -> ChatHead | None:
        if chat_id in self.heads:
            return self.find_head(chat_id)
        return next(filter(None, (find(chat_id) for find in self._finders)), None)

    def ask_of_unlisted(self, find_head: Callable[[str], ChatHead | None]) -> None:
        self._finders.append(find_head)
