"""Kills the daemon amid headless turns and Continues, and holds the threads to what the agents heard and said."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bridge.demo.cursor.cli import ScriptedCli
from bridge.demo.discord import Change, LoopbackMessage, Thread
from tests.simulators.rig import Rig
from tests.simulators.soak.run import SETTLE_SECONDS, Result

CHATS = 3
CONTINUE_EVERY = 5  # kills
MOST_SECONDS_TO_A_KILL = 3


class HeadlessSoak:
    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, self._discord, self._random = rig, rig.discord, random.Random(seed)
        self._cli, self._project = ScriptedCli(rig.home, session_seconds=0.2), Path(rig.home, "shop")
        self._threads: list[Thread] = []
        self._replies: list[LoopbackMessage] = []
        self._faults: list[str] = []
        self._cli.install()
        self._project.mkdir()
        rig.config["projects"] = [{"path": str(self._project), "channel_id": rig.discord.channel_id}]
        rig.config["delivery"]["routes"] = []
        rig.wait(gap_wait=1)
        rig.discord.rules.nonce_window = 0  # the harsh case: only the thread's history can prevent a double
        rig.discord.listen(self._check_tick)

    async def run(self, kills: int) -> Result:
        await self._rig.start()
        await self._discord.until(lambda: self._discord.commands)
        for number in range(CHATS):
            await self._discord.command(self._discord.channel, "new", prompt=f"Chat {number}")
            self._threads.append(await self._rig.thread(f"Chat {number}"))
        for number in range(kills):
            await self._kill_amid(number)
        await self._discord.until(self._settle, SETTLE_SECONDS)
        await self._rig.polls(20)
        self._faults += [*self._find_faults(), *(await self._rig.status())["problems"]]
        reactions = Counter("".join(reply.reactions) for reply in self._replies)
        return Result(self._faults, len(self._cli.prompts), reactions, Counter())

    async def _kill_amid(self, number: int) -> None:
        await self._press("Skip", "Send anyway")
        if number % CONTINUE_EVERY == 0:
            _, thread = await self._rig.idle_chat(f"Stranded {number}", workspace=str(self._project))
            self._write(thread)
            await self._discord.until(lambda: any("Continue" in post.buttons for post in thread.posts))
            await self._press("Continue")
        self._write(self._random.choice(self._threads))
        await asyncio.sleep(self._random.uniform(0, MOST_SECONDS_TO_A_KILL))
        await self._rig.stop(kill=True)
        await self._discord.until(lambda: not self._cli.list_alive())
        await self._rig.start()

    def _write(self, thread: Thread) -> None:
        self._replies.append(self._discord.say(thread, f"Reply {len(self._replies)}."))

    async def _press(self, *labels: str) -> None:
        for post in [post for thread in self._discord.threads.values() for post in thread.posts]:
            if (label := next((each for each in labels if each in post.buttons), None)) and not post.deleted:
                await self._discord.press(post, label, wait=label != "Continue")

    async def _settle(self) -> bool:
        await self._press("Skip", "Send anyway")
        await self._press("Continue")
        await asyncio.sleep(0.5)
        return all(reply.reactions in (["✅"], ["❓"], ["➡️"]) for reply in self._replies)

    def _count_heard(self, reply: LoopbackMessage) -> int:
        return sum(prompt.splitlines().count(reply.content) for prompt in self._cli.prompts)

    def _find_last_sent_with(self, reply: LoopbackMessage) -> str:
        """Replies that waited together are one prompt, and the agent repeats only its last line."""
        prompts = (prompt.splitlines() for prompt in self._cli.prompts)
        return next((lines[-1] for lines in prompts if reply.content in lines), reply.content)

    def _check_tick(self, change: Change) -> None:
        if change.kind == "reaction" and change.emoji == "✅" and (reply := change.message):
            said = [event["saying"] for event in self._cli.list_events("saying")]
            if f"Heard: {self._find_last_sent_with(reply)}" not in said:
                self._faults.append(f"{reply.content} got ✅ before any work on it")

    def _find_faults(self) -> Iterator[str]:
        for reply in self._replies:
            heard, is_ticked = self._count_heard(reply), reply.reactions == ["✅"]
            if heard > 1 or (is_ticked and not heard):
                yield f"{reply.content} shows {reply.reactions}, and was heard {heard} times"
        for thread in self._threads:
            # A kill can cut an answer short, but a ticked reply's has at least begun.
            answers = re.findall(r"^Heard:.*", "\n".join(thread.texts), re.MULTILINE)[1:]
            replies = (reply for reply in self._replies if reply.channel is thread and reply.reactions == ["✅"])
            ticked = list(dict.fromkeys(map(self._find_last_sent_with, replies)))
            is_alike = (
                f"Heard: {text}".startswith(answer.rstrip("…")) for text, answer in zip(ticked, answers, strict=False)
            )
            if len(answers) != len(ticked) or not all(is_alike):
                yield f"{thread.name} shows {answers} for {ticked}"
        for name, count in Counter(thread.name for thread in self._discord.threads.values()).items():
            if count > 1:
                yield f"{name} has {count} threads"
        for reply in (reply for reply in self._replies if reply.reactions == ["➡️"]):
            new = self._discord.thread(f"{reply.channel.name} (continued)")
            if not (new and reply.content in "".join(new.texts) and f"<#{new.id}>" in "".join(reply.channel.texts)):
                yield f"{reply.content} shows ➡️, and leads to no thread that has it"
