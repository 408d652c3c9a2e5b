import json
from contextlib import closing

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.base.model import Ask, Question, Todo
from bridge.cursor.watch import reader
from bridge.cursor.watch.reader import LiveReader, Scan
from bridge.demo.cursor import SECRET, ScriptedCursor
from tests.cursor.watching import Clock, Watcher, by_id, texts
from tests.needs import sample
from tests.tiers import scale_examples

DAY = 86_400


def only(*names):
    return pytest.mark.parametrize("scripted", names, indirect=True)


def old_chat(cursor, workspace="/home/dev/shop", name="Old", **options):
    with cursor.back_at(cursor.clock() - DAY):
        chat = cursor.new_chat(workspace, name, **options)
        chat.turn("why", "because")
    return chat


def test_first_scan_lists_every_chat_and_views_only_those_at_work(scripted, watcher):
    old, unlisted = old_chat(scripted), old_chat(scripted, listed=False)
    with scripted.back_at(scripted.clock() - DAY):
        running = scripted.new_chat()
        running.prompt("go")
    recent = scripted.new_chat("/home/dev/blog")
    recent.turn("hi", "hello")

    scan = watcher.scan()

    assert watcher.heads.keys() == {old.id, unlisted.id, running.id, recent.id}
    assert (watcher.heads[old.id].name, watcher.heads[old.id].workspace) == ("Old", "/home/dev/shop")
    assert {name: view.status for name, view in by_id(scan).items()} == {running.id: "running", recent.id: "completed"}
    assert SECRET not in repr(scan)


def test_idle_scan_reads_no_rows_and_has_no_news(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start(chat)
    chat.prompt("more")
    watcher.settle()
    assert watcher.scan() == Scan()


def test_old_chat_wakes_at_once_though_the_list_lags(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start()
    with scripted.lagging_list():
        chat.prompt("again")
        view = by_id(watcher.scan())[chat.id]
    assert (texts(view), view.status) == (["why", "because", "again"], "running")
    assert view.head.updated_at == pytest.approx(scripted.clock(), abs=1)


def test_window_starts_at_the_second_last_prompt_unless_asked(scripted, watcher):
    chat = scripted.new_chat()
    for number in range(5):
        chat.turn(f"q{number}", f"a{number}")
    view = by_id(watcher.scan())[chat.id]
    assert (view.start, texts(view)) == (6, ["q3", "a3", "q4", "a4"])
    assert [position for position, _ in view.prompts] == [0, 2, 4, 6, 8]
    assert watcher.reader.view(chat.id) == view
    for start, count in ((0, 10), (9, 1), (50, 0)):
        asked = watcher.reader.view(chat.id, start)
        assert (len(asked.entries), asked.fingerprint) == (count, view.fingerprint)


def test_viewing_a_chat_takes_no_news_from_the_scan(scripted, watcher):
    chat = old_chat(scripted)
    assert watcher.reader.view(chat.id).head.workspace == "/home/dev/shop"
    assert watcher.reader.view("nobody") is None
    assert [head.id for head in watcher.start().heads] == [chat.id]
    chat.prompt("new")
    assert texts(watcher.reader.view(chat.id))[-1] == "new"
    assert chat.id in by_id(watcher.scan())


def test_restart_views_only_followed_chats_that_changed_meanwhile(scripted, watcher, clock):
    same, rewritten, deleted = (old_chat(scripted) for _ in range(3))
    watcher.start(same, rewritten, deleted)
    rewritten.rewrite(rewritten.order[-1]["bubbleId"], "at length")
    deleted.delete()
    with closing(LiveReader(scripted.user_dir, clock)) as restarted:
        scan = restarted.scan(watcher.follow)
    assert {name: texts(view) for name, view in by_id(scan).items()} == {rewritten.id: ["why", "at length"]}
    assert scan.deleted == {deleted.id}
    assert deleted.id not in {head.id for head in scan.heads}


def test_hinted_and_newly_followed_chats_are_viewed_with_no_commit(scripted, watcher):
    hinted, followed = old_chat(scripted), old_chat(scripted)
    watcher.start()
    watcher.follow[followed.id] = ""
    assert by_id(watcher.scan([hinted.id, "nobody"])).keys() == {hinted.id, followed.id}


@pytest.mark.parametrize("position", [1, 150, 299])
@only("C-upsert", "F-upsert", "F-replace")
@pytest.mark.first_case_quick
def test_bubble_rewritten_in_place_anywhere_in_the_window_is_noticed(scripted, watcher, clock, position):
    chat = scripted.new_chat()
    with scripted.batch():
        ids = [chat.prompt("go"), *(chat.say(str(number)) for number in range(299))]
    watcher.start(chat)
    clock.now += reader.CACHE_SECONDS + 1  # the decoded bubbles are dropped
    watcher.scan()
    chat.rewrite(ids[position], "late")
    view = watcher.settle()[chat.id]
    assert (texts(view)[position], len(view.entries)) == ("late", 300)


def test_listed_bubble_is_none_until_it_is_written(scripted, watcher):
    chat = scripted.new_chat()
    chat.prompt("go")
    late = chat.reserve()
    assert texts(by_id(watcher.start(chat))[chat.id]) == ["go", None]
    chat.rewrite(late, "here")
    assert texts(by_id(watcher.scan())[chat.id]) == ["go", "here"]


@pytest.mark.first_case_quick
def test_sweep_finds_changes_to_quiet_chats_and_then_ends(scripted, watcher):
    with scripted.batch():
        chats = [old_chat(scripted) for _ in range(80)]
    watcher.follow = {chat.id: watcher.reader.view(chat.id).fingerprint for chat in chats[:70]}
    assert not watcher.start().views
    chats[0].rewrite(chats[0].order[-1]["bubbleId"], "changed")
    chats[70].set_draft("typing")
    views = watcher.settle()
    assert views.keys() == {chats[0].id, chats[70].id}
    assert views[chats[70].id].draft == "typing"


@pytest.mark.first_case_quick
def test_woken_scan_leaves_the_sweep_to_timed_ones(scripted, watcher):
    with scripted.batch():
        chats = [old_chat(scripted) for _ in range(80)]
    watcher.start()
    chats[0].set_draft("typing")
    watcher.scan()
    woken = watcher.reader.scan({}, is_timed=False)
    assert woken.rows_read == 0 < watcher.scan().rows_read


@only("C-upsert", "F-upsert")
def test_woken_scan_finds_a_change_in_place_beside_another_chats_new_row(scripted, watcher):
    talker, streamer = scripted.new_chat(), scripted.new_chat()
    talker.prompt("go")
    streamer.prompt("go")
    answer = streamer.say("first")
    watcher.start(talker, streamer)
    watcher.settle()
    talker.say("new")
    streamer.rewrite(answer, "second")

    woken = by_id(watcher.reader.scan(watcher.follow, is_timed=False))

    assert (texts(woken[talker.id]), texts(woken[streamer.id])) == (["go", "new"], ["go", "second"])


@only("C-upsert", "F-upsert")
def test_woken_scan_leaves_resting_chats_to_the_next_timed_one(scripted, watcher, clock):
    with scripted.batch():
        running, *resting = [scripted.new_chat() for _ in range(41)]
        for chat in resting:
            chat.turn("why", "because")
        running.prompt("go")
        answer = running.say("first")
    watcher.start(running, *resting)
    watcher.settle()
    clock.now += 10
    running.rewrite(answer, "second")
    for chat in resting:
        chat.rewrite(chat.order[-1]["bubbleId"], "late")

    woken = by_id(watcher.reader.scan(watcher.follow, is_timed=False))
    timed = by_id(watcher.scan())

    assert texts(woken.pop(running.id)) == ["go", "second"]
    assert not woken
    assert {name: texts(view) for name, view in (woken | timed).items() if name != running.id} == {
        chat.id: ["why", "late"] for chat in resting
    }


@only("C-upsert", "F-upsert")
def test_scan_makes_way_for_a_view_and_what_it_puts_off_stays_owed(scripted, watcher, clock):
    quiet, resting, running = old_chat(scripted), scripted.new_chat(), scripted.new_chat()
    resting.turn("why", "because")
    running.prompt("go")
    watcher.start(resting, running)
    clock.now += 10
    quiet.set_draft("typing")
    resting.rewrite(resting.order[-1]["bubbleId"], "late")
    running.say("first")

    watcher.reader.make_way()
    assert by_id(watcher.scan()).keys() == {running.id}
    assert by_id(watcher.scan()).keys() == {quiet.id, resting.id}


def test_rename_and_archive_are_news_at_the_next_scan(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start()
    for act, expected in ((lambda: chat.rename("New"), False), (chat.archive, True), (chat.unarchive, False)):
        act()
        assert [(head.name, head.is_archived) for head in watcher.scan().heads] == [("New", expected)]


def test_name_that_reaches_only_the_root_is_not_undone_by_the_stale_list(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start(chat)
    with scripted.lagging_list():
        chat.rename("New")
        assert watcher.settle()[chat.id].head.name == watcher.heads[chat.id].name == "New"


def test_leaving_the_list_is_no_news_but_a_tombstone_is_told_once(scripted, watcher):
    chat = old_chat(scripted)
    chat.archive()
    watcher.start(chat)
    chat.unlist()
    scan = watcher.scan()
    assert (scan.heads, scan.deleted) == ((), frozenset())
    chat.delete()
    assert watcher.scan().deleted == {chat.id}
    old_chat(scripted)
    assert not watcher.scan().deleted


@only("F-upsert")
def test_archived_flag_comes_from_the_freshest_list(scripted, watcher):
    chat = old_chat(scripted)
    entry = {"composerId": chat.id, "lastUpdatedAt": 1000, "isArchived": True}
    scripted.put("composer.composerHeaders", {"allComposers": [entry]}, "ItemTable")
    watcher.start()
    assert not watcher.heads[chat.id].is_archived
    for flag in (False, True):
        scripted.put("composer.composerHeaders", {"allComposers": [entry | {"isArchived": flag}]}, "ItemTable")
        watcher.scan()
    assert watcher.heads[chat.id].is_archived


@only("F-upsert", "F-replace")
def test_header_table_of_several_pages_is_covered(scripted, watcher, monkeypatch):
    monkeypatch.setattr("bridge.cursor.watch.catalog._TABLE_PAGE", 3)
    chats = [old_chat(scripted) for _ in range(10)]
    assert len(watcher.start().heads) == 10
    for chat in chats:
        chat.archive()
        watcher.settle()
        assert watcher.heads[chat.id].is_archived


@only("C-upsert")
@pytest.mark.slow
def test_many_workspaces_cost_few_files_and_none_is_overlooked(scripted, watcher):
    chats = [old_chat(scripted, f"/home/dev/{number}") for number in range(60)]
    scripted.close()
    before = psutil.Process().num_fds()
    watcher.start()
    assert psutil.Process().num_fds() - before <= 30
    assert len(watcher.reader.watch_dirs()) == 9

    quiet = [
        chat for chat in chats if scripted.workspace_db(chat.workspace).path.parent not in watcher.reader.watch_dirs()
    ]
    quiet[0].archive()
    for _ in range(8):
        watcher.scan()
    assert watcher.heads[quiet[0].id].is_archived

    for workspace in (quiet[1].workspace, "/home/dev/brand-new"):
        fresh = scripted.new_chat(workspace, "Fresh")
        assert by_id(watcher.scan())[fresh.id].head.workspace == workspace
        assert scripted.workspace_db(workspace).path.parent in watcher.reader.watch_dirs()


@only("F-upsert")
@pytest.mark.slow
def test_busy_scan_reads_no_more_of_a_long_turn_than_of_a_short_one(scripted, watcher):
    chat = scripted.new_chat()
    chat.prompt("go")
    watcher.start(chat)
    costs = []
    for length in (200, 2000):
        with scripted.batch():
            for _ in range(length):
                chat.say("step")
        watcher.settle()
        chat.say("one more")
        costs.append(watcher.scan().rows_read)
    assert costs[1] <= costs[0] + 5 < 200


def test_focused_chat_is_the_workspaces_last_focused(scripted, watcher):
    first, second = old_chat(scripted), old_chat(scripted)
    assert watcher.reader.focused_chat("/home/dev/shop") is None
    second.focus()
    first.focus()
    assert watcher.reader.focused_chat("/home/dev/shop/") == first.id
    assert watcher.reader.focused_chat("/elsewhere") is None


def test_view_carries_the_state_of_the_turn(scripted, watcher):
    chat = scripted.new_chat()
    chat.prompt("go", isSimulatedMsg=True)
    chat.todos({"Write it": "in_progress", "Test it": "pending"})
    chat.queue("next")
    view = watcher.reader.view(chat.id)
    assert view.todos == (Todo("Write it", "in_progress"), Todo("Test it", "pending"))
    assert (view.queued_prompts, view.entries[0].bubble.is_injected) == (1, True)
    assert view.run_started_at == chat.root["unfinishedRunAt"] / 1000
    assert view.records_approvals == (scripted.layout in "EF")
    chat.fail("Rate limited")
    view = watcher.reader.view(chat.id)
    assert (view.status, view.entries[-1].bubble.error) == ("aborted", "Rate limited")


@only("F-upsert")
def test_asks_are_whole_and_close_when_the_row_says_so(scripted, watcher):
    chat = scripted.new_chat()
    watcher.start(chat)

    def last_call():
        return by_id(watcher.scan())[chat.id].entries[-1].bubble.tools[0]

    command = "echo " + "x" * 20_000
    chat.ask_approval(command)
    call = last_call()
    assert call.ask == Ask("approval", command, True)
    assert len(call.subject) + len(call.params["command"]) < 9000
    chat.approve("y" * 50_000 + "END")
    call = last_call()
    assert (call.ask.is_open, call.status, call.result[-3:], len(call.result) < 5000) == (
        False,
        "completed",
        "END",
        True,
    )
    chat.ask_approval("rm -r build")
    chat.reject()
    assert last_call().ask == Ask("approval", "rm -r build", False, was_rejected=True)
    chat.ask_question("Which?", ["A", "B"], title="Choose")
    assert last_call().ask == Ask("question", "Choose", True, (Question("Which?", ("A", "B")),))
    chat.answer("A")
    assert not last_call().ask.is_open
    chat.plan("step\n" * 3000)
    assert last_call().ask == Ask("plan", "step\n" * 3000, True)
    chat.shell("sleep 9", None)
    call = last_call()
    assert (call.status, call.ask) == ("running", None)


@only("C-upsert", "F-replace")
def test_real_chat_replayed_gives_its_prose_in_order(scripted, watcher):
    captured = json.loads(sample("cursor-3.6-chat.json").read_text())
    watcher.start()
    for count, chat in enumerate(scripted.replay(captured), 1):
        view = by_id(watcher.scan())[chat.id]
        assert len(view.entries) == count
    assert texts(view) == [bubble.get("text", "") for bubble in captured["bubbles"]]
    assert watcher.scan().not_understood is None


ACTS = st.tuples(
    st.sampled_from(["prompt", "say", "rewrite", "rewind", "finish", "rename", "archive", "vacuum", "wait", "scan"]),
    st.integers(0, 1),
    st.integers(0, 50),
)


@settings(max_examples=scale_examples(30))
@given(st.sampled_from("CDF"), st.sampled_from(["upsert", "replace"]), st.lists(ACTS, min_size=10, max_size=40))
def test_whatever_happens_the_last_view_equals_a_fresh_read(tmp_path_factory, layout, writes, acts):
    clock, folder = Clock(), tmp_path_factory.mktemp("profile")
    watcher, seen = Watcher(folder, clock), {}
    with ScriptedCursor(folder, layout, writes, clock, chunk_size=2) as cursor, closing(watcher.reader):
        chats = [cursor.new_chat(), cursor.new_chat()]
        prompts = [chat.prompt("first") for chat in chats]
        seen |= by_id(watcher.start(*chats))
        for step, (act, which, pick) in enumerate(acts):
            chat, text = chats[which], f"text {step}"
            if act in ("prompt", "say", "rename"):
                getattr(chat, act)(text)
            elif act in ("finish", "archive"):
                getattr(chat, act)()
            elif act == "rewrite":
                chat.rewrite(chat.order[pick % len(chat.order)]["bubbleId"], text)
            elif act == "rewind":
                chat.rewind(prompts[which], text)
            elif act == "vacuum":
                cursor.vacuum()
            else:
                clock.now += pick / 10 * (act == "wait")
                seen |= by_id(watcher.scan())
        seen |= watcher.settle()
        with closing(LiveReader(folder, clock)) as fresh:
            assert seen == {chat.id: fresh.view(chat.id) for chat in chats}
