import pytest
from playwright.sync_api import expect

from tests.history.export.chats import HOSTILE, MARKUP, everywhere, put
from tests.history.viewer.browsing import press, write_turns
from tests.simulators.story import write_history

pytestmark = pytest.mark.slow


def test_search_leads_to_the_matching_message(page, url, cursor):
    write_history(cursor.user_dir)
    page.goto(url)
    press(page, "/")
    page.keyboard.type("NEED A REFUND\n")
    page.locator("main li", has_text="need a refund").click()
    expect(page.locator("h1")).to_have_text("Fix the double charge at checkout")
    expect(page.locator(".message.current")).to_contain_text("need a refund")
    expect(page.locator(".message.current")).to_be_in_viewport()
    expect(page.locator("#find output")).to_have_text("1/1")
    page.get_by_role("link", name="Analysis", exact=True).click()
    expect(page.locator("tr", has_text="run_terminal_command_v2").locator("td").nth(1)).to_have_text("2")


def test_filters_hold_for_the_next_search_and_a_hit_in_an_output_is_opened(page, url, cursor):
    for project in ("shop", "blog"):
        chat = cursor.new_chat(f"/work/{project}", f"About the {project}")
        chat.prompt("Look around")
        chat.shell("ls", "zebra.txt")
    page.goto(f"{url}search?q=around")
    page.get_by_label("Project").select_option(label="blog")
    page.get_by_label("Also diffs").check()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".hits h2")).to_have_text(["About the blog"])
    page.locator("#search").fill("zebra")
    press(page, "Enter")
    expect(page.locator(".hits mark")).to_have_text(["zebra"])
    page.locator(".hits h2 a").click()
    expect(page.locator("#find output")).to_have_text("1/1")
    expect(page.get_by_text("zebra.txt")).to_be_in_viewport()


def test_replay_steps_by_keyboard_and_the_panel_keeps_up(page, show, chat, project):
    put(project / ".cursor/mcp.json", {"mcpServers": {"github": {}}})
    put(project / "AGENTS.md", "Write tests")
    chat.prompt("Go", files=["given.py"], contextWindowStatusAtCreation={"tokensUsed": 5000, "tokenLimit": 20_000})
    chat.say("Looking")
    chat.shell("ls", "the listing")
    chat.edit_file("made.py", "", "fresh = 1\n")
    chat.say("Finished")
    show(chat)
    panel, main = page.get_by_role("complementary"), page.get_by_role("main")
    for text in ("5,000 of 20,000 · 25%", "given.py", "AGENTS.md", "github"):
        expect(panel.get_by_text(text)).to_be_visible()
    expect(panel.get_by_text("made.py")).to_be_hidden()
    press(page, "ArrowRight")
    expect(main.get_by_text("Looking")).to_be_hidden()
    press(page, "ArrowRight", "ArrowRight")
    expect(main.get_by_text("the listing")).to_be_visible()
    expect(main.locator(".diff")).to_be_hidden()
    press(page, "ArrowRight")
    expect(main.locator(".step.now .diff .add")).to_have_text("fresh = 1")
    expect(panel.locator("#context-tools span")).to_have_text(["run_terminal_command_v2", "edit_file_v2"])
    expect(panel.get_by_text("made.py")).to_be_visible()
    expect(panel.locator("#budget-basis")).to_have_text("estimated")
    press(page, "ArrowLeft")
    expect(main.locator(".diff")).to_be_hidden()
    press(page, "Escape", "c")
    expect(main.get_by_text("Finished")).to_be_visible()
    expect(panel).to_be_hidden()


def test_replay_plays_to_the_end_and_stops(page, show, chat):
    chat.turn("Go", "Finished")
    page.clock.install()
    show(chat)
    press(page, " ")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.clock.run_for(5000)
    expect(page.locator("#position")).to_have_text("2 / 2")
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()


def test_hostile_text_stays_text(page, show, cursor):
    show(everywhere(cursor, HOSTILE))
    press(page, "e")
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator(".user .prose")).to_contain_text("![pixel](http://127.0.0.1:9/p.png)")
    assert page.locator("img, main script, aside script, a[href^='javascript' i]").count() == 0
    assert page.evaluate("window.hacked") is None


def test_hostile_text_stays_text_in_lists_search_and_charts(page, url, cursor):
    chat = everywhere(cursor, HOSTILE, f"/home/dev/{MARKUP}")
    for path in (
        "",
        "search?q=<img",
        "search?q=<img&exact=on",
        "search?q=<img&deep=on",
        f"analysis?id={chat.id}",
        "analysis",
        f"chat?id={chat.id}&q={MARKUP}",
    ):
        page.goto(url + path)
        expect(page.locator("main")).to_contain_text("<img src=")
        assert page.locator("img, body script").count() == 0


def test_a_long_chat_loads_as_it_is_read(page, url, chat):
    write_turns(chat, 200)
    page.goto(f"{url}chat?id={chat.id}")
    expect(page.locator(".message")).to_have_count(30)
    page.locator("#m29").scroll_into_view_if_needed()
    expect(page.locator(".message")).to_have_count(60)
    press(page, "End")
    expect(page.get_by_text("Reply 199")).to_be_in_viewport()
    page.get_by_role("button", name="Earlier messages").click()
    expect(page.locator(".message")).to_have_count(40)
    page.get_by_label("Message", exact=True).fill("201")
    expect(page.locator(".message.current")).to_contain_text("Reply 100")


def test_nothing_overflows_a_phone_and_the_theme_is_remembered(page, url, cursor):
    write_history(cursor.user_dir)
    chat = everywhere(cursor, "unbroken" * 40)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    page.get_by_role("button", name="List of chats", exact=True).click()
    page.get_by_role("button", name="light and dark").click()
    for path in ("", "search?q=e&exact=on", "search?q=unbroken", "analysis", f"chat?id={chat.id}"):
        page.goto(url + path)
        assert set(page.locator("main, .bar, .player").evaluate_all("all => all.map(e => e.scrollWidth)")) == {360}, (
            path
        )
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 24)")
    page.get_by_role("button", name="Context panel", exact=True).click()
    expect(page.get_by_role("complementary")).to_be_in_viewport(ratio=1)
