"""Lets a caller watch a long export, and stop it."""

from collections.abc import Callable
from typing import Literal

from bridge.cursor.context.types import FullMessage
from bridge.history.export.options import ExportOptions
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.full_chat import FullChat

Stage = Literal["reading", "writing"]
# Called with how many messages are done, and of how many once that is known. What it raises stops the export.
ExportProgress = Callable[[Stage, int, int | None], None]


class WatchedReconstruction(Reconstruction):
    """A `Reconstruction` that reports each message as it is read from Cursor, and again as a format takes it."""

    def __init__(self, chat: FullChat, options: ExportOptions, progress: ExportProgress) -> None:
        self._progress = progress
        super().__init__(chat, options)

    def _spool(self, index: int, message: FullMessage) -> None:
        self._progress("reading", index + 1, None)
        super()._spool(index, message)

    def encoded(self, index: int) -> bytes:
        self._progress("writing", index + 1, len(self))
        return super().encoded(index)

    def message(self, index: int) -> FullMessage:
        self._progress("writing", index + 1, len(self))
        return super().message(index)
