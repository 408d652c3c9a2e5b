"""Which repository a git worktree belongs to, so that its chats are filtered and named as that repository's.

The answer is what the chat records, else the folder's `.git` file, else what that file said when it was last seen.
With none of those, the name of a folder in `.cursor/worktrees` gives a guess.
"""

import logging
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bridge.base import paths
from bridge.base.model import ChatHead, Worktree
from bridge.base.workspace import Workspace

log = logging.getLogger(__name__)

OWNERS_FILE = "worktrees.json"  # in the state folder, since nothing could rebuild it
_MAX_POINTER_BYTES = 8192
_GIT_FOLDER = re.compile(r"(?P<common>.+)[/\\]worktrees[/\\][^/\\]+")
_CURSORS_OWN = re.compile(r"(?P<parent>.*[/\\]\.cursor[/\\]worktrees[/\\](?P<name>[^/\\]+))[/\\](?P<leaf>[^/\\]+)")

_Root = tuple[str, Worktree]  # a worktree's top folder, and what that belongs to


class Worktrees:
    """Finds the repositories of worktrees, and caches what it sees of the disk.

    `list_projects` is called only for a guess.
    """

    def __init__(self, list_projects: Callable[[], Iterable[str | None]] = tuple) -> None:
        self._list_projects = list_projects
        self._found: dict[str, Worktree | None] = {}
        self._roots: dict[str, _Root | None] = {}
        self._guesses: dict[str, str] = {}
        self._remembered: dict[str, Worktree] | None = None

    def place(self, head: ChatHead) -> ChatHead:
        """Return the head with its `worktree` filled in, or the very same object if it is in none."""
        worktree = self._complete(head.worktree, head.workspace) if head.worktree else self.find(head.workspace)
        return replace(head, worktree=worktree) if worktree else head

    def find(self, folder: str | None) -> Worktree | None:
        """Return the worktree that a folder is in, or None.

        For a folder inside a worktree, the repository is the same folder of the main checkout.
        """
        if not folder:
            return None
        if folder not in self._found:
            self._found[folder] = self._look_up(folder)
        return self._found[folder]

    def _look_up(self, folder: str) -> Worktree | None:
        # A Windows share can take many seconds to say that it is not there.
        is_local = os.path.isabs(folder) and not folder.startswith(("\\\\", "//")) and "\0" not in folder
        if is_local:
            real = os.path.realpath(folder)
            if found := self._find_root(real):
                root, worktree = found
                return replace(worktree, repository=worktree.repository + real[len(root) :])
        if own := _CURSORS_OWN.match(folder):
            repository = self._guess_repository(own["parent"], own["name"]) + folder[own.end() :]
            return Worktree(repository, own["leaf"], is_guess=True)
        return None

    def _complete(self, recorded: Worktree, workspace: str | None) -> Worktree:
        """Fill in what Cursor did not record of a worktree.

        Cursor may record only the worktree's folder. Short of better, a window that is elsewhere is its owner.
        """
        folder = recorded.folder or workspace or ""
        found = self.find(folder) or Worktree(folder, is_guess=True)
        recorded = replace(recorded, branch=recorded.branch or found.branch or re.split(r"[/\\]", folder)[-1])
        is_elsewhere = found.is_guess and workspace and not Workspace(folder).holds(Workspace(workspace))
        if source := recorded.repository or (is_elsewhere and workspace):
            found = self.find(source) or Worktree(source)
            if found.repository != source:
                recorded = replace(recorded, made_from=source)
        return replace(recorded, repository=found.repository, is_guess=found.is_guess)

    def _find_root(self, folder: str) -> _Root | None:
        """Return the top folder of the worktree that a folder is in, with what it belongs to."""
        below = []
        while folder not in self._roots:
            marker, parent = os.path.join(folder, ".git"), os.path.dirname(folder)
            if worktree := _read_pointer(marker):
                self._roots[folder] = folder, self._remember(folder, worktree)
            elif os.path.isdir(marker) or parent == folder:
                self._roots[folder] = None
            elif worktree := self._recall().get(folder):
                self._roots[folder] = folder, worktree
            else:
                below.append(folder)
                folder = parent
        self._roots.update(dict.fromkeys(below, self._roots[folder]))
        return self._roots[folder]

    def _guess_repository(self, parent: str, name: str) -> str:
        """Return the one known project of that name on the same host, or else the folder of its worktrees."""
        if parent not in self._guesses:
            known = {*self._list_projects(), *(worktree.repository for worktree in self._recall().values())}
            named = {each for each in known if each and each.endswith((f"/{name}", f"\\{name}"))}
            named = {each for each in named if _find_host(each) == _find_host(parent) and not _CURSORS_OWN.match(each)}
            self._guesses[parent] = named.pop() if len(named) == 1 else parent
        return self._guesses[parent]

    def _recall(self) -> dict[str, Worktree]:
        if self._remembered is None:
            self._remembered = _load_owners()
        return self._remembered

    def _remember(self, root: str, worktree: Worktree) -> Worktree:
        """Save a worktree's owner, and return it.

        One that is on no branch, as in a rebase, keeps the name of its last.
        """
        before = self._recall().get(root)
        if before and before.repository == worktree.repository and not worktree.branch:
            return before
        if worktree != before:
            self._remembered = _load_owners() | {root: worktree}  # another process may have added some
            _save_owners(self._remembered)
        return worktree


def _find_host(folder: str) -> list[str]:
    return folder.split("/")[:3] if "://" in folder else []


def _read_line(path: str) -> str:
    """Return a file's first line, or "". Only a regular file is read, since opening a pipe would wait for ever."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.readline(_MAX_POINTER_BYTES).decode(errors="replace").strip()
    except OSError as error:
        log.debug("Cannot read %s: %s", path, error)
    return ""


def _read_pointer(marker: str) -> Worktree | None:
    """Return the worktree that a `.git` file describes, or None. A submodule's points into `modules`, and is none."""
    line = _read_line(marker)
    if not line.startswith("gitdir: "):
        return None
    git_folder = os.path.normpath(os.path.join(os.path.dirname(marker), line.removeprefix("gitdir: ")))
    if not (found := _GIT_FOLDER.fullmatch(git_folder)):
        return None
    common = found["common"]
    is_inside_checkout = os.path.basename(common).startswith(".")  # as `.git` is, and the usual `.bare`
    branch = _read_line(os.path.join(git_folder, "HEAD")).partition("ref: refs/heads/")[2]
    return Worktree(os.path.dirname(common) if is_inside_checkout else common, branch)


def _owners_file() -> Path:
    return paths.state_dir() / OWNERS_FILE


def _load_owners() -> dict[str, Worktree]:
    try:
        saved = _owners_file().read_bytes()
        import json  # only now, since start-up is most of what `list` costs

        owners = json.loads(saved)
        return {root: Worktree(str(repository), str(branch)) for root, (repository, branch) in owners.items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        log.debug("The owners of earlier worktrees cannot be read, so they will be guessed: %r", error)
        return {}


def _save_owners(owners: dict[str, Worktree]) -> None:
    import json

    try:
        paths.private_dir(paths.state_dir())
        with paths.atomic_file(_owners_file()) as file:
            file.write(json.dumps({root: [each.repository, each.branch] for root, each in owners.items()}).encode())
    except OSError as error:
        log.debug("A worktree's owner cannot be remembered, so it will be guessed once that is gone: %s", error)
