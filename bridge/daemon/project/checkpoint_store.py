"""The store of checkpoints on disk, which `Checkpoints` writes and prunes through a worker process.

A store is a bare git directory. A checkpoint is a commit with no parent, under `refs/checkpoints/TIME-CHAT-RANDOM`. Its
tree is the folder. The body of its message is JSON, with what a tree cannot hold:

    usual_mode, other_modes   the files' permission bits
    left_out, ignored         what was in the folder and is not in the tree
    late                      the files and folders that changed after the moment that the checkpoint stands for
    heads                     each repository's `GitHead`

We read the files ourselves and hand them to `git fast-import`, so no filter, attribute or hook comes into it, and there
is no index to leave locked.
"""

import json
import marshal
import os
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from bridge.daemon.project.checkpoint_git import NO_USER_CONFIG, check_git, fast_import, git_in_store, try_git
from bridge.daemon.project.checkpoint_listing import FileTable, Listing, get_changed_ns
from bridge.errors import BridgeError

UNREADABLE = "The folder cannot be read ({cause}). Check that it exists, and that the bridge may read it."
TOO_LARGE = (
    "The folder holds {size:,} MiB, and a checkpoint takes at most {limit:,}. Name what is large in `.gitignore`."
)

CACHE_FILE = "files.cache"  # the latest checkpoint's ref, and how each of its files looked
SETTLED_SECONDS = 2  # a file that changed more recently could change again, and keep its timestamps
MAX_PACKS = 50  # each checkpoint adds one

_NO_CONVERSION = "* -text -filter -ident -working-tree-encoding\n"


class Ref(NamedTuple):
    """The git ref that keeps one checkpoint."""

    taken_at: float
    chat: str
    git_dir: str
    name: str


def take(
    git_dir: str,
    folder: str,
    chat_id: str,
    now: float,
    max_file_bytes: int,
    max_folder_bytes: int,
    as_of: float | None = None,
) -> dict[str, object]:
    """Add a checkpoint of the folder to the store. Only files that changed since the last one are read.

    `as_of` is the moment that it should stand for, if the folder may have been changing since.
    """
    settled_ns = time.time_ns() - SETTLED_SECONDS * 10**9
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise BridgeError(UNREADABLE.format(cause=error.strerror)) from None
    store = Path(git_dir)
    _prepare_store(store)

    listing = Listing(store, folder, max_file_bytes)
    search = listing.begin()
    tree, table, previous_folders = _load_cache(store)
    stale = listing.fill(search, table, previous_folders)
    size = sum(table.sizes) + sum(found.st_size for found in listing.changed.values())
    if size > max_folder_bytes:
        raise BridgeError(TOO_LARGE.format(size=-(-size // 2**20), limit=max_folder_bytes // 2**20))

    ref = name_ref(chat_id, now)
    late: list[str] = []

    def write_stream() -> Iterator[bytes]:
        changes = []
        for mark, path in enumerate(sorted(listing.changed), 2):
            content = listing.read(path)
            if content is not None:
                yield from write_blob(mark, content)
                found = listing.changed[path]
                changes.append(write_change(path, found.st_mode, mark))
                table.add(path, found, is_settled=get_changed_ns(found) < settled_ns)
        if as_of is not None:
            late.extend(_list_late(listing, table, int(as_of * 10**9)))
        facts = {"left_out": sorted(listing.left_out), "ignored": sorted(listing.ignored), "late": late}
        facts_and_modes = {**facts, "heads": listing.heads, **describe_modes(table.paths, table.modes)}
        start = [b'M 040000 %s ""\n' % tree] if tree else []
        deletions = [b"D %s\n" % _quote(path) for path in stale.difference(listing.changed)]
        yield from write_commit(ref, chat_id, now, facts_and_modes, [*start, *deletions, *changes])

    try:
        commit = fast_import(store, write_stream())
    finally:
        remove_leftovers(store)
    with suppress(OSError):  # the checkpoint is whole without it, and a cut-off file does not parse
        (store / CACHE_FILE).write_bytes(marshal.dumps((ref, table.dump(), list(listing.folders))))
    return {
        "commit": commit,
        "left_out": [os.fsencode(path).decode(errors="replace") for path in sorted(listing.left_out)],
        "is_late": bool(late),
        "stored_bytes": _measure(store.parent),
    }


def _list_late(listing: Listing, table: FileTable, as_of_ns: int) -> list[str]:
    """Return the files that have changed since a moment, and the folders that have gained or lost an entry."""
    files = list(compress(table.paths, map(as_of_ns.__le__, table.changed_ns)))
    folders = [f"{path}/" for path, changed_ns in listing.folders.items() if changed_ns >= as_of_ns]
    ignored = tuple(path for path in listing.ignored if path.endswith("/"))  # perhaps only since the last checkpoint
    return sorted(files + [path for path in folders if not path.startswith(ignored)])


def name_ref(chat_id: str, now: float) -> str:
    """Return a new name for the ref of a chat's checkpoint."""
    chat_hash = sha256(chat_id.encode(errors="replace")).hexdigest()[:12]
    return f"refs/checkpoints/{now:.6f}-{chat_hash}-{os.urandom(4).hex()}"


def write_blob(mark: int, content: bytes) -> Iterator[bytes]:
    """Yield the part of a fast-import stream that stores a file's bytes. Mark 1 is kept for the commit."""
    yield b"blob\nmark :%d\ndata %d\n" % (mark, len(content))
    yield content


def write_change(path: str, mode: int, mark: int) -> bytes:
    """Return the line of a fast-import stream that puts a marked blob at a path."""
    return b"M %s :%d %s\n" % (_git_mode(mode), mark, _quote(path))


def describe_modes(paths: Sequence[str], modes: Sequence[int]) -> dict[str, object]:
    """Return the part of a checkpoint's message that holds its files' permission bits."""
    counts = Counter(modes)
    usual_mode = max(counts, key=counts.__getitem__, default=0o644)
    others = compress(zip(paths, modes, strict=True), map(usual_mode.__ne__, modes)) if len(counts) > 1 else ()
    other_modes = {path: f"{stat.S_IMODE(mode):o}" for path, mode in sorted(others)}
    return {"usual_mode": f"{stat.S_IMODE(usual_mode):o}", "other_modes": other_modes}


def write_commit(
    ref: str, chat_id: str, now: float, facts: Mapping[str, object], changes: Iterable[bytes]
) -> Iterator[bytes]:
    """Yield the end of a fast-import stream: a checkpoint's commit, and the command that prints its id."""
    message = f"Chat {json.dumps(chat_id)[1:-1]}\n\n{json.dumps(facts)}\n".encode()
    yield b"commit %s\nmark :1\ncommitter cursor-bridge <> %d +0000\n" % (ref.encode(), now)
    yield b"data %d\n%s\n" % (len(message), message)
    yield from changes
    yield b"\nget-mark :1\ndone\n"


def _git_mode(mode: int) -> bytes:
    if stat.S_ISLNK(mode):
        return b"120000"
    return b"100755" if mode & stat.S_IXUSR else b"100644"


def _quote(path: str) -> bytes:
    return b'"%s"' % os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def _load_cache(store: Path) -> tuple[bytes | None, FileTable, list[str]]:
    """Return the latest checkpoint's tree, its files and its folders, or nothing if any is lost."""
    try:
        ref, table, folders = marshal.loads((store / CACHE_FILE).read_bytes())
        return git_in_store(store, "rev-parse", "--verify", ref + "^{tree}").strip(), FileTable(*table), folders
    except (OSError, EOFError, TypeError, ValueError, AttributeError, BridgeError):
        return None, FileTable(), []


def prune(
    root: str, git_dirs: list[str], delete_before: float, in_use_since: float, max_stored_bytes: int
) -> dict[str, object]:
    """Delete the given stores' old checkpoints, and then more of the oldest until all under `root` fit the limit."""
    for leftover in Path(root).glob("*.deleted"):
        _delete_folder(leftover)
    refs = []
    for git_dir in git_dirs:
        with suppress(BridgeError):  # one damaged store must not keep the others from being pruned
            remove_leftovers(Path(git_dir))
            found = _list_refs(git_dir)
            refs += found
            if not found:  # its first checkpoint failed
                _delete_store(Path(git_dir))
    refs.sort()
    latest = {(ref.git_dir, ref.chat): ref for ref in refs if ref.taken_at >= in_use_since}
    in_use = set(latest.values())

    _delete_refs([ref for ref in refs if ref.taken_at < delete_before])
    spare = [ref for ref in refs if ref.taken_at >= delete_before and ref not in in_use]
    while spare and _measure(Path(root)) > max_stored_bytes:
        count = max(1, len(spare) // 3)  # in batches, since only a repack shows how much is gained
        _delete_refs(spare[:count])
        del spare[:count]

    for store in map(Path, git_dirs):
        if len(list(store.glob("objects/pack/*.pack"))) > MAX_PACKS:
            _repack(store)
    return {}


def _list_refs(git_dir: str) -> list[Ref]:
    refs = []
    for name in git_in_store(Path(git_dir), "for-each-ref", "--format=%(refname)").decode().splitlines():
        if match := re.fullmatch(r"refs/checkpoints/(\d+\.\d+)-(\w+)-\w+", name):
            refs.append(Ref(float(match[1]), match[2], git_dir, name))
    return refs


def _delete_refs(refs: list[Ref]) -> None:
    """Delete checkpoints and what only they held. A store with none left goes whole."""
    for git_dir in {ref.git_dir for ref in refs}:
        store = Path(git_dir)
        names = [ref.name for ref in refs if ref.git_dir == git_dir]
        if len(names) == len(_list_refs(git_dir)):
            _delete_store(store)
            continue
        git_in_store(store, "update-ref", "--stdin", commands="".join(f"delete {name}\n" for name in names))
        _repack(store)


def _repack(store: Path) -> None:
    try:
        git_in_store(store, "repack", "-a", "-d", "-n", "-q", "--window=0", "--no-write-bitmap-index")
    finally:
        remove_leftovers(store)


def _measure(root: Path) -> int:
    """Return the bytes that all the stores' packs and caches take."""
    size = 0
    for path in [*root.glob("*.git/objects/pack/*"), *root.glob(f"*.git/{CACHE_FILE}")]:
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def _prepare_store(store: Path) -> None:
    """Create the store if there is none. It takes its name only once it is whole."""
    store.parent.mkdir(parents=True, exist_ok=True)
    store.parent.chmod(0o700)
    if not store.exists():
        new = store.with_suffix(".new")
        if new.exists():
            _delete_folder(new)
        check_git(
            try_git("init", "--quiet", "--bare", "--template=", str(new), GIT_DEFAULT_HASH="sha1", **NO_USER_CONFIG)
        )
        (new / "info").mkdir(exist_ok=True)
        (new / "info" / "attributes").write_text(_NO_CONVERSION)  # for whoever takes a file out with git
        new.rename(store)
    remove_leftovers(store)


def remove_leftovers(store: Path) -> None:
    """Remove what a git that failed or was killed has left. The caller has the store to itself."""
    patterns = (
        "*.lock",
        "refs/checkpoints/*.lock",
        "fast_import_crash_*",
        "objects/pack/*tmp[-_]*",
        "objects/pack/*.keep",
        "files.json",  # the cache as earlier releases wrote it
    )
    for pattern in patterns:
        for path in store.glob(pattern):
            with suppress(OSError):
                path.chmod(0o600)
                path.unlink()
    for scratch in store.glob("merge-*"):
        shutil.rmtree(scratch, ignore_errors=True)


def _delete_store(store: Path) -> None:
    _delete_folder(store.rename(store.with_suffix(".deleted")))  # so that a kill leaves no half of a store


def _delete_folder(folder: Path) -> None:
    for pack in folder.glob("objects/pack/*"):
        pack.chmod(0o600)  # Windows deletes nothing that is read-only
    shutil.rmtree(folder)
