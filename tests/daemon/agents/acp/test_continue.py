"""Continue, from chats of the scripted Cursor that nothing reaches, in a daemon that can be killed."""

import asyncio
import re
from pathlib import Path

import pytest

from bridge.daemon.agents.editor.hooks.config_file import install_hooks, uninstall_hooks
from bridge.daemon.replies import briefing, continuations, obstacles, presses
from bridge.daemon.workers import Timings
from tests.daemon.agents.acp.rigging import (
    add_agent,
    deliver,
    ended,
    idle_chat,
    linked_thread,
    new_chat,
    open_rig_with_cli,
)
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import checked, old_chat, restart, said, start, with_button
from tests.daemon.reading import apply_edit

pytestmark = pytest.mark.slow


@pytest.fixture
async def rig(home):
    async with open_rig_with_cli(home) as rig:
        yield rig


async def stranded(rig, words="Yes, go on"):
    chat, thread = await rig.idle_chat(workspace=str(rig.project))
    message = rig.discord.say(thread, words)
    return chat, thread, message, await with_button(rig, thread, "Continue")


async def press_continue(rig, post):
    return linked_thread(rig, checked(await rig.discord.press(post, "Continue")))


async def test_an_expired_chat_goes_on_in_a_new_one_that_knows_all_about_it(rig):
    rig.wait(explain_after=Timings().explain_after)
    await start(rig)
    chat = rig.cursor.new_chat(str(rig.project), "Fix login")
    for number in range(5):
        chat.turn(f"Prompt {number}", f"Answer {number}")
    chat.prompt("Last prompt")
    chat.edit_file("login.py", "a", "b")
    chat.say("Shall I commit?")
    chat.finish()
    thread = await rig.thread("Fix login")
    await rig.post(thread, "asks: Shall I commit?")
    messages = [rig.discord.say(thread, text) for text in ("Yes", "But do not push")]
    note = await with_button(rig, thread, "Continue")
    assert note.created_at - messages[0].created_at < 10
    answers = await asyncio.gather(*(rig.discord.press(note, "Continue") for _ in range(2)))
    refused, told = sorted(map(checked, answers))
    new = linked_thread(rig, told)
    assert refused == continuations.SETTLED and new.name == "Fix login (continued)"
    for message in messages:
        await rig.reaction(message, "➡️")
    await rig.post(thread, f"Continued in <#{new.id}>")
    await rig.post(new, f"Carries on from <#{thread.id}>")
    await ended(rig, new)
    (prompt,) = rig.cli.prompts
    assert all(part in prompt for part in ("goal\n> Prompt 0", "> Answer 4", "> Shall I commit?", "login.py"))
    assert "Answer 1" not in prompt and prompt.endswith(f"{briefing.WORDS_HEADING}Yes\n\nBut do not push")
    assert "Answer 1" in Path(re.search(r"Read (\S+) if", prompt)[1]).read_text()
    assert "> But do not push" in new.texts[0] and "Prompt 0" not in "".join(new.texts)

    await rig.reaction(rig.discord.say(thread, "Too late"), "❌")
    await rig.post(thread, obstacles.CONTINUED_IN.format(thread=new.id))
    async with rig.desktop:
        await rig.reaction(rig.discord.say(thread, "One more thing"), "✅")
    assert chat.prompts[-2:] == ["Last prompt", "One more thing"]


@pytest.mark.parametrize("kind", ["stopped", "question", "approval"])
async def test_a_chat_that_was_stopped_or_waits_at_the_desk_can_be_continued(rig, kind):
    await start(rig)
    chat = rig.cursor.new_chat(str(rig.project), "Fix login")
    chat.prompt("Go")
    chat.say("On it.")
    thread = await rig.thread("Fix login")
    if kind == "stopped":
        chat.stop()
        await rig.post(thread, "can go on in a new one")
        rig.discord.say(thread, "Carry on")
    else:
        chat.ask_question("Which colour?", ["red", "blue"]) if kind == "question" else chat.ask_approval("rm -r build")
    await ended(rig, await press_continue(rig, post := await with_button(rig, thread, "Continue")))
    wanted = {
        "stopped": "Carry on",
        "question": "> Which colour?\n> 1. red",
        "approval": "NOT been approved\n> rm -r build",
    }
    assert wanted[kind] in rig.cli.prompts[0]
    if kind != "stopped":
        await restart(rig)
        assert checked(await rig.discord.press(post, "Continue")) == continuations.ALREADY_PRESSED


async def test_a_reply_in_doubt_can_be_continued_and_a_late_receipt_never_ticks_it(rig):
    rig.wait(receipt_wait=0.5)
    async with rig.desktop:
        await start(rig)
        chat, thread = await rig.idle_chat(workspace=str(rig.project))
        with rig.cursor.batch():  # Cursor has it, and saves nothing
            message = rig.discord.say(thread, "Commit")
            note = await with_button(rig, thread, "Continue", "may not have arrived")
            await press_continue(rig, note)
            await rig.reaction(message, "➡️")
        await rig.polls(5)
    assert message.reactions == ["➡️"] and chat.prompts.count("Commit") == 1


async def test_a_running_chat_is_continued_with_a_warning_to_the_user_and_to_the_agent(rig):
    install_hooks(steering=True)
    await start(rig)
    chat = rig.cursor.new_chat(str(rig.project), "Fix login")
    chat.prompt("Go")
    chat.say("On it.")
    thread = await rig.thread("Fix login")
    rig.discord.say(thread, "Stop that")
    await rig.discord.press(await with_button(rig, thread, "Send now"), "Send now")
    await rig.post(thread, "has been asked to stop")
    uninstall_hooks()  # not before the press, since the next poll would withdraw Send now
    new = await press_continue(rig, await with_button(rig, thread, "Continue", obstacles.CAN_CONTINUE_BESIDE))
    await rig.post(new, continuations.WAS_RUNNING_WARNING)
    await ended(rig, new)
    assert briefing.STILL_RUNS in rig.cli.prompts[0]


async def test_years_old_chats_and_those_of_the_terminal_are_continued_by_name(rig):
    old_chat(rig, "Ancient", str(rig.project), "Make it blue", "It is blue", days=900)
    project = rig.cursor.user_dir.parent / ".cursor" / "projects" / re.sub(r"\W+", "-", str(rig.project)).strip("-")
    (project / "agent-transcripts").mkdir(parents=True)
    (project / "agent-transcripts" / "abc.jsonl").write_text(
        '{"role":"user","message":{"content":"From a terminal"}}\n'
    )
    await start(rig)
    channel = rig.discord.channel
    new = linked_thread(rig, await said(rig, channel, "continue", chat="Ancient", prompt="Now red"))
    await rig.post(new, "Carries on from **Ancient**")
    opened = await rig.discord.command(channel, "open", chat="From a terminal")
    await ended(rig, await press_continue(rig, opened.answers[-1]))
    first, second = rig.cli.prompts
    assert "> It is blue" in first and first.endswith("Now red") and "> From a terminal" in second


@pytest.mark.parametrize("workspace", [None, "vscode-remote://ssh-remote+gpu/home/dev/shop"])
async def test_with_no_cli_or_a_remote_workspace_it_goes_through_the_companion(rig, workspace):
    if workspace is None:
        (rig.home / ".local/bin/agent").unlink()
    await start(rig)
    chat, thread = await rig.idle_chat(workspace=workspace or str(rig.project))
    message = rig.discord.say(thread, "Go on")
    assert "Continue" not in (await rig.post(thread, "says what to set up")).buttons
    async with node_window(chat.workspace) as window:
        window.play(rig.cursor)
        await press_continue(rig, await with_button(rig, thread, "Continue"))
    await rig.reaction(message, "➡️")
    (_, new), has_export = rig.cursor.chats.values(), workspace is None
    assert new.prompts[0].endswith("Go on") and ("The whole chat" in new.prompts[0]) == has_export


async def test_a_headless_chat_comes_back_to_the_desk(rig):
    await start(rig)
    thread = await idle_chat(rig, "Paint the shed")
    async with node_window(str(rig.project)) as window:
        window.play(rig.cursor)
        new = linked_thread(rig, await said(rig, thread, "continue"))
        assert await said(rig, new, "model", name="auto") == presses.NOT_CONFIGURABLE.format(setting="model")
    (chat,) = rig.cursor.chats.values()
    assert "> Heard: Paint the shed" in chat.prompts[0] and len(rig.cli.prompts) == 1


async def test_the_config_can_skip_the_tap(rig):
    rig.config["delivery"]["when_unreachable"] = "continue"
    await start(rig)
    _, thread = await rig.idle_chat(workspace=str(rig.project))
    rig.cli.behave(session_seconds=1)
    rig.discord.rules.latency = 0.15
    message = rig.discord.say(thread, "Go on")
    await rig.discord.until(lambda: rig.cli.list_requests("session/new"))
    rig.discord.say(thread, "Written while it starts")
    await rig.reaction(message, "➡️")
    new = linked_thread(rig, (await rig.post(thread, "➡️ Continued in")).content)
    await rig.post(thread, "so write there")
    await deliver(rig, new, "Here, then")
    assert len(rig.cli.list_requests("session/new")) == 1


async def test_a_continue_that_fails_leaves_the_reply_waiting(rig):
    rig.cli.behave(is_signed_out=True)
    await start(rig)
    _, thread, message, note = await stranded(rig)
    assert "agent login" in checked(await rig.discord.press(note, "Continue"))
    rig.cli.behave(is_signed_out=False)
    await rig.polls()
    assert message.reactions == ["⏳"]
    await press_continue(rig, await with_button(rig, thread, "Continue"))
    await rig.reaction(message, "➡️")


async def test_a_crash_while_the_agent_starts_leaves_a_doubt_and_starts_none_by_itself(rig):
    rig.cli.behave(session_seconds=300)
    rig.wait(gap_wait=0.5)
    await start(rig)
    _, thread, message, note = await stranded(rig)
    await rig.discord.press(note, "Continue", wait=False)
    await rig.discord.until(lambda: rig.cli.list_requests("session/new"))
    await restart(rig)
    await rig.reaction(message, "❓")
    await rig.discord.until(lambda: not rig.cli.list_alive())
    rig.cli.behave(session_seconds=0)
    await ended(rig, await press_continue(rig, await with_button(rig, thread, "Continue", continuations.IN_DOUBT)))
    assert len(rig.cli.prompts) == 1


async def test_a_crash_just_after_the_agent_has_started_still_links_the_threads(rig):
    dies = "import os\nfrom bridge.daemon.replies.continuations import Handovers\n"
    dies += "Handovers.succeed = lambda *_: os._exit(9)"
    await start(rig, dies)
    _, thread, message, note = await stranded(rig)
    await rig.discord.press(note, "Continue", wait=False)
    await rig.process.wait()
    await restart(rig)
    await rig.reaction(message, "➡️")
    await rig.post(thread, f"Continued in <#{(await rig.thread('Fix login (continued)')).id}>")
    assert len(rig.cli.list_requests("session/new")) == 1


async def test_a_kill_ends_the_agent_and_its_shells_and_leaves_an_unanswered_prompt_in_doubt(rig):
    await start(rig)
    thread = await idle_chat(rig)
    message = rig.discord.say(thread, "!spawn\n!hang")
    await rig.discord.until(lambda: len(rig.cli.list_alive()) == 2)
    await rig.stop(kill=True)
    await rig.discord.until(lambda: not rig.cli.list_alive())
    await start(rig)
    await rig.reaction(message, "❓")
    await ended(rig, thread, ending="failed")
    assert len(rig.cli.prompts) == 2


async def test_a_changed_config_cuts_no_headless_turn_off(rig):
    await start(rig)
    thread = await new_chat(rig, "!run make")
    request = await with_button(rig, thread, "Approve")
    rig.config["sync"]["keep_active_count"] = 3
    await apply_edit(rig)
    assert "Approved" in checked(await rig.discord.press(request, "Approve"))
    await ended(rig, thread)
    assert len(rig.cli.list_events("started")) == 1


async def test_an_editors_chat_is_taken_over_when_its_quota_ends_and_handed_over_by_name_at_any_time(rig):
    claude = add_agent(rig, "claude", "claude")
    await start(rig)
    chat, thread = await rig.idle_chat(workspace=str(rig.project))
    chat.prompt("Now the basket")
    chat.fail("You've hit your usage limit")
    notice = await with_button(rig, thread, "Continue with claude")
    assert list(notice.buttons) == ["Continue with claude"]
    await ended(rig, linked_thread(rig, checked(await rig.discord.press(notice, "Continue with claude"))))
    assert "> Now the basket" in claude.prompts[0]

    _, other = await rig.idle_chat("Tidy up", workspace=str(rig.project))
    new = linked_thread(rig, await said(rig, other, "continue", agent="claude", prompt="Then test it"))
    assert "shop · claude" in (await ended(rig, new)).text
    assert claude.prompts[1].endswith("Then test it") and not rig.cli.prompts


async def test_continue_names_the_agent_where_it_would_hand_an_editors_chat_to_another_make(rig):
    (rig.home / ".local/bin/agent").unlink()
    claude = add_agent(rig, "claude", "claude")
    await start(rig)
    *_, note = await stranded(rig)
    assert obstacles.NEW_AGENT.format(agent="claude") in note.text
    await ended(rig, await press_continue(rig, note))
    assert claude.prompts[0].endswith("Yes, go on")
