import json
import re
import socket
from urllib.parse import urlsplit

import pytest

from bridge import BridgeError, LibraryConfig
from bridge.history.export import api
from bridge.history.viewer.server import PAGE, serve
from tests.history.export.chats import everywhere
from tests.history.viewer.serving import get

ROUTES = ["", "chat", "messages", "search", "analysis", "static/chat.js", "export"]
ROUTES += ["message", "matches", "changes", "progress"]


async def test_every_route_wants_the_token_and_our_own_host_and_origin(address, chat):
    parts = urlsplit(address.url)
    assert parts.hostname == "127.0.0.1"
    for route in ROUTES:
        request = {"method": "POST", "data": {"id": chat.id, "format": "json"}} if route == "export" else {}
        path = f"{route}?id={chat.id}"
        for url, headers, expected in [
            (f"http://{parts.netloc}/{path}", {}, 403),
            (f"{address.url[:-2]}é/{path}", {}, 403),
            (address.url + path, {"Host": f"rebound.example:{parts.port}"}, 403),
            (address.url + path, {"Origin": "http://127.0.0.1:1"}, 403),
            (address.url + path, {"Origin": "null"}, 403),
            (address.url + path, {"Origin": f"http://{parts.netloc}"}, 200),
        ]:
            status, _, answered = await get(url, headers=headers, **request)
            assert status == expected, (url, headers)
            assert answered["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert [json.loads(line)["surface"] for line in api.audit_log_path().read_text().splitlines()] == ["viewer"]


async def test_the_address_handed_to_the_browser_works_once(address):
    assert [(await get(address.once))[0] for _ in range(2)] == [200, 403]


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("chat?id=nobody", 404, "No chat has the id"),
        ("chat", 404, "No chat has the id"),
        ("chat?id=ID&at=-1", 400, "must be a message"),
        ("chat?id=ID&at=999", 200, "Hello"),
        ("analysis?workspace=relative", 400, "absolute path"),
        ("analysis?workspace=/empty", 404, "no chats in a project at /empty"),
        ("message?id=ID&at=2", 404, "no longer in the chat"),
        ("matches?id=ID&q=" + "a" * 201, 400, "at most 200 characters"),
        ("search", 200, "Type what you remember"),
        ("search?q=hello&start=50", 200, "no more chats"),
        ("search?q=absent", 200, "No prompt or reply"),
        ("?workspace=", 404, "no chats outside a project"),
    ],
)
@pytest.mark.first_case_quick
async def test_an_odd_address_is_explained(address, chat, path, status, said):
    answer = await get(address.url + path.replace("ID", chat.id))
    assert (answer[0], said in answer[1]) == (status, True)


async def test_chats_outside_any_project_have_a_list_of_their_own(address, cursor):
    cursor.new_chat(None, "Homeless").turn("Hi", "Hello")
    main = (await get(f"{address.url}?workspace="))[1].partition("<main")[2]
    assert ("<h1>No project</h1>" in main, "Homeless" in main, "Fix login" in main) == (True, True, False)


@pytest.mark.slow
async def test_a_long_chat_is_sent_a_page_at_a_time(address, cursor, chat):
    with cursor.batch():
        for number in range(400):
            chat.say(f"Reply {number}.")
    _, page, _ = await get(f"{address.url}chat?id={chat.id}&at=302")
    assert (page.count("<article"), "Reply 300." in page, "Hello" in page) == (PAGE, True, False)
    assert json.loads((await get(f"{address.url}matches?id={chat.id}&q=REPLY 7."))[1]) == [[9, 1]]
    news = chat.say("News")
    assert "News" in (await get(f"{address.url}chat?id={chat.id}&at=999"))[1]
    chat.finish()
    await get(f"{address.url}chat?id={chat.id}")
    chat.update(news, text="Rewritten in place")
    assert "Rewritten in place" in (await get(f"{address.url}chat?id={chat.id}&at=999"))[1]


async def test_an_open_page_is_sent_nothing_until_its_chat_changes(address, chat):
    version = re.search(r'data-version="(.*?)"', (await get(f"{address.url}chat?id={chat.id}"))[1])[1]
    changes = f"{address.url}changes?id={chat.id}&version={version}"
    assert (await get(changes))[0] == 204
    chat.rename("Another name")
    assert "<h1>Another name</h1>" in (await get(changes))[1]


async def test_lists_go_by_last_activity_and_tell_namesakes_apart(address, cursor):
    places = ("/work/acme/api", "/work/api", "/home/acme/api", "vscode-remote://ssh-remote+box/work/api")
    old, *_ = chats = [cursor.new_chat(place, f"Chat {number}") for number, place in enumerate(places)]
    for each in (*chats, cursor.new_chat(places[0])):
        each.turn("An opening prompt", "Hello")
    with cursor.back_at(1_780_000_000 + 40 * 86_400):
        old.turn("Go on", "Going")
    sidebar, main = (await get(address.url))[1].split("<main")
    for part in (sidebar, main):
        assert re.findall(r"Chat \d|An opening prompt", part) == [
            "Chat 0",
            "An opening prompt",
            "Chat 3",
            "Chat 2",
            "Chat 1",
        ]
        assert re.findall(r">(api \(.*?\))<", part) == [
            "api (work)",
            "api (ssh-remote+box)",
            "api (home)",
            "api (/work/api)",
        ]
        assert re.search(r'Chat 0</span><time datetime="2026-07-07', part)
    results = (await get(f"{address.url}search?q=hello&exact=on"))[1].partition("<main")[2]
    assert re.findall(r"Chat \d", results) == ["Chat 0", "Chat 3", "Chat 2", "Chat 1"]


async def test_a_chat_and_its_analysis_count_the_same_files_and_a_partial_time_says_so(address, chat):
    chat.prompt("Go")
    chat.edit_file("scratch.py", "", "a\n")
    chat.tool("delete_file", {"relativeWorkspacePath": "scratch.py"}, {})
    chat.edit_file("kept.py", "a\n", "b\n")
    chat.tool("mcp-db-query", {}, {}, additional={"startedAtMs": 100, "completedAtMs": 400})
    chat.tool("mcp-db-query", {}, {})
    assert "1 file changed" in (await get(f"{address.url}chat?id={chat.id}"))[1]
    _, page, _ = await get(f"{address.url}analysis?id={chat.id}")
    assert "<b>1</b>file changed" in page and "300 ms<small>partial: 1 of 2 calls" in page


async def test_secrets_are_hidden_on_every_page(address, cursor):
    token = "ghp_" + "a1B2c3D4e5" * 4
    chat = everywhere(cursor, f"see {token}")
    for path in ("", "search?q=see", f"chat?id={chat.id}", f"analysis?id={chat.id}"):
        _, page, _ = await get(address.url + path)
        assert "[REDACTED]" in page and token not in page


async def test_a_port_in_use_is_explained(chat):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BridgeError, match="--port"):
        await serve(LibraryConfig(), port=taken.getsockname()[1]).__aenter__()


async def test_chats_outside_any_project_have_an_analysis_of_their_own(address, cursor):
    cursor.new_chat(None, "Homeless").turn("Hi", "Hello")
    assert 'href="analysis?workspace="' in (await get(address.url))[1]
    main = (await get(f"{address.url}analysis?workspace="))[1].partition("<main")[2]
    assert "<h1>No project</h1>" in main and "<b>1</b>prompt" in main


async def test_the_analysis_gives_a_peak_its_own_limit_and_marks_a_partial_total(address, chat):
    chat.prompt("Go", contextWindowStatusAtCreation={"tokensUsed": 900, "tokenLimit": 1_000_000})
    chat.say("Done", tokenCount={"inputTokens": 70, "outputTokens": 7})
    chat.prompt("Again", contextWindowStatusAtCreation={"tokensUsed": 125_000, "tokenLimit": 128_000})
    chat.subagent("Helper", "Help")
    _, page, _ = await get(f"{address.url}analysis")
    assert "98% of the limit of 128,000" in page and "partial: 1 of 2 chats" in page and ">Helper</a>" in page


async def test_only_a_subagent_s_chat_that_is_stored_is_linked(address, chat):
    child = chat.subagent("Help", "Count")
    chat.tool("task_v2", {"description": "Lost"}, {"agentId": "gone"})
    _, page, _ = await get(f"{address.url}chat?id={chat.id}")
    assert f"chat?id={child.id}" in page and "chat?id=gone" not in page and "chat is not stored" in page
    assert "Parent chat" in (await get(f"{address.url}chat?id={child.id}"))[1]
    assert "cursor-bridge list" not in (await get(f"{address.url}chat?id=gone"))[1]


async def test_an_error_page_shows_a_command_as_code(address, monkeypatch):
    def refuse(*_):
        raise BridgeError("Run `a <b>` first.")

    monkeypatch.setattr("bridge.history.viewer.chats.open_chat", refuse)
    assert "Run <code>a &lt;b&gt;</code> first." in (await get(f"{address.url}chat?id=x"))[1]
