import asyncio
import json
import signal

import pytest

from bridge.cli.doctor.checks import check_all
from bridge.cli.doctor.report import Check, bug_report
from bridge.daemon.agents.editor.hooks.config_file import hooks_file, install_hooks
from bridge.demo.cursor import SECRET, Hooks
from bridge.demo.cursor.cli import ScriptedCli
from bridge.demo.discord.model import Permission
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.replies.voice.speech import pretend_model_is_fetched
from tests.simulators.rig import COMMAND, open_rig


@pytest.fixture
async def rig(home):
    pretend_model_is_fetched()
    async with open_rig(home) as opened:
        opened.config["delivery"]["routes"] = ["desktop", "hook"]
        yield opened


async def examine(rig):
    config = rig.write_config()
    return {check.name: check for check in await asyncio.to_thread(lambda: list(check_all(config)))}


async def live(rig):
    """`doctor --live`, once it has asked for a reply."""
    pipe = asyncio.subprocess.PIPE
    arguments = "doctor", "--live", "--config", str(rig.config_path)
    process = await asyncio.create_subprocess_exec(*COMMAND, *arguments, stdout=pipe, stderr=pipe)
    await process.stderr.readuntil(b"Waiting for that")
    return process


async def test_a_working_bridge_passes_and_costs_no_login(rig):
    await rig.start()
    await rig.idle_chat()
    status, out, _ = await rig.run("doctor", "--json", "--config", str(rig.config_path))
    report = json.loads(out)
    assert (status, report["ok"], rig.discord.identifies) == (0, True, 1)
    assert {check["name"]: check["status"] for check in report["checks"]} == {
        **dict.fromkeys(["config", "cursor", "chats", "token", "intent", "permissions", "daemon", "voice"], "ok"),
        "readers": "ok",
        "route desktop": "ok",
        **dict.fromkeys(["route hook", "hooks", "companion", "headless"], "warn"),
    }


@pytest.mark.slow
async def test_with_nothing_set_up_each_failure_has_its_fix(rig):
    status, out, err = await rig.run("doctor")
    assert (status, err) == (1, "")
    for fix in ("Run `cursor-bridge setup`", "Start Cursor", "`cursor-bridge run`", "`cursor-bridge install`"):
        assert fix in out


@pytest.mark.slow
async def test_a_suspended_bridge_is_told_from_one_that_has_crashed(rig, monkeypatch):
    await rig.start()
    monkeypatch.setattr("bridge.daemon.control.STATUS_SECONDS", 0.2)
    rig.process.send_signal(signal.SIGSTOP)
    assert (await examine(rig))["daemon"].detail == "The bridge is running, but does not answer."
    await rig.stop(kill=True)
    assert (await examine(rig))["daemon"].detail == "The bridge is not running."


@pytest.mark.slow
async def test_a_pass_and_a_failure_differ_in_a_legacy_encoding(rig):
    rig.env["PYTHONIOENCODING"] = "cp1252"
    _, out, _ = await rig.run("doctor", "--config", str(rig.write_config()))
    assert "+ config " in out and "x daemon " in out


@pytest.mark.parametrize(("layout", "letters"), [("C", "C"), ("D", "D"), ("E", "E"), ("F", "EF")])
async def test_layouts_and_readable_chats_are_counted_even_with_an_unfinished_config(home, layout, letters):
    async with open_rig(home, layout) as rig:
        rig.config["discord"]["allowed_user_ids"] = []
        rig.config["cursor"]["include"] = ["/nowhere"]
        rig.cursor.new_chat(name="Sound").turn("Hello", "Hi")
        broken = rig.cursor.new_chat(name="Broken")
        broken.turn("Hello", "Hi")
        rig.cursor.put(f"composerData:{broken.id}", "{not json")
        checks = await examine(rig)
    assert "".join(letter for letter in "CDEF" if f" {letter} (" in checks["cursor"].detail) == letters
    assert (checks["chats"].status, checks["chats"].detail) == ("warn", "2 found; 1 of the latest 2 can be read.")
    assert (checks["workspaces"].status, checks["config"].status) == ("warn", "fail")


@pytest.mark.parametrize(
    ("change", "name", "cause", "fix"),
    [
        (lambda discord: setattr(discord, "token", "reset"), "token", "does not accept", "Reset Token"),
        (lambda discord: setattr(discord, "message_content", False), "intent", "is off", "/bot"),
        (lambda discord: discord.kick_bot(), "channel", "in no server", "oauth2/authorize"),
        (lambda discord: discord.delete_channel(discord.channel), "channel", "sees no", "cursor-bridge setup"),
        (
            lambda discord: discord.remove_permission(Permission.SEND_MESSAGES_IN_THREADS, discord.channel),
            "permissions",
            "lacks Send Messages in Threads in #cursor",
            "Edit Channel",
        ),
    ],
    ids=["token", "intent", "server", "channel", "permission"],
)
@pytest.mark.first_case_quick
async def test_a_fault_in_discord_fails_with_its_fix(rig, change, name, cause, fix):
    change(rig.discord)
    check = (await examine(rig))[name]
    assert check.status == "fail"
    assert cause in check.detail
    assert fix in check.fix


@pytest.mark.parametrize("name", ["Manage Threads", "View Audit Log"])
@pytest.mark.slow
async def test_a_permission_that_the_bridge_can_do_without_is_a_warning(rig, name):
    rig.discord.remove_permission(Permission[name.upper().replace(" ", "_")])
    check = (await examine(rig))["permissions"]
    assert (check.status, check.detail.count("(")) == ("warn", 1)
    assert f"lacks {name} (" in check.detail and "oauth2/authorize" in check.fix


async def test_an_outage_is_not_blamed_on_the_token(rig):
    await rig.discord.outage()
    checks = await examine(rig)
    assert "token" not in checks
    assert checks["discord"].fix == "Check the network."


@pytest.mark.slow
async def test_a_channel_that_strangers_can_read_fails_unless_the_config_allows_it_or_they_leave(rig):
    rig.discord.show_to_everyone()
    check = (await examine(rig))["readers"]
    assert check.status == "fail" and "Private Channel" in check.fix and "allow_public_channel" in check.fix
    rig.config["discord"]["allow_public_channel"] = True
    assert (await examine(rig))["readers"].status == "ok"
    rig.config["discord"]["allow_public_channel"] = False
    rig.discord.remove_user(rig.discord.stranger_id)
    assert (await examine(rig))["readers"].status == "ok"


@pytest.mark.slow
async def test_a_private_channels_readers_are_named_and_so_is_an_allowed_user_who_is_shut_out(rig):
    discord, guest = rig.discord, rig.discord.add_user("guest")
    discord.overwrite(discord.channel, discord.guild_id, deny=Permission.VIEW_CHANNEL)
    for reader in (discord.bot_role.id, guest.id):
        discord.overwrite(discord.channel, reader, allow=Permission.VIEW_CHANNEL)
    rig.config["discord"]["allowed_user_ids"].append(discord.stranger_id)
    checks = await examine(rig)
    assert checks["readers"].detail.endswith(f"owner and administrators, the user {guest.id}.")
    assert checks["users"].detail.endswith(f": {discord.stranger_id}.")

    discord.overwrite(discord.channel, discord.people_role.id, allow=Permission.VIEW_CHANNEL)
    checks = await examine(rig)
    assert "the role People" in checks["readers"].detail
    assert "users" not in checks


@pytest.mark.slow
async def test_routes_are_judged_in_the_daemons_environment_and_chats_out_of_reach_are_named(rig, monkeypatch):
    rig.config["delivery"]["routes"] = ["paste"]
    await rig.start()
    await rig.idle_chat("Fix login")
    monkeypatch.setenv("DISPLAY", ":4242")
    checks = await examine(rig)
    assert "There is no display" in checks["route paste"].detail
    assert (checks["replies"].status, checks["reach"].items) == ("fail", ("Fix login",))


@pytest.mark.slow
async def test_live_follows_the_next_reply_to_its_receipt_and_reports_nothing_private(rig):
    await rig.start()
    chat, thread = await rig.idle_chat("Merger plans")
    await rig.reaction(rig.discord.say(thread, "An earlier reply"), "✅")
    chat.say("Noted.")  # a turn with no answer counts as stopped, and would hold the next reply
    chat.finish()
    process = await live(rig)
    reply = rig.discord.say(thread, "Say OK")
    report = (await process.communicate())[0].decode()
    assert process.returncode == 0
    assert "Delivered by the desktop route" in report
    assert chat.prompts[-1] == reply.text
    assert [word for word in (rig.discord.token, SECRET, "Merger", "Say OK", str(rig.home)) if word in report] == []


@pytest.mark.slow
async def test_giving_up_on_a_stuck_reply_still_prints_the_report(rig):
    rig.config["delivery"]["routes"] = ["hook"]
    await rig.start()
    _, thread = await rig.idle_chat("Merger plans")
    process = await live(rig)
    rig.discord.say(thread, "Say OK")
    await process.stderr.readuntil(b"Your reply is queued. ")
    process.send_signal(signal.SIGINT)
    report = (await process.communicate())[0].decode()
    assert process.returncode == 1
    assert "The reply is still queued" in report
    assert "out of reach" in report
    assert "Merger" not in report


def test_a_bug_report_is_redacted():
    assert "hunter" not in bug_report([Check("config", "fail", "PASSWORD=" + "hunter")])


@pytest.mark.slow
async def test_the_hooks_and_the_companion_are_checked_and_a_route_that_not_everyone_has_is_no_warning(rig):
    rig.desktop.discovery_file.unlink()
    install_hooks()
    ScriptedCli(rig.home).install()
    await rig.start()
    async with node_window("/code/shop"):
        checks = await examine(rig)
    assert [name for name, check in checks.items() if check.status in ("warn", "fail")] == ["chats"]
    assert (checks["companion"].detail, checks["route desktop"].status) == ("Running in 1 window.", "note")

    hooks_file().write_text(hooks_file().read_text().replace("86460", "3600"))
    checks = await examine(rig)
    assert (checks["hooks"].status, checks["companion"].status) == ("warn", "warn")
    shown = (await rig.run("status"))[1]
    for line in ("Hooks: The hooks are older", "Companion: The companion is not installed", "Route desktop: optional"):
        assert line in shown


@pytest.mark.slow
async def test_a_bridge_that_goes_by_other_settings_is_a_failure(rig):
    await rig.start()
    running, rig.config_path = rig.config_path, rig.home / "other.toml"
    rig.config["cursor"]["exclude"] = ["/secret"]
    check = (await examine(rig))["settings"]
    assert (check.status, str(running) in check.fix) == ("fail", True)

    rig.config_path = running
    rig.discord.rate_limits.refill("identifies")
    checks = await examine(rig)  # straight after the edit
    assert ("settings" in checks, checks["daemon"].status) == (False, "ok")


@pytest.mark.slow
async def test_a_bridge_of_an_earlier_version_is_a_failure(rig):
    await rig.start(prelude="import bridge.daemon.status.health as health; health.ConfigReport = lambda *_: None")
    assert "service restart" in (await examine(rig))["daemon"].fix


@pytest.mark.slow
async def test_live_reports_what_was_learnt_of_this_cursor_also_before_a_restart(rig):
    rig.config["delivery"]["routes"] = ["hook"]
    install_hooks()
    await rig.start()
    chat, thread = await rig.idle_chat("Merger plans")
    async with Hooks() as hooks, node_window("/code/shop"):
        await hooks.prompt(chat, "Go on")
        chat.say("Gone on.")
        ending = hooks.finish(chat)
        await rig.reaction(rig.discord.say(thread, "A secret reply"), "✅")
        await ending
        await rig.stop()
        await rig.start()
        chat.say("Noted.")
        hooks.finish(chat)
        process = await live(rig)
        rig.discord.say(thread, "Say OK")
        report = (await process.communicate())[0].decode()
    for fact in ("Cursor 3.28.7", "F (message order", "createNew present", "A hook has waited", "2 of 2 honoured"):
        assert fact in report
    assert [word for word in ("Merger", "secret", "Say OK") if word in report] == []
