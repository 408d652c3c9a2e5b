"""One chat of the scripted Cursor: what its user and its agent can do, and the rows that result."""

from __future__ import annotations

import difflib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from bridge.demo.cursor import rows
from bridge.demo.cursor.disk import StateFile, stringify
from bridge.demo.cursor.rows import Row

REVIEW = {"reviewData": {"status": "Requested", "approvalType": "user"}, "status": "pending"}


class ChatOwner(Protocol):
    """What a chat needs of the `ScriptedCursor` that holds it."""

    db: StateFile
    on_call: Callable[[str, ScriptedChat, Row], None]

    def now_ms(self) -> int:
        """Return the editor's time in milliseconds."""

    def batch(self) -> AbstractContextManager[None]:
        """Group the block's writes into one commit."""

    def save(self, chat: ScriptedChat) -> None:
        """Write a chat's root and list entry."""

    def focus(self, chat: ScriptedChat) -> None:
        """Make a chat the selected one in its window."""

    def new_chat(self, workspace: str | None, name: str | None, *, parent: ScriptedChat) -> ScriptedChat:
        """Create an empty chat."""


class ScriptedChat:
    """Every method has written to disk when it returns. Those that add a bubble return its id.

    For a shape that no method makes, change `root`, `head` or `order` and call `save`, or use `add` and `update`.
    """

    def __init__(self, cursor: ChatOwner, root: Row, workspace: str | None) -> None:
        self.cursor = cursor
        self.id: str = root["composerId"]
        self.workspace = workspace
        self.root = root
        self.head: Row = {"isArchived": False, "hasPendingPlan": False, "hasBlockingPendingActions": False}
        self.order: list[Row] = []
        self.is_listed = True
        self.is_deleted = False
        self.prompts: list[str] = []  # every text received, even if rewound since
        self.approved: list[str] = []  # the command, or else the tool, of each call that was accepted

    @property
    def name(self) -> str | None:
        """The chat's title, if it has one."""
        return self.root.get("name")

    @property
    def is_running(self) -> bool:
        """Whether a turn is under way."""
        return "unfinishedRunAt" in self.root

    # Rows

    def save(self) -> None:
        """Write the chat's root and list entry."""
        self.cursor.save(self)

    def bubble(self, bubble_id: str) -> Row:
        """Return a bubble's stored row. Raises KeyError if it is not written."""
        row: Row | None = self.cursor.db.get(self._key(bubble_id))
        if row is None:
            raise KeyError(f"chat {self.id} has no written bubble {bubble_id}")
        return row

    def add(self, fields: Mapping[str, Any], kind: int = rows.ASSISTANT) -> str:
        """Append a bubble that has these fields besides the usual ones."""
        return self.append({**rows.bubble(str(uuid.uuid4()), kind, self.cursor.now_ms()), **fields})

    def append(self, row: Row, header: Row | None = None) -> str:
        """Append exactly this row. As in Cursor, it is committed before the list that names it."""
        bubble_id: str = row["bubbleId"]
        self.cursor.db.put(self._key(bubble_id), row)
        self.order.append(header or {"bubbleId": bubble_id, "type": row["type"]})
        self.save()
        return bubble_id

    def update(self, bubble_id: str, **fields: Any) -> None:
        """Change a bubble in place, touching no other row."""
        self.cursor.db.put(self._key(bubble_id), {**self.bubble(bubble_id), **fields})

    def put_raw(self, bubble_id: str, value: object) -> None:
        """Store anything at all as a bubble's row: broken JSON, bytes, or None for a tombstone."""
        self.cursor.db.put(self._key(bubble_id), value)

    def reserve(self, kind: int = rows.ASSISTANT) -> str:
        """List a bubble without writing it; `rewrite` writes it."""
        bubble_id = str(uuid.uuid4())
        self.order.append({"bubbleId": bubble_id, "type": kind})
        self.save()
        return bubble_id

    def rewrite(self, bubble_id: str, text: str) -> None:
        """Replace a bubble's text in place, writing its row if it has none."""
        kind = self.order[self._position(bubble_id)]["type"]
        row = self.cursor.db.get(self._key(bubble_id)) or rows.bubble(bubble_id, kind, self.cursor.now_ms())
        self.put_raw(bubble_id, {**row, "text": text})

    # A turn

    def prompt(self, text: str, *, files: Sequence[str] = (), rules: Sequence[str] = (), **fields: Any) -> str:
        """Add the user's prompt, which starts a run."""
        self.prompts.append(text)
        self.start_run()
        usual = {
            "text": text,
            "richText": rows.rich_text(text),
            "requestId": self.root["latestChatGenerationUUID"],
            "modelInfo": {"modelName": self.root["modelConfig"]["modelName"]},
            "context": rows.context([self._absolute(file) for file in files], rules),
        }
        return self.add(usual | fields, rows.USER)

    def start_run(self) -> None:
        """Mark the root as running, to be saved with the next bubble. Cursor stores a live run as "aborted"."""
        now = self.cursor.now_ms()
        self.root.update(status="aborted", unfinishedRunAt=now, lastUpdatedAt=now, isDraft=False)
        self.root.update(conversationCheckpointLastUpdatedAt=now, latestChatGenerationUUID=str(uuid.uuid4()))
        self.head["hasPendingPlan"] = False

    def queue(self, text: str) -> None:
        """Queue a prompt, which Cursor holds back until the running turn has finished."""
        self.root["queueItems"].append({"id": str(uuid.uuid4()), "query": text})
        self.save()

    def say(self, text: str, **fields: Any) -> str:
        """Add the agent's prose, and return the bubble's id."""
        return self.add({"text": text, **fields})

    def think(self, text: str, seconds: float = 1.0) -> str:
        """Add a thought, and return the bubble's id."""
        thought = {"thinking": {"text": text, "signature": ""}, "thinkingDurationMs": round(seconds * 1000)}
        return self.add({"capabilityType": rows.THINKING_CAPABILITY, **thought})

    def heartbeat(self) -> None:
        """Save the root with a new checkpoint time and no other change."""
        self.root["conversationCheckpointLastUpdatedAt"] = self.cursor.now_ms()
        self.save()

    def finish(self, starts_next: bool = True) -> None:
        """Complete the turn. The first queued prompt, if any, starts the next."""
        self._end("completed")
        if starts_next and self.root["queueItems"]:
            self.prompt(self.root["queueItems"].pop(0)["query"])

    def stop(self) -> None:
        """End the turn as aborted."""
        self._end("aborted")

    def take_back(self) -> None:
        """Stop before any answer, which deletes the prompt."""
        self.put_raw(self.order.pop()["bubbleId"], None)
        self.stop()

    def fail(self, message: str) -> str:
        """End the turn with an error bubble, and return its id."""
        bubble_id = self.add({"errorDetails": {"message": message}})
        self._end("aborted")
        return bubble_id

    def turn(self, prompt: str, answer: str) -> None:
        """Play a whole turn: a prompt, an answer and the end."""
        self.prompt(prompt)
        self.say(answer)
        self.finish()

    def rewind(self, prompt_id: str, text: str) -> None:
        """Edit and resend: the prompt keeps its id, and all that followed it becomes tombstones."""
        position = self._position(prompt_id) + 1
        dropped, self.order = self.order[position:], self.order[:position]
        self.prompts.append(text)
        with self.cursor.batch():
            self.update(prompt_id, text=text, richText=rows.rich_text(text))
            for header in dropped:
                self.put_raw(header["bubbleId"], None)
            self.start_run()
            self.save()

    # Tool calls

    def tool(
        self,
        name: str = "read_file_v2",
        params: Mapping[str, Any] | None = None,
        result: Mapping[str, Any] | None = None,
        *,
        status: str = "completed",
        error: str | None = None,
        additional: Mapping[str, Any] | None = None,
    ) -> str:
        """Add a tool call by its stored name. `status` is Cursor's word: loading, completed, error or cancelled."""
        call = rows.tool_call(f"tool_{uuid.uuid4()}", name, params or {})
        call = _with_outcome(call, status, result, error, additional)
        return self.add({"capabilityType": rows.TOOL_CAPABILITY, "toolFormerData": call})

    def end_tool(
        self,
        bubble_id: str,
        result: Mapping[str, Any] | None = None,
        *,
        status: str = "completed",
        error: str | None = None,
        additional: Mapping[str, Any] | None = None,
    ) -> None:
        """Store a tool call's outcome in its bubble."""
        call = self.bubble(bubble_id)["toolFormerData"]
        if status == "completed" and call.get("additionalData", {}).get("status") == "cancelled":
            additional = {"status": "success", **(additional or {})}  # the mark stays only if the command is stopped
        self.update(bubble_id, toolFormerData=_with_outcome(call, status, result, error, additional))

    def shell(self, command: str, output: str | None = "", exit_code: int = 0) -> str:
        """Add a shell command's call. With `output=None` the command is still running."""
        params = {"command": command, "cwd": ""}
        if output is None:
            return self.tool("run_terminal_command_v2", params, status="loading", additional={"status": "cancelled"})
        result = {"output": output, "rejected": False, "notInterrupted": True}
        result |= {"exitCode": exit_code} if exit_code else {}
        additional = {"status": "error" if exit_code else "success"}
        return self.tool("run_terminal_command_v2", params, result, additional=additional)

    def read_file(self, path: str, contents: str = "") -> str:
        """Add a call that has read a file, and return the bubble's id."""
        result = {"contents": contents, "totalLinesInFile": contents.count("\n") + 1}
        return self.tool("read_file_v2", {"targetFile": self._absolute(path)}, result)

    def edit_file(self, path: str, before: str, after: str) -> str:
        """Add a call that has edited a file, with both versions stored, and return the bubble's id."""
        path = self._absolute(path)
        for text in (before, after):
            self.cursor.db.put(rows.content_key(text), text)
        changes = [line[0] for line in difflib.unified_diff(before.splitlines(), after.splitlines(), n=0)][2:]
        self.root["totalLinesAdded"] += changes.count("+")
        self.root["totalLinesRemoved"] += changes.count("-")
        self.root["originalFileStates"].setdefault(rows.uri(path)["external"], {"isNewlyCreated": not before})
        self.root["filesChangedCount"] = len(self.root["originalFileStates"])
        if not before:
            self.root["newlyCreatedFiles"].append({"uri": rows.uri(path)})
        result = {"beforeContentId": rows.content_key(before), "afterContentId": rows.content_key(after)}
        return self.tool("edit_file_v2", {"relativeWorkspacePath": path, "noCodeblock": True}, result)

    def todos(self, items: Mapping[str, str]) -> str:
        """Write the to-do list. Each to-do's text maps to its status: pending, in_progress, completed or cancelled."""
        todos = [{"id": str(n), "content": text, "status": status} for n, (text, status) in enumerate(items.items())]
        self.root["todos"] = todos
        return self.tool("todo_write", {"todos": todos, "merge": False}, {"success": True})

    def subagent(self, description: str, prompt: str) -> ScriptedChat:
        """Dispatch a task, and return the chat that runs it, already prompted."""
        child = self.cursor.new_chat(self.workspace, description, parent=self)
        child.prompt(prompt)
        additional = {"status": "success", "subagentComposerId": child.id}
        params = {"description": description, "prompt": prompt}
        self.tool("task_v2", params, {"agentId": child.id}, additional=additional)
        return child

    # Waiting for the user

    def ask_approval(self, command: str) -> str:
        """Add a command that waits for approval, and return the bubble's id."""
        return self.ask_about("run_terminal_command_v2", {"command": command})

    def ask_about(self, name: str, params: Mapping[str, Any]) -> str:
        """Ask leave for a call, by its stored name."""
        call = rows.tool_call(f"tool_{uuid.uuid4()}", name, params)
        self.cursor.on_call("preToolUse", self, call)
        call = _with_outcome(call, "loading", None, None, REVIEW)
        return self.add({"capabilityType": rows.TOOL_CAPABILITY, "toolFormerData": call})

    def ask_next(self, bubble_id: str) -> None:
        """Ask leave for a call that was written with an earlier one of its step, and has looked like a running one."""
        self.cursor.on_call("preToolUse", self, self.bubble(bubble_id)["toolFormerData"])
        self.end_tool(bubble_id, status="loading", additional=REVIEW)

    def approve(self, output: str | None = "") -> None:
        """Accept whichever call waits now, as Cursor's command does. With `output=None` it goes on running."""
        bubble_id = self._pending(None)
        call = self.bubble(bubble_id)["toolFormerData"]
        self.approved.append(json.loads(call["params"]).get("command", call["name"]))
        review = {"reviewData": {"status": "Done", "approvalType": "user"}}
        if output is None:
            self.end_tool(bubble_id, status="loading", additional=review | {"status": "running"})
        else:
            self.end_tool(bubble_id, {"output": output}, additional=review | {"status": "success"})
            self.cursor.on_call("postToolUse", self, call)

    def reject(self) -> None:
        """Reject the pending call. Its review still reads "Requested" afterwards."""
        bubble_id = self._pending(None)
        self.end_tool(bubble_id, {"rejected": True}, additional={"status": "rejected"})
        self.cursor.on_call("postToolUseFailure", self, self.bubble(bubble_id)["toolFormerData"])

    def ask_question(
        self, prompt: str, options: Sequence[str] = (), *, title: str = "", allow_multiple: bool = False
    ) -> str:
        """Add a question that waits for an answer, and return the bubble's id."""
        choices = [{"id": label, "label": label} for label in options]
        question = {"id": "q1", "prompt": prompt, "options": choices, "allowMultiple": allow_multiple}
        params = {"title": title or prompt, "questions": [question]}
        return self.tool("ask_question", params, additional={"status": "pending"})

    def answer(self, *options: str, text: str = "") -> None:
        """Answer the pending question, as the user would in Cursor."""
        answers = [{"questionId": "q1", "selectedOptionIds": options, "freeformText": text}]
        self.end_tool(self._pending("ask_question"), {"answers": answers}, additional={"status": "submitted"})

    def plan(self, text: str, name: str = "Plan", overview: str = "") -> str:
        """Add a plan that waits for the user, and return the bubble's id."""
        self.head["hasPendingPlan"] = True
        return self.tool("create_plan", {"plan": text, "name": name, "overview": overview}, {})

    # The sidebar and the input box

    def rename(self, name: str) -> None:
        """Change the chat's title."""
        self.root["name"] = name
        self.save()

    def archive(self) -> None:
        """Mark the chat as archived in the list."""
        self.head["isArchived"] = True
        self.save()

    def unarchive(self) -> None:
        """Clear the chat's archive flag in the list."""
        self.head["isArchived"] = False
        self.save()

    def unlist(self) -> None:
        """Drop out of the chat list, with the chat's own rows left as they are."""
        self.is_listed = False
        self.save()

    def relist(self) -> None:
        """Put the chat back in the list."""
        self.is_listed = True
        self.save()

    def delete(self) -> None:
        """Delete the chat: the list entry goes and the root becomes a tombstone. The bubbles stay behind."""
        self.is_deleted = True
        self.unlist()

    def focus(self) -> None:
        """Make this chat the selected one in its window."""
        self.cursor.focus(self)

    def set_draft(self, text: str) -> None:
        """Leave unsent text in the chat's input."""
        self.root.update(text=text, richText=rows.rich_text(text))
        self.save()

    def _end(self, status: str) -> None:
        self.root["status"] = status
        self.root.pop("unfinishedRunAt", None)
        self.heartbeat()

    def _key(self, bubble_id: str) -> str:
        return f"bubbleId:{self.id}:{bubble_id}"

    def _position(self, bubble_id: str) -> int:
        return [header["bubbleId"] for header in self.order].index(bubble_id)

    def _absolute(self, path: str) -> str:
        is_absolute = path.startswith("/") or path[1:2] == ":"
        return path if is_absolute or not self.workspace else f"{rows.uri(self.workspace)['path']}/{path}"

    def _pending(self, tool_name: str | None) -> str:
        """Return the newest waiting call of that tool, or with None the newest that waits for approval."""
        for header in reversed(self.order):
            call = (self.cursor.db.get(self._key(header["bubbleId"])) or {}).get("toolFormerData", {})
            extra = call.get("additionalData", {})
            is_wanted = call.get("name") == tool_name if tool_name else "reviewData" in extra
            if is_wanted and extra.get("status") == "pending":
                return str(header["bubbleId"])
        raise LookupError(f"no {tool_name or 'such'} call is waiting in chat {self.id}")


def _with_outcome(
    call: Row, status: str, result: Mapping[str, Any] | None, error: str | None, additional: Mapping[str, Any] | None
) -> Row:
    call = {**call, "status": status}
    if result is not None:
        call["result"] = stringify(result)
    if error is not None:
        call.update(status="error", error=stringify({"clientVisibleErrorMessage": error}))
    if additional:
        call["additionalData"] = {**call.get("additionalData", {}), **additional}
    return call
