"""What the rules for a thread are given, and what they hand back for the store to apply."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bridge.daemon.mirror.binding import Mirror, MirrorNotice, MirrorPosition, MirrorProgress
from bridge.daemon.mirror.posts import Item, StoredItem


@dataclass(frozen=True, slots=True)
class ShownItems:
    """What the store knows of the part of a thread that a view covers."""

    known: Mapping[str, StoredItem]
    newest: str | None  # the only item that can still take more posts
    receipts: Collection[str]  # prompts that came from Discord
    launch: str | None = None  # the prompt that was given to /new


@dataclass(slots=True)
class Plan:
    """The changes to one thread, which each rule adds to in turn."""

    mirror: Mirror  # as it will be once the plan is applied
    items: list[Item] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)  # items whose bubbles have left the chat
    retired: list[str] = field(default_factory=list)  # these lose their buttons, and any ping not yet sent
    has_desk_prompt: bool = False  # a prompt was typed in Cursor, which reopens a closed thread
    is_blocked: bool = False  # behind a bubble that is not written yet
    is_holding: bool = False  # the end of a bubble is held back, and time alone may release it

    @property
    def position(self) -> MirrorPosition:
        """The mirror's position. Setting it replaces the mirror."""
        return self.mirror.position

    @position.setter
    def position(self, position: MirrorPosition) -> None:
        self.mirror = replace(self.mirror, position=position)

    @property
    def progress(self) -> MirrorProgress:
        """The mirror's progress. Setting it replaces the mirror."""
        return self.mirror.progress

    @progress.setter
    def progress(self, progress: MirrorProgress) -> None:
        self.mirror = replace(self.mirror, progress=progress)

    @property
    def notice(self) -> MirrorNotice:
        """The mirror's notice. Setting it replaces the mirror."""
        return self.mirror.notice

    @notice.setter
    def notice(self, notice: MirrorNotice) -> None:
        self.mirror = replace(self.mirror, notice=notice)
