import asyncio
import json
import os
import sys
import threading

import pytest

from bridge.daemon import machine
from bridge.daemon.agents.acp import process
from bridge.daemon.agents.acp.process import AgentProcess
from bridge.errors import BridgeError

MESSAGE = {"jsonrpc": "2.0", "method": "say", "params": {"text": "\x1b[31mred\x07 ]0;é"}}
LINE = json.dumps(MESSAGE, ensure_ascii=False).encode()
ESCAPES = [
    b"\x1b]0;shop: ready\x07",
    b"\x1b]2;{shop} \xe2\x9c\xb3\x1b\\",
    b"\x1b]0;two\nlines\x07",
    b"\x1b]0;two\nlines\x1b\\",
    b"\x1b[?25l\x1b[2K\r\x1b[1;32m\x1b[0 q",
    b"\x1bPtmux;\x1b\x1b]9;done\x07\x1b\\",
    b"\x1b(B\x1b7\x07",
]


async def receive_all(home, output):
    (home / "output").write_bytes(output)
    agent = await AgentProcess.start(["/bin/cat", "output"], str(home), os.environ)
    messages = []
    while message := await agent.receive():
        messages.append(message)
    await agent.close()
    return messages


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.first_case_quick
async def test_terminal_escapes_around_a_message_are_ignored(home, escape):
    lines = [escape + LINE, LINE + escape, escape * 2 + LINE + escape, escape, LINE]
    assert await receive_all(home, b"\n".join(lines) + b"\n") == [MESSAGE] * 4


async def test_floods_of_unfinished_escapes_cost_only_their_own_lines(home):
    floods = [b"\x1b]" * 300_000, b"\x1b[" + b"1" * 10**6, b"\x1b[1" * 200_000, b" " * 10**6 + b"\x1b"]
    assert await receive_all(home, b"\n".join([*floods, LINE]) + b"\n") == [MESSAGE]


async def test_an_agent_that_the_system_killed_is_said_to_be(home):
    agent = await AgentProcess.start(["/bin/sh", "-c", "kill -9 $$"], str(home), os.environ)
    assert await agent.receive() is None
    assert await agent.explain_end() == process.KILLED
    await agent.close()


async def test_the_users_python_variables_reach_the_agent_and_do_not_break_its_keeper(home):
    script = 'echo "{\\"jsonrpc\\": \\"2.0\\", \\"id\\": \\"$PYTHONHOME\\"}"; sleep 600 &'
    agent = await AgentProcess.start(["/bin/sh", "-c", script], str(home), os.environ | {"PYTHONHOME": "/other"})
    assert (await agent.receive())["id"] == "/other"
    assert await agent.receive() is None  # only once the keeper has ended `sleep`, which holds the pipe
    await agent.close()


async def test_a_folder_that_waits_on_a_dialog_holds_up_nothing_else_and_is_named(home, monkeypatch):
    answered, scandir = threading.Event(), os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda folder: answered.wait() and scandir(folder))
        patch.setattr(machine, "READ_SECONDS", 0.05)
        patch.setattr(sys, "platform", "darwin")
        with pytest.raises(BridgeError, match="macOS may be asking at the desk"):
            await AgentProcess.start(["/bin/cat"], str(home), os.environ)
        answered.set()
        await asyncio.sleep(0)


async def test_a_folder_that_macos_refuses_says_where_to_allow_it(home, monkeypatch):
    def refuse(_):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        patch.setattr(sys, "platform", "darwin")
        with pytest.raises(BridgeError, match=r"may not read .* Files and Folders"):
            await AgentProcess.start(["/bin/cat"], str(home), os.environ)
