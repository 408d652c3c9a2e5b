"""Runs the installed hooks as Cursor does: from `hooks.json`, through a shell, with JSON on stdin."""

import asyncio
import json
import os
import signal
import subprocess
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from bridge.demo.cursor.chat import ScriptedChat
from bridge.demo.cursor.editor import ScriptedCursor
from bridge.demo.cursor.rows import Row

DEFAULT_TIMEOUT = 60
DEFAULT_LOOP_LIMIT = 5


@dataclass(frozen=True, slots=True)
class HookRun:
    """The exit code and output of one run of a hook."""

    event: str
    exit_code: int | None  # None when it ran into its timeout
    stdout: bytes
    stderr: bytes


class Hooks:
    """Plays a chat's prompts and turn ends together with their hooks. Leaving it kills any that still wait.

        async with Hooks() as hooks:
            await hooks.prompt(chat, "Run the tests")
            ending = hooks.finish(chat)
            ...
            reply = await ending  # the follow-up, by now the chat's next prompt; or None

    `bom` starts stdin as Windows does. `drop_output` is Cursor's bug of not reading what a hook printed. Where
    Cursor's ways are unknown, set `ignored_endings` to have it drop follow-ups after those, and `longest_timeout` to
    have it end hooks sooner than their entries say. Without `reports_rejections`, a rejected call fires no hook.
    """

    def __init__(
        self, hooks_file: Path | None = None, *, bom: bool = False, drop_output: bool = False, home: Path | None = None
    ) -> None:
        self.home = home or Path.home()
        self.hooks_file = hooks_file or self.home / ".cursor" / "hooks.json"
        self.bom = bom
        self.drop_output = drop_output
        self.ignored_endings: set[str] = set()
        self.reports_rejections = False
        self.longest_timeout = float("inf")
        self.notes: list[str] = []  # all that hooks have added to agents' context
        self.runs: list[HookRun] = []
        self._endings: list[asyncio.Task[str | None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for ending in self._endings:
            ending.cancel()
        await asyncio.gather(*self._endings, return_exceptions=True)

    def attach(self, cursor: ScriptedCursor) -> None:
        """Run the tool hooks around each call that needs approval: before Cursor asks, and once the call is over."""
        cursor.on_call = self._report_call

    def _report_call(self, event: str, chat: ScriptedChat, call: Row) -> None:
        """Run a call's hooks to their end. A shell call's id is not the stored one, since Cursor's may not be."""
        if event == "postToolUseFailure" and not self.reports_rejections:
            return
        is_shell = call["name"].startswith("run_terminal")
        call_id = str(uuid.uuid5(uuid.NAMESPACE_OID, call["toolCallId"])) if is_shell else call["toolCallId"]
        tool = {"tool_name": "Shell" if is_shell else call["name"], "tool_input": json.loads(call["params"])}
        stdin = json.dumps({**hook_payload(chat), **tool, "tool_use_id": call_id, "hook_event_name": event}).encode()
        for entry in self._list_entries(event):
            done = subprocess.run(entry["command"], shell=True, input=stdin, capture_output=True, env=self._environment)
            run = HookRun(event, done.returncode, done.stdout, done.stderr)
            self.runs.append(run)
            if event == "preToolUse" and (reason := self._find_block(run)):
                raise PermissionError(reason)

    @property
    def _environment(self) -> dict[str, str]:
        return {"HOME": str(self.home), "PATH": os.defpath, "CURSOR_VERSION": "3.28.7"}  # not a login shell's

    async def prompt(self, chat: ScriptedChat, text: str) -> None:
        """Play the user typing a prompt."""
        chat.root["stopHookLoopCount"] = 0
        await self._submit(chat, text)

    def finish(
        self, chat: ScriptedChat, status: Literal["completed", "aborted", "error"] = "completed"
    ) -> asyncio.Task[str | None]:
        """End the turn on disk now, and run its hooks in the background."""
        if status == "completed":
            chat.finish()
        else:
            chat.stop()
        self._endings.append(asyncio.create_task(self._end(chat, status, hook_payload(chat))))
        return self._endings[-1]

    async def try_call(self, chat: ScriptedChat, command: str) -> str | None:
        """Have the agent run a command, unless a permission hook blocks it. Returns the reason if one does."""
        call = {**hook_payload(chat), "tool_name": "Shell", "tool_input": {"command": command}, "tool_use_id": "t1"}
        stdin = json.dumps({**call, "hook_event_name": "preToolUse"})
        for entry in self._list_entries("preToolUse"):
            # As Cursor passes an event on Unix.
            line = f"{entry['command']} <<'CURSOR_HOOK_EOF'\n{stdin}\nCURSOR_HOOK_EOF"
            if reason := self._find_block(await self._run("preToolUse", entry | {"command": line}, b"")):
                return reason
        chat.shell(command)
        await self.fire("postToolUse", {**call, "tool_output": "{}"})
        return None

    def _find_block(self, run: HookRun) -> str | None:
        """Exit code 2 blocks, and so does 0 without a valid verdict. Any other failure lets the call proceed."""
        if run.exit_code not in (0, 2):
            return None
        with suppress(ValueError, AttributeError):
            verdict = json.loads(b"" if self.drop_output else run.stdout)
            if run.exit_code == 0 and verdict.get("permission") in ("allow", "deny"):
                return None if verdict["permission"] == "allow" else str(verdict.get("user_message") or "Denied.")
        return "Blocked by a hook."

    def _list_entries(self, event: str) -> list[dict[str, Any]]:
        return list(json.loads(self.hooks_file.read_bytes())["hooks"].get(event, []))

    async def fire(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        """Run every entry for `event`, and return their merged answers."""
        entries = self._list_entries(event)
        if event == "stop":
            limits = [(entry, entry.get("loop_limit", DEFAULT_LOOP_LIMIT)) for entry in entries]
            entries = [entry for entry, limit in limits if limit is None or payload["loop_count"] < limit]
        stdin = json.dumps({**payload, "hook_event_name": event}, ensure_ascii=False)
        encoded = stdin.encode("utf-8-sig" if self.bom else "utf-8")
        answer: dict[str, Any] = {}
        for run in await asyncio.gather(*(self._run(event, entry, encoded) for entry in entries)):
            if run.exit_code == 2:
                answer["continue"] = False
            elif run.exit_code == 0 and not self.drop_output:
                with suppress(ValueError):
                    answer |= json.loads(run.stdout)
        if "additional_context" in answer:
            self.notes.append(answer["additional_context"])
        return answer

    async def _submit(self, chat: ScriptedChat, text: str) -> None:
        payload = {**hook_payload(chat), "generation_id": os.urandom(16).hex(), "composer_mode": "agent"}
        answer = await self.fire("beforeSubmitPrompt", {**payload, "prompt": text, "attachments": []})
        if answer.get("continue", True):
            chat.prompt(text)
            chat.root["latestChatGenerationUUID"] = payload["generation_id"]
        else:  # Cursor has by now cleared the input and shown the prompt. It adds an error, and fires no `stop`.
            with chat.cursor.batch():
                chat.prompt(text)
                chat.fail(answer.get("user_message") or "Blocked by a hook.")
            chat.prompts.pop()  # the agent never gets it

    async def _end(self, chat: ScriptedChat, status: str, payload: dict[str, Any]) -> str | None:
        if status == "completed":
            text = chat.bubble(chat.order[-1]["bubbleId"])["text"] if chat.order else ""
            await self.fire("afterAgentResponse", {**payload, "text": text})
        loops = chat.root.get("stopHookLoopCount", 0)
        answer = await self.fire("stop", {**payload, "status": status, "loop_count": loops})
        followup: str | None = answer.get("followup_message")
        if followup and status not in self.ignored_endings:
            chat.root["stopHookLoopCount"] = loops + 1
            await self._submit(chat, followup)
        return followup

    async def _run(self, event: str, entry: dict[str, Any], stdin: bytes) -> HookRun:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_shell(
            entry["command"],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=self.hooks_file.parent,
            env=self._environment,
            start_new_session=True,
        )
        try:
            timeout = min(entry.get("timeout", DEFAULT_TIMEOUT), self.longest_timeout)
            stdout, stderr = await asyncio.wait_for(process.communicate(stdin), timeout)
            run = HookRun(event, process.returncode, stdout, stderr)
        except TimeoutError:
            run = HookRun(event, None, b"", b"")
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.communicate()
        self.runs.append(run)
        return run


def hook_payload(chat: ScriptedChat) -> dict[str, Any]:
    """Return the fields that every hook of a chat gets."""
    return {
        "conversation_id": chat.id,
        "generation_id": chat.root.get("latestChatGenerationUUID", ""),
        "model": chat.root["modelConfig"]["modelName"],
        "cursor_version": "3.28.7",
        "workspace_roots": [chat.workspace] if chat.workspace else [],
        "user_email": None,
        "transcript_path": None,
    }
