"""Several agents side by side, each a stand-in with a home of its own."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from bridge import list_sessions
from bridge.daemon import dispatch
from bridge.daemon.agents.acp import content, roster
from bridge.daemon.discord.commands import agents as agent_commands
from bridge.daemon.replies import continuations, obstacles
from tests.daemon.agents.acp.rigging import (
    add_agent,
    ask_new,
    deliver,
    ended,
    idle_chat,
    linked_thread,
    new_chat,
    open_rig_with_cli,
    start,
)
from tests.daemon.discord.using import checked, overview_with, said, with_button
from tests.daemon.reading import apply_edit

VALUE = "pebble-harbour-lantern"


async def list_offered(rig, option, **options):
    interaction = await rig.discord.autocomplete(rig.discord.channel, "new", option, **options)
    return [choice["name"] for choice in interaction.choices]


async def test_a_chat_out_of_quota_is_handed_to_one_other_agent_without_its_env(rig):
    claude, qwen = add_agent(rig, "claude", "claude", TENANT=VALUE), add_agent(rig, "spare", "qwen")
    await start(rig)
    assert await list_offered(rig, "agent") == ["cursor · default", "claude", "spare"]
    claude.behave(script=[f"say I work for {VALUE}", f"error Credit balance of {VALUE} is too low"])
    thread = await new_chat(rig, "Add a basket", agent="Claude")
    notice = await ended(rig, thread, ending="failed")
    assert list(notice.buttons) == ["Continue with cursor", "Continue with spare"] and "shop · claude" in notice.text
    assert await list_offered(rig, "model", agent="claude") and not await list_offered(rig, "model", agent="spare")
    await overview_with(rig, f"<#{thread.id}> · shop · claude")

    new = linked_thread(rig, checked(await rig.discord.press(notice, "Continue with spare")))
    assert checked(await rig.discord.press(notice, "Continue with cursor")) == continuations.SETTLED
    assert "shop · spare" in (await ended(rig, new)).text and not rig.cli.prompts
    (prompt,) = qwen.prompts
    export = Path(prompt.partition("\nRead ")[2].partition(" if")[0]).read_text()
    assert "> Add a basket" in prompt and "I work for [REDACTED]" in export
    assert claude.list_events("env")[0]["env"]["TENANT"] == VALUE
    assert VALUE not in f"{qwen.list_events('env')} {prompt} {export} {thread.texts} {new.texts}"


async def test_a_bad_choice_of_agent_says_why_and_gives_the_words_back(rig):
    await start(rig)
    for options, sentence in [
        ({"agent": "clod"}, "no agent named `clod`. Choose one of these: `cursor`."),
        ({"agent": "cursor", "where": "editor"}, dispatch.AGENT_NEEDS_HEADLESS),
    ]:
        told = await ask_new(rig, "Add a basket", **options)
        assert sentence in told and "Add a basket" in told
    assert not rig.cli.prompts


@pytest.mark.slow
async def test_the_form_keeps_the_agent_and_a_stale_button_does_nothing(rig):
    qwen = add_agent(rig, "spare", "qwen")
    await start(rig)
    opener = await rig.discord.command(rig.discord.channel, "new", agent="spare")
    thread = linked_thread(rig, checked(await rig.discord.submit(opener, {"Prompt": "!error Overloaded"})))
    await ended(rig, thread, ending="failed")
    notice = await with_button(rig, thread, "Continue with cursor")
    await deliver(rig, thread, "!error The kiln is cold")
    assert not (await ended(rig, thread, 2, "failed")).buttons
    await rig.discord.until(lambda: not notice.buttons)
    assert len(qwen.prompts) == 2 and not rig.cli.prompts


@pytest.mark.slow
@pytest.mark.parametrize("sentence", [roster.AGENT_GONE, roster.AGENT_REPLACED], ids=["removed", "replaced"])
async def test_a_config_edit_never_hands_a_chat_to_another_make_but_continue_does(rig, sentence):
    add_agent(rig, "work", "claude")
    await start(rig)
    thread = await idle_chat(rig, agent="work")
    await rig.stop()
    qwen = add_agent(rig, "work", "qwen")
    if sentence == roster.AGENT_GONE:
        del rig.config["agents"]
    await start(rig)
    message = rig.discord.say(thread, "Go on")
    note = await with_button(rig, thread, "Continue", sentence.format(name="work"))
    assert obstacles.GOES_TO.format(agent="cursor") in note.text
    await rig.polls(10)
    assert len(qwen.list_events("started")) <= 1
    await ended(rig, linked_thread(rig, checked(await rig.discord.press(note, "Continue"))))
    await rig.reaction(message, "➡️")
    assert rig.cli.prompts[0].endswith("Go on") and not qwen.prompts and not qwen.list_requests("session/load")


@pytest.mark.slow
async def test_doctor_tries_each_agent_and_nothing_speaks_of_cursor_where_there_is_none(rig):
    (rig.home / ".local/bin/agent").unlink()
    claude, qwen = add_agent(rig, "claude", "claude"), add_agent(rig, "qwen", "qwen")
    qwen.behave(is_signed_out=True)
    rig.config["agents"]["lost"] = {"command": ["/nowhere/bot"]}
    await start(rig)
    output = (await rig.run("doctor", "--json", "--config", str(rig.config_path)))[1]
    checks = {check["name"]: check for check in json.loads(output)["checks"]}
    assert checks["headless"]["detail"].startswith("`claude` began a session, and offers 3 models.")
    assert (checks["agent qwen"]["status"], checks["agent qwen"]["fix"]) == ("warn", content.SIGN_IN_BY_MAKE["qwen"])
    assert checks["agent lost"]["status"] == "fail" and not (claude.prompts or claude.list_alive())

    refusal = await ask_new(rig, "Add a basket", agent="qwen")
    assert content.SIGN_IN_BY_MAKE["qwen"] in refusal and "Add a basket" in refusal
    thread = await idle_chat(rig)
    assert "shop · claude" in (await ended(rig, linked_thread(rig, await said(rig, thread, "continue")))).text
    answers = await asyncio.gather(*(said(rig, thread, name) for name in ("status", "help", "chats")))
    assert "The bridge is well" in answers[0] and "headless · claude" in answers[2]
    assert "Cursor" not in f"{checks} {refusal} {answers} {thread.texts} {await rig.run('status')}"


@pytest.mark.slow
async def test_the_history_commands_name_a_chats_agent(rig):
    add_agent(rig, "spare", "qwen")
    await start(rig)
    await idle_chat(rig, "Add a basket", agent="spare")
    (chat,) = list_sessions().data
    assert chat.agent == "spare"
    exports = [("export", chat.id, "--format", each, "--output", "-") for each in ("json", "markdown", "html")]
    assert "Cursor" not in (await rig.run(*exports[1]))[1]
    for command in [("list",), ("list", "--json"), ("show", chat.id), ("find", "basket"), *exports]:
        code, output, errors = await rig.run(*command)
        assert code == 0 and re.search(r"\bspare\b", output), (command, errors)


@pytest.mark.slow
async def test_new_offers_an_agents_other_options_and_sets_one_before_the_first_prompt(rig):
    claude = add_agent(rig, "claude", "claude")
    claude.behave(efforts={"high": "High", "low": "Low"})
    await start(rig)
    refusal = await ask_new(rig, "Add a basket", agent="claude", option="huge")
    assert "effort: High, effort: Low" in refusal and "Add a basket" in refusal and not claude.prompts
    assert not await list_offered(rig, "option")
    (low,) = (await rig.discord.autocomplete(rig.discord.channel, "new", "option", "low", agent="claude")).choices
    assert dispatch.OPTION_NEEDS_HEADLESS in await ask_new(rig, "Add a basket", where="editor", option="low")

    long_names = {"model": "composer-2.5[fast=true]", "mode": "plan"}
    opener = await rig.discord.command(rig.discord.channel, "new", agent="claude", option=low["value"], **long_names)
    thread = linked_thread(rig, checked(await rig.discord.submit(opener, {"Prompt": "Add a basket"})))
    await ended(rig, thread)
    assert await said(rig, thread, "option") == "effort is **Low**."
    assert [each["value"] for each in claude.list_requests("session/set_config_option")] == [
        *long_names.values(),
        "low",
    ]


def test_the_id_of_the_prompts_form_fits_whatever_was_typed():
    form_id = agent_commands.make_form_id("/code/shop", "headless", True, ["m" * 30, "ü" * 9, "o" * 30])
    assert len(form_id) <= 100
    assert agent_commands.make_form_id("/code/shop", "", False, ["m" * 30, "plan", "low"]).endswith(
        f"::{'m' * 30}:plan::low"
    )


@pytest.mark.slow
async def test_continue_with_an_agent_works_though_a_command_waits_and_leaves_that_behind(rig):
    qwen = add_agent(rig, "spare", "qwen")
    rig.cli.behave(commands=[{"name": "compact"}])
    await start(rig)
    thread = await new_chat(rig, "Add a basket\n!wait never")
    await said(rig, thread, "command", name="compact")
    await with_button(rig, thread, "Discard")
    assert "no agent named `clod`" in await said(rig, thread, "continue", agent="clod")
    new = linked_thread(rig, await said(rig, thread, "continue", agent="spare"))
    assert "shop · spare" in (await ended(rig, new)).text
    assert "> Add a basket" in qwen.prompts[0] and "/compact" not in qwen.prompts[0]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["Resume", "Continue with spare"])
async def test_resume_and_a_takeover_pressed_together_start_only_one_agent(rig, first):
    qwen = add_agent(rig, "spare", "qwen")
    await start(rig)
    thread = await new_chat(rig, "!say Sanding\n!crash read ECONNRESET")
    notice = await with_button(rig, thread, "Resume")
    rig.cli.behave(session_seconds=1)
    labels = sorted(notice.buttons, key=lambda label: label != first)
    answers = await asyncio.gather(*(rig.discord.press(notice, label) for label in labels))
    assert sum("nothing was done" in checked(each) for each in answers) == 1
    await rig.discord.until(lambda: len(rig.cli.prompts) + len(qwen.prompts) == 2)


@pytest.mark.slow
async def test_every_make_is_told_which_chat_it_has(rig):
    qwen = add_agent(rig, "spare", "qwen", CURSOR_CONVERSATION_ID="another-chat")
    await start(rig)
    await idle_chat(rig, agent="spare")
    env, (chat,) = qwen.list_events("env")[0]["env"], list_sessions().data
    assert env["CURSOR_CONVERSATION_ID"] == env["BRIDGE_OWN_WORK"] == chat.id


@pytest.mark.slow
async def test_an_idle_agent_gets_its_edited_env_with_the_next_reply(home):
    async with open_rig_with_cli(home) as rig:
        claude = add_agent(rig, "claude", "claude", TENANT="spent")
        await start(rig)
        thread = await idle_chat(rig, agent="claude")
        rig.config["agents"]["claude"]["env"]["TENANT"] = "fresh"
        await apply_edit(rig)
        await deliver(rig, thread, "Go on")
        assert [each["env"]["TENANT"] for each in claude.list_events("env")] == ["spent", "fresh"]
