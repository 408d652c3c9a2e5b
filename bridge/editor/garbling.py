"""Undoes what Windows PowerShell does to a hook's input: it reads Cursor's UTF-8 file in the ANSI code page."""

import glob
import json
import os
import re

ANSI = "mbcs"
PAYLOAD_FILES = "cursor-hook-payload-*.json"
MOST_FILES = 20  # the newest; Cursor may leave old ones behind
# Garbling eats at most the one ASCII character that follows other text, so these fields come through whole.
_PLAIN_FIELD = re.compile(
    rb'"(conversation_id|generation_id|hook_event_name|status|loop_count|composer_mode|cursor_version'
    rb'|parent_conversation_id|tool_use_id)"\s*:\s*("[\w.-]*"|\d+)'
)


def restore(event: bytes) -> bytes:
    """The event as Cursor wrote it, or else as much of it as is valid JSON."""
    for candidate in (_find_original(event), _reverse(event), event):
        if candidate and _is_json(candidate):
            return candidate
    return b"{%b}" % b",".join(b'"%b":%b' % field for field in _PLAIN_FIELD.findall(event))


def _find_original(event: bytes) -> bytes | None:
    """Of the files that Cursor has written for this event of this turn, the one that is most like it."""
    fields, words = _PLAIN_FIELD.findall(event), _list_words(event)
    pattern = os.path.join(glob.escape(os.environ.get("TEMP", "")), PAYLOAD_FILES)
    originals = []
    for path in sorted(glob.glob(pattern), key=_find_age)[:MOST_FILES]:
        try:
            with open(path, "rb") as file:
                original = file.read().decode("utf-8-sig").encode()
        except (OSError, ValueError):
            continue  # another hook's, which is being written or removed
        if fields and _PLAIN_FIELD.findall(original) == fields:
            originals.append(original)
    return min(originals, key=lambda original: len(_list_words(original) ^ words), default=None)


def _reverse(event: bytes) -> bytes | None:
    """A Western code page loses nothing. Text that was never garbled does not come out as UTF-8, or not unharmed."""
    try:
        return event.decode().encode(ANSI).decode().encode()
    except UnicodeError:
        return None


def _list_words(event: bytes) -> set[bytes]:
    return set(re.findall(rb"\w+", event))


def _find_age(path: str) -> float:
    try:
        return -os.path.getmtime(path)
    except OSError:
        return 0


def _is_json(event: bytes) -> bool:
    try:
        json.loads(event.decode(errors="replace"))
    except ValueError:
        return False
    return True
