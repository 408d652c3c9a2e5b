"""The real relay and the real hooks, between a home folder that plays a host and the daemon's hook server."""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from bridge.base.head import ChatHead
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon.agents.editor.companion_route import SETTLED, Approvals
from bridge.daemon.agents.editor.disk import EditorDisk
from bridge.daemon.agents.editor.hooks import hook, state
from bridge.daemon.agents.editor.hooks.config_file import EVENTS
from bridge.daemon.agents.editor.hooks.route import HookRoute
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.editor.learnt import ObservedBehaviour
from bridge.daemon.agents.remote import connection, host, relay
from bridge.daemon.agents.remote.connection import HostError
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.agents.remote.installing import LAUNCHER_FILE, install_on
from bridge.daemon.protocols import Outcome, Send, Stop
from bridge.daemon.settings import HostSettings
from bridge.daemon.status.health import check_hosts
from bridge.daemon.workers import Clock
from bridge.demo.cursor import Hooks, ScriptedCursor
from tests.daemon.agents.editor.waiting import reachable_until, until
from tests.daemon.agents.remote.far_machine import FarMachine

HOUR = 3600
# A job of the login that prints whatever the test puts in a pipe.
CHATTY = 'exec 3<&0; /bin/cat "$0" <&- 2>&- & "$@" <&3; kill $!'
JUMPING_CLOCK = """
import os, time
def jumping(now=time.time):
    if not os.path.exists({later!r}):
        return now()
    open({seen!r}, "w").close()
    return now() + 8 * 3600
time.time = jumping
"""


class SkewedClock(Clock):
    lead = 0

    def now(self):
        return time.time() + self.lead


class Bench:
    def __init__(self, far, hooks):
        self.far, self.hooks, self.clock, self.events = far, hooks, SkewedClock(), []
        self.own = ChatHead("own", workspace=far.workspace)
        self.workspaces = {
            "own": far.workspace,
            "local": "/srv/shop",
            "other": "vscode-remote://ssh-remote+lab/srv/shop",
        }
        self.server = HookServer(self.clock.now)
        self.server.on_event.append(self.events.append)
        self.hosts = Hosts(self.server.handle, self.clock)
        known = SimpleNamespace(
            is_unknown=lambda _: False, has_queued_reply=lambda chat_id: False, could_get_reply=lambda chat_id: True
        )
        self.route = HookRoute(self.server, known, 720, self.hosts)
        self.pipe = far.home / "pipe"
        os.mkfifo(self.pipe)
        self.settings = HostSettings(name=far.name, command=("/bin/sh", "-c", CHATTY, str(self.pipe), *far.command))
        self.tasks = []

    def find_head(self, chat_id):
        return ChatHead(chat_id, workspace=self.workspaces.get(chat_id))

    async def connect(self):
        await self.hosts.follow([self.settings], self.find_head, self.server.steering.list_chats)
        (self.host,) = self.hosts
        await until(lambda: self.host.is_connected)

    def fire(self, event, chat="own", generation="g1", **fields):
        payload = {"conversation_id": chat, "generation_id": generation, "loop_count": 0, "status": "completed"}
        self.tasks.append(asyncio.create_task(self.hooks.fire(event, payload | fields)))
        return self.tasks[-1]

    async def wait_on(self, chat="own", **fields):
        ending = self.fire("stop", chat, **fields)
        await until(lambda: chat in self.server.waits.list_chats())
        return ending

    @asynccontextmanager
    async def awaiting_knock(self):
        """With no relay there, ends once a hook has tried its socket in vain."""
        path, knocked = self.far.state_dir / hook.SOCKET_FILE, asyncio.Event()
        async with await asyncio.start_unix_server(lambda _, writer: (knocked.set(), writer.close()), path):
            yield
            await asyncio.wait_for(knocked.wait(), 30)

    async def print(self, *lines):
        await asyncio.to_thread(self.pipe.write_bytes, b"".join(line + b"\n" for line in lines))

    def list_problems(self):
        return [problem.text for problem in self.hosts.find_problems()]

    async def problem(self, words):
        await until(lambda: any(words in text for text in self.list_problems()))


@pytest.fixture
async def bench(home, monkeypatch):
    for name in ("RETRY_FIRST_SECONDS", "TICK_SECONDS", "MIN_RECHECK_SECONDS"):
        monkeypatch.setattr(host, name, 0.05)
    far = FarMachine(home / "far")
    await install_on(far.name, far.command, steering=True)
    bench = Bench(far, Hooks(home=far.home))
    yield bench
    for task in bench.tasks:
        task.cancel()
    await asyncio.gather(*bench.tasks, return_exceptions=True)
    await bench.hosts.aclose()


def told(number, **payload):
    return json.dumps({"kind": "hook", "number": number, "payload": payload}).encode()


async def test_a_reply_and_a_note_cross_an_owner_only_socket(bench):
    bench.server.wants_note = lambda chat_id, prompt: True
    await bench.connect()
    assert (bench.far.state_dir / hook.SOCKET_FILE).stat().st_mode & 0o777 == 0o600
    assert "phone" in (await bench.fire("beforeSubmitPrompt", prompt="Go 🧪"))["additional_context"]
    await bench.fire("afterAgentResponse", text="é" * relay.LINE_LIMIT)
    ending = await bench.wait_on()
    assert (await bench.route.run(bench.own, Send('Now "this" 日本語'))).kind == "sent"
    assert await ending == {"followup_message": 'Now "this" 日本語'}
    assert [(event.kind, event.text[:4]) for event in bench.events] == [
        ("prompt", "Go 🧪"),
        ("activity", "éééé"),
        ("stop", ""),
    ]
    assert bench.list_problems() == []


async def test_a_hook_that_cursor_ends_takes_no_reply(bench):
    await bench.connect()
    (await bench.wait_on()).cancel()
    await until(lambda: not bench.server.waits.list_chats())
    assert (await bench.route.run(bench.own, Send("Hi"))).kind == "unsent"


@pytest.mark.parametrize(("chat", "where"), [("local", "on this machine"), ("other", "on the host lab")])
@pytest.mark.first_case_quick
async def test_a_host_that_speaks_for_anothers_chat_is_ignored_and_reported(bench, chat, where):
    await bench.connect()
    rightful = asyncio.create_task(
        bench.server.handle({"hook_event_name": "stop", "conversation_id": chat, "status": "completed"})
    )
    bench.tasks.append(rightful)
    await bench.fire("beforeSubmitPrompt", chat, prompt="Go")
    assert await bench.fire("stop", chat, "g2") == {}
    await bench.problem(f"The host gpu-box spoke for a chat {where}")
    assert (len(bench.events), rightful.done()) == (1, False)
    await bench.wait_on("own")


@pytest.mark.parametrize("is_own", [True, False])
@pytest.mark.slow
async def test_a_new_chat_is_heard_in_order_once_it_is_listed_and_only_if_it_is_the_hosts(bench, is_own):
    await bench.connect()
    assert await bench.fire("beforeSubmitPrompt", "new", prompt="Go") == {"continue": True}
    await bench.fire("afterAgentResponse", "new", text="Done.")
    ending = bench.fire("stop", "new")
    await bench.wait_on("own")
    assert [event.chat_id for event in bench.events] == ["own"]
    bench.workspaces["new"] = bench.far.workspace if is_own else "/srv/shop"
    await until(lambda: "new" in bench.server.waits.list_chats() or ending.done())
    assert [event.kind for event in bench.events[1:]] == ["prompt", "activity", "stop"] * is_own


async def test_a_chat_that_is_never_listed_is_let_go_and_is_no_problem(bench, monkeypatch):
    monkeypatch.setattr(host, "LISTING_SECONDS", 0.1)
    await bench.connect()
    assert (await bench.fire("stop", "of-its-terminal"), bench.events, bench.list_problems()) == ({}, [], [])


async def test_no_other_request_of_the_control_socket_can_be_made(bench):
    await bench.connect()
    for request in ("stop", "status"):
        assert await asyncio.to_thread(hook.ask_socket, str(bench.far.state_dir), request, {}, 20) is None
    await bench.wait_on()


@pytest.mark.parametrize(
    "line",
    [
        b"Your quota is nearly full \xff",
        b'{"kind": "status", "number": 1}',
        b'{"kind": "hook", "number": 1, "payload": []}',
        b'{"kind": "hook", "number": 1, "payload": {"a": ' + b"[" * 50_000,
        b"x" * (relay.LINE_LIMIT + 1),
    ],
    ids=["text", "kind", "shape", "depth", "size"],
)
@pytest.mark.slow
async def test_garbage_is_a_problem_that_outlasts_the_reconnection_and_costs_no_waiting_hook(bench, line):
    await bench.connect()
    ending = await bench.wait_on()
    await bench.print(line)
    await bench.problem("The host gpu-box sent something that is no message of the relay")
    await until(lambda: bench.host.is_connected and bench.server.waits.list_chats())
    assert (await bench.route.run(bench.own, Send("Hi"))).kind == "sent"
    assert (await ending, len(bench.list_problems())) == ({"followup_message": "Hi"}, 1)


async def test_values_that_no_hook_would_send_break_nothing(bench):
    await bench.connect()
    stop = {"hook_event_name": "stop", "conversation_id": "own", "status": "completed"}
    odd = [{"conversation_id": 7}, {hook.WAITING_SINCE: "now"}, {hook.WAITING_SINCE: 1e300}, {hook.TIMEOUT: 10**400}]
    await bench.print(*(told(-n, **stop | fields) for n, fields in enumerate(odd)))
    await bench.problem("sent a hook that the bridge failed on")
    assert bench.events == []
    await bench.wait_on(generation="g2")


@pytest.mark.slow
async def test_a_hosts_hooks_push_out_none_that_waits_on_this_machine(bench, monkeypatch):
    monkeypatch.setattr(state, "MAX_WAITING", 1)
    await bench.connect()
    stop = {"hook_event_name": "stop", "conversation_id": "local", "status": "completed"}
    bench.tasks.append(asyncio.create_task(bench.server.handle(stop)))
    await bench.wait_on()
    assert bench.server.waits.list_chats() == {"local", "own"}


@pytest.mark.slow
async def test_a_flood_of_hooks_is_cut_off_and_reported(bench):
    await bench.connect()
    await bench.print(*(told(-n, hook_event_name="stop", conversation_id=f"c{n}") for n in range(host.MAX_OPEN + 1)))
    await bench.problem("the rest were ignored")
    assert (bench.host.is_connected, bench.events) == (True, [])


@pytest.mark.parametrize("lead", [5 * HOUR + 30, -30 * HOUR - 30])
@pytest.mark.slow
async def test_clocks_that_differ_are_reported_and_change_no_wait(bench, lead):
    bench.clock.lead = lead
    await bench.connect()
    (row,) = await check_hosts(bench.hosts)
    assert not row.ok and f"{abs(lead) // HOUR}h 0m {'behind' if lead > 0 else 'ahead of'}" in row.detail
    await bench.wait_on()
    before = reachable_until(bench.server, "own")
    await bench.hosts.aclose()
    await bench.connect()
    await until(bench.server.waits.list_chats)
    assert reachable_until(bench.server, "own") == pytest.approx(before, abs=60)
    assert before == pytest.approx(bench.clock.now() + 12 * HOUR, abs=60)


@pytest.mark.slow
async def test_after_sleep_the_relay_is_replaced_at_once_and_the_hook_comes_back(bench):
    await bench.connect()
    ending = await bench.wait_on()
    returns = []
    bench.server.on_reattach.append(lambda: returns.append(1))
    bench.clock.lead = 8 * HOUR
    await until(lambda: returns)
    assert (await bench.route.run(bench.own, Send("Morning"))).kind == "sent"
    assert (await ending, len(bench.events)) == ({"followup_message": "Morning"}, 1)


@pytest.mark.slow
async def test_a_hook_still_looks_for_the_relay_after_many_hours(bench):
    await bench.connect()
    launcher, later, seen = (
        bench.far.folder / LAUNCHER_FILE,
        bench.far.home / "later",
        bench.far.home / "seen",
    )
    launcher.write_text(JUMPING_CLOCK.format(later=str(later), seen=str(seen)) + launcher.read_text())
    ending = await bench.wait_on()
    await bench.hosts.aclose()
    async with bench.awaiting_knock():
        pass
    later.touch()
    await until(seen.exists)
    await bench.connect()
    await until(bench.server.waits.list_chats)
    await bench.route.run(bench.own, Send("Morning"))
    assert await ending == {"followup_message": "Morning"}


@pytest.mark.slow
async def test_nothing_about_this_cursor_is_learnt_from_a_host(bench):
    await bench.connect()
    ending = await bench.wait_on(cursor_version="9.9.9", **{hook.IS_RELAYED: False})
    bench.clock.lead = HOUR
    await bench.hosts.aclose()
    await bench.connect()
    await until(bench.server.waits.list_chats)
    await bench.route.run(bench.own, Send("Hi"))
    await ending
    await bench.fire("beforeSubmitPrompt", generation="g2", prompt="Hi")
    await until(lambda: len(bench.events) == 2)
    assert bench.server.observations.current == ObservedBehaviour()


@pytest.mark.slow
async def test_a_hook_whose_chat_went_on_during_a_gap_does_not_come_back(bench):
    await bench.connect()
    ending = await bench.wait_on()
    await bench.hosts.aclose()
    bench.server.release("own")
    await bench.connect()
    assert (await ending, bench.server.waits.list_chats()) == ({}, set())


@pytest.mark.slow
async def test_a_turn_that_ends_during_a_gap_still_takes_a_reply(bench):
    await bench.connect()
    await bench.fire("beforeSubmitPrompt", prompt="Go")
    await until(lambda: bench.events)
    await bench.hosts.aclose()
    async with bench.awaiting_knock():
        ending = bench.fire("stop")
    await bench.connect()
    await until(bench.server.waits.list_chats)
    await bench.route.run(bench.own, Send("Hi"))
    assert await ending == {"followup_message": "Hi"}


async def test_steering_denies_only_the_turn_that_was_asked_and_the_host_hears_of_no_other_chat(bench):
    await bench.connect()
    await bench.fire("beforeSubmitPrompt", prompt="Go")
    assert await bench.fire("preToolUse") == {}
    bench.server.ask_to_stop("local", is_stop=True)
    assert (await bench.route.run(bench.own, Stop())).kind == "sent"
    marker = bench.far.state_dir / hook.STEERING_FILE
    assert list(json.loads(marker.read_text())) == ["own"]
    assert (await bench.fire("preToolUse"))["permission"] == "deny"
    assert await bench.fire("preToolUse", generation="g2") == {}
    await bench.wait_on()
    await bench.hosts.recheck()
    assert not marker.exists()


@pytest.mark.parametrize("steering", [False, True])
@pytest.mark.first_case_quick
async def test_an_approval_is_checked_against_the_hosts_own_call_log_even_if_the_line_was_down(bench, home, steering):
    await install_on(bench.far.name, bench.far.command, steering)
    await bench.connect()
    disk = EditorDisk(LiveReader(home / "User"))
    approvals = Approvals(disk, bench.hosts)

    async def accept(not_after):
        assert list(bench.far.state_dir.glob("calls/*.hold"))
        return Outcome("sent")

    with ScriptedCursor(home / "User") as cursor:
        bench.hooks.attach(cursor)
        chat = cursor.new_chat(bench.far.workspace, id="own")
        chat.prompt("Go")
        call_id = chat.bubble(chat.ask_approval("ls"))["toolFormerData"]["toolCallId"]
        assert await approvals.press(bench.own, call_id, accept) == Outcome("sent")
        assert not list(bench.far.state_dir.glob("calls/*.hold"))
        await bench.hosts.aclose()
        with cursor.batch():
            chat.approve()
            chat.ask_approval("git push --force")
            await bench.connect()
            assert await approvals.press(bench.own, call_id, accept) == Outcome("unsent", SETTLED)

        events = bench.far.read_hooks()
        bench.far.hooks_file.write_text(json.dumps({"hooks": {name: events[name] for name in EVENTS}}))
        assert "install --host" in await approvals.find_obstacle(bench.own)
        assert bench.hosts.find_missing(bench.far.workspace, steering=False) is None
    await disk.close()


@pytest.mark.slow
async def test_changes_to_the_hosts_hooks_show_and_the_route_names_the_fix(bench):
    await bench.connect()
    await install_on(bench.far.name, bench.far.command, steering=False)
    assert [(row.name, row.ok) for row in await check_hosts(bench.hosts)] == [("host gpu-box", True)]
    assert "install --host gpu-box --steering" in (await bench.route.reach(bench.own, Stop)).obstacle
    aged = bench.far.hooks_file.read_text().replace("86460", "3600")
    for text, cause in ((aged, "out of date"), ("{}", "does not have the hooks"), ("{,}", "line 1")):
        bench.far.write_hooks(text)
        assert await check_hosts(bench.hosts) == []
        (problem,) = bench.list_problems()
        assert cause in problem and bench.far.hooks_file.read_text() == text
    unknown = ChatHead("x", workspace="vscode-remote://wsl%2BUbuntu/app")
    assert "install --host wsl+Ubuntu" in (await bench.route.reach(unknown)).obstacle


@pytest.mark.slow
async def test_a_second_bridge_is_told_that_the_host_is_taken_and_gets_it_when_the_first_falls_silent(
    bench, monkeypatch
):
    monkeypatch.setattr(connection, "LEASE_SECONDS", 2)
    async with connection.connect("first", bench.far.command) as first:
        await first.call("listen", type(None))
        await bench.hosts.follow([bench.settings], bench.find_head, list)
        while "held by another bridge" not in str(bench.list_problems()):
            await first.call("describe", dict)
        monkeypatch.setattr(connection, "LEASE_SECONDS", 25)
        await until(lambda: not bench.list_problems())
        assert first.fault.done()


@pytest.mark.slow
async def test_an_older_hook_program_is_renewed_and_an_unchanged_entry_keeps_its_relay(bench):
    program = bench.far.folder / "cursor_bridge_hook.py"
    program.write_text("raise SystemExit")
    await bench.connect()
    await bench.wait_on()
    first = bench.host
    await bench.connect()
    assert bench.host is first
    await bench.hosts.follow([], bench.find_head, list)
    assert (first.is_connected, bench.server.waits.list_chats()) == (False, set())


@pytest.mark.parametrize("size", [0, host.PIECE_BYTES, 2 * host.PIECE_BYTES + 1])
@pytest.mark.first_case_quick
async def test_a_file_waits_for_its_host_and_arrives_whole_and_private(bench, size):
    stale = bench.far.folder / "attachments" / "old.png"
    stale.parent.mkdir()
    stale.touch()
    os.utime(stale, (0, 0))
    await bench.hosts.follow([bench.settings], bench.find_head, list)
    content, path = os.urandom(size), stale.with_name("1-1.png")
    assert await bench.hosts.find_uploader(bench.far.workspace)("1-1.png", content) == str(path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (content, 0o600, [path])


async def test_the_file_of_an_edited_reply_is_not_copied_again(bench, monkeypatch):
    monkeypatch.setattr(host, "RECONNECT_GRACE_SECONDS", 0)
    await bench.connect()
    carry = bench.hosts.find_uploader(bench.far.workspace)
    path = await carry("1-1.png", b"pixels")
    await bench.host.close()
    assert await carry("1-1.png", b"pixels") == path
    with pytest.raises(HostError):
        await carry("1-1.png", b"others")


async def test_a_file_that_the_host_cannot_store_says_why(bench):
    (bench.far.folder / "attachments").touch()
    await bench.connect()
    with pytest.raises(HostError, match=r"attachments: File exists"):
        await bench.hosts.find_uploader(bench.far.workspace)("1-1.png", b"pixels")
    assert bench.host.is_connected and bench.hosts.find_uploader("/srv/shop") is None
