"""Old replies and posts are forgotten, and nothing that is still needed."""

import sqlite3
import time
from contextlib import closing

import pytest

from bridge.daemon.agents.editor.turns import ENDING_KEPT_SECONDS, WORDS_KEPT_SECONDS, HookHistory, RecentHooks
from bridge.daemon.protocols import HookEvent
from tests.daemon.reading import DAY, button, said, store_path


def stored(rig, sql):
    with closing(sqlite3.connect(store_path(rig))) as store:
        return [value for (value,) in store.execute(sql)]


@pytest.mark.parametrize("is_taken_back", [False, True])
@pytest.mark.slow
async def test_a_month_later_only_the_last_turns_and_open_replies_are_kept_and_nothing_is_posted_again(
    rig, is_taken_back
):
    rig.discord.rate_limits.enabled = False
    rig.wait(route_retry=600)  # a stop during a try would make the waiting reply unconfirmed
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "Question 0"), "✅")
    chat.say("Answer 0")
    chat.finish()
    prompts = []
    for number in range(1, 5):
        prompts.append(chat.prompt(f"Question {number}"))
        last = chat.say(f"Answer {number}")
        chat.finish()
        await rig.post(thread, f"finished: Answer {number}")
    rig.desktop.fault = "unknown-thread"
    waiting = rig.discord.say(thread, "Still waiting")
    await button(rig, thread, "Discard")
    await rig.stop()
    before = stored(rig, "SELECT item FROM posts")

    await rig.start()
    await rig.polls()
    assert stored(rig, "SELECT item FROM posts") == before and len(stored(rig, "SELECT id FROM replies")) == 2
    await rig.stop()

    await rig.start(prelude=f"import bridge.daemon.store.store as m; m.KEEP_SECONDS = -{DAY}")
    await rig.discord.until(lambda: len(stored(rig, "SELECT item FROM posts")) < len(before))
    assert stored(rig, "SELECT id FROM replies") == [waiting.id]
    for table, column in [("posts", "item"), ("items", "key")]:
        assert len(stored(rig, f"SELECT 1 FROM {table} WHERE {column} GLOB 'prose:*'")) == 2
    chat.rewrite(last, "Answer 4, mended")
    await rig.post(thread, "mended")
    if is_taken_back:
        with rig.cursor.batch():
            chat.rewind(prompts[1], "Never mind")
            chat.take_back()
        await rig.post(thread, "rewound")
        await rig.polls()
        chat.prompt("Question 2, anew")
    else:
        chat.rewind(prompts[1], "Question 2, anew")
    chat.say("Answer 2, anew")
    await rig.post(thread, "Answer 2, anew")
    assert said(thread, "Answer") == [
        *(f"Answer {number}" for number in range(4)),
        "Answer 4, mended",
        "Answer 2, anew",
    ]
    assert len(said(thread, "⏪")) == 1 and any("> Question 2, anew" in text for text in thread.texts)


def test_what_hooks_told_loses_its_words_and_is_then_forgotten():
    news, now = HookHistory(), time.time()
    prompt = HookEvent("chat", "prompt", now, "A long prompt")
    news.record(prompt)
    news.forget_old(now + 60)
    assert news["chat"] == RecentHooks(prompt, prompt)
    news.forget_old(now + WORDS_KEPT_SECONDS + 1)
    assert news["chat"] == RecentHooks(HookEvent("chat", "prompt", now))
    news.forget_old(now + ENDING_KEPT_SECONDS + 1)
    assert news["chat"] == RecentHooks()
