"""The viewer's exact and deep searches cover subagents, as its search by words does."""

import re

import pytest

from tests.history.viewer.serving import get


async def search(address, **query):
    return (await get(f"{address.url}search", params=query))[1].partition("</h1>")[2]


@pytest.mark.slow
async def test_exact_text_in_a_subagent_s_chat_is_shown_under_its_parent(address, cursor, chat, project):
    chat.say("No zebra here")
    child = chat.subagent("Survey", "Look around")
    helper = cursor.new_chat(None, "Deeper", parent=child)
    helper.prompt("Count each zebra")
    helper.edit_file("/work/herd.py", "a\n", "zebras = 3\n")
    for filters in ({}, {"workspace": str(project)}, {"chat": chat.id}, {"file": "herd.py"}):
        page = await search(address, q="zebra", deep="on", **filters)
        assert re.findall(r'data-row="(.*?)"', page) == [chat.id]
        assert re.findall(r"<small>(.*?)</small></a>", page) == [
            "message 3",
            "subagent · message 1",
            "subagent · diff · message 2",
        ]
    assert f"chat?id={helper.id}&amp;at=0" in await search(address, q="each zebra", exact="on")
    assert "Nothing holds" in await search(address, q="zebra", deep="on", workspace="none")
