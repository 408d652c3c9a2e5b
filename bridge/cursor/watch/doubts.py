"""Tells a storage format that we do not know from one broken row or a late write."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bridge.cursor.watch.window import Record
from bridge.live import ChatView

GRACE_SECONDS = 45  # a root can follow its bubbles by 30 s
_LAPSE_SECONDS = 600
_ENOUGH = 3
_ANY_CHAT = ""
_ADVICE = "Cursor may have changed how it stores chats, so some are not being mirrored. Update cursor-bridge."


@dataclass(slots=True)
class _Doubt:
    reason: str
    due: float
    seen_at: float


@dataclass(slots=True)
class _Strays:
    """Bubbles written since a chat's order list last moved."""

    tail: tuple[str, ...]
    since: float
    ids: set[str] = field(default_factory=set)


def _has_lost_its_prose(view: ChatView) -> bool:
    """Two turns with none at all, and a blank where the answer should be. One such turn happens."""
    answers = [entry.bubble for entry in view.entries if entry.bubble and entry.role == "assistant"]
    is_silent = not any(bubble.text for bubble in answers) and sum(bubble.is_blank for bubble in answers) >= 2
    return len(view.prompts) >= 2 and is_silent and answers[-1].is_blank


def _has_unmarked_prompts(view: ChatView) -> bool:
    marked = {prompt_id for _, prompt_id in view.prompts}
    if not marked:
        return len(view.entries) >= 2 and not view.head.is_subagent and not view.is_partial
    return any(entry.role == "user" and entry.id not in marked for entry in view.entries)


class Doubts:
    def __init__(self) -> None:
        self._doubts: dict[str, _Doubt] = {}
        self._strays: dict[str, _Strays] = {}
        self._bad_roots: list[str] = []  # a chat for each changed root that did not decode
        self._unbacked = 0  # turns that only a list has told of, since a root last changed

    def complaint(self, now: float) -> str | None:
        reason = next((doubt.reason for doubt in self._doubts.values() if doubt.due <= now), None)
        return reason and f"{reason}. {_ADVICE}"

    def forget(self, chat_id: str) -> None:
        self._doubts.pop(chat_id, None)
        self._strays.pop(chat_id, None)
        self._bad_roots = [other for other in self._bad_roots if other != chat_id]

    def see_bad_root(self, chat_id: str, now: float) -> None:
        self._bad_roots = [*self._bad_roots[1 - _ENOUGH :], chat_id]
        if len(self._bad_roots) == _ENOUGH:
            self._raise(chat_id, "Chat records keep changing but cannot be decoded", now, now)

    def see_changed_root(self) -> None:
        self._unbacked = 0
        self._doubts.pop(_ANY_CHAT, None)

    def see_turn_in_list_alone(self, now: float) -> None:
        self._unbacked += 1
        if self._unbacked >= _ENOUGH:
            self._raise(_ANY_CHAT, "The chat list shows new turns, but no chat's record does", now + GRACE_SECONDS, now)

    def see_strays(self, chat_id: str, record: Record | None, bubble_ids: Collection[str], now: float) -> None:
        tail = record.tail if record else ()
        if record and record.is_cloud:
            return
        strays = self._strays.get(chat_id)
        if strays is None or strays.tail != tail:
            strays = self._strays[chat_id] = _Strays(tail, now)
        if len(strays.ids) < 2 * _ENOUGH:
            strays.ids.update(bubble_ids)
        # A prompt that is stopped at once leaves one stray, and a rewind can leave a few.
        if len(strays.ids) >= (2 * _ENOUGH if tail else 2):
            self._raise(
                chat_id, "New messages are missing from their chat's order list", strays.since + GRACE_SECONDS, now
            )

    def see_view(self, record: Record, view: ChatView, now: float) -> None:
        """Judge a chat that has changed."""
        chat_id = view.head.id
        last = [entry.bubble for entry in view.entries[-2 * _ENOUGH :] if entry.role == "assistant"]
        # While a turn runs, a model that hides its reasoning leaves blank bubbles.
        is_over = view.status == "completed"
        is_blank = [b is None or (is_over and not (b.text or b.thinking or b.tools or b.error)) for b in last]
        strays = self._strays.get(chat_id)
        if record.order.is_foreign:
            self._raise(chat_id, "A chat's order list has an unknown shape", now, now)
        elif sum(bool(bubble and bubble.is_corrupted) for bubble in last) >= _ENOUGH:
            self._raise(chat_id, "New messages cannot be decoded", now, now)
        elif record.is_cloud:
            self.forget(chat_id)
        elif len(last) >= _ENOUGH and all(is_blank):
            self._raise(chat_id, "New messages stay missing or blank", now + GRACE_SECONDS, now)
        elif is_over and _has_lost_its_prose(view):
            self._raise(chat_id, "Turns end with no words from the agent", now + GRACE_SECONDS, now)
        elif _has_unmarked_prompts(view):
            self._raise(
                chat_id, "A chat's order list does not say which messages are prompts", now + GRACE_SECONDS, now
            )
        elif not record.tail and (view.status == "running" or record.order.is_partial):
            self._raise(chat_id, "A chat is active but its order list stays empty", now + GRACE_SECONDS, now)
        elif strays is None or strays.tail != record.tail:
            self.forget(chat_id)
            if view.entries:  # reading works, so trouble that ended long ago was that chat's own
                self._doubts = {key: d for key, d in self._doubts.items() if now - d.seen_at < _LAPSE_SECONDS}
        elif len(strays.ids) < 2:
            self._doubts.pop(chat_id, None)

    def _raise(self, chat_id: str, reason: str, due: float, now: float) -> None:
        before = self._doubts.get(chat_id)
        self._doubts[chat_id] = _Doubt(reason, min(due, before.due) if before else due, now)
