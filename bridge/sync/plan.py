"""What the rules for a thread are given, and what they hand back for the store to apply."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bridge.sync.binding import Mirror
from bridge.sync.posts import Item, Known


@dataclass(frozen=True, slots=True)
class Shown:
    """What the store knows of the part of a thread that a view covers."""

    known: Mapping[str, Known]
    newest: str | None  # the only item that can still take more posts
    receipts: Collection[str]  # prompts that came from Discord
    launch: str | None = None  # the prompt that was given to /new


@dataclass(slots=True)
class Plan:
    """The changes to one thread, which each rule adds to in turn."""

    mirror: Mirror  # as it will be once the plan is applied
    items: list[Item] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)  # these lose their buttons, and any ping not yet sent
    has_desk_prompt: bool = False
    is_blocked: bool = False  # behind a bubble that is not written yet
    is_holding: bool = False  # the end of a bubble is held back, and time alone may release it
