"""A project's folder as a value. Cursor, its extension host and the user each spell one folder in their own way."""

import os
import re
import sys
import unicodedata
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote

_WINDOWS = re.compile(r"/?[A-Za-z]:(?:[/\\]|$)|\\\\")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class Workspace:
    """A folder or workspace file: a path of any platform, or a URI. Two spellings of one place are equal."""

    __slots__ = ("_key", "spelling")

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling
        self._key = _normalise(spelling)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workspace) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Workspace({self.spelling!r})"

    @property
    def is_absolute(self) -> bool:
        """On any platform, since a profile may come from another."""
        return self.spelling.startswith("/") or bool(_URI.match(self.spelling) or _WINDOWS.match(self.spelling))

    @property
    def is_remote(self) -> bool:
        return bool(_URI.match(self._key))

    def has_name(self, name: str) -> bool:
        """Whether that is its last folder, or more of the end of its path, in any case."""
        end = "/" + _normalise(name.replace("\\", "/")).casefold()
        return self._key.casefold().endswith((end, f"{end}.code-workspace"))

    def leads_to(self, other: "Workspace") -> bool:
        """Whether they are one place, also through a link."""
        return not _list_keys(self.spelling).isdisjoint(_list_keys(other.spelling))

    def holds(self, inner: "Workspace") -> bool:
        """Whether `inner` is this folder or lies inside it."""
        folders, paths = _list_keys(self.spelling), _list_keys(inner.spelling)
        return any(f"{path}/".startswith(f"{folder}/") for folder in folders for path in paths)

    def matches(self, pattern: str) -> bool:
        """A pattern covers the folders that it names and all inside them. Unless it is a full path, at any depth."""
        return _matches(pattern, self.spelling)


def _normalise(path: str) -> str:
    if _URI.match(path):
        path = re.sub(r"^file://(?:localhost)?(?=/)", "", unquote(path))
        path = re.sub(r"^file://", r"\\\\", path)  # a host's name makes it a Windows share
    if _WINDOWS.match(path):
        path = path.lstrip("/").replace("\\", "/").lower()
    if sys.platform in ("darwin", "win32"):
        path = path.lower()
    return unicodedata.normalize("NFC", path).rstrip("/")


@lru_cache(maxsize=4096)
def _matches(pattern: str, workspace: str) -> bool:
    named = Workspace(pattern)
    if named.is_absolute and named.holds(Workspace(workspace)):  # brackets may be part of a name
        return True
    if _WINDOWS.match(workspace):
        pattern = pattern.replace("\\", "/").lower()
    anywhere = "" if named.is_absolute else "*/"
    globs = {f"{anywhere}{glob.removeprefix('**/').removesuffix('/**')}/*" for glob in _list_keys(pattern)}
    return any(fnmatchcase(f"{path}/", glob) for glob in globs for path in _list_keys(workspace))


@lru_cache(maxsize=4096)
def _list_keys(path: str) -> frozenset[str]:
    """A folder opened through a link is still that folder."""
    is_local = os.path.isabs(path) and "\0" not in path
    return frozenset({_normalise(path), _normalise(os.path.realpath(path) if is_local else path)})
