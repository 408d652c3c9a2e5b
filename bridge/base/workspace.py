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

# The kinds of remote host. An authority is `KIND+PLACE`, and each kind spells its place in its own way.
SSH, WSL, ATTACHED_CONTAINER, DEV_CONTAINER = "ssh-remote", "wsl", "attached-container", "dev-container"
_PLACE_KEYS = ("hostName", "containerName", "hostPath", "workspacePath", "containerId")  # in hex-encoded JSON
_KIND = r"[A-Za-z][A-Za-z0-9-]*"
NESTED_HOST = rf"@(?={_KIND}\+)"  # between a container and the host that it runs on
_REMOTE = r"(?is)vscode-remote://([^/]+)(.*)"
_WSL_SHARE = r"(?is)(?:\\\\|file://)wsl(?:\.localhost|\$)[/\\]([^/\\]+)(.*)"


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
        """Whether it is a full path or a URI, on any platform, since a profile may come from another."""
        return self.spelling.startswith("/") or bool(_URI.match(self.spelling) or _WINDOWS.match(self.spelling))

    @property
    def is_remote(self) -> bool:
        """Whether it is a URI of something other than a local file."""
        return bool(_URI.match(self._key))

    def has_name(self, name: str) -> bool:
        """Return whether its path ends in that folder or folders, ignoring case."""
        end = "/" + _normalise(name.replace("\\", "/")).casefold()
        return self._key.casefold().endswith((end, f"{end}.code-workspace"))

    def leads_to(self, other: "Workspace") -> bool:
        """Return whether the two are the same place, directly or through a link."""
        return not _list_keys(self.spelling).isdisjoint(_list_keys(other.spelling))

    def holds(self, inner: "Workspace") -> bool:
        """Return whether `inner` is this folder or lies inside it."""
        folders, paths = _list_keys(self.spelling), _list_keys(inner.spelling)
        return any(f"{path}/".startswith(f"{folder}/") for folder in folders for path in paths)

    def matches(self, pattern: str) -> bool:
        """Return whether the pattern names this folder or one above it, under any of its aliases.

        A pattern that is not a full path matches at any depth.
        """
        patterns = {pattern, _decode_host(pattern)}
        return any(_matches(each, place) for each in patterns for place in (self.spelling, *self.list_aliases()))

    def list_aliases(self) -> list[str]:
        """Return a remote folder's other names: with its host decoded, or as the machine that holds it sees it."""
        if share := re.fullmatch(_WSL_SHARE, self.spelling):
            return [f"vscode-remote://{WSL}+{share[1].lower()}" + share[2].replace("\\", "/")]
        remote = re.fullmatch(_REMOTE, self.spelling)
        if remote is None:
            return []
        host, *outer_hosts = re.split(NESTED_HOST, unquote(remote[1]))
        kind, place = split_host(host)
        place, path = _decode_place(kind, place), remote[2]
        aliases = [_decode_host(self.spelling)]
        if kind == SSH:
            without_user = place.rpartition("@")[2].lower()
            without_port = re.sub(r":\d+$", "", without_user)
            aliases += [f"vscode-remote://{SSH}+{name}{path}" for name in (without_user, without_port)]
        elif kind == WSL:
            aliases += [f"\\\\{server}\\{place}{path}" for server in ("wsl.localhost", "wsl$")]
            if drive := re.fullmatch(r"(?s)/mnt/([a-z])(/.*)?", path):
                aliases.append(f"{drive[1]}:{drive[2] or ''}")
        elif kind == DEV_CONTAINER and Workspace(place).is_absolute:
            # The host's folder is usually mounted under its own name.
            name = re.split(r"[/\\]", place)[-1]
            inside = f"{path}/".partition(f"/{name}/")[2]
            folder = f"{place}/{inside}".rstrip("/")
            if outer_hosts:
                folder = f"vscode-remote://{'@'.join(outer_hosts)}{folder}"
            aliases += [folder, *Workspace(folder).list_aliases()]
        return list(dict.fromkeys(aliases))


def split_host(name: str) -> tuple[str, str]:
    """Return a host's kind and place. A name with no kind is an SSH host's."""
    found = re.fullmatch(rf"({_KIND})\+(.*)", name, re.DOTALL)
    return (found[1].lower(), found[2]) if found else (SSH, name)


def decode_authority(authority: str) -> str:
    """Return a remote URI's authority with each hex-encoded place spelled out."""
    hosts = map(split_host, re.split(NESTED_HOST, authority))
    return "@".join(f"{kind}+{_decode_place(kind, place)}" for kind, place in hosts)


def _decode_host(uri: str) -> str:
    """Return a remote URI with its host decoded and in lower case. Anything else comes back as it is."""
    remote = re.fullmatch(_REMOTE, uri)
    if remote is None:
        return uri
    return f"vscode-remote://{decode_authority(unquote(remote[1])).lower()}{remote[2]}"


def _decode_place(kind: str, place: str) -> str:
    """Return the host, container or folder that a hex-encoded place names, or else the place as it is."""
    import json  # only now, since start-up is most of what `list` costs

    try:
        text = bytes.fromhex(place).decode()
        details = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return place
    if details is None:  # only a container is ever named by plain text in hex
        return text if kind in (ATTACHED_CONTAINER, DEV_CONTAINER) and text.isprintable() else place
    key = next((key for key in _PLACE_KEYS if isinstance(details.get(key), str)), None)
    if key is None:
        return place
    name: str = details[key]
    if key == "hostName":
        user, port = details.get("user"), details.get("port")
        login = f"{user}@{name}" if user else name
        return f"{login}:{port}" if port else login
    return name.removeprefix("/") if key == "containerName" else name


def _normalise(path: str) -> str:
    """Return the form of a path in which two spellings of one place compare equal."""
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
    """Return a path's normal forms, as given and with its links resolved, since both name the same folder."""
    is_local = os.path.isabs(path) and "\0" not in path
    return frozenset({_normalise(path), _normalise(os.path.realpath(path) if is_local else path)})
