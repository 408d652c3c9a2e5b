"""`export_session` for the library, and the plain functions behind every other surface. All block, in any thread."""

import io
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, overload

from bridge.errors import BridgeError
from bridge.history.export import audit, destination, encryption, formats
from bridge.history.export.audit import Surface
from bridge.history.export.document import Format, Part
from bridge.history.export.options import ExportOptions
from bridge.history.export.progress import ExportProgress, WatchedReconstruction
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.export.scrub import Scrubber
from bridge.history.full_chat import FullChat, open_chat
from bridge.history.types import LibraryConfig

log = logging.getLogger(__name__)


@overload
def export_session(
    session_id: str,
    config: LibraryConfig | None = None,
    *,
    format: Format | None = None,
    output: None = None,
    omit: Iterable[Part] = (),
    redact: bool = True,
    anonymize_paths: bool = False,
    passphrase: str | None = None,
    recipients: Iterable[str] = (),
) -> str: ...


@overload
def export_session(
    session_id: str,
    config: LibraryConfig | None = None,
    *,
    format: Format | None = None,
    output: str | os.PathLike[str],
    omit: Iterable[Part] = (),
    redact: bool = True,
    anonymize_paths: bool = False,
    passphrase: str | None = None,
    recipients: Iterable[str] = (),
    force: bool = False,
) -> Path: ...


def export_session(
    session_id: str,
    config: LibraryConfig | None = None,
    *,
    format: Format | None = None,
    output: str | os.PathLike[str] | None = None,
    omit: Iterable[Part] = (),
    redact: bool = True,
    anonymize_paths: bool = False,
    passphrase: str | None = None,
    recipients: Iterable[str] = (),
    force: bool = False,
) -> str | Path:
    """Export a chat with its full context, and return the text.

    With `output`, a file or an existing folder, stream it there instead and return the file's path.
    `format` is by default what `output` ends in, else JSON.
    `passphrase` or `recipients` encrypt it with age; returned text is then ASCII-armored.
    """
    parts = frozenset([omit] if isinstance(omit, str) else omit)
    keys = (recipients,) if isinstance(recipients, str) else tuple(recipients)
    format = destination.format_for(output) if format is None else format
    options = ExportOptions(format, parts, redact, anonymize_paths, passphrase, keys)  # type: ignore[arg-type]
    chat = open_chat(session_id, config)
    if output is None:
        buffer = io.BytesIO()
        to_stream(chat, buffer, options, "library", "memory", armored=True)
        return buffer.getvalue().decode()
    path = to_file(chat, output, options, "library", force=force)
    if warning := destination.sharing_warning(path.parent):
        log.warning("%s", warning)
    return path


def to_stream(
    chat: FullChat, file: IO[bytes], options: ExportOptions, surface: Surface, where: str, *, armored: bool = False
) -> str:
    """Export a chat to an open file, and return a safe name for it. `where` is the destination, for the audit log."""
    ready = Reconstruction(chat, options)
    audit.record_export(ready.id, options, surface, where)  # first: what has entered a stream cannot be taken back
    encryption.write_export(formats.render_export(ready, options.format), file, options, armored=armored)
    return destination.file_name(ready.id, ready.header.session.name, options)


def to_download(
    chat: FullChat, file: IO[bytes], options: ExportOptions, surface: Surface, progress: ExportProgress
) -> str:
    """Export a chat to a private `file` that is handed over only once it is whole. Return a safe name for it."""
    ready = WatchedReconstruction(chat, options, progress)
    encryption.write_export(formats.render_export(ready, options.format), file, options)
    file.flush()
    progress("writing", len(ready), len(ready))  # encrypting takes a while, so this is a last chance to stop
    audit.record_export(ready.id, options, surface, "download")
    return destination.file_name(ready.id, ready.header.session.name, options)


def to_file(
    chat: FullChat, output: str | os.PathLike[str], options: ExportOptions, surface: Surface, *, force: bool = False
) -> Path:
    """Export a chat to a file that appears whole or not at all, and return its path. `output` may be a folder."""
    path = path_for(chat, output, options)
    if path.suffix.lower() == ".age" and not options.is_encrypted:
        raise BridgeError(f"{path} would look encrypted and not be. Add --encrypt or --recipient, or drop the .age.")
    with destination.new_file(path, force=force) as file:
        encryption.write_export(formats.render_export(Reconstruction(chat, options), options.format), file, options)
        file.flush()
        audit.record_export(chat.head.id, options, surface, str(path))  # before the file takes its name
    return path


def path_for(chat: FullChat, output: str | os.PathLike[str], options: ExportOptions) -> Path:
    """Return the file to export to. `output` is a folder if it is one already, or ends with a slash."""
    path = Path(os.path.expanduser(output)).absolute()
    if os.path.isdir(path) or os.fspath(output).endswith(("/", os.sep)):
        title = Scrubber(options, chat.head.workspace)(chat.head.name)
        return path / destination.file_name(chat.head.id, title, options)
    return path
