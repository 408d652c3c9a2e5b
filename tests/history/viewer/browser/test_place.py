"""The reader's place survives a reload, Back and Forward, and a chat that goes on."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.history.viewer.browsing import press, write_turns

pytestmark = pytest.mark.slow


def top_of(locator):
    return round(locator.bounding_box()["y"])


def expect_at(page, locator, top):
    expect(locator).to_be_visible()
    page.wait_for_function(
        "([element, top]) => Math.abs(element.getBoundingClientRect().top - top) < 2",
        arg=[locator.element_handle(), top],
    )


def test_the_end_of_a_long_chat_is_kept_by_a_reload_and_by_its_address(page, show, chat):
    write_turns(chat, 600)
    show(chat)
    press(page, "End")
    expect(page.get_by_text("Reply 599")).to_be_in_viewport()
    address = page.url
    for come_back in (page.reload, lambda: (page.goto("about:blank"), page.goto(address))):
        come_back()
        expect(page.locator(".message.current")).to_contain_text("Reply 599")
        expect(page.get_by_text("Reply 599")).to_be_in_viewport()


@pytest.mark.parametrize("waits_for", ["fetch", "setTimeout"])
def test_a_reload_keeps_the_end_before_its_messages_arrive_or_its_scrolling_rests(page, url, chat, waits_for):
    write_turns(chat, 45)
    # Messages can arrive after a reload has begun, when it is too late for the page's last look at its place.
    page.add_init_script("addEventListener('beforeunload', (event) => event.stopImmediatePropagation(), true)")
    page.goto(f"{url}chat?id={chat.id}")
    page.wait_for_selector(".message.current")
    page.evaluate(f"void (window.{waits_for} = () => new Promise(() => {{}}))")
    press(page, "End")
    if waits_for == "setTimeout":
        expect(page.get_by_text("Reply 44")).to_be_in_viewport()
    page.reload()
    expect(page.locator(".message.current")).to_contain_text("Reply 44")
    expect(page.get_by_text("Reply 44")).to_be_in_viewport()


def test_a_place_reached_by_scrolling_is_kept_to_the_pixel(page, show, chat):
    write_turns(chat, 40)
    show(chat)
    page.mouse.move(700, 400)
    page.mouse.wheel(0, 1537)
    expect(page).to_have_url(re.compile(r"at=\d\d"))
    seen = page.locator(f"#{page.locator('.message.current').get_attribute('id')}")
    top = top_of(seen)
    page.reload()
    expect_at(page, seen, top)


def test_a_held_key_still_leaves_the_right_address(page, url, chat):
    write_turns(chat, 120)
    page.goto(f"{url}chat?id={chat.id}")
    page.wait_for_selector(".message.current")
    page.evaluate("""async () => {
      for (let count = 0; count < 230; count++) {
        const before = document.querySelector("#position").value;
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "j", bubbles: true }));
        while (document.querySelector("#position").value === before) await new Promise((go) => setTimeout(go));
      }
    }""")
    expect(page).to_have_url(re.compile(r"at=230\b"))


def test_back_forward_and_the_chat_tab_return_to_the_message(page, url, chat):
    write_turns(chat, 100)
    page.goto(url)
    page.get_by_role("main").get_by_text("Fix login").click()
    page.wait_for_selector(".message.current")
    press(page, "End")
    expect(page.get_by_text("Reply 99")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("main").get_by_text("Fix login")).to_be_visible()
    expect(page.locator(".message")).to_have_count(0)
    page.go_forward()
    expect(page.get_by_text("Reply 99")).to_be_in_viewport()
    for come_back in (page.go_back, page.get_by_role("link", name="Chat", exact=True).click):
        page.get_by_role("link", name="Analysis", exact=True).click()
        expect(page.locator(".tiles")).to_be_visible()
        come_back()
        expect(page.get_by_text("Reply 99")).to_be_in_viewport()


def test_a_paused_replay_is_kept_even_beside_a_find(page, show, chat):
    chat.prompt("Go")
    for name in ("one", "two", "three"):
        chat.shell(name, f"output of {name}")
    show(chat)
    press(page, "f")
    page.keyboard.type("output of one\n")
    expect(page.locator("#find output")).to_have_text("1/1")
    expect(page.locator("#position")).to_have_text("2 / 2")
    for _ in range(2):
        page.get_by_role("button", name="Step forward").click()
    expect(page.get_by_text("output of two")).to_be_visible()
    address = page.url
    for come_back in (page.reload, page.go_back, lambda: page.goto(address)):
        if come_back != page.reload:
            page.goto("about:blank")
        come_back()
        expect(page.locator("#find output")).to_contain_text("/1")
        expect(page.locator(".step.now")).to_contain_text("output of two")
        expect(page.locator(".tool", has_text="three")).to_be_hidden()
        expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()


@pytest.mark.parametrize("path", ["?workspace=/work/shop", "search?q=reply", "search?q=reply&exact=on"])
def test_a_list_and_results_are_kept(page, url, cursor, path):
    with cursor.batch():
        for number in range(45):
            cursor.new_chat("/work/shop", f"Chat {number}.").turn("Go", "A reply")
    page.goto(url + path)
    row = page.locator("main [data-row]").nth(35)
    row.scroll_into_view_if_needed()
    top = top_of(row)
    row.get_by_role("link").first.click()
    page.wait_for_selector(".message.current")
    page.go_back()
    expect_at(page, row, top)
    page.reload()
    expect_at(page, row, top)
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    expect(row).to_be_in_viewport()


def test_a_running_chat_carries_a_reader_at_its_end_along(page, url, cursor, chat):
    write_turns(chat, 164)
    with cursor.back_at(time.time()):
        chat.prompt("Go on")
    reply = chat.say("The first words")
    page.goto(f"{url}chat?id={chat.id}")
    page.wait_for_selector(".message.current")
    press(page, "End")
    expect(page.locator(".facts")).to_contain_text("running")
    chat.rewrite(reply, "The first words, and then the rest")
    expect(page.get_by_text("and then the rest")).to_be_in_viewport()
    with chat.cursor.batch():
        chat.say("On a new page")
        chat.edit_file("late.py", "", "late = 1\n" * 30)
        chat.say("All done")
        chat.finish()
    expect(page.get_by_text("All done")).to_be_in_viewport()
    expect(page.locator("#position")).to_have_text("332 / 332")
    expect(page.locator("#context-files")).to_contain_text("late.py")
    expect(page.locator(".facts")).not_to_contain_text("running")


def test_news_leaves_a_reader_further_up_in_peace_and_a_rewind_takes_messages_away(page, url, chat):
    chat.prompt("Go")
    chat.shell("ls", "the listing")
    second = chat.prompt("Again")
    write_turns(chat, 12)
    page.goto(f"{url}chat?id={chat.id}")
    page.locator(".tool > summary").click()
    top = top_of(page.get_by_text("the listing"))
    chat.turn("More", "News")
    expect(page.locator("#position")).to_have_text("2 / 29")
    expect_at(page, page.get_by_text("the listing"), top)
    chat.rewind(second, "Another way")
    expect(page.locator(".message").last).to_contain_text("Another way")
    expect(page.locator(".message")).to_have_count(3)


def test_an_empty_chat_fills_by_itself(page, url, chat):
    page.goto(f"{url}chat?id={chat.id}")
    press(page, " ", "ArrowRight", "End", "j")
    expect(page.get_by_text("no messages")).to_be_visible()
    chat.turn("Hi", "Hello")
    expect(page.locator(".message.current")).to_contain_text("Hello")
    expect(page.get_by_text("no messages")).to_be_hidden()


def test_scrolling_up_brings_earlier_messages(page, url, chat):
    write_turns(chat, 40)
    page.goto(f"{url}chat?id={chat.id}&at=60")
    page.wait_for_selector(".message.current")
    page.mouse.move(700, 400)
    page.mouse.wheel(0, -100)
    expect(page.locator(".message")).to_have_count(50)
    expect(page.locator("#m60")).to_be_in_viewport()


def test_a_renamed_chat_is_renamed_in_the_sidebar(page, url, chat):
    chat.turn("Hi", "Hello")
    page.goto(f"{url}chat?id={chat.id}")
    chat.rename("Another name")
    expect(page.locator(".projects [aria-current]")).to_contain_text("Another name")
    page.reload()
    expect(page.locator(".projects [aria-current]")).to_contain_text("Another name")
