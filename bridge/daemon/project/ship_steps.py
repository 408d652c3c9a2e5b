"""Commit, Merge, Push and Remove. Each acts on the commits and files that were shown, and wholly or not at all.

Each returns the line that says what it did, or raises a ToolFailure that says what it left, and the next step.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bridge.daemon.project.branch import Branch, BranchState, Outgoing, has_submodules
from bridge.daemon.project.branch_git import ToolFailure, UserGit
from bridge.daemon.project.ship_card import quote
from bridge.daemon.wording import counted

NOT_COMMITTED = (
    "Nothing was committed. Fix what git or its hook reports, and press Commit again. `/ship` resets the message."
)
CONFLICT = (
    "{branch} conflicts with {base}, so both are as they were. "
    "Merge {base} into {branch} in its worktree, resolve the conflicts, and commit."
)
OLD_GIT = (
    "{base} has moved on, and to merge safely then takes git 2.38. Upgrade git, or merge {base} into {branch} first."
)
NOT_MERGED = "Nothing was merged, and {base} is as it was. Clear what git reports, and press Merge again."
SWITCHED = "Nothing was merged, since the checkout that was on {base} has left it meanwhile."
HOOK_FAILED = (
    "Nothing was merged, since the `{hook}` hook failed. Fix what it reports, or merge {base} into {branch} in its "
    "worktree, where the hook has the ignored files too. Then press Merge again."
)
REJECTED = "{remote} has commits on {branch} that are not here, so nothing was pushed. Pull them in, and push again."
NOT_PUSHED = (
    "The push did not go through. Fix what git reports, and press Push again. "
    "A password or passphrase cannot be typed from here: at the desk, put it in a credential helper or `ssh-add`."
)
NOT_REMOVED = "The worktree was not removed. Clear what git reports, and press Remove again."
LEFTOVER = "git could not delete all its files. Delete the rest at the desk: {folder}, in the folder that held it."
BRANCH_KEPT = "The worktree is removed, but its branch {branch} is kept."

_FROM_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")


def _list_pathspecs(names: Iterable[str], magic: str = "literal") -> bytes:
    # Not `--literal-pathspecs`, which hooks would inherit.
    return b"".join(os.fsencode(f":({magic}){name}\0") for name in names)


async def commit(git: UserGit, state: BranchState, message: str) -> str:
    """Commit the chat's files as they are on disk. Whatever else is staged stays so."""
    files = state.files
    new = _list_pathspecs(files.untracked)
    # A name also stands for all below it, and a file can have become a folder that holds one which must stay out.
    below = tuple(f"{name}/" for name in files.taken)
    left_out = [name for name in (*files.private, *files.others) if name.startswith(below)]
    only = _list_pathspecs(files.taken) + _list_pathspecs(left_out, "literal,exclude")
    result = await git.run("add", "--intent-to-add", *_FROM_STDIN, stdin=new) if new else None
    if result is None or not result.code:
        text = message.replace("\0", "")
        result = await git.run("commit", "--quiet", "--only", f"--message={text}", *_FROM_STDIN, stdin=only)
    made = await git.find("rev-parse", "--quiet", "--verify", "HEAD")
    was_stopped_afterwards = result.code < 0 and made != state.branch.commit  # in a post-commit hook
    if result.code and not was_stopped_afterwards:
        await forget_intents(git, files.untracked)
        raise ToolFailure(NOT_COMMITTED, result.words, agent_can_help=True)
    return f"Committed {counted(len(files.taken), 'file')} as `{made[:7]}`."


async def forget_intents(git: UserGit, names: Iterable[str]) -> None:
    """Make the files untracked again that a commit which failed had announced to git."""
    announced = await git.find("diff-files", "-z", "--name-only", "--diff-filter=A")
    if ours := set(announced.split("\0")).intersection(names):
        await git.run("rm", "--quiet", "--cached", *_FROM_STDIN, stdin=_list_pathspecs(ours))


async def merge(git: UserGit, state: BranchState) -> str:
    """Bring a worktree's branch into its base. The merge is made outside any checkout, and then fast-forwarded to."""
    branch = state.branch
    names = {"branch": quote(branch.name), "base": quote(branch.base)}
    merged = await _make_merge_commit(git, branch, names) if state.behind else branch.commit
    if branch.base_checkout:
        there = replace(git, folder=branch.base_checkout)
        if await there.find("symbolic-ref", "--quiet", "HEAD") != f"refs/heads/{branch.base}":
            raise ToolFailure(SWITCHED.format(**names))
        despite_config = ("--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
        result = await there.run("merge", "--quiet", *despite_config, merged)
    else:  # a fetch moves a branch only forward, and not while it is being rebased
        refspec = f"{merged}:refs/heads/{branch.base}"
        result = await git.run("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", ".", refspec)
    if result.code and await git.find("rev-parse", f"refs/heads/{branch.base}") != merged:
        raise ToolFailure(NOT_MERGED.format(**names), result.words)
    return f"Merged {counted(state.ahead, 'commit')} into {names['base']}."


async def _make_merge_commit(git: UserGit, branch: Branch, names: dict[str, str]) -> str:
    """Return a commit that merges the branch into its base, and that nothing points to yet."""
    result = await git.run("merge-tree", "--write-tree", "--name-only", branch.base_commit, branch.commit)
    if result.code == 1 and result.stdout:
        words = result.words.partition("\n\n")[2].replace(branch.base_commit, branch.base)
        raise ToolFailure(CONFLICT.format(**names), words.replace(branch.commit, branch.name), agent_can_help=True)
    if "usage: git merge-tree" in result.words:
        raise ToolFailure(OLD_GIT.format(**names), agent_can_help=True)
    if not result.code:
        signing = ["-S"] if await git.find("config", "--type=bool", "commit.gpgSign") == "true" else []
        parents = ("-p", branch.base_commit, "-p", branch.commit)
        tree, scratch = result.stdout.strip(), tempfile.mkdtemp(prefix="cursor-bridge-merge-")
        try:
            message = await _run_merge_hooks(git, branch, tree, Path(scratch), names)
        finally:
            await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        result = await git.run("commit-tree", *signing, *parents, tree, stdin=message)
    if result.code:
        raise ToolFailure(NOT_MERGED.format(**names), result.words)
    return result.stdout.strip()


async def _run_merge_hooks(git: UserGit, branch: Branch, tree: str, scratch: Path, names: dict[str, str]) -> bytes:
    """Run the hooks that `git merge` would before its commit, and return the message that they leave.

    `pre-merge-commit` judges the merged files, so it runs in a checkout of them in `scratch`.
    """
    there, message = replace(git, folder=branch.base_checkout or branch.root), scratch / "MERGE_MSG"
    hooks = await there.read("rev-parse", "--path-format=absolute", "--git-path", "hooks")

    async def run_hook(where: UserGit, hook: str, *arguments: str) -> None:
        result = await where.run(
            "-c", f"core.hooksPath={hooks}", "hook", "run", "--ignore-missing", hook, "--", *arguments
        )
        if result.code:
            raise ToolFailure(HOOK_FAILED.format(hook=hook, **names), result.words, agent_can_help=True)

    if await asyncio.to_thread(os.access, os.path.join(hooks, "pre-merge-commit"), os.X_OK):
        # A worktree that the repository does not list, so that a kill leaves nothing there to tidy up.
        git_dir = scratch / "merged" / ".git"
        git_dir.mkdir(parents=True)
        shared = await git.read("rev-parse", "--path-format=absolute", "--git-common-dir")
        (git_dir / "commondir").write_bytes(os.fsencode(f"{shared}\n"))
        (git_dir / "HEAD").write_bytes(f"{branch.base_commit}\n".encode())
        checkout = replace(git, folder=str(git_dir.parent))
        result = await checkout.run("read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
        if result.code:
            raise ToolFailure(NOT_MERGED.format(**names), result.words)
        await run_hook(checkout, "pre-merge-commit")
    message.write_bytes(os.fsencode(f"Merge branch '{branch.name}'\n"))
    await run_hook(there, "prepare-commit-msg", str(message), "merge")
    await run_hook(there, "commit-msg", str(message))
    return message.read_bytes()


async def push(git: UserGit, branch: Branch, outgoing: Outgoing) -> str:
    """Push one commit to the remote's branch of the same name, never by force."""
    name, remote, target = outgoing.branch, outgoing.remote, f"refs/heads/{outgoing.branch}"
    result = await git.run("push", "--porcelain", "--no-follow-tags", "--", remote, f"{outgoing.commit}:{target}")
    if result.code and "\t[rejected]" in result.stdout:
        rejection = REJECTED.format(remote=quote(remote), branch=quote(name))
        raise ToolFailure(rejection, result.words, agent_can_help=True)
    if result.code:
        raise ToolFailure(NOT_PUSHED, result.words, agent_can_help=True)
    await git.run("update-ref", f"refs/remotes/{remote}/{name}", outgoing.commit)  # a clone of one branch does not
    if f"branch.{name}.remote" not in branch.config:
        await git.run("branch", f"--set-upstream-to=refs/remotes/{remote}/{name}", "--", name)
    return f"Pushed {quote(name)} to {quote(remote)}."


async def remove(git: UserGit, branch: Branch) -> str:
    """Remove a worktree that `read_state` has just found removable, and then its branch."""
    main = replace(git, folder=branch.main_checkout)
    # git refuses any worktree with submodules otherwise. That they hold no work has been checked.
    despite_submodules = ["--force"] if await has_submodules(branch) else []
    result = await main.run("worktree", "remove", *despite_submodules, "--", branch.root)
    if not result.code:
        return await delete_branch(main, branch.name, branch.commit)
    if await asyncio.to_thread(os.path.exists, branch.git_dir):
        raise ToolFailure(NOT_REMOVED, result.words)
    # git has met a file that it cannot delete, and has forgotten the worktree all the same.
    leftover = await asyncio.to_thread(_set_aside, branch.root)
    done = await delete_branch(main, branch.name, branch.commit)
    return f"{done} {LEFTOVER.format(folder=quote(os.path.basename(leftover)))}"


def _set_aside(root: str) -> str:
    """Rename what is left of a worktree, so that its chat finds it gone, and return where that now is. It blocks."""
    leftover = f"{root}.leftover"
    try:
        os.rename(root, leftover)
    except OSError:
        return root
    return leftover


async def delete_branch(git: UserGit, name: str, commit: str) -> str:
    """Delete a removed worktree's branch, unless it has moved from `commit` or is checked out again."""
    found = await git.read("for-each-ref", "--format=%(objectname)%(worktreepath)", f"refs/heads/{name}")
    if found and (found != commit or (await git.run("update-ref", "-d", f"refs/heads/{name}", commit)).code):
        return BRANCH_KEPT.format(branch=quote(name))
    await git.run("config", "--remove-section", f"branch.{name}")
    return f"Removed the worktree and its branch {quote(name)}, which was at `{commit[:7]}`."
