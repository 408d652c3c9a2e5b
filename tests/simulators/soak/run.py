"""The soak's schedule: rounds of traffic, each ended by a kill or a wake, and a quiet spell for all to settle."""

import asyncio
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tests.simulators.rig import Rig
from tests.simulators.soak.agents import DesktopAgents, HookAgents
from tests.simulators.soak.ledger import Ledger
from tests.simulators.soak.wakes import PRELUDE, SNAGS, Snag, Wakes

SNAG_SECONDS = 15  # for a request to run into what a wake has set for it
RECOVERY_SECONDS = 60  # for every thread to catch up after a wake
SETTLE_SECONDS = 180
MOST_DELAYS_NAMED = 10


@dataclass(frozen=True, slots=True)
class Result:
    faults: list[str]  # every broken promise
    posts: int  # prompts and answers
    replies: Counter[str]  # by final reaction
    wakes: Counter[str]  # by what a request was waiting for


class Soak:
    def __init__(self, rig: Rig, seed: int, chats: int, route: Literal["desktop", "hook"] = "desktop") -> None:
        self._rig, self._random = rig, random.Random(seed)
        self._ledgers = [Ledger(rig.discord, rig.cursor.new_chat(name=f"Chat {number:02}")) for number in range(chats)]
        self._agents = HookAgents(rig.home, random.Random(seed)) if route == "hook" else DesktopAgents(rig.desktop)
        self._wakes = Wakes(rig)
        self._struck: Counter[str] = Counter()
        rig.config["delivery"]["routes"] = [route]
        rig.wait(receipt_wait=5)
        rules = rig.discord.rules
        rules.nonce_window = 0  # the harsh case: only the thread's history can prevent a double
        rules.latency, rules.event_lag, rules.repeated_events = 0.02, 0.1, 0.05

    async def run(self, kills: int, posts: int, replies: int, wakes: int = 0) -> Result:
        """`posts` and `replies` are shared out among the kills. Each wake adds some of its own."""
        if not isinstance(self._agents, HookAgents):
            return await self._play(kills, posts, replies, wakes)
        self._rig.env["PATH"] = ""  # so that no real `cursor` gets the extension
        code, _, error = await self._rig.run("install")
        if code:
            raise AssertionError(f"The hooks were not installed: {error}")
        async with self._agents:
            return await self._play(kills, posts, replies, wakes)

    async def _play(self, kills: int, posts: int, replies: int, wakes: int) -> Result:
        await self._rig.start(prelude=PRELUDE)
        snags = itertools.cycle(SNAGS)
        for number in range(kills):
            await self._kill_amid(_share(posts, number, kills), _share(replies, number, kills))
            for _ in range(_share(wakes, number, kills)):
                # A restart would bring a dead worker back, so the run ends at the wake that left one.
                if delays := await self._wake_amid(snag := next(snags)):
                    return self._sum_up([f"After a wake that met a request awaiting {snag}: {each}" for each in delays])
        for _ in range(2):  # the note that offers Retry trails its ❓, so it can come just after all seemed settled
            await self._settle()
            await self._rig.polls(10)
        faults = [fault for ledger in self._ledgers for fault in ledger.find_faults()]
        faults += [f"{reply.content} is still waiting" for ledger in self._ledgers for reply in ledger.find_waiting()]
        faults += [f"`status` says: {problem}" for problem in (await self._rig.status())["problems"]]
        return self._sum_up(faults)

    def _sum_up(self, faults: list[str]) -> Result:
        reactions = Counter("".join(reply.reactions) for ledger in self._ledgers for reply in ledger.replies)
        return Result(faults, sum(len(ledger.lines) for ledger in self._ledgers), reactions, self._struck)

    async def _kill_amid(self, posts: int, replies: int) -> None:
        steps = [self._post] * posts + [self._reply] * replies
        self._random.shuffle(steps)
        kill_at = self._random.randrange(len(steps) // 2, len(steps) + 1)
        for step in steps[:kill_at]:
            await step(self._random.choice(self._ledgers))
            await asyncio.sleep(self._random.uniform(0, 0.1))
        await self._answer_doubts()
        await asyncio.sleep(self._random.uniform(0, 0.4))
        await self._rig.stop(kill=True)
        for step in steps[kill_at:]:
            await step(self._random.choice(self._ledgers))
        # One in ten is killed while it starts.
        await self._rig.start(wait=self._random.random() < 0.9, prelude=PRELUDE)

    async def _wake_amid(self, snag: Snag) -> list[str]:
        """Every chat has work on both sides of the wake. Returns what is still undone long after it."""

        async def is_connected() -> bool:
            return bool((await self._rig.status()).get("connected"))

        await self._rig.discord.until(is_connected, RECOVERY_SECONDS)
        async with self._wakes.sleep(snag) as is_caught:
            for ledger in self._ledgers:
                await self._post(ledger)
            await self._rig.discord.until(is_caught, SNAG_SECONDS)
            self._struck[snag] += 1
        for ledger in self._ledgers:
            await self._reply(ledger)
        deadline = time.monotonic() + RECOVERY_SECONDS
        while (delays := self._find_delays()) and time.monotonic() < deadline:
            for ledger in self._ledgers:
                self._end_turn(ledger)
            await asyncio.sleep(0.1)
        return delays[:MOST_DELAYS_NAMED]

    def _find_delays(self) -> list[str]:
        return [delay for ledger in self._ledgers for delay in ledger.find_delays()]

    async def _settle(self) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < deadline:
            waiting = [ledger for ledger in self._ledgers if ledger.find_waiting() and not ledger.find_holds()]
            if not (waiting or self._find_delays()):
                return
            await self._answer_doubts()
            for ledger in self._ledgers:
                if ledger in waiting and not ledger.chat.is_running and not self._agents.is_reachable(ledger.chat):
                    await self._agents.prompt(ledger.chat, ledger.add_line("Prompt"))
                self._end_turn(ledger)
            await asyncio.sleep(0.1)

    def _end_turn(self, ledger: Ledger) -> None:
        if ledger.chat.is_running:
            ledger.chat.say(ledger.add_line("Line"))
            self._agents.end_turn(ledger.chat)

    async def _post(self, ledger: Ledger) -> None:
        if not ledger.chat.is_running:
            await self._agents.prompt(ledger.chat, ledger.add_line("Prompt"))
        ledger.chat.say(ledger.add_line("Line"))
        if self._random.random() < 0.6:
            self._agents.end_turn(ledger.chat)

    async def _reply(self, ledger: Ledger) -> None:
        ledger.add_reply()

    async def _answer_doubts(self) -> None:
        """As someone who has looked at Cursor: Retry or Skip what is not there, and leave alone what is."""
        discord = self._rig.discord
        for note in [note for ledger in self._ledgers for note in ledger.find_notes("Retry")]:
            is_lost = note.reference is not None and not self._agents.has_taken(note.reference.content)
            if is_lost and "Retry" in note.buttons and not note.deleted and discord.gateway.connections:
                await discord.press(note, self._random.choice(["Retry", "Skip"]))


def _share(total: int, number: int, rounds: int) -> int:
    """How much of `total` falls to one of so many rounds."""
    return total * (number + 1) // rounds - total * number // rounds
