"""What the Discord side works with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bridge.discord.link import Link
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync.timings import Timings
from bridge.workers import Step, Workers


class Agents(Protocol):
    """The Cursor side, as Discord's commands and buttons see it. The daemon provides it."""

    async def status_lines(self) -> list[str]: ...

    async def resume_paste(self) -> bool:
        """False if the route was not paused."""


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    store: Store
    link: Link
    agents: Agents
    timings: Timings
    attachments: Path
    problems: dict[str, str] = field(default_factory=dict)  # standing faults, for `status`

    def workers(self, name: str, step: Step) -> Workers:
        return Workers(name, step, self.timings.retry_first, self.timings.retry_most)

    def is_allowed(self, user_id: int) -> bool:
        return user_id in self.settings.discord.allowed_user_ids
