"""Where a chat's files are, and which path a user or an agent means. `privacy.py` says which of them may leave."""

import os
from dataclasses import dataclass
from pathlib import Path

from bridge import paths
from bridge.errors import BridgeError
from bridge.files.privacy import MAX_PATH_LENGTH, FileRule
from bridge.settings import Settings
from bridge.workspace import Workspace

NO_FOLDER = "This chat has no project folder, so it has no files to show."
REMOTE = "This chat's project is on a remote host, and the bridge reads files only on its own machine."
GONE = "This chat's project folder is no longer there."
OUTSIDE = "It is outside the chat's project, or is a link that leads out. Have it copied into the project first."
PRIVATE = "It is of a kind that holds keys or passwords, or is under a git filter, so it never leaves the machine."
EXCLUDED = "The config's `exclude` covers it."
NOT_A_PATH = "That is not a file's path."


@dataclass(frozen=True, slots=True)
class Places:
    """Where a chat's files are. Each folder is a real path, with no link in it."""

    folders: tuple[Path, ...]  # the workspace's; a `.code-workspace` file can name several
    cursors: tuple[Path, ...]  # Cursor's and our own for the project, with screenshots and the agents' pictures
    rule: FileRule

    @property
    def roots(self) -> tuple[Path, ...]:
        return self.folders + self.cursors

    def resolve(self, typed: str) -> Path:
        """The real path that `typed` stands for, which need not exist. A BridgeError says why it may not leave."""
        if not typed or "\0" in typed or len(typed) > MAX_PATH_LENGTH:
            raise BridgeError(NOT_A_PATH)
        given = Path(os.path.expanduser(typed))
        if given.drive.casefold() not in ("", *(root.drive.casefold() for root in self.roots)):
            raise BridgeError(OUTSIDE)  # Windows would sign in to another host's share just to resolve it
        candidates = [root / given for root in self.roots]
        named = next(filter(os.path.lexists, candidates), candidates[0])
        real = _find_real(named)
        if real != _find_real(real):  # at a loop of links, the rest of a path is left unresolved
            raise BridgeError(OUTSIDE)
        if obstacle := self.find_obstacle(real):
            raise BridgeError(obstacle)
        if self.rule.is_excluded(str(named)):
            raise BridgeError(EXCLUDED)
        if self.rule.find_private([str(named)]):
            raise BridgeError(PRIVATE)
        return real

    def find_obstacle(self, path: Path) -> str | None:
        """Return why nothing at or below this path may leave, as far as the path alone tells."""
        if self._find_root(path) is None:
            return OUTSIDE
        if self.rule.is_in_private_place(str(path)):
            return PRIVATE
        return EXCLUDED if self.rule.is_excluded(str(path)) else None

    def shorten(self, path: Path) -> str:
        """A path inside, from its folder on."""
        return path.relative_to(self._find_root(path) or path.parent).as_posix()

    def _find_root(self, path: Path) -> Path | None:
        holding = (root for root in self.roots if path.is_relative_to(root))
        return max(holding, key=lambda root: len(root.parts), default=None)


def find_places(settings: Settings, workspace: str | None) -> Places:
    """A BridgeError says why a chat in that workspace has no files here."""
    if not workspace:
        raise BridgeError(NO_FOLDER)
    if Workspace(workspace).is_remote:
        raise BridgeError(REMOTE)
    rule = FileRule(settings.cursor, workspace)
    named = map(Path, rule.folders)
    folders = tuple(_find_real(folder) for folder in named if folder.is_absolute() and os.path.isdir(folder))
    if not folders:
        raise BridgeError(GONE)
    sent_by_agents = _find_real(paths.pictures_dir(workspace))
    return Places(folders, (*map(Path, rule.cursor_folders), sent_by_agents), rule)


def _find_real(path: Path) -> Path:
    """Not `Path.resolve`, which raises for a loop of links."""
    return Path(os.path.realpath(path))
