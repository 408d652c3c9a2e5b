"""`run` and `status` as a user meets them."""

import asyncio
import json
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from bridge.demo.cursor import ScriptedCursor
from bridge.demo.discord.model import Permission
from tests.daemon.reading import store_path

pytestmark = pytest.mark.slow

FAULTS = {
    "reset it": lambda rig: rig.config["discord"].update(token="not.the.token"),
    "Message Content Intent": lambda rig: setattr(rig.discord, "message_content", False),
    "cannot find channel 123456789012345678": lambda rig: rig.config["discord"].update(channel_id=123456789012345678),
    "lacks Send Messages in Threads": lambda rig: rig.discord.remove_permission(Permission.SEND_MESSAGES_IN_THREADS),
    "View Channel": lambda rig: rig.discord.remove_permission(Permission.VIEW_CHANNEL, rig.discord.channel),
    "allowed_user_ids": lambda rig: rig.config["discord"].update(allowed_user_ids=[]),
}


async def refusal(rig, *arguments):
    code, out, err = await rig.run("run", *arguments)
    assert (code, out) == (78, ""), err
    assert "Traceback" not in err and rig.discord.token not in err
    return err.splitlines()[-1]


@pytest.mark.parametrize("fix", FAULTS)
async def test_what_only_the_user_can_fix_is_one_sentence_and_exit_78(rig, fix):
    FAULTS[fix](rig)
    assert fix in await refusal(rig, "--config", str(rig.write_config()))


async def test_no_config_points_at_setup(rig):
    assert "cursor-bridge setup" in await refusal(rig)


async def test_status_single_instance_and_clean_stop(rig):
    code, out, err = await rig.run("status", "--json")
    assert (code, json.loads(out)["running"]) == (1, False) and "not running" in err

    await rig.start()
    await rig.idle_chat()
    code, _, err = await rig.run("run", "--config", str(rig.config_path))
    assert code == 1 and "already running" in err
    report = json.loads((await rig.run("status", "--json"))[1])
    assert (report["connected"], report["chats"], report["threads"], report["problems"]) == (True, 1, 1, [])
    assert report["lastPollAt"] and report["queue"]["queued"] == 0
    assert {route["name"]: route["usable"] for route in report["routes"]} == {
        "desktop": True,
        "hook": False,
        "paste": False,
    }
    assert "Route paste: unavailable. There is no display" in (await rig.run("status"))[1]
    folder = store_path(rig).parent
    assert [path.name for path in (folder, *folder.iterdir()) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []

    assert await rig.stop() == 0
    assert "Traceback" not in rig.log and rig.discord.token not in rig.log


async def test_starts_with_no_network_and_a_gateway_that_fails_at_first(rig):
    await rig.discord.outage(True)
    await rig.start(wait=False)
    await rig.discord.until(lambda: "Cannot reach Discord" in rig.log)
    assert not (await rig.status())["connected"]
    rig.cursor.new_chat(name="Offline").turn("Hi", "Hello")
    rig.discord.gateway.refuse()
    await rig.discord.outage(False)
    await rig.post(await rig.thread("Offline"), "Hello")
    assert rig.discord.identifies == 1


async def test_keeps_running_until_cursor_is_installed(rig):
    rig.cursor.close()
    shutil.rmtree(rig.cursor.user_dir)
    await rig.start()
    await rig.polls(1)
    status = await rig.status()
    assert status["cursor"]["health"] == "missing" and status["problems"]
    with ScriptedCursor(rig.cursor.user_dir) as cursor:
        cursor.new_chat(name="First ever").turn("Hi", "Hello")
        await rig.post(await rig.thread("First ever"), "Hello")


async def test_token_reset_while_running_stops_it(rig):
    refused = asyncio.create_task(refusal(rig, "--config", str(rig.write_config())))
    await rig.discord.until(lambda: rig.discord.channel.posts)
    rig.discord.token = "another"
    rig.cursor.new_chat(name="Fix login").turn("Hi", "Hello")
    assert "refused the bot token" in await refused


@pytest.mark.parametrize("how", ["newer", "garbage", "torn"])
async def test_store_that_is_newer_or_damaged_is_refused_and_left_untouched(rig, how):
    await rig.start()
    await rig.idle_chat()
    await rig.stop()
    path = store_path(rig)
    if how == "newer":
        with closing(sqlite3.connect(path)) as store:
            store.execute("PRAGMA user_version = 99")
    else:
        path.write_bytes(b"not a database" * 99 if how == "garbage" else path.read_bytes()[:4096] + b"\xff" * 40960)
    before = path.read_bytes()
    assert ("upgrade" if how == "newer" else "damaged") in await refusal(rig, "--config", str(rig.config_path))
    assert path.read_bytes() == before
