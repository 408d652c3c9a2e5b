"""Reverses a difference between two checkpoints in today's files. It runs in the worker process.

It never restores a whole tree. `plan_reversal` works out what each changed file should become, keeping later edits.
`keep_reversal` stores those files as they are and as they will be, as two small checkpoints. `apply_reversal` then
turns the one into the other, file by file, and can be run again after a kill. Reversing that pair is a redo.
"""

import hashlib
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bridge.daemon.project.checkpoint_changes import (
    LINK_MODE,
    FileVersion,
    PathChange,
    compare,
    list_parents,
    read_blob,
)
from bridge.daemon.project.checkpoint_git import NO_USER_CONFIG, fast_import, read_head, try_git
from bridge.daemon.project.checkpoint_listing import OPEN_FLAGS
from bridge.daemon.project.checkpoint_store import (
    describe_modes,
    name_ref,
    remove_leftovers,
    write_blob,
    write_change,
    write_commit,
)
from bridge.errors import BridgeError

FOLDER_GONE = "This chat's project folder is no longer there."
UNDER_WAY = "A {operation} is under way in that repository. Finish or abort it first."

PARTIAL_FILE = ".cursor-bridge-partial"  # beside the file that it is about to replace
MAX_MERGED_BYTES = 50 * 2**20
_SOMETHING_ELSE = FileVersion("", 0)  # a pipe, say, or a file that cannot be read


@dataclass(frozen=True, slots=True)
class Reversal:
    """What reversing some changes would do to the files as they are now."""

    steps: dict[str, PathChange] = field(default_factory=dict)  # from what each file is to what it will be
    merged: list[str] = field(default_factory=list)  # those that keep a later edit
    clashes: list[str] = field(default_factory=list)


class Applied(NamedTuple):
    """How `apply_reversal` ended. With an obstacle, it has put back what it had changed."""

    changed: list[str]
    obstacle: tuple[str, str] | None = None  # a path, and what is wrong with it
    stuck: tuple[str, ...] = ()  # what could not be put back, or had been edited since a kill


class _Folder:
    """The user's folder, in which no link is ever followed."""

    def __init__(self, store: Path, folder: str, paths: Collection[str]) -> None:
        if not os.path.isdir(folder):
            raise BridgeError(FOLDER_GONE)
        self._store, self._root = store, Path(os.path.realpath(folder))
        self._spellings = Counter(path.casefold() for path in paths)

    def find_blocker(self, path: str) -> str | None:
        """Return the file or link that stands where a folder above the path should be."""
        for parent in reversed(list_parents(path)):
            place = self._root / parent
            if os.path.lexists(place) and not stat.S_ISDIR(os.lstat(place).st_mode):
                return parent
        return None

    def find_version(self, path: str) -> FileVersion | None:
        """Return what is at a path now, or None for nothing or a folder."""
        place = self._root / path
        try:
            if self.find_blocker(path) or self._is_other_spelling(path):
                return None
            mode = os.lstat(place).st_mode
            if stat.S_ISDIR(mode):
                return None
            if stat.S_ISLNK(mode):
                return FileVersion(_hash_blob(self.read(path)), LINK_MODE)
            if stat.S_ISREG(mode) and os.lstat(place).st_size <= MAX_MERGED_BYTES:
                return FileVersion(_hash_blob(self.read(path)), mode)
        except FileNotFoundError:
            return None
        except OSError:
            pass
        return _SOMETHING_ELSE

    def _is_other_spelling(self, path: str) -> bool:
        """Return whether a path is absent, though a disk that ignores case would find the file it was renamed to."""
        if self._spellings[path.casefold()] < 2:
            return False
        names = path.split("/")
        return any(name not in os.listdir(self._root.joinpath(*names[:at])) for at, name in enumerate(names))

    def read(self, path: str) -> bytes:
        """Return a file's bytes, or a link's target."""
        place = self._root / path
        if place.is_symlink():
            return os.fsencode(os.readlink(place))
        with open(os.open(place, OPEN_FLAGS), "rb") as file:
            return file.read()

    def has_room(self, path: str, deleted: Collection[str]) -> bool:
        """Return whether a file could be put at the path, once those files have gone."""
        if blocker := self.find_blocker(path):
            return blocker in deleted
        place = self._root / path
        if place.is_symlink() or not place.is_dir():
            return True
        inside = (each for each in place.rglob("*") if each.is_symlink() or not each.is_dir())
        return all(each.relative_to(self._root).as_posix() in deleted for each in inside)

    def put(self, path: str, version: FileVersion | None) -> None:
        """Replace a file in one step, or delete it."""
        place = self._root / path
        if version is None:
            place.unlink()
            return
        if self.find_blocker(path):
            raise NotADirectoryError(0, "a file or link stands where its folder should be")
        if place.is_dir() and not place.is_symlink():
            for inner, _, _ in os.walk(place, topdown=False):
                os.rmdir(inner)
        for parent in reversed(list_parents(path)):
            folder = self._root / parent
            if not folder.exists():
                folder.mkdir()
                folder.chmod(stat.S_IMODE(folder.parent.stat().st_mode))  # a checkpoint keeps no folder's mode
        partial, content = place.with_name(PARTIAL_FILE), read_blob(self._store, version)
        try:
            if version.mode == LINK_MODE:
                partial.symlink_to(os.fsdecode(content))
            else:
                with partial.open("xb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.chmod(stat.S_IMODE(version.mode))
            partial.replace(place)
        finally:
            partial.unlink(missing_ok=True)

    def tidy(self, paths: Iterable[str]) -> None:
        """Remove the empty folders above these paths."""
        for parent in sorted({parent for path in paths for parent in list_parents(path)}, reverse=True):
            with suppress(OSError):
                if not self.find_blocker(parent):
                    (self._root / parent).rmdir()

    def remove_partial(self, path: str) -> None:
        """Remove what a kill has left beside a file."""
        with suppress(OSError):
            if not self.find_blocker(path):
                (self._root / path).with_name(PARTIAL_FILE).unlink()


def _hash_blob(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


def plan_reversal(git_dir: str, folder: str, changes: Mapping[str, PathChange]) -> Reversal:
    """Work out how to take these changes out of today's files. It changes nothing."""
    store, reversal = Path(git_dir), Reversal()
    files = _Folder(store, folder, changes)
    if operation := read_head(folder)["operation"]:
        raise BridgeError(UNDER_WAY.format(operation=operation))
    for path, change in changes.items():
        current = files.find_version(path)
        if current == change.old:
            continue
        if current == change.new:
            reversal.steps[path] = PathChange(current, change.old)
        elif not (current and (merged := _merge(store, files, path, change, current))):
            reversal.clashes.append(path)
        elif (target := FileVersion(_hash_blob(merged[0]), merged[1])) != current:
            reversal.steps[path] = PathChange(current, target)
            reversal.merged.append(path)
    deleted = {path for path, step in reversal.steps.items() if step.new is None}
    reversal.clashes.extend(
        path for path, step in reversal.steps.items() if step.old is None and not files.has_room(path, deleted)
    )
    return reversal


def _merge(
    store: Path, files: _Folder, path: str, change: PathChange, current: FileVersion
) -> tuple[bytes, int] | None:
    """Return the bytes and mode of a file less one change but with all later ones, or None if they clash."""
    old, new = change
    if not (old and new and all(stat.S_ISREG(version.mode) for version in (old, new, current))):
        return None
    changed_bits = old.mode ^ new.mode
    mode = (current.mode & ~changed_bits) | (old.mode & changed_bits)
    if current.blob == new.blob:
        return read_blob(store, old), mode
    if old.blob in (new.blob, current.blob):
        return files.read(path), mode
    with tempfile.TemporaryDirectory(dir=store, prefix="merge-") as scratch:
        sides = {"current": files.read(path), "new": read_blob(store, new), "old": read_blob(store, old)}
        for name, content in sides.items():
            Path(scratch, name).write_bytes(content)
        merged = try_git("-C", scratch, "merge-file", "--stdout", "--quiet", *sides, **NO_USER_CONFIG)
    return None if merged.returncode else (merged.stdout, mode)  # it also fails for a binary file


def keep_reversal(
    git_dir: str, folder: str, chat_id: str, now: float, changes: Mapping[str, PathChange], reversal: Reversal
) -> tuple[str, str] | None:
    """Store a plan's files as they are and as they will be, and return those two commits. None if one has changed."""
    store = Path(git_dir)
    files = _Folder(store, folder, changes)
    is_stale = False

    def read_side(path: str, version: FileVersion, is_target: bool) -> bytes:
        if not is_target:
            return files.read(path)
        current = reversal.steps[path].old
        if current and path in reversal.merged:
            return (_merge(store, files, path, changes[path], current) or (b"", 0))[0]
        return read_blob(store, version)

    def write_stream(is_target: bool) -> Iterator[bytes]:
        nonlocal is_stale
        versions = {path: version for path, step in reversal.steps.items() if (version := step[is_target])}
        lines = []
        for mark, (path, version) in enumerate(versions.items(), 2):
            try:
                content = read_side(path, version, is_target)
            except OSError:
                content, is_stale = b"", True
            is_stale |= _hash_blob(content) != version.blob
            yield from write_blob(mark, content)
            lines.append(write_change(path, version.mode, mark))
        modes = describe_modes(list(versions), [version.mode for version in versions.values()])
        yield from write_commit(name_ref(chat_id, now), chat_id, now, {"is_partial": True, **modes}, lines)

    try:
        commits = fast_import(store, write_stream(False)), fast_import(store, write_stream(True))
    finally:
        remove_leftovers(store)
    return None if is_stale else commits


def apply_reversal(git_dir: str, folder: str, source: str, target: str, is_resumed: bool = False) -> Applied:
    """Turn the files of one kept commit into those of the other: all of them, or none.

    When resumed after a kill, it finishes what was begun, and does nothing if nothing was.
    """
    steps = compare(git_dir, folder, source, target).changes
    files = _Folder(Path(git_dir), folder, steps)
    for path in steps:
        files.remove_partial(path)
    found = {path: files.find_version(path) for path in steps}
    done = [path for path, step in steps.items() if found[path] == step.new]
    edited = [path for path, step in steps.items() if found[path] not in step]
    if is_resumed and not done:
        files.tidy(path for path, step in steps.items() if step.old is None)
        return Applied([])
    if edited and not is_resumed:
        return Applied([], (edited[0], "it has just been edited"))
    waiting = [path for path, step in steps.items() if found[path] == step.old]
    for path in sorted(waiting, key=lambda path: steps[path].new is not None):  # deletions make room, so they go first
        try:
            _swap(files, path, steps[path].old, steps[path].new)
        except OSError as error:
            stuck = _put_back(files, steps, done)
            files.tidy(each for each in (*done, path) if steps[each].old is None)
            return Applied([], (path, error.strerror or "it cannot be written"), stuck)
        done.append(path)
    files.tidy(path for path in done if steps[path].new is None)
    return Applied(sorted(done), stuck=tuple(edited))


def _swap(files: _Folder, path: str, expected: FileVersion | None, wanted: FileVersion | None) -> None:
    """Replace a file, unless it is no longer the one that was kept."""
    if files.find_version(path) != expected:
        raise OSError(0, "it has just been edited")
    files.put(path, wanted)


def _put_back(files: _Folder, steps: Mapping[str, PathChange], done: list[str]) -> tuple[str, ...]:
    """Reverse the steps that are done, and return the paths for which that failed."""
    stuck = []
    for path in sorted(done, key=lambda path: steps[path].old is not None):
        try:
            _swap(files, path, steps[path].new, steps[path].old)
        except OSError:
            stuck.append(path)
    return tuple(stuck)
