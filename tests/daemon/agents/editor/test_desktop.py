import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import aiohttp
import pytest

from bridge.base.head import ChatHead
from bridge.daemon.agents.editor import desktop_route
from bridge.daemon.agents.editor.desktop_route import DesktopRoute
from bridge.daemon.protocols import Outcome, Send
from bridge.demo.cursor import DesktopBridge, ScriptedCursor

HEAD = ChatHead("c1")


@pytest.fixture
def folder(home):
    return home / ".cursor" / "desktop-bridge"


@pytest.fixture
def chat(home):
    with ScriptedCursor(home / "User") as cursor:
        yield cursor.new_chat(id=HEAD.id)


@pytest.fixture
async def bridge(chat, folder):
    async with DesktopBridge(chat.cursor, folder) as bridge:
        yield bridge


def amend(bridge, **fields):
    bridge.discovery_file.write_text(json.dumps(json.loads(bridge.discovery_file.read_text()) | fields))


async def test_a_reply_becomes_a_prompt_of_that_chat_unchanged(bridge, chat):
    other = chat.cursor.new_chat()
    text = '/fix "it" 🎉\n日本語\n'
    assert (await DesktopRoute().reach(HEAD)).obstacle is None
    assert await DesktopRoute().run(HEAD, Send(text)) == Outcome("sent")
    assert (chat.prompts, other.prompts) == ([text], [])


async def test_a_running_turn_is_not_interrupted(bridge, chat):
    chat.prompt("first")
    assert await DesktopRoute().run(HEAD, Send("second")) == Outcome("sent")
    assert chat.prompts == ["first"]
    chat.finish()
    assert chat.prompts == ["first", "second"]


async def test_a_reply_sent_now_goes_ahead_of_the_running_turn(bridge, chat):
    chat.prompt("first")
    assert await DesktopRoute().run(HEAD, Send("now", interrupts=True)) == Outcome("sent")
    assert chat.prompts == ["first", "now"]


@pytest.mark.parametrize(
    ("fault", "kind", "prompts"),
    [
        ("unknown-thread", "unsent", []),
        ("not-sendable", "unsent", []),
        ("error", "unknown", []),
        ("timeout", "unknown", []),
        ("timeout-after-storing", "unknown", ["hi"]),
        ("disconnect", "unknown", []),
        ("disconnect-after-storing", "unknown", ["hi"]),
    ],
)
async def test_only_a_certain_failure_is_unsent_and_nothing_is_tried_twice(bridge, chat, caplog, fault, kind, prompts):
    caplog.set_level(logging.DEBUG)
    bridge.fault = fault
    outcome = await DesktopRoute().run(HEAD, Send("hi"))
    assert (outcome.kind, chat.prompts, len(bridge.sent)) == (kind, prompts, 1)
    assert outcome.reason
    assert bridge.token not in outcome.reason + caplog.text


async def test_a_cursor_that_never_answers_may_have_the_reply(bridge, monkeypatch):
    monkeypatch.setattr(desktop_route, "SEND_SECONDS", 0.1)
    bridge.fault = "hang"
    assert (await DesktopRoute().run(HEAD, Send("hi"))).kind == "unknown"


@pytest.mark.parametrize("answer", [b"nonsense\r\n\r\n", b"HTTP/1.1 500 Oops\r\nContent-Length: 2\r\n\r\n[]"])
async def test_an_unreadable_answer_is_unknown(bridge, home, answer):
    async def babble(reader, writer):
        await reader.readuntil(b"}")
        writer.write(answer)
        writer.close()

    async with await asyncio.start_unix_server(babble, home / "s"):
        amend(bridge, socketPath=str(home / "s"))
        assert (await DesktopRoute().run(HEAD, Send("hi"))).kind == "unknown"


@pytest.mark.parametrize(("fault", "kind", "prompts"), [(None, "sent", ["hi"]), ("timeout", "unknown", [])])
async def test_the_next_cursor_is_asked_only_if_the_last_lacks_the_chat(bridge, chat, home, fault, kind, prompts):
    with ScriptedCursor(home / "Other") as other:
        async with DesktopBridge(other, bridge.discovery_file.parent) as newer:
            os.utime(bridge.discovery_file, (0, 0))
            if fault:
                other.new_chat(id=HEAD.id)
                newer.fault = fault
            assert (await DesktopRoute().run(HEAD, Send("hi"))).kind == kind
    assert (len(newer.sent), chat.prompts) == (1, prompts)


async def test_with_no_discovery_file_the_route_names_the_switch():
    assert "Settings > Beta" in (await DesktopRoute().reach(None)).obstacle
    assert (await DesktopRoute().run(HEAD, Send("hi"))).kind == "unsent"


@pytest.mark.parametrize("flaw", ["dead pid", "huge pid", "no socket", "dead socket", "old token", "new protocol"])
async def test_a_stale_or_foreign_discovery_file_sends_nothing(bridge, home, flaw):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead, socket.socket(socket.AF_UNIX) as left:
        left.bind(str(home / "left"))
    flaws = {
        "dead pid": {"pid": dead.pid},
        "huge pid": {"pid": 2**62},
        "no socket": {"socketPath": str(home / "gone")},
        "dead socket": {"socketPath": str(home / "left")},
        "old token": {"token": "0" * 64},
        "new protocol": {"protocolVersion": 2},
    }
    amend(bridge, **flaws[flaw])
    assert (await DesktopRoute().reach(HEAD)).obstacle
    assert ((await DesktopRoute().run(HEAD, Send("hi"))).kind, bridge.sent) == ("unsent", [])


async def test_broken_files_do_not_hide_a_good_one(bridge, folder):
    for number, content in enumerate([b"", b"\xff{", b"[]", b'{"pid": "x"}']):
        (folder / f"{number}.json").write_bytes(content)
    (folder / "folder.json").mkdir()
    assert await DesktopRoute().run(HEAD, Send("hi")) == Outcome("sent")


@pytest.mark.parametrize(("text", "kind"), [("語" * 90_000, "unsent"), (" \n", "refused")], ids=["huge", "blank"])
async def test_text_that_cursor_would_not_take_is_not_offered(bridge, text, kind):
    assert ((await DesktopRoute().run(HEAD, Send(text))).kind, bridge.sent) == (kind, [])


async def test_cursors_own_variable_moves_the_discovery_folder(chat, home, monkeypatch):
    monkeypatch.setenv("CURSOR_DESKTOP_BRIDGE_DIR", str(home / "elsewhere"))
    async with DesktopBridge(chat.cursor, home / "elsewhere"):
        assert (await DesktopRoute().reach(None)).obstacle is None


async def test_windows_connects_to_the_named_pipe(bridge, chat, monkeypatch):
    pipe = r"\\.\pipe\cursor-desktop"
    amend(bridge, socketPath=pipe)
    monkeypatch.setattr(desktop_route, "sys", SimpleNamespace(platform="win32"))
    pipes = {pipe: str(bridge.socket_path)}
    monkeypatch.setattr(aiohttp, "NamedPipeConnector", lambda path: aiohttp.UnixConnector(pipes[path]))
    assert (await DesktopRoute().run(HEAD, Send("hi")), chat.prompts) == (Outcome("sent"), ["hi"])
