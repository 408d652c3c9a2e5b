"""Where a chat's branch stands: its base, and what is uncommitted, unmerged and unpushed. Nothing here changes it."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.daemon.project.branch_git import UserGit
from bridge.daemon.project.git import LFS_FILTER, find_filters
from bridge.daemon.project.git_errors import GitError
from bridge.daemon.project.privacy import FileRule
from bridge.errors import BridgeError

NOT_A_REPOSITORY = "This chat's project is not in a git repository. `/run git init` makes one."
DETACHED = "The checkout is on no branch (a detached head). `/run git switch -c NAME` puts it on a new one."
UNDER_WAY = "A {name} is under way here. Have the agent finish it, or `/run git {command}`."
UNMERGED = "Some files have unresolved conflicts. Have the agent resolve them."
LOCKED = "git's `index.lock` exists, so another git is at work here, or has crashed. If none is, delete that file."

# What an unfinished operation leaves in the git directory, its name, and the command that takes it back.
_OPERATIONS = (
    ("rebase-merge", "rebase", "rebase --abort"),
    ("rebase-apply", "rebase", "rebase --abort"),
    ("MERGE_HEAD", "merge", "merge --abort"),
    ("CHERRY_PICK_HEAD", "cherry-pick", "cherry-pick --abort"),
    ("REVERT_HEAD", "revert", "revert --abort"),
    ("BISECT_LOG", "bisect", "bisect reset"),
)
_SUBMODULE_MODE = "160000"
_STATUS = ("status", "--porcelain=v1", "-z", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True, slots=True)
class Branch:
    """A checkout's branch and its base. A name or a commit is "" where there is none."""

    root: str
    git_dir: str
    name: str
    commit: str
    main_checkout: str  # of the repository; "" unless this is a linked worktree
    remote: str  # to which it is pushed
    base: str
    base_commit: str
    base_checkout: str  # where the base is checked out
    config: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class UncommittedFiles:
    """A checkout's uncommitted files, by what Commit does with them. Each name is from the checkout's root on."""

    taken: tuple[str, ...] = ()
    untracked: tuple[str, ...] = ()  # those of `taken` that git does not know yet
    private: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # not this chat's, or not for `git commit --only`
    unchanged: tuple[str, ...] = ()  # on disk as in the last commit, but for what is staged or inside a submodule
    excluded: int = 0  # which are not even named
    stamps: tuple[object, ...] = ()  # change when one of `taken` does

    @property
    def count(self) -> int:
        """How many there are in all."""
        return len(self.taken) + len(self.private) + len(self.others) + len(self.unchanged) + self.excluded


@dataclass(frozen=True, slots=True)
class Outgoing:
    """What Push would send."""

    branch: str
    commit: str
    remote: str
    count: int  # of the commits that the remote is not known to have
    private: tuple[str, ...] = ()  # the private files that those add or change
    is_behind: bool = False  # the remote's branch is known to have commits that this one lacks


@dataclass(frozen=True, slots=True)
class BranchState:
    """All that `/ship` shows of a repository. Two are equal only if every step would do the same in both."""

    branch: Branch
    obstacle: str = ""  # to every step
    files: UncommittedFiles = UncommittedFiles()
    ahead: int = 0
    behind: int = 0
    is_merged: bool = False  # it is a worktree's branch that has had commits, all of which its base has
    outgoing: Outgoing | None = None  # None with no remote, or nothing of this chat's to push
    is_removable: bool = False
    ignored: tuple[str, ...] = ()  # what would go with a removable worktree


async def read_branch(folder: str) -> Branch:
    """Find a folder's branch and its base, or raise a BridgeError."""
    git = UserGit(folder)
    try:
        root = await git.read("rev-parse", "--show-toplevel")
    except GitError as error:
        if "not a git repository" in str(error):
            raise BridgeError(NOT_A_REPOSITORY) from None
        raise
    git_dir, head, commit, settings, listing, refs = await asyncio.gather(
        git.read("rev-parse", "--absolute-git-dir"),
        git.find("symbolic-ref", "--quiet", "HEAD"),
        git.find("rev-parse", "--quiet", "--verify", "HEAD"),
        git.find("config", "-z", "--get-regexp", r"^(branch|remote|filter)\."),
        git.read("worktree", "list", "--porcelain"),
        git.read("for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/remotes"),
    )
    name = head.removeprefix("refs/heads/")
    config = dict(entry.partition("\n")[::2] for entry in settings.split("\0") if entry)
    commits, targets = {}, {}
    for ref, object_id, target in (line.split(" ") for line in refs.split("\n") if line):
        commits[ref], targets[ref] = object_id, target
    checkouts = _list_checkouts(listing)
    is_linked = await asyncio.to_thread(os.path.exists, os.path.join(git_dir, "commondir"))
    remote = find_remote(config, name)

    # The key that `gh pr create` reads too. Failing that, a worktree belongs to what its main checkout is on.
    candidates = [config.get(f"branch.{name}.gh-merge-base", ""), checkouts[0][1] if is_linked else ""]
    tracking = f"refs/remotes/{remote}/"
    candidates += [targets.get(f"{tracking}HEAD", "").removeprefix(tracking), "main", "master"]
    base = base_commit = ""
    for candidate in filter(None, candidates):
        local, pushed = commits.get(f"refs/heads/{candidate}", ""), commits.get(tracking + candidate, "")
        # A worktree is merged here, and any other branch on the remote.
        if found := local if is_linked and candidate != name else pushed or local:
            base, base_commit = candidate, found
            break
    base_checkout = next((path for path, branch in checkouts if base and branch == base), "")
    main_checkout = checkouts[0][0] if is_linked else ""
    return Branch(root, git_dir, name, commit, main_checkout, remote, base, base_commit, base_checkout, config)


def _list_checkouts(listing: str) -> list[tuple[str, str]]:
    """Return the folder and the branch of each worktree in git's listing, the main one first."""
    checkouts = []
    for block in listing.strip("\n").split("\n\n"):
        fields = dict(line.partition(" ")[::2] for line in block.split("\n"))
        checkouts.append((fields.get("worktree", ""), fields.get("branch", "").removeprefix("refs/heads/")))
    return checkouts


def find_remote(config: Mapping[str, str], branch: str) -> str:
    """Return the remote to which git would push a branch, or else the only one, or ""."""
    remotes = [
        key[len("remote.") : -len(".url")] for key in config if key.startswith("remote.") and key.endswith(".url")
    ]
    keys = (f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{branch}.remote")
    wanted = [*(config.get(key, "") for key in keys), "origin", remotes[0] if len(remotes) == 1 else ""]
    return next((name for name in wanted if name in remotes), "")


async def read_state(folder: str, rule: FileRule, list_own_files: Callable[[], Awaitable[set[str]]]) -> BranchState:
    """Read where a folder's branch stands. `list_own_files` gives the chat's files, which a shared checkout needs."""
    branch = await read_branch(folder)
    git = UserGit(branch.root)
    if obstacle := await asyncio.to_thread(_find_obstacle, branch):
        return BranchState(branch, obstacle)
    entries = _split_status(await git.read(*_STATUS, "--untracked-files=all"))
    if any("U" in code or code in ("AA", "DD") for code, _ in entries):
        return BranchState(branch, UNMERGED)
    own_files = await list_own_files() if entries and not branch.main_checkout else None
    unchanged = await _find_unchanged(git, entries)
    files = await asyncio.to_thread(_sort_files, branch, rule, entries, own_files, unchanged)
    state = BranchState(branch, files=files)
    if not branch.commit:
        return state
    if branch.base_commit:
        ahead = await git.count(f"{branch.base_commit}..{branch.commit}")
        state = replace(state, ahead=ahead, behind=await git.count(f"{branch.commit}..{branch.base_commit}"))
    has_own_base = bool(branch.main_checkout and branch.base and branch.base != branch.name)
    is_in_base = has_own_base and not state.ahead
    if not is_in_base:
        state = replace(state, outgoing=await _read_outgoing(branch, rule, branch.name, branch.commit))
    elif "\n" in await git.find("reflog", "show", "-2", "--format=%H", f"refs/heads/{branch.name}", "--"):
        outgoing = await _read_outgoing(branch, rule, branch.base, branch.base_commit)
        state = replace(state, is_merged=True, outgoing=outgoing)
    is_pushed = state.outgoing is not None and not state.outgoing.count
    if has_own_base and not entries and (is_in_base or is_pushed) and not await _has_other_work(branch):
        listed = await _list_ignored(branch.root)
        if listed is not None:
            ignored = await asyncio.to_thread(_without_excluded, branch, rule, listed)
            state = replace(state, is_removable=len(ignored) == len(listed), ignored=ignored)
    return state


def _find_obstacle(branch: Branch) -> str:
    """Return why no step can work in this checkout, with the next step, or ""."""
    for marker, name, command in _OPERATIONS:
        if os.path.exists(os.path.join(branch.git_dir, marker)):
            return UNDER_WAY.format(name=name, command=command)
    if not branch.name:
        return DETACHED
    return LOCKED if os.path.exists(os.path.join(branch.git_dir, "index.lock")) else ""


def _split_status(status: str) -> list[tuple[str, str]]:
    """Return the two-letter code and the name of each entry of `git status`."""
    return [(entry[:2], entry[3:]) for entry in status.split("\0") if entry]


def _without_excluded(branch: Branch, rule: FileRule, names: list[str]) -> tuple[str, ...]:
    return tuple(name for name in names if not rule.is_excluded(os.path.join(branch.root, name)))


async def _find_unchanged(git: UserGit, entries: list[tuple[str, str]]) -> set[str]:
    """Return the entries of `git status` of which a commit of the files on disk would take nothing."""

    def list_doubtful() -> set[str]:
        submodules = {name for code, name in entries if code == " M" and os.path.isdir(os.path.join(git.folder, name))}
        return submodules | {name for code, name in entries if code in ("MM", "TT")}

    if doubtful := await asyncio.to_thread(list_doubtful):
        # `--numstat` compares contents and not only timestamps, except that a binary file takes `--patch`.
        diff = ("diff-index", "--no-renames", "--ignore-submodules=dirty", "HEAD")
        for row in (await git.read(*diff, "-z", "--numstat", "--")).split("\0")[:-1]:
            added, _, name = row.split("\t", 2)
            if name in doubtful and (added != "-" or await git.read(*diff, "--patch", "--", f":(literal){name}")):
                doubtful.remove(name)
    return doubtful | {name for code, name in entries if code == "AD"}


def _sort_files(
    branch: Branch, rule: FileRule, entries: list[tuple[str, str]], own_files: set[str] | None, unchanged: set[str]
) -> UncommittedFiles:
    """Decide what Commit does with each entry of `git status`. With no `own_files`, all are the chat's. It blocks."""
    codes = {
        name: code for code, name in reversed(entries)
    }  # a file that was only taken out of the index is listed twice
    names = _without_excluded(branch, rule, sorted(codes))
    paths = {name: os.path.normpath(os.path.join(branch.root, name)) for name in names}
    own = set(paths.values()) if own_files is None else set(map(_resolve_folder, own_files))
    candidates = [name for name in names if paths[name] in own and _can_commit_alone(codes[name], paths[name])]
    changed = [name for name in candidates if name not in unchanged]
    private = _find_private_names(branch, rule, changed)
    taken = tuple(name for name in changed if name not in private)
    return UncommittedFiles(
        taken,
        untracked=tuple(name for name in taken if codes[name] == "??"),
        private=tuple(sorted(private)),
        others=tuple(sorted(set(names) - set(candidates))),
        unchanged=tuple(name for name in candidates if name in unchanged),
        excluded=len(codes) - len(names),
        stamps=tuple(_stamp(paths[name]) for name in taken),
    )


def _find_private_names(branch: Branch, rule: FileRule, names: Sequence[str]) -> set[str]:
    """Return those of a checkout's files that neither Commit nor Push may take. It blocks."""
    paths = {name: os.path.normpath(os.path.join(branch.root, name)) for name in names}
    private_paths = rule.find_private(paths.values())
    private = {name for name in names if paths[name] in private_paths}
    # What git stores of a filtered file is for its filter to say, provided that this checkout has that filter.
    for name, driver in find_filters(branch.root, sorted(private)).items():
        is_set_up = branch.config.get(f"filter.{driver}.clean") or branch.config.get(f"filter.{driver}.process")
        if is_set_up and driver != LFS_FILTER and not rule.is_in_private_place(paths[name]):
            private.remove(name)
    return private


def _resolve_folder(path: str) -> str:
    """Resolve the links in a path's folder, as git does, but not the file, which may itself be a link."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _can_commit_alone(code: str, path: str) -> bool:
    """Return False for a repository inside this one, and for a file that was taken out of the index and kept."""
    if code == "??":
        return not os.path.isdir(path) or os.path.islink(path)
    return not (code == "D " and os.path.isfile(path))


def _stamp(path: str) -> object:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_mode


async def _read_outgoing(branch: Branch, rule: FileRule, name: str, commit: str) -> Outgoing | None:
    """Return what pushing a branch would send, as of the last fetch, or None if there is no remote."""
    git, remote = UserGit(branch.root), find_remote(branch.config, name)
    if not remote:
        return None
    pushed = await git.find("rev-parse", "--quiet", "--verify", f"refs/remotes/{remote}/{name}")
    unseen = (commit, "--not", f"--remotes={remote}")
    count = await git.count(f"{pushed}..{commit}") if pushed else await git.count(*unseen)
    # With `-c`, what a merge commit itself brings counts too.
    listing = ("log", "-z", "-c", "--root", "--format=", "--name-only", "--no-renames", "--diff-filter=AMT")
    changed = sorted(set((await git.read(*listing, *unseen, "--")).split("\0")) - {""})
    names = await asyncio.to_thread(_without_excluded, branch, rule, changed)
    private = await asyncio.to_thread(_find_private_names, branch, rule, names)
    is_behind = bool(pushed) and await git.count(f"{commit}..{pushed}") > 0
    return Outgoing(name, commit, remote, count, tuple(sorted(private)), is_behind)


async def _has_other_work(branch: Branch) -> bool:
    """Return whether a worktree that seems clean is locked, or holds work that `git status` does not show.

    That is another worktree, or a submodule's own commits or stashes.
    """
    git = UserGit(branch.root)
    checkouts = _list_checkouts(await git.read("worktree", "list", "--porcelain"))
    if any(path.startswith(f"{branch.root}/") for path, _ in checkouts):
        return True
    if await asyncio.to_thread(os.path.exists, os.path.join(branch.git_dir, "locked")):
        return True
    if not await has_submodules(branch):
        return False
    script = "git rev-list -1 HEAD --branches --not --remotes --tags && git stash list"
    return bool(await git.read("submodule", "--quiet", "foreach", "--recursive", script))


async def _list_ignored(folder: str) -> list[str] | None:
    """Return the ignored files of a checkout and its submodules, or None if they hold anything else uncommitted.

    That includes a file that git is told not to look at, and any in the folder of a submodule that is not filled in.
    """
    git = UserGit(folder)
    index = [entry.partition("\t") for entry in (await git.read("ls-files", "-z", "-v", "--stage")).split("\0")[:-1]]
    unwatched = [os.path.join(folder, name) for facts, _, name in index if facts[0] != "H"]
    if await asyncio.to_thread(any, map(os.path.lexists, unwatched)):  # a sparse checkout's are not there
        return None
    listed = _split_status(await git.read(*_STATUS, "--untracked-files=normal", "--ignored=traditional"))
    if any(code != "!!" for code, _ in listed):
        return None
    ignored = [name for _, name in listed]
    for submodule in (name for facts, _, name in index if facts.startswith(f"H {_SUBMODULE_MODE}")):
        path = os.path.join(folder, submodule)
        if contents := await asyncio.to_thread(os.listdir, path):
            inner = await _list_ignored(path) if ".git" in contents else None
            if inner is None:
                return None
            ignored += [f"{submodule}/{name}" for name in inner]
    return ignored


async def has_submodules(branch: Branch) -> bool:
    """Return whether a worktree has ever had a submodule filled in."""
    return await asyncio.to_thread(os.path.isdir, os.path.join(branch.git_dir, "modules"))
