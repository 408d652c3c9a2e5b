"""Reads the chats of Cursor's CLI and of ACP: a `store.db` each, holding a graph of blobs."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import md5, sha256
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ToolUse
from bridge.cursor.bubbles import (
    extract_typed_prompt,
    join_block_texts,
    list_content_blocks,
    parse_sent_time,
    split_answer,
)
from bridge.cursor.database import CursorDatabase, database_stamp, find_last_write, read_once
from bridge.cursor.decoding import (
    ANYTHING,
    as_bytes,
    decode,
    encodable,
    from_uri,
    read_proto_field,
    read_proto_fields,
    record,
    salvage,
    string,
    to_epoch_seconds,
)
from bridge.cursor.heads import StoredChat
from bridge.cursor.locate import children
from bridge.cursor.tools import read_store_ending, tool_use

log = logging.getLogger(__name__)

_MESSAGE_FIELD, _PENDING_FIELD, _ARCHIVE_FIELD = 1, 4, 13  # of the root; an archive lists its messages likewise
_SUMMARY_FIELD = 4  # of an archive
_EMPTY_BLOB = sha256().hexdigest()  # the root of a chat with nothing in it
_PLACEHOLDER_NAME = "New Agent"


class StoreOutline(NamedTuple):
    """A store's metadata and the messages that its root lists. Blobs that the root does not name are old states."""

    meta: dict[str, Any]
    message_ids: Sequence[str] = ()
    pending: Sequence[bytes] = ()  # messages whose calls have not come back, and which are no blobs yet
    lacks_root: bool = False


def find_stores(agent_dir: Path) -> Iterator[Path]:
    """Yield the path of every `store.db` in one of the CLI's folders."""
    folders = [agent_dir / "chats" / name for name in children(agent_dir / "chats")] + [agent_dir / "acp-sessions"]
    for folder in folders:
        for name in children(folder):
            if "store.db" in children(folder / name):
                yield folder / name / "store.db"


def locate_stores(agent_dirs: Iterable[Path], chat_ids: Collection[str]) -> dict[str, Path]:
    """Return where the CLI keeps, or is about to make, each chat's store. Of two, the one last written wins."""
    found: dict[str, list[Path]] = {}
    for folder in (agent_dir / "chats" / name for agent_dir in agent_dirs for name in children(agent_dir / "chats")):
        for chat_id in set(children(folder)).intersection(chat_ids):
            found.setdefault(chat_id, []).append(folder / chat_id / "store.db")
    return {
        chat_id: max(stores, key=lambda store: find_last_write(database_stamp(store)))
        for chat_id, stores in found.items()
    }


def is_acp_session(agent_dirs: Iterable[Path], chat_id: str) -> bool:
    """Return whether the CLI stores that chat as an ACP session."""
    return any(chat_id in children(os.path.join(agent_dir, "acp-sessions")) for agent_dir in agent_dirs)


def index_by_md5(folders: Iterable[str]) -> dict[str, str]:
    """Map the MD5 of each project folder, which names the folder of its stores, to the project folder."""
    return {md5(folder.encode(errors="replace"), usedforsecurity=False).hexdigest(): folder for folder in folders}


def read_store_chat(path: Path, folders_by_md5: Mapping[str, str]) -> StoredChat:
    """Read a store's head and whether it is empty, without its messages."""
    stamp, outline = database_stamp(path), read_once(path, read_outline)
    head = build_store_head(path, outline.meta, folders_by_md5)
    if not head.active_at:
        head = replace(head, active_at=find_last_write(stamp) / 1e9 or None)
    return StoredChat(head, "store", path, str(stamp), is_empty=not outline.message_ids)


def build_store_head(path: Path, meta: Mapping[str, Any], folders_by_md5: Mapping[str, str]) -> ChatHead:
    """Build a chat's head from its store's metadata and the `meta.json` beside it."""
    try:
        sidecar = record(decode(path.with_name("meta.json").read_bytes(), ANYTHING))
    except OSError:
        sidecar = {}
    parent_id = string(record(meta.get("subagentInfo")).get("parentAgentId")) or None
    names = string(sidecar.get("title")).strip(), string(meta.get("name")).strip()
    return ChatHead(
        encodable(path.parent.name),
        name=next((name for name in names if name and name != _PLACEHOLDER_NAME), None),
        workspace=from_uri(sidecar.get("cwd")) or folders_by_md5.get(path.parent.parent.name),
        created_at=to_epoch_seconds(meta.get("createdAt")) or to_epoch_seconds(sidecar.get("createdAtMs")),
        active_at=to_epoch_seconds(sidecar.get("updatedAtMs")),
        is_subagent=bool(parent_id or sidecar.get("isSubagent")),
        parent_id=parent_id,
    )


def drop_copied_stores(chats: Sequence[StoredChat]) -> list[StoredChat]:
    """Of stores under one id, return the different chats. One whose messages only begin another's is a copy of it."""
    if len(chats) == 1:
        return list(chats)
    kept: list[tuple[StoredChat, Sequence[str]]] = []
    for chat in chats:
        ids = read_once(chat.path, read_outline).message_ids
        for at, (_, known) in enumerate(kept):
            if ids[: len(known)] == known[: len(ids)] or not (ids and known):
                if len(ids) > len(known):
                    kept[at] = chat, ids
                break
        else:
            kept.append((chat, ids))
    return [chat for chat, _ in kept]


def read_store_messages(path: Path) -> Iterator[bytes]:
    """Yield a store's undecoded messages in order. A missing one is empty."""
    with CursorDatabase(path) as database:
        for blob_id in read_outline(database).message_ids:
            yield read_blob(database, blob_id)


def decode_store(chat: StoredChat, messages: Iterable[bytes]) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """Yield a store's bubbles in order, each with the message that it was decoded from."""
    held: list[tuple[Bubble, dict[str, Any]]] = []  # a reply waits here for the results of its calls
    for position, raw in enumerate(messages):
        message, is_corrupted = _decode_message(raw)
        if is_corrupted:
            log.warning("Message %d of chat %s is damaged.", position + 1, chat.head.id)
        if decoded := list(_message_to_bubbles(str(position), message, is_corrupted)):
            yield from held
            held = [(bubble, message) for bubble in decoded]
        held = [(_with_results(bubble, message), source) for bubble, source in held]
    yield from held


def decode_step(bubble_id: str, messages: Sequence[bytes]) -> Bubble | None:
    """Decode the first message, with the tool results that the others hold. Return None if it says nothing."""
    bubble = next(_message_to_bubbles(bubble_id, *_decode_message(messages[0])), None)
    for raw in messages[1:]:
        if bubble and bubble.tools:
            bubble = _with_results(bubble, _decode_message(raw)[0])
    return bubble


def read_outline(database: CursorDatabase) -> StoreOutline:
    """Read a store's metadata and the ids of its messages, in one snapshot."""
    if not database.has_table("meta"):
        return StoreOutline({})
    with database.snapshot():
        rows = database.rows("SELECT value FROM meta WHERE key = '0'")
        raw = as_bytes(rows[0][0]) if rows else b""
        try:
            meta = record(decode(bytes.fromhex(raw.decode()), ANYTHING))
        except ValueError:
            meta = record(decode(raw, ANYTHING))
        root_id = string(meta.get("latestRootBlobId"))
        root = read_blob(database, root_id)
        archives = [read_blob(database, archive_id) for archive_id in _list_blob_ids(root, _ARCHIVE_FIELD)]
    lacks_root = not root and root_id not in ("", _EMPTY_BLOB)
    return StoreOutline(meta, _join_summarised([*archives, root]), read_proto_fields(root, _PENDING_FIELD), lacks_root)


def _list_blob_ids(message: bytes, field: int) -> list[str]:
    return [value.hex() for value in read_proto_fields(message, field) if len(value) == 32]


def _join_summarised(stages: Sequence[bytes]) -> list[str]:
    """Return the message ids of the archives and the root, each once.

    A summary takes the place of the early messages, which an archive keeps. Those around it can be in both.
    """
    joined: list[str] = []
    summary_id = ""
    for stage in stages:
        ids, known = _list_blob_ids(stage, _MESSAGE_FIELD), set(joined)
        after = ids.index(summary_id) + 1 if summary_id in ids else 0
        joined += [each for each in ids[:after] if each not in known]
        joined += dropwhile(known.__contains__, ids[after:])
        summary_id = read_proto_field(stage, _SUMMARY_FIELD).hex()
    return joined


def _decode_message(raw: bytes) -> tuple[dict[str, Any], bool]:
    """Return as much of a message as can be read, and whether it is damaged."""
    message = record(decode(raw, ANYTHING))
    return message or record(salvage(raw, ANYTHING)), not message


def read_blob(database: CursorDatabase, blob_id: str) -> bytes:
    """Return a blob's bytes, which are empty if it is missing."""
    rows = database.rows("SELECT data FROM blobs WHERE id = ?", (blob_id,))
    return as_bytes(rows[0][0]) if rows else b""


def _read_cursor_options(part: dict[str, Any]) -> dict[str, Any]:
    """Return what Cursor adds to a message or a block of the model's."""
    return record(record(part.get("providerOptions")).get("cursor"))


def _message_to_bubbles(message_id: str, message: dict[str, Any], is_corrupted: bool) -> Iterator[Bubble]:
    """Yield the bubble for a message, unless it is neither the user's nor the agent's."""
    blocks = list_content_blocks(message)
    if message.get("role") == "user":
        text, options = join_block_texts(blocks), _read_cursor_options(message)
        sent_at = parse_sent_time(text)
        typed = extract_typed_prompt(blocks)
        if typed is not None and not (options.get("isSummary") or options.get("loopReminder")):
            created_at = sent_at.timestamp() if sent_at else None
            yield Bubble(message_id, "user", typed, created_at=created_at, is_corrupted=is_corrupted)
    elif message.get("role") == "assistant" or (is_corrupted and "role" not in message):
        text, thinking = split_answer(blocks)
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
        model = next(
            filter(None, (string(_read_cursor_options(part).get("modelName")) for part in (message, *blocks))), None
        )
        yield Bubble(message_id, "assistant", text, thinking, tools, model=model, is_corrupted=is_corrupted)


def _with_results(bubble: Bubble, message: dict[str, Any]) -> Bubble:
    return replace(bubble, tools=tuple(_with_result(call, message) for call in bubble.tools))


def _with_result(call: ToolUse, message: dict[str, Any]) -> ToolUse:
    """Return the call with its result, if the message holds one."""
    for block in list_content_blocks(message):
        if block.get("type") == "tool-result" and string(block.get("toolCallId")) == call.call_id:
            status, text = read_store_ending(
                call.kind, block, record(_read_cursor_options(message).get("highLevelToolCallResult"))
            )
            result, error = (None, text) if status == "error" else (text, None)
            return replace(call, status=status, result=result, error=error)
    return call
