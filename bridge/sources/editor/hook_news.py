"""What Cursor's hooks have lately told of each chat, which is often ahead of its disk."""

from dataclasses import dataclass, replace

from bridge.live import HookEvent
from bridge.ports import Verdict
from bridge.sync.wording import same_words

WORDS_KEPT_SECONDS = 600  # long after the disk has them, and after any reply has had its receipt
ENDING_KEPT_SECONDS = 24 * 3600  # the disk cannot tell a turn that failed from one that was stopped


@dataclass(frozen=True, slots=True)
class News:
    last: HookEvent | None = None
    prompt: HookEvent | None = None
    answer: HookEvent | None = None  # to that prompt

    def find_verdict(self, prompt: str, since: float) -> Verdict | None:
        """What became of this prompt, if it is the last that Cursor was about to submit. Work counts as an answer."""
        if not (self.last and self.prompt and self.prompt.at >= since and same_words(self.prompt.text, prompt)):
            return None
        if self.answer or self.last.kind == "activity" or self.last.status == "completed":
            return "answered"
        return self.last.status


class HookNews:
    def __init__(self) -> None:
        self._by_chat: dict[str, News] = {}

    def __getitem__(self, chat_id: str) -> News:
        return self._by_chat.get(chat_id) or News()

    def hear(self, event: HookEvent) -> None:
        news = self[event.chat_id]
        if event.kind == "prompt":
            news = News(prompt=event)
        elif event.text:
            news = replace(news, answer=event)
        self._by_chat[event.chat_id] = replace(news, last=event)

    def forget_old(self, now: float) -> None:
        for chat_id, news in list(self._by_chat.items()):
            age = now - news.last.at if news.last else 0
            if age > ENDING_KEPT_SECONDS:
                del self._by_chat[chat_id]
            elif age > WORDS_KEPT_SECONDS and news.last:
                self._by_chat[chat_id] = News(replace(news.last, text=""))
