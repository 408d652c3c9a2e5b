"""The store of checkpoints on disk, which `Checkpoints` writes and prunes through this worker process.

A store is a bare git directory. A checkpoint is a commit with no parent, under `refs/checkpoints/TIME-CHAT-RANDOM`. Its
tree is the folder. The body of its message is JSON, with what a tree cannot hold: `left_out`, and the files' permission
bits as `usual_mode` and `other_modes`.

The user's repository is only asked for names. We read the files ourselves and hand them to `git fast-import`, so no
filter, attribute or hook comes into it, and there is no index to leave locked.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bridge.base.processes import serve_calls, start_process
from bridge.errors import BridgeError

NO_GIT = "git is not installed on that machine, or the bridge cannot find it. Install it."
DISK_FULL = "The disk that holds the bridge's checkpoints is full. Free some space."
UNREADABLE = "The folder cannot be read ({cause}). Check that it exists, and that the bridge may read it."
UNWRITABLE = "The checkpoint cannot be written ({cause}). Check that you own the bridge's state folder."
GIT_FAILED = "git failed, and says: {cause}"
TOO_LARGE = (
    "The folder holds {size:,} MiB, and a checkpoint takes at most {limit:,}. Name what is large in `.gitignore`."
)

CACHE_FILE = "files.json"  # the latest checkpoint's ref, and how each of its files looked
SETTLED_SECONDS = 2  # a file that changed more recently could change again, and keep its timestamps
MAX_PACKS = 50  # each checkpoint adds one

_LOOK_ONLY = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")
_NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_STORE_CONFIG = (
    *("-c", "core.ignoreCase=false", "-c", "core.protectNTFS=false", "-c", "core.protectHFS=false"),
    *("-c", "core.compression=1", "-c", "fastimport.unpackLimit=0"),  # git syncs a pack to disk, but no loose object
)
_NO_CONVERSION = "* -text -filter -ident -working-tree-encoding\n"
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_UNOPENED_FOLDER = re.compile(r"^warning: could not open directory '(.*)': ", re.MULTILINE)


class FileState(NamedTuple):
    """What shows, without reading a file, that it has changed."""

    mode: int
    size: int
    modified_ns: int
    changed_ns: int
    inode: int


class Ref(NamedTuple):
    """The git ref that keeps one checkpoint."""

    taken_at: float
    chat: str
    git_dir: str
    name: str


def take(
    git_dir: str, folder: str, chat_id: str, now: float, max_file_bytes: int, max_folder_bytes: int
) -> dict[str, object]:
    """Add a checkpoint of the folder to the store. Only files that changed since the last one are read."""
    settled_ns = time.time_ns() - SETTLED_SECONDS * 10**9
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise BridgeError(UNREADABLE.format(cause=error.strerror)) from None
    store = Path(git_dir)
    _prepare_store(store)

    listing = Listing(store, folder, max_file_bytes)
    listing.add_folder("")
    size = sum(state.size for state in listing.files.values())
    if size > max_folder_bytes:
        raise BridgeError(TOO_LARGE.format(size=-(-size // 2**20), limit=max_folder_bytes // 2**20))

    chat_hash = hashlib.sha256(chat_id.encode(errors="replace")).hexdigest()[:12]
    ref = f"refs/checkpoints/{now:.6f}-{chat_hash}-{os.urandom(4).hex()}"
    tree, previous = _load_cache(store)
    try:
        _fast_import(store, _write_commit(listing, ref, chat_id, now, tree, previous))
    finally:
        _remove_leftovers(store)
    _save_cache(store, ref, listing.files, settled_ns)
    return {
        "commit": _git_in_store(store, "rev-parse", ref).strip(),
        "left_out": [os.fsencode(path).decode(errors="replace") for path in sorted(listing.left_out)],
        "stored_bytes": _measure(store.parent),
    }


class Listing:
    """The files that a checkpoint of `folder` keeps, and those that it cannot, by their paths relative to it."""

    def __init__(self, store: Path, folder: str, max_file_bytes: int) -> None:
        self._store, self._max_file_bytes = store, max_file_bytes
        self._base = os.path.join(os.path.realpath(folder), "")
        self._own_folder = os.path.realpath(store.parent)
        self._searched = {"": True}
        self.files: dict[str, FileState] = {}
        self.left_out: set[str] = set()

    def add_folder(self, prefix: str) -> None:
        """Add what git lists in a folder, and go on into the submodules and nested repositories that it only names."""
        names, unopened = _list_names(self._store, self._base + prefix)
        self.left_out.update(prefix + name for name in unopened)
        for name in names:
            path = prefix + name.removesuffix("/")
            if not self._is_searched(path.rpartition("/")[0]):
                continue
            try:
                found = os.lstat(self._base + path)
                if stat.S_ISDIR(found.st_mode):
                    self._add_nested(path)
                elif found.st_size > self._max_file_bytes:
                    self.left_out.add(path)
                elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                    self.files[path] = FileState(
                        found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
                    )
            except (FileNotFoundError, NotADirectoryError):
                continue  # tracked, but deleted
            except OSError:
                self.left_out.add(path)

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes or a link's target. If that fails, take the file off the list and return None."""
        try:
            if ".git" in path.lower().split("/"):  # such as `.GIT`, which no tree may hold
                raise PermissionError
            if stat.S_ISLNK(self.files[path].mode):
                return os.fsencode(os.readlink(self._base + path))
            with open(os.open(self._base + path, _OPEN_FLAGS), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size <= self._max_file_bytes:
                    return file.read(size)
            self.left_out.add(path)
        except FileNotFoundError:
            pass
        except OSError:
            self.left_out.add(path)
        del self.files[path]
        return None

    def _add_nested(self, path: str) -> None:
        try:
            self.add_folder(path + "/")
        except BridgeError:
            self.left_out.add(path + "/")

    def _is_searched(self, folder: str) -> bool:
        """Say whether to look in a folder: not if it holds the stores, or if a link has taken a tracked one's place."""
        if folder not in self._searched:
            full_path = self._base + folder
            is_skipped = os.path.islink(full_path) or os.path.normpath(full_path) == self._own_folder
            self._searched[folder] = not is_skipped and self._is_searched(folder.rpartition("/")[0])
        return self._searched[folder]


def _list_names(store: Path, folder: str) -> tuple[set[str], list[str]]:
    """Return the tracked and the untracked but not ignored paths in a folder, and the subfolders git could not open."""
    place = _run_git("-C", folder, *_LOOK_ONLY, "rev-parse", "--is-inside-work-tree", "--show-prefix")
    if b"not a git repository" not in place.stderr:
        _check(place)
    is_inside, _, prefix = os.fsdecode(place.stdout).removesuffix("\n").partition("\n")
    untracked = ("ls-files", "-z", "--others", "--exclude-standard")
    names: set[str] = set()
    if is_inside == "true":
        names, unopened = _read_names(_run_git("-C", folder, *_LOOK_ONLY, *untracked, "--cached"), prefix)
        is_empty_submodule = "./" in names
        if not is_empty_submodule and not (prefix and _is_ignored(folder)):
            return names, unopened
    # No repository looks after this folder, so only the ignore rules inside it count, and the user's global ones.
    plain = _run_git(
        *("-C", folder, *_LOOK_ONLY, f"--git-dir={store}", "--work-tree=.", *untracked),
        GIT_INDEX_FILE=str(store / "no-index"),
    )
    plain_names, unopened = _read_names(plain, "")
    return (names - {"./"}) | plain_names, unopened


def _is_ignored(folder: str) -> bool:
    """Say whether the repository around a folder ignores it whole, as one of dotfiles does most of a home folder."""
    parent, name = os.path.split(os.path.normpath(folder))
    return _run_git("-C", parent, *_LOOK_ONLY, "check-ignore", "--quiet", "--no-index", f"./{name}").returncode == 0


def _read_names(listed: subprocess.CompletedProcess[bytes], prefix: str) -> tuple[set[str], list[str]]:
    _check(listed)
    unopened = _UNOPENED_FOLDER.findall(os.fsdecode(listed.stderr))
    return set(os.fsdecode(listed.stdout).split("\0")[:-1]), [path.removeprefix(prefix) for path in unopened]


def _write_commit(
    listing: Listing, ref: str, chat_id: str, now: float, tree: str | None, previous: dict[str, list[int]]
) -> Iterator[bytes]:
    """Yield the fast-import stream that turns the previous checkpoint's tree into the folder as it is now."""
    changed = sorted(path for path, state in listing.files.items() if list(state) != previous.get(path))
    changes = []
    for mark, path in enumerate(changed, 1):
        content = listing.read(path)
        if content is not None:
            yield b"blob\nmark :%d\ndata %d\n" % (mark, len(content))
            yield content
            changes.append(b"M %s :%d %s\n" % (_git_mode(listing.files[path].mode), mark, _quote(path)))
    message = _describe(listing, chat_id)
    yield b"commit %s\ncommitter cursor-bridge <> %d +0000\ndata %d\n%s\n" % (ref.encode(), now, len(message), message)
    if tree:
        yield b'M 040000 %s ""\n' % tree.encode()
    for path in previous.keys() - listing.files.keys():
        yield b"D %s\n" % _quote(path)
    yield from changes
    yield b"done\n"


def _describe(listing: Listing, chat_id: str) -> bytes:
    """Return a checkpoint's commit message."""
    counts = Counter(state.mode for state in listing.files.values())
    usual_mode = max(counts, key=counts.__getitem__, default=0o644)
    other_modes = {path: state.mode for path, state in listing.files.items() if state.mode != usual_mode}
    body = {
        "left_out": sorted(listing.left_out),
        "usual_mode": f"{stat.S_IMODE(usual_mode):o}",
        "other_modes": {path: f"{stat.S_IMODE(mode):o}" for path, mode in sorted(other_modes.items())},
    }
    return f"Chat {json.dumps(chat_id)[1:-1]}\n\n{json.dumps(body)}\n".encode()


def _git_mode(mode: int) -> bytes:
    if stat.S_ISLNK(mode):
        return b"120000"
    return b"100755" if mode & stat.S_IXUSR else b"100644"


def _quote(path: str) -> bytes:
    return b'"%s"' % os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def _load_cache(store: Path) -> tuple[str | None, dict[str, list[int]]]:
    """Return the latest checkpoint's tree and the state of its files, or nothing if either is lost."""
    try:
        cache = json.loads((store / CACHE_FILE).read_bytes())
        return _git_in_store(store, "rev-parse", "--verify", cache["ref"] + "^{tree}").strip(), cache["files"]
    except (OSError, ValueError, BridgeError):
        return None, {}


def _save_cache(store: Path, ref: str, files: dict[str, FileState], settled_ns: int) -> None:
    """Record the files' states. One that had only just changed gets none, so that it is read again next time."""
    states = {
        path: state if max(state.modified_ns, state.changed_ns) < settled_ns else () for path, state in files.items()
    }
    with suppress(OSError):  # the checkpoint is whole without it, and a cut-off file does not parse
        (store / CACHE_FILE).write_text(json.dumps({"ref": ref, "files": states}))


def prune(
    root: str, git_dirs: list[str], delete_before: float, in_use_since: float, max_stored_bytes: int
) -> dict[str, object]:
    """Delete the given stores' old checkpoints, and then more of the oldest until all under `root` fit the limit."""
    for leftover in Path(root).glob("*.deleted"):
        _delete_folder(leftover)
    refs = []
    for git_dir in git_dirs:
        with suppress(BridgeError):  # one damaged store must not keep the others from being pruned
            _remove_leftovers(Path(git_dir))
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
    for name in _git_in_store(Path(git_dir), "for-each-ref", "--format=%(refname)").splitlines():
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
        _git_in_store(store, "update-ref", "--stdin", commands="".join(f"delete {name}\n" for name in names))
        _repack(store)


def _repack(store: Path) -> None:
    try:
        _git_in_store(store, "repack", "-a", "-d", "-n", "-q", "--window=0", "--no-write-bitmap-index")
    finally:
        _remove_leftovers(store)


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
        _check(_run_git("init", "--quiet", "--bare", "--template=", str(new), **_NO_USER_CONFIG))
        (new / "info").mkdir(exist_ok=True)
        (new / "info" / "attributes").write_text(_NO_CONVERSION)  # for whoever takes a file out with git
        new.rename(store)
    _remove_leftovers(store)


def _remove_leftovers(store: Path) -> None:
    """Remove what a git that failed or was killed has left. The caller has the store to itself."""
    patterns = (
        "*.lock",
        "refs/checkpoints/*.lock",
        "fast_import_crash_*",
        "objects/pack/*tmp[-_]*",
        "objects/pack/*.keep",
    )
    for pattern in patterns:
        for path in store.glob(pattern):
            with suppress(OSError):
                path.chmod(0o600)
                path.unlink()


def _delete_store(store: Path) -> None:
    _delete_folder(store.rename(store.with_suffix(".deleted")))  # so that a kill leaves no half of a store


def _delete_folder(folder: Path) -> None:
    for pack in folder.glob("objects/pack/*"):
        pack.chmod(0o600)  # Windows deletes nothing that is read-only
    shutil.rmtree(folder)


def _fast_import(store: Path, stream: Iterator[bytes]) -> None:
    git = _start_git(
        f"--git-dir={store}", *_STORE_CONFIG, "fast-import", "--quiet", "--done", "--depth=0", **_NO_USER_CONFIG
    )
    assert git.stdin
    with suppress(OSError):  # git has ended early, and says why
        git.stdin.writelines(stream)
    _check(_finish(git))


def _git_in_store(store: Path, *arguments: str, commands: str = "") -> str:
    done = _finish(_start_git(f"--git-dir={store}", *_STORE_CONFIG, *arguments, **_NO_USER_CONFIG), commands)
    _check(done)
    return done.stdout.decode()


def _run_git(*arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    return _finish(_start_git(*arguments, **variables))


def _start_git(*arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "LC_ALL": "C", "GIT_ALLOW_PROTOCOL": "none", **variables}
    pipe = subprocess.PIPE
    try:
        # Python ignores SIGXFSZ and SIGPIPE. So does git then, and it reports a failed write in words.
        return start_process(
            ["git", *arguments], stdin=pipe, stdout=pipe, stderr=pipe, env=environment, restore_signals=False
        )
    except FileNotFoundError:
        raise BridgeError(NO_GIT) from None


def _finish(git: subprocess.Popen[bytes], commands: str = "") -> subprocess.CompletedProcess[bytes]:
    output, errors = git.communicate(commands.encode())
    return subprocess.CompletedProcess(git.args, git.returncode, output, errors)


def _check(done: subprocess.CompletedProcess[bytes]) -> None:
    """Raise a BridgeError with git's own reason, if it failed."""
    if done.returncode == 0:
        return
    errors = done.stderr.decode(errors="replace").strip()
    if re.search("No space left|Out of diskspace|quota exceeded|File too large", errors):
        raise BridgeError(DISK_FULL)
    fatal = re.search(r"^fatal: (.*)", errors, re.MULTILINE)
    cause = fatal[1] if fatal else errors.rpartition("\n")[2]
    raise BridgeError(GIT_FAILED.format(cause=cause or f"status {done.returncode}"))


def _run_job(job: str, arguments: dict[str, Any]) -> dict[str, object]:
    jobs: dict[str, Callable[..., dict[str, object]]] = {"take": take, "prune": prune}
    try:
        return jobs[job](**arguments)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise BridgeError(DISK_FULL) from None
        raise BridgeError(UNWRITABLE.format(cause=error.strerror)) from None


if __name__ == "__main__":
    os.umask(0o077)
    serve_calls(_run_job)
