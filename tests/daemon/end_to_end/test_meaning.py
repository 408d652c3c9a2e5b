"""What a reply means where only Cursor's disk, hooks or Desktop Bridge can tell. tests/daemon/replies has the rest."""

import asyncio

import pytest

from bridge.daemon.agents.editor.hooks import hook
from tests.daemon.asking import DROP, ask, held, working_chat
from tests.daemon.reading import button, store_path

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("form", ["card", "plan", "prose"])
async def test_each_way_that_the_editor_asks_holds_an_earlier_reply_and_takes_a_later_one(rig, form):
    await rig.start()
    chat, thread = await working_chat(rig)
    early = rig.discord.say(thread, "yes, and add tests")
    await button(rig, thread, "Send now")
    ask(chat, form, DROP)
    await rig.discord.press(await held(rig, thread, early, DROP), "Discard")
    await rig.discord.until(lambda: any(post.pinged and not (post.system or post.reference) for post in thread.posts))
    await rig.reaction(rig.discord.say(thread, "no"), "✅")
    assert chat.prompts[1:] == ["no"]


async def test_doubt_gives_the_routes_own_reason_and_repeats_no_words(rig):
    rig.wait(receipt_wait=1)
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.desktop.fault = "disconnect"
    reply = rig.discord.say(thread, "Drop users")
    note = await button(rig, thread, "Retry")
    assert "the connection broke" in note.content
    rig.discord.edit(reply, "Keep users")
    await rig.discord.until(lambda: "as you have edited it" in note.content)
    rig.discord.delete(reply)
    await rig.post(thread, "the agent may have got it")
    assert not any("Drop users" in str(request.body) for request in rig.discord.requests)


@pytest.mark.parametrize(
    ("events", "reaction", "told"),
    [
        (["aborted"], "❓", "that turn was stopped"),
        (["error"], "❓", "that turn failed"),
        ([], "❓", "has not shown up"),
        (["thought", "aborted"], "❓", "that turn was stopped"),
        (["answer", "aborted"], "✅", None),
    ],
)
async def test_hooks_vouch_for_a_reply_only_if_the_agent_answered_it(hooked, events, reaction, told):
    rig, hooks = hooked
    rig.wait(receipt_wait=5)
    await rig.start()
    chat, thread = await working_chat(rig)
    reply, this = rig.discord.say(thread, "Deploy"), {"conversation_id": chat.id, "loop_count": 0}
    await rig.reaction(reply, "⏳")
    chat.say("Done")
    chat.finish()
    assert await hooks.fire("stop", {**this, "status": "completed"}) == {"followup_message": "Deploy"}
    await hooks.fire("beforeSubmitPrompt", {**this, "prompt": "Deploy", "composer_mode": "agent"})
    for event in events:
        if event == "thought":  # a hook that only the user would have pointed at us
            request = this | {"hook_event_name": "afterAgentThought"}
            await asyncio.to_thread(hook.ask_socket, str(store_path(rig).parent), "hook", request, 10)
            continue
        name, fields = ("afterAgentResponse", {"text": "On it"}) if event == "answer" else ("stop", {"status": event})
        firing = asyncio.create_task(hooks.fire(name, this | fields))
        if name != "stop":  # which waits for a reply
            await firing
    await rig.reaction(reply, reaction)
    if told:
        assert told in (await button(rig, thread, "Retry")).content


async def test_yes_under_a_subagents_approval_is_held(rig):
    rig.wait(desk_wait=0)
    await rig.start()
    chat, thread = await working_chat(rig)
    helper = chat.subagent("Tidy", "Tidy the folder")
    helper.ask_approval("rm -r build")
    await rig.post(thread, "rm -r build")
    reply = rig.discord.say(thread, "yes")
    await button(rig, thread, "Send now")
    helper.reject()
    chat.say("Left alone.")
    chat.finish()
    await held(rig, thread, reply, "subagent")
