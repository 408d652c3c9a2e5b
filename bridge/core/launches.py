"""The chats that were started from Discord. They are stored, so that a restart neither repeats nor forgets one."""

from dataclasses import dataclass
from typing import Self

import msgspec

from bridge.live import ChatView
from bridge.store.facts import Facts
from bridge.sync.turn import written
from bridge.sync.wording import digest

LAUNCHES = "launches"
MOST_LAUNCHES = 50
LAUNCH_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Launch:
    """A route may not learn the id of the chat that it starts, so the chat is known by its first words and time."""

    words: str
    at: float
    occasion: str = ""  # names the press or message that asked for it

    @classmethod
    def of(cls, prompt: str, at: float, occasion: str = "") -> Self:
        return cls(digest(*prompt.split()), at, occasion)

    def began(self, view: ChatView) -> bool:
        """Whether the chat's present turn is its first, and this prompt's."""
        prompts = [bubble for bubble in written(view.entries) if bubble.role == "user"]
        if len(view.prompts) != 1 or not prompts:
            return False
        sent = Launch.of(prompts[0].text, prompts[0].created_at or view.head.updated_at or 0)
        return sent.words == self.words and -1 <= sent.at - self.at < LAUNCH_SECONDS


async def record_launch(facts: Facts, launch: Launch) -> None:
    await facts.change(LAUNCHES, lambda stored: _encode([*_decode(stored), launch][-MOST_LAUNCHES:]))


async def forget_launch(facts: Facts, launch: Launch) -> None:
    await facts.change(LAUNCHES, lambda stored: _encode([each for each in _decode(stored) if each != launch]))


def find_launch(facts: Facts, occasion: str) -> Launch | None:
    return next((launch for launch in _decode(facts.get(LAUNCHES)) if launch.occasion == occasion), None)


def is_being_launched(facts: Facts, prompt: str, now: float) -> bool:
    recent = [launch for launch in _decode(facts.get(LAUNCHES)) if now - launch.at < LAUNCH_SECONDS]
    return any(launch.words == Launch.of(prompt, now).words for launch in recent)


def was_launched(facts: Facts, view: ChatView) -> bool:
    return len(view.prompts) == 1 and any(launch.began(view) for launch in _decode(facts.get(LAUNCHES)))


def _encode(launches: list[Launch]) -> str:
    return msgspec.json.encode(launches).decode()


def _decode(stored: str) -> list[Launch]:
    return msgspec.json.decode(stored or "[]", type=list[Launch])
