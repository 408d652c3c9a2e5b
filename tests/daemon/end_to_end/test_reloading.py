"""The config, and the program itself, change under a running daemon."""

import asyncio
import json

import pytest

from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.demo.cursor import Hooks
from tests.daemon.reading import apply_edit, has_problem, is_well


async def test_a_newly_excluded_project_is_no_longer_posted_and_a_removed_user_no_longer_heard(rig):
    stranger = rig.discord.stranger_id
    rig.config["discord"]["allowed_user_ids"].append(stranger)
    rig.wait(route_retry=60)  # so that the edit interrupts no attempt
    await rig.start()
    secret, secret_thread = await rig.idle_chat("Merger", workspace="/code/secret")
    chat, thread = await rig.idle_chat("Fix login", workspace="/code/shop")
    rig.desktop.fault = "unknown-thread"
    queued = rig.discord.say(thread, "Queued while allowed", by=stranger)
    await rig.reaction(queued, "⏳")
    await rig.discord.until(lambda: "by desktop: unsent" in rig.log)

    rig.config["cursor"]["exclude"] = ["/code/secret"]
    rig.config["discord"]["allowed_user_ids"].remove(stranger)
    await apply_edit(rig)
    rig.desktop.fault = None
    secret.turn("Tell me", "The price is 5.")
    rig.discord.say(thread, "Written too late", by=stranger)
    await rig.reaction(rig.discord.say(thread, "From the owner"), "✅")
    await rig.polls()
    assert (chat.prompts[1:], queued.reactions) == (["From the owner"], ["❌"])
    assert "The price" not in str(secret_thread.texts)
    assert "Traceback" not in rig.log


@pytest.mark.slow
async def test_what_a_user_wrote_just_before_the_edit_that_allows_them_does_not_run(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    early = rig.discord.say(thread, "Too early", by=rig.discord.stranger_id)
    rig.config["discord"]["allowed_user_ids"].append(rig.discord.stranger_id)
    await apply_edit(rig)
    await rig.reaction(rig.discord.say(thread, "In time", by=rig.discord.stranger_id), "✅")
    assert (chat.prompts[1:], early.reactions) == (["In time"], ["❌"])


@pytest.mark.slow
async def test_posts_that_were_queued_in_an_outage_stay_back_while_their_project_is_excluded(rig):
    await rig.start()
    chat, thread = await rig.idle_chat("Merger", workspace="/code/secret")
    await rig.discord.outage()
    chat.turn("Tell me", "The price is 5.")
    rig.cursor.new_chat("/code/secret", "Layoffs").turn("Who?", "Nobody.")
    await rig.polls()
    rig.config["cursor"]["exclude"] = ["/code/secret"]
    rig.write_config()
    await rig.discord.until(lambda: "is now in use" in rig.log)
    rig.discord.rate_limits.refill("identifies")
    await rig.discord.outage(False)
    await rig.idle_chat("Fix login", workspace="/code/shop")
    assert ("The price" in str(thread.texts), rig.discord.thread("Layoffs")) == (False, None)

    rig.config["cursor"]["exclude"] = []
    await apply_edit(rig)
    await rig.post(thread, "The price")
    await rig.thread("Layoffs")


@pytest.mark.slow
async def test_a_waiting_hook_and_a_queued_reply_survive_an_edit(rig):
    rig.config["delivery"]["routes"] = ["hook"]
    rig.allow_for_slow_hooks()
    install_hooks()
    await rig.start()
    (waiting, waiting_thread), (busy, busy_thread) = await asyncio.gather(*map(rig.idle_chat, ("Waits", "Works")))
    async with Hooks() as hooks:
        for chat in (waiting, busy):
            await hooks.prompt(chat, "Go on")
            chat.say("Going on.")
        ending = hooks.finish(waiting)
        await rig.post(waiting_thread, "should get through")
        queued = rig.discord.say(busy_thread, "Queued before")
        await rig.reaction(queued, "⏳")

        rig.config["sync"]["verbosity"] = "full"
        await apply_edit(rig)
        rig.discord.say(waiting_thread, "Written after")
        assert (await ending, await hooks.finish(busy)) == ("Written after", "Queued before")
        await rig.reaction(queued, "✅")


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("exclude", "exculde", "did you mean `exclude`"),
        ("channel_id = ", "channel_id = 12345 # ", "find channel 12345"),
        ("token = ", 'token = "not.the.token" # ', "refused the bot token"),
    ],
    ids=["a typo", "a channel that Discord lacks", "a token that it refuses"],
)
@pytest.mark.slow
async def test_a_broken_edit_keeps_the_old_config_and_is_reported_until_it_is_mended(rig, old, new, fault):
    rig.config["cursor"]["exclude"] = ["/code/secret"]
    rig.discord.rate_limits.enabled = False  # or each new login waits five seconds
    await rig.start()
    rig.config_path.write_text(rig.config_path.read_text().replace(old, new))
    await has_problem(rig, "earlier settings still apply")
    await rig.post(rig.discord.channel, fault)
    rig.cursor.new_chat("/code/secret", "Merger").turn("Tell me", "The price is 5.")
    await rig.idle_chat("Fix login", workspace="/code/shop")
    assert not rig.discord.thread("Merger")
    rig.write_config()
    await is_well(rig)


@pytest.mark.slow
async def test_an_upgrade_under_the_daemon_is_reported(rig):
    (rig.home / "package").mkdir()
    await rig.start(prelude=f"import bridge.daemon.housekeeping as m; m.PACKAGE = {json.dumps(f'{rig.home}/package')}")
    assert (await rig.status())["problems"] == []
    (rig.home / "package" / "new.py").touch()
    await has_problem(rig, "was updated or removed while it ran")


@pytest.mark.slow
async def test_the_thread_of_a_chat_that_has_since_been_excluded_keeps_its_old_name(rig):
    await rig.start()
    chat, thread = await rig.idle_chat("Old", workspace="/home/dev/payroll")
    await rig.stop()
    rig.config["cursor"]["exclude"] = ["/home/dev/payroll"]
    await rig.start()
    chat.rename("Salaries of 2027")
    await rig.idle_chat("Open")
    await rig.polls()
    assert thread.name == "Old"


@pytest.mark.slow
async def test_an_edit_amid_a_burst_of_posts_fails_no_request_and_loses_no_post(rig):
    rig.discord.rules.latency = 0.02
    await rig.start()
    chat, thread = await rig.idle_chat()
    for edit in range(3):
        for number in range(15):
            chat.turn(f"Ask {edit}.{number}!", f"Answer {edit}.{number}! " + "word " * 300)
        await rig.post(thread, f"Answer {edit}.0!")
        rig.config["cursor"]["exclude"] = [f"/code/other-{edit}"]
        await apply_edit(rig)
    await rig.post(thread, "Answer 2.14!")
    said = "".join(thread.texts)
    assert {said.count(f"Ask {edit}.{number}!") for edit in range(3) for number in range(15)} == {1}
    assert "failed, and will be retried" not in rig.log
