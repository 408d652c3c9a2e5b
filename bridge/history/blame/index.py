"""An index of every chat's edits by the file's name, so that a blame reads no chat that has not changed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

import msgspec

from bridge.base.model import Bubble
from bridge.cursor.context.edits import StoredEdit, read_edits
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.history.folding import Fold
from bridge.history.index import BLOCK_BITS, Blocks, ChatIndex

# A block's place in its chat is the hash of a file's name, or this bit and a prompt's message index.
_PROMPT_BIT = 1 << (BLOCK_BITS - 1)
_PLACE_MASK = (1 << BLOCK_BITS) - 1
_ROWS_COMPARED = 1000  # by each refresh, in chats whose root is unchanged


class ChatEdit(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """An edit, and where its chat has it."""

    stored: StoredEdit
    message_index: int
    prompt_index: int | None  # of the message that began its turn
    made_at: float | None
    sort_time: float  # never earlier than that of the chat's previous edit, as recorded times can be


_EDITS = msgspec.msgpack.Decoder(list[ChatEdit])


class EditIndex(ChatIndex):
    """Each chat's edits, grouped by file name, and the prompts that led to them."""

    schema = f"CREATE INDEX IF NOT EXISTS places ON blocks (id & {_PLACE_MASK});"

    def __init__(self, path: Path | None, reader: Reader) -> None:
        super().__init__(path)
        self._reader = reader

    def find_edits(self, path: str) -> Iterator[tuple[str, list[ChatEdit]]]:
        """Yield each chat's id with its edits to files of that name, in any folder. A few may be to other files."""
        chat_ids = {state.number: chat_id for chat_id, state in self.states.items()}
        sql = f"SELECT id FROM blocks WHERE id & {_PLACE_MASK} = ?"
        for (block_id,) in self._db.execute(sql, (_hash_name(path),)).fetchall():
            if chat_id := chat_ids.get(block_id >> BLOCK_BITS):
                yield chat_id, _EDITS.decode(self._block(block_id))

    def read_prompt(self, chat_id: str, edit: ChatEdit) -> str | None:
        """Return the prompt that led to an edit, or None if the chat has none before it."""
        if edit.prompt_index is None:
            return None
        return self._block(self.states[chat_id].number << BLOCK_BITS | _PROMPT_BIT | edit.prompt_index).decode()

    def _word_budget(self, stamp: str) -> float:
        return _ROWS_COMPARED

    def _to_blocks(self, chat: StoredChat, messages: Iterator[Fold]) -> Blocks:
        bubbles: list[Bubble] = []
        origins: list[tuple[int, int | None, float | None]] = []
        prompts: dict[int, bytes] = {}
        prompt_index, prompt = None, ""
        for index, message in enumerate(messages):
            if message.role == "user" and not message.lead.is_injected:
                prompt_index, prompt = index, message.content
            for bubble in message.calls:
                if any(tool.kind == "edit" for tool in bubble.tools):
                    bubbles.append(bubble)
                    origins.append((index, prompt_index, bubble.created_at or message.created_at))
                    if prompt_index is not None and _PROMPT_BIT | prompt_index not in prompts:
                        prompts[_PROMPT_BIT | prompt_index] = prompt.encode(errors="replace")

        by_name: dict[int, list[ChatEdit]] = defaultdict(list)
        latest = 0.0
        for edits, (index, prompt_index, made_at) in zip(read_edits(self._reader, chat, bubbles), origins, strict=True):
            latest = max(latest, made_at or chat.head.created_at or 0)
            for edit in edits:
                by_name[_hash_name(edit.path)].append(ChatEdit(edit, index, prompt_index, made_at, latest))
        return [*prompts.items(), *((place, msgspec.msgpack.encode(edits)) for place, edits in by_name.items())]


def _hash_name(path: str) -> int:
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", path)[-1]).lower()
    return crc32(name.encode(errors="replace")) & (_PROMPT_BIT - 1)
