"""An index of every chat's edits by the file's name, so that a blame reads no chat that has not changed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import msgspec

from bridge.base.model import ToolUse
from bridge.cursor.bubbles import join_block_texts, list_content_blocks
from bridge.cursor.context.edits import StoredEdit, list_edits
from bridge.cursor.decoding import encodable, in_workspace, record
from bridge.cursor.heads import StoredChat, began
from bridge.history.cache import IndexingPass
from bridge.history.index import BLOCK_BITS, Blocks, ChatIndex

# A block's place in its chat is the hash of a file's name, or this bit and a prompt's message index.
_PROMPT_BIT = 1 << (BLOCK_BITS - 1)
_PLACE_MASK = (1 << BLOCK_BITS) - 1


class ChatEdit(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """An edit, and where its chat has it."""

    stored: StoredEdit
    message_index: int
    prompt_index: int | None  # of the message that began its turn
    made_at: float | None
    sort_time: float  # never earlier than that of the chat's previous edit, as recorded times can be
    has_seen_file: bool  # the chat had looked at the file, which it had not itself written whole in this turn


class StoredPrompt(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The prompt that began a turn with edits."""

    id: str
    text: str


_WORD = re.compile(r"[^\s'\"`;|&<>()=,:@]+")
_MENTION = re.compile(r"@(\S*[\w/])")
_ATTACHED_PATH = re.compile(r'<\w+ path="([^"\n]+)"')
_PROMPT = msgspec.msgpack.Decoder(StoredPrompt)
_EDITS = msgspec.msgpack.Decoder(list[ChatEdit])


class EditIndex(ChatIndex):
    """Each chat's edits, grouped by file name, and the prompts that led to them."""

    schema = f"CREATE INDEX IF NOT EXISTS places ON blocks (id & {_PLACE_MASK});"
    min_rows = 1000

    def find_edits(self, path: str) -> Iterator[tuple[str, list[ChatEdit]]]:
        """Yield each chat's id with its edits to files of that name, in any folder. A few may be to other files."""
        chat_ids = {state.number: chat_id for chat_id, state in self.states.items()}
        for block_id, content in list(self._blocks_where(f"id & {_PLACE_MASK} = ?", _hash_name(path))):
            if chat_id := chat_ids.get(block_id >> BLOCK_BITS):
                yield chat_id, _EDITS.decode(content)

    def read_prompt(self, chat_id: str, edit: ChatEdit) -> StoredPrompt | None:
        """Return the prompt that led to an edit, or None if the chat has none before it."""
        if edit.prompt_index is None:
            return None
        return _PROMPT.decode(self._block(self.states[chat_id].number << BLOCK_BITS | _PROMPT_BIT | edit.prompt_index))

    def _to_blocks(self, chat: StoredChat, reading: IndexingPass) -> Blocks:
        by_name: dict[int, list[ChatEdit]] = defaultdict(list)
        prompts: dict[int, bytes] = {}
        prompt_index, prompt, latest = None, b"", 0.0
        seen = _SeenFiles(chat.head.workspace)
        for index, message in enumerate(reading.messages()):
            if message.role == "user" and not message.lead.is_injected:
                prompt_index = index
                prompt = msgspec.msgpack.encode(StoredPrompt(message.lead.id, encodable(message.content)))
                latest = max(latest, message.created_at or 0)  # a transcript has times only for its prompts
                seen.begin_turn(message.content, _list_attached(reading.stored_prompt(message.lead)))
            for bubble in message.calls:
                made_at = bubble.created_at or message.created_at
                seen.add_calls(bubble.tools)
                for edit in list_edits(bubble, reading.stored_call(bubble)):
                    latest = max(latest, made_at or began(chat.head) or 0)
                    found = ChatEdit(edit, index, prompt_index, made_at, latest, seen.add_edit(edit))
                    by_name[_hash_name(edit.path)].append(found)
                    if prompt_index is not None:
                        prompts[_PROMPT_BIT | prompt_index] = prompt
        return [*prompts.items(), *((place, msgspec.msgpack.encode(edits)) for place, edits in by_name.items())]


class _SeenFiles:
    """The files that a chat has looked at so far: the only sign, in a transcript, that a written file was there."""

    def __init__(self, workspace: str | None) -> None:
        self._workspace = workspace
        self._seen: set[str] = set()  # paths, or their ends
        self._written: set[str] = set()  # in this turn, with every line accounted for

    def begin_turn(self, prompt: str, attached: Iterable[str]) -> None:
        """Take in a prompt, which may mention files, and the files that were sent with it."""
        self._written.clear()
        self._add(_MENTION.findall(prompt))
        self._add(in_workspace(file, self._workspace) for file in attached)

    def add_calls(self, tools: Iterable[ToolUse]) -> None:
        """Take in the files that calls read, and the words of commands."""
        for tool in tools:
            if tool.kind == "shell":
                self._add(_WORD.findall(tool.subject))
            elif tool.kind not in ("edit", "delete") and tool.status != "error":
                self._add(in_workspace(file, self._workspace) for file in tool.files)

    def add_edit(self, edit: StoredEdit) -> bool:
        """Take in an edit, and return whether the chat may have copied into it lines that it found in the file."""
        path = in_workspace(edit.path, self._workspace).replace("\\", "/")
        ends = (path[found.end() :] for found in re.finditer("^|/", path))
        has_seen = path not in self._written and any(end in self._seen for end in ends)
        if not edit.is_whole:
            self._seen.add(path)
        elif not has_seen:
            self._written.add(path)
        return has_seen

    def _add(self, paths: Iterable[str]) -> None:
        self._seen.update(path.replace("\\", "/").removeprefix("./") for path in paths)


def _list_attached(stored_prompt: dict[str, Any]) -> list[str]:
    """Return the files that Cursor sent with a prompt of a transcript or of its CLI."""
    blocks = list_content_blocks(record(stored_prompt.get("message")) or stored_prompt)
    attached = join_block_texts(blocks).partition("<attached_files>")[2].rpartition("</attached_files>")[0]
    return _ATTACHED_PATH.findall(attached)


def _hash_name(path: str) -> int:
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", path)[-1]).lower()
    return crc32(name.encode(errors="replace")) & (_PROMPT_BIT - 1)
