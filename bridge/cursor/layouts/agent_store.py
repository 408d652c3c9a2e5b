"""The chats of Cursor's CLI and of ACP: a `store.db` each, holding a graph of blobs."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.cursor import model_text
from bridge.cursor.database import Database, as_bytes, database_stamp, read_once
from bridge.cursor.decoding import ANYTHING, decode, encodable, first_string, record, records, salvage, seconds, string
from bridge.cursor.locate import children
from bridge.cursor.stored import StoredChat
from bridge.cursor.tools import output_text, tool_use
from bridge.cursor.uris import from_uri
from bridge.model import Bubble, ChatHead, ToolUse

log = logging.getLogger(__name__)

_MESSAGE_FIELD = 1
_FIXED_WIDTHS = {1: 8, 5: 4}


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
    head = ChatHead(
        encodable(path.parent.name),
        name=string(sidecar.get("title")).strip() or string(meta.get("name")).strip() or None,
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
            if message.get("role") != "tool":
                yield from held
                held = [(bubble, message) for bubble in _bubbles(str(position), message, is_corrupted)]
            results = {string(b.get("toolCallId")): b for b in _blocks(message) if b.get("type") == "tool-result"}
            held = [(replace(b, tools=tuple(_answered(t, results) for t in b.tools)), source) for b, source in held]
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
    return meta, [value.hex() for number, value in _fields(root) if number == _MESSAGE_FIELD and len(value) == 32]


def _blob(database: Database, blob_id: str) -> bytes:
    rows = database.rows("SELECT data FROM blobs WHERE id = ?", (blob_id,))
    return as_bytes(rows[0][0]) if rows else b""


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The length-delimited fields of a protobuf message, as far as it is sound."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        wire_type = tag & 7
        if wire_type == 0:
            _, at = _varint(message, at)
        elif wire_type == 2:
            length, at = _varint(message, at)
            yield tag >> 3, message[at : at + length]
            at += length
        else:
            at += _FIXED_WIDTHS.get(wire_type, len(message))


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, len(message)


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else records(content)


def _model(part: dict[str, Any]) -> str:
    return string(record(record(part.get("providerOptions")).get("cursor")).get("modelName"))


def _bubbles(message_id: str, message: dict[str, Any], is_corrupted: bool) -> Iterator[Bubble]:
    blocks = _blocks(message)
    text = "\n\n".join(string(block.get("text")) for block in blocks if block.get("type") == "text")
    if message.get("role") == "user":
        sent_at = model_text.sent_at(text)
        if typed := model_text.prompt(text):
            created_at = sent_at.timestamp() if sent_at else None
            yield Bubble(message_id, "user", typed, created_at=created_at, is_corrupted=is_corrupted)
    elif message.get("role") == "assistant" or (is_corrupted and "role" not in message):
        thinking = "\n\n".join(string(block.get("text")) for block in blocks if block.get("type") == "reasoning")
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
        model = next(filter(None, map(_model, [message, *blocks])), None)
        yield Bubble(message_id, "assistant", text, thinking.strip(), tools, model=model, is_corrupted=is_corrupted)


def _answered(call: ToolUse, results: Mapping[str, dict[str, Any]]) -> ToolUse:
    block = results.get(call.call_id)
    if block is None:
        return call
    stored = block.get("result", block.get("output"))
    output = first_string(record(stored), ("value",)) or output_text(stored, record(stored))
    if block.get("isError"):
        return replace(call, status="error", error=output)
    return replace(call, status="completed", result=output)
