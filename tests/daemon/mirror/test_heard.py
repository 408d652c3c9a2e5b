"""An answer that a hook tells of ahead of the disk shows at once, in order, and once."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.base.model import ToolUse
from bridge.daemon.agents.editor.turns import add_early_answer
from bridge.daemon.mirror.planner import window_start
from tests.daemon.mirror.chats import TIMINGS, PlannedThread, agent, chat, missing, user
from tests.tiers import scale_examples

WORDS = "All is well."
GO, ONE, TWO, ANSWER, MORE = user("go"), agent("one"), agent("two"), agent("answer", WORDS), user("more")
WORK = agent("work", "", tools=(ToolUse("c", "shell", "shell", "completed", "ls"),))


class Reader(PlannedThread):
    """Keeps the agent's paragraphs as the thread would show them."""

    def __init__(self, verbosity="normal"):
        super().__init__()
        self._verbosity, self._items = verbosity, {}

    def read(self, *entries, heard="", is_saved=False, later=0):
        view, turn = chat(*entries, phase="finished" if heard or is_saved else "running")
        view = replace(view, status="completed" if is_saved else "running")
        turn = add_early_answer(view, turn, heard) if heard else turn
        self.plan = self.show(view, turn, self._verbosity, later)
        self._items |= {item.key: item.posts for item in self.plan.items}
        posts = (post for posts in self._items.values() for post in posts if post.is_prose)
        return [paragraph for post in posts for paragraph in post.text.split("\n\n")]


def blank(name):
    return agent(name, "", is_blank=True)


@pytest.mark.parametrize(
    "saved",
    [[], [missing("answer")], [blank("answer")], [agent("answer", "All is")]],
    ids=["no", "row", "empty", "half"],
)
def test_the_stored_bubble_takes_the_post_over_and_can_still_be_edited(saved):
    thread = Reader()
    thread.read(GO, ONE, WORK, *saved)
    assert thread.read(GO, ONE, WORK, *saved, heard=WORDS) == ["one", WORDS] and not thread.plan.is_blocked
    assert thread.read(GO, ONE, WORK, *saved, later=1) == ["one", WORDS]  # a restart forgets the hook's word
    assert (
        thread.read(GO, ONE, WORK, ANSWER, is_saved=True) == ["one", WORDS] and not thread.mirror.position.early_answers
    )
    assert thread.read(GO, ONE, WORK, agent("answer", "Mended."), TWO, is_saved=True) == ["one", "Mended.", "two"]


@settings(max_examples=scale_examples(150))
@given(st.lists(st.sampled_from(["saved", "row", "empty"]), max_size=6), st.booleans(), st.sampled_from([0, 1, 99]))
def test_prose_that_was_late_with_the_answer_stays_ahead_of_it(states, keeps_word, later):
    whole, thread = [ONE, WORK, TWO, replace(WORK, id="more work"), agent("three"), ANSWER], Reader()
    forms = [{"saved": entry, "row": missing(entry.id), "empty": blank(entry.id)} for entry in whole]
    saved = [form[state] for form, state in zip(forms, states, strict=False)]
    thread.read(GO, *saved)
    assert thread.read(GO, *saved, heard=WORDS)[-1] == WORDS and not thread.plan.is_blocked
    for _ in range(2):
        shown = thread.read(GO, *whole, heard=WORDS * keeps_word, is_saved=True, later=later)
        assert shown == ["one", "two", "three", WORDS]


def test_an_empty_bubble_after_a_stored_answer_holds_up_no_ping():
    thread = Reader()
    assert thread.read(GO, ANSWER, blank("last"), heard=WORDS, is_saved=True) == [WORDS]
    assert not thread.plan.is_blocked and not thread.mirror.position.early_answers


def test_final_shows_the_early_answer_and_not_the_last_line_that_was_saved():
    thread = Reader("final")
    assert thread.read(GO, ONE, WORK, heard=WORDS) == [WORDS]
    assert thread.read(GO, ONE, WORK, heard=WORDS, later=1) == [WORDS]
    assert thread.read(GO, ONE, WORK, TWO, replace(WORK, id="last"), ANSWER, is_saved=True) == [WORDS]


def test_later_turns_go_on_while_the_answer_is_unsaved():
    thread = Reader()
    thread.read(GO, missing("answer"), heard=WORDS)
    entries = [GO, missing("answer"), MORE, ONE, user("again"), TWO]
    assert thread.read(*entries) == [WORDS, "one", "two"]
    assert window_start(chat(*entries)[0], thread.mirror) == 0
    assert thread.read(GO, ANSWER, *entries[2:]) == [WORDS, "one", "two"] and not thread.mirror.position.early_answers


def test_an_answer_that_is_never_saved_stays_and_holds_nothing_for_long():
    thread = Reader()
    thread.read(GO, heard=WORDS)
    assert thread.read(GO, ONE, WORK, later=TIMINGS.gap_wait) == [WORDS, "one"] and not thread.plan.is_holding


def test_an_answer_that_cursor_lost_in_a_crash_stays_when_the_chat_goes_on():
    thread = Reader()
    thread.read(GO, ONE, heard=WORDS)
    assert thread.read(GO, ONE, MORE, TWO, is_saved=True, later=TIMINGS.gap_wait) == ["one", WORDS, "two"]


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("saved", [[], [agent("answer", "Très bien.")]], ids=["later", "already"])
def test_words_that_the_hook_garbled_give_way_to_the_stored_ones(saved, is_saved):
    thread = Reader()
    thread.read(GO, *saved, heard="TrÃ¨s bien.", is_saved=is_saved)
    assert thread.read(GO, agent("answer", "Très bien."), is_saved=True, later=TIMINGS.gap_wait) == ["Très bien."]


def test_a_rewound_turn_does_not_take_over_its_earlier_answer():
    thread = Reader()
    thread.read(GO, ONE, heard=WORDS)
    assert thread.read(user("go", "other"), TWO) == ["one", WORDS, "two"]
