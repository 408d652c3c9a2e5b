"""Turns the views that are read from Cursor's disk into snapshots, with all that hooks and time add to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.live import ChatView
from bridge.model import ChatHead
from bridge.parts import Parts
from bridge.ports import Snapshot
from bridge.sources.editor.hook_news import HookNews
from bridge.sources.editor.inference import turn_of
from bridge.sources.editor.late_saves import allow_for_late_saves
from bridge.sources.editor.pulse import Pulse, observe


@dataclass(slots=True)
class _Seen:
    pulse: Pulse
    fingerprint: str
    open_ended: Snapshot | None = None  # the last one, kept only while time alone can change its turn


class TurnWatch:
    """Remembers when each chat was seen to change, and infers its turn. Show it views in the order of reading."""

    def __init__(self, parts: Parts, hook_news: HookNews) -> None:
        self._parts, self._hook_news = parts, hook_news
        self._seen: dict[str, _Seen] = {}
        parts.sleep.on_waking.append(self._excuse_sleep)

    def find_fingerprint(self, chat_id: str) -> str | None:
        return self._seen[chat_id].fingerprint if chat_id in self._seen else None

    def has_run_flag(self) -> bool:
        """Whether a kept view says "running", which a restart of Cursor would belie."""
        return any(snapshot.view.status == "running" for snapshot in self._list_open_ended())

    def has_running_turn(self) -> bool:
        return any(snapshot.turn.phase == "running" for snapshot in self._list_open_ended())

    def see(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        chat_id, before = view.head.id, self._seen.get(view.head.id)
        pulse = observe(before.pulse if before else None, view, self._parts.clock.now())
        known_prompt = before.pulse.prompt_id if before else self._parts.known.find_last_prompt(chat_id)
        if view.prompts and pulse.prompt_id != known_prompt:
            self._parts.hooks.release(chat_id)
        self._seen[chat_id] = _Seen(pulse, view.fingerprint)
        return self._infer(view, cursor_started_at)

    def see_head(self, head: ChatHead) -> None:
        """Keep a held view's head current, so that telling of it again undoes no rename or archive."""
        if (seen := self._seen.get(head.id)) and (held := seen.open_ended):
            head = replace(head, workspace=head.workspace or held.view.head.workspace)
            seen.open_ended = replace(held, view=replace(held.view, head=head))

    def find_changed_by_time(self, cursor_started_at: float | None) -> Iterator[Snapshot]:
        for before in self._list_open_ended():
            if (snapshot := self._infer(before.view, cursor_started_at)) != before:
                yield snapshot

    def forget(self, chat_id: str) -> None:
        self._seen.pop(chat_id, None)

    def _list_open_ended(self) -> list[Snapshot]:
        return [seen.open_ended for seen in self._seen.values() if seen.open_ended]

    def _infer(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        seen, news = self._seen[view.head.id], self._hook_news[view.head.id]
        pulse, now, timings = seen.pulse, self._parts.clock.now(), self._parts.timings
        turn = turn_of(view, pulse, news.last, cursor_started_at if view.status == "running" else None, now, timings)
        turn, words = allow_for_late_saves(view, turn, news, now, timings)
        snapshot = Snapshot(view, turn, True, words, pulse.grew_at, max(pulse.grew_at, pulse.status_at))
        seen.open_ended = snapshot if turn.is_open_ended else None
        return snapshot

    def _excuse_sleep(self) -> None:
        """The agents slept too, and have not stalled."""
        for seen in self._seen.values():
            if seen.open_ended and seen.open_ended.turn.phase == "running":
                seen.pulse = replace(seen.pulse, woke_at=self._parts.clock.now())
