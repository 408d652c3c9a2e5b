"""Runs git in a user's project, with nothing that its config could start besides."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bridge.base.processes import child_environment, run_process
from bridge.daemon.project.git_errors import NO_GIT, GitError, find_git_cause
from bridge.errors import BridgeError

GIT_TIMEOUT_SECONDS = 120
MAX_GIT_OUTPUT_BYTES = 8 * 2**20
GIT_TOO_SLOW = f"git did not finish within {GIT_TIMEOUT_SECONDS} seconds."
GIT_OUTPUT_TOO_LARGE = f"git's answer is over {MAX_GIT_OUTPUT_BYTES // 2**20} MiB, which is too much to show here."
ODD_FILTER = "The repository has a filter with so odd a name that git cannot be told to leave it out. Rename it."
LFS_FILTER = "lfs"
_OPTIONS = ("--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=false")
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_FILTER_OFF = ("clean=", "smudge=", "process=", "required=false")


async def run_git(folder: str, *arguments: str) -> str:
    """Run a git command in a thread and return its output. Raise a GitError if it fails."""
    return await asyncio.to_thread(_run_git_blocking, folder, arguments, {})


def call_git(folder: str, *arguments: str) -> str:
    """Run a git command, and return its output less the last newline, with file names as the system spells them.

    It blocks, and raises a GitError if git fails.
    """
    return os.fsdecode(_capture_git(folder, (*_NO_HOOKS, *arguments), {})).removesuffix("\n")


def find_hook(folder: str, name: str) -> str | None:
    """Return the path of the repository's hook of that name, if it has one that git would run. It blocks."""
    relative = _capture_git(folder, ("rev-parse", "--git-path", f"hooks/{name}"), {}).removesuffix(b"\n")
    path = os.path.join(folder, os.fsdecode(relative))
    return path if os.path.isfile(path) and os.access(path, os.X_OK) else None


@dataclass(frozen=True, slots=True)
class GitReader:
    """Runs git commands that only look, with none of the config's filters and no fetch of a missing object.

    Its methods block.
    """

    folder: str
    options: tuple[str, ...]

    @classmethod
    def open(cls, folder: str) -> Self:
        """Make a reader for a folder, with options that switch off each filter in its config."""
        keys = _run_git_blocking(folder, ("config", "--list", "--name-only", "-z"), {}).split("\0")
        filters = sorted({key.rpartition(".")[0] for key in keys if key.startswith("filter.")} - {"filter"})
        if any("=" in name or "\ufffd" in name for name in filters):
            raise BridgeError(ODD_FILTER)
        return cls(folder, tuple(word for name in filters for off in _FILTER_OFF for word in ("-c", f"{name}.{off}")))

    def read(self, *arguments: str) -> str:
        """Run a git command and return its output. Raise a GitError if it fails."""
        return _run_git_blocking(self.folder, (*self.options, *arguments), {"GIT_ALLOW_PROTOCOL": "none"})


def find_filters(folder: str, names: Sequence[str]) -> dict[str, str]:
    """Return the filter that git's attributes give each of these files, for those that have one. It runs none."""
    listing = b"".join(os.fsencode(name) + b"\0" for name in names)
    answer = _run_git_blocking(
        folder, ("check-attr", "-z", "--stdin", "filter"), {"GIT_ALLOW_PROTOCOL": "none"}, listing
    )
    values = answer.split("\0")[2::3]  # each file has three fields: its name, the attribute and the value
    return {name: value for name, value in zip(names, values, strict=True) if value not in ("unspecified", "unset")}


def _run_git_blocking(folder: str, arguments: Sequence[str], variables: Mapping[str, str], stdin: bytes = b"") -> str:
    return _capture_git(folder, (*_NO_HOOKS, *arguments), variables, stdin).decode(errors="replace")


def _capture_git(folder: str, arguments: Sequence[str], variables: Mapping[str, str], stdin: bytes = b"") -> bytes:
    environment = child_environment(without=("GIT_",))
    with tempfile.TemporaryFile() as output:  # so that its size is known before it is in memory
        try:
            done = run_process(
                ["git", *_OPTIONS, "-C", folder, *arguments],
                input=stdin,
                stdout=output,
                env={**environment, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **variables},
                timeout=GIT_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise BridgeError(NO_GIT) from None
        except subprocess.TimeoutExpired:
            raise BridgeError(GIT_TOO_SLOW) from None
        if done.returncode:
            raise GitError(find_git_cause(done.stderr))
        if output.seek(0, os.SEEK_END) > MAX_GIT_OUTPUT_BYTES:
            raise BridgeError(GIT_OUTPUT_TOO_LARGE)
        output.seek(0)
        return output.read()
