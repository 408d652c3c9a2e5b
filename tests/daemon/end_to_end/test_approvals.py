"""Approve and Reject on an editor chat, with the installed hooks, the real companion and a Cursor that saves late."""

import asyncio
import json

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor import companion_route
from bridge.daemon.agents.editor.hooks.config_file import EVENTS, hooks_file
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.days import begin_chat, open_day
from tests.daemon.discord.using import ACCEPT, SHOP, checked, with_button

SHOWN, OTHER = "cat README.md", "git push --force"


@pytest.fixture
async def day(home, request):
    async with open_day(home, steering=getattr(request, "param", False)) as (rig, hooks), node_window(SHOP) as window:
        window.play(rig.cursor)
        hooks.attach(rig.cursor)
        await rig.start()
        yield rig, window, *await begin_chat(rig, hooks, "Fix login")


@pytest.mark.parametrize("day", [False, True], ids=["plain", "steering"], indirect=True)
@pytest.mark.parametrize(
    ("at_the_desk", "next_call"),
    [
        (lambda chat: chat.approve(), lambda chat: chat.ask_approval(OTHER)),
        (lambda chat: chat.reject(), lambda chat: chat.ask_approval(SHOWN)),
        (lambda chat: chat.approve(output=None), lambda chat: chat.ask_about("delete_file", {"path": "notes.md"})),
    ],
    ids=["another command", "the same again", "no command"],
)
@pytest.mark.first_case_quick
async def test_a_press_does_nothing_once_the_agent_asks_again_though_the_disk_shows_none_of_it(
    day, at_the_desk, next_call
):
    rig, window, chat, thread = day
    chat.ask_approval(SHOWN)
    ask = await with_button(rig, thread, "Approve")
    with rig.cursor.batch():
        at_the_desk(chat)
        next_call(chat)
        assert checked(await rig.discord.press(ask, "Approve")).startswith("Nothing was done.")
    assert window.calls == []


@pytest.mark.slow
async def test_a_press_under_the_first_call_of_a_step_does_not_settle_the_second(day):
    rig, window, chat, thread = day
    with rig.cursor.batch():
        chat.ask_approval(SHOWN)
        second = chat.shell(OTHER, output=None)
    ask = await with_button(rig, thread, "Reject")
    with rig.cursor.batch():
        chat.approve(output=None)
        chat.ask_next(second)
        assert companion_route.SEVERAL_OPEN in checked(await rig.discord.press(ask, "Reject"))
    assert window.calls == []


@pytest.mark.slow
async def test_a_call_made_while_a_press_is_on_its_way_is_asked_only_after_it(day):
    rig, window, chat, thread = day
    chat.ask_approval(SHOWN)
    ask, asking = await with_button(rig, thread, "Approve"), []

    async def accept_slowly(chat_id):
        chat.approve()  # the desk gets there first
        asking.append(asyncio.create_task(asyncio.to_thread(chat.ask_approval, OTHER)))
        if (await asyncio.wait(asking, timeout=1.5))[0]:
            chat.approve()

    window.commands[ACCEPT] = accept_slowly
    await rig.discord.press(ask, "Approve")
    await asyncio.gather(*asking)
    assert chat.approved == [SHOWN]
    assert not list(paths.state_dir().glob("calls/*.hold"))


@pytest.mark.slow
async def test_one_request_after_another_can_be_answered_though_no_hook_reports_a_rejection(day):
    rig, _, chat, thread = day
    for number, label in enumerate(("Reject", "Approve", "Approve")):
        chat.ask_approval("make")
        await rig.discord.until(lambda n=number: sum("```\nmake" in text for text in thread.texts) > n)
        ask = [post for post in thread.posts if "needs your approval" in post.text][-1]
        assert "`make`" in checked(await rig.discord.press(ask, label))
    assert chat.approved == ["make", "make"]


@pytest.mark.slow
async def test_an_mcp_call_can_be_approved(day):
    rig, _, chat, thread = day
    chat.ask_about("mcp-postgres-query", {"sql": "VACUUM"})
    assert checked(await rig.discord.press(await with_button(rig, thread, "Approve"), "Approve")).startswith("✅")
    assert chat.approved == ["mcp-postgres-query"]


@pytest.mark.parametrize("has_tool_hooks", [False, True], ids=["old hooks", "hooks that did not run"])
@pytest.mark.slow
async def test_a_request_that_no_hook_reported_offers_continue_instead(day, has_tool_hooks):
    rig, _, chat, thread = day
    rig.cursor.on_call = lambda *_: None
    if not has_tool_hooks:
        events = json.loads(hooks_file().read_text())["hooks"]
        hooks_file().write_text(json.dumps({"version": 1, "hooks": {name: events[name] for name in EVENTS}}))
    chat.ask_approval(SHOWN)
    ask = await rig.post(thread, "needs your approval")
    assert ask.buttons == ["Continue"]
    assert (companion_route.NOT_LOGGED if has_tool_hooks else companion_route.NO_TOOL_HOOKS) in ask.text
