"""Turns the views that are read from Cursor's disk into snapshots, with all that hooks and time add to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.base.live import ChatView
from bridge.base.model import ChatHead
from bridge.daemon.agents.editor.hook_news import HookHistory
from bridge.daemon.agents.editor.inference import infer_turn
from bridge.daemon.agents.editor.late_saves import allow_for_late_saves
from bridge.daemon.agents.editor.pulse import TurnActivity, observe_activity
from bridge.daemon.parts import Parts
from bridge.daemon.protocols import Snapshot


@dataclass(slots=True)
class _TrackedChat:
    activity: TurnActivity
    fingerprint: str
    open_ended: Snapshot | None = None  # the last one, kept only while time alone can change its turn


class TurnTracker:
    """Remembers when each chat was seen to change, and infers its turn. Give it views in the order of reading."""

    def __init__(self, parts: Parts, hook_history: HookHistory) -> None:
        self._parts, self._hook_history = parts, hook_history
        self._seen: dict[str, _TrackedChat] = {}
        parts.sleep.on_waking.append(self._allow_for_sleep)

    def find_fingerprint(self, chat_id: str) -> str | None:
        """Return the fingerprint of a chat's last view, or None if it has not been read."""
        return self._seen[chat_id].fingerprint if chat_id in self._seen else None

    def has_run_flag(self) -> bool:
        """Return whether a kept view says "running", which a restart of Cursor would disprove."""
        return any(snapshot.view.status == "running" for snapshot in self._list_open_ended())

    def has_running_turn(self) -> bool:
        """Return whether some chat's turn is inferred to be running."""
        return any(snapshot.turn.phase == "running" for snapshot in self._list_open_ended())

    def record_view(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        """Record a view and return its snapshot. A new prompt releases the chat's waiting hook."""
        chat_id, before = view.head.id, self._seen.get(view.head.id)
        activity = observe_activity(before.activity if before else None, view, self._parts.clock.now())
        known_prompt = before.activity.prompt_id if before else self._parts.known.find_last_prompt(chat_id)
        if view.prompts and activity.prompt_id != known_prompt:
            self._parts.hooks.release(chat_id)
        self._seen[chat_id] = _TrackedChat(activity, view.fingerprint)
        return self._infer(view, cursor_started_at)

    def record_head(self, head: ChatHead) -> None:
        """Keep a held view's head current, so that emitting it again undoes no rename or archive."""
        if (seen := self._seen.get(head.id)) and (held := seen.open_ended):
            head = replace(head, workspace=head.workspace or held.view.head.workspace)
            seen.open_ended = replace(held, view=replace(held.view, head=head))

    def find_changed_by_time(self, cursor_started_at: float | None) -> Iterator[Snapshot]:
        """Yield a new snapshot of each chat whose turn has changed with nothing being written."""
        for before in self._list_open_ended():
            if (snapshot := self._infer(before.view, cursor_started_at)) != before:
                yield snapshot

    def forget(self, chat_id: str) -> None:
        """Drop what is known of a deleted chat."""
        self._seen.pop(chat_id, None)

    def _list_open_ended(self) -> list[Snapshot]:
        return [seen.open_ended for seen in self._seen.values() if seen.open_ended]

    def _infer(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        seen, hooks = self._seen[view.head.id], self._hook_history[view.head.id]
        activity, now, timings = seen.activity, self._parts.clock.now(), self._parts.timings
        turn = infer_turn(
            view, activity, hooks.last, cursor_started_at if view.status == "running" else None, now, timings
        )
        turn, words = allow_for_late_saves(view, turn, hooks, now, timings)
        snapshot = Snapshot(view, turn, True, words, activity.grew_at, max(activity.grew_at, activity.status_at))
        seen.open_ended = snapshot if turn.is_open_ended else None
        return snapshot

    def _allow_for_sleep(self) -> None:
        """Count the machine's waking as a sign of life, since the agents slept too and have not stalled."""
        for seen in self._seen.values():
            if seen.open_ended and seen.open_ended.turn.phase == "running":
                seen.activity = replace(seen.activity, woke_at=self._parts.clock.now())
