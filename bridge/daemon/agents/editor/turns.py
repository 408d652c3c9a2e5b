"""Turns views of Cursor's disk into snapshots, adding what hooks have reported and what Cursor has yet to save."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, ToolUse
from bridge.daemon.agents.editor.hooks.turns import StoredStatus
from bridge.daemon.agents.editor.inference import HOOK_LAG_SECONDS, TurnActivity, infer_turn, observe_activity
from bridge.daemon.protocols import HookEvent, Snapshot, Turn, Verdict, last_turn, list_answers, written_bubbles
from bridge.daemon.wording import same_words
from bridge.daemon.workers import Timings

if TYPE_CHECKING:
    from bridge.daemon.app import App


WORDS_KEPT_SECONDS = 600  # long after the disk has them, and after any reply has had its receipt
ENDING_KEPT_SECONDS = 24 * 3600  # the disk cannot tell a turn that failed from one that was stopped


@dataclass(frozen=True, slots=True)
class RecentHooks:
    """The latest hook events of one chat."""

    last: HookEvent | None = None
    prompt: HookEvent | None = None
    answer: HookEvent | None = None  # to that prompt

    def find_verdict(self, prompt: str, since: float) -> Verdict | None:
        """Return what became of a prompt, or None unless it is the last that Cursor was about to submit.

        Work counts as an answer.
        """
        if not (self.last and self.prompt and self.prompt.at >= since and same_words(self.prompt.text, prompt)):
            return None
        if self.answer or self.last.kind == "activity" or self.last.status == "completed":
            return "answered"
        return self.last.status


class HookHistory:
    """The latest hook events of every chat, by chat id."""

    def __init__(self) -> None:
        self._events_by_chat: dict[str, RecentHooks] = {}

    def __getitem__(self, chat_id: str) -> RecentHooks:
        return self._events_by_chat.get(chat_id) or RecentHooks()

    def record(self, event: HookEvent) -> None:
        """Record a hook's event. A prompt starts its chat's record afresh."""
        recent = self[event.chat_id]
        if event.kind == "prompt":
            recent = RecentHooks(prompt=event)
        elif event.text:
            recent = replace(recent, answer=event)
        elif event.is_text_dropped:
            recent = replace(recent, answer=None)
        self._events_by_chat[event.chat_id] = replace(recent, last=event)

    def forget_old(self, now: float) -> None:
        """Drop the text of old events, and later the events themselves."""
        for chat_id, recent in list(self._events_by_chat.items()):
            age = now - recent.last.at if recent.last else 0
            if age > ENDING_KEPT_SECONDS:
                del self._events_by_chat[chat_id]
            elif age > WORDS_KEPT_SECONDS and recent.last:
                self._events_by_chat[chat_id] = RecentHooks(replace(recent.last, text=""))


def allow_for_late_saves(
    view: ChatView, turn: Turn, hooks: RecentHooks, now: float, timings: Timings
) -> tuple[Turn, str | None]:
    """Add to a turn its early answer, and how long what it asks may still change.

    Return it with its last prose, if a hook has reported that.
    """
    answers = list_answers(view)
    answer = hooks.answer if hooks.answer and hooks.answer.at >= turn.started_at else None
    if (call := turn.waits_on) and call.ask:
        # Cursor saves a card's answer late, and an agent that has talked on has probably had one.
        talked_at = _find_talk_after(call, answers, answer) if call.ask.kind == "question" else 0
        return replace(turn, unsure_until=talked_at and talked_at + timings.gap_wait), None

    words = None
    if answer and (view.status == "running" or now - answer.at < timings.hook_trust):
        words = answer.text
    if turn.phase != "finished":
        return turn, words
    if words and words.strip() and _is_on_disk(hooks.prompt, view):
        turn = add_early_answer(view, turn, words)
    has_plan = any(tool.kind == "plan" for bubble in answers[-2:] for tool in bubble.tools)  # its flag comes late
    if hooks.last and hooks.last.kind == "stop" and (words is None or view.status == "running" or has_plan):
        # The turn has certainly ended, but the disk may yet show that it ended by asking.
        turn = replace(turn, unsure_until=turn.ended_at + timings.debounce)
        is_ending_unknown = has_plan or (view.status == "running" and not turn.early_answer)
        if is_ending_unknown and now < turn.unsure_until:
            turn = replace(turn, is_settled=False)
    is_unsaved = words is None and any(entry.bubble is None or entry.bubble.is_blank for entry in last_turn(view)[-1:])
    if is_unsaved or has_plan:
        turn = replace(turn, unsure_until=turn.ended_at + timings.gap_wait)
    return turn, words


def add_early_answer(view: ChatView, turn: Turn, words: str) -> Turn:
    """Return the turn with a hook's answer, and with a guess at whether the disk has that in other words."""
    turn, entries = replace(turn, early_answer=words), last_turn(view)
    last = entries[-1].bubble if entries else None
    if view.status != "completed" or last is None or last.role != "assistant" or not last.text.strip():
        return turn
    # PowerShell can garble a hook's text, and a text past the size limit is cut in two ways.
    saved, reported = " ".join(last.text.split()), " ".join(words.split())
    could_be_same = reported in saved or saved in reported or not words.isascii()
    return replace(turn, is_answer_saved_differently=could_be_same and not reported.startswith(saved))


def find_stored_status(view: ChatView, hooks: RecentHooks) -> StoredStatus:
    """Say how the newest turn stands on disk. A turn can keep the flag of the one before until it has answered."""
    if view.status == "aborted":
        return "aborted"
    if view.status == "running" or not _is_on_disk(hooks.prompt, view):
        return "running"
    answers = list_answers(view)
    return "completed" if answers and not answers[-1].tools else "running"


def _is_on_disk(prompt: HookEvent | None, view: ChatView) -> bool:
    """Return whether the turn that the hooks speak of is the disk's last, and not one that it has yet to show."""
    stored = next(iter(written_bubbles(last_turn(view)[:1])), None)
    if prompt is None or stored is None:
        return prompt is None
    if stored.created_at and stored.created_at < prompt.at - HOOK_LAG_SECONDS:
        return False  # an earlier prompt, even if its words are the same
    may_be_garbled = not stored.text.isascii() and stored.created_at is not None
    return may_be_garbled or same_words(stored.text, prompt.text)


def _find_sent_at(view: ChatView) -> float | None:
    """Return when the last prompt was sent, or None if unknown. For one that is sent again, its run's start tells."""
    prompt = next(iter(written_bubbles(last_turn(view)[:1])), None)
    if prompt is None or prompt.created_at is None:
        return None
    return max(prompt.created_at, view.run_started_at or 0)


def _find_talk_after(call: ToolUse, answers: Sequence[Bubble], hook_answer: HookEvent | None) -> float:
    """Return when the agent last said something after a call, or 0."""
    place = next(place for place, bubble in enumerate(answers) if call in bubble.tools)
    times = [bubble.created_at or 0 for bubble in answers[place + 1 :] if bubble.text.strip()]
    if hook_answer and hook_answer.at > (answers[place].created_at or 0):
        times.append(hook_answer.at)
    return max(times, default=0)


@dataclass(slots=True)
class _TrackedChat:
    activity: TurnActivity
    fingerprint: str
    open_ended: Snapshot | None = None  # the last one, kept only while time alone can change its turn


class TurnTracker:
    """Remembers when each chat was seen to change, and infers its turn. Give it views in the order of reading."""

    def __init__(self, app: "App", hook_history: HookHistory) -> None:
        self._app, self._hook_history = app, hook_history
        self._seen: dict[str, _TrackedChat] = {}
        app.sleep.on_waking.append(self._allow_for_sleep)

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
        self._app.sleep.check()  # the machine may have slept during the read
        chat_id, before = view.head.id, self._seen.get(view.head.id)
        activity = observe_activity(before.activity if before else None, view, self._app.clock.now())
        known_prompt = before.activity.prompt_id if before else self._app.directory.find_last_prompt(chat_id)
        if view.prompts and activity.prompt_id != known_prompt:
            self._app.hooks.release(chat_id, _find_sent_at(view))
        self._seen[chat_id] = _TrackedChat(activity, view.fingerprint)
        return self._infer(view, cursor_started_at)

    def record_head(self, head: ChatHead) -> None:
        """Keep a held view's head current, so that emitting it again undoes no rename or archive."""
        if (seen := self._seen.get(head.id)) and (held := seen.open_ended):
            head = replace(head, workspace=head.workspace or held.view.head.workspace)
            seen.open_ended = replace(held, view=replace(held.view, head=head))

    def find_changed_by_time(self, cursor_started_at: float | None) -> Iterator[Snapshot]:
        """Yield a new snapshot of each chat whose turn has changed with nothing being written."""
        self._app.sleep.check()
        for before in self._list_open_ended():
            if (snapshot := self._infer(before.view, cursor_started_at)) != before:
                yield snapshot

    def forget(self, chat_id: str) -> None:
        """Drop what is known of a deleted chat."""
        self._seen.pop(chat_id, None)

    def _list_open_ended(self) -> list[Snapshot]:
        return [seen.open_ended for seen in self._seen.values() if seen.open_ended]

    def _infer(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        """Infer the turn's state from the view and the hooks, and return the chat's snapshot."""
        seen, hooks = self._seen[view.head.id], self._hook_history[view.head.id]
        activity, now, timings = seen.activity, self._app.clock.now(), self._app.timings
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
                seen.activity = replace(seen.activity, woke_at=self._app.clock.now())
