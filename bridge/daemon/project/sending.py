"""What `cursor-bridge send` asks of the daemon: a file, posted in the thread of the agent that runs it."""

import asyncio
from typing import TYPE_CHECKING, Any

from bridge.daemon.mirror.binding import Binding, next_step
from bridge.daemon.mirror.posts import MAX_UPLOADS_PER_TURN, TOO_MANY_UPLOADS, upload_prefix
from bridge.daemon.mirror.screening import MAX_SUBAGENT_DEPTH
from bridge.daemon.project.spool import copy_for_upload
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

MALFORMED_SEND = "The request names no chat or no file."
UNKNOWN_CHAT = "The bridge knows no chat with the id in CURSOR_CONVERSATION_ID. If the chat has just begun, try again."
PROJECT_LEFT_OUT = "The bridge's config leaves this chat's project out."
NO_THREAD = "This chat has no thread in Discord. `/open` there gives it one."


class FileSending:
    """Handles the requests of `cursor-bridge send`."""

    def __init__(self, app: "App") -> None:
        self._app, self._chats = app, app.chats
        self._lock = asyncio.Lock()  # so that two at once cannot both take a turn's last place

    async def handle(self, request: dict[str, Any]) -> dict[str, Any]:
        """Queue the request's file for its chat's thread, and answer once the post is stored.

        Asking again within a turn does not post an unchanged file twice.
        """
        app, chat_id, path = self._app, request.get("chat"), request.get("path")
        if not (isinstance(chat_id, str) and isinstance(path, str) and chat_id.isprintable()):
            raise BridgeError(MALFORMED_SEND)
        binding = await self._await_thread(chat_id)
        # Read first, so that what the agent has said so far is posted ahead of the file.
        view = await self._chats.refresh(binding.chat_id)
        start, prompt_id = view.prompts[-1] if view and view.prompts else (0, binding.mirror.position.prompt_id)
        prefix = upload_prefix(prompt_id, app.store.bindings[binding.chat_id].mirror.position.rewinds)
        head = app.directory.find_head(chat_id)
        workspace = head.workspace or binding.workspace
        worktree = head.worktree or app.directory.find_head(binding.chat_id).worktree
        item = await asyncio.to_thread(copy_for_upload, app.settings, workspace, path, prefix, start, worktree)
        async with self._lock:
            known, _ = await app.store.outbox.read_items(binding.chat_id, start)
            if item.key not in known:
                if sum(key.startswith(prefix) for key in known) >= MAX_UPLOADS_PER_TURN:
                    raise BridgeError(TOO_MANY_UPLOADS)
                await app.store.outbox.add(binding.chat_id, item)
        return {"isNew": item.key not in known, "isHeld": next_step(binding.state, True) == "idle"}

    async def _await_thread(self, chat_id: str) -> Binding:
        """Return the chat's binding or, for a subagent, that of the chat above it. A new chat's is waited for."""
        directory, owner = self._app.directory, chat_id
        async for _ in self._app.while_saves_lag():
            lineage = await self._list_lineage(chat_id)
            owner = lineage[-1]
            placed = [each for each in lineage if directory.find_head(each).workspace]
            if not all(map(directory.includes, placed)):
                raise BridgeError(PROJECT_LEFT_OUT)
            if binding := self._app.store.bindings.get_bound(owner):
                if not directory.includes(owner):
                    raise BridgeError(PROJECT_LEFT_OUT)
                return binding
            if owner not in self._chats.list_pending() and not directory.awaited_sources:
                break
        raise BridgeError(NO_THREAD if owner in directory.heads else UNKNOWN_CHAT)

    async def _list_lineage(self, chat_id: str) -> list[str]:
        """Return the ids of the chat and of those above it, as far as one with a thread."""
        lineage = [chat_id]
        while len(lineage) <= MAX_SUBAGENT_DEPTH and not self._app.store.bindings.get_bound(lineage[-1]):
            await self._chats.refresh(lineage[-1])
            if not (parent_id := self._app.directory.find_head(lineage[-1]).parent_id):
                break
            lineage.append(parent_id)
        return lineage
