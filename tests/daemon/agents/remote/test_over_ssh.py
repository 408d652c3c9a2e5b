"""The real daemon, with no Desktop Bridge, and a host behind a real OpenSSH server."""

import json
import os

import pytest

from bridge.demo.discord import File
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.agents.remote.ssh_host import open_ssh_host
from tests.daemon.discord.using import old_chat, start, with_button
from tests.simulators.rig import open_rig

slow = pytest.mark.slow
HASTY = """
from bridge.daemon.agents.remote import connection, host
connection.CALL_SECONDS, connection.LEASE_SECONDS = 3, 5
host.PING_SECONDS, host.RETRY_FIRST_SECONDS, host.RETRY_MAX_SECONDS = 1, 0.2, 0.5
"""


@pytest.fixture
async def rig(home):
    async with open_rig(home, desktop=False) as rig:
        rig.config["delivery"] |= {"routes": ["hook"], "gather_seconds": 0}
        yield rig
        print(rig.log)


@pytest.fixture
async def host(rig):
    async with open_ssh_host(rig) as host:
        await host.install()
        yield host


async def waiting_chat(rig, host, workspace=None):
    await host.until_connected()
    chat = rig.cursor.new_chat(workspace or host.workspace, "Train")
    await host.hooks.prompt(chat, "Train the model")
    chat.say("Trained.")
    thread = await rig.thread("Train")
    ending = host.hooks.finish(chat)
    await rig.post(thread, "finished")
    await rig.discord.until(lambda: is_in_reach(rig))
    return chat, thread, ending


async def is_in_reach(rig):
    return not (await rig.status())["outOfReach"]


async def problem(rig, words):
    async def find():
        return next((text for text in (await rig.status())["problems"] if words in text), None)

    return await rig.discord.until(find, 60)


@pytest.mark.slow
async def test_a_reply_reaches_its_chat_with_its_file_already_there(rig, host):
    assert rig.config["hosts"] == [{"name": "gpu-box", "command": ["ssh", "gpu-box"]}]
    await rig.start()
    encoded = json.dumps({"hostName": "gpu-box"}).encode().hex()
    chat, thread, ending = await waiting_chat(rig, host, f"vscode-remote://ssh-remote%2B{encoded}/srv/shop")
    pixels = os.urandom(300_000)
    message = rig.discord.say(thread, "Like this 🧪", files=[File("shot.PNG", pixels)])
    path = host.folder / "attachments" / f"{message.id}-1.png"
    assert (await ending, path.read_bytes()) == (f"Like this 🧪\n\nAttached file: {path}", pixels)
    await rig.reaction(message, "✅")
    assert len(chat.prompts) == 2


@slow
async def test_a_reply_written_while_the_line_is_silently_dead_waits_and_goes_once(rig, host):
    await rig.start(prelude=HASTY)
    chat, thread, _ = await waiting_chat(rig, host)
    host.cut()
    message = rig.discord.say(thread, "Once more")
    await problem(rig, "The host gpu-box cannot be reached")
    assert (message.reactions, len(chat.prompts)) == (["⏳"], 1)
    host.mend()
    await rig.reaction(message, "✅", 60)
    assert chat.prompts[1:] == ["Once more"]
    assert (await rig.status())["problems"] == []


@slow
async def test_a_reply_that_is_lost_as_it_crosses_is_in_doubt_and_goes_again_only_on_retry(rig, host):
    rig.wait(receipt_wait=6)
    await rig.start(prelude=HASTY)
    chat, thread, _ = await waiting_chat(rig, host)
    host.cuts_at_size, text = 1500, "Long. " * 300 + "End."
    message = rig.discord.say(thread, text)
    await rig.reaction(message, "❓")
    host.mend()
    await rig.discord.until(lambda: is_in_reach(rig), 60)
    await rig.polls()
    assert (message.reactions, len(chat.prompts)) == (["❓"], 1)
    await rig.discord.press(await with_button(rig, thread, "Retry"), "Retry")
    await rig.reaction(message, "✅")
    assert chat.prompts[1:] == [text]


@slow
async def test_a_waiting_hook_outlasts_an_edit_of_the_config_and_a_killed_daemon(rig, host):
    await rig.start()
    chat, thread, _ = await waiting_chat(rig, host)
    logins = host.logins
    rig.config["sync"]["verbosity"] = "final"
    rig.write_config()
    await rig.discord.until(lambda: "is now in use" in rig.log)
    await rig.polls()
    await rig.discord.until(lambda: is_in_reach(rig))
    assert host.logins == logins
    await rig.stop(kill=True)
    message = rig.discord.say(thread, "Still there?")
    await rig.start()
    await rig.reaction(message, "✅")
    assert chat.prompts[1:] == ["Still there?"]


@slow
async def test_stop_asks_a_turn_on_the_host_to_end(rig, host):
    await host.install("--steering")
    await rig.start()
    await host.until_connected()
    chat = rig.cursor.new_chat(host.workspace, "Train")
    await host.hooks.prompt(chat, "Train the model")
    assert await host.hooks.try_call(chat, "make data") is None
    await rig.discord.press(await with_button(rig, await rig.thread("Train"), "Stop"), "Stop")
    assert "pressed Stop" in await rig.discord.until(lambda: host.hooks.try_call(chat, "make train"))


@slow
async def test_a_host_that_wants_a_password_gets_no_prompt_and_disturbs_no_other_chat(rig, host):
    askpass = rig.home / "askpass"
    askpass.write_text(f"#!/bin/sh\n: > {rig.home}/asked\nexit 1\n")
    askpass.chmod(0o700)
    rig.env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    host.authorized_keys.write_text("")
    await rig.start()
    fault = await problem(rig, "The host gpu-box refuses a login with no prompt")
    await rig.idle_chat("At home")
    assert f"Problem: {fault}" in (await rig.run("status"))[1]
    code, out, _ = await rig.run("doctor", "--config", str(rig.config_path))
    assert (code, fault in out, (rig.home / "asked").exists()) == (1, True, False)

    _, thread = await rig.idle_chat("Far", workspace=host.workspace)
    await rig.reaction(rig.discord.say(thread, "See", files=[File("shot.png", b"pixels")]), "❌")
    assert "refuses a login" in (await rig.post(thread, "could not be copied")).text
    assert host.logins == 2  # one of them by `install`


@slow
async def test_a_host_with_no_python_is_a_problem_until_it_has_one(rig, host):
    host.python.rename(host.home / "aside")
    await rig.start(prelude=HASTY)
    await problem(rig, "The host gpu-box has no `python3`")
    (host.home / "aside").rename(host.python)
    await host.until_connected()
    assert "✓ host gpu-box" in (await rig.run("doctor", "--config", str(rig.config_path)))[1]


@slow
async def test_an_ssh_project_is_listed_once_in_new(rig):
    old_chat(rig, "Train", "vscode-remote://ssh-remote+gpu-box/srv/shop")
    async with node_window("vscode-remote://ssh-remote%2Bgpu-box/srv/shop"):
        await start(rig)
        (choice,) = (await rig.discord.autocomplete(rig.discord.channel, "new", "project")).choices
    assert choice["name"].startswith("shop") and choice["name"].endswith("open")
