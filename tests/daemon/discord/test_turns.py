"""/stop, and the Stop, Approve and Reject buttons."""

import asyncio
import json

import pytest

from bridge.daemon.agents.editor.companion import NO_COMPANION
from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.daemon.agents.editor.hooks.route import NO_STEERING
from bridge.daemon.discord.commands import naming
from bridge.daemon.mirror.requests import HIDES_CODE
from bridge.daemon.replies import presses as turns
from bridge.demo.cursor import Hooks, rows
from bridge.demo.discord import Permission
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import (
    ACCEPT,
    CANCEL,
    CREATE,
    REJECT,
    SHOP,
    TOKEN,
    checked,
    restart,
    running_chat,
    said,
    start,
    use_tool_hooks,
    waiting_chat,
    with_button,
)

# The thread then keeps buttons that the daemon has taken back, as a phone that is behind does.
EDITS = "PATCH", "/channels/*/messages/*"


async def test_the_stop_button_ends_that_chats_turn_and_no_other(rig, window):
    await start(rig)
    chat, thread, progress = await running_chat(rig)
    other, _, _ = await running_chat(rig, "Add search")
    assert checked(await rig.discord.press(progress, "Stop")) == turns.STOPPED
    assert window.calls == [(CANCEL, chat.id)]
    assert other.is_running and not chat.is_running
    await rig.post(thread, "was stopped")
    await rig.discord.until(lambda: not progress.buttons)


@pytest.mark.slow
async def test_stop_works_in_the_thread_or_by_name_and_leaves_an_idle_chat_alone(rig, window):
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    other, _, _ = await running_chat(rig, "Add search")
    assert await said(rig, rig.discord.channel, "stop") == naming.NOT_IN_A_THREAD
    assert await said(rig, thread, "stop") == turns.STOPPED
    assert await said(rig, thread, "stop") == turns.NOT_RUNNING
    assert await said(rig, rig.discord.channel, "stop", chat="search") == turns.STOPPED
    assert window.calls == [(CANCEL, chat.id), (CANCEL, other.id)]


@pytest.mark.slow
async def test_a_late_stop_does_not_end_the_next_turn(rig, window):
    await start(rig)
    chat, _, progress = await running_chat(rig)
    rig.discord.faults.fail(*EDITS, times=10_000)
    chat.finish()
    chat.prompt("Next")
    assert checked(await rig.discord.press(progress, "Stop")) == turns.TURN_OVER
    assert window.calls == []


@pytest.mark.slow
async def test_a_second_stop_does_nothing_while_the_disk_lags_even_after_a_restart(rig, window):
    window.commands[CANCEL] = lambda chat_id: None
    await start(rig)
    chat, thread, progress = await running_chat(rig)
    await rig.discord.press(progress, "Stop", wait=False)
    await rig.discord.until(lambda: window.calls)
    assert checked(await rig.discord.press(progress, "Stop")) == turns.STOP_SENT
    await restart(rig)
    assert await said(rig, thread, "stop") == turns.STOP_SENT
    assert window.calls == [(CANCEL, chat.id)]


@pytest.mark.slow
async def test_a_stop_that_cursor_ignores_is_not_called_done_and_can_be_tried_again(rig, window):
    rig.wait(gap_wait=0.5)
    window.commands[CANCEL] = lambda chat_id: None
    await start(rig)
    _, thread, _ = await running_chat(rig)
    assert await said(rig, thread, "stop") == turns.STILL_RUNNING
    window.commands[CANCEL] = lambda chat_id: rig.cursor.chats[chat_id].finish()
    assert await said(rig, thread, "stop") == turns.ENDED_ANYWAY


@pytest.mark.parametrize("layout", ["C", "F"])
async def test_approve_and_reject_each_settle_the_command_that_was_shown(rig, window):
    await start(rig)
    chat, thread, ask = await waiting_chat(rig, f"deploy --token {TOKEN}")
    assert checked(await rig.discord.press(ask, "Approve")) == "✅ Approved `deploy --token [REDACTED]`"
    await rig.discord.until(lambda: ask.text.startswith("✅ **Approved**\n```\ndeploy --token [REDACTED]"))
    assert "Approve" not in ask.buttons
    chat.ask_approval("git push --force")
    second = await with_button(rig, thread, "Reject", "git push --force")
    assert checked(await rig.discord.press(second, "Reject")) == "🚫 Rejected `git push --force`"
    assert window.calls == [(ACCEPT, chat.id), (REJECT, chat.id)]


@pytest.mark.slow
async def test_a_late_press_does_not_approve_the_next_command(rig, window):
    await start(rig)
    chat, _, ask = await waiting_chat(rig)
    rig.discord.faults.fail(*EDITS, times=10_000)
    chat.approve()
    chat.ask_approval("rm -r src")
    for label in ("Approve", "Reject"):
        assert checked(await rig.discord.press(ask, label)) == turns.NOT_WAITING
    assert window.calls == []


async def has_run(rig, chat_id, command):
    await Hooks().fire("afterShellExecution", {"conversation_id": chat_id, "command": command, "output": ""})
    await rig.polls(0)


@pytest.mark.slow
async def test_a_press_does_nothing_once_a_hook_says_that_the_command_ran_though_the_disk_lags(rig, window):
    install_hooks()
    await start(rig)
    chat, _, ask = await waiting_chat(rig, "rm -r build")
    await has_run(rig, chat.id, "rm -r build")
    for label in ("Approve", "Reject"):
        assert checked(await rig.discord.press(ask, label)) == turns.MOVED_ON
    assert window.calls == []


@pytest.mark.slow
async def test_an_earlier_run_another_command_or_another_chats_does_not_hold_up_a_press(rig, window):
    use_tool_hooks(rig)
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    await has_run(rig, chat.id, "make")
    chat.ask_approval("make")
    await has_run(rig, chat.id, "ls")
    await has_run(rig, "another-chat", "make")
    assert checked(await rig.discord.press(await with_button(rig, thread, "Approve"), "Approve")).startswith("✅")


def write_unlisted(rig, chat, seconds_ago=0):
    """A bubble's row, with the chat's list and its earlier bubbles left as they were last saved."""
    row = rows.bubble(f"unlisted-{seconds_ago}", rows.ASSISTANT, rig.cursor.now_ms() - seconds_ago * 1000)
    chat.put_raw(row["bubbleId"], row)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.slow
async def test_a_press_does_nothing_once_the_agent_has_written_more_than_cursor_has_listed(rig, window):
    await start(rig)
    chat, _, ask = await waiting_chat(rig)
    write_unlisted(rig, chat)
    for label in ("Approve", "Reject"):
        assert checked(await rig.discord.press(ask, label)) == turns.MOVED_ON
    assert window.calls == []


@pytest.mark.slow
async def test_an_orphan_from_before_the_call_or_another_chats_bubble_does_not_hold_up_a_press(rig, window):
    await start(rig)
    other, _, _ = await running_chat(rig, "Add search")
    chat, _, ask = await waiting_chat(rig)
    write_unlisted(rig, chat, seconds_ago=25)
    write_unlisted(rig, other)
    assert checked(await rig.discord.press(ask, "Approve")) == "✅ Approved `rm -r build`"


@pytest.mark.parametrize(("label", "answer"), [("Approve", turns.NOT_WAITING), ("Stop", turns.TURN_OVER)])
@pytest.mark.slow
async def test_what_happens_while_a_slow_window_is_looked_for_is_seen_before_acting(rig, window, label, answer):
    del window.commands[CREATE]  # a window that lacks a command lists them again each time that it is looked for
    await start(rig)
    chat, thread, _ = await waiting_chat(rig)
    post = await with_button(rig, thread, label)
    execute = window._execute

    async def move_on_first(command, arguments):
        if command == "getCommands" and len(chat.prompts) == 1:
            chat.reject()
            chat.prompt("Next")
            chat.ask_approval("rm -r src")
        return await execute(command, arguments)

    window._execute = move_on_first
    assert checked(await rig.discord.press(post, label)) == answer
    assert window.calls == []


@pytest.mark.slow
async def test_a_press_reads_cursor_afresh_and_does_not_rely_on_the_poller(rig, window):
    await start(rig)
    chat, _, ask = await waiting_chat(rig)
    frozen = (
        "import asyncio, bridge.daemon.agents.editor.source as p\np.Poller._sleep = lambda *_: asyncio.Event().wait()"
    )
    await rig.stop(kill=True)
    await rig.start(prelude=frozen)
    rig.discord.faults.fail(*EDITS, times=10_000)
    chat.approve()
    chat.ask_approval("rm -r src")
    assert checked(await rig.discord.press(ask, "Approve")) == turns.NOT_WAITING
    assert window.calls == []


@pytest.mark.slow
async def test_a_command_that_changes_under_the_same_call_cannot_be_approved(rig, window):
    await start(rig)
    chat, thread, ask = await waiting_chat(rig, "rm -r build")
    edits = rig.discord.faults.fail(*EDITS, times=10_000)
    bubble_id = chat.order[-1]["bubbleId"]
    call = chat.bubble(bubble_id)["toolFormerData"]
    chat.update(bubble_id, toolFormerData=json.loads(json.dumps(call).replace("rm -r build", "rm -r src")))
    assert checked(await rig.discord.press(ask, "Approve")) == turns.NOT_WAITING
    assert window.calls == []
    edits.end()
    assert (await rig.post(thread, "```\nrm -r src")).buttons == ["Continue"]


@pytest.mark.slow
async def test_of_simultaneous_presses_one_acts(rig, window):
    await start(rig)
    _, _, ask = await waiting_chat(rig)
    presses = await asyncio.gather(*(rig.discord.press(ask, label) for label in ("Approve", "Reject", "Approve")))
    assert [checked(press) for press in presses].count(turns.ANSWERED) == 2
    assert len(window.calls) == 1


@pytest.mark.slow
async def test_a_second_press_does_nothing_after_a_crash_while_the_disk_lags(rig, window):
    window.commands[ACCEPT] = lambda chat_id: rig.process.kill()
    await start(rig)
    chat, _, ask = await waiting_chat(rig)
    await rig.discord.press(ask, "Approve", wait=False)
    await rig.discord.until(lambda: window.calls)
    await restart(rig)
    for label in ("Approve", "Reject"):
        assert checked(await rig.discord.press(ask, label)) == turns.ANSWERED
    assert window.calls == [(ACCEPT, chat.id)]


@pytest.mark.slow
async def test_buttons_survive_a_restart(rig, window):
    await start(rig)
    _, thread, ask = await waiting_chat(rig)
    await restart(rig)
    assert checked(await rig.discord.press(ask, "Approve")) == "✅ Approved `rm -r build`"
    assert checked(await rig.discord.press(await with_button(rig, thread, "Stop"), "Stop")) == turns.STOPPED


@pytest.mark.slow
async def test_approve_does_nothing_once_stop_was_pressed_though_the_disk_lags(rig, window):
    window.commands[CANCEL] = lambda chat_id: None
    await start(rig)
    chat, thread, ask = await waiting_chat(rig)
    await rig.discord.command(thread, "stop", wait=False)
    await rig.discord.until(lambda: window.calls)
    assert checked(await rig.discord.press(ask, "Approve")) == turns.NOT_WAITING
    assert window.calls == [(CANCEL, chat.id)]


@pytest.mark.slow
async def test_an_approval_that_does_not_show_on_disk_is_not_called_done(rig, window):
    rig.wait(gap_wait=0.5)
    window.commands[ACCEPT] = lambda chat_id: None
    await start(rig)
    _, _, ask = await waiting_chat(rig)
    assert checked(await rig.discord.press(ask, "Approve")) == turns.STILL_WAITING
    assert (await rig.post(ask.channel, turns.STILL_WAITING)).pinged
    await rig.discord.until(lambda: ask.text.startswith("❓ **Approve** was pressed") and not ask.buttons)
    assert not any("✅" in text for text in ask.channel.texts)


@pytest.mark.slow
async def test_it_says_so_when_the_desk_decided_otherwise_first(rig, window):
    window.commands[ACCEPT] = lambda chat_id: rig.cursor.chats[chat_id].reject()
    await start(rig)
    _, _, ask = await waiting_chat(rig)
    told = checked(await rig.discord.press(ask, "Approve"))
    assert told == turns.OVERTAKEN.format(command="`rm -r build`", state="rejected")


@pytest.mark.slow
async def test_two_waiting_commands_need_the_desk(rig, window):
    await start(rig)
    chat, thread, _ = await waiting_chat(rig)
    chat.ask_approval("ls")
    assert (await rig.post(thread, "```\nls")).buttons == ["Continue"]
    assert window.calls == []


@pytest.mark.slow
async def test_once_the_window_has_closed_a_press_does_nothing_and_is_not_used_up(rig):
    async with node_window(SHOP):
        await start(rig)
        _, thread, ask = await waiting_chat(rig)
    for label in ("Approve", "Approve", "Reject"):
        assert checked(await rig.discord.press(ask, label)) == f"Nothing was done. {NO_COMPANION}"
    assert await said(rig, thread, "stop") == f"Nothing was done. {NO_COMPANION} {NO_STEERING}"


@pytest.mark.slow
async def test_a_command_that_this_cursor_lacks_is_named(rig, window):
    del window.commands[REJECT]
    await start(rig)
    _, _, ask = await waiting_chat(rig)
    assert f"lacks the command `{REJECT}`" in checked(await rig.discord.press(ask, "Reject"))
    assert checked(await rig.discord.press(ask, "Approve")).startswith("✅")


@pytest.mark.slow
async def test_a_press_that_discord_says_has_expired_does_not_act(rig, window):
    await start(rig)
    _, _, ask = await waiting_chat(rig)
    rig.discord.faults.fail("POST", "/interactions/**", status=404, code=10062)
    await rig.discord.press(ask, "Approve", wait=False)
    await rig.discord.until(lambda: "had expired" in rig.log)
    assert window.calls == []


def all_of(thread):
    return "\n".join([*thread.texts, *(file.data.decode() for post in thread.posts for file in post.attachments)])


@pytest.mark.slow
async def test_a_long_command_is_shown_whole_and_cannot_be_approved_where_it_is_not(rig, window):
    await start(rig)
    steps = [f"step-{number} --flag" for number in range(900)]
    chat, thread, _ = await waiting_chat(rig, " &&\n".join(steps))
    assert all(step in all_of(thread) for step in steps)

    chat.approve()
    rig.discord.remove_permission(Permission.ATTACH_FILES)
    chat.ask_approval(" &&\n".join(reversed(steps)))
    assert "Approve" not in (await rig.post(thread, "lacks Attach Files")).buttons


async def test_a_question_is_shown_in_full_and_answered_by_a_typed_reply(rig):
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    prompt = " ".join(f"consideration{number}" for number in range(150))
    options = [f"Option {number}: {'detail ' * 20}end{number}" for number in range(12)]
    chat.ask_question(prompt, options, title="Which database?", allow_multiple=True)
    await rig.post(thread, "Answer by writing here")
    assert all(piece in all_of(thread) for piece in ["Which database?", "choose any", *prompt.split(), *options])
    reply = rig.discord.say(thread, "Option 3")
    await rig.reaction(reply, "✅")
    assert chat.prompts[-1] == "Option 3"


@pytest.mark.parametrize("count", [120, 2000])
@pytest.mark.first_case_quick
async def test_a_plan_is_shown_in_full_and_answered_by_a_typed_reply(rig, window, count):
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    steps = [f"{number}. Do the thing numbered {number}" for number in range(1, count)]
    chat.plan("\n".join(steps))
    chat.finish()
    await rig.discord.until(lambda: "Answer by writing here" in all_of(thread))
    assert all(step in all_of(thread) for step in steps)
    assert await said(rig, thread, "stop") == turns.NOT_RUNNING
    await rig.reaction(rig.discord.say(thread, "Build it"), "✅")
    assert chat.prompts[-1] == "Build it"


async def test_a_question_that_no_route_can_answer_needs_the_desk(rig):
    rig.config["delivery"]["routes"] = ["hook"]
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    chat.ask_question("Which?", ["A", "B"])
    assert "needs the desk" in (await rig.post(thread, "has a question")).text


@pytest.mark.slow
async def test_characters_that_would_disguise_a_command_are_spelled_out(rig, window):
    await start(rig)
    _, _, ask = await waiting_chat(rig, "echo \u202eok\u200b\rrm 日本語\n\tls")
    assert "echo <U+202E>ok<U+200B><U+000D>rm 日本語\n\tls" in ask.text


@pytest.mark.slow
async def test_a_command_of_which_redaction_hides_more_than_a_secret_can_only_be_rejected(rig, window):
    use_tool_hooks(rig)
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    chat.ask_approval("API_KEY=abc123def456;rm -rf build")
    ask = await with_button(rig, thread, "Reject")
    assert ask.buttons == ["Reject", "Continue"] and "[REDACTED] -rf build" in ask.text and HIDES_CODE in ask.text
    assert checked(await rig.discord.press(ask, "Reject")).startswith("🚫 Rejected")


@pytest.mark.slow
async def test_an_approval_that_is_not_the_shells_names_its_tool(rig, window):
    use_tool_hooks(rig)
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    chat.ask_about("delete_file", {"relativeWorkspacePath": "notes.md"})
    ask = await with_button(rig, thread, "Approve")
    assert "needs your approval for `delete_file`\n```\nnotes.md\n```" in ask.text
