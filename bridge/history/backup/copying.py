"""Copies one chat's rows to the backup, keeping whatever Cursor's copy has lost through damage."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from bridge.cursor.backup import (
    ORDER_DECODER,
    ORDER_PREFIX,
    RECORD_PREFIX,
    BackedUpChat,
    fill_records,
    find_droppable,
    is_lesser_source,
    merge_orders,
)
from bridge.cursor.database import CursorDatabase
from bridge.cursor.decoding import as_text, decode, is_json, recover
from bridge.cursor.heads import StoredChat, last_active
from bridge.cursor.reader import Reader, decode_records, iter_bubble_rows, read_best_order, read_cursors_records
from bridge.cursor.roots import BUBBLE_PREFIX, CHUNK_PREFIX, ROOT_PREFIX, BubbleOrder
from bridge.history.backup.store import ChatRows

# The rows that give a chat's context, each under `<prefix><chat id>:`.
_CONTEXT_PREFIXES = (CHUNK_PREFIX, "checkpointId:", "messageRequestContext:", "codeBlockDiff:")
_CONTENT_PREFIX = b"composer.content."
_CONTENT_KEY = re.compile(re.escape(_CONTENT_PREFIX) + rb"[\w-]+")
_UNSAVED_FIELDS = ("conversationState", "text", "richText")  # of a root: the model's own state, and an unsent draft
_FIELDS_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


class CopiedChat(NamedTuple):
    """What the backup has of a chat after a copy."""

    size: int  # in bubbles
    is_fuller: bool = False  # than Cursor's copy
    is_refused: bool = False  # nothing of Cursor's copy was taken
    is_older: bool = False  # Cursor's copy is, so it only filled gaps
    has_diverged: bool = False  # Cursor's copy lacks turns of the saved one, and the two cannot be merged


def copy_chat(reader: Reader, chat: StoredChat, saved: BackedUpChat | None, rows: ChatRows) -> CopiedChat:
    """Bring a chat's rows up to date with Cursor's, keeping what an older or a lesser copy lacks."""
    if chat.source != "editor":
        return _copy_records(chat, saved, rows)
    assert reader.database is not None
    order = read_best_order(reader.database, chat.head.id)
    if saved and saved.source == "transcript":
        saved_prompts = _count_prompts(saved.as_deleted(), _read_saved_records(rows))
        if sum(slot.role == "user" for slot in order.slots) < saved_prompts.total():
            return CopiedChat(saved.size, is_fuller=True, is_refused=True, has_diverged=True)
    elif saved:
        is_older = last_active(chat.head) < last_active(saved.head) and not order.is_partial
        is_smaller = len(order.slots) < saved.size
        if saved.source == "editor" and is_older:
            size = _add_older_rows(reader.database, chat.head.id, order, rows)
            return CopiedChat(size, is_fuller=is_smaller, is_older=True)
        if saved.source != "editor" and is_smaller:  # the rows of two layouts cannot be merged
            return CopiedChat(saved.size, is_fuller=True, is_refused=True)
    is_later = saved is None or last_active(chat.head) > last_active(saved.head)
    rows.remove(rows.list_keys(RECORD_PREFIX))
    return _copy_editor_chat(reader.database, chat.head.id, order, rows, is_later)


def _copy_editor_chat(
    database: CursorDatabase, chat_id: str, order: BubbleOrder, rows: ChatRows, is_later: bool
) -> CopiedChat:
    """Merge a chat of the global database into its saved rows. `is_later` says that it has been active since."""
    prefix = f"{BUBBLE_PREFIX}{chat_id}:"
    present: set[str] = set()
    content_keys: set[str] = set()

    def put(key: str, raw: bytes) -> None:
        rows.put(key, raw, is_json)
        if _CONTENT_PREFIX in raw:
            content_keys.update(map(as_text, _CONTENT_KEY.findall(raw)))

    for slot, raw in iter_bubble_rows(database, chat_id, order):
        if raw:
            put(prefix + slot.id, raw)
            present.add(slot.id)
    for kind in _CONTEXT_PREFIXES:
        for key in (f"{kind}{chat_id}:{name}" for name in database.names(f"{kind}{chat_id}:")):
            if raw := database.value(key):
                put(key, raw)
    root = database.value(ROOT_PREFIX + chat_id)
    if root and (ROOT_PREFIX + chat_id not in rows or is_json(root)):
        rows.put(ROOT_PREFIX + chat_id, _without_secrets(root))
    _copy_contents(database, sorted(content_keys), rows)

    old = decode(rows.get(ORDER_PREFIX + chat_id) or b"", ORDER_DECODER) or []
    merged = merge_orders(old, order.slots, find_droppable(database, chat_id, order, old) if is_later else ())
    slots = [slot for slot in merged if prefix + slot.id in rows]
    rows.remove({prefix + slot.id for slot in old} - {prefix + slot.id for slot in slots})
    rows.put(ORDER_PREFIX + chat_id, msgspec.json.encode(slots))
    return CopiedChat(len(slots), is_fuller=any(slot.id not in present for slot in slots))


def _add_older_rows(database: CursorDatabase, chat_id: str, order: BubbleOrder, rows: ChatRows) -> int:
    """Save from an older copy of a chat only what the backup lacks, and return the chat's size."""
    prefix = f"{BUBBLE_PREFIX}{chat_id}:"
    saved = decode(rows.get(ORDER_PREFIX + chat_id) or b"", ORDER_DECODER) or []
    merged = merge_orders(order.slots, saved, droppable={slot.id for slot in order.slots})
    for slot, raw in iter_bubble_rows(database, chat_id, msgspec.structs.replace(order, slots=merged)):
        if raw and not is_json(rows.get(prefix + slot.id) or b""):
            rows.put(prefix + slot.id, raw)
        _copy_contents(database, map(as_text, _CONTENT_KEY.findall(rows.get(prefix + slot.id) or b"")), rows)
    slots = [slot for slot in merged if prefix + slot.id in rows]
    rows.put(ORDER_PREFIX + chat_id, msgspec.json.encode(slots))
    return len(slots)


def _copy_contents(database: CursorDatabase, keys: Iterable[str], rows: ChatRows) -> None:
    """Save files' texts. A key is the hash of its text, so a saved one never needs replacing."""
    for key in keys:
        if rows.get(key) is None and (raw := database.value(key)):
            rows.put(key, raw)


def _copy_records(chat: StoredChat, saved: BackedUpChat | None, rows: ChatRows) -> CopiedChat:
    """Copy a chat that is kept outside the global database. It is refused if the copy would then lose turns."""
    is_fuller = False
    if saved:
        is_fuller = _count_sound_bubbles(chat, read_cursors_records(chat)) < saved.size
        if is_lesser_source(chat.source, saved.source) or (is_fuller and not saved.has_layout_of(chat)):
            return CopiedChat(saved.size, is_fuller=True, is_refused=True)
        is_shorter = is_fuller and _count_sound_bubbles(chat, _read_filled_records(chat, saved, rows)) < saved.size
        if is_shorter or _lacks_saved_prompts(chat, saved, rows):
            return CopiedChat(saved.size, is_fuller=True, is_refused=True, has_diverged=True)
    records = _read_filled_records(chat, saved, rows)
    unused = set(rows.list_keys())

    def save_each() -> Iterator[bytes]:
        for number, raw in enumerate(records):
            key = f"{RECORD_PREFIX}{chat.head.id}:{number:09}"
            rows.put(key, _without_secrets(raw) if chat.source == "workspace" else raw)
            unused.discard(key)
            yield raw

    size = _count_sound_bubbles(chat, save_each())
    rows.remove(unused)
    return CopiedChat(size, is_fuller)


def _read_filled_records(chat: StoredChat, saved: BackedUpChat | None, rows: ChatRows) -> Iterator[bytes]:
    saved_records = _read_saved_records(rows) if saved and saved.has_layout_of(chat) else ()
    return fill_records(read_cursors_records(chat), saved_records)


def _read_saved_records(rows: ChatRows) -> Iterator[bytes]:
    return (rows.get(key) or b"" for key in sorted(rows.list_keys(RECORD_PREFIX)))


def _lacks_saved_prompts(chat: StoredChat, saved: BackedUpChat, rows: ChatRows) -> bool:
    """Return whether Cursor's copy has gone on without a prompt that is saved, however long it has grown since."""
    if not saved.has_layout_of(chat):
        return False
    kept = _count_prompts(chat, _read_filled_records(chat, saved, rows))
    return bool(_count_prompts(chat, _read_saved_records(rows)) - kept)


def _count_prompts(chat: StoredChat, records: Iterable[bytes]) -> Counter[str]:
    """Count the sound prompts among a chat's parts, by their text."""
    bubbles = (bubble for bubble, _ in decode_records(chat, records))
    return Counter(bubble.text for bubble in bubbles if bubble.role == "user" and not bubble.is_corrupted)


def _count_sound_bubbles(chat: StoredChat, records: Iterable[bytes]) -> int:
    return sum(not bubble.is_corrupted for bubble, _ in decode_records(chat, records))


def _without_secrets(root: bytes) -> bytes:
    """Return a chat's root without its encryption keys, and without what no reader needs."""
    fields = decode(root, _FIELDS_DECODER) or recover(root)
    kept = {
        name: value
        for name, value in fields.items()
        if name not in _UNSAVED_FIELDS and not name.endswith("EncryptionKey")
    }
    return msgspec.json.encode(kept)
