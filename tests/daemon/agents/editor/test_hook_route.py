import asyncio
import itertools
import tracemalloc
from types import SimpleNamespace

import pytest

from bridge.base.head import ChatHead
from bridge.cursor.excerpts import shorten
from bridge.daemon.agents.editor.hooks import hook, server, state
from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.daemon.agents.editor.hooks.route import HookRoute
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.protocols import HookEvent, Outcome, Send
from tests.daemon.agents.editor.waiting import reachable_until

A, B = ChatHead("a"), ChatHead("b")
generations = itertools.count(1)


def payload(event, chat="a", **fields):
    return {"hook_event_name": event, "conversation_id": chat, "generation_id": f"g{next(generations)}", **fields}


def stop(chat="a", status="completed", **fields):
    return payload("stop", chat, status=status, **fields)


def prompt(chat="a"):
    return payload("beforeSubmitPrompt", chat, prompt="go", composer_mode="agent")


def returning(since=900, until=1500):
    return stop() | {hook.WAITING_SINCE: since, hook.WAITING_UNTIL: until}


class Bench:
    def __init__(self, minutes=10, has_queued=lambda chat_id: False, is_mirrored=lambda chat_id: True):
        self.now = 1000
        self.events = []
        self.hooks = HookServer(lambda: self.now)
        self.hooks.on_event.append(self.events.append)
        self.route = HookRoute(
            self.hooks,
            SimpleNamespace(is_unknown=lambda _: False, has_queued_reply=has_queued, could_get_reply=is_mirrored),
            minutes,
        )

    async def start(self, payload):
        task = asyncio.create_task(self.hooks.handle(payload))
        await asyncio.sleep(0)
        return task


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(state, "CLOCK_SECONDS", 0.01)
    return Bench()


async def test_a_reply_goes_to_its_own_chats_hook_once(bench):
    a, b = await bench.start(stop("a")), await bench.start(stop("b"))
    assert (bench.hooks.waits.list_chats(), reachable_until(bench.hooks, "a")) == ({"a", "b"}, 1600)
    assert await bench.route.run(B, Send("hi")) == Outcome("sent")
    assert (await b, a.done()) == ({"followup_message": "hi"}, False)
    assert (await bench.route.run(B, Send("again"))).kind == "unsent"


async def test_the_route_is_already_open_when_the_turns_end_is_announced(bench):
    seen, hooks = [], bench.hooks
    hooks.on_event.append(lambda event: seen.append(hooks.waits.list_chats()))
    waiting = asyncio.create_task(hooks.handle(stop()))
    await asyncio.sleep(0)
    assert (seen, waiting.done()) == ([{"a"}], False)


async def test_payloads_become_events():
    bench = Bench(0)
    for each in (prompt(), payload("afterAgentResponse"), stop(status="aborted"), stop(status="error")):
        assert await bench.hooks.handle(each) == {}
    assert bench.events == [
        HookEvent("a", "prompt", 1000, text="go"),
        HookEvent("a", "activity", 1000),
        HookEvent("a", "stop", 1000, status="aborted"),
        HookEvent("a", "stop", 1000, status="error"),
    ]


@pytest.mark.parametrize(
    "odd",
    [
        {},
        stop(""),
        stop(["a"]),
        stop("task-1"),
        stop("agent-0b6e1f3c-7a52-4c19-9d0e-5f2a8c4b7e61"),
        stop(parent_conversation_id="p"),
        stop(status={}),
        payload("subagentStop", status="completed"),
        payload("sessionStart"),
        payload(["stop"]),
        returning(since="yesterday"),
    ],
)
async def test_what_is_no_chats_event_is_ignored(bench, odd):
    assert (await bench.hooks.handle(odd), bench.events) == ({}, [])


async def test_an_inline_edit_is_ignored_in_a_cursor_that_tells_it_apart(bench):
    await bench.hooks.handle(payload("beforeSubmitPrompt", "old-style"))
    await bench.hooks.handle(prompt("a"))
    await bench.hooks.handle(payload("beforeSubmitPrompt", "prompt-bar"))
    assert await bench.hooks.handle(stop("prompt-bar")) == {}
    assert [event.chat_id for event in bench.events] == ["old-style", "a"]


async def test_an_event_that_fires_twice_counts_once(bench):
    ending = stop()
    first = await bench.start(ending)
    assert await bench.hooks.handle(ending) == {}
    await bench.hooks.handle(ending | {"hook_event_name": "afterAgentResponse"})
    assert (len(bench.events), first.done(), bench.hooks.waits.list_chats()) == (1, False, {"a"})


@pytest.mark.parametrize("newer", [prompt(), stop(), stop(status="aborted"), "disk"])
async def test_a_hook_is_let_go_when_its_chat_moves_on(bench, newer):
    a, b = await bench.start(stop("a")), await bench.start(stop("b"))
    if newer == "disk":
        bench.hooks.release("a")
    else:
        await bench.start(newer)
    assert (await a, b.done()) == ({}, False)


async def test_the_disks_late_news_of_a_prompt_spares_that_turns_own_hook(bench):
    await bench.hooks.handle(prompt())
    waiting = await bench.start(stop())
    bench.hooks.release("a")
    assert bench.hooks.waits.list_chats() == {"a"}
    bench.hooks.release("a")
    assert await waiting == {}


@pytest.mark.parametrize(("sent_at", "is_kept"), [(990, True), (999.5, False), (1005, False)])
async def test_a_prompt_that_no_hook_reported_spares_the_hook_of_its_own_turn(bench, sent_at, is_kept):
    await bench.start(stop())
    bench.hooks.release("a", sent_at)
    assert bench.hooks.waits.list_chats() == ({"a"} if is_kept else set())
    await bench.hooks.close()


async def test_a_wait_ends_by_the_clock_even_across_a_sleep(bench):
    waiting = await bench.start(stop())
    bench.now += 600
    assert (await bench.route.run(A, Send("late"))).kind == "unsent"
    assert (reachable_until(bench.hooks, "a"), await waiting) == (None, {})


async def test_a_hook_that_goes_just_as_the_reply_comes_was_sent_nothing(bench):
    waiting = await bench.start(stop())
    waiting.cancel()
    assert (await bench.route.run(A, Send("hi"))).kind == "unsent"


async def test_with_no_wait_a_hook_lingers_only_for_what_is_queued():
    bench = Bench(0, has_queued=lambda chat_id: chat_id == "a")
    assert await bench.hooks.handle(stop("b")) == {}
    lingering = await bench.start(stop("a"))
    assert await bench.route.run(A, Send("queued")) == Outcome("sent")
    assert await lingering == {"followup_message": "queued"}


async def test_a_chat_that_is_not_mirrored_is_not_kept_waiting():
    bench = Bench(is_mirrored=lambda chat_id: False)
    assert (await bench.hooks.handle(stop()), len(bench.events)) == ({}, 1)


@pytest.mark.parametrize(
    ("roots", "waits_on"),
    [(["/private"], False), (["/shop"], True), (["/private", "/shop"], True), ([], True), ("/private", True)],
)
async def test_a_chat_that_is_not_saved_yet_is_kept_waiting_unless_its_folders_are_left_out(roots, waits_on):
    async def allows(folder):
        return folder == "/shop"

    hooks, announced = HookServer(), asyncio.Event()
    known = SimpleNamespace(
        is_unknown=lambda _: True,
        could_get_reply=lambda _: False,
        has_queued_reply=lambda _: False,
        allows=allows,
    )
    hooks.keep_waiting(10, known)
    hooks.on_event.append(lambda _: announced.set())
    ending = asyncio.create_task(hooks.handle(stop(workspace_roots=roots)))
    await announced.wait()
    assert (bool(hooks.waits.list_chats()), ending.done()) == (waits_on, not waits_on)


async def test_with_the_route_switched_off_hooks_are_heard_and_none_waits():
    hooks, events = HookServer(), []
    hooks.on_event.append(events.append)
    assert (await hooks.handle(stop()), len(events), hooks.waits.list_chats()) == ({}, 1, set())


async def test_a_returning_hook_keeps_its_deadline_and_ends_no_turn():
    woken = []
    bench = Bench()
    bench.hooks.on_reattach.append(lambda: woken.append(True))
    waiting = await bench.start(returning(until=1200))
    assert (reachable_until(bench.hooks, "a"), bench.events, woken) == (1200, [], [True])
    assert await bench.hooks.handle(returning(since=800)) == {}
    await bench.route.run(A, Send("hi"))
    assert await waiting == {"followup_message": "hi"}


async def test_a_returning_hook_is_turned_away_if_its_chat_has_moved_on(bench):
    bench.hooks.release("a")
    assert await bench.hooks.handle(returning()) == {}


async def test_a_returning_hook_is_taken_back_if_the_disk_has_only_caught_up_with_its_turn(bench):
    bench.hooks.release("a", sent_at=890)
    assert await bench.hooks.handle(returning(since=880)) == {}
    waiting = await bench.start(returning(since=900))
    await bench.route.run(A, Send("hi"))
    assert await waiting == {"followup_message": "hi"}


async def test_closing_tells_hooks_to_look_for_the_next_daemon(bench):
    waiting = await bench.start(stop())
    await bench.hooks.close()
    assert await waiting == await bench.hooks.handle(stop()) == {hook.COME_BACK: True}
    assert bench.hooks.waits.list_chats() == set()


async def test_an_obstacle_names_the_fix(bench):
    assert "cursor-bridge install" in (await bench.route.reach(None)).obstacle
    install_hooks()
    assert (await bench.route.reach(None)).obstacle is None
    assert "next turn ends" in (await bench.route.reach(A)).obstacle
    assert "hook_wait_minutes" in (await Bench(0).route.reach(A)).obstacle
    assert (
        "remote host" in (await bench.route.reach(ChatHead("r", workspace="vscode-remote://wsl+Ubuntu/app"))).obstacle
    )
    await bench.start(stop())
    assert (await bench.route.reach(A)).obstacle is None


async def test_a_huge_prompt_is_passed_on_as_its_ends_and_counts_once(bench):
    huge = prompt() | {"prompt": "Look: " + "a line\n" * 1_000_000 + "Why?"}
    await bench.hooks.handle(huge)
    await bench.hooks.handle(huge)
    [event] = bench.events
    assert (event.text[:5], event.text[-4:], len(event.text.whole) < 4000) == ("Look:", "Why?", True)


async def test_a_command_that_was_cut_is_known_to_have_run(bench):
    command = "cat <<END\n" + "a line\n" * 100_000
    await bench.hooks.handle(payload("afterShellExecution", command=command))
    assert bench.hooks.has_run("a", shorten(command), 999)
    assert not bench.hooks.has_run("a", shorten("sh" + command[3:]), 999)


@pytest.mark.slow
async def test_memory_does_not_grow_with_the_chats_that_have_been_or_with_their_prompts():
    now = 0
    hooks = HookServer(lambda: now)

    async def measure_after(numbers):
        nonlocal now
        for number in numbers:
            now += 60
            await hooks.handle(prompt(f"chat {number}") | {"prompt": f"{number} " * 2000})
            await hooks.handle(payload("beforeSubmitPrompt", f"inline edit {number}"))
            hooks.release(f"only on disk {number}")
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        sizes = [await measure_after(range(start, start + 1000)) for start in (0, 1000, 2000)]
    finally:
        tracemalloc.stop()
    assert sizes[2] < 1.2 * sizes[0] < 1_000_000


async def test_a_chat_is_not_forgotten_while_its_hook_could_be_waiting(bench):
    bench.hooks.release("a")
    await bench.hooks.handle(prompt("b"))
    waiting = await bench.start(stop("b"))
    bench.now += 300
    for number in range(2 * server.MAX_CHATS):
        bench.hooks.release(f"chat {number}")
    bench.hooks.release("b")
    assert (await bench.hooks.handle(returning()), bench.hooks.waits.list_chats(), waiting.done()) == ({}, {"b"}, False)


async def test_a_chat_that_has_rested_for_days_is_not_taken_for_an_inline_edit(bench):
    await bench.hooks.handle(prompt("a"))
    bench.now += 3 * 86_400
    await bench.hooks.handle(prompt("b"))
    await bench.hooks.handle(payload("beforeSubmitPrompt", "a"))
    assert [event.chat_id for event in bench.events] == ["a", "b", "a"]


# Long waits


@pytest.mark.parametrize(
    ("minutes", "timeout", "seconds"),
    [(720, 86460, 43200), (1440, 86460, 86400), (720, 3600, 3540), (720, None, 3540), (720, 60, 45), (720, "x", 3540)],
)
async def test_a_wait_ends_before_the_timeout_that_is_installed(minutes, timeout, seconds):
    bench = Bench(minutes)
    await bench.start(stop() | {hook.TIMEOUT: timeout})
    assert (await bench.route.reach(A)).until == 1000 + seconds


async def test_past_the_bound_the_oldest_hook_without_a_question_makes_room(bench):
    await bench.hooks.handle(payload("afterAgentResponse", "0", text="Shall I push?"))
    hooks = []
    for number in range(state.MAX_WAITING + 2):
        bench.now += 1
        hooks.append(await bench.start(stop(str(number))))
    assert await asyncio.gather(hooks[1], hooks[2]) == [{}, {}]
    assert len(bench.hooks.waits.list_chats()) == state.MAX_WAITING and "0" in bench.hooks.waits.list_chats()


def long_stop(chat="a", status="completed", version="3.28.7", **fields):
    return stop(chat, status, cursor_version=version, **fields) | {hook.TIMEOUT: 86460}


async def cut_after(bench, seconds, *endings):
    """Cursor ends these hooks, all at one moment."""
    hooks = [await bench.start(ending) for ending in endings]
    bench.now += seconds
    for each in hooks:
        each.cancel()
    await asyncio.wait(hooks)


async def promised(bench, **fields):
    await bench.start(long_stop(**fields))
    return (await bench.route.reach(A)).until - bench.now


async def test_a_limit_is_learnt_from_two_hooks_that_were_ended_at_one_age_and_only_for_that_version():
    bench = Bench(720)
    await cut_after(bench, 3600, long_stop())
    await cut_after(bench, 3602, long_stop())
    assert await promised(bench, version="2026.11.22-abc123") == 43200
    assert await promised(bench) == 3600
    assert await promised(bench, version="3.29.0") == 43200


@pytest.mark.parametrize("cause", ["one quit", "two reloads", "a relay"])
async def test_hooks_that_go_for_other_reasons_teach_no_limit(cause):
    bench = Bench(720)
    if cause == "one quit":
        await cut_after(bench, 600, long_stop("a"), long_stop("b"))
    for seconds in {"one quit": (), "two reloads": (900, 600), "a relay": (600, 600)}[cause]:
        await cut_after(bench, seconds, long_stop() | {hook.IS_RELAYED: cause == "a relay"})
    assert await promised(bench) == 43200


async def test_a_hook_that_outlives_the_learnt_limit_still_takes_a_reply_and_disproves_it():
    bench = Bench(720)
    for _ in range(2):
        await cut_after(bench, 600, long_stop())
    assert await promised(bench) == 600
    bench.now += 700
    assert await bench.route.run(A, Send("hi")) == Outcome("sent")
    assert await promised(bench) == 43200


async def follow_up(bench, is_honoured, wait=0, status="completed"):
    await bench.start(long_stop(status=status))
    bench.now += wait
    assert await bench.route.run(A, Send("go")) == Outcome("sent")
    bench.now += 1 if is_honoured else 100
    await bench.hooks.handle(prompt())


async def test_follow_ups_that_come_to_nothing_after_long_waits_teach_a_limit_too():
    bench = Bench(720)
    await follow_up(bench, True, 60)
    await follow_up(bench, False, 9000)
    assert await promised(bench) == 43200
    await follow_up(bench, False, 7200)
    assert await promised(bench) == 7200
    await follow_up(bench, True, 8000)
    assert await promised(bench) == 43200


async def test_a_wait_is_unproven_until_one_as_long_has_held_after_such_an_ending():
    bench = Bench(10)

    async def is_unproven(status="completed"):
        await bench.start(long_stop(status=status))
        return not bench.route.is_deadline_proven(A)

    await follow_up(bench, True, 30)
    assert await is_unproven()
    await follow_up(bench, True, 595)
    assert (await is_unproven(), await is_unproven("error")) == (False, True)


@pytest.mark.parametrize(("history", "waits_on"), [([], True), ([0], True), ([0, 0], False), ([1, 0, 0], True)])
async def test_a_stopped_turns_hook_waits_until_this_cursor_has_shown_that_it_ignores_those(history, waits_on):
    install_hooks()
    bench = Bench()
    for is_honoured in history:
        await follow_up(bench, is_honoured, status="aborted")
    assert bench.route.opens_after_stop(A) == waits_on
    for chat, status in (("a", "aborted"), ("b", "error")):
        await bench.start(long_stop(chat, status))
    assert bench.hooks.waits.list_chats() == ({"a", "b"} if waits_on else {"b"})
