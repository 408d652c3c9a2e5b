"""A real agent learns from an earlier chat, through `cursor-bridge mcp`."""

import json
import sys
import time

import pytest

from bridge.demo.cursor import ScriptedCursor
from tests.daemon.agents.acp.real.rigging import start_chat
from tests.daemon.agents.acp.real.steps import say, use_tool
from tests.daemon.agents.acp.rigging import answer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("agent_name", ["claude"])
async def test_claude_code_finds_a_chat_and_blames_a_line(rig, model, home):
    code = "TAX_RATE = 0.19\n"
    (rig.project / "tax.py").write_text(code)
    with ScriptedCursor(home / "Earlier") as cursor, cursor.back_at(time.time() - 86_400):
        chat = cursor.new_chat(str(rig.project), "Taxes")
        chat.prompt("Use the German rate")
        chat.say("Invoices go to Hamburg, so it is 19%.")
        chat.edit_file("tax.py", "", code)
        chat.finish()
    server = {"command": sys.executable, "args": ["-m", "bridge", "mcp", "--data-path", str(home / "Earlier")]}
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"history": server}}))
    settings = home / ".claude" / "settings.json"
    permissions = {"permissions": {"defaultMode": "default", "allow": ["mcp__history"]}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | permissions))

    steps = [
        use_tool("", claude=("mcp__history__find_chats", {"query": "invoices"})),
        use_tool("", claude=("mcp__history__blame", {"path": "tax.py"})),
        say("Now I know."),
    ]
    thread = await start_chat(rig, model, "Why this tax?", *steps)
    await answer(rig, thread, "Now I know.")
    assert "Invoices go to Hamburg" in model.conversation
    assert "Use the German rate" in model.conversation
