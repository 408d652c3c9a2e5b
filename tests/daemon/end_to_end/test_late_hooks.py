"""A turn's `stop` hook that lands after the next prompt, as the thread shows it."""

import asyncio

import pytest

from tests.daemon.days import begin_chat, end_turn, open_day, pass_time


@pytest.mark.parametrize(("status", "names_new_turn"), [("completed", False), ("aborted", True)])
@pytest.mark.slow
async def test_the_next_turn_is_announced_only_when_it_ends(home, status, names_new_turn):
    async with open_day(home) as (rig, hooks):
        await rig.start()
        chat, thread = await begin_chat(rig, hooks, "Fix login")
        first = chat.root["latestChatGenerationUUID"]
        await hooks.prompt(chat, "Migrate instead")
        chat.say("Migrating.")
        generation = chat.root["latestChatGenerationUUID"] if names_new_turn else first
        stop = {"conversation_id": chat.id, "generation_id": generation, "status": status, "loop_count": 0}
        late = asyncio.create_task(hooks.fire("stop", stop))
        while not (await asyncio.wait([late], timeout=1))[0]:
            pass_time(rig, 3)
        await rig.post(thread, "Migrating.")
        pass_time(rig, rig.timings.debounce)  # after which a wrong notice would be due
        await rig.polls()
        assert not any("finished" in text or "was stopped" in text for text in thread.texts)
        await end_turn(rig, hooks, chat, thread, "Migrated.")
        assert (await rig.post(thread, "finished")).pinged
