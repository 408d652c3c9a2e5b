"""The chats that were started from Discord. They are stored, so that a restart neither repeats nor forgets one."""

from typing import Self

import msgspec

from bridge.base.live import ChatView
from bridge.daemon.protocols import written_bubbles
from bridge.daemon.store.database import Facts
from bridge.daemon.wording import digest

LAUNCHES = "launches"
MAX_LAUNCHES = 50
LAUNCH_SECONDS = 300


class Launch(msgspec.Struct, frozen=True):
    """A request to start a chat. A route may not learn the chat's id, so it is known by its first words and time."""

    words: str  # the hash of its prompt
    at: float
    idempotency_key: str = msgspec.field(default="", name="occasion")  # names the press or message that asked for it

    @classmethod
    def of(cls, prompt: str, at: float, idempotency_key: str = "") -> Self:
        """Describe the launch of a chat with this prompt at this time."""
        return cls(digest(*prompt.split()), at, idempotency_key)

    def matches(self, view: ChatView) -> bool:
        """Return whether the chat's present turn is its first, and was begun by this launch."""
        prompts = [bubble for bubble in written_bubbles(view.entries) if bubble.role == "user"]
        if len(view.prompts) != 1 or not prompts:
            return False
        sent = Launch.of(prompts[0].text, prompts[0].created_at or view.head.updated_at or 0)
        return sent.words == self.words and -1 <= sent.at - self.at < LAUNCH_SECONDS


async def record_launch(facts: Facts, launch: Launch) -> None:
    """Store a launch, and drop the oldest beyond the limit."""
    await facts.change(LAUNCHES, lambda stored: _encode_launches([*_decode_launches(stored), launch][-MAX_LAUNCHES:]))


async def forget_launch(facts: Facts, launch: Launch) -> None:
    """Remove a launch that certainly started no agent, so that it can be tried again."""

    def remove(stored: str) -> str:
        return _encode_launches([each for each in _decode_launches(stored) if each != launch])

    await facts.change(LAUNCHES, remove)


def find_launch(facts: Facts, idempotency_key: str) -> Launch | None:
    """Return the launch that was recorded under this key, if any."""
    launches = _decode_launches(facts.get(LAUNCHES))
    return next((launch for launch in launches if launch.idempotency_key == idempotency_key), None)


def is_being_launched(facts: Facts, prompt: str, now: float) -> bool:
    """Return whether a chat was asked for with this prompt in the last few minutes."""
    recent = [launch for launch in _decode_launches(facts.get(LAUNCHES)) if now - launch.at < LAUNCH_SECONDS]
    return any(launch.words == Launch.of(prompt, now).words for launch in recent)


def was_launched(facts: Facts, view: ChatView) -> bool:
    """Return whether the chat is in its first turn, and was started from Discord."""
    return len(view.prompts) == 1 and any(launch.matches(view) for launch in _decode_launches(facts.get(LAUNCHES)))


def _encode_launches(launches: list[Launch]) -> str:
    return msgspec.json.encode(launches).decode()


def _decode_launches(stored: str) -> list[Launch]:
    return msgspec.json.decode(stored or "[]", type=list[Launch])
