"""Which chats there are, and which of them may leave this machine."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bridge.base.model import ChatHead, Worktree
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.project.privacy import allows_chat
from bridge.daemon.protocols import KnownChats
from bridge.daemon.settings import Settings
from bridge.daemon.store.store import Store

T = TypeVar("T")
_ChatFolder = tuple[str | None, Worktree | None]  # a chat's workspace, and what that is a worktree of

FOLDER_TIMEOUT = 10  # seconds
MAX_FOLDER_THREADS = 64  # apart from the loop's own, which folders that hang would use up


class Directory(KnownChats):
    """Every chat that a source has listed, and what `daemon/project/privacy.py` says of its folder.

    That rule reads the project, which on a Mac can wait for a dialog. So it runs in a thread, before a chat is added,
    and the methods here answer from its last verdict.
    """

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self.heads: dict[str, ChatHead] = {}  # those that are left out too
        self.source_names: dict[str, str] = {}  # by chat
        self.awaited_sources: set[str] = set()  # that have not had their first look yet
        self.on_folder_answered: list[Callable[[str | None], None]] = []  # called with a workspace that had timed out
        self._finders: list[Callable[[str], ChatHead | None]] = []
        self._has_filters = bool(settings.cursor.include or settings.cursor.exclude)
        self._verdicts: dict[_ChatFolder, bool] = {}
        self._judging: dict[_ChatFolder, asyncio.Task[None]] = {}
        self._unanswered: set[str | None] = set()  # workspaces
        self._threads = ThreadPoolExecutor(MAX_FOLDER_THREADS, "folders")

    async def judge_stored(self) -> None:
        """Check the folders of the stored threads and the config against the privacy rule.

        Call it before anything asks about them.
        """
        heads = [ChatHead(binding.chat_id) for binding in self._store.bindings.all()]
        await self.judge([*heads, *(ChatHead("", workspace=project.path) for project in self._settings.projects)])

    async def judge(self, heads: Iterable[ChatHead]) -> None:
        """Check these chats' folders afresh against the privacy rule, since a workspace can gain a folder."""
        if self._has_filters:
            places = {_find_folder(self.complete(head)) for head in heads}
            await asyncio.gather(*map(self._judge, places))

    async def read_folder(self, workspace: str | None, read: Callable[[], T]) -> T:
        """Run `read` in a thread. Raise TimeoutError if it hangs, and at once for as long as an earlier one does."""
        if workspace in self._unanswered:
            raise TimeoutError
        reading = asyncio.get_running_loop().run_in_executor(self._threads, read)
        await asyncio.wait([reading], timeout=FOLDER_TIMEOUT)
        if not reading.done():
            self._unanswered.add(workspace)
            reading.add_done_callback(lambda _: self._note_answer(workspace))
            raise TimeoutError
        return reading.result()

    def add(self, source_name: str, head: ChatHead) -> None:
        """Record a chat's newest head, and the source that listed it."""
        self.heads[head.id], self.source_names[head.id] = head, source_name

    def remove(self, chat_id: str) -> None:
        """Forget a chat that was deleted."""
        self.heads.pop(chat_id, None)
        self.source_names.pop(chat_id, None)

    def find_head(self, chat_id: str) -> ChatHead:
        """Return the chat as listed, with whatever only its thread remembers."""
        return self.complete(self.heads.get(chat_id) or ChatHead(chat_id))

    def complete(self, head: ChatHead) -> ChatHead:
        """Return the head with whatever only its thread remembers."""
        binding = self._store.bindings.get(head.id)
        if binding is None:
            return head
        workspace, worktree = head.workspace or binding.workspace, head.worktree or binding.worktree
        return replace(head, name=head.name or binding.title, workspace=workspace, worktree=worktree)

    async def allows(self, workspace: str | None, repository: str | None = None) -> bool:
        """Return whether a chat in that folder would be mirrored."""
        head = ChatHead("", workspace=workspace, worktree=Worktree(repository) if repository else None)
        await self.judge([head])
        return self._is_allowed(head)

    def includes(self, chat_id: str) -> bool:
        """Return whether the config lets a chat be mirrored. One whose folder is not checked yet may not be."""
        return self._is_allowed(self.find_head(chat_id))

    def list_heads(self) -> list[ChatHead]:
        """Return the heads of the chats that may be mirrored."""
        if not self._has_filters:
            return list(self.heads.values())
        return [head for head in self.heads.values() if self.includes(head.id)]

    def list_bindings(self) -> list[Binding]:
        """Return the bindings of the chats that may be mirrored."""
        return [binding for binding in self._store.bindings.all() if self.includes(binding.chat_id)]

    def list_configured_projects(self) -> list[str]:
        """Return the paths of the config's `[[projects]]` that may be mirrored."""
        paths = (project.path for project in self._settings.projects)
        return [path for path in paths if self._is_allowed(ChatHead("", workspace=path))]

    def list_followed(self) -> dict[str, str]:
        bindings = self._store.bindings.all()
        return {
            binding.chat_id: binding.mirror.position.fingerprint for binding in bindings if not binding.is_chat_deleted
        }

    def find_last_prompt(self, chat_id: str) -> str | None:
        binding = self._store.bindings.get(chat_id)
        return binding.mirror.position.prompt_id if binding else None

    def has_queued_reply(self, chat_id: str) -> bool:
        return bool(self._store.inbox.open(chat_id))

    def could_get_reply(self, chat_id: str) -> bool:
        if (head := self._find_any_head(chat_id)) is None:
            return self._store.bindings.get(chat_id) is not None or bool(self.awaited_sources)
        return not (head.is_subagent or head.is_headless) and self._is_allowed(head)

    def is_unknown(self, chat_id: str) -> bool:
        head = self._find_any_head(chat_id)
        if head is None:
            return True
        if head.is_subagent or head.is_headless:
            return False
        return not head.workspace or self._find_verdict(head) is None

    def _find_any_head(self, chat_id: str) -> ChatHead | None:
        if chat_id in self.heads:
            return self.find_head(chat_id)
        return next(filter(None, (find(chat_id) for find in self._finders)), None)

    def ask_of_unlisted(self, find_head: Callable[[str], ChatHead | None]) -> None:
        self._finders.append(find_head)

    def _is_allowed(self, head: ChatHead) -> bool:
        return self._find_verdict(head) is True

    def _find_verdict(self, head: ChatHead) -> bool | None:
        """Return whether the chat may be mirrored. For a folder that is not judged yet, start that and return None."""
        if not self._has_filters:
            return True
        place = _find_folder(head)
        if place == (None, None):
            return False
        if place not in self._verdicts and place not in self._judging:
            self._judging[place] = asyncio.create_task(self._judge(place))
            self._judging[place].add_done_callback(lambda _: self._judging.pop(place))
        return self._verdicts.get(place)

    async def _judge(self, place: _ChatFolder) -> None:
        with suppress(TimeoutError):  # the verdict is still stored when it comes
            await self.read_folder(place[0], partial(self._store_verdict, place))

    def _store_verdict(self, place: _ChatFolder) -> None:
        self._verdicts[place] = allows_chat(self._settings.cursor, *place)

    def _note_answer(self, workspace: str | None) -> None:
        self._unanswered.discard(workspace)
        for listener in self.on_folder_answered:
            listener(workspace)


def _find_folder(head: ChatHead) -> _ChatFolder:
    return head.workspace, head.worktree
