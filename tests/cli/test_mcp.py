"""`cursor-bridge mcp`: its tools with the real privacy rule, and the whole server with the official client."""

import json
import subprocess
import sys
import time
from functools import partial

import pytest

from bridge.base import paths
from bridge.cli.mcp import ConfiguredPrivacy
from bridge.cursor.layouts.transcripts import slug
from bridge.cursor.locate import default_user_dir
from bridge.daemon.replies.notes import hash_title
from bridge.daemon.settings.loading import default_config_path
from bridge.daemon.store.store import open_store
from bridge.daemon.store.take_backs import Origin
from bridge.demo.cursor import ScriptedCursor
from bridge.errors import BridgeError
from bridge.history.mcp import HistoryTools
from tests.history.profiles import line, prompt_line, transcript

COMMAND = [sys.executable, "-m", "bridge", "mcp"]
CODE = "def total(order):\n    return sum(order.prices)\n"
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def cursor(home):
    with ScriptedCursor(default_user_dir()) as cursor, cursor.back_at(time.time() - 86_400):
        yield cursor


@pytest.fixture
def shop(home):
    (home / "shop" / ".git").mkdir(parents=True)
    (home / "shop" / "src").mkdir()
    (home / "shop" / "cart.py").write_text(CODE)
    return home / "shop"


@pytest.fixture
def chat(cursor, shop):
    chat = cursor.new_chat(str(shop), "Totals", "totals")
    chat.prompt(f"Add up the prices, with {TOKEN}")
    chat.say("Summing them.")
    chat.edit_file("cart.py", "", CODE)
    chat.finish()
    cursor.new_chat("/work/blog", "Blog", "blog").turn("Write about prices", "Written.")
    return chat


def serve(folder, is_for_all_projects=False):
    return HistoryTools(str(folder), is_for_all_projects, partial(ConfiguredPrivacy, None, None))


def ids(result):
    return {chat["id"] for chat in result["chats"]}


def configure(text):
    default_config_path().parent.mkdir(parents=True, exist_ok=True)
    default_config_path().write_text(text)


def test_only_the_project_is_covered_unless_all_are_asked_for(chat, shop, home):
    tools = serve(shop / "src")
    assert ids(tools.list_chats()) == ids(tools.find_chats("prices")) == {"totals"}
    with pytest.raises(BridgeError, match="No chat here"):
        tools.read_chat("blog")
    (home / "other.py").write_text(CODE)
    (shop / "link.py").symlink_to(home / "other.py")
    for path in ("../../other.py", "../link.py"):
        with pytest.raises(BridgeError, match="outside"):
            tools.blame(path)
    assert ids(serve(home).list_chats()) == set()
    assert ids(serve(shop, True).find_chats("prices")) == {"totals", "blog"}


def test_another_projects_chat_is_not_named_for_a_line_here(cursor, shop):
    cursor.new_chat("/work/blog").edit_file(str(shop / "cart.py"), "", CODE)
    assert serve(shop).blame("cart.py")["spans"] == []
    assert serve(shop, True).blame("cart.py")["spans"][0]["lines"] == ["1-2"]


def test_an_agent_does_not_find_its_own_chat(cursor, chat, shop):
    with cursor.back_at(time.time() - 60):
        cursor.new_chat(str(shop), id="mine").turn("What about prices?", "Looking.")
    tools = serve(shop)
    assert ids(tools.list_chats()) == ids(tools.find_chats("prices")) == {"totals"}
    assert ids(tools.list_chats(include_recent=True)) == {"totals", "mine"}


def test_secrets_are_redacted_everywhere(chat, shop):
    chat.rename(f"Use {TOKEN}")
    chat.shell(f"login {TOKEN}", f"Logged in with {TOKEN}")
    chat.edit_file("auth.py", "", f"TOKEN = '{TOKEN}'\n")
    tools = serve(shop)
    for result in (
        tools.list_chats(),
        tools.find_chats("prices"),
        tools.read_chat("totals", details=True),
        tools.blame("cart.py"),
    ):
        assert "[REDACTED]" in str(result) and TOKEN[4:14] not in str(result)
    assert ids(tools.find_chats(TOKEN)) == set()


@pytest.mark.parametrize("name", [".env", "vault/plans.txt"])
def test_a_private_or_excluded_files_content_leaves_by_no_tool(chat, shop, name):
    configure(f"[cursor]\nexclude = ['{shop}/vault']\n")
    (shop / "vault").mkdir()
    (shop / name).write_text("zanzibar\n")
    chat.edit_file(name, "", "zanzibar\n")
    chat.read_file(name, "zanzibar\n")
    chat.shell(f"cat {name}", "zanzibar\n")
    chat.shell(f"echo zanzibar > {name}")
    tools = serve(shop)
    page = str(tools.read_chat("totals", details=True))
    assert "order.prices" in page and "zanzibar" not in page and "plans.txt" not in page
    assert ids(tools.find_chats("zanzibar")) == set()
    with pytest.raises(BridgeError, match="private"):
        tools.blame(name)


def test_exclude_holds_from_the_next_request_and_a_faulty_config_lets_nothing_out(chat, shop, monkeypatch):
    tools = serve(shop, True)
    assert ids(tools.list_chats()) == {"totals", "blog"}
    configure("[cursor]\nexclude = ['/work/blog']\n")
    assert ids(tools.list_chats()) == ids(tools.find_chats("prices")) == {"totals"}
    with pytest.raises(BridgeError, match="No chat here"):
        tools.read_chat("blog")
    monkeypatch.setenv("CURSOR_BRIDGE_CURSOR__EXCLUDE", json.dumps([str(shop)]))
    assert ids(tools.list_chats()) == {"blog"}
    configure("[cursor]\nexlude = ['/work/blog']\n")
    with pytest.raises(BridgeError, match="did you mean `exclude`"):
        tools.list_chats()


def test_exclude_covers_the_relative_paths_of_a_transcript_that_records_no_project(cursor, shop, home):
    configure(f"[cursor]\nexclude = ['{shop}/vault']\n")
    call = {"type": "tool_use", "name": "Write", "input": {"path": "vault/plans.txt", "contents": "zanzibar"}}
    other = {"type": "tool_use", "name": "Write", "input": {"path": "cart.py", "contents": CODE}}
    transcript(home, "t", prompt_line("Plan") + line("assistant", "Done", call, other), slug(str(shop)))
    page = str(serve(shop).read_chat("t", details=True))
    assert "order.prices" in page and "zanzibar" not in page and "plans.txt" not in page


@pytest.mark.parametrize("name", [None, "Log in with horse9"])
async def test_words_taken_back_in_discord_leave_by_no_tool(cursor, shop, name):
    chat = cursor.new_chat(str(shop), name, "login")
    chat.prompt("Log in with horse9")
    chat.edit_file("cart.py", "", CODE)
    chat.say("Logged in.")
    tools = serve(shop)

    def ask_all():
        found = [tools.list_chats(), tools.find_chats("logged"), tools.read_chat("login"), tools.blame("cart.py")]
        return ["horse9" in str(each) for each in found] + [bool(ids(tools.find_chats("horse9")))]

    async with open_store(paths.state_dir() / "bridge.db") as store:
        assert all(ask_all())
        origin = Origin(1, 1, chat.id, hash_title("Log in with horse9"), 0)
        await store.take_backs.take_back_origin(origin, "Untitled", None)
        assert not any(ask_all())
    assert not any(ask_all())


def test_nothing_leaves_while_what_was_taken_back_cannot_be_read(chat, shop):
    (paths.private_dir(paths.state_dir()) / "bridge.db").write_bytes(b"rubbish" * 999)
    with pytest.raises(BridgeError, match="taken back"):
        serve(shop).list_chats()


def test_pages_are_small_and_add_up_to_the_whole_chat(cursor, shop):
    texts = ["Short", "word " * 6000 + "end", "Go on", "Done"]
    chat = cursor.new_chat(str(shop), id="long")
    chat.turn(*texts[:2])
    chat.turn(*texts[2:])
    read, place = [""] * 4, {}
    while place is not None:
        page = serve(shop).read_chat("long", **place)
        assert len(json.dumps(page)) < 13_000
        for message in page["messages"]:
            read[message["message"]] += message["text"]
        place = page["next"]
    assert read == texts


@pytest.mark.slow
async def test_the_official_client_uses_every_tool_with_no_config_and_survives_bad_requests(chat, shop, home):
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], cwd=shop, env={"HOME": str(home)})
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["find_chats", "list_chats", "read_chat", "blame"]
        assert all(tool.annotations.read_only_hint and tool.description for tool in tools)
        for name, arguments, complaint in [
            ("erase", {}, "erase"),
            ("find_chats", {}, "query"),
            ("find_chats", {"query": "a" * 5000}, "over 4096"),
            ("list_chats", {"limit": "many"}, "limit"),
            ("list_chats", {"limit": 1000}, "from 1 to 50"),
            ("list_chats", {"since": "soon"}, "an age such as"),
            ("read_chat", {"id": "totals", "start": 99}, "start must be"),
            ("blame", {"path": "cart.py", "start": 9}, "from 1 to 2"),
            ("blame", {"path": "gone.py"}, "There is no file"),
            ("blame", {"path": "a\0b"}, "a file's path"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and complaint in result.content[0].text

        async def call(name, **arguments):
            return json.loads((await client.call_tool(name, arguments)).content[0].text)

        assert ids(await call("list_chats")) == ids(await call("find_chats", query="prices")) == {"totals"}
        (span,) = (await call("blame", path="cart.py"))["spans"]
        page = await call("read_chat", id=span["chatId"], start=span["message"])
        assert page["messages"][0]["text"].startswith("Summing them.\n[edit_file_v2, completed: ")


@pytest.mark.slow
def test_the_server_outlives_lines_that_are_not_mcp(shop):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "initialize", "params": hello}).encode()
    with subprocess.Popen(COMMAND, cwd=shop, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b"\n".join([b"hello", b"\xff\0", b"[]", b'{"id": 1}', b"[" * 100_000, request, b""]))
        server.stdin.flush()
        answer = next(answer for answer in map(json.loads, server.stdout) if answer.get("id") == 7)
        server.stdin.close()
        assert (answer["result"]["serverInfo"]["name"], server.wait()) == ("cursor-bridge", 0)
