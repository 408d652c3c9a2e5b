"""Compares the paths and globs that users write with the workspaces that Cursor records."""

import os
import re
import sys
import unicodedata
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote

_WINDOWS = re.compile(r"/?[A-Za-z]:[/\\]|\\\\")


def is_absolute(path: str) -> bool:
    return path.startswith("/") or "://" in path or bool(_WINDOWS.match(path))


def normalise(path: str) -> str:
    if "://" in path:
        path = unquote(path).removeprefix("file://")
    if _WINDOWS.match(path):
        path = path.lstrip("/").replace("\\", "/").lower()
    if sys.platform in ("darwin", "win32"):
        path = path.lower()
    return unicodedata.normalize("NFC", path).rstrip("/")


def holds(folder: str, workspace: str) -> bool:
    """Whether `workspace` is `folder` or lies inside it."""
    return any(f"{inner}/".startswith(f"{outer}/") for outer in _spellings(folder) for inner in _spellings(workspace))


@lru_cache(maxsize=4096)
def matches(pattern: str, workspace: str) -> bool:
    """A pattern covers the folders that it names and all inside them. Unless it is a full path, at any depth."""
    if is_absolute(pattern) and holds(pattern, workspace):  # brackets may be part of a name
        return True
    if _WINDOWS.match(workspace):
        pattern = pattern.replace("\\", "/").lower()
    anywhere = "" if is_absolute(pattern) else "*/"
    globs = {f"{anywhere}{glob.removeprefix('**/').removesuffix('/**')}/*" for glob in _spellings(pattern)}
    return any(fnmatchcase(f"{path}/", glob) for glob in globs for path in _spellings(workspace))


@lru_cache(maxsize=4096)
def _spellings(path: str) -> frozenset[str]:
    """A folder opened through a link is still that folder."""
    is_local = os.path.isabs(path) and "\0" not in path
    return frozenset({normalise(path), normalise(os.path.realpath(path) if is_local else path)})
