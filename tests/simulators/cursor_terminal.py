"""`agent` in a terminal, as a script tells it: the store that it writes, and the hooks that it runs.

It is written from what others have observed of Cursor's CLI, and shares no code with our reader.

    async with ScriptedTerminal(rig.cursor, hooks) as terminal:
        chat = terminal.new_chat("/home/dev/shop", "Fix login")
        await chat.prompt("Why does login fail?")
        ending = chat.finish("The cookie has expired.")
        ...
        reply = await ending  # the follow-up, by now the chat's next prompt; or None
"""

import asyncio
import hashlib
import json
import sqlite3
import time
import uuid
from collections.abc import Coroutine, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from bridge.demo.cursor.editor import ScriptedCursor
from bridge.demo.cursor.hooks import Hooks

VERSION = "2026.10.22-1a2b3c4"
STORE_LAG_SECONDS = 1.0  # a wake-up has been seen to reach the store 0.8 to 1.9 s after its hook

Kind = Literal["interactive", "print", "acp"]
Message = dict[str, Any]
T = TypeVar("T")


class ScriptedTerminal:
    """Leaving it closes every terminal, which ends the hooks that wait.

    Each write reaches a store `lag` seconds late. With `announces_follow_ups`, a follow-up fires the prompt hook, as
    it does in the editor; whether the CLI's does is not known.
    """

    def __init__(
        self, cursor: ScriptedCursor, hooks: Hooks, lag: float = STORE_LAG_SECONDS, announces_follow_ups: bool = False
    ) -> None:
        self.folder = cursor.user_dir.parent / ".cursor"  # where the bridge looks, for a profile in an unusual place
        self.hooks, self.lag, self.announces_follow_ups = hooks, lag, announces_follow_ups
        self._chats: list[TerminalChat] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for chat in self._chats:
            await chat.close()

    def new_chat(
        self,
        workspace: str = "/home/dev/shop",
        name: str | None = None,
        id: str | None = None,
        kind: Kind = "interactive",
    ) -> "TerminalChat":
        """Nothing is on disk before its first prompt. A `print` chat is `agent -p`, which fires only tools' hooks."""
        self._chats.append(TerminalChat(self, workspace, name, id or str(uuid.uuid4()), kind))
        return self._chats[-1]


class TerminalChat:
    """Its methods return at once, and `saved` waits for the store to catch up."""

    def __init__(self, terminal: ScriptedTerminal, workspace: str, name: str | None, chat_id: str, kind: Kind) -> None:
        self._terminal, self._kind = terminal, kind
        self.id, self.workspace, self.name = chat_id, workspace, name
        self.prompts: list[str] = []
        self.created_at = time.time()
        place = "acp-sessions" if kind == "acp" else f"chats/{hashlib.md5(workspace.encode()).hexdigest()}"
        self.store = terminal.folder / place / chat_id / "store.db"
        self._blobs: dict[bytes, bytes] = {}
        self._messages = [self._add({"role": "system", "content": "You are a coding agent."})]
        self._messages.append(self._add({"role": "user", "content": f"<user_info>\n{workspace}\n</user_info>"}))
        self._archives: list[bytes] = []
        self._pending: Message | None = None
        self._generation, self._loops = "", 0
        self._database: sqlite3.Connection | None = None
        self._last_write: asyncio.Task[None] | None = None
        self._tasks: list[asyncio.Task[Any]] = []

    # The user

    async def prompt(self, text: str) -> None:
        self._loops = 0
        await self._submit(text, is_announced=True)

    def interrupt(self) -> asyncio.Task[str | None]:
        """Ctrl+C, which drops what was pending, and fires `stop` as aborted and then as an error."""
        self._pending = None
        self._save()
        return self._start(self._end("aborted", "error"))

    async def close(self) -> None:
        """Close the terminal, which fires no hook. The next prompt resumes the chat."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks, self._last_write = [], None
        if self._database:
            self._database.close()
            self._database = None

    # The agent

    def start_call(self, tool: str, arguments: Message, saying: str = "") -> None:
        """A call that runs, or awaits approval: the store shows no difference."""
        call = {
            "type": "tool-call",
            "toolCallId": f"call_{uuid.uuid4().hex}\nfc_1",
            "toolName": tool,
            "args": arguments,
        }
        self._pending = _answer(saying, call)
        self._save()

    def end_call(self, result: str) -> None:
        assert self._pending, "no call has been started"
        call, message, self._pending = self._pending["content"][-1], self._pending, None
        outcome = {"type": "tool-result", "toolCallId": call["toolCallId"], "toolName": call["toolName"]}
        self._append(message, {"role": "tool", "content": [outcome | {"result": result}]})

    async def shell(self, command: str, output: str = "", saying: str = "") -> None:
        self.start_call("Shell", {"command": command}, saying)
        await self._fire("afterShellExecution", command=command, output=output)
        self.end_call(f"Exit code: 0\n\n{output}")

    def ask(self, question: str, options: Sequence[str]) -> None:
        """The question card, which fires no hook. `end_call` answers it."""
        listed = [{"id": str(number), "label": label} for number, label in enumerate(options)]
        self.start_call("AskQuestion", {"questions": [{"id": "q", "prompt": question, "options": listed}]})

    def finish(self, answer: str) -> asyncio.Task[str | None]:
        """End the turn with that answer, and run its hooks in the background."""
        self._append(_answer(answer))
        return self._start(self._end("completed", answer=answer))

    def fail(self) -> asyncio.Task[str | None]:
        """The request to the model fails, which leaves no trace in the store."""
        return self._start(self._end("error"))

    def wake_up(self) -> None:
        """A background task has ended, and the agent goes on with no prompt and no hook."""
        self._append({"role": "user", "content": "<system_notification>\nA task ended.\n</system_notification>"})

    def summarise(self, keep: int = 2) -> None:
        """The context is full, so a summary takes the place of all but the last messages."""
        options = {"providerOptions": {"cursor": {"isSummary": True}}}
        summary = self._add({"role": "user", "content": f"Summary {len(self._archives)}", **options})
        early = b"".join(_field(1, blob_id) for blob_id in self._messages[2:-keep])
        self._archives.append(self._add(early + _field(4, summary)))
        self._messages[2:-keep] = [summary]
        self._save()

    async def saved(self) -> None:
        if self._last_write:
            await self._last_write

    # The hooks

    async def _submit(self, text: str, is_announced: bool) -> None:
        self._generation = str(uuid.uuid4())
        if is_announced and self._kind != "print":
            await self._fire("beforeSubmitPrompt", prompt=text, attachments=[])
        self.prompts.append(text)
        self.store.parent.mkdir(parents=True, exist_ok=True)
        sidecar = {"schemaVersion": 1, "cwd": self.workspace, "createdAtMs": round(self.created_at * 1000)}
        if not self.store.with_name("meta.json").exists():
            self.store.with_name("meta.json").write_text(json.dumps(sidecar))
        sent_at = datetime.now(UTC).strftime("%A, %b %d, %Y, %H:%M (UTC)")
        wrapped = f"<timestamp>{sent_at}</timestamp>\n<user_query>\n{text}\n</user_query>"
        self._append({"role": "user", "content": [{"type": "text", "text": wrapped}]})

    async def _end(self, *statuses: str, answer: str | None = None) -> str | None:
        if self._kind == "print":
            return None
        turn = {"generation_id": self._generation}  # the next prompt may come before these hooks have all begun
        if answer is not None:
            await self._fire("afterAgentResponse", text=answer, **turn)
        stops = []
        for status in statuses:
            stops.append(self._start(self._fire("stop", status=status, loop_count=self._loops, **turn)))
            await asyncio.wait(stops[-1:], timeout=0.2)
        for stop in asyncio.as_completed(stops):
            if followup := (await stop).get("followup_message"):
                self._loops += 1
                await self._submit(followup, self._terminal.announces_follow_ups)
                return str(followup)
        return None

    async def _fire(self, event: str, **fields: object) -> Message:
        usual = {"conversation_id": self.id, "generation_id": self._generation, "cursor_version": VERSION}
        return await self._terminal.hooks.fire(event, {**usual, "workspace_roots": [self.workspace], **fields})

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        self._tasks.append(task := asyncio.create_task(work))
        return task

    # The store

    def _add(self, content: Message | bytes) -> bytes:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self._blobs[blob_id := hashlib.sha256(data).digest()] = data
        return blob_id

    def _append(self, *messages: Message) -> None:
        self._messages += map(self._add, messages)
        self._save()

    def _save(self) -> None:
        root = b"".join(_field(1, blob_id) for blob_id in self._messages)
        if self._pending:
            options = {"cursor": {"pendingToolCallStartedAtMs": round(time.time() * 1000)}}
            root += _field(4, json.dumps(self._pending | {"providerOptions": options}).encode())
        root += b"".join(_field(13, blob_id) for blob_id in self._archives)
        meta = {"agentId": self.id, "latestRootBlobId": self._add(root).hex(), "name": self.name or "New Agent"}
        meta_row = json.dumps(meta | {"createdAt": round(self.created_at * 1000)}).encode().hex()
        blobs, self._blobs = self._blobs, {}
        self._last_write = self._start(self._write(self._last_write, self._terminal.lag, blobs, meta_row))

    async def _write(self, after: asyncio.Task[None] | None, lag: float, blobs: dict[bytes, bytes], meta: str) -> None:
        await asyncio.sleep(lag)
        if after:
            await after
        database = self._database = self._database or _create_store(self.store)
        database.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [(k.hex(), v) for k, v in blobs.items()])
        database.execute("INSERT OR REPLACE INTO meta VALUES ('0', ?)", (meta,))


def _create_store(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;"
        "CREATE TABLE IF NOT EXISTS blobs (id TEXT PRIMARY KEY, data BLOB);"
        "CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT)"
    )
    return database


def _answer(text: str, *calls: Message) -> Message:
    return {"id": "1", "role": "assistant", "content": [*[{"type": "text", "text": text}] * bool(text), *calls]}


def _field(number: int, value: bytes) -> bytes:
    """One field of a protobuf message."""
    length, rest = bytearray(), len(value)
    while rest > 0x7F:
        length.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([number << 3 | 2, *length, rest]) + value
