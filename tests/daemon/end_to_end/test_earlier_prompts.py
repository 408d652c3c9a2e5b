"""Cursor's disk shows an earlier prompt than its hooks have reported. That begins no turn, and lets no hook go."""

import time

import pytest

from bridge.demo.cursor.hooks import hook_payload

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(hooked):
    hooked[0].allow_for_slow_hooks()
    return hooked[0]


@pytest.fixture
def hooks(hooked):
    return hooked[1]


def old_chat(rig):
    with rig.cursor.back_at(time.time() - 7 * 86_400):
        chat = rig.cursor.new_chat(name="Fix login")
        chat.turn("Why does it fail?", "A stale cookie.")
    return chat


async def test_an_old_chat_that_is_read_before_its_new_prompt_is_saved_takes_a_reply(rig, hooks):
    chat = old_chat(rig)
    await rig.start()
    await rig.polls()
    turn = {"generation_id": "second", "composer_mode": "agent", "prompt": "Renew it"}
    await hooks.fire("beforeSubmitPrompt", hook_payload(chat) | turn)
    await rig.polls()
    chat.prompt("Renew it")
    chat.root["latestChatGenerationUUID"] = "second"
    chat.say("Renewed.")
    thread = await rig.thread("Fix login")
    await rig.post(thread, "Renewed.")
    hooks.finish(chat)
    await rig.post(thread, "should get through until")
    await rig.reaction(rig.discord.say(thread, "Add a test"), "✅")
    assert chat.prompts[-1] == "Add a test"


async def test_a_prompt_that_is_taken_back_leaves_its_turns_hook_waiting(rig, hooks):
    chat = old_chat(rig)
    await rig.start()
    await hooks.prompt(chat, "Renew it")
    thread = await rig.thread("Fix login")
    await rig.post(thread, "Renew it")
    hooks.finish(chat, "aborted")
    await rig.post(thread, "should get through until")
    chat.take_back()
    await rig.post(thread, "rewound")
    await rig.reaction(rig.discord.say(thread, "Delete it instead"), "✅")
    assert chat.prompts[-1] == "Delete it instead"
