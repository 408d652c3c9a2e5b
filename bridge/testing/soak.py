"""Kills the daemon at random moments while posts and replies flow, then checks every one of them."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from bridge.testing.cursor import ScriptedChat
from bridge.testing.discord.model import Message, Thread
from bridge.testing.rig import Rig

SETTLE_SECONDS = 180


@dataclass(slots=True)
class _Pair:
    chat: ScriptedChat
    lines: list[str] = field(default_factory=list)
    replies: list[Message] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Result:
    faults: list[str]  # every broken promise
    posts: int
    replies: Counter[str]  # by final reaction


class Soak:
    def __init__(self, rig: Rig, seed: int, chats: int) -> None:
        self._rig, self._random = rig, random.Random(seed)
        self._pairs = [_Pair(rig.cursor.new_chat(name=f"Chat {number:02}")) for number in range(chats)]
        rig.discord.rules.nonce_window = 0  # the harsh case: only the thread's history can prevent a double

    async def run(self, kills: int, posts: int, replies: int) -> Result:
        rig = self._rig
        await rig.start()
        for done in range(1, kills + 1):
            steps = [self._post] * (posts * done // kills - sum(len(pair.lines) for pair in self._pairs))
            steps += [self._reply] * (replies * done // kills - sum(len(pair.replies) for pair in self._pairs))
            self._random.shuffle(steps)
            kill_at = self._random.randrange(len(steps) // 2, len(steps) + 1)
            for step in steps[:kill_at]:
                step()
                await asyncio.sleep(self._random.uniform(0, 0.06))
            await self._answer_doubts()
            await asyncio.sleep(self._random.uniform(0, 0.15))
            await rig.stop(kill=True)
            for step in steps[kill_at:]:
                step()
            await rig.start(wait=self._random.random() < 0.9)  # one in ten is killed while it starts
        deadline = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < deadline and (self._faults() or any(self._waiting())):
            self._end_turns()
            await self._answer_doubts()
            await asyncio.sleep(0.1)
        await rig.polls(10)
        reactions = Counter("".join(reply.reactions) for pair in self._pairs for reply in pair.replies)
        faults = self._faults() + [f"{reply.content} is still waiting" for reply in self._waiting()]
        return Result(faults, sum(len(pair.lines) for pair in self._pairs), reactions)

    def _thread(self, pair: _Pair) -> Thread | None:
        return self._rig.discord.thread(pair.chat.name or "")

    def _post(self) -> None:
        pair = self._random.choice(self._pairs)
        if not pair.chat.is_running:
            pair.chat.prompt("Carry on")
        pair.lines.append(f"Line {len(pair.lines)} of {pair.chat.name}")
        pair.chat.say(pair.lines[-1])
        if self._random.random() < 0.6:
            pair.chat.finish()

    def _reply(self) -> None:
        if threads := [(pair, thread) for pair in self._pairs if (thread := self._thread(pair))]:
            pair, thread = self._random.choice(threads)
            pair.replies.append(self._rig.discord.say(thread, f"Reply {len(pair.replies)} to {pair.chat.name}"))

    def _end_turns(self) -> None:
        for pair in self._pairs:
            if pair.chat.is_running:
                pair.chat.say("Done")
                pair.chat.finish()

    async def _answer_doubts(self) -> None:
        """As someone who has looked at Cursor: Retry or Skip what is not there, and leave alone what is."""
        arrived = {text for _, text in self._rig.desktop.sent}
        for thread in filter(None, map(self._thread, self._pairs)):
            for note in thread.posts:
                is_lost = note.reference is not None and note.reference.content not in arrived
                if "Retry" in note.buttons and is_lost and not note.deleted:
                    await self._rig.discord.press(note, self._random.choice(["Retry", "Skip"]))

    def _waiting(self) -> list[Message]:
        threads = filter(None, map(self._thread, self._pairs))
        undecided = [note.reference for thread in threads for note in thread.posts if "Retry" in note.buttons]
        replies = (reply for pair in self._pairs for reply in pair.replies)
        return [reply for reply in replies if reply.reactions not in (["✅"], ["❓"]) or reply in undecided]

    def _faults(self) -> list[str]:
        discord, faults = self._rig.discord, []
        for pair in self._pairs:
            name, thread = pair.chat.name, self._thread(pair)
            texts = thread.texts if thread else []
            if sum(pair.chat.id in text for text in discord.channel.texts) != bool(pair.lines):
                faults.append(f"{name} does not have exactly one thread")
            if (shown := [text for text in texts if text.startswith("Line")]) != pair.lines:
                faults.append(f"{name} shows {shown}, and said {len(pair.lines)} lines")
            if any("You, in Cursor" in text and "Reply" in text for text in texts):
                faults.append(f"{name} echoes a reply")
            ticked = [reply.content for reply in pair.replies if reply.reactions == ["✅"]]
            if (received := [text for text in pair.chat.prompts if text.startswith("Reply")]) != ticked:
                faults.append(f"{name} received {received}, and shows ✅ on {ticked}")
        return faults
