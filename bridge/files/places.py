"""Which files of a chat may leave the machine. Everything that reads or lists one asks here first."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from bridge import paths
from bridge.cursor.context.config import read_lenient_json
from bridge.cursor.decoding import records, string
from bridge.cursor.layouts.transcripts import projects, slug
from bridge.cursor.locate import locate
from bridge.errors import BridgeError
from bridge.settings import Settings
from bridge.workspace import Workspace

NO_FOLDER = "This chat has no project folder, so it has no files to show."
REMOTE = "This chat's project is on a remote host, and the bridge reads files only on its own machine."
GONE = "This chat's project folder is no longer there."
OUTSIDE = "It is outside the chat's project, or is a link that leads out. Have it copied into the project first."
PRIVATE = "Such files hold keys or passwords, so they never leave the machine."
EXCLUDED = "The config's `exclude` covers it."
NOT_A_PATH = "That is not a file's path."
LONGEST_PATH = 4096

# Redaction would miss too much of what these hold. Each is the whole name of a file, or of a folder above it.
_PRIVATE_NAME = re.compile(
    r"""\.(git|ssh|gnupg|aws|azure|kube|envrc|netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|dev\.vars)
    | (?!.*\.(example|sample|template|dist)$)(\.env[._-].*|.*\.env)
    | id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*
    | .*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfvars|tfstate(\.backup)?)
    | credentials\.json | mcp-auth\.json | state\.vscdb.*
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Places:
    """Where a chat's files are. Each folder is a real path, with no link in it."""

    folders: tuple[Path, ...]  # the workspace's; a `.code-workspace` file can name several
    cursors: tuple[Path, ...]  # Cursor's own for the project, where it keeps screenshots and the pictures that it draws
    closed: tuple[Path, ...]  # the bridge's and Cursor's, which lie inside a workspace such as the home folder
    exclude: tuple[str, ...]

    @property
    def roots(self) -> tuple[Path, ...]:
        return self.folders + self.cursors

    def resolve(self, typed: str) -> Path:
        """The real path that `typed` stands for, which need not exist. A BridgeError says why it may not leave."""
        if not typed or "\0" in typed or len(typed) > LONGEST_PATH:
            raise BridgeError(NOT_A_PATH)
        given = Path(os.path.expanduser(typed))
        if given.drive.casefold() not in ("", *(root.drive.casefold() for root in self.roots)):
            raise BridgeError(OUTSIDE)  # Windows would sign in to another host's share just to resolve it
        candidates = [root / given for root in self.roots]
        named = next(filter(os.path.lexists, candidates), candidates[0])
        real = _find_real(named)
        if real != _find_real(real):  # at a loop of links, the rest of a path is left unresolved
            raise BridgeError(OUTSIDE)
        if obstacle := self.find_obstacle(real) or (PRIVATE if has_private_name(named.name) else None):
            raise BridgeError(obstacle)
        return real

    def find_obstacle(self, path: Path) -> str | None:
        """Why the file or folder at just this path may not leave. Links are not followed."""
        root = self._find_root(path)
        if root is None:
            return OUTSIDE
        is_closed = any(_lies_in(path, folder) and not _lies_in(root.parent, folder) for folder in self.closed)
        if is_closed or has_private_name(str(path.relative_to(root))):
            return PRIVATE
        return EXCLUDED if any(Workspace(str(path)).matches(pattern) for pattern in self.exclude) else None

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
    named = _list_folders(Path(workspace))
    folders = tuple(_find_real(folder) for folder in named if folder.is_absolute() and os.path.isdir(folder))
    if not folders:
        raise BridgeError(GONE)
    profile, spellings = locate(settings.cursor.data_path), [workspace, *map(str, (*named, *folders))]
    cursors = (
        _find_real(Path(project.folder))
        for project in projects(profile.agent_dirs)
        if project.name and slug(project.name) in map(slug, spellings)
        if project.workspace is None or Workspace(project.workspace) in map(Workspace, spellings)  # slugs can collide
    )
    closed = (paths.config_dir(), paths.state_dir(), paths.cache_dir(), profile.user_dir, *profile.agent_dirs)
    return Places(folders, tuple(cursors), tuple(map(_find_real, closed)), tuple(settings.cursor.exclude))


def has_private_name(path: str) -> bool:
    """Whether the file, or a folder in its path, is of a kind that holds keys. The path may be of any platform."""
    return any(map(_PRIVATE_NAME.fullmatch, re.split(r"[/\\]", path)))


def _list_folders(workspace: Path) -> list[Path]:
    if workspace.suffix != ".code-workspace":
        return [workspace]
    listed = (string(each.get("path")) for each in records(read_lenient_json(workspace).get("folders")))
    return [workspace.parent / path for path in listed if path]


def _find_real(path: Path) -> Path:
    """Not `Path.resolve`, which raises for a loop of links."""
    return Path(os.path.realpath(path))


def _lies_in(path: Path, folder: Path) -> bool:
    """In any case, as on a Mac's disk."""
    return f"{path}{os.sep}".casefold().startswith(f"{folder}{os.sep}".casefold())
