"""The git repositories directly inside `headless.roots`, which `/new` offers though they have no chat yet."""

import asyncio
import os
from functools import partial
from typing import TYPE_CHECKING

from bridge.daemon.status.report import Problem

if TYPE_CHECKING:
    from bridge.daemon.app import App


UNREADABLE_ROOT = "Folder {number} of `headless.roots` cannot be read ({cause}), so `/new` offers nothing in it. {fix}"
CHECK_THE_PATH = "Check its path in the config."
ALLOW_ACCESS = "On a Mac, look for a dialog that asks for access to it."


def list_repositories(root: str) -> list[str]:
    """Return the git repositories directly inside a folder, the most recently used first. It blocks."""
    used_at = {}
    for name in sorted(os.listdir(root)):
        folder = os.path.join(root, name)
        try:
            used_at[folder] = os.stat(os.path.join(folder, ".git")).st_mtime
        except OSError:
            continue
    return sorted(used_at, key=lambda folder: -used_at[folder])


class ProjectRoots:
    """Lists the repositories in the config's roots that `include` and `exclude` allow."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._found: dict[str, list[str]] = {root: [] for root in app.settings.headless.roots}
        self._scans: dict[str, asyncio.Task[None]] = {}  # by root

    async def list_projects(self, timeout: float | None = None) -> list[str]:
        """Look through the roots again. For one that takes longer than `timeout`, return what it held last time."""
        for number, root in enumerate(self._found, 1):
            if root not in self._scans or self._scans[root].done():
                self._scans[root] = asyncio.create_task(self._scan(root, number))
        if self._scans:
            await asyncio.wait(self._scans.values(), timeout=timeout)
        return [folder for folders in self._found.values() for folder in folders]

    async def _scan(self, root: str, number: int) -> None:
        directory, problems, key = self._app.directory, self._app.problems, f"root:{number}"
        try:
            folders = await directory.read_folder(root, partial(list_repositories, root))
        except OSError as error:
            fix = CHECK_THE_PATH if isinstance(error, FileNotFoundError | NotADirectoryError) else ALLOW_ACCESS
            text = UNREADABLE_ROOT.format(number=number, cause=error.strerror or "it does not answer", fix=fix)
            problems.set(key, Problem(text))  # which Discord shows, so it has no path
            self._found[root] = []
            return
        problems.clear(key)
        verdicts = await asyncio.gather(*map(directory.allows, folders))
        self._found[root] = [folder for folder, is_allowed in zip(folders, verdicts, strict=True) if is_allowed]
