"""What `find` keeps of a chat: its title, prompts, prose, files and commands, in blocks of one kind each."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

import msgspec

from bridge.base.model import ChatHead, ToolUse
from bridge.cursor.uris import in_workspace
from bridge.history.folding import Fold
from bridge.history.index import BLOCK_BITS, Blocks

KIND_SHIFT = BLOCK_BITS - 3  # a block's id has its kind above this bit
_BLOCK_CHARACTERS = 8000  # an excerpt costs the scan of a few blocks, however long the chat

Passage = tuple[int, int | None, str]  # a turn's number, a message's index, and text from that message
PASSAGES = msgspec.msgpack.Decoder(list[Passage])


class PassageKind(IntEnum):
    """Where in a chat a passage comes from, which decides its weight."""

    TITLE = 0
    OPENING = 1  # the first prompt, which says what the chat is for
    PROMPT = 2
    PROSE = 3
    CHANGE = 4
    FILE = 5
    COMMAND = 6


def kind_of_block(block_id: int) -> int:
    """Return the `PassageKind` that a block's id holds."""
    return block_id >> KIND_SHIFT & 7


def to_blocks(head: ChatHead, messages: Iterable[Fold], scrub: Callable[[str], str]) -> Blocks:
    """Return a chat's passages as blocks for the index. `scrub` is given each text whole, before any is cut."""
    blocks: Blocks = []
    counts: dict[PassageKind, int] = defaultdict(int)
    waiting: dict[PassageKind, list[Passage]] = defaultdict(list)
    sizes: dict[PassageKind, int] = defaultdict(int)

    def close(kind: PassageKind) -> None:
        blocks.append((kind << KIND_SHIFT | counts[kind], msgspec.msgpack.encode(waiting.pop(kind))))
        counts[kind] += 1
        sizes[kind] = 0

    for kind, turn, message_index, text in _indexed_texts(head, messages):
        for piece in _split_long_text(unicodedata.normalize("NFC", scrub(text))):
            waiting[kind].append((turn, message_index, piece))
            sizes[kind] += len(piece)
            if sizes[kind] >= _BLOCK_CHARACTERS:
                close(kind)
    for kind in list(waiting):
        close(kind)
    return blocks


def _indexed_texts(head: ChatHead, messages: Iterable[Fold]) -> Iterator[tuple[PassageKind, int, int | None, str]]:
    """Yield each text to index, after its kind, its turn and its message's index."""
    if head.name:
        yield PassageKind.TITLE, 1, None, head.name  # Cursor names a chat after its first turn
    turn, seen = 0, set[tuple[PassageKind, str]]()
    for index, message in enumerate(messages):
        lead = message.lead
        if message.has_prose and (lead.text or lead.error):
            kind = PassageKind.PROSE
            if lead.role == "user" and not lead.is_injected:
                turn += 1
                kind = PassageKind.OPENING if turn == 1 else PassageKind.PROMPT
            yield kind, turn, index, message.content
        for tool in message.tools:
            kind = _kind_of_call(tool)
            for subject in (tool.subject,) if kind is PassageKind.COMMAND else tool.files:
                if (kind, subject) not in seen:
                    seen.add((kind, subject))
                    text = subject if kind is PassageKind.COMMAND else in_workspace(subject, head.workspace)
                    yield kind, turn, index, _strip_workspace(text, head.workspace)


def _kind_of_call(tool: ToolUse) -> PassageKind:
    if tool.kind == "shell":
        return PassageKind.COMMAND
    has_changed = tool.kind in ("edit", "delete") and tool.status not in ("error", "cancelled")
    return PassageKind.CHANGE if has_changed else PassageKind.FILE


def _strip_workspace(text: str, workspace: str | None) -> str:
    """Make paths relative to the project's folder, whose own name would otherwise match in every chat."""
    if not workspace or len(workspace) < 2:
        return text
    return text.replace(workspace + ("\\" if "\\" in workspace else "/"), "")


def _split_long_text(text: str) -> Iterator[str]:
    """Cut a text into pieces that fit a block: between lines where it can, and otherwise between words."""
    start = 0
    while len(text) - start > _BLOCK_CHARACTERS:
        middle, end = start + _BLOCK_CHARACTERS // 2, start + _BLOCK_CHARACTERS
        breaks = (text.rfind(separator, middle, end) for separator in "\n 。,")
        cut = next((at + 1 for at in breaks if at >= 0), end)
        yield text[start:cut]
        start = cut
    if text:
        yield text[start:]
