"""What Cursor's hooks have lately reported of each chat, which is often ahead of its disk."""

from dataclasses import dataclass, replace

from bridge.base.live import HookEvent
from bridge.daemon.protocols import Verdict
from bridge.daemon.wording import same_words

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
