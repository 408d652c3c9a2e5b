"""What the command line shows beyond the library's messages."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from bridge.cursor.context.extras import bubbles_with_attachments, bubbles_with_diffs
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.history.folding import Fold, fold
from bridge.model import Bubble


@dataclass(slots=True)
class Overview:
    """Each name counts its uses, in order of first use."""

    message_count: int = 0
    models: Counter[str] = field(default_factory=Counter)
    attached_files: Counter[str] = field(default_factory=Counter)
    rules: Counter[str] = field(default_factory=Counter)
    tools: Counter[str] = field(default_factory=Counter)


def overview(reader: Reader, chat: StoredChat) -> Overview:
    found = Overview()

    def bubbles() -> Iterator[Bubble]:
        for bubble, files, rules in bubbles_with_attachments(reader, chat):
            found.attached_files.update(files)
            found.rules.update(rules)
            found.models.update([bubble.model] if bubble.model else [])
            found.tools.update(tool.name for tool in bubble.tools)
            yield bubble

    found.message_count = sum(1 for _ in fold(bubbles()))
    return found


def folds_with_diffs(reader: Reader, chat: StoredChat) -> Iterator[tuple[Fold, list[list[str]]]]:
    """Each message, with the diffs of each of its `tools`."""
    waiting: list[list[str]] = []

    def bubbles() -> Iterator[Bubble]:
        for bubble, diffs in bubbles_with_diffs(reader, chat):
            waiting.extend(diffs)
            yield bubble

    for folded in fold(bubbles(), chat.head.created_at):
        count = len(folded.tools)  # folding keeps the calls in order
        yield folded, waiting[:count]
        del waiting[:count]
