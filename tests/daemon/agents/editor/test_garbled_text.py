"""Hook input as Windows PowerShell passes it on: Cursor's UTF-8, read in the ANSI code page."""

import asyncio
import io
import json
from types import SimpleNamespace

import pytest

from bridge.daemon.agents.editor.hooks import hook, server
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.editor.hooks.state import HONOUR_SECONDS
from bridge.daemon.agents.editor.turns import HookHistory
from bridge.daemon.protocols import HookEvent
from tests.daemon.agents.editor.waiting import until

FIELDS = {"conversation_id": "c1", "generation_id": "g1"}
GARBLED = "don’t".encode().decode("cp1252")


@pytest.fixture
def bench(monkeypatch):
    async def is_allowed(workspace):
        return False

    monkeypatch.setattr(server, "MAY_GARBLE", True)
    bench = SimpleNamespace(events=[], now=1000, is_unknown=False)
    bench.server = HookServer(lambda: bench.now)
    bench.server.on_event.append(bench.events.append)
    bench.fire = lambda name, **fields: bench.server.handle({"hook_event_name": name, **FIELDS, **fields})
    known = SimpleNamespace(
        is_unknown=lambda _: bench.is_unknown,
        has_queued_reply=lambda _: False,
        could_get_reply=lambda _: True,
        allows=is_allowed,
    )
    bench.server.keep_waiting(55, known)
    return bench


@pytest.mark.parametrize(
    ("text", "is_relayed", "kept"),
    [("Done?", False, "Done?"), (GARBLED, False, ""), ("don???t", False, ""), ("答え", True, "答え")],
)
async def test_an_answer_that_may_be_garbled_waits_for_the_disk(bench, text, is_relayed, kept):
    await bench.fire("afterAgentResponse", text=text, **{hook.IS_RELAYED: is_relayed})
    assert [event.text for event in bench.events] == [kept]


def test_an_earlier_answer_does_not_pass_for_one_that_was_dropped():
    news = HookHistory()
    news.record(HookEvent("c1", "activity", 1, "First"))
    news.record(HookEvent("c1", "activity", 2, is_text_dropped=True))
    assert news["c1"].answer is None


async def test_a_quick_turn_in_garbled_words_still_takes_its_reply(bench):
    async def lagging_disk(stop):
        return "running"

    bench.is_unknown = True
    bench.server.status_readers.append(lagging_disk)
    await bench.fire("beforeSubmitPrompt", prompt="Interrupted", generation_id="g0")
    await bench.fire("beforeSubmitPrompt", prompt=GARBLED)
    await bench.fire("afterAgentResponse", text=GARBLED)
    ending = asyncio.create_task(bench.fire("stop", status="completed", workspace_roots=[f"/c:/{GARBLED}"]))
    await until(bench.server.waits.list_chats)
    assert await bench.server.waits.send_follow_up("c1", "don’t")
    assert await ending == {"followup_message": "don’t"}

    assert await bench.fire("beforeSubmitPrompt", prompt=GARBLED, generation_id="g2") == {}
    bench.now += HONOUR_SECONDS
    bench.server.waits.note_ignored()
    counts = bench.server.observations.current.follow_ups["completed"]
    assert (counts.honoured, counts.ignored) == (1, 0)


@pytest.mark.parametrize(("prompt", "kept"), [("答", {}), ('Say "hi"\n', {"prompt": 'Say "hi"\n'})])
def test_an_event_whose_json_is_broken_keeps_the_fields_that_came_whole(monkeypatch, prompt, kept):
    whole = {**FIELDS, "hook_event_name": "stop", "status": "completed", "loop_count": 2}
    event = json.dumps({"prompt": prompt, "cwd": "答", **whole}, ensure_ascii=False).replace('答"', "遲・")
    stdin = SimpleNamespace(buffer=io.BytesIO(2 * hook.BOM + event.encode()))
    monkeypatch.setattr(hook, "sys", SimpleNamespace(platform="win32", stdin=stdin))
    assert json.loads(hook._read_event()) == whole | kept
