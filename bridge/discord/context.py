"""What the Discord side works with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bridge.clock import Clock
from bridge.discord.findings import Changes, Exchange, Format, Found, Hit, Scope, Stats, Upload
from bridge.discord.link import Link
from bridge.live import Choice, Order, Setting
from bridge.model import Ask, ChatHead, Response
from bridge.problems import Problems
from bridge.remote.hosts import Hosts
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync.binding import Binding
from bridge.sync.timings import Timings
from bridge.workers import Step, Workers


class TurnControls(Protocol):
    """Each returns what happened, for the user. `subject` is a button's."""

    async def stop(self, chat_id: str, subject: str | None, is_warned: bool = False) -> str: ...

    async def decide(self, chat_id: str, subject: str, approves: bool) -> str: ...

    async def pick(self, chat_id: str, subject: str, place: int) -> str: ...

    async def redirect(self, chat_id: str, subject: str) -> str: ...

    def find_question(self, chat_id: str, subject: str) -> Ask: ...

    async def answer(self, chat_id: str, subject: str, responses: tuple[Response, ...]) -> str: ...

    async def configure(self, chat_id: str, setting: Setting, typed: str | None) -> str: ...


class NewChats(Protocol):
    async def open_projects(self) -> list[str]: ...

    async def obstacle(self, order: Order) -> str | None: ...

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]: ...

    async def start(self, order: Order, prompt: str, occasion: str) -> str:
        """The new chat's id, once Cursor has saved it. A BridgeError says why there is none."""


class Continuations(Protocol):
    """Each returns the new chat's id."""

    async def press(self, chat_id: str, subject: str) -> str: ...

    async def carry_on(self, chat: ChatHead, words: str, in_editor: bool | None, occasion: str) -> str: ...


class History(Protocol):
    async def search(self, query: str, workspace: str | None, most_chats: int) -> list[Hit]: ...

    async def find(self, query: str, workspace: str | None, most_chats: int) -> list[Found]: ...

    async def chats(self) -> list[ChatHead]:
        """Of every kind, the most recent first."""

    async def chats_at_hand(self, patience: float) -> list[ChatHead]:
        """The same within that many seconds, and so perhaps out of date or none."""

    async def ending(self, chat_id: str) -> list[Exchange] | None:
        """The last turns of a chat that cannot have a thread. None for one of the editor's."""

    async def changes(self, chat_id: str, scope: Scope) -> Changes: ...

    async def export(self, chat_id: str, format: Format) -> Upload: ...

    async def stats(self, chat_id: str | None, workspace: str | None) -> Stats: ...


class Agents(Protocol):
    """The Cursor side, as commands and buttons see it. It shows nothing that `include` and `exclude` leave out."""

    @property
    def turns(self) -> TurnControls: ...

    @property
    def new_chats(self) -> NewChats: ...

    @property
    def continuations(self) -> Continuations: ...

    @property
    def history(self) -> History: ...

    def chats(self) -> list[ChatHead]:
        """The most recent first."""

    def bindings(self) -> list[Binding]: ...

    def includes(self, chat_id: str) -> bool: ...

    def configured_projects(self) -> list[str]: ...

    async def open(self, chat_id: str) -> None: ...

    async def out_of_reach(self) -> list[Binding]: ...

    async def status_text(self) -> str: ...

    async def resume_paste(self) -> bool:
        """False if the route was not paused."""


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    store: Store
    link: Link
    agents: Agents
    timings: Timings
    clock: Clock
    attachments: Path
    problems: Problems
    hosts: Hosts
    on_deleted: list[Callable[[int], None]] = field(default_factory=list)  # told a message's or a thread's id
    all_workers: list[Workers] = field(default_factory=list)
    made_elsewhere: dict[int, bool] = field(default_factory=dict)  # by thread: its starter names another machine

    def workers(self, name: str, step: Step) -> Workers:
        """Workers that talk to Discord. A request of a closed client can wait for ever, so they start again."""
        workers = Workers(name, step, self.timings.retry_first, self.timings.retry_most)
        self.link.on_client_closed.append(workers.interrupt)
        self.all_workers.append(workers)
        return workers

    def is_allowed(self, user_id: int) -> bool:
        return user_id in self.settings.discord.allowed_user_ids
