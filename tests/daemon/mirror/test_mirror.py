from dataclasses import replace

import pytest

from bridge.base.model import ToolUse
from bridge.daemon.mirror.binding import Mirror, MirrorPosition
from bridge.daemon.mirror.bubbles import is_older_copy
from bridge.daemon.mirror.planner import window_start
from bridge.daemon.wording import hash_message
from tests.daemon.mirror.chats import NOW, TIMINGS, PlannedThread, agent, chat, missing, user

GO, ONE, TWO, MORE = user("go"), agent("one"), agent("two"), user("more")
WORK = agent("work", "", thinking="hmm", tools=(ToolUse("c", "shell", "shell", "completed", "ls", result="a.py"),))
BLANK = agent("blank", "", is_blank=True)


def outline(plan):
    """Each item as its kind and the bubble that it shows, if any. One with no post is in brackets."""
    names = [(f"{item.key.split(':')[0]} {item.bubble_id or ''}".strip(), item.posts) for item in plan.items]
    return ", ".join(name if posts else f"({name})" for name, posts in names)


@pytest.mark.parametrize(
    ("shown", "verbosity", "expected"),
    [
        (chat(GO, ONE, WORK, TWO), "normal", "prompt go, progress, prose one, prose two"),
        (chat(GO, ONE, WORK, TWO), "full", "prompt go, progress, prose one, thought work, tool work, prose two"),
        (chat(GO, ONE, WORK, TWO), "final", "(prompt go), prose two"),
        (chat(GO, ONE, WORK, agent("bye", "Let me know.")), "final", "(prompt go), prose one"),
        (chat(GO, ONE, phase="running"), "final", "(prompt go)"),
        (chat(GO, ONE, MORE, TWO), "normal", "prompt go, prose one, prompt more, progress, prose two"),
        (chat(GO, ONE, MORE, phase="running"), "final", "(prompt go), prose one, (prompt more)"),
        (chat(user("note", is_injected=True), ONE), "normal", "progress, prose one"),
        (chat(GO, ONE, phase="running", is_ahead=True), "normal", "prompt go, prose one"),
    ],
)
def test_what_a_new_thread_gets(shown, verbosity, expected):
    thread = PlannedThread()
    assert outline(thread.show(*shown, verbosity)) == expected
    assert outline(thread.show(*shown, verbosity)) == ""


@pytest.mark.parametrize(
    ("thread", "first_post", "is_from_the_desk"),
    [
        (PlannedThread(), ["-# 🧑 You, in Cursor\n> go"], True),
        (PlannedThread(receipts={"go"}), [], False),
        (PlannedThread(launch="go"), ["-# 🧑 You, with /new\n> go"], False),
    ],
)
def test_a_prompt_is_shown_by_where_it_came_from(thread, first_post, is_from_the_desk):
    plan = thread.show(*chat(GO))
    assert ([post.text for post in plan.items[0].posts], plan.has_desk_prompt) == (first_post, is_from_the_desk)


@pytest.mark.parametrize(
    ("gap", "phase", "wait"),
    [
        (missing("gap"), "running", TIMINGS.gap_wait),
        (missing("gap"), "finished", TIMINGS.gap_wait),
        (BLANK, "running", TIMINGS.gap_wait),
        (BLANK, "finished", TIMINGS.blank_wait),
    ],
)
def test_prose_waits_behind_an_unwritten_bubble_for_a_while(gap, phase, wait):
    thread, shown = PlannedThread(), chat(GO, gap, TWO, phase=phase)
    assert outline(thread.show(*shown)) == "prompt go, progress"
    assert thread.show(*shown, later=wait - 1).is_blocked
    assert outline(thread.show(*shown, later=wait)) == "prose two"


@pytest.mark.parametrize(
    ("before", "after", "is_trusted", "expected", "gone", "reopens"),
    [
        ([GO, ONE], [GO, agent("one", "one, mended")], True, "prose one", 0, False),
        ([GO, ONE], [GO, ONE, MORE], True, "prompt more, progress", 0, True),
        ([GO, ONE], [GO, ONE, user("picture", "")], True, "progress", 0, True),
        ([GO, ONE], [user("go", "stop"), TWO], True, "rewound, prompt go, progress, prose two", 2, True),
        ([GO, ONE, MORE], [GO, ONE], True, "rewound", 1, False),
        ([GO, ONE, MORE], [GO, ONE], False, "", 1, False),
    ],
    ids=["edited", "next turn", "wordless turn", "sent again", "taken back", "older copy"],
)
def test_what_a_change_does_to_a_thread(before, after, is_trusted, expected, gone, reopens):
    thread = PlannedThread()
    thread.show(*chat(*before))
    plan = thread.show(*chat(*after), is_trusted=is_trusted)
    assert (outline(plan), len(plan.gone), plan.has_desk_prompt) == (expected, gone, reopens)


def test_a_view_with_part_of_its_order_missing_is_no_rewind():
    thread, (view, turn) = PlannedThread(), chat(GO)
    thread.show(*chat(GO, ONE))
    assert thread.show(replace(view, is_partial=True), turn).gone == []


@pytest.mark.parametrize(
    ("thread", "expected"),
    [
        (PlannedThread(floor=2), "prompt more, progress, prose two"),
        (PlannedThread(floor=3), "prose two"),
        (PlannedThread(recovered_post_hashes=(hash_message("one"),)), "adopted, prompt more, progress, prose two"),
    ],
)
def test_nothing_is_posted_from_before_the_threads_start(thread, expected):
    assert outline(thread.show(*chat(GO, ONE, MORE, TWO))) == expected


def test_a_higher_verbosity_posts_nothing_out_of_order():
    thread = PlannedThread()
    thread.show(*chat(GO, WORK, ONE), "normal")
    assert outline(thread.show(*chat(GO, WORK, ONE, agent("next", "", thinking="so")), "full")) == "thought next"


def test_a_live_progress_message_loses_its_button_when_its_turn_leaves_the_chat():
    thread = PlannedThread()
    thread.show(*chat(GO, ONE))
    thread.show(*chat(GO, ONE, MORE, phase="running"))
    live = thread.mirror.progress.key
    assert (thread.show(*chat(GO, ONE)).retired, thread.mirror.progress.key) == ([live], "")


@pytest.mark.parametrize(
    ("rest", "phase", "later", "is_cut", "is_holding"),
    [
        ([], "running", 999, True, False),
        ([], "stopped", 999, True, False),
        ([], "finished", 0, False, False),
        ([TWO], "running", 0, True, True),
        ([TWO], "running", TIMINGS.gap_wait, False, False),
    ],
)
def test_an_ending_that_could_be_half_a_secret_waits_until_its_bubble_is_whole(rest, phase, later, is_cut, is_holding):
    plan = PlannedThread().show(
        *chat(
            GO,
            agent(
                "key",
                "Use ghp_a1B2c3",
            ),
            *rest,
            phase=phase,
        ),
        later=later,
    )
    assert ("a1B2c3" not in plan.items[2].posts[0].text, plan.is_holding) == (is_cut, is_holding)


@pytest.mark.parametrize(
    ("mirror", "start"),
    [
        (Mirror(MirrorPosition(prompt_id="more")), 2),
        (Mirror(MirrorPosition(1, prompt_id="rewound away")), 1),
        (Mirror(MirrorPosition(3, recovered_post_hashes=())), 0),
    ],
)
def test_a_view_must_reach_back_to_the_last_turn_that_the_thread_reached(mirror, start):
    assert window_start(chat(GO, ONE, MORE, TWO)[0], mirror) == start


@pytest.mark.parametrize(
    ("prompt_id", "updated_at", "has"), [("lost", NOW + 1, True), ("lost", NOW - 1, False), ("go", NOW + 1, False)]
)
def test_an_older_copy_lacks_the_last_turn_and_has_an_earlier_time(prompt_id, updated_at, has):
    assert is_older_copy(chat(GO, ONE)[0], Mirror(MirrorPosition(prompt_id=prompt_id, updated_at=updated_at))) == has
