"""What a chat's page tells, in the viewer and in an export alike."""

import re

import pytest
from playwright.sync_api import expect

from bridge import export_session
from tests.history.viewer.browsing import press, write_turns

pytestmark = pytest.mark.slow

DAY = 86_400


def test_steps_are_shown_and_replayed_in_their_recorded_order(page, show, chat):
    chat.prompt("Go")
    for number in range(4):
        chat.think(f"thought {number}")
        chat.shell(f"command {number}")
    chat.think("last thought")
    chat.read_file("a.py")
    chat.say("The reply")
    chat.think("afterthought")
    chat.shell("last command")
    chat.turn("Thanks", "Welcome")
    pairs = [f"{kind} {number}" for number in range(4) for kind in ("thought", "command")]
    story = ["Go", *pairs, "last thought", "a.py", "The reply", "afterthought", "last command", "Thanks", "Welcome"]
    show(chat)
    expect(page.locator(".step")).to_have_text([re.compile(each) for each in story])
    for count, told in enumerate(story, 1):
        press(page, "ArrowRight")
        expect(page.locator(".step.now")).to_contain_text(told)
        expect(page.locator(".step:visible")).to_have_count(count)
    for told in story[-2::-1]:
        press(page, "ArrowLeft")
        expect(page.locator(".step.now")).to_contain_text(told)


def test_citations_file_links_tasks_and_answers_read_as_words(page, show, chat, project):
    chat.prompt("Go")
    chat.say(
        f"```12:14:src/app/main.py\nrun()\n```\n\nSee [it](file://{project}/b.py#L3).\n\n- [x] Done\n- [ ] Not yet"
    )
    chat.ask_question("Which one?", ["Red", "Blue"])
    chat.answer("Blue", text="but paler")
    show(chat)
    expect(page.locator("figcaption")).to_have_text("src/app/main.py:12-14")
    expect(page.get_by_text("See it b.py:3.")).to_be_visible()
    expect(page.locator(".task")).to_have_text(["☑ Done", "☐ Not yet"])
    expect(page.get_by_text("Answer: Blue; but paler")).to_be_visible()
    expect(page.get_by_role("main")).not_to_contain_text("selectedOptionIds")


def test_files_so_far_keeps_step_with_the_replay(page, show, chat):
    chat.prompt("Go")
    chat.read_file("b.py")
    chat.edit_file("a.py", "1\n", "2\n")
    chat.read_file("a.py")
    chat.edit_file("a.py", "2\n", "3\n")
    chat.edit_file("b.py", "1\n", "2\n")
    show(chat)
    both = ["b.pyread", "a.pyedited"]
    for listed in ([], ["b.pyread"], both, both, both, ["b.pyedited", "a.pyedited"]):
        press(page, "ArrowRight")
        expect(page.locator("#context-files li")).to_have_text(listed)


def test_the_panel_opens_today_s_text_and_lists_every_file_on_request(page, show, chat, project):
    (project / "given.py").write_text("todays_text = 1")
    chat.prompt("Go", files=["given.py"])
    with chat.cursor.batch():
        for number in range(105):
            chat.read_file(f"file{number}.py")
    show(chat)
    page.locator("#context-files summary").click()
    expect(page.get_by_role("complementary").get_by_text("todays_text")).to_be_visible()
    press(page, "End")
    expect(page.locator("#context-files li")).to_have_count(100)
    page.get_by_role("button", name="Show earlier files").click()
    expect(page.locator("#context-files li")).to_have_count(106)


@pytest.mark.parametrize("width", [1400, 360])
def test_long_paths_and_tool_names_are_shown_whole(page, url, chat, width):
    path = "packages/storefront/src/components/checkout/payment/methods/{}/components/forms/index.tsx"
    tool = "mcp-company_internal_knowledge_base-search_documents_by_semantic_similarity_{}"
    chat.prompt("Go")
    for each in ("card", "bank"):
        chat.read_file(path.format(each))
        chat.tool(tool.format(each), {"q": "x"}, {})
    page.set_viewport_size({"width": width, "height": 900})
    for route, places in (("chat", ".tool .name, .entries span"), ("analysis", ".findings code, th code")):
        page.goto(f"{url}{route}?id={chat.id}&at=1")
        if route == "chat" and width == 360:
            page.get_by_role("button", name="Context panel", exact=True).click()
        for name in (path.format("bank"), tool.format("bank")):
            shown = page.locator(places).filter(has_text=name)
            expect(shown.first).to_be_visible()
            boxes = (
                "all => all.flatMap(e => [e, e.parentElement]).filter(e => e.scrollWidth > e.clientWidth + 1).length"
            )
            assert shown.evaluate_all(boxes) == 0, (route, name)


def test_days_are_marked_in_the_reader_s_zone(page, show, cursor, chat):
    chat.turn("Begin", "Begun")  # 20:26 on 28 May in UTC, and the next morning in Tokyo
    with cursor.back_at(1_780_000_000 + 40 * DAY):
        chat.prompt("Go on")
    with cursor.back_at(1_780_000_000 + 40 * DAY + 6 * 3600):  # another day in UTC only
        chat.say("Going")
    with cursor.back_at(1_780_000_000 + 41 * DAY):
        chat.say("Gone")
    show(chat)
    expect(page.locator(".day")).to_have_text(
        ["Friday, May 29, 2026", "Wednesday, July 8, 2026", "Thursday, July 9, 2026"]
    )
    expect(page.locator("#m2 time")).to_contain_text("Jul 8")
    expect(page.locator("#m4 time")).to_be_visible()


def test_a_long_export_builds_little_at_first_yet_prints_whole_and_reads_without_scripts(page, browser, chat, home):
    write_turns(chat, 160)
    address = export_session(chat.id, format="html", output=home / "chat.html", anonymize_paths=True).as_uri()
    page.goto(f"{address}#m7")
    expect(page.locator(".message.current")).to_contain_text("Reply 3")
    expect(page.locator(".message")).to_have_count(50)
    expect(page.locator(".facts")).to_contain_text("anonymised")
    page.goto(f"{address}#at=201")
    expect(page.get_by_text("Reply 100")).to_be_in_viewport()
    page.pdf()
    expect(page.locator(".message")).to_have_count(320)
    with browser.new_context(java_script_enabled=False) as context:
        plain = context.new_page()
        plain.goto(address)
        expect(plain.locator(".message:visible")).to_have_count(320)


@pytest.mark.parametrize("height", [900, 560])
def test_scrolling_to_either_end_of_a_short_chat_makes_that_end_current(page, show, chat, height):
    chat.turn("Go", "Looking")
    chat.edit_file("a.py", "1\n", "2\n" * 6)
    chat.say("Done")
    page.set_viewport_size({"width": 1400, "height": height})
    show(chat)
    page.mouse.move(700, 100)
    for distance, position, files in ((900, "3 / 3", ["a.pyedited"]), (-900, "1 / 3", [])):
        page.mouse.wheel(0, distance)
        expect(page.locator("#position")).to_have_text(position)
        expect(page.locator("#context-files li")).to_have_text(files)


def test_the_budget_and_a_new_file_s_state_keep_step_with_the_replay(page, show, chat):
    shares = [{"id": "rules", "label": "Rules", "estimatedTokens": 3056}]
    chat.root["promptTokenBreakdown"] = {"categories": shares}
    chat.prompt("Go!!")
    chat.think("a" * 40)
    chat.shell("make", "b" * 396)
    chat.edit_file("a.py", "", "1\n")
    chat.edit_file("a.py", "1\n", "2\n")
    show(chat)
    expect(page.locator("section:has(#context-rules) .none")).to_contain_text("not recorded")
    for used, calls in (("~3,057", "0"), ("~3,067", "0"), ("~3,167", "~100")):
        press(page, "ArrowRight")
        expect(page.locator("#budget-used")).to_have_text(used)
        expect(page.locator("#budget-legend span").last).to_have_text(calls)
    for state in ("a.pycreated", "a.pyedited"):
        press(page, "ArrowRight")
        expect(page.locator("#context-files li")).to_have_text([state])


def test_the_panel_says_what_an_export_left_out(page, chat, home):
    chat.prompt("Go")
    chat.read_file("a.py")
    page.goto(export_session(chat.id, output=home / "chat.html", omit=["tools"]).as_uri())
    expect(page.locator("#context .none")).to_have_text(["Left out", "Left out", "None", "None"])


def test_a_replay_begun_again_starts_at_the_top_of_a_tall_prompt(page, show, chat):
    chat.turn("The first line" + "\n\nmore" * 80, "Done")
    page.clock.install()
    show(chat)
    press(page, "End")
    expect(page.get_by_text("Done")).to_be_in_viewport()
    press(page, " ", " ")
    expect(page.get_by_text("The first line")).to_be_in_viewport()
