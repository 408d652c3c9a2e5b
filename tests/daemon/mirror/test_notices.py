from dataclasses import replace

import pytest

from bridge.base.head import ChatHead
from bridge.base.model import Ask, Question, ToolUse
from bridge.daemon.mirror import notices
from bridge.daemon.mirror.binding import Binding, Mirror, Plan
from bridge.daemon.mirror.notices import Situation
from bridge.daemon.protocols import Reach
from bridge.daemon.replies.questions import add_asking
from tests.daemon.mirror.chats import NOW, TIMINGS, agent, chat, user

BINDING = Binding("chat", 1, "Fix login", "/home/dev/shop")
GO, DONE = user("go", "Fix it"), agent("done")
AWAY, AT_DESK = Situation(7, True, False, Reach()), Situation(7, False, False, Reach())
BLIND = replace(AWAY, survives_lock=False, can_answer_question=False)
BLOCKED = replace(AWAY, reach=Reach("No window has it."))


def waiting(kind, text="make", **fields):
    call = ToolUse("call", "shell", "shell", "running", ask=Ask(kind, text, True, **fields))
    return chat(GO, agent("ask", "", tools=(call,)), phase="waiting", waits_on=call)


def announce(shown, situation=AWAY, mirror=None, later=0):
    plan = Plan(mirror or Mirror())
    notices.add_notice(plan, BINDING, *shown, situation, NOW + later, TIMINGS)
    return plan


def posts(plan):
    return [post for item in plan.items for post in item.posts]


@pytest.mark.parametrize(
    ("phase", "situation", "first_line", "pings"),
    [
        ("finished", AWAY, "<@7> 🏁 **Fix login** finished: done", True),
        ("finished", AT_DESK, "🏁 **Fix login** finished.", False),
        ("finished", replace(AT_DESK, began_in_discord=True), "<@7> 🏁 **Fix login** finished: done", True),
        ("stopped", AWAY, "⏹️ **Fix login** was stopped.", False),
        ("failed", AWAY, "<@7> ⚠️ **Fix login** failed.", True),
        ("stalled", AWAY, "<@7> 💤 **Fix login** has shown no sign of life for 10m.", True),
    ],
)
def test_an_ending_pings_only_someone_who_is_away_or_began_it_in_discord(phase, situation, first_line, pings):
    [post] = posts(announce(chat(GO, DONE, phase=phase), situation))
    news, footer = post.text.splitlines()
    assert (news, post.pings) == (first_line, pings) and footer.startswith("-# shop · ")


@pytest.mark.parametrize(
    ("stored", "heard", "news"),
    [
        ("Fixed `a_b.py`.\n\nLet me know if it works.", "", "🏁 **Fix login** finished: Fixed `a_b.py`."),
        ("Fixed.\n\n**Shall I push?**", "", "✋ **Fix login** asks: Shall I push?"),
        ("Looking now.", "All is well.", "🏁 **Fix login** finished: Looking now. All is well."),
        ("Shall", "Shall I push?", "✋ **Fix login** asks: Shall I push?"),
        ("```\nls\n```", "", "🏁 **Fix login** finished."),
        ("Use\ndb_password=correcthorse", "", "🏁 **Fix login** finished: Use db_password=[REDACTED]"),
        ("Tell <@7> so", "", "🏁 **Fix login** finished: Tell \\<@7> so"),
    ],
)
def test_a_ping_leads_with_the_chats_name_and_its_closing_words(stored, heard, news):
    view, turn = chat(GO, agent("answer", stored), early_answer=heard)
    [post] = posts(announce((view, add_asking(view, turn, heard or None))))
    assert post.text.splitlines()[0] == f"<@7> {news}"


@pytest.mark.parametrize(
    ("kind", "status", "news"),
    [
        ("todo", "completed", notices.ENDED_ON_REJECTION),
        ("shell", "cancelled", notices.ENDED_ON_REJECTION),
        ("shell", "completed", "finished, without what was rejected."),
    ],
)
def test_a_ping_never_quotes_the_words_that_announced_a_rejected_call(kind, status, news):
    rejected = ToolUse("1", "Shell", "shell", "cancelled", ask=Ask("approval", "dropdb", False, was_rejected=True))
    calls = agent("drop", "", tools=(rejected,)), agent("next", "", tools=(ToolUse("2", kind, kind, status),))
    [post] = posts(announce(chat(GO, agent("words", "Dropping."), *calls)))
    assert post.text.splitlines()[0].endswith(news)


@pytest.mark.parametrize(
    ("situation", "promise"),
    [
        (AWAY, "while Cursor is running."),
        (replace(AWAY, reach=Reach(until=NOW + 60)), f"until <t:{NOW + 60}:t> (<t:{NOW + 60}:R>)."),
        (BLIND, "while the screen stays unlocked."),
        (BLOCKED, "a reply here will wait. `/status` says why."),
    ],
)
def test_an_ending_promises_what_the_route_offers(situation, promise):
    assert posts(announce(chat(GO, DONE), situation))[0].text.endswith(promise)


@pytest.mark.parametrize(
    ("shown", "situation", "buttons", "ending"),
    [
        (waiting("approval"), AWAY, ["approve", "reject"], "make\n```"),
        (waiting("approval"), BLOCKED, [], "This needs the desk. No window has it."),
        (waiting("approval", ""), AWAY, [], "This needs the desk."),
        (waiting("approval", is_cut=True), AWAY, ["reject"], "too long to show whole. Approving it needs the desk."),
        (waiting("approval", "API_KEY=abc123def456;rm x"), AWAY, ["reject"], "runs. Approving it needs the desk."),
        (waiting("question", questions=(Question("Which?", ("A",)),)), AWAY, [], "1. A\n-# Answer by writing here."),
        (waiting("question"), BLIND, [], "It cannot be answered safely from here."),
        (waiting("plan"), BLIND, [], "Answer by writing here."),
        (waiting("plan"), BLOCKED, [], "It cannot be answered safely from here."),
    ],
)
def test_a_wait_offers_only_what_is_safe(shown, situation, buttons, ending):
    last = posts(announce(shown, situation))[-1]
    assert [button.action for button in last.buttons] == buttons and last.text.rstrip().endswith(ending)


@pytest.mark.parametrize(
    ("situation", "later", "pings"), [(AT_DESK, 1, False), (AT_DESK, TIMINGS.desk_wait, True), (AWAY, 1, True)]
)
def test_a_wait_that_was_posted_quietly_pings_once_it_is_old_or_the_user_has_left(situation, later, pings):
    quiet = announce(waiting("approval"), AT_DESK)
    assert not posts(quiet)[0].pings and quiet.mirror.notice.is_ping_pending
    plan = announce(waiting("approval"), situation, quiet.mirror, later)
    assert ([post.pings for post in posts(plan)], plan.mirror.notice.is_ping_pending) == ([True] * pings, not pings)


@pytest.mark.parametrize(
    ("shown", "is_blocked", "is_due"),
    [
        (chat(GO, DONE), False, True),
        (chat(GO, DONE), True, False),
        (chat(GO, DONE, phase="running"), False, False),
        (chat(GO, DONE, is_settled=False), False, False),
        (waiting("approval"), True, True),
    ],
)
def test_a_notice_is_due_once_the_turn_has_settled_and_an_ending_only_after_its_prose(shown, is_blocked, is_due):
    assert notices.is_notice_due(Plan(Mirror(), is_blocked=is_blocked), *shown, NOW) == is_due


@pytest.mark.parametrize(
    ("then", "later", "is_retired", "is_due"),
    [
        (chat(GO, DONE), 0, False, False),
        (chat(GO, DONE, agent("late")), 0, False, False),
        (chat(GO, DONE, user("next"), phase="running"), 0, True, False),
        (chat(GO, DONE, user("next"), agent("again")), 0, True, True),
        ((chat(GO, DONE)[0], chat(GO, phase="running")[1]), 1, False, False),
        ((chat(GO, DONE)[0], chat(GO, phase="running")[1]), TIMINGS.gap_wait, True, False),
    ],
    ids=["same", "a late bubble", "next turn", "next ending", "a late save", "running on"],
)
def test_an_ending_stands_until_the_chat_moves_on(then, later, is_retired, is_due):
    plan = Plan(announce(chat(GO, DONE)).mirror)
    notices.retire_notice(plan, *then, NOW + later, TIMINGS)
    assert (bool(plan.retired), notices.is_notice_due(plan, *then, NOW)) == (is_retired, is_due)


@pytest.mark.parametrize(("shown", "is_due"), [(chat(GO, DONE), False), (waiting("approval"), True)])
def test_old_news_passes_over_an_ending_but_not_a_wait(shown, is_due):
    plan = Plan(Mirror())
    notices.skip_notice(plan, *shown)
    assert notices.is_notice_due(plan, *shown, NOW) == is_due


@pytest.mark.parametrize(
    ("kind", "parent_phase", "was_seen_to_grow", "is_told"),
    [
        ("approval", "running", False, True),
        ("approval", "finished", True, True),
        ("approval", "finished", False, False),
        ("question", "running", True, False),
    ],
)
def test_a_subagents_approval_is_told_unless_it_is_left_over(kind, parent_phase, was_seen_to_grow, is_told):
    parent = replace(BINDING, mirror=Mirror(phase=parent_phase))
    assert bool(notices.subagent_notice(parent, ChatHead("sub"), waiting(kind)[1], was_seen_to_grow, 7)) == is_told
