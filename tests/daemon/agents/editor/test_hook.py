"""The hook as a process, run from the installed hooks.json, against the real socket and route."""

import asyncio
import json
import shlex
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.cursor.excerpts import shorten_prompt
from bridge.daemon.agents.editor.hooks import config_file as hooks_module
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.hooks.config_file import hook_command, install_hooks
from bridge.daemon.agents.editor.hooks.route import HookRoute
from bridge.daemon.agents.editor.hooks.server import NOTE, HookServer
from bridge.daemon.control import ControlServer
from bridge.daemon.protocols import Send
from bridge.daemon.wording import same_words
from bridge.demo.cursor import Hooks, ScriptedCursor
from tests.daemon.agents.editor.waiting import reachable_until, until
from tests.needs import program

HEAD = ChatHead("c1")
STOP = json.dumps({"hook_event_name": "stop", "status": "completed", "conversation_id": HEAD.id}).encode()


@pytest.fixture
def chat(home):
    with ScriptedCursor(home / "User") as cursor:
        yield cursor.new_chat(id=HEAD.id)


@pytest.fixture
async def hooks():
    install_hooks()
    async with Hooks() as hooks:
        yield hooks
    assert {run.exit_code for run in hooks.runs} == {0}
    assert all(run.stdout.isascii() and isinstance(json.loads(run.stdout), dict) for run in hooks.runs)


@asynccontextmanager
async def daemon(events=None):
    server, known = (
        HookServer(),
        SimpleNamespace(is_unknown=lambda _: False, has_queued_reply=lambda _: False, could_get_reply=lambda _: True),
    )
    server.on_event.append(([] if events is None else events).append)
    async with ControlServer({"hook": server.handle}):
        yield SimpleNamespace(hooks=server, route=HookRoute(server, known, 55))


@pytest.mark.parametrize("bom", [False, True])
@pytest.mark.first_case_quick
async def test_a_reply_becomes_the_next_prompt(chat, hooks, bom):
    hooks.bom, events, reply = bom, [], 'Ship "it" 🚀\n日本語'
    async with daemon(events) as bridge:
        await hooks.prompt(chat, "stop")
        chat.say("Done")
        ending = hooks.finish(chat)
        await until(bridge.hooks.waits.list_chats)
        await bridge.route.run(HEAD, Send(reply))
        assert await ending == reply
        await until(lambda: len(events) == 4)
    assert [(e.kind, e.text) for e in events] == [
        ("prompt", "stop"),
        ("activity", "Done"),
        ("stop", ""),
        ("prompt", reply),
    ]
    assert chat.prompts == ["stop", reply]


async def test_a_run_of_cursors_sdk_is_not_kept_waiting(hooks):
    async with daemon():
        ending = hooks.fire("stop", {"conversation_id": "agent-5f2a8c4b", "status": "completed", "loop_count": 0})
        assert await asyncio.wait_for(ending, 30) == {}


@pytest.mark.parametrize("folder", ["it's $HOME; a b", "long" * 40], ids=["odd", "long"])
async def test_any_state_folder_is_found_without_the_shells_variables(chat, hooks, home, monkeypatch, folder):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / folder))
    monkeypatch.setattr(hooks_module.sysconfig, "get_path", lambda name: str(home))  # and with no launcher script
    install_hooks()
    events = []
    async with daemon(events):
        await hooks.prompt(chat, "hi")
        await until(lambda: events)
    assert events[0].text == "hi"


@pytest.mark.slow
async def test_replies_keep_coming_past_cursors_usual_loop_limit(chat, hooks):
    async with daemon() as bridge:
        for number in range(6):
            ending = hooks.finish(chat)
            await until(bridge.hooks.waits.list_chats)
            await bridge.route.run(HEAD, Send(str(number)))
            await ending
    assert chat.prompts == list("012345")


async def test_typing_in_cursor_lets_the_waiting_hook_go(chat, hooks):
    async with daemon() as bridge:
        ending = hooks.finish(chat)
        await until(bridge.hooks.waits.list_chats)
        await hooks.prompt(chat, "never mind")
        assert await ending is None


async def test_with_the_daemon_down_cursor_carries_on(chat, hooks):
    await hooks.prompt(chat, "hi")
    assert (await hooks.finish(chat), chat.prompts) == (None, ["hi"])


@pytest.mark.slow
async def test_with_the_daemon_hung_cursor_carries_on(chat, hooks):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(paths.private_dir(paths.state_dir()) / hook.SOCKET_FILE))
        hung.listen()
        await hooks.prompt(chat, "more than a socket holds " * 50_000)
        assert (await hooks.finish(chat), len(chat.prompts)) == (None, 1)


@pytest.mark.parametrize("is_clean", [True, False], ids=["stopped", "crashed"])
@pytest.mark.first_case_quick
async def test_a_wait_carries_on_with_the_next_daemon(chat, hooks, is_clean):
    async with daemon() as bridge:
        ending = hooks.finish(chat)
        await until(bridge.hooks.waits.list_chats)
        deadline = reachable_until(bridge.hooks, HEAD.id)
        if is_clean:
            await bridge.hooks.close()
    events = []
    async with daemon(events) as bridge:
        await until(bridge.hooks.waits.list_chats)
        assert (reachable_until(bridge.hooks, HEAD.id) <= deadline, events) == (True, [])
        await bridge.route.run(HEAD, Send("hi"))
        assert await ending == "hi"


@pytest.mark.parametrize("fate", ["hangs", "dies"])
async def test_a_hook_gives_up_at_its_deadline_whatever_became_of_the_daemon(monkeypatch, fate):
    monkeypatch.setattr(hook, "OVERTIME_SECONDS", 0)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    waiting = asyncio.Event()

    async def handle(payload):
        if hook.ASKS_WAIT in payload:
            return {hook.WAIT_SECONDS: 0.5}
        waiting.set()
        return await asyncio.Future()

    async with ControlServer({"hook": handle}):
        ending = asyncio.create_task(asyncio.to_thread(hook._report, str(paths.state_dir()), STOP))
        await waiting.wait()
        if fate == "hangs":
            await ending
    assert await ending is None


async def test_a_terminated_hook_exits_cleanly_and_is_sent_nothing():
    async with daemon() as bridge:
        pipe = subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*shlex.split(hook_command()), stdin=pipe, stdout=pipe)
        output = asyncio.create_task(process.communicate(STOP))
        await until(bridge.hooks.waits.list_chats)
        process.terminate()
        assert ((await output)[0], process.returncode) == (b"{}\n", 0)
        await until(lambda: not bridge.hooks.waits.list_chats())
        assert (await bridge.route.run(HEAD, Send("hi"))).kind == "unsent"


AS_ON_MACOS = (
    f"import sys, types, {hook.__name__} as hook; "
    "hook.sys = types.SimpleNamespace(platform='darwin', stdin=sys.stdin); "
    "hook.main('hook', ['--state-dir', sys.argv[1]])"
)


@pytest.mark.parametrize("code", [None, AS_ON_MACOS], ids=["here", "as on macOS"])
@pytest.mark.parametrize("fate", ["stays", "quits"])
@pytest.mark.slow
async def test_a_hook_that_node_started_waits_as_long_as_node_lives_and_no_longer(fate, code):
    line = (
        f"{shlex.join([sys.executable, '-c', code, str(paths.state_dir())])}; exit" if code else hook_command()
    )  # that shell stays between
    cursor = (
        "const hook = require('child_process').spawn(process.argv[1], { shell: true });"
        "hook.stdout.pipe(process.stdout); hook.stdin.end(process.argv[2]);"
    )
    async with daemon() as bridge:
        command = program("node"), "-e", cursor, line, STOP
        node = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
        await until(bridge.hooks.waits.list_chats)
        if fate == "quits":
            node.kill()
            await until(lambda: not bridge.hooks.waits.list_chats())
        outcome = await bridge.route.run(HEAD, Send("hi"))
        read = (await node.communicate())[0]
    assert (outcome.kind, read) == (("unsent", b"") if fate == "quits" else ("sent", b'{"followup_message": "hi"}\n'))


@pytest.mark.parametrize("stdin", [b"", b"\xff\xfe", b'["stop"]', b'{"stop"', b"null"])
def test_garbage_on_stdin_or_the_command_line_still_gets_a_valid_answer(stdin):
    done = subprocess.run([sys.executable, "-m", "bridge", "hook", "--what"], input=stdin, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"{}\n")


def test_an_observing_hook_loads_next_to_nothing():
    code = (
        "import sys; before = set(sys.modules); sys.argv[1:] = ['hook']\n"
        "from bridge.__main__ import main\n"
        "try: main()\n"
        "finally: print(*set(sys.modules) - before)"
    )
    event = '{"hook_event_name": "beforeSubmitPrompt"}'
    answer, loaded = subprocess.check_output([sys.executable, "-c", code], input=event, text=True).splitlines()
    assert json.loads(answer) == {"continue": True}
    assert {name for name in loaded.split() if not name.startswith("bridge")} <= {"_socket", "__future__"}


@pytest.mark.parametrize("xdg", ["", "/tmp/elsewhere"])
def test_a_bare_hook_looks_where_the_daemon_listens(monkeypatch, xdg):
    monkeypatch.setenv("XDG_STATE_HOME", xdg)
    assert hook.default_state_dir() == str(paths.state_dir())


@pytest.mark.parametrize("bulk", ["prompt", "attachments"])
@pytest.mark.first_case_quick
async def test_an_event_that_is_too_big_for_the_socket_is_still_heard(hooks, bulk):
    lines = ["one line of very many " * 5] * (hook.REQUEST_LIMIT // 100)
    fields = {"prompt": "\n".join(lines)} if bulk == "prompt" else {"prompt": "Why?", "attachments": lines}
    events = []
    async with daemon(events):
        assert await hooks.fire("beforeSubmitPrompt", {"conversation_id": HEAD.id, **fields}) == {"continue": True}
        await until(lambda: events)
    assert same_words(events[0].text, shorten_prompt(fields["prompt"]))


@pytest.mark.parametrize(("timeout", "wait"), [(86460, 55 * 60), (600, 540), (None, 45)])
@pytest.mark.first_case_quick
async def test_a_hook_tells_the_daemon_the_timeout_of_its_own_entry(chat, hooks, timeout, wait):
    config = json.loads(hooks.hooks_file.read_text())
    entry = {"command": hook_command(), "timeout": timeout} if timeout else {"command": hook_command()}
    config["hooks"]["stop"] = [entry]
    hooks.hooks_file.write_text(json.dumps(config))
    async with daemon() as bridge:
        ending = hooks.finish(chat)
        await until(bridge.hooks.waits.list_chats)
        waiter = bridge.hooks.waits.find(HEAD.id)
        assert round(waiter.until - waiter.since) == wait
        bridge.hooks.release(HEAD.id)
        await ending


async def test_the_agent_gets_its_note_with_the_prompt_and_the_prompt_goes_on(chat, hooks):
    async with daemon() as bridge:
        await hooks.prompt(chat, "at the desk")
        bridge.hooks.wants_note = lambda chat_id, prompt: prompt == "from the phone"
        await hooks.prompt(chat, "from the phone")
    assert (hooks.notes, len(chat.prompts)) == ([NOTE], 2)
    assert json.loads(hooks.runs[-1].stdout) == {"continue": True, "additional_context": NOTE}
