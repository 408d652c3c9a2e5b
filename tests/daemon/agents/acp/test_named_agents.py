"""Several agents side by side, each a stand-in with a home of its own."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from bridge import list_sessions
from bridge.daemon import dispatch
from bridge.daemon.agents.acp import content, roster
from bridge.daemon.replies import continuations
from bridge.demo.cursor.cli import ScriptedCli
from tests.daemon.agents.acp.rigging import ask_new, deliver, ended, idle_chat, linked_thread, new_chat, start
from tests.daemon.discord.using import checked, overview_with, said, with_button

VALUE = "pebble-harbour-lantern"


def add_agent(rig, name, make, **env):
    home = rig.home / make
    cli = ScriptedCli(home, session_seconds=0, make=make)
    rig.config.setdefault("agents", {})[name] = {"command": [*cli.command, "acp"], "env": {"HOME": str(home), **env}}
    return cli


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
    assert continuations.GOES_TO.format(agent="cursor") in note.text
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
    for command in [("list",), ("list", "--json"), ("show", chat.id), ("find", "basket"), *exports]:
        code, output, errors = await rig.run(*command)
        assert code == 0 and re.search(r"\bspare\b", output), (command, errors)
