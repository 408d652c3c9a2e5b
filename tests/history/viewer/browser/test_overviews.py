"""The analysis, and the pages that say what went wrong."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_each_chat_s_bar_is_named_and_stands_on_an_axis(page, url, cursor):
    for name, used in (("Small", 20_000), ("Large", 80_000)):
        cursor.new_chat("/work/shop", name).prompt("Go", contextWindowStatusAtCreation={"tokensUsed": used})
    page.goto(f"{url}analysis")
    chart = page.locator(".card", has_text="Context window at each chat’s peak")
    expect(chart.get_by_role("link")).to_have_text(["Large", "Small"])
    expect(chart.locator(".axis span")).to_have_text(["0", "40k", "80k"])
    axis, bar = chart.locator(".axis").bounding_box(), chart.locator("rect").last.bounding_box()
    assert (bar["x"], bar["width"]) == pytest.approx((axis["x"], axis["width"] / 4), abs=1)
    chart.get_by_role("link", name="Small").click()
    expect(page.locator("h1")).to_have_text("Small")


def test_a_tooltip_gives_the_same_local_time_as_the_chat(page, url, chat):
    chat.turn("Hi", "Hello")
    page.goto(f"{url}chat?id={chat.id}")
    expect(page.locator("#m0 time")).to_have_attribute("title", "May 29, 2026, 5:26 AM")
    page.goto(f"{url}analysis?id={chat.id}")
    expect(page.locator(".plot title").first).to_contain_text("at message 1, May 29, 2026, 5:26 AM")
    expect(page.locator(".plot text")).to_have_text(["1", "2", "message"])


@pytest.mark.parametrize("path", ["nope", "no/such/page", "?workspace=/gone", "analysis?workspace=/gone", "chat?id=x"])
def test_what_is_not_there_gets_a_whole_page_with_a_way_back(page, url, chat, path):
    chat.turn("Hi", "Hello")
    assert page.goto(url + path).status == 404
    expect(page.locator("h1")).to_have_text("Not found")
    assert "404" in page.problems.pop()  # and no style or script is missing
    page.get_by_role("link", name="Back to your chats").click()
    expect(page.locator("h1")).to_have_text("Your Cursor history")


def test_a_wrong_token_gets_a_page_that_gives_nothing_away(page, url, chat):
    chat.turn("Hi", "Hello")
    origin, token, _ = url.rsplit("/", 2)
    assert page.goto(f"{origin}/yesterday/chat?id={chat.id}").status == 403
    expect(page.locator("h1")).to_have_css("font-size", "22px")
    expect(page.get_by_text("cursor-bridge ui")).to_be_visible()
    assert token not in page.content() and "Fix login" not in page.content()
    assert "403" in page.problems.pop()


def test_an_empty_profile_s_analysis_says_so(page, url):
    page.goto(f"{url}analysis")
    expect(page.get_by_text("Nothing to analyse yet")).to_be_visible()
    expect(page.locator(".tiles, .card")).to_have_count(0)
    page.get_by_role("link", name="Back to your chats").click()
    expect(page.get_by_text("No chats yet")).to_be_visible()
