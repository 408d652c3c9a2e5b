"""`/diff of:branch`: all that a branch would bring to its base, committed or not."""

import asyncio
import re
from dataclasses import dataclass, replace
from pathlib import Path

from bridge.base.head import ChatHead
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.project.branch import read_branch
from bridge.daemon.project.branch_git import UserGit
from bridge.daemon.project.git import LFS_FILTER, GitReader, find_filters
from bridge.daemon.project.privacy import FileRule, ProjectFolders
from bridge.daemon.project.reading import show_path
from bridge.daemon.project.runs import find_chat_folder
from bridge.daemon.project.working_tree import (
    DIFF_WITHHELD,
    IN_LFS,
    MAX_DIFFED_BYTES,
    MAX_LISTED_CHANGES,
    NOT_TEXT,
    Repository,
    Uncommitted,
    read_working_tree,
    write_patch,
)
from bridge.daemon.settings import Settings
from bridge.daemon.wording import counted
from bridge.errors import BridgeError

MAX_NAMED_FILES = 12
NO_COMMIT = "This repository has no commit yet, so there is no base. `/diff of:git` shows what is uncommitted."
NO_BASE = "The bridge cannot tell this branch's base. `/run git config branch.BRANCH.gh-merge-base BASE` names it."
UNRELATED = "This branch shares no commit with {base}. `/diff of:git` shows what is uncommitted."

_NUMSTAT = ("--numstat", "-z", "-M", "--relative", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty")
_COUNTED_FILE = re.compile(r"(\d+|-)\t(\d+|-)\t(?:\0([^\0]*)\0)?([^\0]*)\0")


@dataclass(frozen=True, slots=True)
class BranchDiff:
    """A branch's changes, as Discord may see them."""

    summary: str
    patch: str


async def diff_branch(settings: Settings, chat: ChatHead) -> BranchDiff:
    """Compare a chat's folder with the commit at which its branch left its base, or raise a BridgeError."""
    folder, rule = await asyncio.to_thread(find_chat_folder, settings, chat)
    branch = await read_branch(folder)
    if not (branch.commit and branch.base):
        raise BridgeError(NO_BASE if branch.commit else NO_COMMIT)
    is_own_base = branch.base == branch.name and branch.remote
    base = inline_code(show_path(f"{branch.remote}/{branch.base}" if is_own_base else branch.base, 60))
    git = UserGit(folder)
    fork = await git.find("merge-base", branch.commit, branch.base_commit)
    if not fork:
        raise BridgeError(UNRELATED.format(base=base))
    commits = counted(await git.count(f"{branch.base_commit}..{branch.commit}"), "commit")
    title = f"🌿 {inline_code(show_path(branch.name or 'HEAD', 60))} → {base} · {commits}"
    return await asyncio.to_thread(_compare, folder, rule, fork, title)


def _compare(folder: str, rule: FileRule, fork: str, title: str) -> BranchDiff:
    tree = read_working_tree(ProjectFolders((Path(folder),), (), rule))
    tracked = _list_tracked(folder, fork, {change.name for change in tree.changes}, is_complete=not tree.unlisted)
    allowed = [change for change in tracked if not rule.is_excluded(str(change.path))]
    changes = _withhold(folder, rule, allowed[:MAX_LISTED_CHANGES])
    changes += [change for change in tree.changes if change.state == "untracked"]
    total = f"+{sum(change.added for change in changes)} −{sum(change.removed for change in changes)}"
    lines = [f"{title} · {counted(len(changes), 'file')}, {total}" if changes else f"{title} · nothing to bring"]
    for change in changes[:MAX_NAMED_FILES]:
        size = change.no_diff or f"+{change.added} −{change.removed}"
        lines.append(f"- {inline_code(show_path(change.name, 60))} {size}")
    if len(changes) > MAX_NAMED_FILES:
        lines.append(f"-# and {len(changes) - MAX_NAMED_FILES} more")
    if tree.unlisted or len(allowed) > MAX_LISTED_CHANGES:
        lines.append(f"-# More files have changed. Only these {len(changes)} are counted, and in the diff.")
    if tree.excluded or len(allowed) < len(tracked):
        lines.append("-# Files in excluded folders are left out.")
    try:
        return BranchDiff("\n".join(lines), write_patch(changes))
    except BridgeError as why:
        return BranchDiff("\n".join([*lines, f"-# {why}"]), "")


def _list_tracked(folder: str, fork: str, uncommitted: set[str], is_complete: bool) -> list[Uncommitted]:
    """List the tracked files that differ from `fork`. `is_complete`: `uncommitted` names every uncommitted one."""
    git = GitReader.open(folder)
    repository = Repository(git, fork, "", "")
    options = ("-c", f"core.bigFileThreshold={MAX_DIFFED_BYTES}")
    committed = {name for *_, name in _COUNTED_FILE.findall(git.read("diff-tree", "-r", *_NUMSTAT, fork, "HEAD"))}
    changes = []
    for added, removed, old_name, name in _COUNTED_FILE.findall(git.read(*options, "diff-index", *_NUMSTAT, fork)):
        if is_complete and name not in committed and name not in uncommitted:  # with its filter off, it seems changed
            continue
        change = Uncommitted(repository, name, "modified", old_name)
        if added == "-":
            changes.append(replace(change, no_diff=NOT_TEXT))
        else:
            changes.append(replace(change, added=int(added), removed=int(removed)))
    return changes


def _withhold(folder: str, rule: FileRule, changes: list[Uncommitted]) -> list[Uncommitted]:
    """Take the diff from each file that is or was private or excluded, or is in Git LFS."""
    private = rule.find_private(path for change in changes for path in change.list_paths())
    filters = find_filters(folder, [change.name for change in changes])
    screened = []
    for change in changes:
        if any(path in private or rule.is_excluded(path) for path in change.list_paths()):
            change = replace(change, added=0, removed=0, no_diff=DIFF_WITHHELD)
        elif filters.get(change.name) == LFS_FILTER:
            change = replace(change, added=0, removed=0, no_diff=IN_LFS)
        screened.append(change)
    return screened
