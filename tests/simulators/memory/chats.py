"""Chats that exist only in memory, with the verbs of the scripted Cursor's. Each knows what its turn is doing."""

import uuid
from dataclasses import replace

from bridge.base.head import ChatHead
from bridge.base.model import Ask, Bubble, ChatView, Entry, Question, ToolUse
from bridge.daemon.protocols import ENDED, Snapshot, Turn
from bridge.daemon.wording import digest

STATUS = {"running": "running", "waiting": "running", "finished": "completed"}


class MemoryChat:
    def __init__(self, owner, name, workspace):
        self._owner, self.id = owner, str(uuid.uuid4())
        self.head = ChatHead(self.id, name, workspace, created_at=owner.clock.now())
        self.bubbles, self.prompts, self.phase, self.waits_on = [], [], "finished", None

    def take_snapshot(self):
        entries = tuple(Entry(bubble.id, bubble.role, bubble) for bubble in self.bubbles)
        prompts = tuple((place, entry.id) for place, entry in enumerate(entries) if entry.role == "user")
        view = ChatView(self.head, digest(entries, self.phase), entries, 0, prompts, STATUS.get(self.phase, "aborted"))
        *earlier, last = [prompt_id for _, prompt_id in prompts] or [""]
        ended_at = self.bubbles[-1].created_at if self.bubbles and self.phase in ENDED else 0
        turn = Turn(last, self.phase, self.head.updated_at or 0, waits_on=self.waits_on, ended_at=ended_at)
        return Snapshot(view, replace(turn, earlier_prompts=tuple(earlier)))

    def prompt(self, text):
        self.prompts.append(text)
        self.head = replace(self.head, updated_at=self._owner.clock.now())
        self._enter("running")
        return self._add("user", text=text)

    def say(self, text):
        return self._add("assistant", text=text)

    def think(self, text):
        return self._add("assistant", thinking=text)

    def rewrite(self, bubble_id, text):
        self.bubbles = [replace(each, text=text) if each.id == bubble_id else each for each in self.bubbles]
        self._owner.changed(self.id)

    def read_file(self, path):
        self._call("read", "completed", subject=path)

    def shell(self, command, output="", exit_code=0):
        ending = "error" if exit_code else "completed"
        self._call("shell", "running" if output is None else ending, subject=command, result=output)

    def finish(self):
        if self.waits_on is None or self.waits_on.kind != "plan":  # a plan outlasts its turn
            self._enter("finished")

    def stop(self):
        self._enter("stopped")

    def turn(self, prompt, answer):
        self.prompt(prompt)
        self.say(answer)
        self.finish()

    def ask_approval(self, command):
        self._enter("waiting", self._call("shell", "running", subject=command, ask=Ask("approval", command, True)))

    def ask_question(self, prompt, options=()):
        ask = Ask("question", prompt, True, (Question(prompt, tuple(options)),))
        self._enter("waiting", self._call("question", "running", ask=ask))

    def plan(self, text):
        self._enter("waiting", self._call("plan", "completed", ask=Ask("plan", text, True)))

    def approve(self):
        self._settle(was_rejected=False)

    def reject(self):
        self._settle(was_rejected=True)

    def answer(self, _):
        self._settle(was_rejected=False)

    def _settle(self, was_rejected):
        call = self.waits_on
        done = replace(call, status="completed", ask=replace(call.ask, is_open=False, was_rejected=was_rejected))
        self.bubbles = [replace(each, tools=(done,)) if call in each.tools else each for each in self.bubbles]
        self._enter("running")

    def _call(self, kind, status, **fields):
        call = ToolUse(str(uuid.uuid4()), kind, kind, status, **fields)
        self._add("assistant", tools=(call,))
        return call

    def _add(self, role, **fields):
        self.bubbles.append(Bubble(str(uuid.uuid4()), role, created_at=self._owner.clock.now(), **fields))
        self._owner.changed(self.id)
        return self.bubbles[-1].id

    def _enter(self, phase, waits_on=None):
        self.phase, self.waits_on = phase, waits_on
        self._owner.changed(self.id)


class MemoryChats:
    """They outlast a restart of the daemon, as Cursor's do."""

    def __init__(self, clock):
        self.clock, self.chats = clock, {}
        self.changed = lambda chat_id: None

    def new_chat(self, workspace="/home/dev/shop", name=None):
        chat = MemoryChat(self, name, workspace)
        self.chats[chat.id] = chat
        return chat
