"""The prompt hook stops a paste that landed in the wrong chat, and no other prompt."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.daemon.agents.editor.hooks.server import FOLLOW_UP_SECONDS, HookServer
from bridge.daemon.agents.editor.hooks.state import GUARD_SECONDS
from bridge.daemon.control import ControlServer
from bridge.daemon.wording import STOPPED_PASTE
from bridge.demo.cursor import Hooks, ScriptedCursor

WORDS = "Yes, push it"


class Desk:
    """A paste for the chat `own`, in a window where the chat `other` is idle."""

    def __init__(self):
        self.now = 1000.0
        self.events, self.chats_with_replies = [], set()
        self.hooks = HookServer(lambda: self.now)
        self.hooks.on_event.append(self.events.append)

    def paste(self):
        return self.hooks.paste_guard.watch("own", WORDS, {"other"}, self.chats_with_replies.__contains__)

    async def fire(self, event, chat_id, **fields):
        return await self.hooks.handle({"hook_event_name": event, "conversation_id": chat_id, **fields})

    async def blocks(self, chat_id="other", prompt=WORDS):
        return hook.BLOCK_PROMPT in await self.fire("beforeSubmitPrompt", chat_id, prompt=prompt)


@pytest.fixture
def desk():
    return Desk()


async def test_the_paste_is_blocked_once_and_begins_no_turn(desk):
    with desk.paste() as paste:
        assert await desk.blocks()
        assert (paste.was_blocked, desk.events) == (True, [])
        assert not await desk.blocks()


@pytest.mark.parametrize(
    ("chat_id", "prompt"),
    [("own", WORDS), ("elsewhere", WORDS), ("other", "Yes"), ("other", f"{WORDS} now"), ("other", ""), ("other", None)],
)
async def test_other_words_and_other_chats_pass(desk, chat_id, prompt):
    with desk.paste():
        assert not await desk.blocks(chat_id, prompt)


async def test_nothing_is_blocked_once_the_paste_has_arrived(desk):
    with desk.paste():
        assert not await desk.blocks("own")
        assert not desk.hooks.paste_guard.is_waiting()
        assert not await desk.blocks()


async def test_nothing_is_blocked_after_a_paste_that_failed(desk):
    with pytest.raises(OSError, match="no desktop"), desk.paste():
        raise OSError("no desktop")
    assert not await desk.blocks()


@pytest.mark.parametrize("jump", [GUARD_SECONDS, -1])
async def test_nothing_is_blocked_after_a_stall_or_a_change_of_the_clock(desk, jump):
    with desk.paste():
        desk.now += jump
        assert not await desk.blocks()


async def test_the_same_reply_to_the_other_chat_passes_even_once_it_is_settled(desk):
    desk.chats_with_replies.add("other")
    with desk.paste():
        desk.chats_with_replies.clear()
        assert not await desk.blocks()


async def test_the_same_reply_passes_if_it_comes_during_the_paste(desk):
    with desk.paste():
        desk.chats_with_replies.add("other")
        assert not await desk.blocks()


@pytest.mark.parametrize(
    ("ended_ago", "is_blocked"), [(None, False), (1, False), (FOLLOW_UP_SECONDS + 1, True)], ids=str
)
async def test_a_prompt_that_may_be_from_cursors_queue_or_a_follow_up_passes(desk, ended_ago, is_blocked):
    await desk.blocks(prompt="Fix it")
    desk.now += 60
    if ended_ago:
        await desk.fire("stop", "other", status="completed")
        desk.now += ended_ago
    with desk.paste():
        assert await desk.blocks() is is_blocked


@pytest.fixture
async def cursor(home):
    install_hooks()
    with ScriptedCursor(home / "User") as scripted:
        async with Hooks() as hooks:
            yield SimpleNamespace(hooks=hooks, chat=scripted.new_chat(id="other"))


async def test_the_installed_hook_keeps_the_paste_from_the_agent(desk, cursor):
    async with ControlServer({"hook": desk.hooks.handle}):
        with desk.paste():
            await cursor.hooks.prompt(cursor.chat, WORDS)
    (run,) = cursor.hooks.runs
    assert (run.exit_code, json.loads(run.stdout)) == (0, {"continue": False, "user_message": STOPPED_PASTE})
    assert cursor.chat.prompts == []


@pytest.mark.parametrize("fault", ["hangs", "raises", "echoes", "garbles"])
async def test_a_faulty_daemon_blocks_nothing(cursor, fault):
    async def handle(payload):
        if fault == "hangs":
            await asyncio.Event().wait()
        if fault == "raises":
            raise ValueError(payload["prompt"])
        return payload | {"continue": False} if fault == "echoes" else {hook.BLOCK_PROMPT: None}

    prompt = json.dumps({hook.BLOCK_PROMPT: "words of the user's"})
    async with ControlServer({"hook": handle}):
        await cursor.hooks.prompt(cursor.chat, prompt)
    assert cursor.chat.prompts == [prompt]
