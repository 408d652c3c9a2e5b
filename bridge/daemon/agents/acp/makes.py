"""What differs from one make of agent to another, beyond the protocol."""

import re
from dataclasses import dataclass
from typing import Any, Self

from bridge.cursor.decoding import first_string, record, records, string
from bridge.daemon.mirror.posts import shown

Json = dict[str, Any]

CURSOR_SIGN_IN = "Run `agent login` on that machine."
OTHER_SIGN_IN = "Sign in with its own program on that machine."

# Cursor reports a failure in a chunk of its own, and then ends the turn as if all were well.
_CURSOR_FAILURE = re.compile(
    r"""
      \n\n(?:Error:\ \S|[^\n]*(?<![\w.])(?:(?:Non)?Retriable|ActionRequired|Connect)Error:\ ).*
    | \s*(?:
        Error:\ \[\w+\].*
      | (?:Error:\ )?(?:(?:Non)?Retriable|ActionRequired|Connect)Error:\ .*
      | (?:Upgrade\ your\ plan|Add\ a\ payment\ method|Please\ sign\ in|Check\ your\ settings)\ to\ continue\b.*
      | Request\ blocked\b.*
      | Something\ went\ wrong\ communicating\ with\ the\ server\b.*
    )
    """,
    re.DOTALL | re.VERBOSE,
)
# Where a call carries its command's exit code: Cursor and qwen, opencode, Codex, and the terminal extension.
_EXIT_CODE_PATHS = (
    ("rawOutput", "exitCode"),
    ("rawOutput", "metadata", "exit"),
    ("rawOutput", "exit_code"),
    ("_meta", "terminal_exit", "exit_code"),
)


@dataclass(frozen=True, slots=True)
class AgentMake:
    """Which agent program this is (Cursor's, Claude, qwen or another), as far as its answer to `initialize` shows."""

    name: str = ""  # in lower case. Cursor's agent gives none.
    is_cursor: bool = False
    sign_in: str = OTHER_SIGN_IN

    @classmethod
    def from_initialize(cls, hello: Json) -> Self:
        """Read the make from the result of `initialize`."""
        name, methods = string(record(hello.get("agentInfo")).get("name")).lower(), records(hello.get("authMethods"))
        if "cursor" in name or any(method.get("id") == "cursor_login" for method in methods):
            return cls(name, is_cursor=True, sign_in=CURSOR_SIGN_IN)
        descriptions = (first_string(method, ("description", "name")) for method in methods)
        ways = [shown(description, 150) for description in descriptions if description]
        if not ways:
            return cls(name)
        return cls(name, sign_in=f"{OTHER_SIGN_IN} It offers: {'; '.join(ways[:3])}.")

    @property
    def may_be_cursor(self) -> bool:
        """Whether to allow for Cursor's quirks: true for Cursor, and for any agent that gives no name."""
        return self.is_cursor or not self.name

    @property
    def marks_end_of_own_turn(self) -> bool:
        """Whether it signals the end of work that no prompt began. With other makes, only silence shows that."""
        return "claude-agent-acp" in self.name or self.name == "qwen-code"

    def is_failure_text(self, chunk: str) -> bool:
        """Whether a turn has failed if this chunk of prose is its last."""
        return self.may_be_cursor and bool(_CURSOR_FAILURE.fullmatch(chunk))


def ends_own_turn(method: str, params: Json) -> bool:
    """Whether a message is Claude's or qwen's sign that it has stopped working."""
    update = record(params.get("update"))
    is_claudes = update.get("sessionUpdate") == "usage_update" and "_claude/origin" in record(update.get("_meta"))
    return is_claudes or method == "_qwencode/end_turn"


def has_failing_exit_code(call: Json) -> bool:
    """Whether a call's command has exited with another code than 0."""
    if record(record(call.get("rawOutput")).get("metadata")).get("exit", 0) is None:  # opencode has killed it
        return True
    for *parents, key in _EXIT_CODE_PATHS:
        holder = call
        for parent in parents:
            holder = record(holder.get(parent))
        if holder.get(key) not in (None, 0, "0"):
            return True
    return False


def is_watch(call: Json) -> bool:
    """Whether this is the call with which Cursor keeps a prompt open while a background shell runs."""
    return string(call.get("title")).startswith("Watching: ")


def starts_background_command(call: Json) -> bool:
    """Whether a call of Claude's or qwen's leaves a command running, whose end will wake the agent."""
    arguments = record(call.get("rawInput"))
    return bool(arguments.get("run_in_background") or arguments.get("is_background"))


def name_mcp_tool(call: Json) -> str:
    """Return `server: tool` for a call that Claude or qwen marks as one to an MCP server, or else nothing."""
    meta = record(call.get("_meta"))
    for name in (meta.get("toolName"), record(meta.get("claudeCode")).get("toolName"), call.get("name")):
        if string(name).startswith("mcp__"):
            return string(name).removeprefix("mcp__").replace("__", ": ", 1)
    return ""
