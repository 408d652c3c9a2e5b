"""What the Discord side depends on: the store, the connection, and protocols for what it asks of the agents."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bridge.base.live import Choice, Order, Setting
from bridge.base.model import Ask, ChatHead, Response
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.discord.history.runner import (
    Changes,
    ExactMatch,
    Exchange,
    Format,
    RankedMatch,
    Scope,
    Stats,
    Upload,
)
from bridge.daemon.discord.link import DiscordLink
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.settings import Settings
from bridge.daemon.status.problems import Problems
from bridge.daemon.store.store import Store
from bridge.daemon.timings import Timings
from bridge.daemon.workers import Clock, Step, Workers


class TurnControls(Protocol):
    """Acts on a chat's turn. Each action returns what happened, for the user. `subject` is from a button's id."""

    async def stop(self, chat_id: str, subject: str | None, is_warned: bool = False) -> str:
        """End the turn. Unless `is_warned`, raise StopEndsReachError if that would put the chat out of reach."""

    async def decide(self, chat_id: str, subject: str, approves: bool) -> str:
        """Approve or reject the request that the agent waits on."""

    async def pick(self, chat_id: str, subject: str, place: int) -> str:
        """Choose the request's option at index `place`."""

    async def redirect(self, chat_id: str, subject: str) -> str:
        """Reject the request, and send the waiting reply instead."""

    def find_question(self, chat_id: str, subject: str) -> Ask:
        """Return the open question that a button belongs to, or raise BridgeError."""

    async def answer(self, chat_id: str, subject: str, responses: tuple[Response, ...]) -> str:
        """Answer the agent's questions."""

    async def configure(self, chat_id: str, setting: Setting, typed: str | None) -> str:
        """Set the chat's model or mode, or with nothing `typed`, describe the present one."""


class ChatStarter(Protocol):
    """Starts new chats."""

    async def open_projects(self) -> list[str]:
        """Return the projects that are open in Cursor."""

    async def obstacle(self, order: Order) -> str | None:
        """Return why the chat could not be started now, or None."""

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Return the models or modes on offer for a chat, or with no id, for a new one."""

    async def start(self, order: Order, prompt: str, idempotency_key: str) -> str:
        """Start a chat, and return its id once Cursor has saved it. A BridgeError says why there is none."""


class ChatContinuer(Protocol):
    """Continues old chats in new ones."""

    async def press(self, chat_id: str, subject: str) -> str:
        """Act on a Continue button in a chat's thread, and return the new chat's id."""

    async def carry_on(self, chat: ChatHead, words: str, in_editor: bool | None, idempotency_key: str) -> str:
        """Start a chat that continues `chat` with these words, and return its id."""


class History(Protocol):
    """Reads the history of all chats, less what may not leave the machine."""

    async def search(self, query: str, workspace: str | None, max_chats: int) -> list[ExactMatch]:
        """Return the chats that contain exactly this text, the newest first."""

    async def find(self, query: str, workspace: str | None, max_chats: int) -> list[RankedMatch]:
        """Return the chats that best match the query's words."""

    async def chats(self) -> list[ChatHead]:
        """Return the chats of every kind, the most recent first."""

    async def cached_chats(self, timeout: float) -> list[ChatHead]:
        """Return the cached chats, waiting up to `timeout` for a refresh. They may be out of date, or none."""

    async def last_turns(self, chat_id: str) -> list[Exchange] | None:
        """Return the last turns of a chat that cannot have a thread, or None for one that can."""

    async def changes(self, chat_id: str, scope: Scope) -> Changes:
        """Return the edits that the agent made in that part of a chat."""

    async def export(self, chat_id: str, format: Format) -> Upload:
        """Return a whole chat as a file."""

    async def stats(self, chat_id: str | None, workspace: str | None) -> Stats:
        """Return the totals of one chat, or else of one workspace, or else of everything."""


class Agents(Protocol):
    """The Cursor side, as commands and buttons see it. It shows nothing that `include` and `exclude` leave out."""

    @property
    def turns(self) -> TurnControls:
        """The controls of a running turn."""

    @property
    def new_chats(self) -> ChatStarter:
        """What starts new chats."""

    @property
    def continuations(self) -> ChatContinuer:
        """What continues old chats."""

    @property
    def history(self) -> History:
        """The history of all chats."""

    def chats(self) -> list[ChatHead]:
        """Return the live chats, the most recent first."""

    def bindings(self) -> list[Binding]:
        """Return the bindings of the chats that the config includes."""

    def includes(self, chat_id: str) -> bool:
        """Return whether the config includes a chat's project."""

    def configured_projects(self) -> list[str]:
        """Return the projects that the config lists."""

    async def open(self, chat_id: str) -> None:
        """Have a chat's thread created or reopened. Raise BridgeError if the chat cannot have one."""

    async def out_of_reach(self) -> list[Binding]:
        """Return the open threads that are stuck, or will be once the screen locks."""

    async def status_text(self) -> str:
        """Return the answer to `/status`."""

    async def resume_paste(self) -> bool:
        """Let the paste route work again. Return False if it was not paused."""


@dataclass(frozen=True, slots=True)
class Context:
    """The services and shared state that every part of the Discord side is given."""

    settings: Settings
    store: Store
    link: DiscordLink
    agents: Agents
    timings: Timings
    clock: Clock
    attachments: Path
    problems: Problems
    hosts: Hosts
    on_deleted: list[Callable[[int], None]] = field(default_factory=list)  # called with a message's or thread's id
    all_workers: list[Workers] = field(default_factory=list)
    made_elsewhere: dict[int, bool] = field(default_factory=dict)  # by thread: its starter names another machine

    def workers(self, name: str, step: Step) -> Workers:
        """Create workers that talk to Discord. They restart when the client closes, as its requests can then hang."""
        workers = Workers(name, step, self.timings.retry_first, self.timings.retry_max)
        self.link.on_client_closed.append(workers.interrupt)
        self.all_workers.append(workers)
        return workers

    def is_allowed(self, user_id: int) -> bool:
        """Return whether the config lets a Discord user drive agents."""
        return user_id in self.settings.discord.allowed_user_ids
