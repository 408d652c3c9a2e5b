import json
import socket
from urllib.parse import urlsplit

import aiohttp
import pytest

from bridge import BridgeError, LibraryConfig
from bridge.export import audit
from bridge.web.pages import PAGE
from bridge.web.server import serve
from tests.export.chats import everywhere

ROUTES = ["", "chat", "messages", "find", "search", "analysis", "static/chat.js", "export"]


@pytest.fixture
async def address(chat):
    chat.turn("Hi", "Hello")
    async with serve(LibraryConfig()) as served:
        yield served


async def get(url, method="GET", **options):
    async with aiohttp.request(method, url, **options) as response:
        return response.status, await response.text(), response.headers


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
    assert [json.loads(line)["surface"] for line in audit.log_path().read_text().splitlines()] == ["viewer"]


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
        ("analysis?workspace=/empty", 200, "0 chats"),
        ("search?q=absent", 200, "No prompt or reply"),
        ("?workspace=", 200, "No project"),
    ],
)
async def test_an_odd_address_is_explained(address, chat, path, status, said):
    answer = await get(address.url + path.replace("ID", chat.id))
    assert (answer[0], said in answer[1]) == (status, True)


async def test_a_long_chat_is_sent_a_page_at_a_time(address, cursor, chat):
    with cursor.batch():
        for number in range(400):
            chat.say(f"Reply {number}.")
    _, page, _ = await get(f"{address.url}chat?id={chat.id}&at=302")
    assert (page.count("<article"), "Reply 300." in page, "Hello" in page) == (PAGE, True, False)
    assert json.loads((await get(f"{address.url}find?id={chat.id}&q=REPLY 7."))[1]) == [9]
    chat.say("News")
    assert "News" in (await get(f"{address.url}chat?id={chat.id}&at=999"))[1]


async def test_secrets_are_hidden_on_every_page(address, cursor):
    token = "ghp_" + "a1B2c3D4e5" * 4
    chat = everywhere(cursor, f"see {token}")
    for path in ("", "search?q=see", f"chat?id={chat.id}", f"analysis?id={chat.id}"):
        _, page, _ = await get(address.url + path)
        assert "[REDACTED]" in page and token not in page


async def test_search_does_not_show_one_line_of_a_private_key(address, chat):
    line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
    chat.prompt(f"-----BEGIN PRIVATE KEY-----\n{line}\n-----END PRIVATE KEY-----")
    _, page, _ = await get(f"{address.url}search?q=MIIE")
    assert "1 match" in page and line[4:] not in page


async def test_a_port_in_use_is_explained(chat):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BridgeError, match="--port"):
        await serve(LibraryConfig(), port=taken.getsockname()[1]).__aenter__()
