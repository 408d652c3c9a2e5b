import re
from contextlib import closing
from html import unescape
from urllib.parse import urlencode

import pytest

from bridge import LibraryConfig
from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.model import Bubble
from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.daemon.agents.acp.transcripts import Transcripts
from bridge.history.backup.api import back_up
from bridge.history.export.prose import without_markdown
from bridge.history.viewer import searching
from bridge.history.viewer.server import serve
from tests.history.viewer.serving import get

KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"


async def search(address, words, **more):
    """The part of the page below its heading, which repeats the query."""
    return (await get(f"{address.url}search?{urlencode({'q': words, **more})}"))[1].partition("</h1>")[2]


def marks(page):
    return re.findall(r"<mark>(.*?)</mark>", page)


@pytest.fixture
def stripe(cursor):
    chat = cursor.new_chat("/work/shop", "Stripe webhook double charge")
    chat.prompt("Customers were billed twice => refund them")
    chat.edit_file("webhooks/stripe_handler.py", "a\n", "b\n")
    return chat


async def test_the_box_finds_a_chat_by_its_words_in_any_order_and_by_its_files(address, stripe):
    page = await search(address, "twice stripe")
    assert {"Stripe", "twice"} <= set(marks(page)) and f"chat?id={stripe.id}&amp;at=0&amp;q=twice" in page
    assert "change · message 2" in await search(address, "stripe_handler")
    nearest = await search(address, "stripe giraffe")
    assert "These are the nearest" in nearest and "without giraffe" in nearest


async def test_exact_text_is_there_on_request_and_for_what_is_no_word(address, stripe):
    assert marks(await search(address, "billed TWICE", exact="on")) == ["billed twice"]
    assert "No prompt or reply holds" in await search(address, "twice billed", exact="on")
    assert marks(await search(address, "=>")) == ["=&gt;"]


async def test_a_subagent_s_hit_is_under_its_parent_and_leads_to_its_own_message(address, stripe):
    child = stripe.subagent("Survey", "Look around")
    child.say("There is a zebra")
    page = await search(address, "zebra")
    assert "Stripe webhook" in page and f"chat?id={child.id}&amp;at=1" in page


@pytest.mark.parametrize("mode", [{}, {"exact": "on"}])
@pytest.mark.first_case_quick
async def test_results_come_a_page_at_a_time(address, cursor, mode):
    with cursor.batch():
        for _ in range(52):
            cursor.new_chat("/work/shop", "Same").prompt("A zebra")
    first, second = await search(address, "zebra", **mode), await search(address, "zebra", start=50, **mode)
    assert ("start=50" in first, "More chats" in second) == (True, False)
    assert len(set(re.findall(r'data-row="(.*?)"', first + second))) == 52


@pytest.mark.parametrize("mode", [{}, {"exact": "on"}])
async def test_a_right_guess_at_a_secret_gets_the_same_page_as_a_wrong_one(address, chat, mode):
    chat.prompt(f"DB_PASSWORD=hunter2hunter2\n-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----")
    for right, wrong in (
        ("hunter2hunter2", "hunter3hunter3"),
        ("DB_PASSWORD=hun", "DB_PASSWORD=xun"),
        ("MIIEvQ", "MIIEvX"),
    ):
        pages = [(await search(address, guess, **mode), guess) for guess in (right, wrong)]
        assert len({page.replace(guess.split("=")[-1], "") for page, guess in pages}) == 1, right
        assert (await get(f"{address.url}matches?{urlencode({'id': chat.id, 'q': right})}"))[1] == "[]"
    async with serve(LibraryConfig(), redact=False) as unredacted:
        assert marks(await search(unredacted, "hunter2hunter2", **mode)) == ["hunter2hunter2"]


def lines(page):
    """The text of each excerpt."""
    return [re.sub("</?mark>", "", line) for line in re.findall(r"<li><a href=[^>]*><span>(.*?)</span>", page)]


def found(page):
    return set(re.findall(r'data-row="(.*?)"', page))


async def follow(address, page, words):
    """Opens the link with those words."""
    link = unescape(re.search(rf'href="([^"]*)">{words}<', page)[1])
    return (await get(address.url + link))[1].partition("</h1>")[2]


async def test_a_word_that_occurs_three_times_in_a_long_chat_has_three_lines(address, chat):
    filler = "and so on " * 300
    chat.turn("Go on", f"The first zebra {filler} the second zebra {filler * 3}")
    chat.turn("Go on", "The third zebra")
    shown = lines(await search(address, "zebra"))
    assert [re.search(r"(\w+) zebra", line)[1] for line in shown] == ["first", "second", "third"]


@pytest.mark.parametrize("mode", [{}, {"exact": "on"}])
async def test_hits_that_do_not_fit_are_counted_and_can_all_be_read(address, cursor, chat, monkeypatch, mode):
    monkeypatch.setattr(searching, "LINES_PER_PAGE", 5)
    chat.say("A zebra in another chat")
    long = cursor.new_chat("/work/shop", "Zebra crossing")
    for number in range(7):
        long.say(f"zebra {number}")
    page = await search(address, "zebra", **mode)
    more = 7 - sum(line.startswith("zebra") for line in lines(page))
    first = await follow(address, page, f"{more} more in this chat")
    second = await follow(address, first, "More matches")
    assert lines(first) + lines(second) == [f"zebra {number}" for number in range(7)]


@pytest.mark.parametrize("mode", [{}, {"exact": "on"}])
async def test_a_result_s_title_opens_the_hit(address, chat, mode):
    chat.turn("Go on", "A zebra")
    assert f'<h2><a href="chat?id={chat.id}&amp;at=3&amp;q=zebra">' in await search(address, "zebra", **mode)


@pytest.mark.parametrize("mode", [{}, {"exact": "on"}, {"deep": "on"}])
@pytest.mark.first_case_quick
async def test_filters_keep_to_a_project_a_period_or_a_file(address, cursor, stripe, mode):
    with cursor.back_at(1e9):
        old = cursor.new_chat("/work/blog", "Old")
        old.prompt("A refund")
    homeless = cursor.new_chat(None, "Nowhere")
    homeless.prompt("A refund")
    for filters, expected in (
        ({"workspace": "", "since": "", "until": "", "file": ""}, [stripe, old, homeless]),
        ({"workspace": "/work/blog"}, [old]),
        ({"workspace": "none"}, [homeless]),
        ({"since": "2002-01-01"}, [stripe, homeless]),
        ({"until": "2002-01-01"}, [old]),
        ({"file": "stripe_handler.py"}, [stripe]),
    ):
        assert found(await search(address, "refund", **mode, **filters)) == {chat.id for chat in expected}, filters


async def test_a_file_needs_no_words(address, stripe):
    assert lines(await search(address, "", file="stripe_handler.py")) == ["webhooks/stripe_handler.py"]


async def test_a_period_that_ends_before_it_begins_is_explained_beside_the_filters(address):
    status, page, _ = await get(f"{address.url}search?q=Hi&since=2026-02-01&until=2026-01-01")
    assert status == 400 and "later than since" in page and 'value="2026-02-01"' in page


async def test_diffs_output_and_thinking_are_searched_on_request(address, chat):
    chat.prompt("Go on")
    chat.think("A zebra, perhaps")
    chat.shell("ls", "zebra.txt")
    chat.edit_file("a.py", "zebra = 1\n", "horse = 1\n")
    page = await follow(address, await search(address, "zebra"), "Search those too")
    assert sorted(re.findall(r"<small>(\w+) · message", page)) == ["diff", "output", "thinking"]


@pytest.mark.parametrize("mode", [{}, {"exact": "on"}])
async def test_an_excerpt_of_prose_has_no_markdown(address, chat, mode):
    chat.say("## The **zebra** is in [`zoo.py`](src/zoo.py)")
    page = await search(address, "zebra", **mode)
    assert (lines(page), marks(page)) == (["The zebra is in zoo.py"], ["zebra"])


@pytest.mark.parametrize(
    ("written", "sought", "shown"),
    [
        ("- [x] *one* ~~two~~ _three_ __and four__", "one", "one two three and four"),
        ("> 1. see ![a chart](x.png) ### Next", "see", "1. see a chart Next"),
        ("| a | b |", "a", "a | b"),
        ("…cut** here, and **so is `this…", "here", "…cut here, and so is this…"),
        ("…cut` here, `whole`", "here", "…cut here, whole"),
        ("see ```python x = 1 ```", "see", "see  x = 1 "),
        ("`**not bold**` a", "not", "**not bold** a"),
        ("f(*a, **b, **c), 2 * 3 * 4, a_b_c, __init__, rows[0](x), *.py", "rows", None),
        ("what is **sought** stays", "**sought", None),
        ("so does [a link](to/zoo.py)", "zoo", None),
    ],
)
def test_markdown_is_taken_out_of_an_excerpt_and_code_is_left(written, sought, shown):
    start = written.index(sought)
    text, ((begin, end),) = without_markdown(written, [(start, start + len(sought))])
    assert (text, text[begin:end]) == (shown or written, sought)


async def test_a_chat_that_only_the_backup_has_is_marked_in_every_list(address, stripe):
    back_up(LibraryConfig())
    assert "deleted</small>" not in (await get(address.url))[1]
    stripe.delete()
    for path in ("", "search?q=refund", "search?q=refund&exact=on"):
        sidebar, _, main = (await get(address.url + path))[1].partition("<main")
        assert [part.count("deleted</small>") for part in (sidebar, main)] == [1, 1], path


async def test_each_chat_names_its_agent(address, chat):
    prompt = Bubble("b", "user", "A zebra")
    with closing(Transcripts(paths.transcripts_file())) as transcripts:
        transcripts.save(HeadlessRecord(ChatHead("h", "Stripes", agent="claude"), "", length=1), [(0, prompt, prompt)])
    for path in ("", "search?q=zebra", "chat?id=h"):
        sidebar, _, main = (await get(address.url + path))[1].partition("<main")
        assert [part.count(">claude<") for part in (sidebar, main)] == [1, 1], path
    assert "<span>Cursor</span>" in (await get(f"{address.url}chat?id={chat.id}"))[1]
