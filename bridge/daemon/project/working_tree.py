"""What git says has changed in a project since its last commit, whoever changed it. Every function here blocks."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from bridge.base.redact import redact
from bridge.daemon.project.git import GIT_OUTPUT_TOO_LARGE, LFS_FILTER, MAX_GIT_OUTPUT_BYTES, GitReader, find_filters
from bridge.daemon.project.git_errors import GitError
from bridge.daemon.project.privacy import ProjectFolders
from bridge.daemon.project.reading import is_binary, read_regular
from bridge.errors import BridgeError

MAX_LISTED_CHANGES = 200  # that are listed; the rest are counted
MAX_FILES_PER_COMMAND = 25  # files in one command line, which Windows keeps short
MAX_DIFFED_BYTES = 2**20  # of one file
NO_REPOSITORY = "This chat's project is not in a git repository. `/diff of:chat` shows what the agent's tools edited."
GIT_FAILED = "git cannot read this chat's project: {cause}"
DIFF_WITHHELD, NOT_TEXT, NOT_A_FILE = "withheld", "binary or over 1 MiB", "not a regular file"
FILTERED, IN_LFS = "withheld: under a git filter", "in Git LFS"
PERHAPS_MODIFIED = "saved again, perhaps unchanged"

# The plumbing, since `git diff` obeys more of the config and rewrites the index. A submodule has a config of its own.
_DIFF = (
    *("-c", f"core.bigFileThreshold={MAX_DIFFED_BYTES}", "-c", "core.quotePath=false", "diff-index"),
    *("--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty", "--submodule=short", "--relative", "-M"),
)
_STATUS = ("status", "--porcelain=v1", "-z", "--branch", "--renames", "-uall", "--ignore-submodules=dirty", "--", ".")
_BRANCH = re.compile(r"## (?P<unborn>No commits yet on )?(?P<name>.+?)(?:\.\.\.\S+)?(?: \[(?P<standing>.+)\])?")
_COUNTS = re.compile(r"(\d+|-)\t(\d+|-)\t(?:\0[^\0]*\0)?([^\0]*)\0")
_INDEX_ENTRY = re.compile(
    r"\d+ (?P<object_id>\w+) 0\t(?P<name>[^\0]*)\0.*\n +mtime: (?P<seconds>\d+):(?P<nanoseconds>\d+)\n.*\n.*\n"
    r" +size: (?P<size>\d+)"
)
_STATES = {"?": "untracked", "D": "deleted", "R": "renamed", "A": "new"}  # the first letter that is found decides


@dataclass(frozen=True, slots=True)
class Repository:
    """One folder of a workspace, as git sees it."""

    git: GitReader
    base: str  # what the folder is compared with
    branch: str
    standing: str  # such as "ahead 2"


@dataclass(frozen=True, slots=True)
class Uncommitted:
    """One file's change. Its names are not redacted."""

    repository: Repository
    name: str  # from the repository's folder on
    state: str
    old_name: str = ""
    added: int = 0
    removed: int = 0
    no_diff: str = ""  # why it has none

    @property
    def path(self) -> Path:
        """The file's absolute path."""
        return Path(self.repository.git.folder, self.name)

    def list_paths(self) -> list[str]:
        """Return its path and, if it was renamed, the path that it had."""
        return [os.path.join(self.repository.git.folder, name) for name in (self.name, self.old_name) if name]


@dataclass(frozen=True, slots=True)
class WorkingTree:
    """The uncommitted changes in all of a workspace's folders."""

    repositories: Sequence[Repository]
    changes: Sequence[Uncommitted]  # those of tracked files first
    unlisted: int
    excluded: int  # changes in folders that `exclude` covers, which are not even named


def read_working_tree(places: ProjectFolders) -> WorkingTree:
    """List a project's uncommitted changes, or raise a BridgeError that says why that cannot be done."""
    try:
        found = [each for folder in places.folders if (each := _read_folder(places, folder))]
    except GitError as error:
        raise BridgeError(GIT_FAILED.format(cause=error)) from None
    if not found:
        raise BridgeError(NO_REPOSITORY)
    changes = sorted((change for _, listed in found for change in listed), key=lambda each: each.state == "untracked")
    allowed = [change for change in changes if not places.rule.is_excluded(str(change.path))]
    listed = allowed[:MAX_LISTED_CHANGES]
    private = places.rule.find_private(path for change in listed for path in change.list_paths())
    examined = [_withhold_or_count(places, change, private) for change in listed]
    repositories = [repository for repository, _ in found]
    return WorkingTree(repositories, examined, len(allowed) - len(listed), len(changes) - len(allowed))


def write_patch(changes: Sequence[Uncommitted]) -> str:
    """Return the redacted diff of those changes that have one."""
    shown = [change for change in changes if not change.no_diff]
    pieces: list[str] = []
    size = 0
    for piece in _list_patches(shown):
        pieces.append(piece)
        size += len(piece)
        if size > MAX_GIT_OUTPUT_BYTES:
            raise BridgeError(GIT_OUTPUT_TOO_LARGE)
    return redact("".join(pieces))


def _read_folder(places: ProjectFolders, folder: Path) -> tuple[Repository, list[Uncommitted]] | None:
    """Return a folder's repository and its changes, or None if it has none or may not be shown."""
    if places.find_obstacle(folder):
        return None
    git = GitReader.open(str(folder))
    try:
        is_inside, _, prefix = git.read("rev-parse", "--is-inside-work-tree", "--show-prefix")[:-1].partition("\n")
    except GitError as error:
        if str(error).startswith("not a git repository"):
            return None
        raise
    if is_inside != "true":  # a config can put the working tree anywhere
        return None
    fields = iter(git.read(*_STATUS).split("\0")[:-1])
    branch = _BRANCH.fullmatch(next(fields))
    assert branch
    if branch["unborn"]:
        base, standing = git.read("hash-object", "-t", "tree", "--stdin").strip(), "no commits yet"
    else:
        base, standing = "HEAD", branch["standing"] or ""
    repository = Repository(git, base, branch["name"], standing)
    counts = {name: pair for *pair, name in _COUNTS.findall(git.read(*_DIFF, "--numstat", "-z", base, "--", "."))}
    changes, codes = [], {}
    for field in fields:
        code, name = field[:2], field[3:].removeprefix(prefix)
        old_name = next(fields).removeprefix(prefix) if "R" in code or "C" in code else ""
        change = Uncommitted(repository, name, _name_state(code), old_name)
        codes[name] = code
        added, removed = counts.get(name, "00")
        if added == "-":
            changes.append(replace(change, no_diff=NOT_TEXT))
        else:
            changes.append(replace(change, added=int(added), removed=int(removed)))
    return repository, _correct_filtered(git, changes, codes)


def _correct_filtered(git: GitReader, changes: list[Uncommitted], codes: dict[str, str]) -> list[Uncommitted]:
    """Take the diff from each filtered file, and drop those that only seem changed. `codes` are `git status`'s.

    With its filters off, git takes any such file that it has to read for wholly changed.
    """
    filters = find_filters(git.folder, list(codes))
    entries = _read_index(git, [name for name in filters if codes[name][1] == "M"])
    corrected = []
    for change in changes:
        if filter_name := filters.get(change.name):
            is_lfs = filter_name == LFS_FILTER
            change = replace(change, added=0, removed=0, no_diff=IN_LFS if is_lfs else FILTERED)
            entry, staged = entries.get(change.name), codes[change.name][0]
            differs = _differs_from_index(change.path, entry, is_lfs) if entry else True
            if differs is False and staged == " ":
                continue
            if differs is False:
                change = replace(change, state=_name_state(f"{staged} "))
            elif differs is None and staged == " ":
                change = replace(change, state=PERHAPS_MODIFIED)
        corrected.append(change)
    return corrected


def _read_index(git: GitReader, names: list[str]) -> dict[str, re.Match[str]]:
    entries: dict[str, re.Match[str]] = {}
    for start in range(0, len(names), MAX_FILES_PER_COMMAND):
        only = [f":(literal){name}" for name in names[start : start + MAX_FILES_PER_COMMAND]]
        listing = git.read("ls-files", "-z", "--stage", "--debug", "--", *only)
        entries |= {entry["name"]: entry for entry in _INDEX_ENTRY.finditer(listing)}
    return entries


def _differs_from_index(path: Path, entry: re.Match[str], is_lfs: bool) -> bool | None:
    """Return whether a filtered file has changed since it was staged, or None if only its filter could tell."""
    try:
        found = os.lstat(path)
        staged_size = int(entry["size"])  # its low 32 bits, or 0 where git has not recorded it
        if staged_size and staged_size != found.st_size % 2**32:
            return True
        if is_lfs:
            return entry["object_id"] not in _hash_lfs_pointer(path, found.st_size)
    except OSError:
        return None
    staged_at = int(entry["seconds"]) * 10**9 + int(entry["nanoseconds"])
    return False if staged_size and staged_at == found.st_mtime_ns else None


def _hash_lfs_pointer(path: Path, size: int) -> list[str]:
    """Return the id, in each of git's hashes, of the pointer that LFS would store for the file."""
    with path.open("rb") as file:
        content_hash = hashlib.file_digest(file, "sha256").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{content_hash}\nsize {size}\n"
    blob = f"blob {len(pointer)}\0{pointer}".encode()
    return [hashlib.new(name, blob).hexdigest() for name in ("sha1", "sha256")]


def _name_state(code: str) -> str:
    if "U" in code or code in ("AA", "DD"):
        return "conflict"
    state = next((state for letter, state in _STATES.items() if letter in code), "modified")
    return f"{state}, staged" if code[1] == " " else state


def _withhold_or_count(places: ProjectFolders, change: Uncommitted, private: set[str]) -> Uncommitted:
    """Withhold what may not leave, and count the lines of a file that git does not know."""
    if change.no_diff == FILTERED:
        return change
    if any(path in private or places.rule.is_excluded(path) for path in change.list_paths()):
        return replace(change, added=0, removed=0, no_diff=DIFF_WITHHELD)
    if change.state != "untracked" or change.no_diff:
        return change
    lines = _read_untracked(change)
    return replace(change, no_diff=lines) if isinstance(lines, str) else replace(change, added=len(lines))


def _read_untracked(change: Uncommitted) -> list[str] | str:
    """Return an untracked file's lines, or a string that says why it has none."""
    try:
        data = read_regular(change.path) if os.lstat(change.path).st_size <= MAX_DIFFED_BYTES else None
    except (BridgeError, OSError):
        return NOT_A_FILE
    if data is None or is_binary(data):
        return NOT_TEXT
    return data.decode(errors="replace").removesuffix("\n").split("\n") if data else []


def _list_patches(changes: Sequence[Uncommitted]) -> Iterator[str]:
    """Yield the unredacted diff in pieces, with untracked files last."""
    tracked = [change for change in changes if change.state != "untracked"]
    for start in range(0, len(tracked), MAX_FILES_PER_COMMAND):
        for repository, some in groupby(
            tracked[start : start + MAX_FILES_PER_COMMAND], lambda change: change.repository
        ):
            names = [name for change in some for name in (change.name, change.old_name) if name]
            # A name also stands for all below it, and a file can have become a folder that holds a withheld one.
            only = [spec for name in names for spec in (f":(literal){name}", f":(literal,exclude){name}/")]
            yield repository.git.read(*_DIFF, "--patch", repository.base, "--", *only)
    for change in changes:
        if change.state == "untracked" and isinstance(lines := _read_untracked(change), list):
            yield f"diff --git a/{change.name} b/{change.name}\nnew file mode 100644\n"
            if lines:
                yield f"--- /dev/null\n+++ b/{change.name}\n@@ -0,0 +1,{len(lines)} @@\n"
                yield "".join(f"+{line}\n" for line in lines)
