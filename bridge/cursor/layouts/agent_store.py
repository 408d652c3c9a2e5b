"""The chats of Cursor's CLI and of ACP: a `store.db` each, holding a graph of blobs."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.cursor import model_text, protobuf
from bridge.cursor.database import Database, database_stamp, read_once
from bridge.cursor.decoding import (
    ANYTHING,
    as_bytes,
    decode,
    encodable,
    record,
    salvage,
    seconds,
    string,
)
from bridge.cursor.locate import children
from bridge.cursor.outcomes import in_store
from bridge.cursor.stored import StoredChat
from bridge.cursor.tools import tool_use
from bridge.cursor.uris import from_uri
from bridge.model import Bubble, ChatHead, ToolUse

log = logging.getLogger(__name__)

_MESSAGE_FIELD = 1
_PLACEHOLDER_NAME = "New Agent"


def find(agent_dir: Path) -> Iterator[Path]:
    folders = [agent_dir / "chats" / name for name in children(agent_dir / "chats")] + [agent_dir / "acp-sessions"]
    for folder in folders:
        for name in children(folder):
            if "store.db" in children(folder / name):
                yield folder / name / "store.db"


def chat(path: Path, folders_by_md5: Mapping[str, str]) -> StoredChat:
    stamp = database_stamp(path)
    meta, message_ids = read_once(path, _outline)
    try:
        sidecar = record(decode(path.with_name("meta.json").read_bytes(), ANYTHING))
    except OSError:
        sidecar = {}
    parent_id = string(record(meta.get("subagentInfo")).get("parentAgentId")) or None
    names = string(sidecar.get("title")).strip(), string(meta.get("name")).strip()
    head = ChatHead(
        encodable(path.parent.name),
        name=next((name for name in names if name and name != _PLACEHOLDER_NAME), None),
        workspace=from_uri(sidecar.get("cwd")) or folders_by_md5.get(path.parent.parent.name),
        created_at=seconds(meta.get("createdAt")) or seconds(sidecar.get("createdAtMs")),
        active_at=seconds(sidecar.get("updatedAtMs")) or max(stamp[2::3], default=0) / 1e9 or None,
        is_subagent=bool(parent_id or sidecar.get("isSubagent")),
        parent_id=parent_id,
    )
    return StoredChat(head, "store", path, str(stamp), is_empty=not message_ids)


def bubbles(stored: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    with Database(stored.path) as database:
        held: list[tuple[Bubble, dict[str, Any]]] = []  # a reply waits here for the results of its calls
        for position, blob_id in enumerate(_outline(database)[1]):
            raw = _blob(database, blob_id)
            message = record(decode(raw, ANYTHING))
            is_corrupted = not message
            if is_corrupted:
                log.warning("Message %d of chat %s is damaged.", position + 1, stored.head.id)
                message = record(salvage(raw, ANYTHING))
            if said := list(_bubbles(str(position), message, is_corrupted)):
                yield from held
                held = [(bubble, message) for bubble in said]
            held = [(replace(b, tools=tuple(_answered(t, message) for t in b.tools)), source) for b, source in held]
        yield from held


def _outline(database: Database) -> tuple[dict[str, Any], list[str]]:
    """The store's description, and its messages' ids in order. Blobs that the root does not name are old states."""
    if not database.has_table("meta"):
        return {}, []
    with database.snapshot():
        rows = database.rows("SELECT value FROM meta WHERE key = '0'")
        raw = as_bytes(rows[0][0]) if rows else b""
        try:
            meta = record(decode(bytes.fromhex(raw.decode()), ANYTHING))
        except ValueError:
            meta = record(decode(raw, ANYTHING))
        root = _blob(database, string(meta.get("latestRootBlobId")))
    return meta, [value.hex() for value in protobuf.parts(root, _MESSAGE_FIELD) if len(value) == 32]


def _blob(database: Database, blob_id: str) -> bytes:
    rows = database.rows("SELECT data FROM blobs WHERE id = ?", (blob_id,))
    return as_bytes(rows[0][0]) if rows else b""


def _options(part: dict[str, Any]) -> dict[str, Any]:
    """What Cursor adds to a message or a block of the model's."""
    return record(record(part.get("providerOptions")).get("cursor"))


def _bubbles(message_id: str, message: dict[str, Any], is_corrupted: bool) -> Iterator[Bubble]:
    blocks = model_text.blocks_of(message)
    if message.get("role") == "user":
        text, options = model_text.text_of(blocks), _options(message)
        sent_at = model_text.sent_at(text)
        if not (options.get("isSummary") or options.get("loopReminder")) and (typed := model_text.prompt(text)):
            created_at = sent_at.timestamp() if sent_at else None
            yield Bubble(message_id, "user", typed, created_at=created_at, is_corrupted=is_corrupted)
    elif message.get("role") == "assistant" or (is_corrupted and "role" not in message):
        text, thinking = model_text.answer(blocks)
        tools = tuple(
            tool_use(
                string(block.get("toolCallId")),
                string(block.get("toolName")) or "unknown",
                record(block.get("args") or block.get("input")),
                "running",
                None,
            )
            for block in blocks
            if block.get("type") == "tool-call"
        )
        model = next(filter(None, (string(_options(part).get("modelName")) for part in (message, *blocks))), None)
        yield Bubble(message_id, "assistant", text, thinking, tools, model=model, is_corrupted=is_corrupted)


def _answered(call: ToolUse, message: dict[str, Any]) -> ToolUse:
    for block in model_text.blocks_of(message):
        if block.get("type") == "tool-result" and string(block.get("toolCallId")) == call.call_id:
            status, text = in_store(call.kind, block, record(_options(message).get("highLevelToolCallResult")))
            result, error = (None, text) if status == "error" else (text, None)
            return replace(call, status=status, result=result, error=error)
    return call
