"""Keys, touch and the layout at each width."""

import pytest
from playwright.sync_api import expect

from tests.history.viewer.browsing import press, write_turns

pytestmark = pytest.mark.slow


def test_space_plays_whatever_was_clicked_last_and_presses_what_was_tabbed_to(page, show, chat):
    write_turns(chat, 10)
    page.clock.install()
    show(chat)
    for name in ("Step forward", "Step back", "Replay speed", "Open or close all"):
        page.get_by_role("button", name=name).click()
        for label in ("Pause", "Play"):
            press(page, " ")
            expect(page.get_by_role("button", name=label, exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Replay speed")).to_have_text("2×")
    page.get_by_label("Message", exact=True).focus()
    press(page, "Tab", " ")
    expect(page.get_by_role("button", name="Replay speed")).to_have_text("4×")


@pytest.mark.parametrize("width", [800, 1024])
def test_the_context_panel_stands_beside_the_text(page, show, chat, width):
    chat.turn("Go", "Many words " * 100)
    page.set_viewport_size({"width": width, "height": 768})
    show(chat)
    press(page, "c")
    text, panel = page.locator("#m1").bounding_box(), page.get_by_role("complementary").bounding_box()
    assert text["x"] + text["width"] <= panel["x"] and text["width"] > width * 0.5


def test_a_closed_context_panel_does_not_open_when_the_window_narrows(page, show, chat):
    chat.turn("Go", "Done")
    show(chat)
    press(page, "c")
    expect(page.get_by_role("complementary")).to_be_hidden()
    page.set_viewport_size({"width": 700, "height": 900})
    expect(page.get_by_role("complementary")).to_be_hidden()
    press(page, "c")
    expect(page.get_by_role("complementary")).to_be_visible()


def test_on_a_phone_a_tap_outside_closes_the_context_panel(page, show, chat):
    chat.turn("Go", "Done")
    page.set_viewport_size({"width": 360, "height": 740})
    show(chat)
    page.get_by_role("button", name="Context panel", exact=True).tap()
    page.get_by_role("heading", name="Token budget").tap()
    expect(page.get_by_role("complementary")).to_be_visible()
    page.touchscreen.tap(20, 400)
    expect(page.get_by_role("complementary")).to_be_hidden()


def test_on_a_phone_titles_have_the_whole_row_and_a_tap_outside_closes_the_list(page, url, cursor):
    cursor.new_chat("/work/shop", "Find out why the checkout charges twice").turn("Go", "Done")
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    title = page.get_by_role("main").get_by_text("Find out why")
    assert title.evaluate("e => e.clientWidth > 280 && e.scrollWidth <= e.clientWidth")
    page.get_by_role("button", name="List of chats", exact=True).tap()
    expect(page.get_by_role("navigation", name="Chats")).to_be_visible()
    page.touchscreen.tap(340, 400)
    expect(page.get_by_role("navigation", name="Chats")).to_be_hidden()
    assert page.url == url


def test_the_arrows_step_after_a_click_in_a_tool_s_output(page, show, chat):
    chat.prompt("Go")
    chat.shell("ls", "the listing")
    chat.turn("Thanks", "Welcome")
    show(chat)
    press(page, "ArrowRight", "ArrowRight")
    page.get_by_text("the listing").click()
    press(page, "ArrowRight")
    expect(page.locator(".step.now")).to_contain_text("Thanks")
