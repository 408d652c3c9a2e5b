"""How long one chat's huge input delays the others: python -m benchmarks.sizes [WORD of a case's name].

Each case gets a new daemon, with Discord's rate limits on. From when the input is on disk until its turn is announced
as finished, other chats say a line every 0.25 s. The slowest of those lines is compared with the slowest beside an
ordinary turn. The memory cap needs Linux.
"""

import asyncio
import itertools
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from bridge.cursor.excerpts import TEXT_LIMIT
from bridge.demo.cursor import Hooks, ScriptedChat
from bridge.demo.discord.model import Thread
from tests.simulators.rig import Rig, open_rig

MOST_ADDED_SECONDS = 1.0
GIVE_UP_SECONDS = 30
LINE_SECONDS = 0.25
FEWEST_LINES = 12
OTHER_CHATS = 6  # enough that none of their threads meets its limit of 5 messages in 5 s
MB = 1_000_000
LOG_LINE = '2026-03-01 12:00:07 WARN "GET /cart?id=41" took 93 ms → retry with token=None, key: `cart` 🛒\n'
TABLE = f"| {'heading ' * 3000} | b | c |\n|---|---|---|\n" + "| 1 | 2 | 3 |\n" * 1850


def log_of(size: int) -> str:
    """With one secret, since the redactor then reads a text twice."""
    return ("DB_PASSWORD=correcthorse\n" + LOG_LINE * (size // len(LOG_LINE) + 1))[:size]


@dataclass(frozen=True)
class Case:
    name: str
    write: Callable[[ScriptedChat], object]
    hook_prompt: int = 0  # characters
    spare_bytes: int = 0  # of address space
    ending: str = "finished"


def ask(chat: ScriptedChat, size: int) -> None:
    chat.prompt("Go")
    chat.ask_approval(log_of(size))


def draft(chat: ScriptedChat, size: int) -> None:
    chat.set_draft(log_of(size))
    chat.turn("Go", "Done")


BASELINE = Case("an ordinary turn", lambda chat: chat.turn("Go", "Done"))
CASES = [
    Case("10 MB prompt on disk", lambda chat: chat.turn(log_of(10 * MB), "Done")),
    Case("10 MB prompt by hook", lambda chat: chat.turn(log_of(10 * MB), "Done"), hook_prompt=10 * MB),
    Case("50 MB answer, 300 MB to spare", lambda chat: chat.turn("Go", log_of(50 * MB)), spare_bytes=300 * MB),
    Case("50 KB table, long heading", lambda chat: chat.turn("Go", TABLE)),
    Case("prompt just under the limit", lambda chat: chat.turn(log_of(TEXT_LIMIT), "Done"), hook_prompt=TEXT_LIMIT),
    Case("answer just under the limit", lambda chat: chat.turn("Go", log_of(TEXT_LIMIT))),
    Case("command just under the limit", lambda chat: ask(chat, TEXT_LIMIT), ending="needs your approval"),
    Case("10 MB command", lambda chat: ask(chat, 10 * MB), ending="needs your approval"),
    Case("10 MB draft", lambda chat: draft(chat, 10 * MB)),
]


class Bystanders:
    """Chats at work, whose lines are timed from the disk to Discord."""

    def __init__(self, rig: Rig, chats: list[tuple[ScriptedChat, Thread]]) -> None:
        self._rig, self._chats = rig, itertools.cycle(chats)
        self._lines: list[asyncio.Task[float]] = []

    async def talk_until(self, is_over: Callable[[], bool]) -> None:
        for count in range(int(GIVE_UP_SECONDS / LINE_SECONDS)):
            if count >= FEWEST_LINES and is_over():
                return
            chat, thread = next(self._chats)
            line = f"Line {len(self._lines)}."
            chat.say(line)
            self._lines.append(asyncio.create_task(self._time_line(thread, line, time.monotonic())))
            await asyncio.sleep(LINE_SECONDS)

    async def _time_line(self, thread: Thread, line: str, said_at: float) -> float:
        while not any(line in text for text in thread.texts):
            if time.monotonic() - said_at > GIVE_UP_SECONDS:
                return float("inf")
            await asyncio.sleep(0.01)
        return time.monotonic() - said_at

    async def find_slowest(self) -> float:
        return max(await asyncio.gather(*self._lines))


async def open_chats(rig: Rig, count: int) -> list[tuple[ScriptedChat, Thread]]:
    chats = [rig.cursor.new_chat(name=f"Chat {number}") for number in range(count)]
    for chat in chats:
        chat.prompt("Begin")
    threads = [await rig.thread(f"Chat {number}") for number in range(count)]
    for thread in threads:
        await rig.post(thread, "Working")
    await asyncio.sleep(5)  # for the threads' rate limits to start afresh
    return list(zip(chats, threads, strict=True))


async def measure(case: Case) -> float:
    """The slowest line's seconds, or infinity if a line or the input's own turn never shows."""
    with tempfile.TemporaryDirectory() as home:
        async with open_rig(Path(home), rate_limits=True) as rig:
            rig.env["PATH"] = ""  # so that no real `cursor` gets the extension
            await rig.run("install")
            await rig.start()
            (chat, thread), *others = await open_chats(rig, 1 + OTHER_CHATS)
            bystanders = Bystanders(rig, others)
            if case.spare_bytes and rig.process:
                cap = psutil.Process(rig.process.pid).memory_info().vms + case.spare_bytes
                resource.prlimit(rig.process.pid, resource.RLIMIT_AS, (cap, cap))
            if case.hook_prompt:
                event = {"conversation_id": chat.id, "composer_mode": "agent", "prompt": log_of(case.hook_prompt)}
                firing = asyncio.create_task(Hooks(rig.home / ".cursor/hooks.json").fire("beforeSubmitPrompt", event))
                await bystanders.talk_until(firing.done)
                await bystanders.find_slowest()  # the write below holds up this process, and so its Discord
            with rig.cursor.batch():
                case.write(chat)

            def has_ended() -> bool:
                return any(case.ending in text for text in thread.texts)

            await bystanders.talk_until(has_ended)
            slowest = await bystanders.find_slowest()
            return slowest if has_ended() else float("inf")


async def main(word: str = "") -> int:
    baseline = await measure(BASELINE)
    print(f"{BASELINE.name:32} {baseline:5.2f} s", flush=True)
    has_failed = baseline == float("inf")
    for case in (case for case in CASES if word in case.name):
        slowest = await measure(case)
        is_slow = slowest - baseline > MOST_ADDED_SECONDS
        has_failed |= is_slow
        print(f"{case.name:32} {slowest:5.2f} s  {slowest - baseline:+5.2f} s{'  TOO SLOW' * is_slow}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:2])))
