"""Finds and reads the files that a checkpoint keeps. The user's repository is only asked for names."""

import os
import re
import stat
import subprocess
import sys
import time
from array import array
from collections.abc import Collection, Iterable
from contextlib import chdir, suppress
from itertools import compress, count
from operator import attrgetter, ne
from pathlib import Path

from bridge.daemon.project.checkpoint_git import (
    LOOK_ONLY,
    GitHead,
    check_git,
    finish_git,
    read_head,
    start_git,
    try_git,
)
from bridge.errors import BridgeError

_CHANGED_NS = "st_mtime_ns" if sys.platform == "win32" else "st_ctime_ns"  # there, `st_ctime` is when a file was made
get_changed_ns = attrgetter(_CHANGED_NS)
_get_state = attrgetter(_CHANGED_NS, "st_size", "st_ino")  # which shows, without reading a file, that it has changed
_UNKNOWN_STATE, _GONE_STATE = 0, -1  # Python gives no value the hash -1

MAX_FOLDERS_PER_COMMAND = 25  # in one command line, which Windows keeps short
OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_UNOPENED_FOLDER = re.compile(r"^warning: could not open directory '(.*)': ", re.MULTILINE)


class FileTable:
    """The files of a checkpoint, in columns, since a loop over them in Python would cost more than git's work."""

    def __init__(self, paths: str = "", *columns: bytes) -> None:
        self.paths = paths.split("\0") if paths else []
        self._columns = [array("q", column) for column in columns or [b""] * 4]
        self.states, self.modes, self.sizes, self.changed_ns = self._columns

    def dump(self) -> tuple[str | bytes, ...]:
        """Return the arguments that make this table again."""
        return "\0".join(self.paths), *(column.tobytes() for column in self._columns)

    def add(self, path: str, found: os.stat_result, is_settled: bool) -> None:
        """Add a file. One that has only just changed gets no state, so that it is read again next time."""
        self.paths.append(path)
        self.states.append(hash(_get_state(found)) if is_settled else _UNKNOWN_STATE)
        self.modes.append(found.st_mode)
        self.sizes.append(found.st_size)
        self.changed_ns.append(get_changed_ns(found))

    def remove(self, paths: Collection[str]) -> None:
        """Take these files out. The last row fills each gap."""
        for row in reversed(list(compress(count(), map(paths.__contains__, self.paths)))):
            self.paths[row] = self.paths[-1]
            self.paths.pop()
            for column in self._columns:
                column[row] = column[-1]
                column.pop()

    def find_changed(self, folder: str) -> set[str]:
        """Return the files that are no longer in the folder as this table has them."""
        states: list[int] = []
        remaining = map(hash, map(_get_state, map(os.lstat, self.paths)))
        with chdir(folder):  # short paths are quicker to look up
            while len(states) < len(self.paths):
                try:
                    states.extend(remaining)
                except OSError:
                    states.append(_GONE_STATE)
        return set(compress(self.paths, map(ne, states, self.states)))


class Listing:
    """The files that a checkpoint of `folder` keeps, and those that it cannot, by their paths relative to it.

    A folder's path ends in a slash.
    """

    def __init__(self, store: Path, folder: str, max_file_bytes: int) -> None:
        self._store, self._max_file_bytes = store, max_file_bytes
        self._base = os.path.join(os.path.realpath(folder), "")
        self._own_folder = os.path.realpath(store.parent).removeprefix(self._base).replace(os.sep, "/")
        self._searched = {"": True}
        self._unchanged: set[str] = set()
        self._confirmed = 0  # how many of those git has listed
        self._names: list[set[str]] = []  # from each repository
        self.folders: dict[str, int] = {}  # when an entry last came or went in each, by its path with no slash
        self.changed: dict[str, os.stat_result] = {}  # the files that must be read
        self.left_out: set[str] = set()
        self.ignored: set[str] = set()
        self.heads: dict[str, GitHead] = {}  # by each repository's folder

    def begin(self) -> "NameSearch":
        """Have git start listing the folder, so that other work can be done meanwhile."""
        return NameSearch(self._store, self._base)

    def fill(self, search: "NameSearch", table: FileTable, previous_folders: Iterable[str]) -> set[str]:
        """List the folder. Take the changed and the gone out of the last checkpoint's table, and return those."""
        stale = table.find_changed(self._base)
        if skipped := tuple(f"{folder}/" for folder in previous_folders if not self._is_searched(folder)):
            stale.update(path for path in table.paths if path.startswith(skipped))
        self._unchanged = set(table.paths)
        self._unchanged -= stale
        self._add_names("", search)
        if len(self._names) > 1 or self._confirmed < len(self._unchanged):  # some may no longer be listed
            stale |= self._unchanged.difference(*self._names)
        table.remove(stale)
        for folder, is_searched in self._searched.items():
            with suppress(OSError):
                if is_searched:
                    self.folders[folder] = get_changed_ns(os.lstat(self._base + folder))
        return stale

    def _add_names(self, prefix: str, search: "NameSearch") -> None:
        """Add what git lists in a folder, and go on into the submodules and nested repositories that it only names."""
        names, ignored, unopened = search.finish()
        if prefix:
            names = {prefix + name for name in names}
        self.left_out.update(prefix + name for name in unopened)
        self.ignored.update(prefix + name for name in ignored)
        if search.head:
            self.heads[prefix] = search.head
        self._names.append(names)
        new_names = names - self._unchanged
        self._confirmed += len(names) - len(new_names)
        for name in new_names:
            path = name.removesuffix("/")
            if not self._is_searched(path.rpartition("/")[0]):
                continue
            try:
                found = os.lstat(self._base + path)
                if stat.S_ISDIR(found.st_mode):
                    self._add_nested(path)
                elif found.st_size > self._max_file_bytes:
                    self.left_out.add(path)
                elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                    self.changed[path] = found
            except (FileNotFoundError, NotADirectoryError):
                continue  # tracked, but deleted
            except OSError:
                self.left_out.add(path)

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes or a link's target. If that fails, take the file off the list and return None.

        Its state is renewed, so that it shows an edit that came before the reading was over.
        """
        try:
            if ".git" in path.lower().split("/"):  # such as `.GIT`, which no tree may hold
                raise PermissionError
            if stat.S_ISLNK(self.changed[path].st_mode):
                target = os.fsencode(os.readlink(self._base + path))
                self.changed[path] = os.lstat(self._base + path)
                return target
            with open(os.open(self._base + path, OPEN_FLAGS), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size <= self._max_file_bytes:
                    content = file.read(size)
                    self.changed[path] = os.lstat(self._base + path)
                    return content
            self.left_out.add(path)
        except FileNotFoundError:
            self.folders[path.rpartition("/")[0]] = time.time_ns()
        except OSError:
            self.left_out.add(path)
        del self.changed[path]
        return None

    def _add_nested(self, path: str) -> None:
        try:
            self._add_names(path + "/", NameSearch(self._store, f"{self._base}{path}/"))
        except BridgeError:
            self.left_out.add(path + "/")

    def _is_searched(self, folder: str) -> bool:
        """Say whether to look in a folder: not if it holds the stores, or if a link has taken a tracked one's place."""
        if folder not in self._searched:
            is_skipped = folder == self._own_folder or os.path.islink(self._base + folder)
            self._searched[folder] = not is_skipped and self._is_searched(folder.rpartition("/")[0])
        return self._searched[folder]


class NameSearch:
    """The gits that list one folder, which run from when this is made."""

    def __init__(self, store: Path, folder: str) -> None:
        self._store, self._folder = store, folder
        self._tracked = self._start("ls-files", "-z", "--cached")
        self._untracked = self._start("ls-files", "-z", "--others", "--directory")  # the ignored too, in one walk
        self.head: GitHead | None = None

    def _start(self, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
        return start_git("-C", self._folder, *LOOK_ONLY, *arguments, **variables)

    def finish(self) -> tuple[set[str], set[str], list[str]]:
        """Return the tracked and untracked paths, the ignored ones, and the subfolders that git could not open."""
        tracked, untracked = finish_git(self._tracked), finish_git(self._untracked)
        place = finish_git(self._start("rev-parse", "--is-inside-work-tree", "--show-prefix"))
        if b"not a git repository" not in place.stderr:
            check_git(place)
        is_inside, _, prefix = os.fsdecode(place.stdout).removesuffix("\n").partition("\n")
        names: set[str] = set()
        if is_inside == "true":
            names = _read_names(tracked)
            is_empty_submodule = "./" in names
            if not is_empty_submodule and not (prefix and _is_ignored(self._folder)):
                self.head = read_head(self._folder)
                if names:
                    others, ignored, unopened = self._sort_untracked(untracked, prefix)
                else:  # git's short listing can pass over a folder that has nothing tracked
                    others, ignored, unopened = self._walk((), prefix)
                names |= others
                return names, ignored, unopened
        # No repository looks after this folder, so only the ignore rules inside it count, and the user's global ones.
        options = (f"--git-dir={self._store}", "--work-tree=.")
        others, ignored, unopened = self._walk((), "", *options, GIT_INDEX_FILE=f"{self._store}/no-index")
        return (names - {"./"}) | others, ignored, unopened

    def _sort_untracked(
        self, untracked: subprocess.CompletedProcess[bytes], prefix: str
    ) -> tuple[set[str], set[str], list[str]]:
        """Sort git's untracked files and folders as `finish` returns them, and look into the folders that count."""
        entries = _read_names(untracked)
        by_question = {f"./{entry.removesuffix('/')}": entry for entry in entries}
        ignored = set()
        if entries:
            answer = finish_git(self._start("check-ignore", "-z", "--stdin", "--no-index"), "\0".join(by_question))
            if answer.returncode != 1:  # which means that none is
                ignored = {by_question[question] for question in _read_names(answer)}
        folders = {entry for entry in entries - ignored if entry.endswith("/")}
        if len(folders) > MAX_FOLDERS_PER_COMMAND:
            return self._walk((), prefix)
        inner, inner_ignored, unopened = self._walk(folders, prefix) if folders else (set(), set(), [])
        files = entries - ignored - folders
        return files | inner, ignored | inner_ignored, [*_read_unopened(untracked, prefix), *unopened]

    def _walk(
        self, folders: Iterable[str], prefix: str, *options: str, **variables: str
    ) -> tuple[set[str], set[str], list[str]]:
        """List the untracked files in these subfolders, or in all, as `finish` returns them. It takes two walks."""
        others = (*options, "--literal-pathspecs", "ls-files", "-z", "--others", "--exclude-standard")
        gits = [self._start(*others, *more, "--", *folders, **variables) for more in ((), ("--ignored", "--directory"))]
        listed, ignored = map(finish_git, gits)
        return _read_names(listed), _read_ignored(ignored), _read_unopened(listed, prefix)


def _is_ignored(folder: str) -> bool:
    """Say whether the repository around a folder ignores it whole, as one of dotfiles does most of a home folder."""
    parent, name = os.path.split(os.path.normpath(folder))
    return try_git("-C", parent, *LOOK_ONLY, "check-ignore", "--quiet", "--no-index", f"./{name}").returncode == 0


def _read_names(listed: subprocess.CompletedProcess[bytes]) -> set[str]:
    return set(os.fsdecode(check_git(listed)).split("\0")[:-1])


def _read_ignored(listed: subprocess.CompletedProcess[bytes]) -> set[str]:
    """Return the ignored files and folders. git also lists a folder that only happens to hold nothing else."""
    names = _read_names(listed)
    return names - {name.removesuffix("/").rpartition("/")[0] + "/" for name in names}


def _read_unopened(listed: subprocess.CompletedProcess[bytes], prefix: str) -> list[str]:
    return [path.removeprefix(prefix) for path in _UNOPENED_FOLDER.findall(os.fsdecode(listed.stderr))]
