"""The installed hooks, run as Cursor runs them, with the real daemon and no display."""

import asyncio
import json
import signal
import time

import pytest

from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.demo.cursor import Hooks
from tests.simulators.rig import open_rig

REPLY = 'Now add a "test" 🧪\n日本語でも'


@pytest.fixture
async def rig(home, request):
    async with open_rig(home, getattr(request, "param", "F"), desktop=False) as rig:
        rig.env["PATH"] = ""  # so that the daemon finds no real `cursor`
        rig.allow_for_slow_hooks()
        install_hooks()
        yield rig


@pytest.fixture
async def hooks(rig):
    async with Hooks() as hooks:
        yield hooks
    assert all(run.exit_code == 0 and isinstance(json.loads(run.stdout), dict) for run in hooks.runs)


async def running_chat(rig, hooks, name="Fix login"):
    chat = rig.cursor.new_chat(name=name)
    await hooks.prompt(chat, f"Please see to: {name}")
    chat.say("On it.")
    thread = await rig.thread(name)
    await rig.post(thread, "On it.")
    return chat, thread


async def waiting_chat(rig, hooks, name="Fix login"):
    """A chat whose turn has been announced as finished, and whose hook waits."""
    chat, thread = await running_chat(rig, hooks, name)
    ending = hooks.finish(chat)
    await rig.post(thread, "should get through until")
    return chat, thread, ending


@pytest.mark.parametrize(("rig", "bom"), [("C", True), ("F", False)], indirect=["rig"])
@pytest.mark.first_case_quick
async def test_a_reply_written_a_while_after_the_turn_is_delivered_and_not_echoed(rig, hooks, bom):
    hooks.bom = bom
    await rig.start()
    chat, thread, _ = await waiting_chat(rig, hooks)
    await rig.polls()
    await rig.reaction(rig.discord.say(thread, REPLY), "✅")
    chat.say("Added.")
    await rig.post(thread, "Added.")
    assert chat.prompts[1:] == [REPLY]
    assert not any("日本語" in text for text in thread.texts)


@pytest.mark.slow
async def test_the_finished_notice_gives_the_true_deadline(rig, hooks):
    await rig.start()
    start = time.time()
    _, thread, _ = await waiting_chat(rig, hooks)
    deadline = int((await rig.post(thread, "until <t:")).text.split("until <t:")[1].split(":")[0])
    assert int(start) <= deadline - 12 * 3600 <= time.time()


@pytest.mark.slow
async def test_three_waiting_agents_each_get_their_own_reply(rig, hooks):
    await rig.start()
    chats = [await waiting_chat(rig, hooks, name) for name in ("One", "Two", "Three")]
    for reply in [rig.discord.say(thread, f"For {chat.name}") for chat, thread, _ in reversed(chats)]:
        await rig.reaction(reply, "✅")
    assert [chat.prompts[1:] for chat, _, _ in chats] == [["For One"], ["For Two"], ["For Three"]]


@pytest.mark.parametrize("minutes", [0, 55])
@pytest.mark.slow
async def test_replies_written_during_a_turn_go_as_one_prompt_when_it_ends(rig, hooks, minutes):
    rig.config["delivery"]["hook_wait_minutes"] = minutes
    await rig.start()
    chat, thread = await running_chat(rig, hooks)
    replies = [rig.discord.say(thread, text) for text in ("first", "second")]
    await rig.reaction(replies[1], "⏳")
    assert await hooks.finish(chat) == "first\n\nsecond"
    for reply in replies:
        await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == ["first\n\nsecond"]


@pytest.mark.slow
async def test_with_the_hooks_output_lost_a_reply_is_unconfirmed_and_goes_again_only_on_retry(rig, hooks):
    rig.wait(receipt_wait=1)
    await rig.start()
    chat, thread, ending = await waiting_chat(rig, hooks)
    hooks.drop_output = True
    reply = rig.discord.say(thread, "deploy it")
    await rig.reaction(reply, "❓")
    assert await ending is None

    hooks.drop_output = False
    await hooks.prompt(chat, "typed at the desk")
    chat.say("Done.")
    ending = hooks.finish(chat)
    await rig.discord.until(lambda: sum("should get through until" in text for text in thread.texts) == 2)
    await rig.polls()
    assert (ending.done(), reply.reactions) == (False, ["❓"])
    assert sum(b"deploy it" in run.stdout for run in hooks.runs) == 1

    await rig.discord.press(await rig.post(thread, "has not shown up"), "Retry")
    await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == ["typed at the desk", "deploy it"]


@pytest.mark.parametrize("ending", ["aborted", "error"])
@pytest.mark.slow
async def test_after_a_stop_or_failure_only_a_reply_written_since_goes(rig, hooks, ending):
    await rig.start()
    chat, thread = await running_chat(rig, hooks)
    before = rig.discord.say(thread, "and then deploy")
    await rig.reaction(before, "⏳")
    waiting = hooks.finish(chat, ending)
    await rig.discord.press(await rig.post(thread, "was stopped or failed"), "Discard")
    await rig.reaction(rig.discord.say(thread, "try again"), "✅")
    assert (await waiting, chat.prompts[1:]) == ("try again", ["try again"])


@pytest.mark.slow
async def test_after_the_wait_a_reply_stays_queued_and_says_why(rig, hooks):
    rig.config["delivery"]["hook_wait_minutes"] = 0.01
    await rig.start()
    chat, thread = await running_chat(rig, hooks)
    assert await hooks.finish(chat) is None
    reply = rig.discord.say(thread, "too late")
    await rig.post(thread, "this chat is out of reach")
    await rig.reaction(reply, "⏳")


@pytest.mark.slow
async def test_a_prompt_that_only_the_disk_shows_lets_the_hook_go(rig, hooks):
    await rig.start()
    chat, _, ending = await waiting_chat(rig, hooks)
    chat.prompt("no hook fired for this")
    assert await asyncio.wait_for(ending, 30) is None


@pytest.mark.slow
async def test_a_project_that_is_not_mirrored_is_not_kept_waiting(rig, hooks):
    rig.config["cursor"]["exclude"] = ["/home/dev/private"]
    await rig.start()
    chat = rig.cursor.new_chat("/home/dev/private", "Diary")
    await hooks.prompt(chat, "hello")
    await rig.polls()
    assert await asyncio.wait_for(hooks.finish(chat), 30) is None


@pytest.mark.slow
async def test_a_first_turn_that_ends_before_cursor_has_saved_its_chat_keeps_its_hook_unless_excluded(rig, hooks):
    rig.config["cursor"]["exclude"] = ["/home/dev/private"]
    await rig.start()
    with rig.cursor.batch():
        chats = [rig.cursor.new_chat(f"/home/dev/{name}", name) for name in ("shop", "private")]
        for chat in chats:
            await hooks.prompt(chat, "A quick question")
            chat.say("A quick answer.")
        kept, excluded = map(hooks.finish, chats)
        assert await asyncio.wait_for(excluded, 30) is None
        assert not (await asyncio.wait([kept], timeout=2))[0]
    rig.discord.say(await rig.thread("shop"), "Thanks, and another")
    assert await asyncio.wait_for(kept, 30) == "Thanks, and another"


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["C", "D"], indirect=True)
async def test_so_does_one_that_ends_before_its_workspace_is_known(rig, hooks):
    rig.config["cursor"]["exclude"] = ["/home/dev/private"]
    await rig.start()
    with rig.cursor.lagging_list():
        chat = rig.cursor.new_chat(name="Quick")
        await hooks.prompt(chat, "A quick question")
        await rig.polls()
        chat.say("A quick answer.")
        assert not (await asyncio.wait([ending := hooks.finish(chat)], timeout=4))[0]
    rig.discord.say(await rig.thread("Quick"), "Thanks")
    assert await asyncio.wait_for(ending, 30) == "Thanks"


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["down", "hung"])
@pytest.mark.first_case_quick
async def test_cursor_carries_on_without_the_daemon(rig, hooks, fate):
    await rig.start()
    rig.process.send_signal(fate)
    chat = rig.cursor.new_chat(name="Alone")
    await hooks.prompt(chat, "hello")
    assert (await hooks.finish(chat), chat.prompts, len(hooks.runs)) == (None, ["hello"], 3)


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
@pytest.mark.slow
async def test_a_reply_written_during_a_restart_reaches_the_hook_that_was_waiting(rig, hooks, kill):
    await rig.start()
    chat, thread, _ = await waiting_chat(rig, hooks)
    await rig.stop(kill)
    reply = rig.discord.say(thread, REPLY)
    await rig.start()
    await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == [REPLY]
    assert sum("should get through" in text for text in thread.texts) == 1


@pytest.mark.slow
async def test_a_hook_whose_chat_moved_on_during_a_restart_is_let_go(rig, hooks):
    await rig.start()
    chat, _, ending = await waiting_chat(rig, hooks)
    await rig.stop(kill=True)
    await hooks.prompt(chat, "typed meanwhile")
    await rig.start()
    assert await asyncio.wait_for(ending, 30) is None
