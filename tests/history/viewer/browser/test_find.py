"""Find in a chat. The viewer counts on the server and an export in the page, and each test holds both to one rule."""

import pytest
from playwright.sync_api import expect

from tests.history.viewer.browsing import press, write_turns

pytestmark = pytest.mark.slow

CURRENT = "[...CSS.highlights.get('current') ?? []][0]"
IS_IN_SIGHT = f"""() => {{
  const range = {CURRENT}, box = range?.getClientRects()[0];
  return box && document.elementFromPoint(box.x + 2, box.y + box.height / 2) === range.startContainer.parentElement;
}}"""


def find(page, query, count):
    page.get_by_label("Find in this chat").fill(query)
    press(page, "Enter")
    expect(page.locator("#find output")).to_have_text(count)


def current_match(page, message):
    """Its text, once it is in sight in that message."""
    page.wait_for_function(f"() => {CURRENT}?.startContainer.parentElement.closest('#m{message}')")
    page.wait_for_function(IS_IN_SIGHT)
    return page.evaluate(f"String({CURRENT})")


def test_find_steps_by_match_with_keys_and_with_buttons(page, show, chat):
    chat.turn("needle, Needle and NEEDLE", "Nothing")
    write_turns(chat, 160)
    chat.turn("Go", "A last neeDLE")
    page.set_viewport_size({"width": 360, "height": 740})
    show(chat)
    find(page, "needle", "1/4")
    moves = {
        "enter": lambda: press(page, "Enter"),
        "shift": lambda: press(page, "Shift+Enter"),
        "next": page.get_by_role("button", name="Next match").tap,
        "previous": page.get_by_role("button", name="Previous match").tap,
    }
    for move, count, message, text in [
        ("enter", "2/4", 0, "Needle"),
        ("shift", "1/4", 0, "needle"),
        ("previous", "4/4", 323, "neeDLE"),
        ("previous", "3/4", 0, "NEEDLE"),
        ("next", "4/4", 323, "neeDLE"),
    ]:
        moves[move]()
        expect(page.locator("#find output")).to_have_text(count)
        assert current_match(page, message) == text
    page.reload()
    expect(page.locator("#find output")).to_have_text("4/4")
    assert current_match(page, 323) == "neeDLE"
    for stop in (page.get_by_role("button", name="Stop finding").tap, lambda: press(page, "Escape")):
        stop()
        expect(page.locator("#find output")).to_have_text("")
        assert page.evaluate("CSS.highlights.size") == 0
        find(page, "needle", "4/4")


def test_find_sees_tool_input_and_phrases_that_cross_markup(page, show, chat):
    chat.prompt("Go")
    chat.say("Now **retry the** `charge`\nonce, un*believ*ably, as [told](https://a.example) here: a < b && ΟΔΟΣ")
    chat.tool("read_file_v2", {"targetFile": "/a.py", "why": {"deep": "only_in_input"}}, {"contents": "x = f(1)"})
    show(chat)
    for query in (
        "retry the charge once",
        "unbelievably",
        "as told here",
        "a < b &&",
        "οδος",
        "only_in_input",
        "x = f(1",
    ):
        find(page, query, "1/1")
        page.wait_for_function(f"words => String({CURRENT}).toLowerCase().split(/\\s+/).join(' ') == words", arg=query)
        current_match(page, 1)


def test_find_scrolls_to_a_match_deep_in_long_output(page, show, chat):
    chat.prompt("Go")
    chat.shell("make", "a line of the log\n" * 2000 + "wide " * 200 + "needle\n" + "more\n" * 200)
    show(chat)
    find(page, "needle", "1/1")
    assert current_match(page, 1) == "needle"


def test_a_match_at_the_end_of_a_call_s_long_subject_is_not_cut_off(page, show, chat):
    chat.prompt("Go")
    chat.tool("glob_file_search", {"globPattern": "packages/storefront/" * 9 + "needle/*.tsx"}, {})
    show(chat)
    find(page, "needle", "1/2")  # the other is in the call's input
    assert current_match(page, 1) == "needle"
    assert page.locator(".tool > summary code").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_find_counts_nothing_that_the_page_does_not_show(page, show, cursor, project):
    chat = cursor.new_chat(str(project), "Hidden", model="zebra-model")
    chat.prompt("DB_PASSWORD=hunter2hunter2")
    chat.say("See [the docs](https://a.example/giraffe)")
    chat.edit_file("a.py", "old\n", "new\n")
    chat.say("Again")
    show(chat)
    for hidden in ("zebra", "Agent", "giraffe", "@@", "+++", "beforeContentId", "hunter2", "PASSWORD=hunt"):
        find(page, "again", "1/1")
        find(page, hidden, "none")
    find(page, "=[redacted]", "1/1")


def test_the_rest_of_a_cut_output_is_a_click_away(page, url, chat):
    chat.prompt("Go")
    chat.shell("make", "a line of the log\n" * 2000 + "the last line")
    page.goto(f"{url}chat?id={chat.id}")
    page.locator(".tool > summary").click()
    expect(page.locator(".output")).not_to_contain_text("the last line")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".output")).to_contain_text("the last line")
    expect(page.locator(".output")).to_be_visible()


def test_find_opens_what_is_folded(page, show, chat):
    chat.prompt("Go")
    chat.shell("ls", "a Needle (1)")
    show(chat)
    expect(page.get_by_text("a Needle")).to_be_hidden()
    press(page, "f")
    page.keyboard.type("needle (\n")
    expect(page.get_by_text("a Needle")).to_be_visible()
    assert page.evaluate("[...CSS.highlights.get('found')].map(String)") == ["Needle ("]


def test_a_count_is_never_shown_beside_another_word(page, show, chat):
    chat.turn("needle", "needle")
    show(chat)
    find(page, "needle", "1/2")
    page.keyboard.type("s")
    expect(page.locator("#find output")).to_have_text("")
    press(page, "Backspace")
    expect(page.locator("#find output")).to_have_text("1/2")


def test_next_goes_on_from_what_is_being_read(page, show, chat):
    filler = "\n\nfiller" * 60
    chat.turn("Go", f"needle{filler} Needle{filler}\n\nMiddle{filler} NEEDLE{filler}")
    chat.turn("neeDLE" + filler, "Last" + filler + " needlE")
    show(chat)
    find(page, "needle", "1/5")
    current_match(page, 1)
    for place, button, count, message in (
        ("Middle", "Next", "3/5", 1),
        ("Last", "Next", "5/5", 3),
        ("Middle", "Previous", "2/5", 1),
    ):
        page.get_by_text(place, exact=True).evaluate("e => e.scrollIntoView()")
        expect(page.locator(".message.current")).to_contain_text(place)
        page.get_by_role("button", name=f"{button} match").click()
        expect(page.locator("#find output")).to_have_text(count)
        current_match(page, message)


def test_the_field_has_room_on_the_narrowest_phone(page, show, chat):
    chat.turn("needle", "needle")
    page.set_viewport_size({"width": 320, "height": 640})
    show(chat)
    find(page, "needle", "1/2")
    assert page.get_by_label("Find in this chat").bounding_box()["width"] > 120


def test_a_reload_keeps_a_match_deep_in_long_output_and_all_that_was_opened(page, show, chat, project):
    (project / "given.py").write_text("todays_text = 1")
    chat.prompt("Go", files=["given.py"])
    chat.shell("ls", "the listing")
    chat.prompt("Again")
    chat.shell("make", "a line of the log\n" * 2000 + "needle\n" + "more\n" * 200)
    show(chat)
    page.locator("#m1 .tool > summary").click()
    page.locator("#context-files summary").click()
    find(page, "needle", "1/1")
    current_match(page, 3)
    page.reload()
    assert current_match(page, 3) == "needle"
    for opened in ("the listing", "todays_text"):
        expect(page.get_by_text(opened)).to_be_visible()
