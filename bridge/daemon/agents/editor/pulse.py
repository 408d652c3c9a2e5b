"""When a chat was seen to change, which Cursor's rows do not record."""

from dataclasses import dataclass, replace

from bridge.base.live import ChatView
from bridge.daemon.agents.editor.asks import find_open_ask
from bridge.daemon.turn import last_turn, written_bubbles


@dataclass(frozen=True, slots=True)
class TurnActivity:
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


def observe_activity(before: TurnActivity | None, view: ChatView, now: float) -> TurnActivity:
    """Return the record of a chat's activity, updated with a view that was read at `now`."""
    prompt_id = view.prompts[-1][1] if view.prompts else ""
    bubbles = written_bubbles(last_turn(view))
    shape = (view.end, len(bubbles))
    tool = find_open_ask(view, bubbles)
    asks = tool.call_id if tool else None
    is_running = view.status == "running"
    if before is None:
        created_at = bubbles[0].created_at if bubbles else None
        sent_at = created_at or view.head.updated_at or now
        return TurnActivity(prompt_id, min(sent_at, now), shape, view.status, now, asks=asks, has_run=is_running)
    if prompt_id != before.prompt_id or shape[0] < before.shape[0]:
        return TurnActivity(prompt_id, now, shape, view.status, now, now, asks=asks, has_run=is_running)
    activity = before if shape == before.shape else replace(before, shape=shape, grew_at=now)
    resumed_at = now if before.asks and not asks else activity.resumed_at
    activity = replace(activity, asks=asks, resumed_at=resumed_at, has_run=activity.has_run or is_running)
    return activity if view.status == before.status else replace(activity, status=view.status, status_at=now)
