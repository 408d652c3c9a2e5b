"""Which files a chat changed. Every page that counts them does it here, so that they agree."""

from typing import Literal

from bridge.cursor.context.types import CodeChange
from bridge.cursor.uris import in_workspace

NetChange = Literal["created", "edited", "deleted"]

# By whether the file was there before the chat, and whether it is there now.
_NET_CHANGES: dict[tuple[bool, bool], NetChange] = {
    (False, True): "created",
    (True, True): "edited",
    (True, False): "deleted",
}


class ChangedFiles:
    """One chat's files, each by its net change: made and then edited is created, made and then deleted is no change."""

    def __init__(self, workspace: str | None) -> None:
        self._workspace = workspace
        self._existence: dict[str, tuple[bool, bool]] = {}

    def add(self, change: CodeChange) -> NetChange | None:
        """Take in a change that was not rejected, and return the file's net change so far."""
        path = in_workspace(change.file, self._workspace)
        was_there = self._existence[path][0] if path in self._existence else change.type != "create"
        self._existence[path] = (was_there, change.type != "delete")
        return _NET_CHANGES.get(self._existence[path])

    def fates(self) -> dict[str, NetChange]:
        """Return each changed file's net change, by its absolute path."""
        return {
            path: _NET_CHANGES[existence] for path, existence in self._existence.items() if existence in _NET_CHANGES
        }
