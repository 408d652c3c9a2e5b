import re
from urllib.parse import urlencode

import pytest

from bridge import LibraryConfig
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
