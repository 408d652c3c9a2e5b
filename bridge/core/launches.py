"""The prompts that were given to `/new`. They are stored, so that a first turn still pings after a restart."""

from dataclasses import dataclass
from typing import Self

import msgspec

from bridge.model import ChatView
from bridge.store.facts import Facts
from bridge.sync.turn import written
from bridge.sync.wording import digest

LAUNCHES = "launches"
MOST_LAUNCHES = 50
LAUNCH_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Launch:
    """A route may not learn the id of the chat that it starts, so the chat is known by its first words and time."""

    words: str
    at: float

    @classmethod
    def of(cls, prompt: str, at: float) -> Self:
        return cls(digest(*prompt.split()), at)

    def began(self, view: ChatView) -> bool:
        """Whether the chat's present turn is its first, and this prompt's."""
        prompts = [bubble for bubble in written(view.entries) if bubble.role == "user"]
        if len(view.prompts) != 1 or not prompts:
            return False
        sent = Launch.of(prompts[0].text, prompts[0].created_at or view.head.updated_at or 0)
        return sent.words == self.words and -1 <= sent.at - self.at < LAUNCH_SECONDS


async def record_launch(facts: Facts, launch: Launch) -> None:
    await facts.set(LAUNCHES, msgspec.json.encode([*_load(facts), launch][-MOST_LAUNCHES:]).decode())


def was_launched(facts: Facts, view: ChatView) -> bool:
    return len(view.prompts) == 1 and any(launch.began(view) for launch in _load(facts))


def _load(facts: Facts) -> list[Launch]:
    return msgspec.json.decode(facts.get(LAUNCHES) or "[]", type=list[Launch])
