"""`/run`: one command at a time for each chat, shown in one message that grows.

A run is recorded before it starts, and nothing starts one from its record. So a crash can end it but never repeat it.
"""

import asyncio
import logging
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from bridge.base.head import ChatHead
from bridge.base.redact import KEY_LOOKBACK_CHARS
from bridge.base.workspace import Workspace
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, clip, inline_code
from bridge.daemon.mirror.posts import Button, Item, Post, hold_back_ending, shown
from bridge.daemon.project.checkpoint_turns import is_inside
from bridge.daemon.project.privacy import FileRule, find_places
from bridge.daemon.project.run_output import offer_to_agent, output_post, screen_command
from bridge.daemon.project.run_process import MAX_OUTPUT_BYTES, ShellProcess
from bridge.daemon.settings import Settings
from bridge.daemon.store.database import write_when_there_is_room
from bridge.daemon.wording import duration
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

log = logging.getLogger(__name__)

LAST_RUN = "last_run:"  # the name of a fact, before a chat's id
TIME_LIMIT_SECONDS = 30 * 60
PING_AFTER_SECONDS = 60  # by when whoever started it has put the phone away
POLL_SECONDS = 0.1
LIVE_CHARACTERS = 2 * KEY_LOOKBACK_CHARS  # of a growing output's end, which are redacted to show its last lines

NOT_LOCAL = "This chat's project is on a remote host, and this works only in a folder on the bridge's own machine."
NO_COMMAND = "The command is empty, so nothing was run."
STILL_RUNNING = "{command} is still running for this chat, so nothing was run. Wait for it, or press its Stop."
ENDED_ALREADY = "That command has ended already."
STOPPED = "was stopped"
NOT_STARTED = "was stopped before it had started"
TIMED_OUT = "was stopped at the time limit of {limit}"
FLOODED = f"was stopped for printing over {MAX_OUTPUT_BYTES // 2**20} MiB. Send its output to a file"
INTERRUPTED = "was cut off when the bridge stopped, and is not run again"
FAULT = "was cut off by a fault in the bridge, whose log has the details"


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A chat's latest command. Stored by field name."""

    key: str  # of its item
    command: str  # as Discord may see it, in Markdown
    started_at: float
    ending: str = ""  # the line that says how it ended
    user_id: int = 0  # who asked for it


@dataclass(frozen=True, slots=True)
class _ActiveRun:
    task: asyncio.Task[None]
    stop: asyncio.Event
    folder: str


def find_chat_folder(settings: Settings, chat: ChatHead) -> tuple[str, FileRule]:
    """Return the local folder in which a chat works and its privacy rule, or raise a BridgeError. It blocks."""
    if chat.workspace and Workspace(chat.workspace).is_remote:
        raise BridgeError(NOT_LOCAL)
    workspace = (chat.worktree and chat.worktree.folder) or chat.workspace
    folder = str(find_places(settings, workspace).folders[0])
    return folder, FileRule(settings.cursor, folder, chat.worktree)


class Runs:
    """Starts, shows and stops the commands of `/run`. It outlasts an edit of the config, and so do they."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._starting = asyncio.Lock()
        self._running: dict[str, _ActiveRun] = {}  # by chat
        self._saving = asyncio.Lock()  # also held while the app has no open store
        self._is_paused = False

    def find_last(self, chat_id: str) -> RunRecord | None:
        """Return the chat's latest run, or None if it has had none."""
        stored = self._app.store.facts.get(LAST_RUN + chat_id)
        return msgspec.json.decode(stored, type=RunRecord) if stored else None

    def describe_running(self) -> dict[str, str]:
        """Return a line for each command that is running, by its key."""
        runs = filter(None, map(self.find_last, self._running))
        return {run.key: f"The command {run.command} is running" for run in runs}

    def list_folders(self) -> dict[str, str]:
        """Return the folder of each command that is running, by its key."""
        runs = ((self.find_last(chat_id), active) for chat_id, active in self._running.items())
        return {run.key: active.folder for run, active in runs if run}

    def is_running_in(self, folder: str) -> bool:
        """Return whether any chat's command runs in that folder or inside it."""
        return any(is_inside(run.folder, os.path.normpath(folder)) for run in self._running.values())

    async def resume(self) -> None:
        """Take up the app's new store, and say of each run that the last daemon left unfinished that it was cut off."""
        if self._is_paused:
            self._is_paused = False
            self._saving.release()
        for chat_id in self._app.store.facts.find_all(LAST_RUN):
            if chat_id not in self._running:
                await self._cut_off(chat_id, INTERRUPTED)

    async def pause(self) -> None:
        """Hold back all that is to be stored until `resume`, since the app's store is about to close."""
        await self._saving.acquire()
        self._is_paused = True

    async def start(self, chat_id: str, command: str, idempotency_key: str, user_id: int) -> None:
        """Start a command in the folder of a chat that has a thread, or raise a BridgeError that says why not."""
        app, key = self._app, f"run:{idempotency_key}"
        if not command.strip():
            raise BridgeError(NO_COMMAND)
        folder, rule = await asyncio.to_thread(find_chat_folder, app.settings, app.directory.find_head(chat_id))
        screened = await asyncio.to_thread(screen_command, rule, command, "")
        async with self._starting:
            last = self.find_last(chat_id)
            if last and last.key == key:
                return
            if last and chat_id in self._running:
                raise BridgeError(STILL_RUNNING.format(command=last.command))
            run = RunRecord(key, inline_code(shown(screened.command, 200)), app.clock.now(), user_id=user_id)
            await self._save(chat_id, run, _running_post(run, screened.output))
            stop = asyncio.Event()
            task = asyncio.create_task(self._run(chat_id, run, command, folder, screened.output is None, stop))
            self._running[chat_id] = _ActiveRun(task, stop, folder)

    def stop(self, chat_id: str, key: str) -> None:
        """Stop the run with that key. Raise a BridgeError if it is over."""
        last = self.find_last(chat_id)
        if last is None or last.key != key or chat_id not in self._running:
            raise BridgeError(ENDED_ALREADY)
        self._running[chat_id].stop.set()

    async def aclose(self) -> None:
        """End every command. The next start says so in their threads."""
        tasks = [run.task for run in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(
        self, chat_id: str, run: RunRecord, command: str, folder: str, is_withheld: bool, stop: asyncio.Event
    ) -> None:
        """Run a command to its end, and report that."""
        output = _LiveOutput(self._app, chat_id, command, folder, is_withheld)
        try:
            for marked_id in self._app.journal.sharing.mark_run(run.key, folder, is_end=False):
                await self._app.journal.wait_for(marked_id)
            if stop.is_set():
                await self._cut_off(chat_id, NOT_STARTED)
                return
            process = await ShellProcess.start(command, folder, run.key)
            showing = asyncio.create_task(self._keep_showing(chat_id, run, process, output))
            try:
                cut_short = await self._wait(process, stop)
            finally:
                showing.cancel()
                await process.close()
            await self._report_ending(chat_id, run, process, output, FLOODED if process.is_flooding else cut_short)
        except BridgeError as error:
            await self._cut_off(chat_id, f"did not start. {error}".removesuffix("."))
        except Exception:
            log.exception("A command of /run failed in the bridge")
            await self._cut_off(chat_id, FAULT)
        finally:
            del self._running[chat_id]
            self._app.journal.sharing.mark_run(run.key, folder, is_end=True)

    async def _wait(self, process: ShellProcess, stop: asyncio.Event) -> str:
        """Wait for a command to exit, and return "". If it must be stopped first, return why."""
        clock = self._app.clock
        deadline = clock.monotonic() + TIME_LIMIT_SECONDS
        while process.exit_code is None and not process.is_flooding:
            if stop.is_set():
                return STOPPED
            if clock.monotonic() >= deadline:
                return TIMED_OUT.format(limit=_name_limit())
            await asyncio.sleep(POLL_SECONDS)
        return ""

    async def _keep_showing(self, chat_id: str, run: RunRecord, process: ShellProcess, output: "_LiveOutput") -> None:
        """Keep a running command's message current. A failure here costs only that."""
        shown_size = 0
        while True:
            await asyncio.sleep(self._app.timings.progress_every)
            text = process.output
            if len(text) == shown_size:
                continue
            try:
                end = await asyncio.to_thread(output.screen_end, text)
                await self._save(chat_id, run, await asyncio.to_thread(_running_post, run, end))
                shown_size = len(text)
            except Exception as error:
                log.warning("The output of a running command cannot be shown: %r", error)

    async def _report_ending(
        self, chat_id: str, run: RunRecord, process: ShellProcess, output: "_LiveOutput", cut_short: str
    ) -> None:
        app, code = self._app, process.exit_code or 0
        seconds = app.clock.now() - run.started_at
        if cut_short:
            ending = f"⏹️ {run.command} {cut_short}."
        elif code < 0:
            ending = f"❌ {run.command} · ended by signal {-code} · {duration(seconds)}"
        else:
            ending = f"{'❌' if code else '✅'} {run.command} · exit code {code} · {duration(seconds)}"
        has_failed = cut_short != STOPPED and bool(cut_short or code)
        buttons = offer_to_agent(run.key) if has_failed else ()
        text = await asyncio.to_thread(output.screen_whole, process.output, is_cut=bool(cut_short) or code < 0)
        post = await asyncio.to_thread(output_post, ending, text, buttons)
        pings = []
        if seconds >= PING_AFTER_SECONDS and cut_short != STOPPED:  # since an edit notifies nobody
            ping = Post(f"{app.teammates.mention_asker(run.user_id)} {ending}", pings=True)
            pings.append(Item(f"{run.key}:ended", (ping,)))
        save = partial(self._save, chat_id, replace(run, ending=ending), post, *pings)
        await write_when_there_is_room(save, app.timings.retry_max)

    async def _cut_off(self, chat_id: str, why: str) -> None:
        """Give the chat's run an ending if it has none, above whatever output its message shows."""
        run = self.find_last(chat_id)
        if run is None or run.ending:
            return
        ending = f"⚠️ {run.command} {why}."
        async with self._saving:
            post = await self._app.store.outbox.find_post(chat_id, run.key)
        output = post.text.partition("\n")[2] if post else ""
        text = clip(f"{ending}\n{output}".strip(), MESSAGE_LIMIT)
        await self._save(chat_id, replace(run, ending=ending), Post(text))

    async def _save(self, chat_id: str, run: RunRecord, post: Post, *others: Item) -> None:
        items, record = [Item(run.key, (post,)), *others], msgspec.json.encode(run).decode()
        async with self._saving:
            await self._app.store.post_with_fact(chat_id, items, LAST_RUN + chat_id, record)


class _LiveOutput:
    """Applies the privacy rule to an output as it grows. Once withheld, it stays so. Its methods block."""

    def __init__(self, app: "App", chat_id: str, command: str, folder: str, is_withheld: bool) -> None:
        self._app, self._worktree = app, app.directory.find_head(chat_id).worktree
        self._command, self._folder, self._is_withheld = command, folder, is_withheld
        self._judged = 0  # characters

    def screen_end(self, text: str) -> str | None:
        """Return the end of an unfinished output, or None if it is withheld. Only what is new is judged."""
        last_line = text.rfind("\n", 0, self._judged)
        self._judge(text[text.rfind("\n", 0, max(last_line, 0)) + 1 :])  # a file's name can head the next line
        self._judged = len(text)
        if self._is_withheld:
            return None
        if len(text) > LIVE_CHARACTERS:  # from a word's start, since half a secret cannot be recognised
            text = "".join(text[-LIVE_CHARACTERS:].split(maxsplit=1)[1:])
        return hold_back_ending(text)

    def screen_whole(self, text: str, is_cut: bool) -> str | None:
        """Return a command's whole output, or None if it is withheld."""
        self._judge(text)
        if self._is_withheld:
            return None
        return hold_back_ending(text) if is_cut else text

    def _judge(self, text: str) -> None:
        if not self._is_withheld:
            # Made anew, since the command changes the disk, and the config can change too.
            rule = FileRule(self._app.settings.cursor, self._folder, self._worktree)
            self._is_withheld = screen_command(rule, self._command, text).output is None


def _name_limit() -> str:
    return f"{TIME_LIMIT_SECONDS / 60:g} minutes"


def _running_post(run: RunRecord, output: str | None) -> Post:
    heading = f"▶️ {run.command} · started <t:{int(run.started_at)}:R> · stops after {_name_limit()}"
    return output_post(heading, output, (Button("stop_run", run.key),), attaches=False)
