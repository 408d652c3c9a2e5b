"""What differs between two checkpoints of a folder. It runs in the worker process, and withholds nothing."""

import json
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from bridge.daemon.project.checkpoint_git import LOOK_ONLY, GitHead, git_in_store, try_git
from bridge.errors import BridgeError

PRUNED = "Its checkpoints have been deleted, to make room or for their age."

MAX_DIFFED_BYTES = 2**20  # of one file
MAX_FILES_PER_COMMAND = 25  # files in one command line, which Windows keeps short
START_BYTES = 200  # of a file, which show whether it is a private key
LINK_MODE = stat.S_IFLNK  # a link's permission bits mean nothing

_DIFF = ("-c", f"core.bigFileThreshold={MAX_DIFFED_BYTES}", "-c", "core.quotePath=false", "diff-tree", "-r")
# By how an entry of the reflog begins. Each brings in work that is not the turn's own.
_MOVES = {
    "pull": "pulled",
    "rebase": "rebased",
    "merge": "merged",
    "commit (merge)": "merged",
    "checkout": "switched branch",
}


class FileVersion(NamedTuple):
    """A file as one checkpoint has it."""

    blob: str
    mode: int  # its type and permission bits


class PathChange(NamedTuple):
    """One file before and after. None means that it was not there."""

    old: FileVersion | None
    new: FileVersion | None


@dataclass(frozen=True, slots=True)
class Difference:
    """What happened in a folder between two checkpoints. Paths are relative to it."""

    changes: dict[str, PathChange]
    unkept: list[str]  # too large, unreadable or ignored at one end, so that nothing is known of them there
    late: list[str]  # changed, but perhaps only after the moment that the second checkpoint stands for
    move: str  # such as "pulled", if git brought in other work
    has_commits: bool  # HEAD has moved
    start: str | None  # HEAD's commit at first: empty if it had none, and None outside a repository


class LineCounts(NamedTuple):
    """What must be known of a changed file before its diff is shown."""

    added: int | None  # None for a binary or large one
    removed: int
    starts: list[bytes]  # of its old and new contents
    renamed_from: str
    has_lost_filter: bool = False  # a line that names a git filter has gone from it


def compare(git_dir: str, folder: str, before: str, after: str) -> Difference:
    """Return the difference between two checkpoints, or raise a BridgeError if one has been pruned."""
    store = Path(git_dir)
    old, new = _read_facts(store, before), _read_facts(store, after)
    old_unkept, new_unkept = ({*facts.get("left_out", ()), *facts.get("ignored", ())} for facts in (old, new))
    unkept = {*old.get("left_out", ()), *new.get("left_out", ())}
    late_paths = set(new.get("late", ()))
    changes, late = {}, []
    for path, change in sorted(_list_changes(store, before, after, old, new)):
        # A file that enters or leaves the checkpoints, as when `.gitignore` is edited, was neither made nor deleted.
        was_there = change.old is None and _is_covered(path, old_unkept)
        is_there = change.new is None and _is_covered(path, new_unkept) and os.path.lexists(os.path.join(folder, path))
        if was_there or is_there:
            unkept.add(path)
        elif path in late_paths or (change.new is None and _may_be_deleted_late(folder, path, late_paths)):
            late.append(path)
        else:
            changes[path] = change
    old_heads, new_heads = old.get("heads", {}), new.get("heads", {})
    heads = [(head, new_heads[prefix]) for prefix, head in old_heads.items() if prefix in new_heads]
    move = next(filter(None, (_name_move(*pair) for pair in heads)), "")
    has_commits = any(head["commit"] != old_heads.get(at, {}).get("commit", "") for at, head in new_heads.items())
    return Difference(changes, sorted(unkept), late, move, has_commits, old_heads.get("", {}).get("commit"))


def list_committed(git_dir: str, folder: str, start: str, paths: Collection[str]) -> list[str]:
    """Return those of the paths that the folder's HEAD has otherwise than the commit `start`, which may be empty."""
    question = ("diff-tree", "-r", "--relative", start) if start else ("ls-tree", "-r")
    listed = try_git("-C", folder, *LOOK_ONLY, question[0], "-z", "--name-only", *question[1:], "HEAD")
    return sorted(set(_split(listed.stdout)).intersection(paths))


def _read_facts(store: Path, commit: str) -> dict[str, Any]:
    """Return the JSON in a checkpoint's message."""
    answer = git_in_store(store, "cat-file", "--batch", commands=f"{commit}\n") if store.exists() else b" missing\n"
    if answer.endswith(b" missing\n"):
        raise BridgeError(PRUNED)
    return dict(json.loads(answer.rstrip().rpartition(b"\n")[2]))


def _list_changes(
    store: Path, before: str, after: str, old: dict[str, Any], new: dict[str, Any]
) -> Iterator[tuple[str, PathChange]]:
    """Yield each file whose bytes, type or permission bits differ."""

    def make_version(facts: dict[str, Any], path: str, git_mode: str, blob: str) -> FileVersion | None:
        if git_mode == "000000":
            return None
        if git_mode == "120000":
            return FileVersion(blob, LINK_MODE)
        return FileVersion(blob, stat.S_IFREG | int(facts["other_modes"].get(path, facts["usual_mode"]), 8))

    fields = _split(git_in_store(store, *_DIFF, "-z", "--no-renames", before, after))
    entries = {path: line[1:].split()[:4] for line, path in zip(fields[::2], fields[1::2], strict=True)}
    if (old["usual_mode"], old["other_modes"]) != (new["usual_mode"], new["other_modes"]):  # git sees only one bit
        for entry in _split(git_in_store(store, "ls-tree", "-rz", after)):
            line, _, path = entry.partition("\t")
            git_mode, _, blob = line.split()
            entries.setdefault(path, [git_mode, git_mode, blob, blob])
    for path, (old_mode, new_mode, old_blob, new_blob) in entries.items():
        change = PathChange(make_version(old, path, old_mode, old_blob), make_version(new, path, new_mode, new_blob))
        if change.old != change.new:
            yield path, change


def _split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def list_parents(path: str) -> list[str]:
    """Return the folders above a relative path, innermost first."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(len(names) - 1, 0, -1)]


def _is_covered(path: str, listed: Collection[str]) -> bool:
    return path in listed or any(f"{parent}/" in listed for parent in list_parents(path))


def _may_be_deleted_late(folder: str, path: str, late: Collection[str]) -> bool:
    """Return whether the nearest folder that is left of a deleted file's path has changed late."""
    nearest = next((parent for parent in list_parents(path) if os.path.isdir(os.path.join(folder, parent))), "")
    return f"{nearest}/" in late


def _name_move(old: GitHead, new: GitHead) -> str:
    """Say how git brought other work into a repository, or return "" if it did not."""
    if operation := old["operation"] or new["operation"]:
        return f"worked on a {operation}"
    entries = [entry.split(" ", 2) for entry in reversed(new["reflog"]) if entry not in old["reflog"]]
    for earlier, (_, commit, action) in pairwise([["", old["commit"], ""], *entries]):
        move = next((move for start, move in _MOVES.items() if action.startswith(start)), "")
        if move and commit != earlier[1]:
            return move
    if old["branch"] != new["branch"]:
        return "switched branch"
    return "moved HEAD with no reflog to say how" if old["commit"] != new["commit"] and not entries else ""


def read_blob(store: Path, version: FileVersion) -> bytes:
    """Return a file's bytes, or a link's target."""
    return git_in_store(store, "cat-file", "blob", version.blob)


def count_lines(git_dir: str, before: str, after: str, changes: dict[str, PathChange]) -> dict[str, LineCounts]:
    """Count the lines that were added to and removed from these files."""
    store = Path(git_dir)
    renames = _split(git_in_store(store, *_DIFF, "-z", "-M", "--diff-filter=R", "--name-status", before, after))
    sources = dict(zip(renames[2::3], renames[1::3], strict=True))
    rows = _split(git_in_store(store, *_DIFF, "-z", "--no-renames", "--numstat", before, after))
    numbers = {path: pair for *pair, path in (row.split("\t", 2) for row in rows)}
    counts = {}
    for path, change in changes.items():
        added, removed = numbers.get(path, ["0", "0"])
        if added == "-":
            counts[path] = LineCounts(None, 0, [], sources.get(path, ""))
        else:
            old, new = (read_blob(store, version) if version else b"" for version in change)
            filters = [line for line in set(old.splitlines()) - set(new.splitlines()) if b"filter=" in line]
            starts = [old[:START_BYTES], new[:START_BYTES]]
            counts[path] = LineCounts(int(added), int(removed), starts, sources.get(path, ""), bool(filters))
    return counts


def write_diff(git_dir: str, before: str, after: str, paths: Sequence[str], max_bytes: int) -> str | None:
    """Return the unified diff of these files, or None if it is over `max_bytes`."""
    patch = bytearray()
    for start in range(0, len(paths), MAX_FILES_PER_COMMAND):
        some = paths[start : start + MAX_FILES_PER_COMMAND]
        # A name also stands for all below it, and a file can have become a folder that holds a withheld one.
        only = [spec for path in some for spec in (f":(literal){path}", f":(literal,exclude){path}/")]
        patch += git_in_store(Path(git_dir), *_DIFF, "--patch", "--no-renames", before, after, "--", *only)
        if len(patch) > max_bytes:
            return None
    return patch.decode(errors="replace")
