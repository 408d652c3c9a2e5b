"""Where Cursor keeps its files."""

import os
import sys
from pathlib import Path
from zlib import crc32

import msgspec

from bridge.base import paths

DATABASE = "state.vscdb"
_UNDER_HOME = (("Library", "Application Support"), ("AppData", "Roaming"), (".config",))


class Profile(msgspec.Struct, frozen=True):
    """The paths of one Cursor installation's data. None of them need exist."""

    user_dir: Path
    global_db: Path
    agent_dirs: tuple[Path, ...] = ()  # `~/.cursor` and its kin: transcripts and the CLI's chats

    @property
    def workspace_storage(self) -> Path:
        """The folder that holds a storage folder for each workspace."""
        return self.user_dir / "workspaceStorage"

    @property
    def cursors_copy(self) -> Path:
        """The copy of the global database that Cursor makes when it quits."""
        return self.global_db.with_name(f"{DATABASE}.backup")

    @property
    def backup_file(self) -> Path:
        """Our backup of this profile. The default profile's has a plain name, so it can move to another machine."""
        user_dir = os.path.realpath(self.user_dir)
        if user_dir == os.path.realpath(default_user_dir()):
            return paths.state_dir() / "backup.db"
        return paths.state_dir() / f"backup-{crc32(os.fsencode(user_dir)):08x}.db"

    def has_backup(self) -> bool:
        """Return whether there is a backup to read. A database that was given by another name is read alone."""
        return self.global_db.name == DATABASE and os.path.exists(self.backup_file)


def default_user_dir(platform: str = sys.platform) -> Path:
    """Return where Cursor keeps its User folder on that platform."""
    if platform == "darwin":
        base = Path.home() / "Library" / "Application Support"
    elif platform == "win32":
        base = Path(os.environ.get("APPDATA") or Path.home() / "AppData" / "Roaming")
    else:
        base = _config_home()
    return base / "Cursor" / "User"


def locate(data_path: str | os.PathLike[str] | None = None) -> Profile:
    """Return the profile at `data_path`, or the default one.

    The path is the User folder, its parent, a folder or database inside it, or the CLI's folder.
    """
    path = absolute(data_path) if data_path else default_user_dir()
    if path.name == DATABASE or os.path.isfile(path):
        if path.parent.parent.name == "workspaceStorage":
            return _build_profile(path.parents[2])
        if path.parent.name == "globalStorage":
            return _build_profile(path.parents[1], path)
        return Profile(path.parent, path)
    if path.name in ("workspaceStorage", "globalStorage"):
        return _build_profile(path.parent)
    if path.name == ".cursor" or _is_agent_dir(path):
        return Profile(path, path / "globalStorage" / DATABASE, (path,))
    is_parent = os.path.isdir(path / "User") or (path.name == "Cursor" and not os.path.isdir(path / "globalStorage"))
    return _build_profile(path / "User" if is_parent else path)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Expand `~` and make the path absolute, without following links."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def children(folder: Path | str) -> list[str]:
    """Return the sorted names in a folder, or [] if it is missing or unreadable."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _is_agent_dir(path: Path) -> bool:
    """Return whether a folder's contents show it to be the CLI's, which can be moved and then has any name."""
    names = set(children(path))
    return bool(names & {"chats", "acp-sessions"}) and not names & {"User", "globalStorage", "workspaceStorage"}


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _build_profile(user_dir: Path, global_db: Path | None = None) -> Profile:
    return Profile(user_dir, global_db or user_dir / "globalStorage" / DATABASE, _list_agent_dirs(user_dir))


def _list_agent_dirs(user_dir: Path) -> tuple[Path, ...]:
    """Return the agent folders in `user_dir`'s home, so that a backup is never mixed with today's chats."""
    if os.path.realpath(user_dir) == os.path.realpath(default_user_dir()):
        moved = os.environ.get("CURSOR_CONFIG_DIR")
        # In the order in which the CLI chooses one. The others can still hold older chats, and the editor's.
        own = [*([absolute(moved)] if moved else []), _config_home() / "cursor", Path.home() / ".cursor"]
        return tuple(dict.fromkeys(own))
    for folders in _UNDER_HOME:
        depth = len(folders) + 2
        if user_dir.parts[-depth:] == (*folders, "Cursor", "User"):
            home = user_dir.parents[depth - 1]
            return (home / ".config" / "cursor", home / ".cursor")
    return (user_dir.parent / ".cursor",)
