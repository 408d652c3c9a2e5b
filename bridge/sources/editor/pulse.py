"""When a chat was seen to change, which Cursor's rows do not record."""

from dataclasses import dataclass, replace

from bridge.editor.asks import find_open_ask
from bridge.live import ChatView
from bridge.sync.turn import last_turn, written


@dataclass(frozen=True, slots=True)
class Pulse:
    """What has been seen of a chat's last turn, and when."""

    prompt_id: str
    prompt_at: float
    shape: tuple[int, int]  # how many bubbles the chat lists, and how many of this turn are written
    status: str
    status_at: float
    grew_at: float = 0  # 0 until we have seen it grow
    woke_at: float = 0  # from the machine's sleep
    asks: str | None = None  # the call that waits for the user
    resumed_at: float = 0  # when the last such wait ended, which adds no bubble
    has_run: bool = False  # Cursor has flagged this turn as running


def observe(before: Pulse | None, view: ChatView, now: float) -> Pulse:
    prompt_id = view.prompts[-1][1] if view.prompts else ""
    bubbles = written(last_turn(view))
    shape = (view.end, len(bubbles))
    tool = find_open_ask(view, bubbles)
    asks = tool.call_id if tool else None
    is_running = view.status == "running"
    if before is None:
        sent_at = (bubbles[0].created_at if bubbles else None) or view.head.updated_at or now
        return Pulse(prompt_id, min(sent_at, now), shape, view.status, now, asks=asks, has_run=is_running)
    if prompt_id != before.prompt_id or shape[0] < before.shape[0]:
        return Pulse(prompt_id, now, shape, view.status, now, now, asks=asks, has_run=is_running)
    pulse = before if shape == before.shape else replace(before, shape=shape, grew_at=now)
    resumed_at = now if before.asks and not asks else pulse.resumed_at
    pulse = replace(pulse, asks=asks, resumed_at=resumed_at, has_run=pulse.has_run or is_running)
    return pulse if view.status == before.status else replace(pulse, status=view.status, status_at=now)
