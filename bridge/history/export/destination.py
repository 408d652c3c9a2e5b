"""Where an export may go, and what it is called there."""

import errno
import hashlib
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bridge.base.paths import atomic_file
from bridge.errors import BridgeError
from bridge.history.export.document import Format
from bridge.history.export.options import ExportOptions

SUFFIXES = {"json": ".json", "markdown": ".md", "html": ".html"}
_BY_SUFFIX: dict[str, Format] = {".md": "markdown", ".markdown": "markdown", ".html": "html", ".htm": "html"}
SYNCED = re.compile(
    r"(dropbox|onedrive|google ?drive|my drive|icloud ?drive|mobile documents|cloudstorage|nextcloud|owncloud"
    r"|box sync|pcloud ?drive|proton ?drive|megasync)( ?[-(].*)?",
    re.IGNORECASE,
)
SYNC_MARKERS = (".stfolder", ".dropbox.cache")


def format_for(output: str | os.PathLike[str] | None) -> Format:
    """Return the format that a file's name suggests, and by default JSON."""
    return _BY_SUFFIX.get(Path(os.fspath(output or "").lower().removesuffix(".age")).suffix, "json")


def file_name(chat_id: str, title: str | None, options: ExportOptions) -> str:
    """Return a name for a chat's export. Only letters, digits and hyphens come from the chat, so it steers no path."""
    # An encrypted file's name would give its subject away.
    words = "" if options.is_encrypted else unicodedata.normalize("NFKC", title or "").lower()
    slug = "-".join(re.findall(r"[^\W_]+", words)).encode()[:60].decode(errors="ignore").strip("-")
    is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", chat_id)
    unique = chat_id if is_uuid else hashlib.sha256(chat_id.encode(errors="replace")).hexdigest()[:16]
    return f"{slug or 'chat'}-{unique}{SUFFIXES[options.format]}{'.age' if options.is_encrypted else ''}"


def sharing_warning(folder: Path) -> str | None:
    """Return why others may come to see a file in `folder`, or None."""
    folder = folder.resolve()
    above = (folder, *folder.parents)
    for place in above:
        if SYNCED.fullmatch(place.name) or any(os.path.exists(place / marker) for marker in SYNC_MARKERS):
            return f"{place} looks cloud-synced, so the export may be uploaded."
    for place in above:
        if os.path.exists(place / ".git"):
            return f"{place} is a git work tree, so the export may be committed."
    if os.name == "posix" and os.path.isdir(folder) and folder.stat().st_mode & stat.S_IWOTH:
        return f"{folder} is world-writable, so other users can see that the export is there."
    return None


def check_destination(path: Path, *, force: bool) -> None:
    """Raise a `BridgeError` if `path` exists, unless it is a regular file and `force` is set."""
    if not os.path.lexists(path):
        return
    if os.path.exists(path) and not path.is_file():
        raise BridgeError(f"{path} is not a regular file. Choose another name, or leave out --output for stdout.")
    if not force:
        raise BridgeError(f"{path} exists. Choose another name, or replace it with --force.")


@contextmanager
def new_file(path: Path, *, force: bool) -> Iterator[BinaryIO]:
    """Open an owner-only file that appears whole or not at all."""
    check_destination(path, force=force)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_file(path) as file:
            yield file
            check_destination(path, force=force)  # a long export leaves time for another to take the name
    except OSError as error:
        cause = "part of its path is a file" if isinstance(error, FileExistsError) else error.strerror or error
        fix = "free some space or " if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise BridgeError(
            f"Could not write {path}: {cause}. Nothing was left there; {fix}choose another folder."
        ) from error
