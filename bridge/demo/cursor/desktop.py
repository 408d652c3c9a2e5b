"""The scripted Cursor's Desktop Bridge: a discovery file, and HTTP on a Unix socket or a named pipe."""

import asyncio
import json
import os
import secrets
import sys
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal, Self

from aiohttp import web

from bridge.demo.cursor.chat import ScriptedChat
from bridge.demo.cursor.editor import ScriptedCursor

BODY_LIMIT = 256 * 1024

Fault = Literal[
    "timeout",  # answers "timeout", having stored nothing
    "timeout-after-storing",
    "drop",  # answers "submitted", having stored nothing
    "disconnect",  # closes the connection with no answer, having stored nothing
    "disconnect-after-storing",
    "hang",  # never answers
    "error",
    "not-sendable",
    "unknown-thread",
]


class DesktopBridge:
    """While entered, a message sent to it becomes a prompt in that chat, or is queued behind a running turn.

    `fault` and `misdirect_to` (a chat that gets every message instead) can be changed at any time.
    """

    def __init__(
        self,
        cursor: ScriptedCursor,
        discovery_dir: Path,
        on_prompt: Callable[[ScriptedChat, str], object] | None = None,
    ) -> None:
        self.cursor = cursor
        self.on_prompt = on_prompt
        self.fault: Fault | None = None
        self.misdirect_to: ScriptedChat | None = None
        self.sent: list[tuple[str, str]] = []  # the chat id and text of every sendMessage, whatever came of it
        self.token = secrets.token_hex(32)
        self.discovery_file = discovery_dir / f"{secrets.token_hex(8)}.json"
        self._closing = asyncio.Event()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._closing.clear()
        self.socket_path = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="desk-"))) / "bridge.sock"
        runner = web.ServerRunner(web.Server(self._serve, access_log=None))
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        if sys.platform == "win32":
            self.socket_path = Path(rf"\\.\pipe\{self.socket_path.parent.name}\bridge")
            await web.NamedPipeSite(runner, str(self.socket_path)).start()
        else:
            await web.UnixSite(runner, self.socket_path).start()
        note = {
            "protocolVersion": 1,
            "pid": os.getpid(),
            "socketPath": str(self.socket_path),
            "token": self.token,
            "appName": "Cursor",
            "appVersion": "3.28.7",
            "userDataDir": str(self.cursor.user_dir.parent),
            "createdAt": self.cursor.now_ms(),
        }
        self.discovery_file.parent.mkdir(parents=True, exist_ok=True)
        self.discovery_file.touch(0o600)
        self.discovery_file.write_text(json.dumps(note))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        self.discovery_file.unlink(missing_ok=True)
        await self._stack.aclose()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path != "/":
            return web.json_response({"error": "not found"}, status=404)
        if request.method != "POST":
            return web.json_response({"error": "method not allowed"}, status=405)
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"error": "unauthorized"}, status=401)
        body = await request.content.read()
        if len(body) > BODY_LIMIT:
            return web.json_response({"error": "body too large"}, status=413)
        try:
            message = json.loads(body)
        except ValueError:
            message = None
        match message:
            case {"type": "listThreads"}:
                return web.json_response({"threads": self._threads()})
            case {"type": "sendMessage", "threadId": str(chat_id), "text": str(text)}:
                answer = self._send(chat_id, text, force=bool(message.get("force")))
                if self.fault == "hang":
                    await self._closing.wait()
                if self.fault in ("hang", "disconnect", "disconnect-after-storing") and request.transport:
                    request.transport.abort()
                return web.json_response(answer)
        return web.json_response({"error": "bad request"}, status=400)

    def _threads(self) -> list[dict[str, Any]]:
        threads: list[dict[str, Any]] = [
            {
                "id": chat.id,
                "title": chat.name or "New Chat",
                "source": "draft" if chat.root["isDraft"] else "local",
                "status": "running" if chat.is_running else "completed" if chat.order else "idle",
                "lastUpdatedAt": chat.root.get("lastUpdatedAt", chat.root["createdAt"]),
                "windowId": 1,
            }
            for chat in self.cursor.chats.values()
            if not chat.is_deleted
        ]
        return sorted(threads, key=lambda thread: thread["lastUpdatedAt"], reverse=True)[:200]

    def _send(self, chat_id: str, text: str, force: bool) -> dict[str, Any]:
        self.sent.append((chat_id, text))
        chat = self.cursor.chats.get(chat_id)
        if chat is None or chat.is_deleted or self.fault == "unknown-thread":
            return {"status": "unknown-thread"}
        if chat.root["isDraft"] or self.fault == "not-sendable":
            return {"status": "not-sendable", "reason": "Draft threads cannot receive messages"}
        if not text.strip() or self.fault == "error":
            return {"status": "error", "message": "The message could not be submitted"}
        target = self.misdirect_to or chat
        must_wait = target.is_running and not force
        if self.fault in (None, "timeout-after-storing", "disconnect-after-storing"):
            if must_wait:
                target.queue(text)
            else:
                target.prompt(text)
                if self.on_prompt:
                    self.on_prompt(target, text)
        if self.fault in ("timeout", "timeout-after-storing"):
            return {"status": "timeout"}
        status = "queued" if must_wait else "submitted"
        return {"status": status, "threadId": chat.id, "windowId": 1, "threadTitle": chat.name}
