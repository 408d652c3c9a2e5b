"""Runs git for the worker that keeps checkpoints: in a store of ours, or only to look at the user's repository."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from bridge.base.processes import start_process
from bridge.daemon.project.git_errors import NO_GIT, find_git_cause
from bridge.errors import BridgeError

DISK_FULL = "The disk that holds the bridge's checkpoints is full. Free some space."
GIT_FAILED = "git failed, and says: {cause}"

MAX_REFLOG_ENTRIES = 100

LOOK_ONLY = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_STORE_CONFIG = (
    *("-c", "core.ignoreCase=false", "-c", "core.protectNTFS=false", "-c", "core.protectHFS=false"),
    *("-c", "core.compression=1", "-c", "fastimport.unpackLimit=0"),  # git syncs a pack to disk, but no loose object
)
_OPERATIONS = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge"}  # by the file that marks one


class GitHead(TypedDict):
    """Where a repository's HEAD is, and how it came there."""

    branch: str  # empty when detached
    commit: str  # empty before the first
    operation: str  # "rebase" or "merge", while one is under way
    reflog: list[str]  # newest first, each as "TIME COMMIT ACTION"


def read_head(folder: str) -> GitHead:
    """Return the state of HEAD in the repository around a folder. Its fields are empty if there is none."""
    reflog = ("log", "-g", "--no-show-signature", f"-{MAX_REFLOG_ENTRIES}", "--date=unix", "--format=%gd %H %gs")
    questions = [
        ("symbolic-ref", "--quiet", "HEAD"),
        ("rev-parse", "--quiet", "--verify", "HEAD"),
        ("rev-parse", "--absolute-git-dir"),
        (*reflog, "HEAD", "--"),
    ]
    started = [start_git("-C", folder, *LOOK_ONLY, *question) for question in questions]
    branch, commit, git_dir, entries = (os.fsdecode(finish_git(git).stdout).removesuffix("\n") for git in started)
    under_way = [name for mark, name in _OPERATIONS.items() if git_dir and os.path.exists(f"{git_dir}/{mark}")]
    return GitHead(
        branch=branch,
        commit=commit,
        operation=under_way[0] if under_way else "",
        reflog=[entry.partition(":")[0] for entry in entries.split("\n") if entry],
    )


def fast_import(store: Path, stream: Iterator[bytes]) -> str:
    """Feed a stream to `git fast-import` in a store, and return what its `get-mark` commands print."""
    git = start_git(
        f"--git-dir={store}", *_STORE_CONFIG, "fast-import", "--quiet", "--done", "--depth=0", **NO_USER_CONFIG
    )
    assert git.stdin
    with suppress(OSError):  # git has ended early, and says why
        git.stdin.writelines(stream)
    return check_git(finish_git(git)).decode().strip()


def git_in_store(store: Path, *arguments: str, commands: str = "") -> bytes:
    """Run a git command in a store, with none of the user's config, and return its output."""
    git = start_git(f"--git-dir={store}", *_STORE_CONFIG, *arguments, **NO_USER_CONFIG)
    return check_git(finish_git(git, commands))


def try_git(*arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    """Run git to its end, whether it fails or not."""
    return finish_git(start_git(*arguments, **variables))


def start_git(*arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    """Start git with these further environment variables. It can fetch nothing."""
    environment = {**os.environ, "LC_ALL": "C", "GIT_ALLOW_PROTOCOL": "none", **variables}
    pipe = subprocess.PIPE
    try:
        # Python ignores SIGXFSZ and SIGPIPE. So does git then, and it reports a failed write in words.
        return start_process(
            ["git", *arguments], stdin=pipe, stdout=pipe, stderr=pipe, env=environment, restore_signals=False
        )
    except FileNotFoundError:
        raise BridgeError(NO_GIT) from None


def finish_git(git: subprocess.Popen[bytes], commands: str = "") -> subprocess.CompletedProcess[bytes]:
    """Give a started git its input, and wait for its end."""
    output, errors = git.communicate(os.fsencode(commands))
    return subprocess.CompletedProcess(git.args, git.returncode, output, errors)


def check_git(done: subprocess.CompletedProcess[bytes]) -> bytes:
    """Return git's output, or raise a BridgeError with its own reason if it failed."""
    if done.returncode == 0:
        return done.stdout
    if re.search(b"No space left|Out of diskspace|quota exceeded|File too large", done.stderr):
        raise BridgeError(DISK_FULL)
    raise BridgeError(GIT_FAILED.format(cause=find_git_cause(done.stderr) or f"status {done.returncode}"))
