"""A stand-in for Cursor's `agent`, with the habits that recordings of the real one show. Standard library only.

`ScriptedCli` installs it and sets its habits. Lines of a prompt that begin with `!` are its script, as `Turn` lists.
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
from typing import Any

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
    {"optionId": kind.replace("_", "-"), "name": kind, "kind": kind}
    for kind in ("allow_once", "allow_always", "reject_once")
]


class Refusal(Exception):
    pass


def load(path: Path) -> Json:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def save(path: Path, value: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4()}")
    partial.write_text(json.dumps(value))
    partial.replace(path)


def append(path: Path, value: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")


class Agent:
    def __init__(self) -> None:
        self.habits, self.session, self.mode = load(HOME / HABITS), "", "agent"
        self.model = load(HOME / CLI_CONFIG).get("model", "default[]")
        self.turn: Turn | None = None
        self._writing, self._answers = threading.Lock(), list[queue.Queue[Json]]()

    def write(self, message: Json) -> None:
        with self._writing:
            sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            sys.stdout.buffer.flush()

    def update(self, kind: str, /, **fields: object) -> None:
        self.write(
            {
                "method": "session/update",
                "params": {"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}},
            }
        )

    def ask(self, method: str, params: Json) -> Json:
        """It has no timeout, and its ids start at 0."""
        answer = queue.Queue[Json]()
        with self._writing:
            number = len(self._answers)
            self._answers.append(answer)
        self.write({"id": number, "method": method, "params": params})
        return answer.get()

    def serve(self) -> None:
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
        except Refusal as refusal:
            self.write({"id": request["id"], "error": dict(zip(("code", "message"), refusal.args, strict=True))})
        if request["method"] == "session/prompt" and self.turn:
            for words in self.turn.trailing:
                time.sleep(0.02)
                self.turn.chunk(words)

    def _do(self, method: str, params: Json) -> Json:
        if method == "initialize":
            if self.habits.get("exits"):
                print(self.habits["exits"], file=sys.stderr, flush=True)
                os._exit(1)
            abilities = {"loadSession": True, "promptCapabilities": {"image": True}}
            return {"protocolVersion": 1, "agentCapabilities": abilities, "authMethods": [{"id": "cursor_login"}]}
        if method in ("session/new", "session/load"):
            return self._open(params)
        if method == "session/set_config_option":
            return self._set(params["configId"], params["value"])
        if method == "session/prompt":
            if self.turn:
                self.turn.cancelled.set()  # a second prompt cancels the first
            self.turn = turn = Turn(self)
            return {"stopReason": turn.play(params["prompt"][0]["text"])}
        raise Refusal(-32601, "Method not found")

    def _open(self, params: Json) -> Json:
        if self.habits.get("is_signed_out"):
            raise Refusal(-32000, "Authentication required")
        if self.habits.get("is_offline"):
            raise Refusal(-32603, "Failed to initialize session services")
        if not {"cwd", "mcpServers"} <= params.keys():
            raise Refusal(-32602, "Invalid params")
        time.sleep(self.habits.get("session_seconds", NEW_SESSION_SECONDS))
        self.session = params.get("sessionId") or str(uuid.uuid4())
        if "sessionId" in params:
            if not self.transcript.exists():
                raise Refusal(-32602, "Session not found")
            for entry in map(json.loads, self.transcript.read_text().splitlines()):
                kind = "user_message_chunk" if entry["role"] == "user" else "agent_message_chunk"
                self.update(kind, content=entry["message"]["content"][0])
        self.update("available_commands_update", availableCommands=[])
        return {"sessionId": self.session, **self._describe()}

    def _describe(self) -> Json:
        settings = ("mode", self.mode, MODES), ("model", self.model, MODELS)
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
        if value not in (MODELS if name == "model" else MODES):
            raise Refusal(-32602, "Invalid params")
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
        append(self.transcript, {"role": role, "message": {"content": [{"type": "text", "text": text}]}})


class Turn:
    """Each method that begins `do_` is a line of the script: `!say Hello`. A prompt with none is acknowledged."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.cancelled, self.trailing = agent, threading.Event(), list[str]()

    def play(self, prompt: str) -> str:
        self.agent.keep("user", prompt)
        last_line = prompt.strip().rpartition("\n")[2]
        usual = self.agent.habits.get("script") or [f"say Heard: {last_line}"]
        for step in re.findall(r"^!(.*)", prompt, re.MULTILINE) or usual:
            if not self.cancelled.is_set():
                name, _, argument = step.partition(" ")
                getattr(self, f"do_{name}")(argument)
        return "cancelled" if self.cancelled.is_set() else "end_turn"

    def chunk(self, text: str, kind: str = "agent_message_chunk") -> None:
        self.agent.update(kind, content={"type": "text", "text": text})

    def do_say(self, text: str) -> None:
        self.agent.keep("assistant", text)
        append(HOME / LOG, {"saying": text, "at": time.time()})
        for word in re.findall(r"\s*\S+", text):
            self.chunk(word)

    def do_think(self, text: str) -> None:
        self.chunk(text, "agent_thought_chunk")

    def do_settings(self, _: str) -> None:
        self.do_say(f"I am {MODELS[self.agent.model]} in {self.agent.mode} mode.")

    def do_title(self, title: str) -> None:
        self.agent.update("session_info_update", title=title)

    def do_fail(self, text: str) -> None:
        self.chunk(f"\n\n{text}")

    def do_late(self, text: str) -> None:
        self.trailing.append(text)

    def do_wait(self, name: str) -> None:
        """Until a file of that name is in its home."""
        while not ((HOME / name).exists() or self.cancelled.wait(0.01)):
            continue

    def do_hang(self, _: str) -> None:
        threading.Event().wait()

    def do_crash(self, last_words: str) -> None:
        print(last_words, file=sys.stderr, flush=True)
        os._exit(3)

    def do_flood(self, megabytes: str) -> None:
        sys.stderr.write("noise\n" * (int(megabytes) * 2**20 // 6))

    def do_huge(self, megabytes: str) -> None:
        self.chunk("x" * int(megabytes) * 2**20)

    def do_spawn(self, kind: str) -> None:
        """A shell in a session of its own, or a `server` with a bare environment. Each holds the agent's pipes open."""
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
        asking = [threading.Thread(target=self.do_run, args=(command,)) for command in commands.split(" & ")]
        for thread in asking:
            thread.start()
        for thread in asking:
            thread.join()

    def do_write(self, argument: str) -> None:
        """An edit never asks."""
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

    def do_ask(self, questions: str) -> None:
        """Such as `Which? red, blue | Any? +a, b`, where the plus allows several."""
        asked = [
            {
                "id": prompt,
                "prompt": f"{prompt}?",
                "allowMultiple": "+" in options,
                "options": [{"id": f"id-{o}", "label": o} for o in options.strip(" +").split(", ")],
            }
            for prompt, options in (each.split("?") for each in questions.split(" | "))
        ]
        answer = self.agent.ask("cursor/ask_question", {"toolCallId": "ask\n1", "title": "Choose", "questions": asked})
        if answers := answer.get("result", {}).get("outcome", {}).get("answers"):
            self.do_say("You chose " + " and ".join("+".join(each["selectedOptionIds"]) for each in answers))

    def do_plan(self, plan: str) -> None:
        answer = self.agent.ask(
            "cursor/create_plan", {"toolCallId": "plan\n1", "name": "Plan", "plan": plan, "todos": []}
        )
        # An error counts as acceptance, and an answer with no outer `outcome` as a cancel.
        outcome = "accepted" if "error" in answer else answer["result"].get("outcome", {}).get("outcome", "cancelled")
        append(HOME / LOG, {"plan": plan, "outcome": outcome})

    def do_todos(self, names: str) -> None:
        todos = [{"id": name, "content": name, "status": "pending"} for name in names.split(", ")]
        self.agent.ask("cursor/update_todos", {"todos": todos, "merge": False})
        self.agent.ask("cursor/update_todos", {"todos": [{"id": todos[0]["id"], "status": "completed"}], "merge": True})
        self.agent.ask("cursor/task", {"description": "Explore"})
        self.agent.update("subagent_spawned", subagentSessionId="other")


if __name__ == "__main__":
    if "acp" in sys.argv:
        Agent().serve()
    print("Not logged in" if load(HOME / HABITS).get("is_signed_out") else "✓ Logged in as dev@example.com")
