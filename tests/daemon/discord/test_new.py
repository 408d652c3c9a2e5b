import asyncio
import signal

import pytest

from bridge.daemon.agents.acp.program import NO_CLI
from bridge.daemon.agents.editor.companion import NO_WINDOW
from bridge.daemon.agents.editor.companion_route import NOT_A_MODEL
from bridge.daemon.discord.commands import naming
from bridge.daemon.discord.commands.agents import EMPTY_PROMPT, WHICH_PROJECT
from bridge.daemon.replies.new_chats import UNSEEN
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import BLOG, CREATE, PRIVATE, SHOP, checked, old_chat, restart, said, start
from tests.daemon.reading import AT_THE_DESK

PROMPT = "Add a basket 🧺\n\n$(echo `hi`) @everyone 日本語"


async def new_agent(rig, prompt, where=None, **options):
    opener = await rig.discord.command(where or rig.discord.channel, "new", **options)
    return await rig.discord.submit(opener, {"Prompt": prompt})


async def test_new_starts_an_agent_in_the_chosen_project_and_links_its_thread(rig, window):
    rig.wait(name_wait=0.2)
    old_chat(rig, "Old post", BLOG)
    await start(rig)
    offered = (await rig.discord.autocomplete(rig.discord.channel, "new", "project")).choices
    assert [choice["name"] for choice in offered] == ["shop · open", "blog"]
    told = checked(await new_agent(rig, PROMPT, project=offered[0]["value"]))
    (thread,) = rig.discord.threads.values()
    assert told == f"🚀 Started an agent in **shop**.\n<#{thread.id}>"
    assert [(chat.workspace, chat.prompts) for chat in rig.cursor.chats.values()][1:] == [(SHOP, [PROMPT])]
    assert (await rig.post(thread, "Add a basket")).text.startswith("-# 🧑 You, with /new\n")


@pytest.mark.slow
async def test_its_first_turn_pings_at_the_desk_even_after_a_restart_and_the_next_does_not(rig, window):
    rig.wait(name_wait=0.2)
    await start(rig, AT_THE_DESK)
    await new_agent(rig, "Add a basket")
    (chat,), (thread,) = rig.cursor.chats.values(), rig.discord.threads.values()
    await restart(rig, AT_THE_DESK)
    chat.say("Added.")
    chat.finish()
    assert (await rig.post(thread, "finished")).pinged == (rig.discord.owner_id,)
    chat.turn("Typed at the desk", "Done.")
    assert (await rig.post(thread, "finished.\n")).pinged == ()


@pytest.mark.slow
async def test_a_prompt_typed_across_a_restart_still_starts_its_agent(rig, window):
    rig.wait(name_wait=0.2)
    await start(rig)
    opener = await rig.discord.command(rig.discord.channel, "new", project="shop")
    await restart(rig)
    assert "Started an agent" in checked(await rig.discord.submit(opener, {"Prompt": "Go"}))


@pytest.mark.slow
async def test_two_at_once_each_get_their_own_thread(rig, window):
    rig.wait(name_wait=0.2)
    await start(rig)
    answers = await asyncio.gather(new_agent(rig, "First"), new_agent(rig, "Second"))
    for name, answer in zip(("First", "Second"), answers, strict=True):
        assert checked(answer).endswith(f"<#{rig.discord.thread(name).id}>")


@pytest.mark.slow
async def test_the_chat_is_found_by_its_prompt_when_cursor_gives_no_id(rig, window):
    def create(options):
        for prompt in ("Someone else's", options["partialState"]["text"]):
            rig.cursor.new_chat(SHOP, prompt).prompt(prompt)

    window.commands[CREATE] = create
    await start(rig)
    assert checked(await new_agent(rig, "Mine")).endswith(f"<#{rig.discord.thread('Mine').id}>")


@pytest.mark.slow
async def test_an_old_chat_whose_tab_opens_at_that_moment_is_not_taken_for_the_new_one(rig, window):
    def create(options):
        window.selected.append(other.id)
        rig.cursor.new_chat(SHOP, "Mine").prompt(options["partialState"]["text"])

    window.commands[CREATE] = create
    await start(rig)
    other, _ = await rig.idle_chat()
    assert checked(await new_agent(rig, "Go")).endswith(f"<#{(await rig.thread('Mine')).id}>")


@pytest.mark.slow
async def test_an_agent_that_never_shows_is_not_called_started_and_the_prompt_comes_back(rig, window):
    rig.wait(gap_wait=0.3)
    window.commands[CREATE] = lambda options: {"composerId": "never-saved"}
    await start(rig)
    assert checked(await new_agent(rig, "Add a basket")) == f"{UNSEEN}\nYour prompt:\n```\nAdd a basket\n```"
    long = "word " * 799
    assert [file.data.decode() for file in (await new_agent(rig, long)).answers[0].attachments] == [long]


async def test_a_window_that_closes_while_the_prompt_is_typed_loses_nothing(rig):
    old_chat(rig, "Old")
    await start(rig)
    async with node_window(SHOP):
        opener = await rig.discord.command(rig.discord.channel, "new")
    told = checked(await rig.discord.submit(opener, {"Prompt": "Add a basket"}))
    assert "No agent was started" in told and "needs the desk" in told and "Add a basket" in told


@pytest.mark.slow
async def test_what_cannot_work_is_refused_before_a_prompt_is_typed(rig, window):
    rig.config["cursor"]["exclude"] = [PRIVATE]
    old_chat(rig, "Old post", BLOG)
    await start(rig)
    channel = rig.discord.channel
    assert await said(rig, channel, "new", project="blog") == f"{NO_WINDOW.format(name='blog')} {NO_CLI}"
    assert checked(await new_agent(rig, "  \n ")) == EMPTY_PROMPT
    async with node_window(PRIVATE) as private, node_window(BLOG):
        offered = (await rig.discord.autocomplete(channel, "new", "project")).choices
        assert {choice["name"] for choice in offered} == {"shop · open", "blog · open"}
        for project in ("payroll", PRIVATE, naming.opaque_key(PRIVATE), "/etc"):
            assert await said(rig, channel, "new", project=project) == naming.NO_PROJECT
        assert await said(rig, channel, "new") == WHICH_PROJECT
        _, thread = await rig.idle_chat(workspace=BLOG)
        assert (await rig.discord.command(thread, "new")).modal["title"] == "New agent in blog"
    assert window.calls == private.calls == []


@pytest.mark.slow
async def test_a_window_that_hangs_does_not_make_the_command_miss_its_deadline(rig, window):
    old_chat(rig, "Old")
    await start(rig)
    window.process.send_signal(signal.SIGSTOP)
    try:
        assert (await rig.discord.autocomplete(rig.discord.channel, "new", "project")).choices
        assert (await rig.discord.command(rig.discord.channel, "new", project="shop")).modal
    finally:
        window.process.send_signal(signal.SIGCONT)


@pytest.mark.slow
async def test_a_model_and_a_mode_reach_the_editor_in_its_own_words(rig, window):
    rig.wait(name_wait=0.2)
    await start(rig)
    channel = rig.discord.channel
    assert "Agent, Plan, Ask, Debug" in await said(rig, channel, "new", prompt="Go", mode="turbo")
    assert NOT_A_MODEL in await said(rig, channel, "new", prompt="Go", model="the best one")
    assert window.calls == []
    (ask,) = (await rig.discord.autocomplete(channel, "new", "mode", "ask")).choices
    assert "Started" in checked(await new_agent(rig, "One", mode=ask["value"], model="sonnet-5[effort=high]"))
    assert "Started" in await said(rig, channel, "new", prompt="Two", where="editor", model="Auto")
    assert "Started" in await said(rig, channel, "new", prompt="Three", mode="plan")
    states = [options["partialState"] for _, options in window.calls]
    chosen = [(state["unifiedMode"], state.get("modelConfig", {}).get("modelName")) for state in states]
    assert chosen == [("chat", "sonnet-5"), ("agent", "default"), ("plan", None)]
