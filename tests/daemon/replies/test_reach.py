"""The thread offers only what can work, and says what is stuck."""

import pytest

from bridge.daemon.protocols import Approve, Reach, Send, Start
from tests.daemon.asking import working_chat
from tests.daemon.discord.using import checked, said
from tests.daemon.reading import button

NO_WAY = Reach("No way.")


def offer(rig, others=NO_WAY, **by_kind):
    async def reach(chat, kind):
        return by_kind.get(kind.__name__, others) if chat else Reach()

    rig.route.reach = reach


async def start(rig):
    await rig.start()
    await rig.discord.until(lambda: rig.discord.commands.get(rig.discord.guild_id))


async def test_send_now_is_offered_only_while_it_could_work(rig):
    offer(rig)
    await rig.start()
    _, thread = await working_chat(rig)
    rig.discord.say(thread, "Hurry")
    note = await rig.post(thread, "goes when the turn ends")
    assert not note.buttons
    offer(rig, Reach())
    assert await button(rig, thread, "Send now") is note


@pytest.mark.parametrize(
    ("wait", "cause"),
    [
        (lambda chat: chat.finish(), "this chat is out of reach"),
        (lambda chat: chat.ask_question("Which?", ["Red", "Blue"]), "question can be answered only at the desk"),
        (lambda chat: chat.ask_approval("make"), "an approval that needs the desk"),
    ],
    ids=["idle", "card", "approval"],
)
@pytest.mark.first_case_quick
async def test_the_note_under_an_undeliverable_reply_is_one_sentence_and_continue(rig, wait, cause):
    offer(rig, **{Start.__name__: Reach()})
    await start(rig)
    chat, thread = await working_chat(rig)
    wait(chat)
    await rig.discord.until(lambda: any(post.pinged for post in thread.posts[1:]))
    assert not any("Approve" in post.buttons for post in thread.posts)
    rig.discord.say(thread, "Red")
    note = await rig.post(thread, "Not sent yet")
    assert note.text.endswith(f"{cause}, but Continue takes this to a new chat.") and note.text.count(".") == 1
    assert list(note.buttons) == ["Continue", "Discard"]
    assert "No way." in await said(rig, thread, "status")


async def test_away_and_status_list_the_chats_that_are_stuck_at_a_question_or_an_approval(rig):
    offer(rig, **{Send.__name__: Reach("Not now.")})
    rig.route.opens_at_turn_end = lambda chat: True
    await start(rig)
    threads = {}
    for name, act in {"Runs": "say", "Asks": "ask_question", "Waits": "ask_approval"}.items():
        chat = rig.cursor.new_chat(name=name)
        chat.prompt("Go")
        getattr(chat, act)("the words")
        threads[name] = await rig.thread(name)
        await rig.post(threads[name], "the words")

    async def listed(command):
        text = await said(rig, rig.discord.channel, command)
        return [name for name, thread in threads.items() if f"<#{thread.id}>" in text]

    assert await listed("away") == await listed("status") == ["Asks", "Waits"]
    offer(rig, **{Send.__name__: Reach()})
    assert await listed("away") == ["Waits"]
    offer(rig, **{Send.__name__: Reach(), Approve.__name__: Reach()})
    assert await listed("away") == []


@pytest.mark.parametrize("opens_after_stop", [False, True])
@pytest.mark.first_case_quick
async def test_a_stop_that_would_end_the_reach_says_so_first(rig, opens_after_stop):
    offer(rig, Reach(), Send=Reach("Not now."))
    rig.route.opens_at_turn_end = lambda chat: True
    rig.route.opens_after_stop = lambda chat: opens_after_stop
    await start(rig)
    chat, thread = await working_chat(rig)
    asked = await rig.discord.command(thread, "stop")
    if not opens_after_stop:
        assert "you would go on in a new chat" in checked(asked) and chat.phase == "running"
        asked = await rig.discord.press(asked.answers[0], "Stop anyway")
    assert (checked(asked), chat.phase) == ("⏹️ Stopped.", "stopped")


async def test_a_reply_from_before_a_stop_is_held_even_if_the_bridge_hears_of_both_late(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    await rig.stop()
    rig.discord.say(thread, "and then deploy")
    rig.clock.ahead += 5
    chat.say("Half done")
    chat.stop()
    await rig.start()
    await button(rig, thread, "Send anyway")
    assert not rig.route.sent


async def test_a_request_gains_its_buttons_once_it_can_be_approved(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.route.offer = Reach("The agent has another call under way.")
    chat.prompt("Deploy")
    chat.ask_approval("make deploy")
    request = await rig.post(thread, "another call under way")
    await rig.polls()
    assert "Approve" not in request.buttons
    rig.route.offer = Reach()
    await rig.discord.until(lambda: request.buttons == ["Approve", "Reject"] and "the desk" not in request.text)
    assert [post for post in thread.posts if post.pinged][1:] == [request]
