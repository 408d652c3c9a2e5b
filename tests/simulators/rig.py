"""The real daemon, as a subprocess, between a scripted Cursor and the loopback Discord."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tomlkit

from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.workers import Timings
from bridge.demo.cursor import DesktopBridge, ScriptedChat, ScriptedCursor
from bridge.demo.cursor.disk import Writes
from bridge.demo.cursor.rows import Layout
from bridge.demo.discord import LoopbackDiscord
from bridge.demo.discord.model import LoopbackMessage, Thread

QUICK = Timings(
    debounce=0.3,
    send_grace=1,
    progress_every=0.1,
    explain_after=0.3,
    receipt_wait=20,
    route_retry=0.1,
    agent_trailing=0.3,
    agent_settle=1,
    agent_retry=0.05,
    paste_idle=0,
    audit_grace=0.3,
    retry_first=0.05,
    retry_max=0.5,
    slow_retry=1,
    reconnect_max=0.5,
)
SPEED_UP = 20  # of Discord's short windows, unless a rig has the real limits
# The limits that ordinary use runs into. The others are reached only by tests of those very limits.
SHORTENED = (
    *("overall", "per_channel", "old_edits", "reactions", "deletes", "history", "channel_edits", "pins", "typing"),
    *("follow_ups", "thread_members", "member_lists", "guild_lists", "gateway_lookups", "others"),
)
COMMAND = (sys.executable, "-m", "bridge")


class Rig:
    """Change `config`, `timings` and `env` before `start`. Everything lives under `home`."""

    has_real_limits = True  # as the benchmarks need; tests/conftest.py changes it

    def __init__(self, home: Path, discord: LoopbackDiscord, cursor: ScriptedCursor) -> None:
        self.home, self.discord, self.cursor = home, discord, cursor
        self.desktop = DesktopBridge(cursor, home / ".cursor" / "desktop-bridge")
        self.timings = QUICK
        self.config: dict[str, Any] = {
            "discord": discord.config(),
            "cursor": {"data_path": str(cursor.user_dir)},
            "sync": {"poll_interval": 0.1},
            "delivery": {"gather_seconds": 0.2},
        }
        self.env: dict[str, str] = {}
        self.config_path, self.log_path = home / "config.toml", home / "daemon.log"
        self.process: asyncio.subprocess.Process | None = None
        self._state_folder: Path | None = None
        if not self.has_real_limits:
            self._shorten_limits()

    def _shorten_limits(self) -> None:
        """Shorten Discord's windows, and the daemon's pauses that match them. Each allows as many requests as ever."""
        limits = self.discord.rate_limits
        for name in SHORTENED:
            count, seconds = getattr(limits, name)
            setattr(limits, name, (count, seconds / SPEED_UP))
        self.wait(reaction_pause=QUICK.reaction_pause / SPEED_UP, join_window=QUICK.join_window / SPEED_UP)

    def wait(self, **seconds: float) -> None:
        self.timings = replace(self.timings, **seconds)

    def allow_for_slow_hooks(self) -> None:
        """Use the real debounce, so that a turn's end is not announced from the disk while its hooks still start.

        Such a notice says that the chat is out of reach, and is never revised. A `stop` hook cuts the wait short.
        """
        self.wait(debounce=Timings().debounce)

    def environment(self) -> dict[str, str]:
        outside = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "CURSOR_"))}
        outside["CURSOR_BRIDGE_AGENT_PATH"] = str(self.home / ".local/bin")  # or real agents would be found
        return outside | {"HOME": str(self.home), "USERPROFILE": str(self.home)} | self.env

    def write_config(self) -> Path:
        self.config_path.touch(mode=0o600)
        self.config_path.write_text(tomlkit.dumps(self.config), encoding="utf-8")
        return self.config_path

    async def start(self, wait: bool = True, prelude: str = "") -> None:
        """`prelude` is Python to run in the daemon's process first, to give it a fault."""
        code = f"{prelude}\nimport runpy; runpy.run_module('tests.simulators.daemon', run_name='__main__')"
        arguments = str(self.write_config()), json.dumps(asdict(self.timings))
        self.discord.rate_limits.refill("identifies")  # a real restart comes after the service's long pause
        connections = self.log.count("Connected to Discord")
        self.process = process = await self._spawn(code, arguments)
        if wait:
            await self.discord.until(
                lambda: self.log.count("Connected to Discord") > connections or process.returncode is not None, 60
            )
            if process.returncode is not None:
                raise AssertionError(f"The daemon ended with {process.returncode}:\n{self.log}")

    async def _spawn(self, code: str, arguments: Sequence[str]) -> asyncio.subprocess.Process:
        with self.log_path.open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", code, *arguments),
                env=self.environment(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def stop(self, kill: bool = False) -> int | None:
        process, self.process = self.process, None
        if process is None:
            return None
        if process.returncode is None:
            process.kill() if kill else process.terminate()
        try:
            return await asyncio.wait_for(process.wait(), 20)
        finally:
            if process.returncode is None:
                process.kill()

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    async def run(self, *arguments: str, command: Sequence[str] = COMMAND) -> tuple[int | None, str, str]:
        """A `cursor-bridge` command's exit code, stdout and stderr."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, *arguments, env=self.environment(), stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), 90)
        finally:
            if process.returncode is None:
                process.kill()
        return process.returncode, out.decode(), err.decode()

    async def status(self) -> Mapping[str, Any]:
        """Empty while no daemon answers."""
        if self._state_folder is None:
            lock = next(self.home.glob("**/cursor-bridge/daemon.lock"), None)
            if lock is None:
                return {}
            self._state_folder = lock.parent
        return await asyncio.to_thread(hook.ask_socket, str(self._state_folder), "status", {}, 15) or {}

    async def polls(self, count: int = 3) -> None:
        """Wait out some whole polls, and all the posts that they lead to. For showing that nothing happens."""
        seen: set[str] = set()

        async def have_passed() -> bool:
            status = await self.status()
            seen.add(status.get("lastPollAt", ""))
            return len(seen) > count + 1

        await self.discord.until(have_passed, 60)

    async def thread(self, name: str) -> Thread:
        return await self.discord.until(lambda: self.discord.thread(name))

    async def post(self, thread: Thread, text: str) -> LoopbackMessage:
        """The bot's first message in the thread that contains `text`."""
        return await self.discord.until(lambda: next((post for post in thread.posts if text in post.text), None))

    async def reaction(self, message: LoopbackMessage, emoji: str, timeout: float = 30) -> None:
        await self.discord.until(lambda: message.reactions == [emoji], timeout)

    async def idle_chat(self, name: str = "Fix login", **options: Any) -> tuple[ScriptedChat, Thread]:
        """A chat with one finished turn, all of it in its thread."""
        chat = self.cursor.new_chat(name=name, **options)
        chat.turn(f"Please see to: {name}", f"Done with: {name}")
        thread = await self.thread(name)
        await self.post(thread, "finished")
        return chat, thread


@asynccontextmanager
async def open_rig(
    home: Path, layout: Layout = "F", writes: Writes = "upsert", desktop: bool = True, **discord_options: Any
) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        discord = await stack.enter_async_context(LoopbackDiscord(**discord_options))
        rig = Rig(home, discord, stack.enter_context(ScriptedCursor(home / "Cursor" / "User", layout, writes)))
        if desktop:
            await stack.enter_async_context(rig.desktop)
        stack.push_async_callback(rig.stop, kill=True)
        yield rig
        # Such a request gets a 404, which the daemon would take for a deleted thread or message.
        answered = (each for each in discord.requests if each.status)  # one that a kill cut short was never routed
        strays = (each for each in answered if not each.route and not each.path.startswith("/attachments/"))
        if unknown := sorted({f"{each.method} {each.path}" for each in strays}):
            raise AssertionError(f"The loopback Discord has no route, and so no rate limit, for {unknown}.")
