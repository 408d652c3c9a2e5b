"""The real daemon on a big profile, with its usual timings, and the loads that are measured on it."""

import asyncio
import gc
import itertools
import json
import random
import shutil
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from bridge.daemon.workers import Timings
from bridge.demo.cursor import Hooks, ScriptedChat, ScriptedCursor
from bridge.demo.cursor.rows import Layout
from bridge.demo.discord import LoopbackDiscord
from bridge.demo.discord.model import Change
from tests.simulators.cursor_terminal import ScriptedTerminal
from tests.simulators.rig import Rig

POLL_INTERVAL = 1.0
PROSE = " The handler retries the `query` until the cache has a token for that user." * 8
OUTPUT = '    item = load("order", retries=3)\n' * 280

Watching = Literal["all", "no events", "none"]  # "none" leaves the plain poll


@dataclass(frozen=True, slots=True)
class Usage:
    seconds: float
    core: float  # the share of one
    rows: int


class Stage:
    def __init__(self, rig: Rig, watching: Watching) -> None:
        self.rig, self._watching = rig, watching
        self._random, self._numbers = random.Random(1), itertools.count()
        self._report = rig.home / "probe.json"
        self._written_at: dict[str, float] = {}  # of the lines that have not reached Discord yet
        self._delays: list[float] = []
        self._chats: list[ScriptedChat] = []
        self.most_files = 0
        (root,) = rig.cursor.db.execute("SELECT value FROM cursorDiskKV WHERE key GLOB 'composerData:*' LIMIT 1")[0]
        self._ballast = {name: json.loads(root)[name] for name in ("codeBlockData", "conversationState")}
        rig.timings, rig.config["sync"]["poll_interval"] = Timings(), POLL_INTERVAL
        rig.config["delivery"]["gather_seconds"] = 0  # that wait is the user's choice, and no delay of ours
        rig.discord.listen(self._see)

    async def start(self) -> float:
        """Seconds until it is connected and has read the profile."""
        await self.rig.stop()
        began = time.monotonic()
        arguments = f"{str(self._report)!r}, {self._watching!r}"
        await self.rig.start(prelude=f"from benchmarks.daemon_probe import install; install({arguments})")
        while not (await self.counters())["passes"]:
            await asyncio.sleep(0.1)
        return time.monotonic() - began

    @property
    def _process(self) -> psutil.Process:
        assert self.rig.process
        return psutil.Process(self.rig.process.pid)

    @property
    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6

    async def counters(self) -> dict[str, float]:
        self._report.unlink(missing_ok=True)
        self._process.send_signal(signal.SIGUSR1)
        await self.rig.discord.until(self._report.exists)
        self.most_files = max(self.most_files, self._process.num_fds())
        return json.loads(self._report.read_text())

    @asynccontextmanager
    async def metered(self) -> AsyncIterator[Callable[[], Usage]]:
        before, began = await self.counters(), time.monotonic()
        yield lambda: Usage(seconds, (after["cpu"] - before["cpu"]) / seconds, int(after["rows"] - before["rows"]))
        after, seconds = await self.counters(), time.monotonic() - began

    async def rest(self, seconds: float) -> Usage:
        async with self.metered() as usage:
            await asyncio.sleep(seconds)
        return usage()

    async def wind_down(self) -> Usage:
        """Until the daemon has stopped reading rows. Then, unmetered, until it has added the owner to every thread."""
        async with self.metered() as usage, asyncio.timeout(900):
            while (await self.rest(3 * POLL_INTERVAL)).rows:
                pass
        discord = self.rig.discord
        await discord.until(lambda: all(discord.owner_id in thread.members for thread in discord.threads.values()), 900)
        return usage()

    def _new_chat(self, project: str = "") -> ScriptedChat:
        number = next(self._numbers)
        chat = self.rig.cursor.new_chat(project or f"/home/dev/project-{number % 5}", f"Agent {number}")
        chat.root |= self._ballast
        return chat

    def _make_line(self) -> str:
        mark = f"Line-{next(self._numbers)}"
        self._written_at[mark] = time.time()
        return mark + PROSE

    def say(self, chat: ScriptedChat) -> None:
        chat.say(self._make_line())

    def _see(self, change: Change) -> None:
        for line in change.message.content.splitlines() if change.message else ():
            if at := self._written_at.pop(line.partition(" ")[0], None):
                self._delays.append(time.time() - at)

    async def arrivals(self) -> list[float]:
        await self.rig.discord.until(lambda: not self._written_at, 120)
        delays, self._delays = self._delays, []
        return delays

    async def all_finished(self) -> None:
        def is_announced() -> bool:
            threads = self.rig.discord.threads.values()
            return all(thread.texts and "finished" in thread.texts[-1] for thread in threads)

        await self.arrivals()
        await self.rig.discord.until(is_announced, 120)

    async def open_threads(self, count: int, project: str = "") -> list[ScriptedChat]:
        self._chats = [self._new_chat(project) for _ in range(count)]
        for chat in self._chats:
            chat.prompt("Begin")
            self.say(chat)
            chat.finish()
            await asyncio.sleep(0)
        await self.all_finished()
        gc.freeze()  # or walking the simulated threads would pause this process, and count as the daemon's delay
        return self._chats

    async def write(self, agents: int, seconds: float, gap: float, tool_share: float) -> list[float]:
        """Each agent adds a bubble every `gap` seconds on average. Returns how long each line of prose took."""

        async def work(chat: ScriptedChat, dice: random.Random) -> None:
            while time.monotonic() < end:
                await asyncio.sleep(dice.uniform(0, 2 * gap))
                if dice.random() < tool_share:
                    chat.read_file("src/orders.py", OUTPUT)
                else:
                    self.say(chat)

        chats = self._chats[:agents]
        for chat in chats:
            chat.prompt("Carry on")
        await asyncio.sleep(POLL_INTERVAL)  # with no hook or file event, a turn's start is noticed only by the poll
        end = time.monotonic() + seconds
        await asyncio.gather(*(work(chat, random.Random(seed)) for seed, chat in enumerate(chats)))
        delays = await self.arrivals()
        await self.counters()  # while the most files are open
        for chat in chats:
            chat.finish()
        await self.all_finished()
        return delays

    async def write_in_terminals(self, chats: int, seconds: float, gap: float) -> list[float]:
        """That many terminal chats get threads, and are closed. Returns how long each line of the last one took."""
        rig, dice = self.rig, random.Random(0)
        rig.env["PATH"] = ""  # so that no real `cursor` gets the extension
        await rig.run("install")
        async with Hooks(home=rig.home) as hooks, ScriptedTerminal(rig.cursor, hooks, lag=0) as terminal:
            for number in range(chats):
                chat = terminal.new_chat(name=f"Terminal {number}")
                await chat.prompt("Begin")
                await rig.thread(f"Terminal {number}")
                end = time.monotonic() + seconds * (number == chats - 1)
                while time.monotonic() < end:
                    await asyncio.sleep(dice.uniform(0, 2 * gap))
                    chat.start_call("Read", {"path": "src/orders.py"}, self._make_line())
                    chat.end_call(OUTPUT)
                delays = await self.arrivals()
                chat.finish("Done")
                await self.all_finished()
        return delays

    @asynccontextmanager
    async def timing_the_loop(self) -> AsyncIterator[None]:
        """Keeps the counter `stall`: the longest that a 5 ms sleep took."""
        self._process.send_signal(signal.SIGUSR2)
        yield
        self._process.send_signal(signal.SIGUSR2)

    async def reply(self, count: int) -> list[float]:
        """That many replies, to the last 30 chats in turn. Returns how long each took to reach Cursor's socket."""
        rig, arrivals, delays = self.rig, asyncio.Queue[float](), []
        rig.desktop.on_prompt = lambda *_: arrivals.put_nowait(time.time())
        for chat in itertools.islice(itertools.cycle(self._chats[-30:]), count):
            thread = await rig.thread(chat.name or "")
            await asyncio.sleep(self._random.uniform(0, 0.6))
            began, message = time.time(), rig.discord.say(thread, "One more thing")
            delays.append(await asyncio.wait_for(arrivals.get(), 30) - began)
            chat.say("Done")
            chat.finish()
            await rig.reaction(message, "✅")
        return delays

    async def flood(self, posts: int) -> None:
        """Twenty chats at a time, each with ten turns of 25 posts, as fast as the daemon takes them."""
        for _ in range(posts // 5000):
            chats = [self._new_chat() for _ in range(20)]
            for _ in range(10):
                for chat in chats:
                    with self.rig.cursor.batch():
                        chat.prompt("Carry on")
                        for _ in range(25):
                            self.say(chat)
                        chat.finish()
                    await asyncio.sleep(0)
                await self.arrivals()


@asynccontextmanager
async def open_stage(
    user_dir: Path, layout: Layout, watching: Watching = "all", make_rig: type[Rig] = Rig
) -> AsyncIterator[Stage]:
    """A daemon that has never run before. The profile is left with the chats that it had."""
    with tempfile.TemporaryDirectory() as home, ScriptedCursor(user_dir, layout) as cursor:
        (last_row,) = cursor.db.execute("SELECT max(rowid) FROM cursorDiskKV")[0]
        async with LoopbackDiscord(log_size=100, rate_limits=False) as discord:
            rig = make_rig(Path(home), discord, cursor)
            try:
                async with rig.desktop:
                    yield Stage(rig, watching)
            finally:
                await rig.stop(kill=True)
                shutil.rmtree(user_dir.parent / ".cursor", ignore_errors=True)
                for chat in cursor.chats.values():
                    chat.unlist()
                cursor.db.execute("DELETE FROM cursorDiskKV WHERE rowid > ?", [last_row])
