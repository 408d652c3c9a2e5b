"""The demo's surroundings: a temporary home, the loopback Discord, and the daemon in a process of its own."""

import asyncio
import os
import shutil
import site
import sqlite3
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import psutil
import tomlkit
from rich.console import Console

from bridge.base import paths
from bridge.base.processes import run_process
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.project.checkpoint_journal import JOURNAL
from bridge.daemon.project.checkpoint_turns import ChatJournal
from bridge.demo.cursor import ScriptedChat
from bridge.demo.cursor.hooks import hook_payload
from bridge.demo.discord import LoopbackDiscord, Thread
from bridge.demo.keys import Keys
from bridge.demo.screen import Screen
from bridge.errors import BridgeError

T = TypeVar("T")

STEP_SECONDS = 60
AGENTS_END_SECONDS = 3
FRAME_SECONDS = 0.02
# What Python itself needs. With no display and a PATH of git alone, the daemon cannot reach the desktop.
INHERITED = ("PYTHON", "LANG", "LC_", "TZ", "SYSTEMROOT", "LD_", "DYLD_")
HOMES = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA", "TMPDIR", "PATH")


class Stage:
    """Every wait goes through here, since waiting is when the screen is drawn."""

    def __init__(self, home: Path, discord: LoopbackDiscord, screen: Screen) -> None:
        self.home, self.discord, self.screen = home, discord, screen
        self._log = home / "daemon.log"
        self._daemon: asyncio.subprocess.Process | None = None
        self._environment = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)}
        self._environment |= dict.fromkeys(HOMES, str(home)) | {"PYTHONUSERBASE": site.getuserbase()}
        self._git = shutil.which("git")
        if self._git and sys.platform == "win32":  # where a link takes a privilege, and git has a folder to itself
            self._environment["PATH"] = os.path.dirname(self._git)
        elif self._git:
            (home / "git").symlink_to(self._git)

    async def make_repository(self, project: Path) -> bool:
        """Commit a folder's files, and push them to a bare remote beside it. Return False if git does not work."""
        if not self._git:
            return False
        (self.home / ".gitconfig").write_text("[user]\nname = You\nemail = you@example.com\n", encoding="utf-8")
        remote = str(project.with_suffix(".git"))
        for arguments in (
            ("init", "--initial-branch=main"),
            ("init", "--bare", remote),
            ("add", "."),
            ("commit", "--message=Open the shop"),
            ("remote", "add", "origin", remote),
            ("push", "--set-upstream", "origin", "main"),
        ):
            command = [self._git, "-C", str(project), *arguments]
            done = await asyncio.to_thread(run_process, command, timeout=STEP_SECONDS, env=self._environment)
            if done.returncode:
                return False
        return True

    async def fire_hook(self, name: str, chat: ScriptedChat, **fields: object) -> None:
        """Tell the daemon of a chat's event, as the hook that Cursor runs would."""
        event = {**hook_payload(chat), **fields, "hook_event_name": name}
        await asyncio.to_thread(hook.ask_socket, str(self._state_dir), hook.REQUEST, event, STEP_SECONDS)

    async def wait_for_checkpoint(self, chat: ScriptedChat, since: float) -> None:
        """Wait until a turn begun since then has its checkpoint, as it does while a real model thinks."""

        def is_taken() -> bool:
            with closing(sqlite3.connect(self._state_dir / paths.store_file().name)) as store:
                row = store.execute("SELECT value FROM facts WHERE name = ?", [JOURNAL + chat.id]).fetchone()
            turns = msgspec.json.decode(row[0], type=ChatJournal).turns if row and row[0] else []
            return any(turn.began_at >= since and (turn.before or turn.obstacle) for turn in turns)

        await self.until(is_taken, "take a checkpoint")

    @cached_property
    def _state_dir(self) -> Path:
        return next(self.home.glob("**/daemon.lock")).parent

    async def start(
        self, data_path: Path, routes: Sequence[str], chat_ids: Sequence[str] = (), agent: Sequence[str] = ()
    ) -> None:
        """Start the daemon.

        `chat_ids` are old chats that are to have threads too. `agent` is the command of a headless one.
        """
        config = self.home / "config.toml"
        settings = {
            "discord": self.discord.config(),
            "cursor": {"data_path": str(data_path)},
            "delivery": {"routes": list(routes)},
            "agents": {"cursor": {"command": list(agent)}},
        }
        config.touch(mode=0o600)
        config.write_text(tomlkit.dumps(settings), encoding="utf-8")
        with self._log.open("wb") as log:
            self._daemon = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "bridge.demo.daemon", str(config), *chat_ids),
                cwd=self.home,
                env=self._environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl+C is for the demo, which then stops it
            )
        self.screen.hint = "Starting the bridge…"
        await self._until_status(lambda status: status["connected"] and status["lastPollAt"], "start")
        self.screen.hint = None

    async def stop(self) -> None:
        """Kill the daemon, and wait for its agents to end."""
        if self._daemon:
            with suppress(psutil.NoSuchProcess):
                agents = psutil.Process(self._daemon.pid).children(recursive=True)
                with suppress(ProcessLookupError):
                    self._daemon.kill()  # its records are about to be deleted
                # Windows cannot delete a folder that an agent is still in.
                await asyncio.to_thread(psutil.wait_procs, agents, AGENTS_END_SECONDS)
            await self._daemon.wait()

    async def until(self, condition: Callable[[], T | None], step: str | None = None) -> T:
        """Wait for the condition's first truthy value. A `step` is the daemon's to take, and so has a time limit."""
        deadline = time.monotonic() + STEP_SECONDS
        while not (value := condition()):
            self._check(step, deadline)
            self.screen.draw()
            await asyncio.sleep(FRAME_SECONDS)
        self.screen.draw()
        return value

    async def pause(self, seconds: float) -> None:
        """Wait that many seconds, keeping the screen up to date."""
        end = time.monotonic() + seconds
        await self.until(lambda: time.monotonic() >= end)

    async def linger(self, seconds: float) -> None:
        """Give whoever is watching time to read. Into a pipe, the story goes straight on."""
        await self.pause(seconds if self.screen.is_live else 0)

    async def post(self, thread: Thread, text: str, step: str, since: int = 0) -> None:
        """Wait until a post in the thread, from index `since` on, contains `text`."""
        await self.until(lambda: any(text in post for post in thread.texts[since:]), step)

    async def caught_up(self, threads: int) -> None:
        """Until that many threads hold all that there is to post."""

        def is_done(status: dict[str, Any]) -> bool:
            filled = sum(bool(thread.posts) for thread in self.discord.threads.values())
            return filled >= threads and not status["queue"]["posts"]

        await self._until_status(is_done, "post your chats")

    async def _until_status(self, condition: Callable[[dict[str, Any]], object], step: str) -> None:
        deadline = time.monotonic() + STEP_SECONDS
        while True:
            for lock in self.home.glob("**/daemon.lock"):
                status = await asyncio.to_thread(hook.ask_socket, str(lock.parent), "status", {}, 2)
                if status and condition(status):
                    return
            self._check(step, deadline)
            await self.pause(0.1)

    def _check(self, step: str | None, deadline: float) -> None:
        if self._daemon and self._daemon.returncode is not None:
            fault = f"The bridge ended early, with status {self._daemon.returncode}."
        elif step and time.monotonic() > deadline:
            fault = f"The bridge did not {step} within {STEP_SECONDS} s."
        else:
            return
        ending = self._log.read_text(errors="replace").splitlines()[-15:]
        raise BridgeError("\n".join([f"{fault} Please report this, with the end of its log:", *ending]))


@asynccontextmanager
async def open_stage(console: Console, is_live: bool, keys: Keys | None = None) -> AsyncIterator[Stage]:
    """Set up a temporary home, a loopback Discord and a screen for the length of the block."""
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cb-demo-"))).resolve()
        discord = await stack.enter_async_context(LoopbackDiscord())
        screen = stack.enter_context(
            Screen(console, {discord.owner_id: "you", discord.bot_id: "bridge"}, is_live, keys)
        )
        discord.rules.interaction_deadline = STEP_SECONDS  # a busy machine is no fault
        discord.listen(screen.changes.append)
        stage = Stage(home, discord, screen)
        stack.push_async_callback(stage.stop)
        yield stage
