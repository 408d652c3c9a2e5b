import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.base.model import Bubble, ToolUse
from bridge.history.folding import MAX_PARTS, fold


def bubbles(script):
    """U is a prompt, P prose, H a thought, T a tool call, X all three at once, E a failure and _ a blank."""
    for number, letter in enumerate(script):
        name = str(number)
        yield Bubble(
            name,
            "user" if letter == "U" else "assistant",
            text=f"text {name}" if letter in "UPX" else " \n",
            thinking=f"thought\n{name}" if letter in "HX" else "",
            tools=(ToolUse(name, "Shell", "shell", "completed", "a\nb"),) if letter in "TX" else (),
            error="Rate limited" if letter == "E" else None,
        )


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("UHPTTP", "0 1234 5"),
        ("UPHTP", "0 13 24"),
        ("UTP", "0 1 2"),
        ("UHT", "0 12"),
        ("UPHUP", "0 1 2 3 4"),
        ("UPUT", "0 1 2 3"),
        ("U_X_T", "0 24"),
    ],
)
def test_thinking_joins_later_prose_and_calls_join_earlier_prose(script, expected):
    assert " ".join("".join(bubble.id for bubble in each.bubbles) for each in fold(bubbles(script))) == expected


def test_content_without_prose_is_a_line_of_summary():
    assert [each.content for each in fold(bubbles("TTUHUE"))] == [
        "[Shell a b]",
        "text 2",
        "[Thinking: thought 3]",
        "text 4",
        "[Error: Rate limited]",
    ]


@given(st.text("UPHTXE_", max_size=30))
def test_nothing_is_lost_and_no_content_is_empty(script):
    source = list(bubbles(script))
    folded = list(fold(source))
    assert [tool for each in folded for tool in each.tools] == [tool for bubble in source for tool in bubble.tools]
    assert [bubble for each in folded for bubble in each.thoughts] == [bubble for bubble in source if bubble.thinking]
    assert all(each.content.strip() for each in folded)
    assert not any(each.tools or each.thinking for each in folded if each.role == "user")
    assert len({each.lead.id for each in folded}) == len(folded)


@given(st.text("UPHTXE_", max_size=30))
def test_the_orders_of_all_messages_are_the_recorded_order(script):
    aspects = {"U": ["text"], "P": ["text"], "E": ["text"], "H": ["thinking"], "T": ["tools"], "_": []}
    aspects["X"] = ["thinking", "text", "tools"]
    assert [(aspect, bubble.id) for each in fold(bubbles(script)) for aspect, bubble in each.order] == [
        (aspect, str(number)) for number, letter in enumerate(script) for aspect in aspects[letter]
    ]


def test_endless_run_of_calls_is_split_so_that_it_can_stream():
    sizes = [len(each.tools) for each in fold(bubbles("P" + "T" * (2 * MAX_PARTS + 1)))]
    assert sizes == [MAX_PARTS, MAX_PARTS, 1]


def test_model_lasts_a_turn_and_a_missing_time_is_the_neighbours():
    source = [
        Bubble("0", "user", "a", model="m"),
        Bubble("1", "assistant", "b", created_at=5),
        Bubble("2", "user", "c"),
    ]
    assert [(each.model, each.created_at) for each in fold(source, 1)] == [("m", 1), ("m", 5), (None, 5)]
