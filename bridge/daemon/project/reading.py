"""Finds and reads a project's files, and makes each fit to leave the machine. Archives are unpacked to be judged."""

import bz2
import gzip
import heapq
import lzma
import os
import re
import stat
import tarfile
import time
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import MAX_FILE_BYTES, shown
from bridge.daemon.project.privacy import ProjectFolders
from bridge.errors import BridgeError

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_MEMBERS = 5000
MAX_NESTING = 4  # a .tar.gz is two

UNREADABLE_ARCHIVE = (
    "It is an archive that is encrypted, damaged or of a kind that the bridge cannot look into. "
    "Have it packed as a plain zip or tar.gz."
)
ARCHIVE_TOO_LARGE = (
    f"It is an archive with too much in it to check: the limits are {MAX_UNPACKED_BYTES // 2**20} MiB unpacked, "
    f"{MAX_MEMBERS:,} files and {MAX_NESTING} layers of packing. Have it split."
)

_GZIP, _BZIP2, _XZ = b"\x1f\x8b\x08", re.compile(rb"BZh[1-9]1AY&SY"), b"\xfd7zXZ\0"
_GZIP_NAME = re.compile(rb"\x1f\x8b\x08\x08.{6}([^\0]*)", re.DOTALL)
# How the kinds start that are not opened: 7z, rar, zstd, lz4, lzip, lzma, compress, cab, deb, rpm, xar, cpio and git's.
_OTHER_ARCHIVE = re.compile(
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|LZIP\x01|\x5d\0\0..\xff{8}|\x1f\x9d|MSCF\0|!<arch>\ndebian"
    rb"|\xed\xab\xee\xdb|xar!\0|07070[127][0-9A-Fa-f]{70}|\xc7\x71|# v\d git bundle\n|PACK\0\0\0",
    re.DOTALL,
)
_UNPACK_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
)


class ArchiveMember(NamedTuple):
    """One entry of an archive."""

    name: str  # empty for compressed data that has none
    data: bytes  # empty for a folder, a link, or an archive whose own members are listed too


def list_members(data: bytes) -> list[ArchiveMember]:
    """Return all that an archive holds at any depth, or nothing for another file. A BridgeError says why it cannot."""
    unpacker = _Unpacker()
    try:
        unpacker.unpack(data, 0)
    except _UNPACK_ERRORS:
        raise BridgeError(UNREADABLE_ARCHIVE) from None
    return unpacker.members


class _Unpacker:
    def __init__(self) -> None:
        self.members: list[ArchiveMember] = []
        self._bytes_left = MAX_UNPACKED_BYTES

    def unpack(self, data: bytes, depth: int) -> bool:
        """Add the members of an archive, and return whether it was one."""
        members = self._open(data)
        if members is None:
            return False
        for name, content in members:
            if depth >= MAX_NESTING or len(self.members) >= MAX_MEMBERS:
                raise BridgeError(ARCHIVE_TOO_LARGE)
            is_archive = self.unpack(content, depth + 1)
            self.members.append(ArchiveMember(name, b"" if is_archive else content))
        return True

    def _open(self, data: bytes) -> Iterator[ArchiveMember] | None:
        """Return an iterator over an archive's members, or None if the data is no archive."""
        if data[257:263] in (b"ustar\0", b"ustar "):
            return self._read_tar(data)
        if data.startswith(_GZIP):
            named = _GZIP_NAME.match(data)
            return self._read_stream(named[1].decode("latin-1") if named else "", gzip.GzipFile(fileobj=BytesIO(data)))
        if _BZIP2.match(data):
            return self._read_stream("", bz2.BZ2File(BytesIO(data)))
        if data.startswith(_XZ):
            return self._read_stream("", lzma.LZMAFile(BytesIO(data)))
        if _OTHER_ARCHIVE.match(data):
            raise BridgeError(UNREADABLE_ARCHIVE)
        if data.startswith(b"PK\3\4") or (b"PK\3\4" in data and zipfile.is_zipfile(BytesIO(data))):
            return self._read_zip(data)
        return None

    def _read_stream(self, name: str, stream: BufferedIOBase) -> Iterator[ArchiveMember]:
        yield ArchiveMember(name, self._read(stream))

    def _read_tar(self, data: bytes) -> Iterator[ArchiveMember]:
        self._bytes_left += len(data)  # its members are the same bytes, so they count once
        with tarfile.open(fileobj=BytesIO(data), mode="r:", ignore_zeros=True) as archive:
            for entry in archive:
                file = archive.extractfile(entry) if entry.isfile() else None
                yield ArchiveMember(entry.name, self._read(file) if file else b"")

    def _read_zip(self, data: bytes) -> Iterator[ArchiveMember]:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            for entry in archive.infolist():
                # zipfile unpacks the other methods with no limit on memory.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise BridgeError(UNREADABLE_ARCHIVE)
                yield ArchiveMember(entry.filename, self._read(archive.open(entry)))

    def _read(self, file: IO[bytes] | BufferedIOBase) -> bytes:
        """Read a member, and raise a BridgeError once too much has been unpacked in all."""
        with file:
            data = file.read(self._bytes_left + 1)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise BridgeError(ARCHIVE_TOO_LARGE)
        return data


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
    """The file does not exist or is empty, though an agent may be about to write it."""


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


# Finds a project's files by parts of their paths, in the time that autocomplete allows.
# It walks the folders and does not ask git, which ignores the screenshots and reports that are most often wanted.

# Entered only when what is typed begins with their path, as are hidden folders.
_BULKY_FOLDERS = frozenset(
    {"node_modules", "venv", "__pycache__", "site-packages", "Pods", "agent-transcripts", "mcps"}
)
_SPARE_FACTOR = 4  # git is asked once about all the candidates, and may rule some out


def find_files(places: ProjectFolders, typed: str, limit: int, seconds: float) -> list[Path]:
    """Return up to `limit` files whose paths have all the typed words.

    Those whose own names have them come first, and among equals the newest. The search stops after `seconds`.
    """
    starts, rest = _narrow_search(places, typed.strip())
    words, ranked = rest.casefold().split(), []
    for entry, path in _walk_files(places, starts, time.monotonic() + seconds):
        if all(word in path.casefold() for word in words):
            with suppress(OSError):
                is_by_folder = not all(word in entry.name.casefold() for word in words)
                ranked.append((is_by_folder, -entry.stat().st_mtime, entry.path))
    heapq.heapify(ranked)
    best = (Path(heapq.heappop(ranked)[-1]) for _ in range(len(ranked)))
    allowed = (str(path) for path in best if not places.find_obstacle(path))
    candidates = list(islice(allowed, limit * _SPARE_FACTOR))
    private = places.rule.find_private(candidates)
    return [Path(path) for path in candidates if path not in private][:limit]


def _narrow_search(places: ProjectFolders, typed: str) -> tuple[tuple[Path, ...], str]:
    """Return the folders to look in, and the words to look for. A typed folder spares the rest of a large project."""
    folder, _, rest = typed.rpartition("/")
    with suppress(BridgeError):
        if os.path.isdir(start := places.resolve(folder)):
            return (start,), rest
    return places.roots, typed


def _walk_files(
    places: ProjectFolders, starts: tuple[Path, ...], deadline: float
) -> Iterator[tuple[os.DirEntry[str], str]]:
    """Yield regular files, the shallowest first, each with its path from where the walk began. No link is followed."""
    waiting = deque((start, "") for start in starts)
    while waiting and time.monotonic() < deadline:
        folder, prefix = waiting.popleft()
        if places.find_obstacle(folder):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return
                if entry.is_file(follow_symlinks=False):
                    yield entry, prefix + entry.name
                elif entry.is_dir(follow_symlinks=False) and not (entry.name in _BULKY_FOLDERS or entry.name[0] == "."):
                    waiting.append((Path(entry.path), f"{prefix}{entry.name}/"))
