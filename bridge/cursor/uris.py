"""One spelling for each folder: an absolute path, or a URI when it is remote."""

import re
from urllib.parse import unquote

from bridge.cursor.decoding import string

_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_DRIVE = re.compile(r"/?([a-zA-Z]):(?:[/\\](.*))?", re.DOTALL)


def from_uri(uri: object) -> str | None:
    """Read a stored URI, which is a percent-encoded string or an object of decoded parts."""
    if isinstance(uri, dict):
        if path := string(uri.get("path")):
            return _format_location(string(uri.get("scheme")) or "file", unquote(string(uri.get("authority"))), path)
        uri = uri.get("external") or uri.get("fsPath")
    if not uri or not isinstance(uri, str):
        return None
    if parts := _URI.fullmatch(uri):
        return _format_location(parts[1], unquote(parts[2]), unquote(parts[3]))
    return _format_location("file", "", uri)


def _format_location(scheme: str, authority: str, path: str) -> str:
    """Return a URI's parts as a local path if they are one, and otherwise as a URI."""
    path = path.rstrip("/") or "/"
    if scheme != "file":
        return f"{scheme}://{authority}{path}"
    if authority and authority != "localhost":
        return f"\\\\{authority}" + path.replace("/", "\\")
    if drive := _DRIVE.fullmatch(path):
        return f"{drive[1].upper()}:\\" + (drive[2] or "").replace("/", "\\").rstrip("\\")
    return path


def in_workspace(path: str, workspace: str | None) -> str:
    """Return a file's whole path. Cursor names a file sometimes that way and sometimes relative to the workspace."""
    if not workspace or re.match(r"[/\\~]|[A-Za-z]:|[\w+-]+://", path):
        return path
    path = path.removeprefix("./")
    if "\\" in workspace:
        return workspace.rstrip("\\") + "\\" + path.replace("/", "\\")
    return f"{workspace.rstrip('/')}/{path}"
