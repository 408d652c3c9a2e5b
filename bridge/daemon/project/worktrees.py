"""A git worktree on a new branch, so that an agent's edits stay apart from the user's."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bridge.base.model import ChatHead, Worktree
from bridge.base.paths import private_dir
from bridge.base.redact import redact
from bridge.daemon.project.git import GitError, run_git
from bridge.errors import BridgeError

NO_WORKTREE = "A worktree needs a git repository with a commit, and git says: {cause}. Leave `worktree` out."


@asynccontextmanager
async def in_new_worktree(head: ChatHead, parent: Path) -> AsyncIterator[ChatHead]:
    """Create a worktree of the chat's project under `parent`, and yield the chat's head moved into it.

    The worktree is removed only if the block fails and has left it untouched.
    """
    project = head.workspace or ""
    words = re.findall(r"[a-z0-9]{1,20}", redact(head.name or "").lower())[:4]
    name = "-".join([*words, head.id[:6]])
    branch, root = f"agent/{name}", parent / Path(project).name / name
    await asyncio.to_thread(private_dir, parent)
    try:
        inner = (await run_git(project, "rev-parse", "--show-prefix")).removesuffix("\n")
        await run_git(project, "worktree", "add", "-b", branch, str(root), "HEAD")
    except GitError as error:
        raise BridgeError(NO_WORKTREE.format(cause=error)) from None
    try:
        # The project may be a folder that git does not track yet.
        await asyncio.to_thread((root / inner).mkdir, parents=True, exist_ok=True)
        yield replace(head, workspace=str(root / inner), worktree=Worktree(project, branch))
    except BridgeError:
        with suppress(BridgeError):  # without force, git refuses both for one that holds work
            await run_git(project, "worktree", "remove", str(root))
            await run_git(project, "branch", "--delete", branch)
        raise
