"""The process that presses the keys."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import time

import psutil
import pytest

from bridge.base.processes import LENGTH_BYTES, encode_message
from bridge.daemon.agents.paste import route as paste
from bridge.daemon.agents.paste.desktop import client as hands_module
from bridge.daemon.agents.paste.desktop import worker
from bridge.daemon.agents.paste.desktop.client import connect_desktop
from bridge.daemon.agents.paste.desktop.protocol import Interrupted
from bridge.daemon.protocols import Outcome, Send
from tests.daemon.agents.paste.desktop.page import page_in_window
from tests.daemon.agents.paste.desktop.processes import running, until

WORKER = "bridge.daemon.agents.paste.desktop.worker"


@pytest.fixture
async def page(x11):
    async with page_in_window() as page:
        yield page


@pytest.mark.slow
async def test_an_enter_asked_for_by_a_daemon_that_has_since_died_is_not_pressed(page):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with running("sleep", "600") as daemon, running(sys.executable, "-m", WORKER, str(daemon.pid), **pipes) as process:

        def ask(*request):
            process.stdin.write(encode_message(request))

        def answer():
            return pickle.loads(process.stdout.read(int.from_bytes(process.stdout.read(LENGTH_BYTES))))

        ask("prepare_keys", [])
        answer()
        ask("active_window", [])
        window = answer().id
        ask("press", ["left", window, time.time() + 600])
        assert answer() is None

        process.send_signal(signal.SIGSTOP)
        ask("press", ["enter", window, time.time() + 600])
        daemon.kill()
        await until(lambda: psutil.Process(daemon.pid).status() == psutil.STATUS_ZOMBIE)
        process.send_signal(signal.SIGCONT)
        await until(lambda: process.poll() is not None)  # although its input is still open
    await until(page.pressed)
    assert await page.pressed() == ["ArrowLeft"]


@pytest.mark.slow
async def test_a_key_that_was_held_up_is_not_pressed_late(page, monkeypatch):
    monkeypatch.setattr(hands_module, "KEY_TIMEOUT", -1)
    async with connect_desktop() as client:
        await client.prepare_keys()
        with pytest.raises(Interrupted, match=worker.TOO_LATE):
            await client.press(await client.active_window(), "enter")
    assert await page.pressed() == []


def workers():
    children = psutil.Process(os.getpid()).children()
    return [child for child in children if worker.is_alive(child) and WORKER in child.cmdline()]


@pytest.mark.slow
async def test_a_worker_lost_at_the_last_moment_leaves_the_outcome_unknown(page, route, chats):
    async def kill_once_pasted():
        if await page.input():
            workers()[0].kill()

    chats.before_view = kill_once_pasted
    expected = paste.MAYBE_PRESSED.format(cause=hands_module.NO_ANSWER)
    assert await route.run(chats.add(), Send("hello")) == Outcome("unknown", expected)


@pytest.mark.slow
async def test_a_cancelled_paste_leaves_no_worker_and_presses_no_enter(page, route, chats):
    async def cancel_once_pasted():
        if await page.input():
            sending.cancel()
            await asyncio.Event().wait()

    chats.before_view = cancel_once_pasted
    sending = asyncio.create_task(route.run(chats.add(), Send("hello")))
    with pytest.raises(asyncio.CancelledError):
        await sending
    assert workers() == []
    assert "Enter" not in await page.pressed()
