"""Unpacks an archive in memory, so that what it holds can be judged like any other file."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from io import BufferedIOBase, BytesIO
from typing import IO, NamedTuple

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
