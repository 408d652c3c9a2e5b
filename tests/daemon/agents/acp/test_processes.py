"""The agents' processes: when they start and end, and each way in which one misbehaves."""

import shutil

import pytest

from bridge.base import paths
from bridge.daemon.agents.acp import agents, content, process, program
from bridge.daemon.agents.acp.route import LOST_PAST, STOPPED_EARLY
from bridge.daemon.replies import presses
from tests.daemon.agents.acp.rigging import answer, ask_new, deliver, ended, idle_chat, new_chat, start
from tests.daemon.discord.using import said, with_button
from tests.daemon.reading import has_problem
from tests.daemon.reading import said as paragraphs

pytestmark = pytest.mark.slow


async def test_an_idle_agent_is_ended_with_its_children_and_loaded_again_with_nothing_posted_twice(rig):
    rig.config["headless"] = {"idle_minutes": 0.02}
    await start(rig)
    thread = await idle_chat(rig, "!spawn\n!say The first answer")
    assert len(rig.cli.list_events("pid")) == 2
    await rig.discord.until(lambda: not rig.cli.list_alive())
    await deliver(rig, thread, "Back again")
    await ended(rig, thread, 2)
    await rig.discord.until(lambda: paragraphs(thread, "Heard: Back again"))  # its last words can come by an edit
    assert (len(rig.cli.list_requests("session/new")), len(rig.cli.list_requests("session/load"))) == (1, 1)
    assert paragraphs(thread, ("The first", "Heard")) == ["The first answer", "Heard: Back again"]


async def test_a_session_that_the_agent_has_lost_goes_on_from_our_own_transcript(rig):
    await start(rig)
    thread = await idle_chat(rig, "Paint the shed")
    await rig.stop()
    shutil.rmtree(rig.cli.folder / "projects")
    await start(rig)
    await deliver(rig, thread, "Now the door")
    await rig.post(thread, LOST_PAST)
    assert "> Heard: Paint the shed" in rig.cli.prompts[1] and rig.cli.prompts[1].endswith("\nNow the door")


async def test_the_cli_is_found_off_the_path_and_given_no_token(rig, monkeypatch):
    token = rig.config["discord"]["token"]
    for name, value in {
        "CURSOR_BRIDGE_DISCORD__TOKEN": token,
        "MY_COPY": f"Bot {token}",
        "CURSOR_API_KEY": "k",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    await start(rig)
    await idle_chat(rig)
    (started,) = rig.cli.list_events("started")
    assert (started["started"], started["cwd"]) == (["--disable-project-configs", "acp"], str(rig.project))
    assert token not in str(started["env"])
    assert (
        started["env"].items()
        >= {"CURSOR_API_KEY": "k", "AGENT_CLI_CREDENTIAL_STORE": "memory", "DIRENV_DISABLE": "1"}.items()
    )
    assert paths.transcripts_file().stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("habit", "sentence"),
    [
        ({"is_signed_out": True}, content.CURSOR_SIGN_IN),
        ({"is_offline": True}, process.NO_SERVICE.format(message="Failed to initialize session services")),
        ({"exits": "Unknown model"}, "ended with status 1. Its last words: Unknown model"),
        ({"session_seconds": 300}, agents.START_TIMED_OUT.format(seconds=4)),
    ],
)
async def test_an_agent_that_cannot_start_says_why_and_the_words_are_kept(rig, habit, sentence):
    await start(rig)
    thread = await idle_chat(rig)
    await rig.stop()
    if "session_seconds" in habit:  # the others must fail for their own cause, however slowly they start
        rig.wait(agent_start=4)
    await start(rig)
    rig.cli.behave(**habit)
    told = await ask_new(rig, "Add a basket")
    assert sentence in told and "Add a basket" in told and not rig.cli.list_alive()
    message = rig.discord.say(thread, "Go on")
    await rig.post(thread, sentence)
    rig.cli.behave(**dict.fromkeys(habit, 0))
    await rig.reaction(message, "✅")
    assert rig.cli.prompts == ["Hello", "Go on"] and len(rig.discord.threads) == 1


async def test_a_missing_cli_program_or_folder_is_named(rig):
    await start(rig)
    thread = await idle_chat(rig)
    rig.project.rmdir()
    rig.discord.say(thread, "Go on")
    assert "Continue" not in (await rig.post(thread, agents.NO_FOLDER)).buttons
    (rig.home / ".local/bin/agent").unlink()
    assert program.NO_CLI in await said(rig, rig.discord.channel, "new")
    await rig.stop()
    rig.config["headless"] = {"command": ["~/bin/other", "--acp"]}
    await start(rig)
    assert program.NO_PROGRAM.format(name="other") in await ask_new(rig, "Go")


@pytest.mark.parametrize(
    ("script", "sentence"),
    [
        ("!spawn\n!spawn server\n!crash Out of memory", "ended with status 3. Its last words: Out of memory"),
        ("!huge 17", process.HUGE_LINE),
    ],
)
async def test_an_agent_that_breaks_mid_turn_fails_that_turn_alone(rig, script, sentence):
    await start(rig)
    other = await new_chat(rig, "!flood 20\n!wait go\n!say Unharmed")
    thread = await new_chat(rig, script)
    assert sentence in (await ended(rig, thread, ending="failed")).text
    await rig.discord.until(lambda: len(rig.cli.list_alive()) == 1)
    await deliver(rig, thread, "Go on")
    rig.cli.release("go")
    await answer(rig, other, "Unharmed")


async def test_a_silent_agent_is_reported_and_no_reply_cancels_its_turn(rig):
    rig.wait(stall=1, receipt_wait=0.5)
    await start(rig)
    thread = await idle_chat(rig)
    first = rig.discord.say(thread, "!wait go\n!say Awake")
    await rig.reaction(first, "❓")
    await rig.post(thread, "no sign of life")
    second = rig.discord.say(thread, "And then this")
    await rig.polls()
    rig.cli.release("go")
    await rig.reaction(first, "✅")
    await rig.reaction(second, "✅")
    await rig.discord.until(lambda: paragraphs(thread, "Awake"))
    assert not rig.cli.list_requests("session/cancel")


async def test_no_more_than_most_running_run_and_an_idle_one_makes_way(rig):
    rig.config["headless"] = {"most_running": 1}
    await start(rig)
    first = await idle_chat(rig)
    await new_chat(rig, "!wait go")
    assert len(rig.cli.list_alive()) == 1
    told = await ask_new(rig, "A third")
    assert "`most_running` allows 1 headless agent at once" in told and "A third" in told
    message = rig.discord.say(first, "Go on")
    assert "Continue" not in (await rig.post(first, "`most_running`")).buttons
    rig.cli.release("go")
    await rig.reaction(message, "✅")
    assert len(rig.cli.list_alive()) == 1


async def test_a_turn_that_a_stop_of_the_bridge_cuts_off_has_failed_and_approved_nothing(rig):
    await start(rig)
    thread = await new_chat(rig, "!plan Drop the table")
    await with_button(rig, thread, "Build")
    await rig.stop()
    assert not rig.cli.list_alive()
    await start(rig)
    assert agents.CUT_OFF in (await ended(rig, thread, ending="failed")).text
    await rig.discord.until(lambda: [label for post in thread.posts for label in post.buttons] == ["Resume"])
    assert "accepted" not in [event["outcome"] for event in rig.cli.list_events("plan")]


async def test_damaged_transcripts_are_a_problem_and_are_left_alone(rig):
    paths.private_dir(paths.state_dir())
    paths.transcripts_file().write_bytes(b"not a database" * 100)
    await start(rig)
    await has_problem(rig, "headless.db was left untouched")
    assert "headless.db was left untouched" in await ask_new(rig, "Go")
    assert paths.transcripts_file().read_bytes() == b"not a database" * 100


async def test_stop_and_a_change_of_mode_reach_an_agent_that_is_still_waking(rig):
    await start(rig)
    thread = await idle_chat(rig)
    await rig.stop()
    rig.cli.behave(session_seconds=2)
    await start(rig)
    message = rig.discord.say(thread, "!write a.py 1")
    await rig.discord.until(lambda: rig.cli.list_requests("session/load"))
    assert await said(rig, thread, "stop") == STOPPED_EARLY
    assert await said(rig, thread, "mode", name="ask") == "✅ The mode is now **Ask**."
    await rig.reaction(message, "❌")
    assert rig.cli.prompts == ["Hello"] and await said(rig, thread, "stop") == presses.NOT_RUNNING


async def test_a_long_wait_for_the_user_is_not_taken_for_a_stall(rig):
    await start(rig)
    thread = await new_chat(rig, "!run make\n!wait go")
    request = await with_button(rig, thread, "Approve")
    rig.clock.monotonic = lambda usual=rig.clock.monotonic: usual() + 2 * rig.timings.stall
    await rig.polls()
    await rig.discord.press(request, "Approve")
    await rig.polls()
    rig.cli.release("go")
    await ended(rig, thread)
    assert not any("no sign of life" in text for text in thread.texts)
