"""Makes a git worktree for a new chat, and finds where a chat can go on once its worktree is gone."""

import asyncio
import filecmp
import os
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from bridge.base.head import ChatHead, Worktree
from bridge.base.paths import private_dir
from bridge.base.redact import redact
from bridge.base.workspace import Workspace, Worktrees
from bridge.daemon.project.git import call_git
from bridge.daemon.project.git_errors import GitError
from bridge.daemon.wording import counted
from bridge.errors import BridgeError

BRANCH_PREFIX = "agent"
INCLUDE_FILE = ".worktreeinclude"
MAX_INCLUDED_FILES = 10_000
MAX_INCLUDED_BYTES = 2**30

NO_REPOSITORY = "A worktree needs a git repository, and git says: {cause}. Mend that, or leave `worktree` out."
NO_COMMIT = "A worktree starts from a commit, and this branch has none yet. Commit first, or leave `worktree` out."
REBASING = "A rebase is under way in this project. Finish or abort it first, or leave `worktree` out."
NOT_MADE = "The worktree could not be made: {cause}. Mend that and try again, or leave `worktree` out."
DETACHED = "The project is on no branch, so this worktree starts from its commit {commit}."
COPIED = f"Copied {{files}} that `{INCLUDE_FILE}` lists."
NOT_COPIED = f"⚠️ Not all that `{INCLUDE_FILE}` lists was copied: {{cause}}."
TOO_MUCH = (
    f"⚠️ Nothing that `{INCLUDE_FILE}` lists was copied, since it is over {MAX_INCLUDED_FILES:,} files or "
    f"{MAX_INCLUDED_BYTES // 2**30} GiB. Have `.cursor/worktrees.json` install dependencies instead."
)


@dataclass(slots=True)
class NewWorktree:
    """A worktree that is made for a chat, and the checkout that it comes from."""

    source: Path  # the top folder of that checkout
    root: Path  # its own top folder
    inner: str  # the project's path inside both
    branch: str
    commit: str
    copied: list[Path] = field(default_factory=list)  # the ignored files that it was given
    remarks: list[str] = field(default_factory=list)  # for the thread

    def place(self, head: ChatHead) -> ChatHead:
        """Return a chat's head moved from its project into this worktree."""
        return replace(
            head, workspace=str(self.root / self.inner), worktree=Worktree(head.workspace or "", self.branch)
        )


@dataclass(frozen=True, slots=True)
class PlannedWorktree:
    """What it takes to remove a worktree whose start a kill has cut off. Stored by field name."""

    source: bytes
    root: bytes
    branch: str
    commit: str


@asynccontextmanager
async def new_worktree(
    head: ChatHead, parent: Path, record: Callable[[PlannedWorktree], Awaitable[None]]
) -> AsyncIterator[NewWorktree]:
    """Make a worktree of the chat's project under `parent`, on a new branch. A BridgeError says why there is none.

    `record` is given the plan before anything is made. If the block fails or is cancelled, the worktree and its branch
    are removed, unless they hold work.
    """
    worktree, base = await asyncio.to_thread(_plan, head, parent)
    await record(PlannedWorktree(bytes(worktree.source), bytes(worktree.root), worktree.branch, worktree.commit))
    making = asyncio.create_task(asyncio.to_thread(_make, worktree, base))
    try:
        await asyncio.shield(making)
        yield worktree
    except BaseException:
        with suppress(BridgeError, OSError):
            await making
            await asyncio.to_thread(_remove_if_untouched, worktree)
        raise


def _plan(head: ChatHead, parent: Path) -> tuple[NewWorktree, str]:
    """Return the worktree to be made and its base branch, which is empty for a detached head."""
    project = head.workspace or ""
    try:
        source = call_git(project, "rev-parse", "--show-toplevel")
        inner = call_git(project, "rev-parse", "--show-prefix")
    except GitError as error:
        raise BridgeError(NO_REPOSITORY.format(cause=str(error).rstrip("."))) from None
    try:
        commit = call_git(source, "rev-parse", "--verify", "HEAD")
    except GitError:
        raise BridgeError(NO_COMMIT) from None
    words = re.findall(r"[a-z0-9]{1,20}", redact(head.name or "").lower())[:4]
    name = "-".join([*words, head.id[:6]])
    try:
        base = call_git(source, "branch", "--show-current")
        if not base and _is_rebasing(source):
            raise BridgeError(REBASING)
        root = private_dir(parent) / Path(project).name / name
        branch = _name_branch(source, name)
    except (GitError, OSError) as error:
        raise BridgeError(NOT_MADE.format(cause=str(error).rstrip("."))) from None
    if os.path.lexists(root) or _has_branch(source, branch):  # so all that is ever removed under these names is ours
        raise BridgeError(NOT_MADE.format(cause=f"a folder or branch called {name} exists already"))
    return NewWorktree(Path(source), root, inner, branch, commit), base


def _has_branch(source: str, branch: str) -> bool:
    return bool(call_git(source, "branch", "--list", branch))


def _make(worktree: NewWorktree, base: str) -> None:
    """Create a worktree at the repository's HEAD, named after the chat."""
    try:
        _check_out(worktree, base)
    except (GitError, OSError) as error:
        raise BridgeError(NOT_MADE.format(cause=str(error).rstrip("."))) from None
    if not base:
        worktree.remarks.append(DETACHED.format(commit=worktree.commit[:7]))
    try:
        _copy_included(worktree)
    except (BridgeError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)  # without the name of a private file
        worktree.remarks.append(NOT_COPIED.format(cause=str(cause).rstrip(".")))


def _is_rebasing(source: str) -> bool:
    git_folder = Path(call_git(source, "rev-parse", "--absolute-git-dir"))
    return (git_folder / "rebase-merge").exists() or (git_folder / "rebase-apply").exists()


def _name_branch(source: str, name: str) -> str:
    """Return `agent/NAME`, or `agent-NAME` where a branch called `agent` rules that out, here or on a remote."""
    patterns = f"refs/heads/{BRANCH_PREFIX}", f"refs/remotes/*/{BRANCH_PREFIX}"
    refs = call_git(source, "for-each-ref", "--ignore-case", "--format=%(refname)", *patterns).lower().split()
    is_taken = any(ref.endswith(f"/{BRANCH_PREFIX}") for ref in refs)
    return f"{BRANCH_PREFIX}-{name}" if is_taken else f"{BRANCH_PREFIX}/{name}"


def _check_out(worktree: NewWorktree, base: str) -> None:
    """Create the worktree, record its base, and create its branch last, so that no failure can leave that behind."""
    source, root, section = str(worktree.source), str(worktree.root), f"branch.{worktree.branch}"
    worktree.root.mkdir(parents=True)
    try:
        call_git(source, "worktree", "add", "--detach", root, worktree.commit)
        (worktree.root / worktree.inner).mkdir(parents=True, exist_ok=True)  # git may not track the project yet
        if base:
            call_git(source, "config", f"{section}.gh-merge-base", base)  # which `gh pr create` reads too
        call_git(root, "checkout", "--no-track", "-b", worktree.branch)
    except (BridgeError, OSError):
        _remove_unfinished(worktree)
        raise
    Worktrees().find(root)  # which remembers its repository, so that its files can be judged once it is gone


def _remove_unfinished(worktree: NewWorktree) -> None:
    """Remove what there is of a worktree that never got its branch."""
    source = str(worktree.source)
    with suppress(BridgeError):  # twice, for one that an interrupted git has left locked
        call_git(source, "worktree", "remove", "--force", "--force", str(worktree.root))
    with suppress(BridgeError):
        call_git(source, "config", "--remove-section", f"branch.{worktree.branch}")
    shutil.rmtree(worktree.root, ignore_errors=True)


def remove_abandoned(plan: PlannedWorktree) -> None:
    """Remove what a start that was killed has left, or raise a GitError if someone has worked there. It blocks."""
    source, root = Path(os.fsdecode(plan.source)), Path(os.fsdecode(plan.root))
    worktree = NewWorktree(source, root, "", plan.branch, plan.commit)
    if _has_branch(str(source), plan.branch):
        names = [name for name in _list_included(source) if (root / name).is_file()]
        worktree.copied = [root / name for name in filecmp.cmpfiles(source, root, names, shallow=False)[0]]
        _remove_if_untouched(worktree)
    elif not _is_on_branch(root):  # as it is if someone has taken it over, and renamed ours
        _remove_unfinished(worktree)


def _is_on_branch(root: Path) -> bool:
    try:
        return _is_worktree(root) and bool(call_git(str(root), "branch", "--show-current"))
    except GitError:
        return False


def _remove_if_untouched(worktree: NewWorktree) -> None:
    """Remove a worktree and its branch. Raise a GitError, or keep the branch, if either holds any work."""
    source = str(worktree.source)
    for path in worktree.copied:  # the committed `.gitignore` may not cover them
        path.unlink(missing_ok=True)
    if worktree.root.exists():
        call_git(source, "worktree", "remove", str(worktree.root))
    if call_git(source, "rev-parse", f"refs/heads/{worktree.branch}") == worktree.commit:
        call_git(source, "branch", "-D", worktree.branch)  # `-d` would ask whether today's HEAD has that commit


def _copy_included(worktree: NewWorktree) -> None:
    """Copy the files that `.worktreeinclude` lists and git ignores. None replaces a file, or lands outside."""
    names = _list_included(worktree.source)
    if len(names) > MAX_INCLUDED_FILES or _count_bytes(worktree.source, names) > MAX_INCLUDED_BYTES:
        worktree.remarks.append(TOO_MUCH)
        return
    root = worktree.root.resolve()
    for name in names:
        original, copy = worktree.source / name, root / name
        if os.path.lexists(copy) or not copy.parent.resolve().is_relative_to(root):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        worktree.copied.append(copy)
        if original.is_symlink():
            copy.symlink_to(os.path.realpath(original))
        else:
            shutil.copy2(original, copy)
    if worktree.copied:
        worktree.remarks.append(COPIED.format(files=counted(len(worktree.copied), "ignored file")))


def _list_included(source: Path) -> list[str]:
    if not (source / INCLUDE_FILE).is_file():
        return []
    listing = ("ls-files", "-z", "--others", "--ignored")
    listed = call_git(str(source), *listing, f"--exclude-from={INCLUDE_FILE}").split("\0")
    # A folder that is ignored whole is one entry here, which ends in a slash.
    status = call_git(str(source), "status", "--porcelain", "-z", "--no-renames", "--ignored=matching", "-unormal")
    ignored = {Path(entry[3:]) for entry in status.split("\0") if entry.startswith("!! ")}
    files = [name for name in listed if name and not name.endswith("/")]  # with a slash, it is another repository
    return [name for name in files if not ignored.isdisjoint([Path(name), *Path(name).parents])]


def _count_bytes(folder: Path, names: list[str]) -> int:
    return sum((folder / name).lstat().st_size for name in names)


def _is_worktree(folder: Path) -> bool:
    """Return whether a folder is a linked worktree. A submodule has a `.git` file too, which points elsewhere."""
    try:
        return b"/worktrees/" in (folder / ".git").read_bytes()
    except OSError:
        return False


def move_to_parent(head: ChatHead) -> ChatHead | None:
    """Return the head moved to its parent repository if its worktree is gone, and otherwise None. It blocks."""
    if not (head.worktree and head.workspace) or head.worktree.is_guess or Workspace(head.workspace).is_remote:
        return None
    folder, parent = Path(head.workspace), head.worktree.repository
    try:
        folder.stat()
    except FileNotFoundError:
        if any(map(_is_worktree, folder.parents)):  # only a folder inside it is gone
            return None
        is_checkout = any(os.path.exists(above / ".git") for above in (Path(parent), *Path(parent).parents))
        if is_checkout and os.path.isdir(parent):
            return replace(head, workspace=parent, worktree=Worktrees().find(parent))
    except OSError:
        pass  # a folder that we may not look at is not gone
    return None
