"""When a thread opens, closes and is renamed, as docs/guide.md tells it, with the daemon as a subprocess."""

import time

import pytest

from bridge.demo.discord.model import Permission
from tests.daemon.reading import DAY, binding_of, chat_threads, closed_by, on_both_layouts, pings, said, shows_no_work


@pytest.mark.parametrize("layout", ["C", "D", "E", "F"])
@pytest.mark.first_case_quick
async def test_unnamed_chats_are_pending_until_the_name_arrives(rig):
    rig.wait(name_wait=100)
    await rig.start()
    chats = [rig.cursor.new_chat() for _ in range(3)]
    for number, chat in enumerate(chats):
        chat.prompt(f"Question {number}")
        chat.say(f"Answer {number}")

    async def all_pending():
        return (await rig.status())["pendingChats"] == 3

    await rig.discord.until(all_pending)
    assert not rig.discord.threads

    chats[1].rename("The second")
    thread = await rig.thread("The second")
    await rig.post(thread, "Answer 1")
    assert "Question 1" in thread.texts[0]
    assert len(rig.discord.threads) == 1
    assert rig.discord.owner_id in thread.members
    assert "shop" in thread.starter.content and chats[1].id in thread.starter.content


@on_both_layouts
@pytest.mark.slow
async def test_nameless_chat_is_titled_from_its_prompt_and_follows_renames_until_the_user_renames(rig):
    rig.wait(name_wait=0.3)
    await rig.start()
    chat = rig.cursor.new_chat()
    chat.prompt("Why is\nthe build red?")
    thread = await rig.thread("Why is the build red?")
    chat.rename("Red build")
    await rig.discord.until(lambda: thread.name == "Red build")

    rig.discord.rename_thread(thread, "Mine")
    await rig.discord.until(lambda: binding_of(rig, chat)["name"] == "Mine")
    chat.rename("Green build")
    await rig.discord.until(lambda: binding_of(rig, chat)["title"] == "Green build")
    await rig.polls()
    assert thread.name == "Mine"


@pytest.mark.slow
async def test_rename_limit_does_not_hold_up_posts(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    for name in ("Two", "Three"):
        chat.rename(name)
        await rig.thread(name)
    chat.rename("Four")
    await rig.discord.until(lambda: any(request.status == 429 for request in rig.discord.requests))
    chat.turn("More", "Still talking")
    await rig.post(thread, "Still talking")
    assert thread.name == "Three"


@on_both_layouts
@pytest.mark.slow
async def test_drafts_empty_chats_subagents_and_excluded_projects_get_no_thread(rig):
    rig.config["cursor"]["exclude"] = ["/home/dev/secret*"]
    rig.wait(name_wait=0.1)
    await rig.start()
    rig.cursor.new_chat(name="Empty")
    rig.cursor.new_chat(name="Draft", draft=True).set_draft("unsent")
    rig.cursor.new_chat("/home/dev/secret", "Excluded").turn("Hi", "Hello")
    rig.cursor.new_chat(None, "Of no known project").turn("Hi", "Hello")
    chat, _ = await rig.idle_chat("Parent")
    chat.subagent("Count", "Count the words").say("Eleven")
    await rig.polls(5)
    assert [thread.name for thread in rig.discord.threads.values()] == ["Parent"]


@on_both_layouts
@pytest.mark.slow
async def test_old_chats_get_a_thread_only_when_running_or_prompted_and_then_three_silent_turns(rig):
    with rig.cursor.back_at(time.time() - DAY):
        old, untouched, crashed = (rig.cursor.new_chat(name=name) for name in ("Old", "Untouched", "Crashed"))
        for number in range(5):
            old.turn(f"Question {number}", f"Answer {number}")
        untouched.turn("Hi", "Hello")
        crashed.prompt("Never finished")
    rig.cursor.new_chat(name="Running").prompt("Go on")
    await rig.start()
    await rig.thread("Running")
    untouched.focus()
    untouched.set_draft("thinking about it")
    await rig.polls()
    assert len(rig.discord.threads) == 1

    old.prompt("Question 5")
    old.say("Answer 5")
    thread = await rig.thread("Old")
    await rig.post(thread, "Answer 5")
    assert said(thread, "Answer") == ["Answer 3", "Answer 4", "Answer 5"]
    assert all(post.silent for post in thread.posts)


@on_both_layouts
async def test_archiving_in_cursor_finishes_posting_then_archives_and_clearing_it_reopens(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.turn("One more thing", "Last words")
    chat.archive()
    await rig.discord.until(lambda: thread.archived)
    assert said(thread, "Last words")
    await rig.polls()
    chat.unarchive()
    await rig.discord.until(lambda: not thread.archived)
    await rig.polls()
    assert thread.archive_changes == 2


@on_both_layouts
@pytest.mark.parametrize("how", ["reopens", "posts", "new turn"])
@pytest.mark.first_case_quick
async def test_closed_thread_stays_closed_while_agent_keeps_talking_then_catches_up(rig, how):
    rig.config["sync"]["archive_check_every"] = 1
    await rig.start()
    chat, thread = await rig.idle_chat()
    await shows_no_work(rig, thread)
    chat.prompt("Carry on")
    await rig.post(thread, "Working")
    rig.discord.close_thread(thread)
    await closed_by(rig, chat, "user")
    chat.say("Unseen 1")
    chat.say("Unseen 2")
    chat.finish()
    await rig.polls(5)
    assert thread.archived and not said(thread, "Unseen")

    if how == "reopens":
        rig.discord.reopen_thread(thread)
    elif how == "posts":
        rig.discord.say(thread, "How is it going?")
    else:
        chat.prompt("Back at the desk")
    await rig.post(thread, "Unseen 2")
    assert said(thread, "Unseen") == ["Unseen 1", "Unseen 2"]
    assert thread.archive_changes == 2


@on_both_layouts
@pytest.mark.parametrize("event", [True, False])
@pytest.mark.slow
async def test_check_reopens_what_discord_archived_for_recent_chats_only(rig, event):
    rig.config["sync"] |= {"archive_check_every": 3, "keep_active_count": 1, "keep_active_hours": 0}
    rig.discord.rules.idle_archive = 1000 * DAY
    await rig.start()
    older, older_thread = await rig.idle_chat("Older")
    _, newer_thread = await rig.idle_chat("Newer")
    rig.discord.clock.advance(3 * DAY)
    for thread in (older_thread, newer_thread):
        rig.discord.auto_archive(thread, event=event)
    await rig.discord.until(lambda: not newer_thread.archived)
    await closed_by(rig, older, "discord")
    await rig.polls(7)
    assert older_thread.archived and newer_thread.archive_changes == 2

    older.say("A late word")
    await rig.post(older_thread, "A late word")


@pytest.mark.slow
async def test_check_reopens_any_chat_updated_lately(rig):
    rig.config["sync"] |= {"archive_check_every": 3, "keep_active_count": 0}
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.discord.clock.advance(3 * DAY + 60)
    assert thread.archived
    await rig.discord.until(lambda: not thread.archived)


@pytest.mark.parametrize(("has_audit_log", "closer"), [(True, "user"), (False, "discord")])
@pytest.mark.slow
async def test_audit_log_tells_who_closed_a_long_idle_thread(rig, has_audit_log, closer):
    rig.config["sync"]["archive_check_every"] = 1000
    rig.discord.rules.idle_archive = 1000 * DAY
    if not has_audit_log:
        rig.discord.remove_permission(Permission.VIEW_AUDIT_LOG)
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.clock.advance(4 * DAY)
    rig.discord.close_thread(thread)
    await closed_by(rig, chat, closer)


@on_both_layouts
@pytest.mark.slow
async def test_thread_closed_while_the_daemon_was_down_is_not_posted_to(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Carry on")
    await rig.post(thread, "Working")
    await rig.stop()
    rig.discord.close_thread(thread)
    chat.say("Unseen")
    await rig.start()
    await closed_by(rig, chat, "user")
    await rig.polls()
    assert thread.archived and "Unseen" not in thread.texts


@pytest.mark.slow
async def test_new_turn_reopens_a_thread_closed_before_it_though_the_daemon_saw_neither(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    rig.discord.close_thread(thread)
    with rig.cursor.back_at(time.time() + 0.01, step=0):
        chat.turn("Back at the desk", "Seen")
    await rig.start()
    await rig.post(thread, "Seen")


@on_both_layouts
@pytest.mark.slow
async def test_chat_missing_from_the_list_is_left_alone_and_a_deleted_one_gets_a_note(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.cursor.new_chat(name="Another").focus()
    chat.unlist()
    await rig.polls(5)
    assert not thread.archived

    chat.delete()
    await rig.discord.until(lambda: thread.archived)
    assert "deleted in Cursor" in thread.texts[-1]

    reply = rig.discord.say(thread, "Anyone there?")
    await rig.reaction(reply, "❌")
    assert not rig.desktop.sent


@on_both_layouts
async def test_deleted_thread_comes_back_only_at_the_next_prompt(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.delete_thread(thread)
    await rig.discord.until(lambda: binding_of(rig, chat)["is_unbound"])
    chat.say("An afterthought")
    await rig.polls()
    assert not rig.discord.threads

    chat.turn("Again", "Here again")
    new = await rig.thread("Fix login")
    await rig.post(new, "Here again")
    assert new.id != thread.id and len(rig.discord.threads) == 1


@pytest.mark.slow
async def test_prompt_after_a_deletion_that_went_unseen_gets_a_new_thread(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    rig.discord.delete_thread(thread)
    chat.turn("Again", "Here again")
    rig.discord.gateway.refuse(3)
    await rig.start()
    await rig.post(await rig.thread("Fix login"), "Here again")


@pytest.mark.parametrize("layout", ["C"])
async def test_chat_waits_for_its_workspace_when_that_picks_the_channel(rig):
    channel = rig.discord.add_channel("blog")
    rig.config["projects"] = [{"path": "/home/dev/blog", "channel_id": channel.id}]
    rig.wait(name_wait=0)
    await rig.start()
    with rig.cursor.lagging_list():
        rig.cursor.new_chat("/home/dev/blog", "New post").turn("Hi", "Hello")
        await rig.polls()
    assert (await rig.thread("New post")).parent is channel


@on_both_layouts
@pytest.mark.slow
async def test_lock_outranks_a_new_turn_and_the_archive_flag(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.lock_thread(thread)
    await rig.discord.until(lambda: binding_of(rig, chat)["state"]["is_locked"])
    chat.turn("More", "Held back")
    chat.archive()
    await rig.polls(5)
    assert not said(thread, "Held back") and not thread.archived

    rig.discord.lock_thread(thread, locked=False)
    await rig.discord.until(lambda: thread.archived)
    assert said(thread, "Held back")


@on_both_layouts
async def test_project_gets_its_own_channel(rig):
    channel = rig.discord.add_channel("blog")
    rig.config["projects"] = [{"path": "/home/dev/blog", "channel_id": channel.id}]
    await rig.start()
    _, blog = await rig.idle_chat("New post", workspace="/home/dev/blog")
    _, shop = await rig.idle_chat("Checkout")
    assert (blog.parent.id, shop.parent.id) == (channel.id, rig.discord.channel_id)


async def test_forum_post_is_made_once_and_its_tag_follows_the_turn(rig):
    forum = rig.discord.add_channel("agents", forum=True, tags=["Bug", "Running", "Waiting", "Done"], require_tag=True)
    rig.config["discord"]["channel_id"] = forum.id
    rig.discord.faults.cut("POST", "/channels/*/threads", when=lambda request: "Fix login" in str(request.body))
    await rig.start()
    chat = rig.cursor.new_chat(name="Fix login")
    chat.prompt("Go")
    thread = await rig.thread("Fix login")
    await rig.discord.until(lambda: thread.tags == ["Running"])
    chat.ask_approval("make deploy")
    await rig.discord.until(lambda: thread.tags == ["Waiting"])
    chat.approve()
    chat.say("Deployed")
    chat.finish()
    await rig.discord.until(lambda: thread.tags == ["Done"])
    await rig.reaction(rig.discord.say(thread, "Thanks"), "✅")
    assert chat_threads(rig) == [thread]


SLOW_SCANS = """
import time
from pathlib import Path
from bridge.cursor.watch.reader import LiveReader
scan = LiveReader.scan
def slow(self, *arguments):
    with open(Path.home() / "scans", "a") as log:
        print("start", file=log, flush=True)
        result = scan(self, *arguments)
        time.sleep(3)
        print("end", file=log, flush=True)
    return result
LiveReader.scan = slow
"""


@pytest.mark.slow
async def test_slow_poll_causes_no_overlap_and_no_archive_flapping(rig):
    rig.config["sync"] |= {"poll_interval": 1, "archive_check_every": 1}
    await rig.start(prelude=SLOW_SCANS)
    chat = rig.cursor.new_chat(name="Fix login")
    chat.turn("Go", "Done")
    thread = await rig.thread("Fix login")
    chat.archive()
    await rig.discord.until(lambda: thread.archived)
    scans = rig.home / "scans"
    so_far = scans.read_text().count("end")
    await rig.discord.until(lambda: scans.read_text().count("end") >= so_far + 2)
    events = scans.read_text().split()
    assert events == (["start", "end"] * len(events))[: len(events)]
    assert thread.archive_changes == 1 and len(rig.discord.threads) == 1 and len(pings(thread)) <= 1
