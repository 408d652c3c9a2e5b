"""Runs git in a user's project, with nothing that the project's own config could make it start besides."""

import asyncio
import os
import subprocess

from bridge.errors import BridgeError

LONGEST_SECONDS = 120
NO_GIT = "git is not installed on that machine, or the bridge cannot find it."
TOO_SLOW = f"git did not finish within {LONGEST_SECONDS} seconds."
_OPTIONS = ("--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")


class GitError(BridgeError):
    """Its message is git's own last line."""


async def run_git(folder: str, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "CURSOR_BRIDGE_"))}
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            ["git", *_OPTIONS, "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"},
            timeout=LONGEST_SECONDS,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except FileNotFoundError:
        raise BridgeError(NO_GIT) from None
    except subprocess.TimeoutExpired:
        raise BridgeError(TOO_SLOW) from None
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("fatal: "))
    return done.stdout.decode(errors="replace")
