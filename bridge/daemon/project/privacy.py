"""The one rule for what stays on this machine, and which path a user or an agent means. Every way out asks here.

- A chat is left out unless `include` covers its project, and whenever `exclude` covers any of its folders.
- An *excluded* file is one that `exclude` covers. Neither its contents nor its name leave.
- A *private* file holds keys or passwords, or may be encrypted in git. Its name may leave, and its contents may not.

A folder or file is judged under every name that it has: through links, in a worktree's repository, and on the host of
its container. `withholding.py` applies the rule to tool calls. All of this reads the disk, so it blocks.
"""

import glob
import ntpath
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from bridge.base import paths
from bridge.base.head import Worktree
from bridge.base.workspace import Workspace, Worktrees
from bridge.cursor.context.config import read_lenient_json, read_text
from bridge.cursor.decoding import from_uri, in_workspace, records, string
from bridge.cursor.layouts.transcripts import list_transcript_projects, slug
from bridge.cursor.locate import Profile, locate
from bridge.daemon.project.git import LFS_FILTER, find_filters
from bridge.daemon.settings import CursorSettings, Settings
from bridge.errors import BridgeError

MAX_PATH_LENGTH = 4096
MAX_NAME_LENGTH = 255
MAX_KEY_BYTES = 16_000  # an 8,192-bit RSA key has 6,400
MAX_GLOB_DEPTH = 2  # names with a wildcard, in one path
MAX_GLOB_MATCHES = 1000

# Redaction would miss too much of what these hold. Each is the whole name of a file, or of a folder above it.
_KEY_FOLDERS = "ssh|gnupg|aws|azure|kube"
_PRIVATE_FOLDER = rf"\.(git|{_KEY_FOLDERS})"
_PRIVATE_FILE = r"""\.(envrc|netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|dev\.vars)
    | .*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfvars|tfstate)
    | id_(rsa|dsa|ecdsa|ed25519)[a-z0-9]* | (credentials|mcp-auth)\.json | state\.vscdb
"""
_EXAMPLE = r"example|sample|template|dist|tmpl|tpl"
_NAME_FLAGS = re.VERBOSE | re.IGNORECASE | re.DOTALL
# `.env.js` and `.env.py` hold settings like any other `.env`.
_PRIVATE_NAME = re.compile(
    rf"{_PRIVATE_FOLDER} | {_PRIVATE_FILE} | (?!.*\.({_EXAMPLE}|md|d\.ts)$)\.env[._ -].*", _NAME_FLAGS
)
# A private name with any suffix is a copy or a variant, such as `server.key.dev`, unless it has a harmless ending.
_WITH_SUFFIX = re.compile(rf"{_PRIVATE_FOLDER}[.~ ].* | ({_PRIVATE_FILE})[._~ (-].*", _NAME_FLAGS)
_HARMLESS_ENDING = re.compile(
    rf""".*([._-]({_EXAMPLE}) | \.(pub|md|mdx|rst|adoc|html?|css|scss|svg|png|jpe?g|gif|webp|map|snap|lock
    | [cm]?[jt]sx?|vue|svelte|py[ci]?|rb|go|rs|java|class|kts?|scala|swift|dart|[ch]|[ch]pp|cc|cs|php|lua|exs?))""",
    _NAME_FLAGS,
)
# What editors, tools and people add to the name of a copy: at its start, at its end, or before its extension.
_COPY_WORD = r"bak|bk|bkp|backup|old|orig|original|save|saved|copy|tmp|temp|new|prev|local|prod|production|disabled"
_COPY_MARKS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(:.*|[~\#. ])$",  # Windows ignores a trailing dot or space, and a stream's name follows a colon
        rf"[._ -]*({_COPY_WORD}|\d[\dTZ]*+|\(\d+\))$|\.(sw[a-p]|un|rej|txt)$",
        rf"[._ -]+({_COPY_WORD}|\d+|\(\d+\))(?=\.json$)",
        rf"^(\#|\._|\.\#|\.(?=.)|copy of |({_COPY_WORD})[._-])",
    )
]
_IN_KEY_FOLDER = re.compile(rf"[/\\]\.({_KEY_FOLDERS})([/\\]|$)", re.IGNORECASE)
_KEY_START = re.compile(r"\s*(-----BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File)")
_UNTITLED_WORKSPACE = re.compile(r"[/\\]Workspaces[/\\]\d+[/\\]workspace\.json$")
_HOST = re.compile(r"[\w+.-]{2,}://[^/]*")
# In Cursor's folder for a project, these hold copies of whatever its agents have read, written or run.
_CURSOR_RECORDS = ("agent-transcripts", "agent-tools", "terminals")
_CURSOR_DOCUMENTS = ("plans", "rules", "skills", "skills-cursor", "commands", "agents", "worktrees")  # in `~/.cursor`


def allows_chat(settings: CursorSettings, workspace: str | None, worktree: Worktree | None = None) -> bool:
    """Return whether anything of a chat there may leave. Where its folders cannot be known, nothing may."""
    if not (settings.include or settings.exclude):
        return True
    worktree = worktree or Worktrees().find(workspace)
    names = [workspace, worktree.repository, worktree.made_from] if worktree else [workspace]
    places = [name for name in names if name]
    if not places or (settings.include and not _is_covered(places, settings.include)):
        return False
    if not settings.exclude:
        return True
    if worktree and worktree.is_guess:
        return False
    rule = FileRule(settings, workspace, worktree)
    if workspace and not _list_workspace_folders(workspace):
        return False
    return not _is_covered(places, settings.exclude) and not any(map(rule.is_excluded, rule.folders))


def has_private_name(path: str) -> bool:
    """Return whether the file, or a folder in its path, is named as one that holds keys, or as a copy of one."""
    *folders, file = (name[-MAX_NAME_LENGTH:] for name in re.split(r"[/\\]", path))
    return _is_private_name(file, is_folder=False) or any(_is_private_name(name, is_folder=True) for name in folders)


class FileRule:
    """Judges the files that one chat names, by paths of any platform, whole or from the chat's folder.

    It remembers what it has seen of the disk, so make a new one for each command or snapshot.
    """

    def __init__(self, settings: CursorSettings, workspace: str | None, worktree: Worktree | None = None) -> None:
        self._settings, self._workspace, self._worktree = settings, workspace or "", worktree
        self.has_exclusions = bool(settings.exclude)
        self._worktrees = Worktrees()
        self._excluded: dict[str, bool] = {}
        self._private: dict[str, bool] = {}
        self._existing: dict[str, list[str]] = {}
        self._spellings: dict[str, list[str]] = {}

    @cached_property
    def folders(self) -> list[str]:
        """The chat's own folders, of which a multi-root workspace has several."""
        folders = _list_workspace_folders(self._workspace) if self._workspace else []
        if self._worktree and self._worktree.folder:
            folders.append(self._worktree.folder)
        return folders

    @cached_property
    def cursor_folders(self) -> list[str]:
        """Cursor's folders for this project, where it keeps screenshots and the pictures that it draws."""
        names = [self._workspace, *self._roots]
        return [
            os.path.realpath(project.folder)
            for project in list_transcript_projects(self._profile.agent_dirs)
            if project.name and slug(project.name) in map(slug, names)
            if project.workspace is None or Workspace(project.workspace) in map(Workspace, names)  # slugs can collide
        ]

    def is_excluded(self, path: str) -> bool:
        """Return whether `exclude` covers the file or folder, however it is reached."""
        if not self.has_exclusions:
            return False
        if path not in self._excluded:
            self._excluded[path] = any(map(self._is_excluded, self._list_spellings(path)))
        return self._excluded[path]

    def is_in_private_place(self, path: str) -> bool:
        """Return whether its name or its folder makes the file private. This is the quick part of `find_private`."""
        return any(map(self._is_in_private_place, self._list_spellings(path)))

    def find_private(self, named: Iterable[str]) -> set[str]:
        """Return those of the paths that are private: by their place, as a private key, or under a git filter."""
        wanted = set(named)
        undecided: dict[str, list[str]] = {}
        for path in wanted - self._private.keys():
            local = list(filter(_is_local, self._list_spellings(path)))
            self._private[path] = self.is_in_private_place(path) or any(map(_is_key_file, local))
            if not self._private[path]:
                # A worktree that is gone has taken its attributes along, so its repository's stand in.
                owners = [self._worktrees.find(each) for each in local if not os.path.lexists(each)]
                twins = [owner.repository for owner in owners if owner and _is_local(owner.repository)]
                undecided[path] = [os.path.realpath(each) for each in (*local, *twins)]
        filtered = _find_filtered({real for reals in undecided.values() for real in reals})
        for path, reals in undecided.items():
            self._private[path] = not filtered.isdisjoint(reals)
        return {path for path in wanted if self._private[path]}

    def list_existing(self, word: str) -> list[str]:
        """Return the files and folders on this machine that a word is the path of."""
        if word not in self._existing:
            self._existing[word] = list(filter(os.path.lexists, filter(_is_local, self._make_absolute(word))))
        return self._existing[word]

    def list_repositories_above(self, folder: str) -> list[str]:
        """Return the top of the git repository that a folder lies below, if it does. "" is each of the chat's."""
        tops = []
        for path in filter(_is_local, self._list_spellings(folder or ".")):
            top = _find_repository(Path(path, "*"))
            if top and top != Path(path):
                tops.append(str(top))
        return tops

    def expand_glob(self, word: str) -> list[str]:
        """Return the files that a shell's wildcards match, unless so many could walk the whole disk."""
        if not 0 < sum("*" in name or "?" in name for name in word.split("/")) <= MAX_GLOB_DEPTH:
            return []
        patterns = [path.replace("[", "[[]") for path in self._make_absolute(word) if _is_local(path)]
        return [path for pattern in patterns for path in islice(glob.iglob(pattern), MAX_GLOB_MATCHES)]

    @cached_property
    def _profile(self) -> Profile:
        return locate(self._settings.data_path)

    @cached_property
    def _roots(self) -> list[str]:
        return list(dict.fromkeys(spelling for folder in self.folders for spelling in _list_resolved_paths(folder)))

    @cached_property
    def _agent_dirs(self) -> list[str]:
        return [os.path.realpath(folder) for folder in self._profile.agent_dirs]

    @cached_property
    def _data_dirs(self) -> list[str]:
        """The bridge's and Cursor's own data."""
        folders = (paths.config_dir(), paths.state_dir(), paths.cache_dir(), self._profile.user_dir)
        return [*map(os.path.realpath, folders), *self._agent_dirs]

    def _make_absolute(self, path: str) -> list[str]:
        """Return the absolute paths that a path may mean: one for each of the chat's folders, if it is relative."""
        path = path[:MAX_PATH_LENGTH].replace("\0", "").encode(errors="replace").decode()
        if path.startswith("file://"):
            path = from_uri(path) or path
        host = _HOST.match(self._workspace)
        if host and path.startswith(("/", "~")):
            return [f"{host[0]}/{path.removeprefix('/')}"]
        path = os.path.expanduser(path)
        if Workspace(path).is_absolute:
            return [path]
        found = [in_workspace(path, folder) for folder in self.folders]
        if len(self.folders) > 1:  # the path may begin with its folder's name
            first_name = re.split(r"[/\\]", path)[0]
            named = [folder for folder in self.folders if Workspace(folder).has_name(first_name)]
            found += [in_workspace(f"../{path}", folder) for folder in named]
        return found or [f"unknown://folder/{path}"]

    def _list_spellings(self, path: str) -> list[str]:
        """Return every absolute path that a path may stand for, with and without its links resolved."""
        if path not in self._spellings:
            self._spellings[path] = [
                spelling for whole in self._make_absolute(path) for spelling in _list_resolved_paths(whole)
            ]
        return self._spellings[path]

    def _is_excluded(self, path: str) -> bool:
        names = [path]
        insides = [inside for root in self._roots if (inside := _relative_to(path, root)) is not None]
        twins = Workspace(self._workspace).list_aliases()
        if self._worktree:
            twins += filter(None, (self._worktree.repository, self._worktree.made_from))
        names += [in_workspace(inside, twin) for inside in insides for twin in twins]
        if worktree := self._worktrees.find(path):
            if worktree.is_guess and not insides:
                return True  # it could be of any repository
            names.append(worktree.repository)
        return _is_covered(names, self._settings.exclude)

    def _is_in_private_place(self, path: str) -> bool:
        roots = [root for root in self._roots if _relative_to(path, root) is not None]
        if any(_relative_to(path, folder) is not None for folder in self._agent_dirs):
            for folder in self.cursor_folders:
                if (inside := _relative_to(path, folder)) is not None:
                    return has_private_name(inside) or inside.partition("/")[0].lower() in _CURSOR_RECORDS
        for folder in self._data_dirs:
            inside = _relative_to(path, folder)
            if inside is None or any(_relative_to(root, folder) for root in roots):  # a worktree can be in there
                continue
            if not (folder in self._agent_dirs and inside.partition("/")[0] in _CURSOR_DOCUMENTS):
                return True
        if _IN_KEY_FOLDER.search(path):  # also where the project itself is `~/.ssh`
            return True
        # Other names above a project do not count, or all of one in `~/notes.key/` would be private.
        return has_private_name((_relative_to(path, max(roots, key=len)) or "") if roots else path)


@lru_cache(maxsize=4096)
def _is_private_name(name: str, *, is_folder: bool) -> bool:
    originals = _list_originals(name)
    if any(map(_PRIVATE_NAME.fullmatch, originals)):
        return True
    if is_folder and not name.startswith("."):  # such as the package `com.shop.key.store`
        return False
    return any(map(_WITH_SUFFIX.fullmatch, originals)) and not any(map(_HARMLESS_ENDING.fullmatch, originals))


def _list_originals(name: str) -> list[str]:
    """Return the name, and what is left of it as the marks of a copy come off one at a time."""
    names = [name]
    while True:
        shorter = (mark.sub("", names[-1], count=1) for mark in _COPY_MARKS)
        original = next((each for each in shorter if each != names[-1]), None)
        if original is None:
            return names
        names.append(original)


def _is_covered(places: Iterable[str], patterns: Iterable[str]) -> bool:
    """Return whether any of the patterns matches any of the places."""
    return any(Workspace(place).matches(pattern) for place in places for pattern in patterns)


def _list_workspace_folders(workspace: str) -> list[str]:
    """Return the folder itself, or those that a workspace file names: none if that file cannot be read."""
    if not (workspace.lower().endswith(".code-workspace") or _UNTITLED_WORKSPACE.search(workspace)):
        return [workspace]
    folders = []
    for entry in records(read_lenient_json(Path(workspace)).get("folders")):
        if path := string(entry.get("path")):
            folders.append(os.path.normpath(os.path.join(os.path.dirname(workspace), path)))
        elif uri := from_uri(entry.get("uri")):
            folders.append(uri)
    return folders


def _is_local(path: str) -> bool:
    """Return whether a path is on this machine.

    A share is not: Windows would sign in to its host just to look at it.
    """
    return os.path.isabs(path) and not path.startswith(("\\\\", "//")) and "\0" not in path


def _list_resolved_paths(path: str) -> list[str]:
    """Return a whole path without `..` and, if that is another, the path that its links lead to."""
    if host := _HOST.match(path):
        return [host[0] + posixpath.normpath(path[host.end() :] or "/")]
    tidy = posixpath.normpath(path) if path.startswith("/") else ntpath.normpath(path)
    return list(dict.fromkeys([tidy, os.path.realpath(path)])) if _is_local(path) else [tidy]


def _relative_to(path: str, folder: str) -> str | None:
    """Return the path from that folder on, or None if it is not in there. Case is ignored, as on a Mac's disk."""
    path, folder = path.replace("\\", "/"), folder.replace("\\", "/").rstrip("/")
    if f"{path}/"[: len(folder) + 1].lower() != f"{folder}/".lower():
        return None
    return path[len(folder) + 1 :]


def _is_key_file(path: str) -> bool:
    text, _ = read_text(path, MAX_KEY_BYTES)
    return is_key_text(text or "")


def is_key_text(text: str) -> bool:
    """Return whether a file that begins with this text is a private key."""
    return bool(_KEY_START.match(text))


def _find_repository(file: Path) -> Path | None:
    return next((folder for folder in file.parents if os.path.lexists(folder / ".git")), None)


def _find_filtered(real_paths: set[str]) -> set[str]:
    """Return those under a git filter other than LFS. Any such filter may encrypt, as git-crypt's does."""
    by_repository: defaultdict[Path, dict[str, str]] = defaultdict(dict)
    for path in real_paths:
        file = Path(path, "*") if os.path.isdir(path) else Path(path)  # attributes name a folder's files, not itself
        if repository := _find_repository(file):
            by_repository[repository][file.relative_to(repository).as_posix()] = path
    filtered: set[str] = set()
    for repository, by_name in by_repository.items():
        try:
            filters = find_filters(str(repository), list(by_name))
            filtered.update(by_name[name] for name, filter_name in filters.items() if filter_name != LFS_FILTER)
        except BridgeError:
            attributes, _ = read_text(repository / ".gitattributes")
            if "filter" in (attributes or ""):  # git cannot say which files, so it could be any
                filtered.update(by_name.values())
    return filtered


NO_FOLDER = "This chat has no project folder, so it has no files to show."
REMOTE = "This chat's project is on a remote host, and the bridge reads files only on its own machine."
GONE = "This chat's project folder is no longer there."
OUTSIDE = "It is outside the chat's project, or is a link that leads out. Have it copied into the project first."
PRIVATE = "It is of a kind that holds keys or passwords, or is under a git filter, so it never leaves the machine."
EXCLUDED = "The config's `exclude` covers it."
NOT_A_PATH = "That is not a file's path."


@dataclass(frozen=True, slots=True)
class ProjectFolders:
    """The folders from which a chat's files may be sent. Each is a real path, with no link in it."""

    folders: tuple[Path, ...]  # the workspace's; a `.code-workspace` file can name several
    artifact_folders: tuple[Path, ...]  # Cursor's and ours for the project, with screenshots and agents' pictures
    rule: FileRule

    @property
    def roots(self) -> tuple[Path, ...]:
        """All the folders, the workspace's first."""
        return self.folders + self.artifact_folders

    def resolve(self, typed: str) -> Path:
        """Return the real path that `typed` stands for, which need not exist.

        Raise a BridgeError if it may not leave.
        """
        if not typed or "\0" in typed or len(typed) > MAX_PATH_LENGTH:
            raise BridgeError(NOT_A_PATH)
        given = Path(os.path.expanduser(typed))
        if given.drive.casefold() not in ("", *(root.drive.casefold() for root in self.roots)):
            raise BridgeError(OUTSIDE)  # Windows would sign in to another host's share just to resolve it
        candidates = [root / given for root in self.roots]
        named = next(filter(os.path.lexists, candidates), candidates[0])
        real = _real_path(named)
        if real != _real_path(real):  # at a loop of links, the rest of a path is left unresolved
            raise BridgeError(OUTSIDE)
        if obstacle := self.find_obstacle(real):
            raise BridgeError(obstacle)
        if self.rule.is_excluded(str(named)):
            raise BridgeError(EXCLUDED)
        if self.rule.find_private([str(named)]):
            raise BridgeError(PRIVATE)
        return real

    def find_obstacle(self, path: Path) -> str | None:
        """Return why nothing at or below this path may leave, as far as the path alone tells."""
        if self._find_root(path) is None:
            return OUTSIDE
        if self.rule.is_in_private_place(str(path)):
            return PRIVATE
        return EXCLUDED if self.rule.is_excluded(str(path)) else None

    def shorten(self, path: Path) -> str:
        """Return the path relative to the folder that holds it."""
        return path.relative_to(self._find_root(path) or path.parent).as_posix()

    def _find_root(self, path: Path) -> Path | None:
        holding = (root for root in self.roots if path.is_relative_to(root))
        return max(holding, key=lambda root: len(root.parts), default=None)


def find_worktree_elsewhere(workspace: str | None, worktree: Worktree | None) -> str | None:
    """Return the folder of a chat's worktree if its workspace is only the window from which that was made."""
    if workspace and worktree and worktree.folder and not Workspace(worktree.folder).holds(Workspace(workspace)):
        return worktree.folder
    return None


def find_places(settings: Settings, workspace: str | None, worktree: Worktree | None = None) -> ProjectFolders:
    """Return the folders of a chat in that workspace, or raise a BridgeError that says why it has none here.

    A worktree that is elsewhere comes first.
    """
    if not workspace:
        raise BridgeError(NO_FOLDER)
    if Workspace(workspace).is_remote:
        raise BridgeError(REMOTE)
    elsewhere = find_worktree_elsewhere(workspace, worktree)
    rule = FileRule(settings.cursor, workspace, worktree if elsewhere else None)
    named = map(Path, dict.fromkeys([elsewhere, *rule.folders]) if elsewhere else rule.folders)
    folders = tuple(_real_path(folder) for folder in named if folder.is_absolute() and os.path.isdir(folder))
    if not folders:
        raise BridgeError(GONE)
    sent_by_agents = _real_path(paths.pictures_dir(workspace))
    return ProjectFolders(folders, (*map(Path, rule.cursor_folders), sent_by_agents), rule)


def _real_path(path: Path) -> Path:
    """Resolve a path's links. Unlike `Path.resolve`, this does not raise for a loop of links."""
    return Path(os.path.realpath(path))
