"""Strangers, and a second machine on the same server."""

from contextlib import AsyncExitStack

import pytest

from bridge.daemon.agents.editor.companion import companion_folder
from bridge.daemon.discord.access import NOT_ALLOWED
from bridge.demo.cursor import ScriptedCursor
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import (
    SHOP,
    checked,
    old_chat,
    overview_with,
    overviews,
    running_chat,
    said,
    start,
    waiting_chat,
    with_button,
)
from tests.simulators.rig import Rig

COMMANDS = (
    "status chats open new continue model mode stop close away verbosity diff file search export stats resume help"
    " run ship undo command option"
)
REQUIRED = {"open": {"chat": "Old 0"}, "search": {"query": "Hello"}, "file": {"path": "a.txt"}}
REQUIRED |= {"run": {"command": "true"}, "command": {"name": "review"}}


@pytest.mark.slow
async def test_a_stranger_is_refused_in_private_by_every_command_button_menu_and_modal(rig, window):
    for number in range(9):
        old_chat(rig, f"Old {number}")
    await start(rig)
    server, stranger = rig.discord, rig.discord.stranger_id
    chat, thread, ask = await waiting_chat(rig)
    page = (await server.command(thread, "chats")).answers[0]
    hits = (await server.command(thread, "search", query="Hello")).answers[0]
    opener, first_page = await server.command(thread, "new"), page.text

    registered = server.commands[server.guild_id]
    assert {command["name"] for command in registered} == set(COMMANDS.split())
    tries = [await server.command(thread, name, by=stranger, **REQUIRED.get(name, {})) for name in COMMANDS.split()]
    buttons = (ask, "Approve"), (ask, "Reject"), (await with_button(rig, thread, "Stop"), "Stop")
    tries += [await server.press(*button, by=stranger) for button in (*buttons, (page, "Older"), (hits, "Open 1"))]
    tries.append(await server.select(page, "Old 8", by=stranger))
    tries.append(await server.submit(opener, {"Prompt": "Go"}, by=stranger))
    assert {checked(attempt) for attempt in tries} == {NOT_ALLOWED}

    completing = [
        (c["name"], o["name"]) for c in registered for o in c.get("options", []) if o["name"] in ("chat", "project")
    ]
    assert {"open", "new", "run", "ship", "undo"} <= {name for name, _ in completing}
    for name, option in completing:
        assert (await server.autocomplete(thread, name, option)).choices
        assert (await server.autocomplete(thread, name, option, by=stranger)).choices == []

    await rig.polls()
    assert window.calls == [] and chat.is_running and page.text == first_page
    assert list(server.threads.values()) == [thread] and not thread.archived
    assert "`/away` is on" not in await said(rig, thread, "status")
    assert checked(await server.press(ask, "Approve")).startswith("✅")


async def test_a_strangers_message_never_reaches_an_agent_live_or_caught_up_or_quoted(rig):
    await start(rig)
    chat, thread = await rig.idle_chat()
    server = rig.discord
    live = server.say(thread, "live", by=server.stranger_id)
    await rig.stop()
    missed = server.say(thread, "missed", by=server.stranger_id)
    await start(rig)
    await rig.reaction(server.say(thread, "mine", reply_to=live), "✅")
    assert chat.prompts[1:] == ["mine"]
    assert live.reactions == missed.reactions == []


async def test_a_second_allowed_user_is_no_stranger(rig):
    rig.config["discord"]["allowed_user_ids"].append(rig.discord.stranger_id)
    await start(rig)
    assert "Routes for replies" in await said(rig, rig.discord.channel, "status", by=rig.discord.stranger_id)


@pytest.mark.slow
async def test_two_machines_with_one_bot_each_answer_only_in_their_own_channel(rig, window):
    server, home = rig.discord, rig.home / "b"
    with ScriptedCursor(home / "Cursor" / "User") as cursor:
        other, channel = Rig(home, server, cursor), server.add_channel("laptop")
        other.config["discord"]["channel_id"] = channel.id
        notes, windows = home / companion_folder().relative_to(rig.home), AsyncExitStack()
        try:
            (await windows.enter_async_context(node_window(SHOP, notes=notes))).play(cursor)
            await start(rig)
            await start(other)
            mine, theirs = await running_chat(rig, "On the tower"), await running_chat(other, "On the laptop")
            for (_, thread, progress), (_, foreign, _) in ((mine, theirs), (theirs, mine)):
                listings = [await server.command(where, "chats") for where in (thread, thread.parent)]
                completion = await server.autocomplete(thread, "open", "chat")
                rest = [
                    await server.press(progress, "Stop"),
                    await server.command(thread, "away", by=server.stranger_id),
                ]
                await rig.polls(1)
                assert all(thread.name in each.text and foreign.name not in each.text for each in listings)
                assert [choice["name"] for choice in completion.choices] == [f"{thread.name} · shop"]
                assert {each.attempts for each in (*listings, completion, *rest)} == {1}
                assert str(foreign.id) not in (await overview_with(rig, f"<#{thread.id}>", thread.parent)).text
                assert len(overviews(rig, thread.parent)) == 1
            mine[0].finish()
            await rig.reaction(server.say(mine[1], "Only here"), "✅")
            assert theirs[0].prompts == ["Go"]
            elsewhere = await server.command(server.add_channel("general"), "away")
            assert elsewhere.expired and elsewhere.attempts == 0
        finally:
            await other.stop(kill=True)
            await windows.aclose()
