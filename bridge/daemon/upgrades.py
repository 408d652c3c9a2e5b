"""Notices that the program was replaced under the running daemon, whose hooks and helpers are then another version."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from bridge.daemon.status.problems import Problem

PACKAGE = Path(__file__).parent.parent
LOOK_SECONDS = 300
UPGRADED = (
    "cursor-bridge was updated or removed while it ran, so this is still the earlier version. "
    "Run `cursor-bridge service restart`, or stop it and start it again."
)


class UpgradeWatch:
    """Goes by the files, since an install from a checkout keeps its version number."""

    def __init__(self) -> None:
        self._started_with, self._looked_at = _stamp_files(), time.monotonic()
        self._is_upgraded = False

    def look(self, unless_within: float = LOOK_SECONDS) -> None:
        if time.monotonic() - self._looked_at >= unless_within:
            self._is_upgraded, self._looked_at = _stamp_files() != self._started_with, time.monotonic()

    def find_problems(self) -> Iterator[Problem]:
        self.look()
        if self._is_upgraded:
            yield Problem(UPGRADED)


def _stamp_files() -> int | None:
    paths = (os.path.join(top, name) for top, _, names in os.walk(PACKAGE) for name in names if name.endswith(".py"))
    try:
        return hash(frozenset((path, os.path.getmtime(path)) for path in paths))
    except OSError:  # an installer is at work
        return None
