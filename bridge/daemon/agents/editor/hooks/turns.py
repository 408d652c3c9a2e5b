"""Which turn of a chat each hook belongs to, since the hooks of an interrupted turn and the next one overlap."""

from dataclasses import dataclass, field
from typing import Literal

from bridge.daemon.protocols import HookEvent

StoredStatus = Literal["running", "completed", "aborted"]

OVERLAP_SECONDS = 10  # after a prompt, in which a `stop` with its id may still be the interrupted turn's
SAVE_SECONDS = 2  # for a turn's end to be stored
START_SECONDS = 10  # a turn that has just begun is stored as aborted for up to 8 s
MAX_EARLIER_TURNS = 4


@dataclass(slots=True)
class _HookTurn:
    """What the hooks have reported of one turn."""

    generation: str = ""  # empty until a hook names it
    prompted_at: float | None = None
    has_answer: bool = False
    has_stop: bool = False


@dataclass(slots=True)
class HookTurns:
    """Ties each hook of a chat to its current turn, or to one of the few before it.

    Each hook is a process of its own, so a turn's last hooks can arrive after the next prompt's. Their `generation_id`
    usually tells them apart, but when a prompt interrupts a turn, Cursor can give a `stop` the wrong one or send none.
    So the id decides only where the order of events agrees with it, and otherwise the stored chat does.
    """

    current: _HookTurn = field(default_factory=_HookTurn)
    earlier: tuple[_HookTurn, ...] = ()

    @property
    def running_generation(self) -> str:
        """Cursor's id of the turn that is running, or "" if it has stopped or has no id yet."""
        return "" if self.current.has_stop else self.current.generation

    def begin(self, generation: str = "", prompted_at: float | None = None) -> None:
        """Start the next turn."""
        if self.current.generation not in ("", generation):
            self.earlier = (*self.earlier, self.current)[-MAX_EARLIER_TURNS:]
        self.earlier = tuple(turn for turn in self.earlier if turn.generation != generation)
        self.current = _HookTurn(generation, prompted_at)

    def see_stored_prompt(self) -> None:
        """Start a turn whose prompt no hook has reported, unless its other hooks have done so already."""
        if self.current.prompted_at is not None or self.current.has_stop:
            self.begin()

    def find_earlier(self, generation: str) -> _HookTurn | None:
        """Return the earlier turn with this id, if it is remembered."""
        return next((turn for turn in self.earlier if turn.generation == generation), None)

    def record(self, event: HookEvent) -> None:
        """Note an answer or a `stop` of the current turn. A follow-up can begin a turn with no prompt hook."""
        is_new = event.generation not in ("", self.current.generation) and not self.find_earlier(event.generation)
        if is_new and self.current.has_stop:
            self.begin(event.generation)
        elif is_new and not self.current.generation:
            self.current.generation = event.generation
        self.current.has_answer |= bool(event.text) or event.is_text_dropped
        self.current.has_stop = event.kind == "stop"

    def place_stop(self, stop: HookEvent) -> Literal["current", "earlier", "unsure"]:
        """Say whose `stop` this is, as far as the hooks alone can tell."""
        current, named = self.current, self.find_earlier(stop.generation)
        if named:
            is_expected = named.has_answer and not named.has_stop
            return "earlier" if is_expected or current.has_stop else "unsure"
        is_soon = current.prompted_at is not None and stop.at - current.prompted_at < OVERLAP_SECONDS
        if not is_soon or current.has_stop or (current.has_answer and stop.status == "completed"):
            return "current"
        if stop.generation and stop.generation != current.generation:
            return "unsure"  # perhaps of a turn that began before the daemon did
        return "unsure" if self.earlier and not self.earlier[-1].has_stop else "current"

    def record_late_stop(self, stop: HookEvent) -> None:
        """Mark as stopped the earlier turn that a `stop` names, or else the one before the current."""
        if turn := self.find_earlier(stop.generation) or next(reversed(self.earlier), None):
            turn.has_stop = True


def is_stored_ending(stop: HookEvent, names_earlier: bool, stored: StoredStatus | None, waited: float) -> bool | None:
    """Decide by the stored chat whether an unsure `stop` ends the current turn. Return None to look again later."""
    if stored == "completed":
        return stop.status == "completed"
    if stored == "running" and names_earlier and waited >= SAVE_SECONDS:
        return False
    if waited < START_SECONDS:
        return None
    if stored is None:
        return not names_earlier
    return stored == "aborted" and stop.status != "completed"
