"""The demo's scripted agent as Claude, opencode or qwen, where the real ones differ from Cursor.

It runs as a script, and the habit `make` chooses one.
"""

import json
import sys
import threading
from pathlib import Path
from typing import ClassVar

# By its folder, since importing its package would slow each agent's start.
sys.path.append(str(Path(__file__).parents[2] / "bridge" / "demo" / "cursor"))

from acp_agent import HABITS, HOME, LOG, Json, ScriptedTurn, append, load, main, read_questions, write_options


class OtherTurn(ScriptedTurn):
    """What Claude, opencode and qwen share: a call is announced bare, and its request has the arguments."""

    options: ClassVar[list[Json]]

    def do_run(self, command: str) -> None:
        call = self.announce("Terminal", "execute", rawInput={})
        if self.request(call, self.options, title=command, rawInput={"command": command, "description": "Run it"}):
            self.report_exit(call, 3 if command.startswith("false") else 0)
        else:
            self.finish(call, "failed")
            self.has_given_up = True

    def do_background(self, command: str) -> None:
        """Start a background command, whose call completes at once.

        What the command's end wakes the agent to do follows an `!end`.
        """
        self.finish(self.announce(command, "execute", rawInput={"command": command, "run_in_background": True}))

    def report_exit(self, call: Json, code: int) -> None:
        """End a command's call with its exit code, as this make reports it."""
        self.finish(call, "failed" if code else "completed", rawOutput=f"Exit code {code}")


class ClaudeTurn(OtherTurn):
    """A turn as claude-agent-acp plays it."""

    hello: ClassVar[Json] = {"agentInfo": {"name": "@agentclientprotocol/claude-agent-acp"}, "authMethods": []}
    options = write_options(
        ("allow_once", "Yes"), ("allow_always", "Yes, and don't ask again for such commands"), ("reject_once", "No")
    )

    def play_unprompted(self, steps: list[str]) -> None:
        """Run steps with no prompt open, and mark their end with a usage update."""
        self.play_steps(steps)
        self.agent.update("usage_update", used=1, size=9, _meta={"_claude/origin": {"kind": "task-notification"}})

    def read_before(self, path: Path) -> str | None:
        return None  # even for a file that it writes over

    def do_ask(self, questions: str) -> None:
        """Ask the user questions. The agent has this tool only if the client offers forms."""
        if "form" not in self.agent.client_abilities.get("elicitation", {}):
            return
        fields: Json = {}
        for number, (prompt, options, allows_several) in enumerate(read_questions(questions)):
            choices = [{"const": option, "title": option, "description": f"Choose {option}"} for option in options]
            menu = {"type": "array", "items": {"anyOf": choices}} if allows_several else {"oneOf": choices}
            fields[f"question_{number}"] = {"type": "string", "description": f"{prompt}?", **menu}
            fields[f"question_{number}_custom"] = {"type": "string", "title": "Other"}
        call = self.announce("Asking for your input", "other")
        params = {"mode": "form", "toolCallId": call["toolCallId"], "message": "Please answer."}
        answer = self.agent.ask("elicitation/create", params | {"requestedSchema": {"properties": fields}})["result"]
        append(HOME / LOG, {"elicited": answer})
        self.finish(call)

    def do_plan(self, plan: str) -> None:
        """Propose a plan, which is in its call and not in the request."""
        call = self.announce("Approve Plan", "switch_mode", rawInput={"plan": plan.replace("\\n", "\n")})
        options = write_options(
            ("allow_once", "Yes, manually approve edits"),
            ("allow_always", "Yes, and use auto mode"),
            ("reject_once", "No, keep planning"),
        )
        self.finish(call, "completed" if self.request(call, options, rawInput={}, content=[]) else "failed")


class OpencodeTurn(OtherTurn):
    """A turn as opencode plays it."""

    hello: ClassVar[Json] = {
        "agentInfo": {"name": "OpenCode"},
        "authMethods": [{"id": "opencode-login", "description": "Run `opencode auth login` in the terminal"}],
    }
    options = write_options(("allow_once", "Allow once"), ("allow_always", "Always allow"), ("reject_once", "Reject"))

    def report_exit(self, call: Json, code: int) -> None:
        self.finish(call, rawOutput={"output": "ran", "metadata": {"exit": code}})

    def do_mcp(self, title: str) -> None:
        """Call an MCP tool, whose arguments follow the request."""
        call = self.announce("tracker_create_ticket", "other", rawInput={})
        threading.Timer(0.01, lambda: self.finish(call, "in_progress", rawInput={"title": title})).start()
        self.request(call, self.options, rawInput={})
        self.finish(call)

    def do_edit(self, argument: str) -> None:
        """Edit a file. Outside the workspace it asks twice under one id: for the folder, and then for the edit."""
        name, _, text = argument.partition(" ")
        path = Path(name).expanduser().absolute()
        call = self.announce("write", "edit", rawInput={"filePath": str(path), "content": f"{text}\n"})
        diff = {"type": "diff", "path": str(path), "oldText": "", "newText": f"{text}\n"}
        may_leave = path.is_relative_to(Path.cwd()) or self.request(
            call, self.options, title=str(path.parent), kind="other", rawInput={"parentDir": str(path.parent)}
        )
        if may_leave and self.request(call, self.options, title=str(path), content=[diff]):
            path.write_text(f"{text}\n")
            self.finish(call, rawOutput={"output": "Wrote file successfully."})
        else:
            self.finish(call, "failed")


class QwenTurn(OtherTurn):
    """A turn as qwen-code plays it."""

    hello: ClassVar[Json] = {"agentInfo": {"name": "qwen-code"}, "authMethods": [{"id": "openai", "name": "API key"}]}
    options = write_options(
        ("allow_always", "Always Allow in project"),
        ("allow_always", "Always Allow for user"),
        ("allow_once", "Allow"),
        ("reject_once", "Reject"),
    )

    def play_unprompted(self, steps: list[str]) -> None:
        """Run steps with no prompt open, and mark their end with `_qwencode/end_turn`."""
        self.play_steps(steps)
        self.agent.write({"method": "_qwencode/end_turn", "params": {"reason": "end_turn"}})

    def do_mcp(self, title: str) -> None:
        """Call an MCP tool. The request's title is its arguments, and the tool's name is only in `_meta`."""
        call, arguments = self.announce("create_ticket", "other"), {"title": title}
        meta = {"toolName": "mcp__tracker__create_ticket"}
        self.request(call, self.options, title=json.dumps(arguments), rawInput=arguments, _meta=meta)
        self.finish(call)

    def do_ask(self, questions: str) -> None:
        asked = [
            {"question": f"{prompt}?", "options": [{"label": each} for each in options], "multiSelect": allows_several}
            for prompt, options, allows_several in read_questions(questions)
        ]
        call = self.announce("Ask user questions", "think")
        options = write_options(("allow_once", "Submit"), ("reject_once", "Cancel"))
        self.request(call, options, _meta={"qwenQuestions": asked})
        self.finish(call)


MAKES: dict[str, type[ScriptedTurn]] = {
    "cursor": ScriptedTurn,
    "claude": ClaudeTurn,
    "opencode": OpencodeTurn,
    "qwen": QwenTurn,
}

if __name__ == "__main__":
    main(MAKES[load(HOME / HABITS).get("make", "cursor")])
