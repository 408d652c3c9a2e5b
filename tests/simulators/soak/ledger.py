"""What was said on each side, and the promises that the other side is held to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from bridge.demo.cursor import ScriptedChat
from bridge.demo.discord import Change, LoopbackDiscord, LoopbackMessage, Thread

# Whole lines, since a backlog is packed into one post. A prompt is quoted.
LINE = re.compile(r"^(?:> )?((?:Prompt|Line) \d+ of Chat \d+)$", re.MULTILINE)
REPLY = re.compile(r"^(?:> )?(Reply \d+ to Chat \d+)$", re.MULTILINE)


@dataclass(slots=True, eq=False)
class Ledger:
    """One chat and its thread."""

    discord: LoopbackDiscord
    chat: ScriptedChat
    lines: list[str] = field(default_factory=list)  # prompts typed at the desk, and the agent's answers
    replies: list[LoopbackMessage] = field(default_factory=list)
    _early_ticks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.discord.listen(self._check_tick)

    @property
    def thread(self) -> Thread | None:
        return self.discord.thread(self.chat.name or "")

    @property
    def received(self) -> list[str]:
        """Replies that waited together reach the chat as the paragraphs of one prompt."""
        return [part for prompt in self.chat.prompts for part in prompt.split("\n\n")]

    def add_line(self, kind: str) -> str:
        self.lines.append(f"{kind} {len(self.lines)} of {self.chat.name}")
        return self.lines[-1]

    def add_reply(self) -> None:
        if thread := self.thread:
            self.replies.append(self.discord.say(thread, f"Reply {len(self.replies)} to {self.chat.name}"))

    def find_notes(self, button: str) -> list[LoopbackMessage]:
        return [post for post in self.thread.posts if button in post.buttons] if self.thread else []

    def find_shown(self) -> list[str]:
        return LINE.findall("\n".join(self.thread.texts)) if self.thread else []

    def find_waiting(self) -> list[LoopbackMessage]:
        undecided = [note.reference for note in self.find_notes("Retry")]
        return [reply for reply in self.replies if reply.reactions not in (["✅"], ["❓"]) or reply in undecided]

    def find_delays(self) -> Iterator[str]:
        """What a working daemon has yet to do. Unlike a fault, each of these should pass."""
        shown = set(self.find_shown())
        yield from (f"{line} is not posted" for line in self.lines if line not in shown)
        for reply in self.replies:
            if not reply.reactions or (reply.content in self.received and reply.reactions != ["✅"]):
                yield f"{reply.content} shows {reply.reactions or 'no reaction'}"

    def find_holds(self) -> list[str]:
        """No agent here asks, stops or fails, so nothing should be held."""
        notes = self.find_notes("Send anyway")
        return [f"{note.reference and note.reference.content} is held for Send anyway: {note.text}" for note in notes]

    def find_faults(self) -> Iterator[str]:
        name, thread = self.chat.name, self.thread
        if sum(self.chat.id in text for text in self.discord.channel.texts) != bool(self.lines):
            yield f"{name} does not have exactly one thread"
        if (shown := self.find_shown()) != self.lines:
            yield f"{name}'s thread {_describe_difference(shown, self.lines)}"
        if thread and (echoes := REPLY.findall("\n".join(thread.texts))):
            yield f"{name} echoes {echoes}"
        ticked = [reply.content for reply in self.replies if reply.reactions == ["✅"]]
        if (received := list(filter(REPLY.fullmatch, self.received))) != ticked:
            yield f"{name}, against the replies that show ✅, {_describe_difference(received, ticked)}"
        yield from (f"{text} got ✅ before its chat had it" for text in self._early_ticks)
        yield from self.find_holds()

    def _check_tick(self, change: Change) -> None:
        reply = change.message
        is_tick = change.kind == "reaction" and change.emoji == "✅"
        if is_tick and reply and reply in self.replies and reply.content not in self.received:
            self._early_ticks.append(reply.content)


def _describe_difference(found: list[str], wanted: list[str]) -> str:
    kinds = {
        "lacks": [text for text in wanted if text not in found],
        "doubles": [text for text in wanted if found.count(text) > 1],
        "should not have": [text for text in found if text not in wanted],
    }
    return "; ".join(f"{kind} {texts}" for kind, texts in kinds.items() if texts) or f"is out of order: {found}"
