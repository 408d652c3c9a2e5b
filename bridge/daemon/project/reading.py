"""Reads one file of a project, and makes it fit to leave the machine."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import shown
from bridge.daemon.mirror.uploads import MAX_FILE_BYTES
from bridge.daemon.project.archives import list_members
from bridge.daemon.project.places import ProjectFolders
from bridge.errors import BridgeError

MISSING = "There is no such file in the chat's project."
FOLDER = "It is a folder. Name a file in it."
SPECIAL = "It is a device, pipe or socket, and only regular files are sent."
FILE_TOO_LARGE = "It is {size:.1f} MiB, and the limit is 24. Have it compressed or split first."
UNREADABLE_FILE = "It cannot be read: {cause}."
HOLDS_SECRET = "It holds what looks like a secret, which can be taken out of UTF-8 text only."
HOLDS_PRIVATE = "It is an archive that holds a private file, {name}. Have it packed without that."
HOLDS_EXCLUDED = "It is an archive that holds a file which the config's `exclude` covers. Have it packed without that."
MEMBER_HOLDS_SECRET = "It is an archive in which {name} holds what looks like a secret. Have it packed without that."

_PICTURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_SAFE_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class MissingFileError(BridgeError):
    """The file does not exist, though an agent may be about to write it."""


@dataclass(frozen=True, slots=True)
class ProjectFile:
    """A file that is ready to send. All of it is redacted, except what a picture shows."""

    path: str  # from its folder on
    name: str
    data: bytes


def fetch_file(places: ProjectFolders, typed: str) -> ProjectFile:
    """Read and redact one of a project's files, or raise a BridgeError that says why it may not or cannot be sent."""
    real = places.resolve(typed)
    data = read_regular(real)
    _check_archive(places, real, data)
    data = _redact_bytes(data)
    if len(data) > MAX_FILE_BYTES:  # a mark can be longer than its secret
        raise BridgeError(FILE_TOO_LARGE.format(size=len(data) / 2**20))
    return ProjectFile(show_path(places.shorten(real), 300), show_path(real.name, 200), data)


def show_path(path: str, limit: int) -> str:
    """Return a path redacted and on one line. A long one is cut at its start, since a path's end says the most."""
    text = shown(path.encode(errors="replace").decode(), len(path) * 10)
    return text if len(text) <= limit else f"…{text[1 - limit :]}"


def read_regular(path: Path) -> bytes:
    """Read a regular file, or raise a BridgeError.

    Its type is checked before it is opened, since opening a pipe waits and opening a device can act.
    """
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            raise BridgeError(UNREADABLE_FILE.format(cause="its links go round in a circle"))
        if not stat.S_ISREG(found.st_mode):
            raise BridgeError(FOLDER if stat.S_ISDIR(found.st_mode) else SPECIAL)
        if found.st_size > MAX_FILE_BYTES:
            raise BridgeError(FILE_TOO_LARGE.format(size=found.st_size / 2**20))
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _SAFE_OPEN_FLAGS)) as file:
            if not os.path.samestat(found, os.fstat(file.fileno())):
                raise BridgeError(UNREADABLE_FILE.format(cause="it was replaced just now, so try again"))
            return file.read(found.st_size)
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(MISSING) from None
    except OSError as error:
        raise BridgeError(UNREADABLE_FILE.format(cause=error.strerror)) from None


def is_binary(data: bytes) -> bool:
    """Return whether the data has a NUL byte."""
    return b"\0" in data


def _check_archive(places: ProjectFolders, path: Path, data: bytes) -> None:
    """Raise a BridgeError if the file is an archive with anything in it that could not leave by itself."""
    members = list_members(data)
    origins = {member.name: _list_origins(path, member.name) for member in members if member.name}
    for name, paths in origins.items():
        # It may also have been packed from above the project, or by whole paths.
        outside = [f"../{name}", f"/{name.lstrip('/')}", f"~/{name}"]
        if any(map(places.rule.is_excluded, paths + outside)):
            raise BridgeError(HOLDS_EXCLUDED)
    private = places.rule.find_private(path for paths in origins.values() for path in paths)
    for member in members:
        name = inline_code(show_path(member.name or path.stem, 100))
        if not private.isdisjoint(origins.get(member.name, ())):
            raise BridgeError(HOLDS_PRIVATE.format(name=name))
        if redact(member.name) != member.name or _holds_secret(member.data):
            raise BridgeError(MEMBER_HOLDS_SECRET.format(name=name))


def _list_origins(archive: Path, name: str) -> list[str]:
    """Return the project's paths that a member may have come from. Its top folder may stand for the project."""
    name = name.replace("\\", "/").lstrip("/")
    return [name, name.partition("/")[2] or name, f"{archive.parent}/{name}"]


def _redact_bytes(data: bytes) -> bytes:
    """Redact a text file. Refuse a binary one that holds a secret, since a mark would break it."""
    if not is_binary(data):
        return redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if _holds_secret(data):
        raise BridgeError(HOLDS_SECRET)
    return data


def _holds_secret(data: bytes) -> bool:
    """Return whether data other than a picture holds a secret, as it is or with its NUL bytes removed."""
    if is_binary(data) and _PICTURE.match(data):
        return False
    text = data.decode(errors="surrogateescape")
    return any(redact(form) != form for form in {text, text.replace("\0", "")})  # the second is how UTF-16 reads
