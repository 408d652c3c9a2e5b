"""The index of `search`: a copy of every message's content, a small part of what Cursor stores.

Any substring must be found, so it is scanned rather than looked up.
"""

from collections.abc import Iterator

import msgspec

from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.history.folding import Fold
from bridge.history.freshness import has_same_rows
from bridge.history.index import BLOCK_BITS, Blocks, ChatIndex, DamageError
from bridge.history.matching import fold_case

SHOWN_ROWS = 2000  # compared whole, in the chats whose matches come first
_SEGMENT_CHARACTERS = 64_000
_CONTENTS = 1 << BLOCK_BITS - 1  # a segment's text is this far after the folded form that is scanned
_END = b"\xff"  # follows a chat's last segment, so that a lost one is missed; no text has this byte
_SEGMENT = msgspec.msgpack.Decoder(tuple[int, list[str]])


class TextIndex(ChatIndex):
    """Every message's content, in segments that are scanned for a substring."""

    _rows_compared = 0

    def _to_blocks(self, chat: StoredChat, messages: Iterator[Fold]) -> Blocks:
        blocks: Blocks = []
        for place, (first, segment) in enumerate(_segments(messages)):
            blocks.append((place, fold_case("\n".join(segment)).encode()))
            blocks.append((_CONTENTS + place, msgspec.msgpack.encode((first, segment))))
        return [*blocks, (len(blocks) // 2, _END)]

    def candidates(self, chat_id: str, needle: str) -> Iterator[tuple[int, str]]:
        """Yield the index and content of some of a chat's messages, among them all that hold `needle`."""
        first, wanted = self.states[chat_id].number << BLOCK_BITS, needle.encode(errors="surrogatepass")
        for expected_id, (block_id, folded) in enumerate(self._blocks(first, first + _CONTENTS), first):
            if block_id != expected_id:
                break
            if folded == _END:
                return
            if wanted in folded:
                start, contents = _SEGMENT.decode(self._block(block_id + _CONTENTS))
                yield from enumerate(contents, start)
        raise DamageError("a block is missing")

    def is_stale(self, reader: Reader, chat: StoredChat, stamp: str) -> bool:
        """Return whether a chat that is about to be shown has changed. Only the first few are compared row by row."""
        state = self.states[chat.head.id]
        if chat.source != "editor":
            return state.stamp != chat.stamp
        if self._rows_compared >= SHOWN_ROWS or (state.stamp, state.checked) == (chat.stamp, stamp):
            return False
        self._rows_compared += state.size
        return not has_same_rows(reader, chat, state)


def _segments(messages: Iterator[Fold]) -> Iterator[tuple[int, list[str]]]:
    """Group messages' contents into segments, each with the index of its first message."""
    first, segment, size = 0, [], 0
    for message in messages:
        segment.append(message.content)
        size += len(segment[-1])
        if size >= _SEGMENT_CHARACTERS:
            yield first, segment
            first, segment, size = first + len(segment), [], 0
    if segment:
        yield first, segment
