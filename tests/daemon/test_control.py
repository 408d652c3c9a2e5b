import asyncio
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.control import ControlServer, RequestRouter, ask_daemon
from bridge.errors import BridgeError


@pytest.fixture(params=["unix socket", "loopback"])
def transport(request, home, monkeypatch):
    """A path too long for a socket takes the way that Windows takes."""
    if request.param == "loopback":
        monkeypatch.setenv("XDG_STATE_HOME", str(home / ("long" * 40)))
    return request.param


async def echo(payload):
    return {"got": payload}


async def ask(*arguments, **options):
    return await asyncio.to_thread(ask_daemon, *arguments, **options)


async def connect():
    port_file = paths.state_dir() / hook.PORT_FILE
    if port_file.exists():
        return await asyncio.open_connection("127.0.0.1", int(port_file.read_text().split()[0]))
    return await asyncio.open_unix_connection(paths.state_dir() / hook.SOCKET_FILE)


async def test_a_request_gets_its_handlers_answer(transport):
    payload = {"text": "日本語\n🎉" * 100_000}
    async with ControlServer({"echo": echo}):
        assert await ask("echo", payload) == {"got": payload}


async def test_its_files_are_owner_only_and_go_when_it_stops(transport):
    async with ControlServer({}):
        [file] = paths.state_dir().iterdir()
        assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)
    assert (file.exists(), await ask("echo")) == (False, None)


async def test_files_left_by_a_crash_answer_nothing_and_stop_no_start(transport):
    folder = paths.private_dir(paths.state_dir())
    if transport == "unix socket":
        with socket.socket(socket.AF_UNIX) as left:
            left.bind(str(folder / hook.SOCKET_FILE))
    (folder / hook.PORT_FILE).write_bytes(b"\xff half")
    assert await ask("echo") is None
    async with ControlServer({"echo": echo}):
        assert await ask("echo") == {"got": {}}


@pytest.mark.parametrize(
    "garbage",
    [b"", b"\xff\xfe\n", b"x" * 200_000, b"echo -1\n", b"echo 9999999999\n", b"echo 2\n[]", b"echo 9\n{}", b"a b c\n"],
    ids=lambda garbage: repr(garbage[:16]),
)
async def test_garbage_harms_nothing(transport, garbage, caplog):
    async with ControlServer({"echo": echo}):
        reader, writer = await connect()
        writer.write(garbage)
        writer.write_eof()
        with suppress(ConnectionError):
            assert await reader.read() == b""
        writer.close()
        assert await ask("echo") == {"got": {}}
    assert not caplog.records


@pytest.mark.parametrize("transport", ["loopback"], indirect=True)
async def test_loopback_serves_nobody_without_the_password(transport):
    async with ControlServer({"echo": echo}):
        reader, writer = await connect()
        writer.write(b"guess\necho 2\n{}")
        assert await reader.read() == b""
        writer.close()


async def test_another_program_on_a_stale_port_is_neither_told_nor_believed():
    heard = asyncio.Future()

    async def other(reader, writer):
        writer.write(b'{"followup_message": "hello"}\n')
        heard.set_result(await reader.read())
        writer.close()

    async with await asyncio.start_server(other, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        (paths.private_dir(paths.state_dir()) / hook.PORT_FILE).write_text(f"{port} ours theirs")
        assert await ask("hook", {"prompt": "private"}) is None
        assert await heard == b"ours\n"


async def test_a_handler_is_cancelled_when_its_caller_gives_up(transport):
    cancelled = asyncio.Event()

    async def hang(payload):
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with ControlServer({"hang": hang}):
        assert await ask("hang", timeout=0.5) is None
        await cancelled.wait()


async def test_a_caller_that_hung_up_at_once_is_still_heard():
    heard = asyncio.Queue()
    async with ControlServer({"tell": heard.put}):
        hook.open_request(str(paths.state_dir()), "tell", b'{"n": 1}', 5).close()
        assert await heard.get() == {"n": 1}


async def test_stopping_ends_the_requests_in_progress():
    started = asyncio.Event()

    async def hang(payload):
        started.set()
        await asyncio.Future()

    async with ControlServer({"hang": hang}):
        asking = asyncio.create_task(ask("hang", timeout=600))
        await started.wait()
    assert await asking is None


async def test_failures_come_back_as_a_sentence():
    async def refuse(payload):
        raise BridgeError("No such chat.")

    async def crash(payload):
        raise KeyError("private")

    async with ControlServer({"refuse": refuse, "crash": crash}):
        assert await ask("refuse") == {"error": "No such chat."}
        assert await ask("crash") == {"error": "The daemon failed to answer 'crash'. Its log says why."}
        assert "does not know the request 'new'" in (await ask("new"))["error"]


async def test_an_unusable_state_folder_is_named(home):
    (home / "file").touch()
    with pytest.raises(BridgeError, match=r"control socket in .*file/state"):
        async with ControlServer({}, home / "file" / "state"):
            pass


def test_asking_loads_none_of_the_daemons_libraries():
    code = "import sys, bridge.daemon.control; print({'discord', 'pydantic', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_a_request_whose_parts_are_rebuilt_under_it_is_answered_by_the_new_ones():
    router = RequestRouter()

    async def old(_):
        router.disconnect()
        asyncio.get_running_loop().call_soon(router.connect, {"status": new})
        raise RuntimeError("Cannot operate on a closed database.")

    async def new(payload):
        return {"answer": payload["question"]}

    router.connect({"status": old})
    assert await router.forward("status", can_repeat=True)({"question": 1}) == {"answer": 1}
    with pytest.raises(KeyError):  # a fault of the present parts is not tried again
        await router.forward("status", can_repeat=True)({})
