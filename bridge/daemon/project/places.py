"""Where a chat's files are, and which path a user or an agent means. `privacy.py` says which of them may leave."""

import os
from dataclasses import dataclass
from pathlib import Path

from bridge.base import paths
from bridge.base.workspace import Workspace
from bridge.daemon.project.privacy import MAX_PATH_LENGTH, FileRule
from bridge.daemon.settings import Settings
from bridge.errors import BridgeError

NO_FOLDER = "This chat has no project folder, so it has no files to show."
REMOTE = "This chat's project is on a remote host, and the bridge reads files only on its own machine."
GONE = "This chat's project folder is no longer there."
OUTSIDE = "It is outside the chat's project, or is a link that leads out. Have it copied into the project first."
PRIVATE = "It is of a kind that holds keys or passwords, or is under a git filter, so it never leaves the machine."
EXCLUDED = "The config's `exclude` covers it."
NOT_A_PATH = "That is not a file's path."


@dataclass(frozen=True, slots=True)
class ProjectFolders:
    """The folders from which a chat's files may be sent. Each is a real path, with no link in it."""

    folders: tuple[Path, ...]  # the workspace's; a `.code-workspace` file can name several
    artifact_folders: tuple[Path, ...]  # Cursor's and ours for the project, with screenshots and agents' pictures
    rule: FileRule

    @property
    def roots(self) -> tuple[Path, ...]:
        """All the folders, the workspace's first."""
        return self.folders + self.artifact_folders

    def resolve(self, typed: str) -> Path:
        """Return the real path that `typed` stands for, which need not exist.

        Raise a BridgeError if it may not leave.
        """
        if not typed or "\0" in typed or len(typed) > MAX_PATH_LENGTH:
            raise BridgeError(NOT_A_PATH)
        given = Path(os.path.expanduser(typed))
        if given.drive.casefold() not in ("", *(root.drive.casefold() for root in self.roots)):
            raise BridgeError(OUTSIDE)  # Windows would sign in to another host's share just to resolve it
        candidates = [root / given for root in self.roots]
        named = next(filter(os.path.lexists, candidates), candidates[0])
        real = _real_path(named)
        if real != _real_path(real):  # at a loop of links, the rest of a path is left unresolved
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
        """Return the path relative to the folder that holds it."""
        return path.relative_to(self._find_root(path) or path.parent).as_posix()

    def _find_root(self, path: Path) -> Path | None:
        holding = (root for root in self.roots if path.is_relative_to(root))
        return max(holding, key=lambda root: len(root.parts), default=None)


def find_places(settings: Settings, workspace: str | None) -> ProjectFolders:
    """Return the folders of a chat in that workspace, or raise a BridgeError that says why it has none here."""
    if not workspace:
        raise BridgeError(NO_FOLDER)
    if Workspace(workspace).is_remote:
        raise BridgeError(REMOTE)
    rule = FileRule(settings.cursor, workspace)
    named = map(Path, rule.folders)
    folders = tuple(_real_path(folder) for folder in named if folder.is_absolute() and os.path.isdir(folder))
    if not folders:
        raise BridgeError(GONE)
    sent_by_agents = _real_path(paths.pictures_dir(workspace))
    return ProjectFolders(folders, (*map(Path, rule.cursor_folders), sent_by_agents), rule)


def _real_path(path: Path) -> Path:
    """Resolve a path's links. Unlike `Path.resolve`, this does not raise for a loop of links."""
    return Path(os.path.realpath(path))
