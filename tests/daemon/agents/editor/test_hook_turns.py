"""Which turn a hook belongs to, when it comes late or names the wrong one."""

import asyncio
from types import SimpleNamespace

import pytest

from bridge.daemon.agents.editor.hooks import server
from bridge.daemon.agents.editor.hooks.server import HookServer


class Chat:
    """Plays hooks written as `prompt:g1 answer:g1 completed:g1`. Each look at the stored chat takes a second."""

    def __init__(self, stored):
        self.now, self.stored, self.stops, self.tasks = 1000, stored, [], []
        self.hooks = HookServer(lambda: self.now)
        known = SimpleNamespace(is_unknown=lambda _: False, has_queued_reply=bool, could_get_reply=bool)
        self.hooks.keep_waiting(10, known)
        self.hooks.status_readers.append(self._read)
        self.hooks.on_event.append(lambda event: event.kind == "stop" and self.stops.append(event.status))

    async def _read(self, stop):
        self.now += 1
        return self.stored

    async def play(self, script):
        for step in script.split():
            kind, _, generation = step.partition(":")
            self.now += 60 if kind == "later" else 2
            if kind == "disk":
                self.hooks.release("a")
            elif kind != "later":
                await self.fire(kind, generation)

    async def fire(self, kind, generation):
        names = {"prompt": "beforeSubmitPrompt", "answer": "afterAgentResponse", "call": "preToolUse"}
        payload = {"hook_event_name": names.get(kind, "stop"), "conversation_id": "a", "generation_id": generation}
        before = len(self.stops)
        task = asyncio.create_task(self.hooks.handle(payload | {"status": kind, "text": "Done.", "prompt": "Go"}))
        self.tasks.append(task)
        while not task.done() and len(self.stops) == before:
            await asyncio.sleep(0)
        return task.result() if task.done() else None


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(server, "STATUS_POLL_SECONDS", 0)


@pytest.mark.parametrize(
    ("script", "stored"),
    [
        ("prompt:g1 prompt:g2 completed:g1", "running"),
        ("prompt:g1 prompt:g2 aborted:g1", "completed"),
        ("prompt:g1 prompt:g2 aborted:g1", None),
        ("prompt:g1 answer:g1 prompt:g2 completed:g1", "completed"),
        ("prompt:g1 prompt:g2 prompt:g3 later aborted:g1", "running"),
        ("prompt:g1 prompt:g2 aborted:g2", "running"),  # the interrupted turn's, under the new id
        ("prompt:g2 aborted:g1", "running"),  # the daemon started during the first turn
        ("prompt:g1 disk disk completed:g1", "running"),  # no hook reported the second prompt
    ],
)
async def test_an_earlier_turns_stop_ends_nothing_and_the_real_one_still_does(script, stored):
    chat = Chat(stored)
    await chat.play(script)
    assert (chat.stops, chat.hooks.waits.list_chats()) == ([], set())
    await chat.play(f"later completed:{'g3' if 'g3' in script else 'g2'}")
    assert (chat.stops, chat.hooks.waits.list_chats()) == (["completed"], {"a"})


@pytest.mark.parametrize(
    ("script", "stored"),
    [
        ("prompt:g1 aborted:g1", "running"),
        ("prompt:g1 prompt:g2 later completed:g1", "completed"),  # the new turn's, under the old id
        ("prompt:g1 prompt:g2 later aborted:g1", "aborted"),
        ("prompt:g1 prompt:g2 aborted:g2", "aborted"),  # the first had no stop, and the second was stopped at once
        ("prompt:g1 prompt:g2 aborted:g2", None),
        ("prompt:g1 prompt:g2 answer:g2 completed:g2", "running"),
        ("prompt:g1 prompt:g2 aborted:g1 aborted:g2", "running"),
        ("answer:g1 disk completed:g1", "running"),  # the disk shows the prompt only after its answer's hook
    ],
)
async def test_the_current_turns_stop_ends_it_whichever_id_it_has(script, stored):
    chat = Chat(stored)
    await chat.play(script)
    assert (chat.stops, chat.hooks.waits.list_chats()) == ([script.split()[-1][:-3]], {"a"})


async def test_a_late_stop_does_not_take_the_place_of_the_hook_that_waits():
    chat = Chat("completed")
    await chat.play("prompt:g1 prompt:g2 answer:g2 completed:g2 aborted:g1")
    assert await chat.hooks.waits.send_follow_up("a", "Next")
    assert [await task for task in chat.tasks[-2:]] == [{"followup_message": "Next"}, {}]


@pytest.mark.parametrize("late", ["answer:g1", "completed:g1", "call:g1"])
@pytest.mark.parametrize("is_before_press", [True, False])
async def test_stop_denies_the_running_turns_calls_whatever_comes_late(late, is_before_press):
    chat = Chat("running")
    await chat.play(f"prompt:g1 prompt:g2 {late * is_before_press}")
    chat.hooks.ask_to_stop("a", is_stop=True)
    await chat.play(late * (not is_before_press))
    assert (await chat.fire("call", "g2"))["permission"] == "deny"
    await chat.play("later completed:g2")
    assert chat.stops == ["aborted"]
