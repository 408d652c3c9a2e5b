"""An index of every chat's edits by the file's name, so that a blame reads no chat that has not changed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from zlib import crc32

import msgspec

from bridge.cursor.context.edits import StoredEdit, list_edits
from bridge.cursor.heads import StoredChat
from bridge.history.cache import IndexingPass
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

    def find_edits(self, path: str) -> Iterator[tuple[str, list[ChatEdit]]]:
        """Yield each chat's id with its edits to files of that name, in any folder. A few may be to other files."""
        chat_ids = {state.number: chat_id for chat_id, state in self.states.items()}
        for block_id, content in list(self._blocks_where(f"id & {_PLACE_MASK} = ?", _hash_name(path))):
            if chat_id := chat_ids.get(block_id >> BLOCK_BITS):
                yield chat_id, _EDITS.decode(content)

    def read_prompt(self, chat_id: str, edit: ChatEdit) -> str | None:
        """Return the prompt that led to an edit, or None if the chat has none before it."""
        if edit.prompt_index is None:
            return None
        return self._block(self.states[chat_id].number << BLOCK_BITS | _PROMPT_BIT | edit.prompt_index).decode()

    def _word_budget(self, stamp: str) -> float:
        return _ROWS_COMPARED

    def _to_blocks(self, chat: StoredChat, reading: IndexingPass) -> Blocks:
        by_name: dict[int, list[ChatEdit]] = defaultdict(list)
        prompts: dict[int, bytes] = {}
        prompt_index, prompt, latest = None, b"", 0.0
        for index, message in enumerate(reading.messages()):
            if message.role == "user" and not message.lead.is_injected:
                prompt_index, prompt = index, message.content.encode(errors="replace")
            for bubble in message.calls:
                made_at = bubble.created_at or message.created_at
                for edit in list_edits(bubble, reading.stored_call(bubble)):
                    latest = max(latest, made_at or chat.head.created_at or 0)
                    by_name[_hash_name(edit.path)].append(ChatEdit(edit, index, prompt_index, made_at, latest))
                    if prompt_index is not None:
                        prompts[_PROMPT_BIT | prompt_index] = prompt
        return [*prompts.items(), *((place, msgspec.msgpack.encode(edits)) for place, edits in by_name.items())]


def _hash_name(path: str) -> int:
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", path)[-1]).lower()
    return crc32(name.encode(errors="replace")) & (_PROMPT_BIT - 1)
