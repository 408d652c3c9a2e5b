"""While the user is away: the agent's note, the last call, and a machine that stays awake."""

import pytest

from bridge.daemon import app, housekeeping
from bridge.daemon.agents.editor.disk import EditorDisk
from bridge.daemon.agents.editor.hooks.server import NOTE
from bridge.daemon.machine import KeepAwake
from bridge.daemon.protocols import Presence
from tests.daemon.days import begin_chat, end_turn, open_day, pass_time
from tests.daemon.discord.using import said

pytestmark = pytest.mark.slow

HOUR = 3600
AT_THE_DESK, LOCKED = Presence(False, 1), Presence(True, 600)


@pytest.fixture
async def day(home, monkeypatch):
    async with open_day(home, steering=True) as (rig, hooks):
        rig.presence, rig.is_on_battery, rig.is_awake = AT_THE_DESK, False, False
        rig.config["sync"]["poll_interval"] = 0.05

        async def read_presence():
            return rig.presence

        async def keep_awake(_, wanted):
            rig.is_awake = wanted

        monkeypatch.setattr(app, "read_presence", read_presence)
        monkeypatch.setattr(housekeeping, "is_on_battery", lambda: rig.is_on_battery)
        monkeypatch.setattr(KeepAwake, "set", keep_awake)
        yield rig, hooks


@pytest.mark.parametrize("tell_agent", [True, False])
async def test_the_agent_is_told_of_the_phone_only_for_a_reply_or_while_the_user_is_away(day, tell_agent):
    rig, hooks = day
    rig.config["delivery"]["tell_agent"], rig.config["cursor"]["exclude"] = tell_agent, ["/home/dev/private"]
    await rig.start()
    chat, thread = await begin_chat(rig, hooks, "Fix login")
    await end_turn(rig, hooks, chat, thread)
    assert hooks.notes == []
    await rig.reaction(rig.discord.say(thread, "Go on"), "✅")
    assert hooks.notes == [NOTE] * tell_agent

    await said(rig, thread, "away")
    private = rig.cursor.new_chat("/home/dev/private")
    await hooks.prompt(private, "Not mirrored")
    await hooks.prompt(chat, "Queued at the desk")
    assert hooks.notes == [NOTE] * 2 * tell_agent


async def test_an_agent_that_the_user_has_walked_away_from_is_told_at_a_later_call(day):
    rig, hooks = day
    await rig.start()
    chat, _ = await begin_chat(rig, hooks, "Fix login")
    await hooks.try_call(chat, "ls")
    assert hooks.notes == []
    rig.presence = LOCKED
    pass_time(rig, 61)
    for _ in range(3):
        await hooks.try_call(chat, "ls")
    assert hooks.notes == [NOTE]


async def test_a_question_gets_one_last_call_before_its_chat_goes_out_of_reach(day):
    rig, hooks = day
    await rig.start()
    chat, asking = await begin_chat(rig, hooks, "Asks")
    await end_turn(rig, hooks, chat, asking, "Shall I push?")
    chat, done = await begin_chat(rig, hooks, "Is done")
    await end_turn(rig, hooks, chat, done)

    def last_calls():
        return [post for thread in (asking, done) for post in thread.posts if "goes out of reach" in post.text]

    pass_time(rig, 11 * HOUR)
    await rig.polls(5)
    assert last_calls() == []
    pass_time(rig, 0.6 * HOUR)
    (call,) = await rig.discord.until(last_calls)
    assert call.channel is asking and call.pinged and "Shall I push?" in call.text
    await rig.stop()
    await rig.start()
    pass_time(rig, 60)
    await rig.polls(20)
    assert last_calls() == [call]


async def test_past_the_first_hour_the_machine_stays_awake_only_on_mains_with_the_user_away(day):
    rig, hooks = day

    async def expect_after(seconds, presence, is_on_battery, is_awake):
        rig.presence, rig.is_on_battery = presence, is_on_battery
        pass_time(rig, seconds)
        await rig.polls(4)
        await rig.discord.until(lambda: rig.is_awake == is_awake)  # a background job sets it, at every third beat

    await rig.start()
    await expect_after(200, LOCKED, is_on_battery=False, is_awake=False)
    chat, thread = await begin_chat(rig, hooks, "Fix login")
    await end_turn(rig, hooks, chat, thread)
    await expect_after(50 * 60, LOCKED, is_on_battery=True, is_awake=True)
    await expect_after(6 * 60, LOCKED, is_on_battery=True, is_awake=False)
    await expect_after(8 * HOUR, LOCKED, is_on_battery=False, is_awake=True)
    await expect_after(200, AT_THE_DESK, is_on_battery=False, is_awake=False)
    await expect_after(4 * HOUR, LOCKED, is_on_battery=False, is_awake=False)


async def test_sleep_that_begins_during_a_read_is_no_stall(day, monkeypatch):
    rig, hooks = day
    scan, naps = EditorDisk.scan, []

    async def scan_and_sleep(self, *arguments):
        found = await scan(self, *arguments)
        if found.views and naps:
            rig.clock.ahead += naps.pop()
        return found

    monkeypatch.setattr(EditorDisk, "scan", scan_and_sleep)
    await rig.start()
    chat, thread = await begin_chat(rig, hooks, "Fix login")
    chat.say("Awake")
    await rig.post(thread, "Awake")
    naps.append(8 * HOUR)
    chat.rename("Fix the login")
    await rig.discord.until(lambda: not naps)
    await rig.polls()
    chat.say("Awake again")
    await rig.post(thread, "Awake again")
    assert not any("sign of life" in text for text in thread.texts)
