"""A project's folder as a value, however it is spelt, and the repository that a git worktree belongs to."""

import logging
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from bridge.base import paths
from bridge.base.head import ChatHead, Worktree

log = logging.getLogger(__name__)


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


# Which repository a git worktree belongs to, so that its chats are filtered and named as that repository's.
# The answer is what the chat records, else the folder's `.git` file, else what that file said when it was last seen.
# With none of those, the name of a folder in `.cursor/worktrees` gives a guess.

OWNERS_FILE = "worktrees.json"  # in the state folder, since nothing could rebuild it
_MAX_POINTER_BYTES = 8192
_GIT_FOLDER = r"(?P<common>.+)[/\\]worktrees[/\\][^/\\]+"
_CURSORS_OWN = re.compile(r"(?P<parent>.*[/\\]\.cursor[/\\]worktrees[/\\](?P<name>[^/\\]+))[/\\](?P<leaf>[^/\\]+)")

_Root = tuple[str, Worktree]  # a worktree's top folder, and what that belongs to


class Worktrees:
    """Finds the repositories of worktrees, and caches what it sees of the disk.

    `list_projects` is called only for a guess.
    """

    def __init__(self, list_projects: Callable[[], Iterable[str | None]] = tuple) -> None:
        self._list_projects = list_projects
        self._found: dict[str, Worktree | None] = {}
        self._roots: dict[str, _Root | None] = {}
        self._guesses: dict[str, str] = {}
        self._remembered: dict[str, Worktree] | None = None

    def place(self, head: ChatHead) -> ChatHead:
        """Return the head with its `worktree` filled in, or the very same object if it is in none."""
        worktree = self._complete(head.worktree, head.workspace) if head.worktree else self.find(head.workspace)
        return replace(head, worktree=worktree) if worktree else head

    def find(self, folder: str | None) -> Worktree | None:
        """Return the worktree that a folder is in, or None.

        For a folder inside a worktree, the repository is the same folder of the main checkout.
        """
        if not folder:
            return None
        if folder not in self._found:
            self._found[folder] = self._look_up(folder)
        return self._found[folder]

    def _look_up(self, folder: str) -> Worktree | None:
        # A Windows share can take many seconds to say that it is not there.
        is_local = os.path.isabs(folder) and not folder.startswith(("\\\\", "//")) and "\0" not in folder
        if is_local:
            real = os.path.realpath(folder)
            if found := self._find_root(real):
                root, worktree = found
                return replace(worktree, repository=worktree.repository + real[len(root) :])
        if own := _CURSORS_OWN.match(folder):
            repository = self._guess_repository(own["parent"], own["name"]) + folder[own.end() :]
            return Worktree(repository, own["leaf"], is_guess=True)
        return None

    def _complete(self, recorded: Worktree, workspace: str | None) -> Worktree:
        """Fill in what Cursor did not record of a worktree.

        Cursor may record only the worktree's folder. Short of better, a window that is elsewhere is its owner.
        """
        folder = recorded.folder or workspace or ""
        found = self.find(folder) or Worktree(folder, is_guess=True)
        recorded = replace(recorded, branch=recorded.branch or found.branch or re.split(r"[/\\]", folder)[-1])
        is_elsewhere = found.is_guess and workspace and not Workspace(folder).holds(Workspace(workspace))
        if source := recorded.repository or (is_elsewhere and workspace):
            found = self.find(source) or Worktree(source)
            if found.repository != source:
                recorded = replace(recorded, made_from=source)
        return replace(recorded, repository=found.repository, is_guess=found.is_guess)

    def _find_root(self, folder: str) -> _Root | None:
        """Return the top folder of the worktree that a folder is in, with what it belongs to."""
        below = []
        while folder not in self._roots:
            marker, parent = os.path.join(folder, ".git"), os.path.dirname(folder)
            if worktree := _read_pointer(marker):
                self._roots[folder] = folder, self._remember(folder, worktree)
            elif os.path.isdir(marker) or parent == folder:
                self._roots[folder] = None
            elif worktree := self._recall().get(folder):
                self._roots[folder] = folder, worktree
            else:
                below.append(folder)
                folder = parent
        self._roots.update(dict.fromkeys(below, self._roots[folder]))
        return self._roots[folder]

    def _guess_repository(self, parent: str, name: str) -> str:
        """Return the one known project of that name on the same host, or else the folder of its worktrees."""
        if parent not in self._guesses:
            known = {*self._list_projects(), *(worktree.repository for worktree in self._recall().values())}
            named = {each for each in known if each and each.endswith((f"/{name}", f"\\{name}"))}
            named = {each for each in named if _find_host(each) == _find_host(parent) and not _CURSORS_OWN.match(each)}
            self._guesses[parent] = named.pop() if len(named) == 1 else parent
        return self._guesses[parent]

    def _recall(self) -> dict[str, Worktree]:
        if self._remembered is None:
            self._remembered = _load_owners()
        return self._remembered

    def _remember(self, root: str, worktree: Worktree) -> Worktree:
        """Save a worktree's owner, and return it.

        One that is on no branch, as in a rebase, keeps the name of its last.
        """
        before = self._recall().get(root)
        if before and before.repository == worktree.repository and not worktree.branch:
            return before
        if worktree != before:
            self._remembered = _load_owners() | {root: worktree}  # another process may have added some
            _save_owners(self._remembered)
        return worktree


def _find_host(folder: str) -> list[str]:
    return folder.split("/")[:3] if "://" in folder else []


def _read_line(path: str) -> str:
    """Return a file's first line, or "". Only a regular file is read, since opening a pipe would wait for ever."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.readline(_MAX_POINTER_BYTES).decode(errors="replace").strip()
    except OSError as error:
        log.debug("Cannot read %s: %s", path, error)
    return ""


def _read_pointer(marker: str) -> Worktree | None:
    """Return the worktree that a `.git` file describes, or None. A submodule's points into `modules`, and is none."""
    line = _read_line(marker)
    if not line.startswith("gitdir: "):
        return None
    git_folder = os.path.normpath(os.path.join(os.path.dirname(marker), line.removeprefix("gitdir: ")))
    if not (found := re.fullmatch(_GIT_FOLDER, git_folder)):
        return None
    common = found["common"]
    is_inside_checkout = os.path.basename(common).startswith(".")  # as `.git` is, and the usual `.bare`
    branch = _read_line(os.path.join(git_folder, "HEAD")).partition("ref: refs/heads/")[2]
    return Worktree(os.path.dirname(common) if is_inside_checkout else common, branch)


def _owners_file() -> Path:
    return paths.state_dir() / OWNERS_FILE


def _load_owners() -> dict[str, Worktree]:
    try:
        saved = _owners_file().read_bytes()
        import json  # only now, since start-up is most of what `list` costs

        owners = json.loads(saved)
        return {root: Worktree(str(repository), str(branch)) for root, (repository, branch) in owners.items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        log.debug("The owners of earlier worktrees cannot be read, so they will be guessed: %r", error)
        return {}


def _save_owners(owners: dict[str, Worktree]) -> None:
    import json

    try:
        paths.private_dir(paths.state_dir())
        with paths.atomic_file(_owners_file()) as file:
            file.write(json.dumps({root: [each.repository, each.branch] for root, each in owners.items()}).encode())
    except OSError as error:
        log.debug("A worktree's owner cannot be remembered, so it will be guessed once that is gone: %s", error)
