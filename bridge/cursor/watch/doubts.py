"""Notices a storage format that we do not know, as opposed to one broken row or a late write."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bridge.base.live import ChatView
from bridge.cursor.watch.window import RootRecord

GRACE_SECONDS = 45  # a root can follow its bubbles by 30 s
_LAPSE_SECONDS = 600
_MIN_SIGNS = 3
_ANY_CHAT = ""
_FORMAT_ADVICE = "Cursor may have changed how it stores chats, so some are not being mirrored. Update cursor-bridge."


@dataclass(slots=True)
class _Suspicion:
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
    """Return whether two turns have no prose at all, and end in a blank. A single such turn does happen."""
    answers = [entry.bubble for entry in view.entries if entry.bubble and entry.role == "assistant"]
    is_silent = not any(bubble.text for bubble in answers) and sum(bubble.is_blank for bubble in answers) >= 2
    return len(view.prompts) >= 2 and is_silent and answers[-1].is_blank


def _has_unmarked_prompts(view: ChatView) -> bool:
    """Return whether the order list fails to mark the chat's prompts as prompts."""
    marked = {prompt_id for _, prompt_id in view.prompts}
    if not marked:
        return len(view.entries) >= 2 and not view.head.is_subagent and not view.is_partial
    return any(entry.role == "user" and entry.id not in marked for entry in view.entries)


class FormatMonitor:
    """Collects signs that Cursor has changed its storage format, and reports those that last."""

    def __init__(self) -> None:
        self._suspicions: dict[str, _Suspicion] = {}
        self._strays: dict[str, _Strays] = {}
        self._bad_roots: list[str] = []  # a chat for each changed root that did not decode
        self._list_only_turns = 0  # turns that only a list has shown, since a root last changed

    def describe_problem(self, now: float) -> str | None:
        """Return a message for the user if a suspicion has outlasted its grace period, and otherwise None."""
        reason = next((suspicion.reason for suspicion in self._suspicions.values() if suspicion.due <= now), None)
        return reason and f"{reason}. {_FORMAT_ADVICE}"

    def forget(self, chat_id: str) -> None:
        """Drop every suspicion about a chat."""
        self._suspicions.pop(chat_id, None)
        self._strays.pop(chat_id, None)
        self._bad_roots = [other for other in self._bad_roots if other != chat_id]

    def see_bad_root(self, chat_id: str, now: float) -> None:
        """Record that a changed root could not be decoded."""
        self._bad_roots = [*self._bad_roots[1 - _MIN_SIGNS :], chat_id]
        if len(self._bad_roots) == _MIN_SIGNS:
            self._suspect(chat_id, "Chat records keep changing but cannot be decoded", now, now)

    def see_changed_root(self) -> None:
        """Record that a root has changed, which shows that turns still reach the roots."""
        self._list_only_turns = 0
        self._suspicions.pop(_ANY_CHAT, None)

    def see_turn_in_list_alone(self, now: float) -> None:
        """Record a turn that a chat list shows and the chat's root does not."""
        self._list_only_turns += 1
        if self._list_only_turns >= _MIN_SIGNS:
            self._suspect(
                _ANY_CHAT, "The chat list shows new turns, but no chat's record does", now + GRACE_SECONDS, now
            )

    def see_strays(self, chat_id: str, record: RootRecord | None, bubble_ids: Collection[str], now: float) -> None:
        """Record new bubbles that their chat's order list does not name."""
        tail = record.tail if record else ()
        if record and record.is_cloud:
            return
        strays = self._strays.get(chat_id)
        if strays is None or strays.tail != tail:
            strays = self._strays[chat_id] = _Strays(tail, now)
        if len(strays.ids) < 2 * _MIN_SIGNS:
            strays.ids.update(bubble_ids)
        # A prompt that is stopped at once leaves one stray, and a rewind can leave a few.
        if len(strays.ids) >= (2 * _MIN_SIGNS if tail else 2):
            self._suspect(
                chat_id, "New messages are missing from their chat's order list", strays.since + GRACE_SECONDS, now
            )

    def see_view(self, record: RootRecord, view: ChatView, now: float) -> None:
        """Raise or clear the suspicion about a chat that has changed, by how much of it could be read."""
        chat_id = view.head.id
        last = [entry.bubble for entry in view.entries[-2 * _MIN_SIGNS :] if entry.role == "assistant"]
        # While a turn runs, a model that hides its reasoning leaves blank bubbles.
        is_over = view.status == "completed"
        is_blank = [b is None or (is_over and not (b.text or b.thinking or b.tools or b.error)) for b in last]
        strays = self._strays.get(chat_id)
        if record.order.has_unknown_shape:
            self._suspect(chat_id, "A chat's order list has an unknown shape", now, now)
        elif sum(bool(bubble and bubble.is_corrupted) for bubble in last) >= _MIN_SIGNS:
            self._suspect(chat_id, "New messages cannot be decoded", now, now)
        elif record.is_cloud:
            self.forget(chat_id)
        elif len(last) >= _MIN_SIGNS and all(is_blank):
            self._suspect(chat_id, "New messages stay missing or blank", now + GRACE_SECONDS, now)
        elif is_over and _has_lost_its_prose(view):
            self._suspect(chat_id, "Turns end with no words from the agent", now + GRACE_SECONDS, now)
        elif _has_unmarked_prompts(view):
            self._suspect(
                chat_id, "A chat's order list does not say which messages are prompts", now + GRACE_SECONDS, now
            )
        elif not record.tail and (view.status == "running" or record.order.is_partial):
            self._suspect(chat_id, "A chat is active but its order list stays empty", now + GRACE_SECONDS, now)
        elif strays is None or strays.tail != record.tail:
            self.forget(chat_id)
            if view.entries:  # reading works, so trouble that ended long ago was that chat's own
                self._suspicions = {key: d for key, d in self._suspicions.items() if now - d.seen_at < _LAPSE_SECONDS}
        elif len(strays.ids) < 2:
            self._suspicions.pop(chat_id, None)

    def _suspect(self, chat_id: str, reason: str, due: float, now: float) -> None:
        """Record a suspicion that is to be reported from `due` on. An earlier due time for that chat stays."""
        before = self._suspicions.get(chat_id)
        self._suspicions[chat_id] = _Suspicion(reason, min(due, before.due) if before else due, now)
