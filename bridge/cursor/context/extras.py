"""The little of a chat's context that `show` and `list` need, without reconstructing all of it."""

from collections.abc import Iterator

from bridge.cursor.context.attached import read_context
from bridge.cursor.context.changes import code_changes
from bridge.cursor.decoding import ANYTHING, decode, record
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.model import Bubble


def bubbles_with_diffs(reader: Reader, chat: StoredChat) -> Iterator[tuple[Bubble, list[list[str]]]]:
    """With the unified diffs of each of its tool calls."""
    lookup = reader.database.value if reader.database else lambda key: None
    for bubble, stored in reader.raw_bubbles(chat):
        call = record(stored.get("toolFormerData"))
        changes = (code_changes(tool, call, lookup, chat.head.workspace) for tool in bubble.tools)
        yield bubble, [[change.diff for change in made if change.diff] for made in changes]


def bubbles_with_attachments(reader: Reader, chat: StoredChat) -> Iterator[tuple[Bubble, list[str], list[str]]]:
    """With the paths of the files, then of the rules, that were sent with it."""
    for bubble, stored in reader.raw_bubbles(chat):
        if bubble.role != "user":
            yield bubble, [], []
            continue
        request = reader.database and reader.database.value(f"messageRequestContext:{chat.head.id}:{bubble.id}")
        context, _, _ = read_context([stored, record(decode(request or b"", ANYTHING))])
        yield bubble, [file.path for file in context.files], context.rules
