"""A chat as a list has it. It is apart from `model`, so that `list` and `find` start without loading that."""

from dataclasses import dataclass
from typing import Protocol

NAMESAKE_MARK = "~"  # parts an id that two chats share from what tells them apart


def find_shared_id(chat_id: str) -> str:
    """Return a chat's id without the suffix, such as `~transcript`, that tells it from a namesake."""
    return chat_id.partition(NAMESAKE_MARK)[0]


@dataclass(frozen=True, slots=True)
class Worktree:
    """The repository and branch of a workspace that is a git worktree."""

    repository: str
    branch: str = ""
    folder: str = ""  # as Cursor recorded it; the workspace can be the window from which the worktree was made
    is_guess: bool = False  # only a folder's name points to that repository
    made_from: str = ""  # another worktree of that repository, if this one was made from there


class Placed(Protocol):
    """Anything that has a chat's workspace and worktree: a chat, or what is remembered of one."""

    @property
    def workspace(self) -> str | None:
        """The folder that the chat was opened in, if known."""

    @property
    def worktree(self) -> Worktree | None:
        """The git worktree that the chat works in, if any."""


def find_project_of(chat: Placed) -> str | None:
    """Return a chat's project: its worktree's repository, or else its workspace."""
    return chat.worktree.repository if chat.worktree else chat.workspace


@dataclass(frozen=True, slots=True)
class ChatHead:
    """A chat as a list shows it."""

    id: str
    name: str | None = None
    workspace: str | None = None  # an absolute path, or a URI when remote
    created_at: float | None = None
    updated_at: float | None = None  # when the last turn started, not the last activity
    active_at: float | None = None  # Cursor's checkpoint time, which beats while a turn runs
    is_archived: bool = False
    is_draft: bool = False
    is_subagent: bool = False
    parent_id: str | None = None
    has_pending_plan: bool = False  # can be months out of date
    worktree: Worktree | None = None
    kind: str = "editor"  # the name of its `AgentKind`
    agent: str = ""  # the name of the agent that the bridge runs for it; empty for any other chat
