"""Which chats there are, and which of them may leave this machine."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from bridge.base.head import ChatHead, Worktree
from bridge.cursor.heads import last_active
from bridge.daemon.mirror.binding import Binding, find_worktree
from bridge.daemon.project.privacy import allows_chat
from bridge.daemon.protocols import AgentKind
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


T = TypeVar("T")
_ChatFolder = tuple[str | None, Worktree | None]  # a chat's workspace, and what that is a worktree of

FOLDER_TIMEOUT = 10  # seconds
MAX_FOLDER_THREADS = 64  # apart from the loop's own, which folders that hang would use up

EXCLUDED = "The config no longer includes this chat's project."
FOLDER_IS_SILENT = "This chat's folder does not answer. Its disk may be away, or a dialog on the machine may be asking."


class Directory:
    """Every chat that a source has listed, and what `daemon/project/privacy.py` says of its folder.

    That rule reads the project, which on a Mac can wait for a dialog. So it runs in a thread, before a chat is added,
    and the methods here answer from its last verdict.
    """

    def __init__(self, app: "App") -> None:
        self._app, self._settings, self._store = app, app.settings, app.store
        self.heads: dict[str, ChatHead] = {}  # those that are left out too
        self.awaited_sources: set[str] = set()  # that have not had their first look yet
        self._finders: list[Callable[[str], ChatHead | None]] = []
        self._has_filters = bool(self._settings.cursor.include or self._settings.cursor.exclude)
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

    def add(self, kind_name: str, head: ChatHead) -> None:
        """Record a chat's newest head, as a chat of the kind whose source listed it."""
        self.heads[head.id] = head if head.kind == kind_name else replace(head, kind=kind_name)

    def find_kind(self, chat_id: str) -> AgentKind | None:
        """Return a chat's kind, or None if no source has listed it."""
        head = self.heads.get(chat_id)
        return self._app.kinds[head.kind] if head else None

    def runs_process(self, head: ChatHead) -> bool:
        """Return whether the chat is of a kind whose agent the bridge runs."""
        kind = self._app.kinds.get(head.kind)
        return kind is not None and kind.runs_process

    def remove(self, chat_id: str) -> None:
        """Forget a chat that was deleted."""
        self.heads.pop(chat_id, None)

    def find_head(self, chat_id: str) -> ChatHead:
        """Return the chat as listed, with whatever only its thread remembers."""
        return self.complete(self.heads.get(chat_id) or ChatHead(chat_id))

    def complete(self, head: ChatHead) -> ChatHead:
        """Return the head with whatever only its thread remembers."""
        binding = self._store.bindings.get(head.id)
        if binding is None:
            return head
        workspace, worktree = head.workspace or binding.workspace, find_worktree(binding, head)
        return replace(head, name=head.name or binding.title, workspace=workspace, worktree=worktree)

    async def allows(self, workspace: str | None, repository: str | None = None) -> bool:
        """Return whether a chat in that folder would be mirrored."""
        head = ChatHead("", workspace=workspace, worktree=Worktree(repository) if repository else None)
        await self.judge([head])
        return self._is_allowed(head)

    def includes(self, chat_id: str) -> bool:
        """Return whether the config lets a chat be mirrored. One whose folder is not checked yet may not be."""
        return self.find_inclusion(chat_id) is True

    def find_inclusion(self, chat_id: str) -> bool | None:
        """Return whether the config lets a chat be mirrored, or None while the check of its folder has not ended."""
        return not self._has_filters or self._find_verdict(self.find_head(chat_id))

    def check_included(self, chat_id: str) -> None:
        """Raise a BridgeError that says why, unless the config lets the chat be mirrored."""
        is_included = self.find_inclusion(chat_id)
        if not is_included:
            raise BridgeError(f"Nothing was done. {FOLDER_IS_SILENT if is_included is None else EXCLUDED}")

    def list_heads(self) -> list[ChatHead]:
        """Return the heads of the chats that may be mirrored."""
        if not self._has_filters:
            return list(self.heads.values())
        return [head for head in self.heads.values() if self.includes(head.id)]

    def list_chats(self) -> list[ChatHead]:
        """Return the chats that Discord may list, the most recent first: no draft, subagent or unused one."""
        heads = [head for head in self.list_heads() if not (head.is_draft or head.is_subagent)]
        used = [head for head in heads if head.name or head.updated_at or self._store.bindings.get(head.id)]
        return sorted(used, key=last_active, reverse=True)

    def list_bindings(self) -> list[Binding]:
        """Return the bindings of the chats that may be mirrored."""
        return [binding for binding in self._store.bindings.all() if self.includes(binding.chat_id)]

    def list_configured_projects(self) -> list[str]:
        """Return the paths of the config's `[[projects]]` that may be mirrored."""
        paths = (project.path for project in self._settings.projects)
        return [path for path in paths if self._is_allowed(ChatHead("", workspace=path))]

    def list_followed(self) -> dict[str, str]:
        """Return the chats that have or await a thread, each with the fingerprint of the last view shown in full."""
        bindings = self._store.bindings.all()
        return {
            binding.chat_id: binding.mirror.position.fingerprint for binding in bindings if not binding.is_chat_deleted
        }

    def find_last_prompt(self, chat_id: str) -> str | None:
        """Return the id of the last prompt that the chat's thread has reached."""
        binding = self._store.bindings.get(chat_id)
        return binding.mirror.position.prompt_id if binding else None

    def has_queued_reply(self, chat_id: str) -> bool:
        """Return whether a reply to the chat is still open."""
        return bool(self._store.inbox.open(chat_id))

    def could_get_reply(self, chat_id: str) -> bool:
        """Return whether a hook should wait for a reply: the chat has a thread, or may yet get one."""
        if (head := self._find_any_head(chat_id)) is None:
            return self._store.bindings.get(chat_id) is not None or bool(self.awaited_sources)
        return not (head.is_subagent or self.runs_process(head)) and self._is_allowed(head)

    def is_unknown(self, chat_id: str) -> bool:
        """Return whether no source can yet say what or where the chat is, as before Cursor has saved a new one."""
        head = self._find_any_head(chat_id)
        if head is None:
            return True
        if head.is_subagent or self.runs_process(head):
            return False
        return not head.workspace or self._find_verdict(head) is None

    def _find_any_head(self, chat_id: str) -> ChatHead | None:
        if chat_id in self.heads:
            return self.find_head(chat_id)
        return next(filter(None, (find(chat_id) for find in self._finders)), None)

    def ask_of_unlisted(self, find_head: Callable[[str], ChatHead | None]) -> None:
        """Have `could_get_reply` ask this about any id that no source has listed yet. It must be quick."""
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
        self._app.chats.hint_chats_in(workspace)


def _find_folder(head: ChatHead) -> _ChatFolder:
    return head.workspace, head.worktree
