"""What `cursor-bridge demo` shows. Only Cursor and the user are scripted: the bot is the real daemon."""

import asyncio
import contextlib
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from bridge.cursor.heads import last_active
from bridge.cursor.locate import absolute, locate
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon.agents.acp.requests import START_ANYWAY
from bridge.daemon.replies import notes
from bridge.daemon.replies.notes import CONTINUED_SUFFIX, DELIVERED, QUEUED
from bridge.daemon.wording import counted
from bridge.demo.cursor import DesktopBridge, ScriptedChat, ScriptedCursor
from bridge.demo.cursor.cli import ScriptedCli
from bridge.demo.discord import Interaction, LoopbackMessage, Thread
from bridge.demo.keys import Keys, open_keys
from bridge.demo.stage import Stage, open_stage
from bridge.errors import BridgeError, DatabaseNotFoundError
from bridge.history.export.text import one_line

RECENT_CHATS = 3
TYPING_TIMEOUT_SECONDS = 12  # for a user who types nothing

TITLE = "Fix the flaky checkout test"
PROMPT = "test_checkout fails one run in ten. Find out why and fix it."
BEFORE, AFTER = "total = sum(prices)", "total = sum(map(Decimal, prices))"
ANSWER = f"""Found it: `total()` adds **floats** in a set's order, so cents vary.
```diff
- {BEFORE}
+ {AFTER}
```
It now passes 200 runs in a row. Shall I tidy up too?"""
REPLY = "Yes, tidy up"
CART, PRICES = "cart.py", "prices.csv"
FILES = {CART: f"{BEFORE}\n", PRICES: "tea,4.10\n"}
COMMIT_MESSAGE = "Add prices as decimals"
NO_GIT = "Here the demo would undo that turn and ship the first, but that takes git, which is missing or too old."
LATE_REPLY, NEW_ANSWER = "Now add a test for it", "Added `test_total_is_exact`, which fails without the fix."
NEXT_STEPS = """See your own chats this way:  `cursor-bridge demo --mine`
Connect your real Discord:    `cursor-bridge setup`"""


def run(console: Console, mine: bool, data_path: Path | None) -> bool:
    """Play the demo, and return False if it was cut short. At a terminal, Ctrl+C is just a way to leave."""
    is_watched = sys.stdout.isatty() and console.is_terminal and not console.is_dumb_terminal

    async def until_signalled() -> bool:
        show = asyncio.create_task(_mine(console, is_watched, data_path) if mine else _story(console, is_watched))
        if sys.platform != "win32":
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # Only once, so that an impatient second Ctrl+C cannot cut the cleaning short.
                asyncio.get_running_loop().add_signal_handler(number, lambda: show.cancelling() or show.cancel())
        try:
            await show
        except asyncio.CancelledError:
            return is_watched
        return True

    return asyncio.run(until_signalled())


async def _story(console: Console, is_watched: bool) -> None:
    async with contextlib.AsyncExitStack() as stack:
        keys = stack.enter_context(open_keys()) if is_watched else None
        stage = await stack.enter_async_context(open_stage(console, is_watched, keys))
        stage.screen.tell("The real bridge, between a scripted Cursor and a local stand-in for Discord.")
        cursor = stack.enter_context(ScriptedCursor(stage.home / "Cursor" / "User"))
        cli, project = ScriptedCli(stage.home, session_seconds=0.5, script=[f"say {NEW_ANSWER}"]), stage.home / "shop"
        project.mkdir()
        for name, text in FILES.items():
            (project / name).write_text(text, encoding="utf-8")
        has_git = await stage.make_repository(project)
        async with DesktopBridge(cursor, stage.home / ".cursor" / "desktop-bridge"):
            await stage.start(cursor.user_dir, routes=["desktop"], agent=[*cli.command, "acp"])
            chat = cursor.new_chat(str(project), TITLE)
            thread = await _first_turn(stage, chat, project)
            if keys:
                await _converse(stage, chat, thread, keys)
            await _bad_turn(stage, chat, thread, project)
            if has_git:
                await _undo(stage, thread, project)
                await _ship(stage, thread)
            else:
                stage.screen.tell(NO_GIT)
        await _continue(stage, thread)

        stage.screen.narrate("Back at the desk, you archive the old chat.")
        await stage.linger(0.5)
        chat.archive()
        await stage.until(lambda: thread.archived, "archive the thread")
        stage.screen.tell(NEXT_STEPS)


async def _first_turn(stage: Stage, chat: ScriptedChat, project: Path) -> Thread:
    stage.screen.narrate("You give an agent a task, and walk away.")
    with chat.cursor.batch():
        chat.prompt(PROMPT)
        await _announce_prompt(stage, chat)
    thread = await stage.until(lambda: stage.discord.thread(TITLE), "give the chat a thread")
    await stage.post(thread, "Working", "show the agent at work")
    await stage.linger(1)
    command = chat.shell("pytest -k checkout --count 200", output=None)
    await stage.post(thread, "pytest -k checkout", "show the agent's command")
    await stage.linger(1.5)
    chat.end_tool(command, {"output": "19 failed, 181 passed"}, additional={"status": "success"})
    (project / CART).write_text(f"{AFTER}\n", encoding="utf-8")
    chat.edit_file(CART, BEFORE, AFTER)
    await stage.post(thread, "cart.py", "show the agent's edit")
    await stage.linger(1)
    await _answer(stage, chat, thread, ANSWER)
    return thread


async def _announce_prompt(stage: Stage, chat: ScriptedChat) -> None:
    since = time.time()
    await stage.fire_hook("beforeSubmitPrompt", chat, prompt=chat.prompts[-1])
    await stage.wait_for_checkpoint(chat, since)


async def _answer(stage: Stage, chat: ScriptedChat, thread: Thread, text: str) -> None:
    since = len(thread.posts)
    chat.say(text)
    chat.finish()
    await stage.fire_hook("stop", chat, status="completed", loop_count=0)
    await stage.until(lambda: any(post.pinged for post in thread.posts[since:]), "say that the turn has ended")
    await stage.until(lambda: not any("**Working**" in post.text for post in thread.posts), "end the progress")


async def _reply(stage: Stage, chat: ScriptedChat, thread: Thread, text: str) -> None:
    prompt_count, since = len(chat.prompts), len(thread.posts)
    with chat.cursor.batch():  # Cursor takes a moment to save a prompt, and until then there is no receipt
        message = stage.discord.say(thread, text)
        await stage.until(lambda: QUEUED in message.reactions, f"mark the reply {QUEUED}")
        await stage.until(lambda: chat.prompts[prompt_count:], "deliver the reply")
        stage.screen.narrate(f"That same chat receives “{one_line(chat.prompts[-1], 50)}”.")
        await stage.linger(1)
        await _announce_prompt(stage, chat)
    await stage.until(lambda: message.reactions == [DELIVERED], f"mark the reply {DELIVERED}")
    await stage.post(thread, "Working", "show the agent at work", since)
    await stage.linger(1)


async def _bad_turn(stage: Stage, chat: ScriptedChat, thread: Thread, project: Path) -> None:
    await stage.linger(1)
    await _reply(stage, chat, thread, REPLY)
    (project / PRICES).unlink()
    chat.shell(f"rm {PRICES}")
    await _answer(stage, chat, thread, f"Deleted `{PRICES}`, which looked unused.")


async def _undo(stage: Stage, thread: Thread, project: Path) -> None:
    await stage.post(thread, f"Changed `{PRICES}`", "name the deleted file")
    stage.screen.tell("That was your price list. You type `/undo`, and press Undo.")
    await stage.linger(1)
    offer = (await _use_command(stage, thread, "undo")).answers[-1]
    stage.screen.show(offer)
    await _press(stage, offer, "Undo")
    await stage.until(lambda: any("Redo" in post.buttons for post in thread.posts), "undo the turn")
    await stage.until((project / PRICES).exists, "bring the file back")


async def _ship(stage: Stage, thread: Thread) -> None:
    await stage.linger(1)
    stage.screen.tell("The file is back, and the fix has stayed. You type `/ship`, and press Commit and then Push.")
    await _use_command(stage, thread, "ship", message=COMMIT_MESSAGE)
    card = await stage.until(lambda: next((post for post in thread.posts if "Commit" in post.buttons), None), "ship")
    await _press(stage, card, "Commit")
    await _press(stage, card, "Push")
    await stage.until(lambda: "Pushed" in card.text, "push the commit")
    await stage.linger(1)


async def _use_command(stage: Stage, thread: Thread, name: str, **options: Any) -> Interaction:
    await stage.until(lambda: stage.discord.commands, "register its commands")
    asked = await stage.discord.command(thread, name, wait=False, **options)
    await stage.until(lambda: asked.text and not asked.answers[-1].loading, f"answer /{name}")
    return asked


async def _press(stage: Stage, message: LoopbackMessage, label: str) -> None:
    await stage.until(lambda: label in message.buttons, f"offer {label}")
    await stage.linger(1.5)
    await stage.discord.press(message, label, wait=False)


async def _continue(stage: Stage, thread: Thread) -> None:
    stage.screen.narrate("Hours pass, and the chat goes out of reach.")
    await stage.linger(1)
    message = stage.discord.say(thread, LATE_REPLY)
    note = await stage.until(
        lambda: next((post for post in thread.posts if "Continue" in post.buttons), None), "offer Continue"
    )
    await stage.linger(1.5)
    stage.screen.tell("You press Continue, and a headless agent is told all about the old chat.")
    await stage.discord.press(note, "Continue", wait=False)
    new = await stage.until(lambda: stage.discord.thread(f"{TITLE}{CONTINUED_SUFFIX}"), "start a new chat")
    first_ping = await stage.until(lambda: next((post for post in new.posts if post.pinged), None), "run the new agent")
    if START_ANYWAY in first_ping.buttons:
        stage.screen.tell(f"With no git to take a checkpoint, the bridge asks first. You press {START_ANYWAY}.")
        await stage.discord.press(first_ping, START_ANYWAY, wait=False)
    await stage.post(new, "finished", "say that the new agent has finished")
    await stage.until(lambda: message.reactions == [notes.CONTINUED], "mark the reply as continued")


async def _converse(stage: Stage, chat: ScriptedChat, thread: Thread, keys: Keys) -> None:
    """Send what the user types, until they would rather watch."""
    deadline = time.monotonic() + TYPING_TIMEOUT_SECONDS
    stage.screen.hint = "Type a reply and press Enter, or just watch"
    while True:
        await stage.until(lambda: keys.lines or (not keys.was_used and time.monotonic() > deadline))
        line = keys.lines.popleft().strip() if keys.lines else ""
        if not line:
            stage.screen.hint = None
            return
        stage.screen.hint = "Reply again, try /status, or press Enter to go on"
        if line.startswith("/") and " " not in line:
            await _command(stage, thread, line[1:])
        else:
            await _reply(stage, chat, thread, line)
            await _answer(stage, chat, thread, "I am only a script, but a real agent would be on it now.")


async def _command(stage: Stage, thread: Thread, name: str) -> None:
    """Run a typed slash command, if the demo supports it.

    The others would act on a Cursor and a screen that are not there.
    """
    if name != "status":
        stage.screen.tell("Of the slash commands, you can try only /status here.")
        return
    for answer in (await _use_command(stage, thread, name)).answers:
        stage.screen.show(answer)


async def _mine(console: Console, is_watched: bool, data_path: Path | None) -> None:
    source = absolute(data_path) if data_path else locate().user_dir
    chat_ids = await asyncio.to_thread(_recent_chats, source)
    async with open_stage(console, is_watched) as stage:
        screen = stage.screen
        screen.tell("Your own chats, as Discord would show them. Nothing leaves this machine or reaches Cursor.")
        with screen.by_thread(lambda: _threads_of(stage, chat_ids)):
            await stage.start(source, routes=[], chat_ids=chat_ids)
            await stage.caught_up(len(chat_ids))
        if chat_ids:
            screen.tell(f"That was the last turn of your latest {counted(len(chat_ids), 'chat').removeprefix('1 ')}.")
        else:
            screen.tell("Cursor's editor has no chats yet.")
        if is_watched:
            screen.hint = "Send a prompt in Cursor, and watch it here. Ctrl+C leaves."
            await stage.until(lambda: False)


def _threads_of(stage: Stage, chat_ids: Sequence[str]) -> list[Thread]:
    def place(thread: Thread) -> int:
        starter = thread.starter.text if thread.starter else ""
        return next((index for index, chat_id in enumerate(chat_ids) if f"`{chat_id}`" in starter), len(chat_ids))

    return sorted(stage.discord.threads.values(), key=place)


def _recent_chats(source: Path) -> list[str]:
    """Oldest first, so that the newest ends up in view."""
    if not (source.exists() and locate(source).global_db.exists()):
        raise DatabaseNotFoundError(source)
    with contextlib.closing(LiveReader(source)) as reader:
        scan = reader.scan({})
        if scan.health not in ("ok", "missing"):
            raise BridgeError(scan.detail)
        found: list[str] = []
        for head in sorted(scan.heads, key=last_active, reverse=True):
            if not (head.is_draft or head.is_subagent) and (view := reader.view(head.id)) and view.prompts:
                found.insert(0, head.id)
                if len(found) == RECENT_CHATS:
                    break
        return found
