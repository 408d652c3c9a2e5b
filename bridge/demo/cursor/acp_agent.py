"""A stand-in for Cursor's `agent`, with the habits that recordings of the real one show. Standard library only.

`ScriptedCli` installs it and sets its habits. Lines of a prompt that begin with `!` are its script, as the `do_`
methods of `ScriptedTurn` list.
"""

import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any, ClassVar

Json = dict[str, Any]

HOME = Path.home() / ".cursor"
HABITS, LOG, CLI_CONFIG = "scripted-habits.json", "scripted-log.jsonl", "cli-config.json"
NEW_SESSION_SECONDS = 5
MODELS = {
    "default[]": "Auto",
    "composer-2.5[fast=true]": "Composer 2.5",
    "sonnet-5[thinking=true,context=300k,effort=high]": "Sonnet 5",
}
MODES = {"agent": "Agent", "plan": "Plan", "ask": "Ask"}
OPTIONS = [
    {"optionId": kind.replace("_", "-"), "name": kind.replace("_", " ").capitalize(), "kind": kind}
    for kind in ("allow_once", "allow_always", "reject_once")
]


class RpcError(Exception):
    """An error that the agent returns to its client in place of a result."""


def load(path: Path) -> Json:
    """Return a JSON file's object, or an empty one if there is no such file."""
    return dict(json.loads(path.read_text())) if path.exists() else {}


def save(path: Path, value: Json) -> None:
    """Replace a JSON file atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4()}")
    partial.write_text(json.dumps(value))
    partial.replace(path)


def append(path: Path, value: Json) -> None:
    """Append a value to a file of JSON lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")


def count_in_log(text: str) -> int:
    """Count a text in the log, which all its processes share."""
    return (HOME / LOG).read_text().count(text)


def write_options(*options: tuple[str, str]) -> list[Json]:
    """Make a request's options from their kinds and names."""
    return [{"optionId": name, "name": name, "kind": kind} for kind, name in options]


def text_block(text: str) -> Json:
    """Return text as an item of a tool call's content."""
    return {"type": "content", "content": {"type": "text", "text": text}}


def read_questions(questions: str) -> list[tuple[str, list[str], bool]]:
    """Read a script such as `Which? red, blue | Any? +a, b`, where the plus allows several."""
    pairs = (each.split("?") for each in questions.split(" | "))
    return [(prompt, options.strip(" +").split(", "), "+" in options) for prompt, options in pairs]


class Agent:
    """The scripted agent's process, which speaks ACP on its standard input and output."""

    def __init__(self, make: "type[ScriptedTurn]") -> None:
        self.habits, self.session, self.mode = load(HOME / HABITS), "", "agent"
        self.effort = ""
        self.model = load(HOME / CLI_CONFIG).get("model", "default[]")
        self.turn: ScriptedTurn | None = None
        self.make = make
        self.client_abilities: Json = {}
        self._writing, self._answers = threading.Lock(), list[queue.Queue[Json]]()

    def write(self, message: Json) -> None:
        """Send one JSON-RPC message to the client."""
        with self._writing:
            sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            sys.stdout.buffer.flush()

    def update(self, kind: str, /, **fields: object) -> None:
        """Send the client a `session/update` of that kind."""
        self.write(
            {
                "method": "session/update",
                "params": {"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}},
            }
        )

    def ask(self, method: str, params: Json) -> Json:
        """Send the client a request, and wait for its answer. There is no timeout, and ids start at 0."""
        answer = queue.Queue[Json]()
        with self._writing:
            number = len(self._answers)
            self._answers.append(answer)
        self.write({"id": number, "method": method, "params": params})
        return answer.get()

    def serve(self) -> None:
        """Read the client's messages, and answer each request in a thread of its own."""
        append(HOME / LOG, {"started": sys.argv[1:], "pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)})
        print("Using worktree: this line is not JSON", flush=True)
        for line in sys.stdin.buffer:
            message = json.loads(line)
            append(HOME / LOG, message)
            if "method" not in message:
                self._answers[message["id"]].put(message)
            elif message["method"] == "session/cancel" and self.turn:
                self.turn.cancelled.set()
            elif "id" in message:
                threading.Thread(target=self._answer, args=(message,), daemon=True).start()
        threading.Event().wait()  # closing its input does not end it

    def _answer(self, request: Json) -> None:
        try:
            self.write({"id": request["id"], "result": self._do(request["method"], request["params"])})
        except RpcError as refusal:
            self.write({"id": request["id"], "error": dict(zip(("code", "message"), refusal.args, strict=True))})
        if request["method"] == "session/prompt" and self.turn:
            for words in self.turn.trailing:
                time.sleep(0.02)
                self.turn.chunk(words)
            if later := self.turn.after_end:
                self.turn = self.make(self)
                self.turn.play_unprompted(later)

    def _do(self, method: str, params: Json) -> Json:
        failures = self.habits.get("failures", {}).get(method, 0)
        if failures and count_in_log(f'"method": "{method}"') <= failures:
            raise RpcError(-32603, "Internal error: the kiln is cold")
        if method == "initialize":
            if self.habits.get("exits") and count_in_log('"started"') <= self.habits.get("max_exits", 1000):
                print(self.habits["exits"], file=sys.stderr, flush=True)
                os._exit(1)
            self.client_abilities = params["clientCapabilities"]
            abilities = {"loadSession": True, "promptCapabilities": {"image": True}}
            return {"protocolVersion": self.habits.get("version", 1), "agentCapabilities": abilities, **self.make.hello}
        if method in ("session/new", "session/load"):
            return self._open(params)
        if method == "session/set_config_option":
            return self._set(params["configId"], params["value"])
        if method == "session/prompt":
            if self.turn:
                self.turn.cancelled.set()  # a second prompt cancels the first
            self.turn = turn = self.make(self)
            return {"stopReason": turn.play(params["prompt"][0]["text"])}
        raise RpcError(-32601, "Method not found")

    def _open(self, params: Json) -> Json:
        if self.habits.get("is_signed_out"):
            raise RpcError(-32000, "Authentication required")
        if self.habits.get("is_offline"):
            raise RpcError(-32603, "Failed to initialize session services")
        if not {"cwd", "mcpServers"} <= params.keys():
            raise RpcError(-32602, "Invalid params")
        append(HOME / LOG, {"config": "opened"})  # two that start at once race on it
        time.sleep(self.habits.get("session_seconds", NEW_SESSION_SECONDS))
        append(HOME / LOG, {"config": "closed"})
        self.session = params.get("sessionId") or str(uuid.uuid4())
        if "sessionId" in params:
            if not self.transcript.exists():
                raise RpcError(-32602, "Session not found")
            for entry in map(json.loads, self.transcript.read_text().splitlines()):
                kind = "user_message_chunk" if entry["role"] == "user" else "agent_message_chunk"
                self.update(kind, content=entry["message"]["content"][0])
        self.update("available_commands_update", availableCommands=self.habits.get("commands", []))
        return {"sessionId": self.session, **self._describe()}

    def _describe(self) -> Json:
        settings = [("mode", self.mode, MODES), ("model", self.model, MODELS)]
        if efforts := self.habits.get("efforts"):
            settings.append(("effort", self.effort or next(iter(efforts)), efforts))
        return {
            "configOptions": [
                {
                    "id": name,
                    "category": name,
                    "currentValue": current,
                    "options": [{"value": k, "name": v} for k, v in offered.items()],
                }
                for name, current, offered in settings
            ]
        }

    def _set(self, name: str, value: str) -> Json:
        if value not in {"model": MODELS, "mode": MODES, "effort": self.habits.get("efforts", {})}.get(name, ()):
            raise RpcError(-32602, "Invalid params")
        setattr(self, name, value)
        if name == "model":  # it becomes the default of every later process
            save(HOME / CLI_CONFIG, load(HOME / CLI_CONFIG) | {"model": value})
        return self._describe()

    @property
    def transcript(self) -> Path:
        """Cursor's own record of the session, which history must not list as a second chat."""
        project = re.sub(r"[^a-zA-Z0-9]+", "-", os.getcwd()).strip("-")
        return HOME / "projects" / project / "agent-transcripts" / self.session / f"{self.session}.jsonl"

    def keep(self, role: str, text: str) -> None:
        """Append a message to the session's transcript."""
        append(self.transcript, {"role": role, "message": {"content": [{"type": "text", "text": text}]}})


class ScriptedTurn:
    """Each method that begins `do_` is a line of the script: `!say Hello`. A prompt with none is acknowledged."""

    hello: ClassVar[Json] = {"authMethods": [{"id": "cursor_login"}]}

    def __init__(self, agent: Agent) -> None:
        self.agent, self.cancelled, self.trailing = agent, threading.Event(), list[str]()
        self.after_end: list[str] = []  # the steps that follow an `!end`
        self.has_given_up = False  # the other makes end their turn at a rejection

    def play(self, prompt: str) -> str:
        """Run the steps that a prompt asks for, and return the turn's stop reason."""
        self.agent.keep("user", prompt)
        last_line = prompt.strip().rpartition("\n")[2]
        usual = self.agent.habits.get("script") or [f"say Heard: {last_line}"]
        steps = re.findall(r"^!(.*)", prompt, re.MULTILINE) or usual
        if "end" in steps:
            steps, self.after_end = steps[: steps.index("end")], steps[steps.index("end") + 1 :]
        self.play_steps(steps)
        return "cancelled" if self.cancelled.is_set() else "end_turn"

    def play_unprompted(self, steps: list[str]) -> None:
        """Go on after the prompt has been answered, as when a background command wakes the agent."""
        self.play_steps(steps)

    def play_steps(self, steps: list[str]) -> None:
        """Run each step by its `do_` method, until the turn is cancelled or has given up."""
        for step in steps:
            if not (self.cancelled.is_set() or self.has_given_up):
                name, _, argument = step.partition(" ")
                getattr(self, f"do_{name}")(argument)

    def announce(self, title: str, kind: str, **fields: object) -> Json:
        """Report a new pending tool call, and return the fields that identify it."""
        call = {"toolCallId": self.agent.habits.get("call_id") or str(uuid.uuid4()), "title": title, "kind": kind}
        self.agent.update("tool_call", **call, status="pending", **fields)
        return call

    def finish(self, call: Json, status: str = "completed", **fields: object) -> None:
        """Report a tool call's final status."""
        self.agent.update("tool_call_update", toolCallId=call["toolCallId"], status=status, **fields)

    def request(self, call: Json, options: list[Json], **fields: object) -> bool:
        """Ask for permission, and return whether it is given."""
        params = {"sessionId": self.agent.session, "toolCall": call | fields, "options": options}
        result = self.agent.ask("session/request_permission", params).get("result", {})
        chosen = result.get("outcome", {}).get("optionId")
        append(HOME / LOG, {"chosen": chosen, "answers": result.get("answers")})
        return any(option["optionId"] == chosen and option["kind"].startswith("allow") for option in options)

    def chunk(self, text: str, kind: str = "agent_message_chunk") -> None:
        """Send one chunk of prose or thought."""
        self.agent.update(kind, content={"type": "text", "text": text})

    def do_say(self, text: str) -> None:
        """Stream prose word by word, and add it to the transcript."""
        self.agent.keep("assistant", text)
        append(HOME / LOG, {"saying": text, "at": time.time()})
        for word in re.findall(r"\s*\S+", text):
            self.chunk(word)

    def do_think(self, text: str) -> None:
        """Send a thought."""
        self.chunk(text, "agent_thought_chunk")

    def do_settings(self, _: str) -> None:
        """Say which model and mode are in use."""
        self.do_say(f"I am {MODELS[self.agent.model]} in {self.agent.mode} mode.")

    def do_title(self, title: str) -> None:
        """Set the session's title."""
        self.agent.update("session_info_update", title=title)

    def do_usage(self, fields: str) -> None:
        """Reports usage, given as JSON."""
        self.agent.update("usage_update", **json.loads(fields))

    def do_fail(self, text: str) -> None:
        """Send an error's text as a chunk of prose."""
        self.chunk(f"\n\n{text}")

    def do_late(self, text: str) -> None:
        """Queue text to send after the turn has ended."""
        self.trailing.append(text)

    def do_wait(self, name: str) -> None:
        """Until a file of that name is in its home."""
        while not ((HOME / name).exists() or self.cancelled.wait(0.01)):
            continue

    def do_hang(self, _: str) -> None:
        """Block for ever, even if the turn is cancelled."""
        threading.Event().wait()

    def do_crash(self, last_words: str) -> None:
        """Print to standard error, and exit with code 3."""
        print(last_words, file=sys.stderr, flush=True)
        os._exit(3)

    def do_flood(self, megabytes: str) -> None:
        """Write that many megabytes to standard error."""
        sys.stderr.write("noise\n" * (int(megabytes) * 2**20 // 6))

    def do_huge(self, megabytes: str) -> None:
        """Send one chunk of that many megabytes."""
        self.chunk("x" * int(megabytes) * 2**20)

    def do_spawn(self, kind: str) -> None:
        """Start a shell in a session of its own, or a `server` with a bare environment.

        Each holds the agent's pipes open.
        """
        command, is_server = [sys.executable, "-S", "-c", "import time; time.sleep(300)"], kind == "server"
        child = subprocess.Popen(command, start_new_session=not is_server, env={} if is_server else None)
        append(HOME / LOG, {"spawned": True, "pid": child.pid})

    def do_run(self, command: str) -> None:
        """Asks first, unless its program is always allowed. It runs nothing."""
        call: Json = {
            "toolCallId": f"call_{uuid.uuid4()}\nfc_{uuid.uuid4()}",
            "title": f"`{command}`",
            "kind": "execute",
        }
        self.agent.update("tool_call", **call, status="pending", rawInput={"command": command})
        self.agent.update("tool_call_update", toolCallId=call["toolCallId"], status="in_progress")
        program, allowed = command.split()[0], load(HOME / CLI_CONFIG).get("allow", [])
        choice = "allow-once" if program in allowed else None
        while choice is None and not self.cancelled.is_set():  # "cancelled" only makes it ask again
            answer = self.agent.ask(
                "session/request_permission", {"sessionId": self.agent.session, "toolCall": call, "options": OPTIONS}
            )
            choice = answer.get("result", {}).get("outcome", {}).get("optionId")
        if choice == "allow-always":
            save(HOME / CLI_CONFIG, load(HOME / CLI_CONFIG) | {"allow": [*allowed, program]})
        if choice:  # a call never fails, and one that is cancelled stays in progress
            output = {"exitCode": int(program == "false"), "stdout": f"ran {program}", "stderr": ""}
            self.agent.update(
                "tool_call_update",
                toolCallId=call["toolCallId"],
                status="completed",
                **({} if choice == "reject-once" else {"rawOutput": output}),
            )
            append(HOME / LOG, {"command": command, "choice": choice})

    def do_both(self, commands: str) -> None:
        """Run several commands at once, given with ` & ` between them."""
        asking = [threading.Thread(target=self.do_run, args=(command,)) for command in commands.split(" & ")]
        for thread in asking:
            thread.start()
        for thread in asking:
            thread.join()

    def do_write(self, argument: str) -> None:
        """Write a file without asking permission."""
        name, _, text = argument.partition(" ")
        path, call_id = Path(name).absolute(), str(uuid.uuid4())
        diff = (
            {"oldText": path.read_text(), "newText": f"{text}\n"}
            if path.exists()
            else {"oldText": "-- /dev/null", "newText": f"++ b/{path}\n{text}\n"}
        )
        self.agent.update(
            "tool_call", toolCallId=call_id, title="Edit File", kind="edit", status="pending", rawInput={}
        )
        self.agent.update(
            "tool_call_update", toolCallId=call_id, rawInput={"path": str(path)}, locations=[{"path": str(path)}]
        )
        path.write_text(f"{text}\n")
        self.agent.update(
            "tool_call_update",
            toolCallId=call_id,
            status="completed",
            content=[{"type": "diff", "path": str(path), **diff}],
        )

    def do_blocked(self, name: str) -> None:
        """Report an edit that a hook has blocked: it completes, with no diff."""
        path = str(Path(name).absolute())
        self.finish(self.announce("Edit File", "edit", rawInput={"path": path}, locations=[{"path": path}]))

    def do_edit(self, argument: str) -> None:
        """Ask to edit a protected file, with the diff in its content and no `rawInput`."""
        name, _, text = argument.partition(" ")
        path, text = Path(name).expanduser().absolute(), text.replace("\\n", "\n") + "\n"
        diff = {"type": "diff", "path": str(path), "oldText": self.read_before(path), "newText": text}
        call = self.announce("Edit file", "edit")
        if self.request(call, OPTIONS, content=[diff]):
            path.write_text(text)
        self.finish(call, content=[diff])

    def read_before(self, path: Path) -> str | None:
        """Return the old text that an edit's diff shows, or None for a new file."""
        return path.read_text() if path.exists() else None

    def do_fetch(self, url: str) -> None:
        """Ask to fetch a URL, under another id than its call's."""
        call = self.announce(f"Web Fetch: {url}", "fetch", rawInput={"url": url})
        self.request({"toolCallId": "web_fetch_0", "title": f"Fetch {url}", "kind": "fetch"}, OPTIONS)
        self.finish(call, rawOutput={"success": True})

    def do_mcp(self, title: str) -> None:
        """Call an MCP tool that files a ticket. The request has the arguments in its content."""
        call = self.announce("tracker: create_ticket", "other")
        self.request(call, OPTIONS, content=[text_block(f"```json\n{json.dumps({'title': title})}\n```")])
        self.finish(call)

    def do_choose(self, question: str) -> None:
        """Asks a question as a request for permission, with an option for each answer."""
        ((prompt, names, _),) = read_questions(question)
        call = {"toolCallId": "q1", "title": f"{prompt}?", "kind": "other"}
        self.request(call, write_options(*(("allow_once", name) for name in names)))

    def do_draw(self, name: str) -> None:
        """Generate a picture, whose path is given only in an extension's request."""
        call = self.announce("Generate Image", "other", rawInput={"_toolName": "generateImage"})
        Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(20))
        self.finish(call)
        self.agent.ask("cursor/generate_image", {**call, "filePath": str(Path(name).absolute())})

    def do_image(self, data: str) -> None:
        """Sends a picture, given in base64, as part of its message."""
        self.agent.update("agent_message_chunk", content={"type": "image", "mimeType": "image/png", "data": data})

    def do_watch(self, name: str) -> None:
        """Keeps the prompt open for a background shell, which ends as `!wait` does."""
        call = self.announce("Watching: npm run dev", "other")
        self.do_wait(name)
        if not self.cancelled.is_set():
            self.finish(call)

    def do_error(self, message: str) -> None:
        """Answers the prompt with an error, as the other makes do when their model fails."""
        raise RpcError(-32603, f"Internal error: {message}")

    def do_ask(self, questions: str) -> None:
        """Ask the user questions, and say what was chosen."""
        asked = [
            {
                "id": prompt,
                "prompt": f"{prompt}?",
                "allowMultiple": allows_several,
                "options": [{"id": f"id-{option}", "label": option} for option in options],
            }
            for prompt, options, allows_several in read_questions(questions)
        ]
        answer = self.agent.ask("cursor/ask_question", {"toolCallId": "ask\n1", "title": "Choose", "questions": asked})
        if answers := answer.get("result", {}).get("outcome", {}).get("answers"):
            self.do_say("You chose " + " and ".join("+".join(each["selectedOptionIds"]) for each in answers))

    def do_plan(self, plan: str) -> None:
        """Propose a plan, and log whether it was accepted."""
        answer = self.agent.ask(
            "cursor/create_plan", {"toolCallId": "plan\n1", "name": "Plan", "plan": plan, "todos": []}
        )
        # An error counts as acceptance, and an answer with no outer `outcome` as a cancel.
        outcome = "accepted" if "error" in answer else answer["result"].get("outcome", {}).get("outcome", "cancelled")
        append(HOME / LOG, {"plan": plan, "outcome": outcome})

    def do_todos(self, names: str) -> None:
        """Report a to-do list and a subagent."""
        todos = [{"id": name, "content": name, "status": "pending"} for name in names.split(", ")]
        call = self.announce("Update TODOs", "other", rawInput={"_toolName": "updateTodos", "todos": todos})
        self.finish(call)
        self.agent.ask("cursor/update_todos", {"toolCallId": call["toolCallId"], "todos": todos, "merge": False})
        done = [{"id": todos[0]["id"], "status": "completed"}]
        self.agent.ask("cursor/update_todos", {"toolCallId": "second", "todos": done, "merge": True})
        self.agent.ask("cursor/task", {"description": "Explore"})
        self.agent.update("subagent_spawned", subagentSessionId="other")


def main(make: type[ScriptedTurn] = ScriptedTurn) -> None:
    """Serve ACP with turns of that make, or else say who is signed in."""
    if "acp" in sys.argv:
        Agent(make).serve()
    print("Not logged in" if load(HOME / HABITS).get("is_signed_out") else "✓ Logged in as dev@example.com")


if __name__ == "__main__":
    main()
